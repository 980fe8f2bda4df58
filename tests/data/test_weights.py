import numpy as np
import pandas as pd
import pytest
import torch

from dbn.data import DataSettings, as_dataset, split_dataset, windowed
from dbn.errors import DBNError

ROWS = np.arange(200.0)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], r"shape \(3,\)"),
        (np.ones((3, 2)), r"shape \(3,\)"),
        ([1, -1, 1], "row 2 is -1"),
        ([1, 1, np.nan], "row 3 is nan"),
        ([1, np.inf, 1], "infinite"),
        ([1, "heavy", 1], "heavy"),
        ([0, 0, 0], "zero"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(DBNError, match=message):
        as_dataset(np.ones((3, 2)), weights=weights)


@pytest.mark.parametrize("form", [list, pd.Series, torch.tensor])
def test_weights_follow_their_rows_into_the_splits(form):
    settings = DataSettings(test_fraction=0.2, max_labels=60, max_rows=100)
    splits = split_dataset(as_dataset(ROWS, ROWS % 2, form(ROWS + 1)), settings, seed=0)
    for part in (splits.train, splits.valid, splits.test):
        assert part.weights.dtype == np.float64
        assert (part.weights == part.inputs[:, 0] + 1).all()


def test_rows_of_weight_zero_are_as_if_absent():
    kept, settings = ROWS % 3 > 0, DataSettings(test_fraction=0.2)
    weighed = split_dataset(as_dataset(ROWS, weights=kept), settings, seed=0)
    absent = split_dataset(as_dataset(ROWS[kept]), settings, seed=0)
    for role in ("train", "valid", "test"):
        assert np.array_equal(getattr(weighed, role).inputs, getattr(absent, role).inputs)


def test_a_window_has_the_weight_of_its_target():
    window = DataSettings(window={"size": 3, "horizon": 2}).window
    windows = windowed(as_dataset(ROWS, ROWS, ROWS), window)
    assert (windows.weights == windows.targets["target"]).all()
