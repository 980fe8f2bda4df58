"""Prediction intervals cover what they promise, follow the noise, and last through a run's life."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from runs import assert_same_tensors, break_off, fails, skip_the_report, succeeds, tiny
from simulated_gpu import simulated_gpu

import dbn
from dbn.training.intervals import calibration
from dbn.training.intervals.noise import fit_intervals

OLD = Path(__file__).parents[1] / "storage" / "format-1"
pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")


def toy(count, seed=0):
    """The noise is five times as large where b is above 0."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(count, 3)), columns=list("abc"))
    return table.assign(y=100 + 10 * table.a + np.where(table.b > 0, 5, 1) * random.normal(size=count))


def config(table, finetune=(), **data):
    stage = {"finetune": {"epochs": 3} | dict(finetune)}
    return tiny(
        "pretrain", stage, hidden=[16], labels=False, train=table, max_rows=None, **{"target": "y"} | data
    )


def trained(*arguments, **data):
    return dbn.train(config(*arguments, **data), quiet=True)


def covered(bounds, truth):
    return (bounds[..., 0] <= np.asarray(truth)) & (np.asarray(truth) <= bounds[..., 1])


def allowance(coverage, *counts):
    """Three deviations of a coverage that is calibrated and then measured on so many rows."""
    return 3 * np.sqrt(coverage * (1 - coverage) * sum(1 / count for count in counts))


NEW = toy(4000, seed=1)


@pytest.fixture(scope="module")
def fitted():
    return trained(toy(1100), {"epochs": 60})


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_any_coverage_is_kept(fitted, coverage):
    found = covered(fitted.predict_interval(NEW, coverage=coverage), NEW.y).mean()
    assert found == pytest.approx(coverage, abs=allowance(coverage, 900, 4000))


def test_intervals_are_wider_where_the_noise_is(fitted):
    bounds, noisy = fitted.predict_interval(NEW), NEW.b > 0
    assert np.diff(bounds[noisy]).mean() > 2.5 * np.diff(bounds[~noisy]).mean()
    for half in (noisy, ~noisy):
        assert covered(bounds, NEW.y)[half].mean() == pytest.approx(0.9, abs=allowance(0.9, 450, 2000))
    assert np.allclose(bounds.mean(1), fitted.predict(NEW))


def test_a_network_that_learns_its_rows_by_heart_is_not_trusted():
    random = np.random.default_rng(0)
    inputs, noise = random.normal(size=(2150, 40)), random.normal(size=2150)
    model = dbn.DBNRegressor((32,), pretrain_epochs=0, finetune_epochs=100, finetune={"weight_decay": 0})
    assert model.fit(inputs[:150], noise[:150]).score(inputs[:150], noise[:150]) > 0.9
    found = covered(model.predict_interval(inputs[150:]), noise[150:]).mean()
    assert found == pytest.approx(0.9, abs=allowance(0.9, 150, 2000))


@pytest.mark.parametrize("kept", [0, 1], ids=["far worse", "a little worse"])
def test_validation_rows_make_up_for_twins_that_are_worse(kept, monkeypatch):
    def twins(recording, *_):
        network = recording.phases[0][0].model.network
        # The second term is as good as noise, and makes the errors about 1.4 times as large.
        return lambda inputs: kept * (network(inputs) + 0.42 * (1000 * inputs[:, :1]).sin())

    monkeypatch.setattr(calibration, "trained_twins", twins)
    table = toy(4000).assign(y=lambda rows: 3 * rows.a + rows.b).drop(columns="b")
    bounds = trained(table[:1000], {"epochs": 20}, valid_fraction=0.3).predict_interval(table[1000:])
    assert covered(bounds, table.y[1000:]).mean() == pytest.approx(0.9, abs=allowance(0.9, 300, 3000))


def test_the_new_row_counts_as_one_more_and_weights_count():
    def half_width(coverage, weights):
        clues = torch.zeros(19, 1)
        intervals = fit_intervals(clues, torch.arange(1), torch.arange(1.0, 20)[:, None], weights)
        return (intervals.multiples(coverage) * intervals.noise(clues[:1])).item()

    even = torch.ones(19)
    # Each score is in a scale that left its fold out, which moves it by up to 5%.
    assert [half_width(c, even) for c in (0.1, 0.5, 0.95)] == pytest.approx([2, 10, 19], rel=0.06)
    assert half_width(0.9, even) < half_width(0.901, even) == half_width(0.95, even)
    assert half_width(0.5, torch.arange(1.0, 20)) > 13
    with pytest.raises(dbn.DBNError, match=r"at least 24 held-out rows .* had 19\..* at most 0\.95\."):
        half_width(0.96, even)


def test_calibrating_leaves_the_predictions_as_they_were():
    settings = {"warmup_epochs": 1, "frozen_layers": 1, "dropout": 0.2, "compare": True, "patience": 1}
    having, lacking = (trained(toy(100), settings | {"intervals": flag}) for flag in (True, False))
    assert np.array_equal(having.predict(NEW), lacking.predict(NEW))
    with pytest.raises(dbn.DBNError, match=r"finetune\.intervals was false"):
        lacking.predict_interval(NEW)


def test_several_targets_with_gaps_and_weights_on_a_device(monkeypatch, tmp_path):
    table = toy(100).assign(z=lambda rows: -rows.y / 100, w=np.arange(100) % 3)
    table.loc[::7, "a"] = table.loc[::9, "y"] = np.nan
    with simulated_gpu(monkeypatch):
        fitted = trained(table, {"epochs": 1}, target=["y", "z"], weight="w")
        bounds = fitted.predict_interval(table)
        fitted.save(tmp_path / "model.safetensors")
    monkeypatch.undo()
    assert bounds.shape == (100, 2, 2) and np.allclose(
        np.diff(bounds[:, 0]), 100 * np.diff(bounds[:, 1]), rtol=0.3
    )
    assert np.allclose(dbn.load(tmp_path).predict_interval(table), bounds, rtol=1e-5)


def test_windows_are_held_out_in_stretches(monkeypatch):
    seen, trained_twins = [], calibration.trained_twins
    monkeypatch.setattr(
        calibration, "trained_twins", lambda *given: seen.append(given[1]) or trained_twins(*given)
    )
    assert trained(toy(100), window={"size": 4}).predict_interval(NEW[:10]).shape == (7, 2)
    assert (seen[0].diff() == 1).all()


def test_twins_shed_useless_inputs_as_the_network_does(monkeypatch):
    made, trained_twins = [], calibration.trained_twins
    monkeypatch.setattr(
        calibration, "trained_twins", lambda *given: made.append(trained_twins(*given)) or made[0]
    )
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(200, 8))).add_prefix("x")
    table["y"] = table.x0 * table.x1 + 0.3 * random.normal(size=200)
    own = config(table, {"epochs": 100}) | {"model": {"hidden": [16], "table": False}}
    # Idle units are what switches the penalty on.
    own["stages"][0] = {"pretrain": {"epochs": 1, "learning_rate": 1e-4}}
    network = dbn.train(own, quiet=True).network.linears[0].weight.detach().norm(dim=0)
    twins = made[0].weights[0].detach().norm(dim=2).mean(0)
    ours, theirs = (float(norms[2:].mean() / norms[:2].mean()) for norms in (twins, network))
    # It is 1.35 times as much with the penalty, and 1.85 times without.
    assert ours < 1.6 * theirs


def test_a_run_that_breaks_off_among_the_twins_resumes(monkeypatch, tmp_path):
    skip_the_report(monkeypatch)
    own = config(toy(100), {"dropout": 0.2}) | {"device": "cpu"}
    dbn.train(own, out=tmp_path / "whole", quiet=True)
    break_off(own, tmp_path / "broken", updates=22)
    assert (tmp_path / "broken" / "checkpoint" / "finetune-intervals.safetensors").exists()
    dbn.train(own, out=tmp_path / "broken", resume=True, quiet=True)
    assert_same_tensors(tmp_path / "whole", tmp_path / "broken")


def test_start_from_keeps_the_intervals_or_calibrates_them_anew(fitted, tmp_path):
    fitted.save(tmp_path / "model.safetensors")
    own = config(toy(1000, seed=2), valid_fraction=0.5) | {"model": {"start_from": tmp_path}}
    kept = dbn.train(own | {"stages": [{"evaluate": {"likelihood": False}}]}, quiet=True)
    assert np.array_equal(kept.predict_interval(NEW), fitted.predict_interval(NEW))
    own["stages"] = own["stages"][1:]
    found = covered(dbn.train(own, quiet=True).predict_interval(NEW), NEW.y).mean()
    assert found == pytest.approx(0.9, abs=allowance(0.9, 450, 4000))
    with pytest.raises(dbn.DBNError, match="had 0"):
        dbn.train(own, overrides={"data.valid_fraction": 0}, quiet=True).predict_interval(NEW)


def test_the_command_writes_the_bounds_beside_the_prediction(fitted, tmp_path):
    fitted.save(tmp_path / "model.safetensors")
    NEW[:5].to_csv(tmp_path / "new.csv", index=False)
    words = "predict", tmp_path, tmp_path / "new.csv", "--out", tmp_path / "out.csv", "--interval"
    assert "between 0 and 1" in fails(*words, 90)
    succeeds(*words, 0.8, "--keep", "c")
    table = pd.read_csv(tmp_path / "out.csv")
    assert list(table) == ["c", "y", "y_low", "y_high"]
    assert np.allclose(table[["y_low", "y_high"]], fitted.predict_interval(NEW[:5], 0.8))


@pytest.mark.parametrize("coverage", [0, 1, -0.1, np.nan, "0.9", None, True])
def test_a_coverage_outside_0_to_1_is_refused(fitted, coverage):
    with pytest.raises(dbn.DBNError, match="between 0 and 1"):
        fitted.predict_interval(NEW[:1], coverage)


def test_a_classifier_and_an_old_model_have_no_intervals():
    with pytest.raises(dbn.DBNError, match="an earlier release"):
        dbn.load(OLD / "dbm.safetensors").predict_interval(np.zeros((1, 3, 3)))
    with pytest.raises(dbn.DBNError, match="predicts classes"):
        trained(toy(50).assign(y=["u", "v"] * 25)).predict_interval(NEW[:1])
