"""The table model in a run: when there is one, what it answers, and that it lasts through a run's life."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from runs import assert_same_tensors, birds, break_off, quick_table, skip_the_report

import dbn

pytestmark = pytest.mark.filterwarnings("error::dbn.DBNWarning")
lenient = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
BIRDS = birds(200)
NUMBERS = BIRDS[["mass", "wing"]].to_numpy()
GAPS = BIRDS.assign(mass=BIRDS.mass.mask(BIRDS.index % 2 == 0))


def trained(*arguments, **settings):
    return dbn.train(quick_table(*arguments, **settings), quiet=True)


def answers(fitted):
    return (
        fitted.sample(5, label="gull", seed=0),
        fitted.impute(GAPS),
        pd.DataFrame(fitted.score_samples(GAPS)),
    )


def assert_same_answers(first, second):
    for ours, theirs in zip(answers(first), answers(second), strict=True):
        pd.testing.assert_frame_equal(ours, theirs)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table") / "run"
    config = quick_table(BIRDS, "evaluate", "sample", target="species", valid_fraction=0.25)
    return folder, dbn.train(config, out=folder, quiet=True)


def test_it_fills_scores_and_is_reported(run):
    folder, fitted = run
    filled = fitted.impute(GAPS)
    assert (filled.mass - BIRDS.mass).std() < 200 and filled[1::2].equals(BIRDS[1::2])
    scores = fitted.score_samples(BIRDS)
    assert fitted.score_samples(BIRDS.assign(mass=8000 - BIRDS.mass)).max() < np.median(scores) - 3
    likelihood = fitted.evaluate(BIRDS)["log_likelihood"]
    assert likelihood["method"] == "table model" and likelihood["value"] == pytest.approx(scores.mean())
    assert list(pd.read_csv(folder / "samples.csv")) == ["mass", "wing", "island", "ringed"]
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "beside a table model" in page and "guarantee of privacy" in page and "Swap rates" not in page


def test_a_target_is_no_evidence_and_an_unseen_category_is_odd(run):
    fitted = run[1]
    scores = fitted.score_samples(BIRDS)
    assert np.array_equal(fitted.score_samples(BIRDS.assign(species="gull")), scores)
    with pytest.warns(dbn.DBNWarning, match="unseen"):
        assert (fitted.score_samples(BIRDS.assign(island="east")) < scores - 4).all()


def test_files_and_pickles_answer_alike(run):
    folder, fitted = run
    assert_same_answers(fitted, dbn.load(folder))
    assert_same_answers(fitted, pickle.loads(pickle.dumps(fitted)))


@lenient
def test_it_is_inherited_unless_the_stack_is_trained_further(run):
    folder, fitted = run
    config = quick_table(BIRDS[BIRDS.mass < 4000], model={"start_from": folder})
    assert dbn.train(config, quiet=True).sample(200, seed=0).mass.max() < 4200
    config = quick_table(BIRDS, model={"start_from": folder}, target="species")
    assert_same_answers(fitted, dbn.train(config | {"stages": [{"finetune": {"epochs": 1}}]}, quiet=True))
    assert dbn.train(config | {"stages": [{"updown": {"epochs": 1}}]}, quiet=True).table is None
    model = dbn.DBNTransformer(4, pretrain_epochs=2).fit(NUMBERS)
    assert model.fitted_.table and model.partial_fit(NUMBERS).fitted_.table is None


def memmap(folder):
    np.save(folder / "rows.npy", NUMBERS)
    return np.load(folder / "rows.npy", mmap_mode="r")


@pytest.mark.parametrize("rows", [lambda _: NUMBERS.astype("float32"), memmap], ids=["float32", "memmap"])
def test_samples_of_arrays_keep_their_groups_and_decimals(rows, tmp_path):
    drawn = trained(rows(tmp_path)).sample(1000, seed=0)
    assert (drawn[:, 0] > 4000).mean() == pytest.approx((NUMBERS[:, 0] > 4000).mean(), abs=0.07)
    assert np.allclose(drawn, drawn.round(1), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "data", "share"),
    [
        (BIRDS.assign(count=np.where(BIRDS.mass > 4000, 4, 1)), {"weight": "count"}, 0.8),
        (GAPS.fillna({"mass": -999}), {"gaps": ["-999"]}, 0.5),
        (BIRDS, {"missing": "refuse", "max_rows": 120}, 0.5),
        (BIRDS.assign(twice=2 * BIRDS.mass, site=1), {}, 0.5),
    ],
    ids=["weights", "gaps", "no gaps", "collinear and constant"],
)
@lenient
def test_data_settings_reach_it(rows, data, share):
    drawn = trained(rows, **data).sample(1000, given={"ringed": "yes"}, seed=0)
    assert drawn.mass.min() > 2000 and (drawn.mass > 4000).mean() == pytest.approx(share, abs=0.13)


def test_unlabelled_rows_are_learned_and_are_no_cause_for_a_warning():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)))
    drawn = trained(rows[:50], unlabeled=rows[50:] + 3).sample(1000, seed=0)
    assert (drawn[0] > 1.5).mean() == pytest.approx(0.73, abs=0.07)


def test_windows_keep_their_order():
    series = pd.DataFrame({"level": np.random.default_rng(0).normal(size=200).cumsum()})
    drawn = trained(series, window={"size": 2}).sample(300, seed=0)
    assert (drawn["level[t]"] - drawn["level[t-1]"]).std() == pytest.approx(1, abs=0.3)


@lenient
def test_choices_and_wide_tables_leave_it_out():
    for model in {"table": False}, {"labels": True}, {"visible": "gaussian"}:
        assert trained(BIRDS[["mass", "wing", "species"]], model=model, target="species").table is None
    wide = np.random.default_rng(0).normal(size=(20, 301))
    assert trained(wide, epochs=1).table is None
    with pytest.raises(dbn.DBNError, match="at most 300 real columns"):
        trained(wide, model={"table": True})
    with pytest.raises(dbn.DBNError, match="only a pretrain stage"):
        dbn.train(quick_table(BIRDS, model={"table": True}) | {"stages": ["dbm"]}, quiet=True)


@lenient
def test_more_columns_than_rows():
    rows = np.random.default_rng(0).normal(size=(10, 25))
    assert np.isfinite(trained(rows, epochs=1).score_samples(rows + 0.1)).all()


def test_torchs_modes_change_nothing(run):
    config = quick_table(BIRDS, target="species", valid_fraction=0.25)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            found = answers(dbn.train(config, quiet=True))
    finally:
        torch.set_default_dtype(torch.float32)
    assert found[0].equals(answers(run[1])[0])
    assert np.allclose(found[2], answers(run[1])[2], atol=1e-3)


def test_a_run_that_breaks_off_among_its_hidden_units_resumes(monkeypatch, tmp_path):
    skip_the_report(monkeypatch)
    numbers = np.random.default_rng(0).normal(size=(2000, 6))
    config = quick_table(np.hstack([numbers, numbers > 0])) | {"device": "cpu"}
    config["stages"][0]["pretrain"]["batch_size"] = 2000
    assert dbn.train(config, out=tmp_path / "whole", quiet=True).table.hidden.size
    break_off(config, tmp_path / "broken", updates=3 + 25)
    assert (tmp_path / "broken" / "checkpoint" / "pretrain-table.safetensors").exists()
    dbn.train(config, out=tmp_path / "broken", resume=True, quiet=True)
    assert_same_tensors(tmp_path / "whole", tmp_path / "broken")
