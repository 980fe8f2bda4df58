import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.datasets import load_digits

from dbn.data import DataSettings, encoder_from_dict, fit_encoder
from dbn.errors import DBNError, DBNWarning

pytestmark = pytest.mark.filterwarnings("error")


def make_table(seed=0, rows=200):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "island": random.choice(["Biscoe", "Dream", "Torgersen"], rows),
            "mass": random.normal(4000, 500, rows),
            "sex": random.choice(["female", "male"], rows),
            "income": random.lognormal(8, 1.5, rows),
            "site": "south",
            "dose": random.choice([10, 20], rows),
            "ringed": random.random(rows) < 0.5,
        }
    )


@pytest.fixture
def table():
    return make_table()


def fit(table, visible="auto", **settings):
    return fit_encoder(table, visible=visible, settings=DataSettings(**settings))


def test_each_column_gets_its_family(table):
    encoder = fit(table)
    assert encoder.units == [
        {"units": "gaussian", "size": 2},
        {"units": "bernoulli", "size": 3},
        {"units": "categorical", "size": 3, "categories": [3]},
    ]
    assert encoder.names[encoder.spans["island"]] == ["island=Biscoe", "island=Dream", "island=Torgersen"]
    kinds = ["categorical", "real", "binary", "skewed", "constant", "binary", "binary"]
    assert encoder.describe()["kind"].tolist() == kinds
    real = encoder.encode(table).tensor()[:, :2].numpy()
    np.testing.assert_allclose([real.mean(axis=0), real.std(axis=0)], [[0, 0], [1, 1]], atol=1e-5)
    assert abs(stats.skew(real[:, 1])) < 0.5 < 2 < stats.skew(table["income"])


@pytest.mark.parametrize("seed", range(5))
def test_new_rows_come_back_through_a_stored_encoder(seed):
    encoder, new = fit(make_table(seed)), make_table(seed + 10, rows=30)
    encoded = encoder.encode(new).tensor()
    through_json = encoder_from_dict(json.loads(json.dumps(encoder.to_dict(), allow_nan=False)))
    for copy in (through_json, pickle.loads(pickle.dumps(encoder))):
        assert torch.equal(copy.encode(new).tensor(), encoded)
        pd.testing.assert_frame_equal(copy.decode(encoded), new, rtol=1e-4)


def test_columns_are_matched_by_name(table):
    encoder = fit(table)
    shuffled = table.iloc[:, ::-1].assign(extra=1).drop(columns="site").rename(columns={"mass": " Mass"})
    assert torch.equal(encoder.encode(shuffled).tensor(), encoder.encode(table).tensor())
    assert torch.equal(encoder.encode(table.to_numpy()).tensor(), encoder.encode(table).tensor())
    with pytest.raises(DBNError, match="lacks the column 'mass'"):
        encoder.encode(table.drop(columns="mass"))
    with pytest.raises(DBNError, match="7 columns"):
        encoder.encode(np.zeros((2, 3)))


def test_an_unseen_category_is_missing_but_is_not_overwritten(table):
    encoder, new = fit(table), table[:2].assign(island=["Atlantis", " dream"])
    with pytest.warns(DBNWarning, match="Atlantis"):
        rows = encoder.encode(new)
    assert rows.has_gaps
    np.testing.assert_array_equal(rows.tensor()[:, encoder.spans["island"]], [[np.nan] * 3, [0, 1, 0]])
    pd.testing.assert_frame_equal(encoder.fill(new, rows.tensor().nan_to_num()), new)


@pytest.mark.parametrize("types", [{}, {"island": "category", "dose": "Int64", "ringed": "boolean"}])
def test_fill_changes_only_the_gaps(table, types):
    table = table.astype(types).set_axis([7] * len(table))
    gaps = np.random.default_rng(1).random(table.shape) < 0.2
    holed, encoder = table.mask(gaps), fit(table.mask(gaps))
    filled = encoder.fill(holed, encoder.encode(table).tensor())
    pd.testing.assert_frame_equal(filled.mask(gaps), holed, check_exact=True)
    pd.testing.assert_frame_equal(filled.astype(table.dtypes), table, rtol=1e-4)


def test_fill_gives_back_the_type_it_was_given():
    values = torch.tensor([[1.0, 10.0], [2.0, np.nan], [4.0, 30.0], [5.0, 50.0]])
    encoder = fit(values)
    for inputs in (values, values.numpy()):
        filled = encoder.fill(inputs, torch.zeros(4, 2))
        assert (type(filled), filled.dtype, filled[1].tolist()) == (type(inputs), inputs.dtype, [2, 30])
    assert values[1, 1].isnan()


def test_gaps_can_be_refused(table):
    table.loc[4, "sex"] = None
    with pytest.raises(DBNError, match=r"'sex', data row 5, is missing.*data\.missing"):
        fit(table, missing="refuse").encode(table)


def test_the_jacobian_matches_finite_differences(table):
    encoder, new = fit(table), table[:20].copy()
    new.loc[3, "income"] = np.nan
    expected = np.zeros(len(new))
    for name, step in [("mass", 5.0), ("income", new["income"] / 100)]:
        above, below = (encoder.encode(new.assign(**{name: new[name] + d})).tensor() for d in (step, -step))
        rise = (above - below)[:, encoder.spans[name]].numpy().ravel()
        expected += np.nan_to_num(np.log(rise / (2 * step)))
    np.testing.assert_allclose(encoder.log_jacobian(new), expected, atol=2e-3)


def test_identifiers_and_dates_are_left_out_with_a_notice(table):
    rows = np.arange(len(table))
    dates = pd.date_range("2024-01-01", periods=len(table))
    extra = {"n": rows, "user_id": rows**2, "who": [f"p{row}" for row in rows]}
    extra |= {"day": dates, "text day": dates.strftime("%d.%m.%Y")}
    encoder = fit(table.assign(**extra))
    assert encoder.names == fit(table).names
    assert all(repr(name) in " ".join(encoder.notices) for name in extra)
    assert "n" in fit(table.assign(n=rows), columns={"n": "real"}).spans
    assert fit(pd.DataFrame({"n": rows})).names == ["n"]


@pytest.mark.parametrize("word", ["oops", "12 kg", "$5", "#DIV/0!"])
@pytest.mark.parametrize("rows", [5, 200])
def test_a_stray_word_is_reported_where_it_is(table, word, rows):
    table = table[:rows].astype({"mass": object})
    table.loc[3, "mass"] = word
    with pytest.raises(DBNError, match="'mass', data row 4, holds"):
        fit(table[::-1])


def test_a_scale_with_a_word_is_categorical_and_says_so():
    encoder = fit(pd.DataFrame({"doors": ["2", "3", "4", "5more"] * 20}))
    assert "5more" in encoder.notices[0]
    assert encoder.encode(pd.DataFrame({"doors": [3]})).tensor().tolist() == [[0, 1, 0, 0]]


def test_spellings_are_merged_unless_the_column_is_set_to_categorical():
    table = pd.DataFrame({"gene": ["AA", "Aa", "aa", "aa", "b", "c"]})
    assert fit(table).names == ["gene=aa", "gene=b", "gene=c"]
    assert "'AA' as 'aa'" in fit(table).notices[0]
    encoder = fit(table, columns={"gene": "categorical"})
    assert encoder.decode(encoder.encode(table).tensor()).equals(table)


def test_rare_levels_share_a_unit():
    table = pd.DataFrame({"town": [f"t{level}" for level in range(80) for _ in range(100 - level)]})
    encoder = fit(table)
    assert (encoder.size, encoder.names[-1]) == (50, "town=(other)")
    assert encoder.encode(table[-1:]).tensor()[0, -1] == 1


def test_overrides_choose_the_units():
    table = pd.DataFrame({"a": [0, 2, 5], "b": [0, 1.5, 3], "c": [0, 1, 1], "d": [1, 2, 3], "e": [4, 5, 7]})
    kinds = {"a": "binomial", "b": "relu", "c": "spin", "d": "categorical", "e": "ignore"}
    encoder = fit(table, columns=kinds)
    assert [block["units"] for block in encoder.units] == ["relu", "spin", "binomial", "categorical"]
    assert encoder.units[2]["trials"] == 5
    encoded = encoder.encode(table).tensor()
    assert encoded[:, 1].tolist() == [-1, 1, 1]
    np.testing.assert_allclose(encoder.decode(encoded), table.drop(columns="e"), rtol=1e-6)
    with pytest.raises(DBNError, match="binomial units need whole numbers"):
        encoder.encode(table.assign(a=0.5))
    with pytest.raises(DBNError, match=r"data\.columns names 'z'"):
        fit(table, columns={"z": "real"})


def test_demanded_binary_units_name_the_column_and_its_range():
    table = pd.DataFrame({"a": [0, 0.5], "b": [3, 250]})
    for inputs, name in [(table, "b"), (table.to_numpy(), "x1")]:
        with pytest.raises(DBNError, match=f"'{name}' has values from 3 to 250"):
            fit(inputs, "bernoulli")


def test_a_table_of_probabilities_is_all_bernoulli():
    table = pd.DataFrame({"a": [0, 1, 1], "b": [0, 0, 0], "c": [0.1, 0.5, 0.9]})
    encoder = fit(table, binarize="sample")
    assert encoder.units == [{"units": "bernoulli", "size": 3}]
    assert encoder.decode(torch.tensor([[0.75, 0.25, 0.25]])).iloc[0].tolist() == [1, 0, 0.25]
    with pytest.raises(DBNError, match="Scale the new rows"):
        encoder.encode(table * 100)


def test_nearly_constant_pixels_stay_moderate_on_new_rows():
    pixels = load_digits().data
    with pytest.warns(DBNWarning, match="clipped"):
        encoded = fit(pixels[:900]).encode(pixels[900:]).tensor()
    spread = pixels[:900].std(axis=0)
    naive = (pixels[900:] - pixels[:900].mean(axis=0))[:, spread > 0] / spread[spread > 0]
    assert encoded.abs().max() < 10 < 40 < np.abs(naive).max()


@pytest.mark.parametrize("constants", [{"a": 7.5, "b": "x"}, {"b": "x"}])
def test_all_constant_columns_keep_one_unit(constants):
    table = pd.DataFrame(constants, index=range(3))
    encoder = fit(table)
    assert encoder.size == 1
    pd.testing.assert_frame_equal(encoder.decode(encoder.encode(table).tensor()), table)


@pytest.mark.parametrize(("value", "message"), [(np.inf, "infinite"), (1e60, "too large")])
def test_values_that_no_unit_can_hold(table, value, message):
    with pytest.raises(DBNError, match=f"'mass', data row 1, .*{message}"):
        fit(table).encode(table.assign(mass=value))
