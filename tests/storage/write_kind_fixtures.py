"""Writes a fixture for each further kind of model, in the current format. One that exists is left alone.

PYTHONPATH=tests python tests/storage/write_kind_fixtures.py
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import dbn
from dbn.files import FORMAT_VERSION

STEPS = np.arange(120)
PHOTOGRAPHS = np.sin(np.arange(40 * 8 * 8 * 3).reshape(40, 8, 8, 3) ** 1.5)
SERIES = pd.DataFrame(
    {
        "day": pd.date_range("2025-01-06", periods=120),
        "load": np.sin(STEPS / 3) + 0.2 * np.sin(STEPS**2.0),
        "open": STEPS % 7 < 5,
    }
)
FAMILY = pd.DataFrame(
    {"sequence": ["".join("ACGU"[k // 3**site % 4] for site in range(12)) for k in range(80)]}
)
BRIEFLY = [{"pretrain": {"epochs": 2}}]
KINDS = {
    "filters": (
        {"data": {"train": PHOTOGRAPHS}, "model": {"hidden": [{"filters": 2, "kernel": 3, "pool": 2}]}},
        lambda fitted: fitted.transform(PHOTOGRAPHS[:1]),
    ),
    "series": (
        {"data": {"train": SERIES, "time": "day"}, "model": {"past": 3, "recurrent": 2}},
        lambda fitted: np.append(
            fitted.score_samples(SERIES)[-3:], fitted.forecast(SERIES, 2)[["load", "load_low", "load_high"]]
        ),
    ),
    "sequences": (
        {"data": {"train": FAMILY}, "model": {"hidden": [{"size": 3, "units": "drelu"}]}},
        lambda fitted: np.append(fitted.transform(FAMILY[:3]), fitted.score_samples(FAMILY[:3])),
    ),
}

if __name__ == "__main__":
    folder = Path(__file__).with_name(f"format-{FORMAT_VERSION}") / "kinds"
    folder.mkdir(exist_ok=True)
    for name, (config, answer) in KINDS.items():
        if not (path := folder / f"{name}.safetensors").exists():
            dbn.train(config | {"stages": BRIEFLY}, quiet=True).save(path)
            path.with_suffix(".json").write_text(json.dumps(answer(dbn.load(path)).tolist()) + "\n")
