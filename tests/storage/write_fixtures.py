"""Writes the fixtures of the current format version. Run it once for a new version, and never again for it.

PYTHONPATH=tests python tests/storage/write_fixtures.py
"""

import contextlib
import json
from pathlib import Path

import numpy as np
from runs import birds, tiny

import dbn
from dbn.data import as_dataset, split_dataset
from dbn.files import FORMAT_VERSION
from dbn.pipeline.config.schema import build_config
from dbn.pipeline.progress import Progress
from dbn.pipeline.tasks.rows import fit
from dbn.training import loop
from dbn.training.session import Session

TABLE = birds(60).assign(debt=np.geomspace(1, 1e6, 60), site="A", id=[f"B{k}" for k in range(60)])
TABLE.loc[::7, "wing"] = np.nan
IMAGES = np.arange(60 * 9).reshape(60, 3, 3) % 7 / 6
MODELS = {
    "dbn": (
        tiny(
            "pretrain", "updown", {"finetune": {"epochs": 3, "compare": True}}, "autoencoder", hidden=[4, 3]
        ),
        TABLE.drop(columns="species"),
        TABLE.species,
    ),
    "dbm": (
        tiny("pretrain", "dbm", "finetune", hidden=[4, 3], labels=False),
        IMAGES,
        TABLE[["mass", "debt"]],
    ),
}


def answers(fitted, rows):
    outputs = fitted.predict(rows) if fitted.classes is None else fitted.predict_proba(rows)
    return {"features": fitted.transform(rows, layer=2), "top": fitted.transform(rows), "outputs": outputs}


def write_broken_off_run(folder):
    """Three updates an epoch, so it stops in the second epoch of up-down."""

    def interrupt(_):
        if not next(left, 0):
            raise KeyboardInterrupt

    left, loop._SAVING_SHARE, Progress.advance = iter(range(16, 0, -1)), 1e9, interrupt
    stages = ({stage: {"epochs": 2, "batch_size": 500}} for stage in ("pretrain", "updown"))
    config = tiny(*stages, hidden=[3, 2], max_rows=None, valid_fraction=0) | {"device": "cpu"}
    with contextlib.suppress(KeyboardInterrupt):
        dbn.train(config, out=folder)


if __name__ == "__main__":
    folder, expected = Path(__file__).with_name(f"format-{FORMAT_VERSION}"), {}
    folder.mkdir()
    for name, (raw, rows, targets) in MODELS.items():
        config = build_config(raw)
        fitted = fit(config, split_dataset(as_dataset(rows, targets), config.data, seed=0), Session())
        fitted.save(folder / f"{name}.safetensors")
        expected[name] = {key: values.tolist() for key, values in answers(fitted, rows[:3]).items()}
    (folder / "answers.json").write_text(json.dumps(expected) + "\n")
    write_broken_off_run(folder / "run")
