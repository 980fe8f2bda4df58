import numpy as np
import pandas as pd
import pytest
from runs import birds

from dbn import DBNImputer

QUICK = {"hidden_layer_sizes": (16,), "pretrain_epochs": 100, "method": "cd"}


def with_gaps(table, seed=0):
    return table.mask(np.random.default_rng(seed).random(table.shape) < 0.2)


@pytest.fixture(scope="module")
def imputer():
    return DBNImputer(**QUICK).fit(with_gaps(birds(300)))


def test_gaps_are_filled_in_the_original_units_and_categories(imputer):
    whole = birds(seed=1).set_axis(range(500, 650))
    gappy = with_gaps(whole, 1)
    filled, gaps = imputer.transform(gappy), gappy.isna()
    pd.testing.assert_frame_equal(filled.mask(gaps), gappy)
    assert (filled.species == whole.species)[gaps.species].mean() > 0.9
    assert (filled.mass - whole.mass)[gaps.mass].std() < 0.4 * whole.mass.std()
    assert gappy.isna().any().any() and not filled.isna().any().any()


def test_draws_differ_in_the_gaps_alone_and_spread_like_the_data(imputer):
    gappy = birds(200, seed=2).assign(wing=np.nan)
    draws = imputer.draw(gappy, 4, seed=0)
    assert all(draw.drop(columns="wing").equals(gappy.drop(columns="wing")) for draw in draws)
    assert 0.6 < np.var([draw.wing for draw in draws], axis=0, ddof=1).mean() ** 0.5 < 1.6


def test_a_row_with_nothing_observed_gets_the_models_marginal(imputer):
    filled = imputer.transform(birds(2).mask(lambda table: table.notna()))
    assert not filled.isna().any().any() and filled.mass.between(2500, 5500).all()


def test_a_column_with_nothing_observed_is_named_and_stays_empty():
    with pytest.warns(UserWarning, match="wing"):
        filled = DBNImputer(**QUICK).fit_transform(with_gaps(birds()).assign(wing=np.nan))
    assert filled.isna().all().tolist() == filled.isna().any().tolist() == [False, True, False, False, False]


def test_observed_values_of_an_array_keep_every_bit():
    rows = np.random.default_rng(0).normal(1e6, 1, size=(60, 3))
    rows[::4, 1] = np.nan
    filled = DBNImputer(**QUICK).fit_transform(rows)
    assert np.array_equal(filled[~np.isnan(rows)], rows[~np.isnan(rows)]) and np.abs(filled - 1e6).max() < 5


def test_explanations_use_the_tables_own_names(imputer):
    fitted, table = imputer.fitted_, birds(40)
    links = fitted.associations()
    assert links.loc["mass", "wing"] > 0.5 and abs(links.filter(like="ringed").loc["mass"].item()) < 0.3
    active = fitted.explain(table, top=2)
    assert np.allclose(active.activity, fitted.transform(table)[active.row, active.unit], atol=1e-6)
    units = fitted.describe_units(table, top=3)
    assert len(units) == 16 and units.inputs.str.contains("mass").any() and len(units.rows[0]) == 3


def test_an_impossible_bird_scores_lowest(imputer):
    table = birds(50, seed=3)
    table.loc[7, ["mass", "wing"]] = 5400, 16
    assert imputer.score_samples(table).argmin() == 7
