"""Tiny runs, for the tests of the pipeline and the command line."""

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file

import dbn
from dbn.cli import main

QUICK_EVALUATE = {"evaluate": {"runs": 4, "temperatures": 20, "reverse_rows": 0, "importance_samples": 2}}
QUICK_SAMPLE = {"sample": {"n": 10, "steps": 4}}


def tiny(*stages, hidden=(8, 6), labels=True, **data):
    """A config on a few digits. A stage that is only a name trains for three epochs."""
    return {
        "data": {"train": "digits", "max_rows": 120} | data,
        "model": {"hidden": list(hidden), "labels": labels},
        "stages": [{stage: {"epochs": 3}} if isinstance(stage, str) else stage for stage in stages],
    }


def birds(count=150, seed=0):
    """A table of two kinds of bird, with real, categorical and two-valued columns."""
    random = np.random.default_rng(seed)
    big = random.random(count) < 0.5
    return pd.DataFrame(
        {
            "mass": np.round(3000 + 2000 * big + 200 * random.normal(size=count)),
            "wing": np.round(18 + 6 * big + random.normal(size=count), 1),
            "island": np.where(big, "north", random.choice(["south", "west"], count)),
            "ringed": random.choice(["yes", "no"], count),
            "species": np.where(big, "gull", "tern"),
        }
    )


def quick_table(rows, *stages, model=(), epochs=3, **data):
    """A config whose table model is good after a moment, beside a tiny stack."""
    stages = [{"pretrain": {"epochs": epochs}}, *stages]
    return {"data": {"train": rows} | data, "model": {"hidden": [4]} | dict(model), "stages": stages}


def command(*words):
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


def succeeds(*words):
    result = command(*words)
    assert result.exit_code == 0, result.output
    return result


def fails(*words):
    """The message of a command that must fail."""
    result = command(*words)
    assert result.exit_code != 0
    return result.output


def assert_same_tensors(first, second):
    ours, theirs = (load_file(run / "model.safetensors") for run in (first, second))
    assert ours.keys() == theirs.keys()
    for name in ours:
        assert torch.equal(*(one[name].flatten().view(torch.uint8) for one in (ours, theirs))), name


def checkpoint_every_epoch(monkeypatch):
    monkeypatch.setattr("dbn.storage.checkpoints._SAVING_SHARE", 1e9)


def skip_the_report(monkeypatch):
    monkeypatch.setattr("dbn.pipeline.tasks.base.Task.write_report", lambda *_: None)


def break_off(config, out, updates):
    """Leave in `out` a run that was stopped by Ctrl-C after so many updates."""
    left = iter(range(updates, 0, -1))

    def count_down(*_):
        if not next(left, 0):
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        checkpoint_every_epoch(patch)
        patch.setattr("dbn.pipeline.progress.Progress.on_update", count_down)
        dbn.train(config, out=out, quiet=True)


def contents(folder):
    """The bytes of every file in it."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
