"""Rows in memory, row weights, and the keys of a ratings run."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import dbn
from dbn import DBNError, DBNWarning
from dbn.data import DataSettings, load_splits, read_dataset
from dbn.validation import validated

FRAME = pd.DataFrame(
    {"w": [1, 2, 0.5, 3], "a": [0.5, -999, 2.5, 1], "b": ["NA", "EU", "x", "EU"], "y": [0, 1] * 2}
)
ROWS = np.eye(4, dtype=np.float32)
RATINGS = {"user": "u", "item": "i", "rating": "r"}


def train_split(**keys):
    return load_splits(validated(DataSettings, keys), seed=0).train


@pytest.mark.parametrize(
    "rows",
    [ROWS, torch.tensor(ROWS), sparse.csr_array(ROWS), torch.utils.data.TensorDataset(torch.tensor(ROWS))],
)
def test_any_object_is_a_source(rows):
    assert train_split(train=rows).inputs.shape == (4, 4)
    labels = train_split(train={"inputs": rows, "labels": list("abab")}).targets
    assert labels.iloc[:, 0].tolist() == list("abab")


def test_a_stored_config_says_that_its_rows_were_in_memory(tmp_path):
    frame = pd.concat([FRAME] * 15, ignore_index=True)
    before = frame.copy()
    data = {"train": frame, "target": "y", "gaps": [-999]}
    dbn.train({"data": data, "stages": [{"finetune": {"epochs": 1}}]}, out=tmp_path, quiet=True)
    assert frame.equals(before)
    stored = DataSettings(**dbn.load(tmp_path).config["data"])
    assert stored.is_in_memory and not DataSettings(train="digits").is_in_memory
    with pytest.raises(DBNError, match="rows were in memory"):
        load_splits(stored.relative_to(tmp_path), seed=0)


def test_weights_and_gaps_of_a_frame():
    rows = train_split(train=FRAME, target="y", weight="w", gaps=[-999, "x"])
    assert rows.weights.tolist() == [1, 2, 0.5, 3]
    assert rows.inputs.isna().to_dict("list") == {"a": [0, 1, 0, 0], "b": [0, 0, 1, 0]}


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1, 1, 1], "'w', data row 2, holds -1"), ([1, 1, None, 1], "row 3, is empty"), (0, "every row")],
)
def test_a_bad_weight_is_named(weights, message):
    with pytest.raises(DBNError, match=message):
        train_split(train=FRAME.assign(w=weights), weight="w", gaps=[-999])


@pytest.mark.parametrize("weight", [0, "x0"])
def test_new_rows_without_a_header_may_leave_out_weights_and_target(weight):
    settings, rows = DataSettings(weight=weight, target="x3"), np.arange(8).reshape(2, 4)
    expected = {"x1": [1, 5], "x2": [2, 6]}
    assert read_dataset(rows, settings, width=2).inputs.to_dict("list") == expected
    assert read_dataset(rows[:, 1:3], settings, width=2).inputs.to_dict("list") == expected
    with pytest.warns(DBNWarning, match="lacks one column"):
        assert read_dataset(rows[:, 1:], settings, width=2).inputs.to_dict("list") == expected


def test_new_rows_may_leave_their_weights_empty():
    rows = read_dataset(FRAME.assign(w=None), DataSettings(weight="w"))
    assert rows.weights is None and list(rows.inputs) == ["a", "b", "y"]


def test_ratings_take_a_frame_and_only_their_own_keys():
    assert DataSettings(ratings=RATINGS, task="auto").valid_fraction == 0.05
    with pytest.raises(DBNError, match="max_rows means nothing for ratings"):
        validated(DataSettings, {"ratings": RATINGS, "max_rows": 5})
    frame = pd.DataFrame([(u, i, 1 + (u + i) % 5) for u in range(9) for i in range(9)], columns=list("uir"))
    config = {"data": {"train": frame, "ratings": RATINGS}, "stages": [{"pretrain": {"epochs": 1}}]}
    assert len(dbn.train(config, quiet=True).predict(frame)) == 81
