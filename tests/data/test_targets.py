import json

import numpy as np
import pandas as pd
import pytest
import torch

from dbn.data import TargetEncoder, fit_target
from dbn.errors import DBNError, DBNWarning


def stored(encoder):
    return TargetEncoder.from_dict(json.loads(json.dumps(encoder.to_dict(), allow_nan=False)))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([20, 3, 7, 3], dtype=np.int16),
        np.array(["dog", "cat", "007", "cat"], dtype=object),
        np.array([True, False, True]),
        np.array([1.0, -1.0]),
    ],
)
def test_classes_keep_their_order_and_type(labels):
    encoder = stored(fit_target(labels, "classification"))
    np.testing.assert_array_equal(encoder.classes, np.unique(labels), strict=True)
    np.testing.assert_array_equal(encoder.decode(encoder.encode(labels)), labels, strict=True)
    assert [encoder.index(str(label)) for label in encoder.classes] == list(range(encoder.size))


def test_missing_and_unseen_labels():
    encoder = fit_target(pd.Series([3, None, 7], dtype="Int64"))
    expected = torch.tensor([[0, 1], [np.nan, np.nan]])
    torch.testing.assert_close(encoder.encode([7.0, np.nan]), expected, equal_nan=True)
    with pytest.warns(DBNWarning, match="label 5.*unlabelled"):
        torch.testing.assert_close(encoder.encode([7, 5]), expected, equal_nan=True)
    with pytest.raises(DBNError, match="classes are 3, 7"):
        encoder.index("5")


def test_quantities_are_standardised_and_come_back():
    targets = pd.DataFrame(
        np.random.default_rng(0).normal([5000, 0], [900, 1e-3], (40, 2)), columns=["a", "b"]
    )
    encoder = stored(fit_target(targets))
    encoded = encoder.encode(targets[["b", "a"]])
    np.testing.assert_allclose(encoded.numpy().std(axis=0), 1, rtol=1e-5)
    np.testing.assert_allclose(encoder.decode(encoded), targets, rtol=1e-4)
    assert encoder.encode([[1.0, np.nan]]).isnan().all()
    assert fit_target([0.1] * 3).encode([0.1]).abs() < 1e-6


@pytest.mark.parametrize(
    ("targets", "task"),
    [
        ([3, 7, 20] * 4, "classification"),
        ([0, 1, 2], "classification"),
        (["a", "b", "c"], "classification"),
        (pd.Series(list(range(47)) * 5, name="label"), "classification"),
        ([0.5, 1.5] * 9, "regression"),
        (list(range(100, 150)) * 9, "regression"),
        ([120, 340, 560], "regression"),
    ],
)
def test_the_task_is_read_from_the_values(targets, task):
    assert fit_target(targets).task == task


def test_bad_targets():
    with pytest.raises(DBNError, match="data row 31, holds 'oops'"):
        fit_target([*np.linspace(0, 1, 30), "oops"])
    with pytest.raises(DBNError, match="No training row"):
        fit_target([np.nan, np.nan])
    with pytest.raises(DBNError, match="one target column"):
        fit_target([[0, 1], [1, 0]], "classification")
    with pytest.warns(DBNWarning, match="differ only in case"):
        assert fit_target(["a", "A"]).index("a") == 1
    with pytest.warns(DBNWarning, match="full stop"):
        assert fit_target([">50K", ">50K."]).size == 2
