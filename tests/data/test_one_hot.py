import itertools

import numpy as np
import pytest
from runs import skip_the_report
from scipy import sparse
from scipy.special import logsumexp

import dbn
from dbn.data import encoder_from_dict, fit_encoder
from dbn.data.settings import DataSettings

ONE_HOT = DataSettings(one_hot=True)


def dummies(count=300):
    """A free bit, three columns of which one is 1, a free bit, and two of which at most one is."""
    random = np.random.default_rng(0)
    bits, first, second = random.integers(0, 2, (count, 2)), *np.eye(3)[random.integers(0, 3, (2, count))]
    return np.column_stack([bits[:, 0], first, bits[:, 1], second[:, :2]])


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_runs_are_found_and_come_back_as_they_were(kind):
    encoder = encoder_from_dict(fit_encoder(kind(dummies()), settings=ONE_HOT).to_dict())
    assert encoder.runs == [[1, 4], [5, 7]]
    encoded = encoder.encode(kind(dummies())).tensor()
    assert (encoded[:, 2:].sum(1) == 2).all() and encoder.names[5] == "none of x1 to x3"
    assert np.array_equal(encoder.decode(encoded), dummies())


def test_rare_columns_that_miss_each_other_by_chance_are_no_run():
    assert fit_encoder(np.eye(300)[:, :20], settings=ONE_HOT).stored_as == "array"
    assert fit_encoder(dummies()).stored_as == "array"


@pytest.fixture(scope="module")
def fitted():
    data = {"train": dummies(), "one_hot": True, "missing": "allow"}
    config = {"data": data, "model": {"hidden": [3]}, "stages": [{"pretrain": {"epochs": 20}}]}
    return dbn.train(config, quiet=True)


def test_the_likelihoods_of_all_patterns_add_up_to_just_under_one(fitted):
    patterns = np.array(list(itertools.product([0.0, 1.0], repeat=7)))
    with pytest.warns(dbn.DBNWarning, match="several 1s"):
        scores = [fitted.evaluate(row[None])["log_likelihood"]["value"] for row in patterns]
    assert np.isfinite(scores).all() and -0.01 < logsumexp(scores) <= 0


def test_samples_and_fills_keep_the_runs(fitted):
    assert (fitted.sample(200, steps=5)[:, 1:4].sum(1) <= 1).all()
    assert not fitted.sample(50, steps=5, given={"x2": 1})[:, [1, 3]].any()
    filled = fitted.impute(np.array([[1, np.nan, 1, np.nan, 0, np.nan, np.nan]]))
    assert filled[0, :5].tolist() == [1, 0, 1, 0, 0] and 0 < filled[0, 5:].sum() <= 1


def test_a_run_folder_opens_with_the_same_answers(fitted, tmp_path, monkeypatch):
    skip_the_report(monkeypatch)
    fitted.save(tmp_path / "model.safetensors")
    loaded = dbn.load(tmp_path / "model.safetensors")
    assert np.array_equal(loaded.transform(dummies()), fitted.transform(dummies()))


def test_a_row_that_breaks_a_run_scores_below_every_row_that_keeps_them(fitted):
    with pytest.warns(dbn.DBNWarning, match="several 1s"):
        broken = fitted.score_samples(np.array([[1, 1, 1, 1, 1, 1, 1], [0, 1, 1, 0, 0, 0, 0]]))
    assert broken.max() < fitted.score_samples(dummies()).min()
