"""Data and questions that must not get a silently wrong answer."""

import numpy as np
import pandas as pd
import pytest
from runs import birds, fails, succeeds
from scipy import sparse
from sklearn.datasets import load_wine

import dbn
from dbn.data import DataSettings, fit_encoder

BRIEF = [{"pretrain": {"epochs": 2}}, {"finetune": {"epochs": 2}}]


def trained(path, stages=BRIEF, out=None, model=None, **data):
    config = {"data": {"train": str(path)} | data, "model": model or {"hidden": [8]}, "stages": stages}
    return dbn.train(config, out=out, quiet=True)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("birds") / "birds.csv"
    birds().to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def fitted(table):
    return trained(table, target="species")


def test_draws_of_whole_numbers_are_whole_but_means_are_not(fitted):
    drawn = fitted.sample(20, steps=2, seed=0)
    assert drawn["mass"].dtype == np.int64 and (drawn["wing"] % 1 != 0).any()
    assert (fitted.sample(20, steps=2, seed=0, means=True)["mass"] % 1 != 0).any()
    holed = birds(20).assign(mass=np.nan)
    assert (fitted.impute(holed, draws=1)[0]["mass"] % 1 == 0).all()
    assert (fitted.impute(holed)["mass"] % 1 != 0).any()


@pytest.mark.parametrize("as_frame", [False, True])
def test_values_in_a_sliver_of_the_unit_range_are_learned(as_frame):
    X, y = load_wine(return_X_y=True, as_frame=as_frame)
    classifier = dbn.DBNClassifier(pretrain_epochs=2, finetune_epochs=30).fit(X[::2] / 1e5, y[::2])
    assert classifier.score(X[1::2] / 1e5, y[1::2]) > 0.9


@pytest.mark.parametrize("shaped", [lambda rows: rows.reshape(-1, 2, 3), sparse.csr_matrix])
def test_faint_arrays_are_rescaled(shaped):
    inputs = shaped(np.random.default_rng(0).random((50, 6)) / 1000)
    assert fit_encoder(inputs).encode(inputs).tensor().std() > 0.2


def test_one_family_for_all_columns_still_leaves_identifiers_out():
    rows = birds()[["mass", "wing"]].assign(id=range(150))
    assert fit_encoder(rows, visible="gaussian").names == ["mass", "wing"]
    assert "id" in fit_encoder(rows, visible="gaussian", settings=DataSettings(columns={"id": "real"})).names


def test_rows_in_other_units_get_a_warning(fitted):
    with pytest.warns(dbn.DBNWarning, match="'mass' lie over 5 deviations"):
        fitted.predict(birds().assign(mass=lambda rows: rows["mass"] * 1000))


def test_a_blank_row_gets_a_warning(fitted):
    with pytest.warns(dbn.DBNWarning, match="Nothing is observed in 1 of"):
        fitted.predict(birds(3).reindex(range(4)))


def test_evaluating_without_the_target_says_so(fitted):
    with pytest.warns(dbn.DBNWarning, match="No row has a value of 'species'"):
        fitted.evaluate(birds().drop(columns="species"), likelihood=False)


def test_a_target_given_by_position_may_be_absent_from_new_rows(table, tmp_path):
    succeeds("init", table, "--target", -1, "--out", tmp_path / "config.yaml")
    fitted = dbn.train(tmp_path / "config.yaml", overrides={"stages": BRIEF}, quiet=True)
    birds().drop(columns="species").to_csv(tmp_path / "new.csv", index=False)
    assert np.array_equal(fitted.predict(tmp_path / "new.csv"), fitted.predict(table))


def test_a_series_in_memory_is_windowed_as_its_file_is_and_its_clock_is_left_out(tmp_path):
    series = pd.DataFrame({"year": 1900 + np.arange(120) / 12, "load": np.sin(np.arange(120))}).round(4)
    series.to_csv(tmp_path / "load.csv", index=False)
    fitted = trained(tmp_path / "load.csv", target="load", window={"size": 2})
    assert fitted.encoder.names == ["load[t-1]", "load[t]"]
    for given in (series, series["load"]):
        assert np.allclose(fitted.predict(given), fitted.predict(tmp_path / "load.csv"))
    assert len(fitted.impute(series)) == 119


def test_an_input_of_the_starting_run_is_refused_as_target(fitted, table, tmp_path):
    fitted.save(tmp_path / "stack.safetensors")
    with pytest.raises(dbn.DBNError, match="takes 'ringed' as an input"):
        trained(table, BRIEF[1:], model={"start_from": str(tmp_path / "stack.safetensors")}, target="ringed")


def test_imputing_a_sparse_file_gets_a_message(tmp_path):
    path, model = tmp_path / "counts.npz", tmp_path / "model.safetensors"
    sparse.save_npz(path, sparse.csr_matrix(np.eye(6)))
    trained(path, BRIEF[:1]).save(model)
    assert "is sparse" in fails("impute", model, path, "--out", tmp_path / "filled.csv")


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        ({"data": {"train": birds().to_dict("list")}}, None, "data.train"),
        ({"data": {"train": "digits"}, "stages": []}, None, "at least one entry"),
        ("digits", ["pretrain.epochs=1"], "should be a dict"),
    ],
)
def test_a_mistaken_call_of_train_says_what_to_do(config, overrides, message):
    with pytest.raises(dbn.DBNError, match=message):
        dbn.train(config, overrides=overrides)


def test_a_unit_in_every_cell_is_refused_but_a_few_such_levels_are_categories():
    rows = birds()
    with pytest.raises(dbn.DBNError, match="'wing' holds numbers with a unit"):
        fit_encoder(rows.assign(wing=rows["wing"].astype(str) + " cm"))
    assert "dose=5 mg" in fit_encoder(rows.assign(dose=["5 mg", "10 mg", "20 mg"] * 50)).names


def test_postcodes_are_categories():
    assert "zip=02134" in fit_encoder(birds().assign(zip=["01234", "02134", "90210"] * 50)).names
