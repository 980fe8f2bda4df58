"""Tiny runs, for the tests of the pipeline and the command line."""

import numpy as np
import pandas as pd
import torch
from click.testing import CliRunner
from safetensors.torch import load_file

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
        assert torch.equal(ours[name].view(torch.int32), theirs[name].view(torch.int32)), name
