"""Writes the fixtures of the current format version. Run it once for a new version, and never again for it.

PYTHONPATH=tests python tests/storage/write_fixtures.py
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from runs import birds, break_off, tiny

import dbn
from dbn.files import FORMAT_VERSION

TABLE = birds(60).assign(debt=np.geomspace(1, 1e6, 60), site="A", id=[f"B{k}" for k in range(60)])
TABLE.loc[::7, "wing"] = np.nan
# Enough rows, and a rule over many columns, for a table model to keep its hidden units.
VOTES = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (3000, 9))).add_prefix("vote")
MANY = birds(3000)[["wing", "island"]].join(VOTES).assign(passed=VOTES.sum(axis=1) > 4)
MANY.loc[::7, "wing"] = np.nan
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
    "table": (
        tiny({"pretrain": {"epochs": 4}}, "finetune", hidden=[4, 3], labels=False, max_rows=None),
        MANY,
        birds(3000).mass,
    ),
}


def answers(fitted, rows):
    outputs = fitted.predict(rows) if fitted.classes is None else fitted.predict_proba(rows)
    found = {"features": fitted.transform(rows, layer=2), "top": fitted.transform(rows), "outputs": outputs}
    if fitted.table:
        found |= {"scores": fitted.score_samples(rows), "filled": fitted.impute(rows).wing.to_numpy()}
        found |= {"drawn": fitted.sample(3, seed=0).wing.to_numpy(), "bounds": fitted.predict_interval(rows)}
    return found


def write_broken_off_run(folder):
    """Three updates an epoch, so it stops in the second epoch of up-down."""
    stages = ({stage: {"epochs": 2, "batch_size": 500}} for stage in ("pretrain", "updown"))
    config = tiny(*stages, hidden=[3, 2], max_rows=None, valid_fraction=0) | {"device": "cpu"}
    break_off(config, folder, updates=16)


if __name__ == "__main__":
    folder, expected = Path(__file__).with_name(f"format-{FORMAT_VERSION}"), {}
    folder.mkdir()
    for name, (raw, rows, targets) in MODELS.items():
        fitted = dbn.train(raw, overrides={"data.train": {"inputs": rows, "labels": targets}})
        fitted.save(folder / f"{name}.safetensors")
        expected[name] = {key: values.tolist() for key, values in answers(fitted, rows[:3]).items()}
    (folder / "answers.json").write_text(json.dumps(expected) + "\n")
    write_broken_off_run(folder / "run")
