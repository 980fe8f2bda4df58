"""What `fit_table` finds in planted tables, and what it makes of odd ones."""

from math import nan

import numpy as np
import pytest
import torch
from scipy import stats

from dbn.models.table import TableModel
from dbn.randomness import seeded, subsample
from dbn.training.plan import LoopSettings
from dbn.training.session import Session
from dbn.training.table.fitting import fit_table
from dbn.training.table.hidden import train_hidden
from dbn.training.table.shapes import cells_of


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fitted(table, levels=None, weights=None, epochs=3):
    weights = torch.tensor(np.ones(len(table)) if weights is None else weights)
    return fit_table(torch.tensor(table), levels or [0] * table.shape[1], weights, epochs, Session())


def samples(model, count=4000):
    free = torch.full((len(model.columns.levels),), nan, dtype=torch.float64)
    return model.sample(count, free, seeded(0)).numpy()


def changed(table, place, value):
    table = table.copy()
    table[place] = value
    return table


def with_gaps(table, share, rng):
    return np.where(rng.random(table.shape) < share, nan, table)


def imputation_error(model, table):
    """Of the first column."""
    filled = model.expected(torch.tensor(changed(table, np.s_[:, 0], nan))).numpy()
    return np.sqrt(np.mean((filled - table)[:, 0] ** 2))


def related(rng, rows):
    """Given the other two columns, the first has a deviation of 0.37."""
    return rng.normal(size=(rows, 1)) + 0.3 * rng.normal(size=(rows, 3))


def test_groups_of_unequal_size_keep_their_shares(rng):
    centres, sizes = 4 * rng.normal(size=(3, 10)), [280, 88, 32]
    model = fitted(centres.repeat(sizes, 0) + rng.normal(size=(400, 10)))
    distances = np.linalg.norm(samples(model)[:, None] - centres, axis=2)
    assert np.bincount(distances.argmin(1)) / 4000 == pytest.approx([0.7, 0.22, 0.08], abs=0.05)
    assert np.mean(distances.min(1) < 6) > 0.95


def test_row_weights_decide_the_shares(rng):
    side = np.arange(400) % 2
    table = np.c_[rng.normal(size=(400, 2)) + 8 * side[:, None], side]
    drawn = samples(fitted(table, [0, 0, 2], 1e-20 * (1 + 3 * side)))
    assert np.mean(drawn > [4, 4, 0.5], 0) == pytest.approx([0.8] * 3, abs=0.03)


def test_rows_without_weight_change_nothing(rng):
    table = related(rng, 60)
    both = fitted(np.r_[table, table + 500], weights=np.repeat([1.0, 0.0], 60))
    assert np.array_equal(samples(both), samples(fitted(table)))


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_nearly_collinear_columns_are_imputed_to_their_noise(gaps, rng):
    factors, loadings = rng.normal(size=(400, 2)), rng.normal(size=(2, 12))
    table = factors @ loadings + 1e-3 * rng.normal(size=(400, 12))
    least = np.linalg.inv(loadings.T @ loadings + 1e-6 * np.eye(12))[0, 0] ** -0.5
    model = fitted(with_gaps(table[:200], gaps, rng), epochs=8)
    assert imputation_error(model, table[200:]) < 1.25 * least


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_more_columns_than_rows(gaps, rng):
    table = rng.normal(size=(130, 2)) @ rng.normal(size=(2, 60)) + 0.1 * rng.normal(size=(130, 60))
    assert imputation_error(fitted(with_gaps(table[:30], gaps, rng)), table[30:]) < 0.2


def test_exact_copies_of_a_column_stay_copies(rng):
    table = rng.normal(size=(100, 1)) * [1, 1, 2] + [0, 0, 1]
    model = fitted(table)
    assert imputation_error(model, table) < 1e-4
    assert np.std(samples(model) @ [1, 1, -1]) < 1e-3


def test_samples_have_the_form_of_each_column(rng):
    spiked, bounded = rng.exponential(50, 450) * (rng.random(450) < 0.4), rng.random(450)
    rounded, prices = 500 * rng.integers(1, 9, 450), rng.normal(20, 3, 450).round(2)
    table = np.c_[spiked, bounded, rng.poisson(2, 450), rounded, prices]
    drawn = samples(fitted(table))
    assert np.mean(drawn[:, 0] == 0) == pytest.approx(np.mean(spiked == 0), abs=0.03)
    assert drawn[:, :2].min() >= 0 and drawn[:, 1].max() <= 1
    assert set(drawn[:, 2]) <= set(table[:, 2]) and set(drawn[:, 3]) == set(rounded)
    assert np.allclose(drawn[:, 4], drawn[:, 4].round(2), rtol=0, atol=1e-9)
    assert np.isin(drawn[:, 1], bounded).mean() < 0.7
    assert max(stats.ks_2samp(*pair).statistic for pair in zip(drawn.T, table.T, strict=True)) < 0.06


def test_skewed_columns_are_bent_unless_that_would_bend_a_linear_relation(rng):
    parts = rng.lognormal(size=(300, 3))
    table = torch.tensor(np.c_[parts[:, :2].sum(1) + 0.01 * rng.normal(size=300), parts])
    model = fitted(table.numpy())
    mapped = model.columns.standard(table)
    assert np.diag(np.corrcoef(mapped.T, table.T), 4)[:3] == pytest.approx([1] * 3, abs=1e-6)
    assert np.corrcoef(mapped[:, 3], table[:, 3].log())[0, 1] > 0.98
    assert imputation_error(model, table.numpy()) < 0.012


@pytest.mark.parametrize(("gaps", "least"), [(0, 0.86), (0.1, 0.82)])
def test_hidden_units_learn_an_interaction_that_the_mixture_lacks(gaps, least, rng):
    """The truth is 0.9. Weight decay, and having few completions of each gap, pull towards 0.5."""
    bits = rng.integers(0, 2, (2000, 2))
    table = torch.tensor(with_gaps(np.c_[bits.sum(1) % 2 ^ (rng.random(2000) < 0.1), bits], gaps, rng))
    model = TableModel([2] * 3, groups=1, hidden=0)
    model.log_chance.fill_(np.log(0.5))
    with torch.no_grad():
        cells = cells_of(model.columns, table, torch.ones(2000))
        train_hidden(model, cells, LoopSettings(epochs=40), Session())
    states = torch.cartesian_prod(*[torch.arange(2).double()] * 3)
    chances = model.log_density(states).exp()
    assert chances.sum() == pytest.approx(1, abs=4 * float(model.log_partition[1]))
    even = float(chances[states.sum(1) % 2 == 0].sum())
    assert least < even < 0.92
    assert model.unevenness == pytest.approx(8 * float(chances.square().sum()), abs=0.05)
    assert np.mean(samples(model).sum(1) % 2 == 0) == pytest.approx(even, abs=0.03)


def test_useless_hidden_units_are_dropped(rng):
    table = np.c_[related(rng, 1000), rng.integers(0, 3, 1000)]
    assert fitted(table, [0, 0, 0, 3]).hidden.size == 0


ODD = {
    **{f"{count} rows": lambda table, count=count: table[:count] for count in (1, 2, 9, 10)},
    "one row repeated": lambda table: table[[0] * 40],
    "three distinct rows": lambda table: table[[0, 1, 2] * 20],
    "a constant column": lambda table: changed(table, np.s_[:, 0], 7.5),
    "a column with one value": lambda table: changed(table, np.s_[1:, 0], nan),
    "a column with two values": lambda table: changed(table, np.s_[2:, 0], nan),
    "empty columns": lambda table: changed(table, np.s_[:, 2:], nan),
    "empty rows": lambda table: changed(table, np.s_[20:], nan),
    "a category seen once": lambda table: changed(table, (0, 3), 2),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_tables_get_answers_near_their_own_values(name, rng, generator):
    table = ODD[name](np.c_[related(rng, 60) + 100, rng.integers(0, 2, 60)])
    model, gappy = fitted(table, [0, 0, 0, 3], epochs=2), torch.tensor(with_gaps(table, 0.5, rng))
    assert model.log_density(gappy).isfinite().all()
    answers = np.r_[model.expected(gappy), model.drawn(gappy, generator), samples(model, 100)]
    assert np.isfinite(answers).all()
    low, high = np.nanmin(table[:, 0]), np.nanmax(table[:, 0])
    assert (np.abs(answers[:, 0] - (low + high) / 2) <= 1.5 * (high - low) + 1e-9).all()


@pytest.mark.parametrize("levels", [[0], [3], [3, 1]], ids=str)
def test_one_kind_of_column(levels, rng):
    column = rng.choice(3, 200, p=[0.6, 0.3, 0.1])
    drawn = samples(fitted(np.c_[column, np.zeros(200)][:, : len(levels)], levels))
    assert np.bincount(drawn[:, 0].astype(int)) / 4000 == pytest.approx(np.bincount(column) / 200, abs=0.04)


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (0.1, 1e9), (1e20, 0)])
def test_units_change_the_density_by_their_jacobian_alone(scale, offset, rng):
    table = related(rng, 100)
    plain, moved = (fitted(one).log_density(torch.tensor(one)) for one in (table, table * scale + offset))
    assert (moved + 3 * np.log(scale) - plain).abs().max() < 0.01


def unseen_rows(total):
    """Those that the search for the columns' shapes leaves out."""
    return np.setdiff1d(np.arange(total), subsample(total, 2000))


@pytest.mark.parametrize("rows", [200, 2100])
def test_one_wild_value_spoils_nothing(rows, rng):
    place = unseen_rows(2100)[0]
    table = changed(related(rng, rows), (place, 0), 1e30)
    model = fitted(table, epochs=1)
    assert imputation_error(model, related(rng, 300)) < 0.42
    assert np.abs(samples(model)).max() < 10
    assert model.log_density(torch.tensor(table)).argmin() == place


def test_a_column_that_few_rows_have_gets_its_own_scale(rng):
    table, rows = np.c_[np.full(2100, nan), rng.normal(size=2100)], unseen_rows(2100)
    table[rows, 0] = 1e9 + 1e-3 * rng.normal(size=len(rows))
    scores = fitted(table, epochs=2).log_density(torch.tensor(changed(table[rows], np.s_[:, 1], nan)))
    assert scores.mean() == pytest.approx(-stats.norm(0, 1e-3).entropy(), abs=0.5)


def test_the_default_dtype_changes_nothing(rng):
    bits = rng.random((1500, 1)) < 1 / (1 + np.exp(-4 * rng.normal(size=(1500, 2)) @ rng.normal(size=(2, 9))))
    table = with_gaps(np.c_[rng.normal(size=1500), bits], 0.02, rng)

    def answers():
        model = fitted(table, [0] + [2] * 9, epochs=2)
        assert model.hidden.size
        return np.r_[model.expected(torch.tensor(table[:50])), samples(model, 50)]

    usual = answers()
    torch.set_default_dtype(torch.float64)
    try:
        assert np.array_equal(answers(), usual)
    finally:
        torch.set_default_dtype(torch.float32)
