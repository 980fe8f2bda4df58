"""Sample scores tell good samples from bad ones, and only bad ones get a warning."""

import math

import numpy as np
import pytest
import torch
from runs import birds, quick_table
from scipy.stats import ks_2samp

import dbn
from dbn.inference.checks.fidelity import judge_auc, marginal_distances, sample_scores, unlikeness
from dbn.pipeline.fitted.evaluation import summary_lines

pytestmark = pytest.mark.filterwarnings("error::dbn.DBNWarning")
NAMES = list("abcd")


def rows(count, seed, noise=0.3):
    values = torch.randn(count, 5, generator=torch.Generator().manual_seed(seed))
    return values[:, :1] + noise * values[:, 1:]


def unrelated(values):
    return torch.stack([column.roll(k) for k, column in enumerate(values.T)], 1)


def test_the_marginal_distance_is_kolmogorovs_and_skips_gaps():
    real, drawn = rows(90, 0).round(), (rows(70, 1) + 0.5).round()
    real[::3, 0] = math.nan
    expected = [ks_2samp(a[~a.isnan()], b).statistic for a, b in zip(real.T, drawn.T, strict=True)]
    assert marginal_distances(real, drawn).tolist() == pytest.approx(expected, abs=1e-6)


def test_scores_tell_good_from_unrelated_and_copied_rows():
    real, train = rows(300, 0), rows(300, 1)
    good, loose, copied = (sample_scores(real, one, train) for one in (rows(300, 2), unrelated(train), train))
    assert good["judge_auc"] < 0.6 and good["correlation_error"] < 0.05 and abs(good["leakage"]) < 0.07
    assert good["neighbour_accuracy"] == pytest.approx(0.5, abs=0.07)
    assert loose["judge_auc"] > 0.9 and loose["correlation_error"] > 0.8 and loose["marginal_distance"] < 0.12
    assert copied["leakage"] > 0.4


def test_the_judge_needs_few_rows_and_learns_nothing_from_gaps():
    assert judge_auc(rows(30, 0), rows(30, 1).abs() + 3) > 0.95
    real = rows(200, 0)
    real[::2, 0] = math.nan
    assert judge_auc(real, rows(200, 1)) < 0.6


def test_only_plain_faults_are_warned_of():
    train, drawn = rows(300, 0, noise=0.02), rows(1000, 1, noise=0.02)
    assert unlikeness(train, drawn, NAMES) is None
    assert "'c'" in unlikeness(train, drawn + torch.tensor([0, 0, 1.5, 0]), NAMES)
    assert "own kind" in unlikeness(train, unrelated(drawn), NAMES)
    train[2:, 0] = math.nan
    assert unlikeness(train, drawn, NAMES) is None


def test_row_weights_do_not_tip_off_the_judge():
    table = birds(800).assign(count=np.tile([1, 2], 400))
    results = dbn.train(quick_table(table, weight="count", valid_fraction=0.5), quiet=True).evaluate()
    assert results["samples"]["judge_auc"] < 0.62 and results["samples"]["neighbour_accuracy"] < 0.6
    assert "no guarantee of privacy" in summary_lines(results)[-1]


def test_a_bad_stack_is_warned_of():
    table = birds(300).assign(debt=np.tile([0, 0, 0, 0, 0, 0, 0, 0, 50, 70.5], 30))
    fitted = dbn.train(quick_table(table, {"sample": {"steps": 5}}, model={"table": False}), quiet=True)
    with pytest.warns(dbn.DBNWarning, match="unlike the training rows"):
        assert fitted.evaluate()["samples"]["judge_auc"] > 0.8
    assert "samples" not in fitted.evaluate(samples=False) and "samples" not in fitted.evaluate(table[:10])


def test_a_bad_table_model_is_warned_of_without_an_evaluate_stage(monkeypatch):
    monkeypatch.setattr("dbn.models.table.marginals.Marginals.forward", lambda _, numbers: numbers.abs() * 2)
    with pytest.warns(dbn.DBNWarning, match="unlike the training rows"):
        dbn.train(quick_table(birds()), quiet=True)
