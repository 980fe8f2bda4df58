"""Table models that are built by hand, against scipy, quadrature and enumeration."""

import math
from itertools import product
from math import nan

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch.testing import assert_close

from dbn.models.table import TableModel
from dbn.models.table import mixture as mixture_module
from dbn.models.table import model as model_module
from dbn.models.table.mixture import TENSORS, Mixture, Noise
from dbn.models.table.model import HiddenUnits
from dbn.training.table.groups import _redrawn
from dbn.training.table.hidden import Flips


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def random_mixture(reals, categories, groups=3):
    rng = np.random.default_rng(1)
    roots = rng.normal(size=(groups, reals, reals)) * 0.4
    chances = np.hstack([rng.dirichlet([2] * count, groups) for count in categories])
    centre, covariance = rng.normal(size=(groups, reals)) * 0.7, roots @ roots.swapaxes(1, 2)
    parts = np.log(rng.dirichlet([4] * groups)), centre, covariance + 0.1 * np.eye(reals), np.log(chances)
    return Mixture(*map(double, parts), categories)


def random_hidden(visible, size=5):
    hidden, generator = HiddenUnits(visible, size).requires_grad_(False), torch.Generator().manual_seed(2)
    for tensor, spread in zip(hidden.state_dict().values(), [0.7, 0.7, 0.4, 0.4, 0.4], strict=True):
        tensor.normal_(std=spread, generator=generator)
    return hidden


def textbook(mixture, row):
    """log p(group, observed), and each group's mean and covariance of the real gaps, by Schur complement."""
    values, one_hot = np.split(row.numpy(), [mixture.reals])
    seen, lacks, results = ~np.isnan(values), np.isnan(values), []
    for share, centre, cov, chance in zip(*(getattr(mixture, name).numpy() for name in TENSORS), strict=True):
        own, across = cov[seen][:, seen], cov[lacks][:, seen]
        score = stats.multivariate_normal(centre[seen], own).logpdf(values[seen]) if seen.any() else 0
        slope = across @ np.linalg.inv(own)
        mean = centre[lacks] + slope @ (values - centre)[seen]
        results.append(
            (share + score + chance[one_hot == 1].sum(), mean, cov[lacks][:, lacks] - slope @ across.T)
        )
    return [np.array(part) for part in zip(*results, strict=True)]


def assert_mean(draws, wanted):
    assert ((draws.mean(0) - wanted).abs() <= 4.5 * draws.std(0) / math.sqrt(len(draws)) + 1e-9).all()


def assert_moments(draws, shares, means, covariances):
    squares = covariances + means[:, :, None] * means[:, None]
    assert_mean(draws, double(shares @ means))
    assert_mean(draws[:, :, None] * draws[:, None], double(np.tensordot(shares, squares, 1)))


MIXTURE = random_mixture(4, [2, 3])
ROW = double([nan, 0.8, nan, -0.5, 0, 1, nan, nan, nan])


def test_every_pattern_of_gaps_has_the_textbook_marginal_and_conditional(generator):
    gaps = torch.tensor(list(product([False, True], repeat=6)))[:, [0, 1, 2, 3, 4, 4, 5, 5, 5]]
    rows = MIXTURE.sample(len(gaps), generator).masked_fill(gaps, nan)
    for row, log_joint in zip(rows, MIXTURE.log_joint(rows), strict=True):
        scores, means, covariances = textbook(MIXTURE, row)
        given = MIXTURE.given(row)
        assert_close(log_joint, double(scores))
        assert_close(given.log_share, double(special.log_softmax(scores)))
        assert_close(given.centre, double(means))
        assert_close(given.covariance, double(covariances))


@pytest.mark.parametrize("way", ["completed", "given"])
def test_draws_of_gaps_have_the_conditional_moments(way, generator):
    if way == "given":
        reals, one_hot = MIXTURE.given(ROW).sample(40_000, generator).split([2, 5], 1)
    else:
        (part,) = MIXTURE.posteriors(ROW[None])
        full = MIXTURE.completed(ROW[None], part, Noise.fresh(MIXTURE, (1, 40_000), generator))[0]
        reals, one_hot = full[:, [0, 2]], full[:, 4:]
    scores, means, covariances = textbook(MIXTURE, ROW)
    shares = special.softmax(scores)
    assert_moments(reals, shares, means, covariances)
    assert_mean(one_hot, torch.cat([ROW[4:6], double(shares) @ MIXTURE.log_chance[:, 2:].exp()]))


def test_training_draws_the_gaps_of_each_row_from_its_own_group(generator):
    rows = double([[nan, 0.8, nan, -0.5], [1, nan, 0, 0.3], [nan] * 4, [nan, nan, 1, 2], [1, 2, 3, 4]])
    groups = torch.tensor([2, 0, 1, 1, 0])
    filled = _redrawn(MIXTURE, rows.repeat(8000, 1), groups.repeat(8000), generator).view(8000, 5, 4)
    for row, group, draws in zip(rows, groups, filled.unbind(1), strict=True):
        _, means, covariances = textbook(MIXTURE, torch.cat([row, double([nan] * 5)]))
        if row.isnan().any():
            assert_moments(draws[:, row.isnan()], np.eye(3)[group], means, covariances)
        assert (draws == row)[:, ~row.isnan()].all()


def test_joined_mixtures_average_their_densities(generator):
    other, rows = random_mixture(4, [2, 3], groups=2), MIXTURE.sample(5, generator)
    wanted = 0.25 * MIXTURE.log_density(rows).exp() + 0.75 * other.log_density(rows).exp()
    assert_close(Mixture.joined([MIXTURE, other], [0.1, 0.3]).log_density(rows).exp(), wanted)


def test_the_hidden_factor_is_a_sum_over_binary_states(generator):
    hidden, rows = random_hidden(9).double(), MIXTURE.sample(6, generator)
    states, away = double(list(product([0, 1], repeat=5))), rows - hidden.centre
    wanted = ((away @ hidden.weight + hidden.hidden_bias) @ states.T).logsumexp(1) + away @ hidden.slope
    assert_close(hidden(rows).diff(), wanted.diff())
    assert_close(torch.autograd.functional.jacobian(hidden, hidden.centre.clone())[0], hidden.visible_bias)


def test_surprise_is_the_pseudo_likelihood_of_the_small_observed_columns(generator):
    mixture, hidden = random_mixture(2, [2, 13, 3]), random_hidden(20)
    rows, flips, terms = mixture.sample(8, generator), Flips(mixture), []
    for block in (slice(2, 4), slice(17, 20)):
        others = rows.repeat(block.stop - block.start, 1, 1)
        others[..., block] = torch.eye(len(others))[:, None]
        scores = torch.stack([mixture.log_density(other) + hidden(other) for other in others], 1)
        terms.append(-(scores.log_softmax(1) * rows[:, block]).sum(1))
    log_chances = flips.log_chances(mixture, rows).float()
    log_chances[:3, :2], terms[0][:3] = nan, 0
    assert_close(flips.surprise(hidden, rows.float(), log_chances), sum(terms).float())


def grid(given):
    """Every completion of a row of `built`, and the volume that each stands for in the original units."""
    steps = np.linspace(-6.5, 6.5, 101)
    axes, volumes = [], []
    for cell, axis in zip(
        given, [3 + 2 * np.sinh(0.4 * steps + 0.5), None, 40 * steps - 7, None], strict=True
    ):
        is_summed = axis is None or not math.isnan(cell)
        free = np.arange(3 if len(axes) == 1 else 2) if axis is None else axis
        axes.append(double(free if math.isnan(cell) else [cell]))
        volumes.append(torch.ones_like(axes[-1]) if is_summed else double(np.gradient(axis)))
    return torch.cartesian_prod(*axes), torch.cartesian_prod(*volumes).prod(1)


def built(size):
    """A bent column, three categories, a straight column and two categories."""
    model, mixture = TableModel([0, 3, 0, 2], 3, 0), random_mixture(2, [3, 2])
    for name in TENSORS:
        model.get_buffer(name).copy_(getattr(mixture, name))
    maps = model.columns
    maps.centre, maps.width, maps.mean, maps.deviation = double([[3, -7], [2, 4e7], [0.5, 0], [0.4, 1e-6]])
    model.marginals.limits[:], model.marginals.decimals[:] = double([-1e4, 1e4]), 99
    if size:
        model.hidden = random_hidden(7, size)
        factors = model.hidden(mixture.sample(200_000, torch.Generator().manual_seed(3))).exp()
        model.log_partition[0] = factors.mean().log()
        model.unevenness.fill_(factors.square().mean() / factors.mean() ** 2)
    return model


@pytest.fixture(scope="module", params=[0, 5], ids=["mixture", "hidden"])
def model(request):
    return built(request.param)


GIVEN = [[nan] * 4, [6.5, nan, nan, 1], [nan, 2, -30, nan], [nan, 0, 20, 0], [2, nan, 10, 1]]


def conditional(model, given):
    """The completions, their probabilities, and the density of what is given."""
    points, volumes = grid(given)
    masses = model.log_density(points).exp() * volumes
    return points, masses / masses.sum(), float(masses.sum())


def test_the_density_adds_up_to_one_in_the_original_units(model):
    assert conditional(model, [nan] * 4)[2] == pytest.approx(1, abs=0.015 if model.hidden.size else 0.001)


@pytest.mark.parametrize("given", GIVEN)
def test_the_score_of_a_row_with_gaps_is_the_integral_over_them(model, given, monkeypatch):
    wanted = math.log(conditional(model, given)[2])
    assert model.log_density(double([given])) == pytest.approx(
        wanted, abs=0.4 if model.hidden.size else 0.001
    )
    # What is left of the error comes from having few draws, and so goes with more of them.
    monkeypatch.setattr(model_module, "_SCORE_DRAWS", 20_000)
    assert model.log_density(double([given])) == pytest.approx(wanted, abs=0.03)


@pytest.mark.parametrize("given", GIVEN)
def test_expected_values_are_the_means_and_modes_of_the_density(model, given):
    points, shares, _ = conditional(model, given)
    mean, (filled,) = shares @ points, model.expected(double([given]))
    error = (shares @ (points - mean).square()).sqrt() * (model.unevenness / 256).sqrt()
    assert ((filled - mean).abs() <= 3 * error + 1e-9)[[0, 2]].all()
    for column in (1, 3):
        assert filled[column] == points[:, column].long().bincount(shares).argmax()


@pytest.mark.parametrize("given", GIVEN[:3])
@pytest.mark.parametrize("way", ["drawn", "sample"])
def test_draws_follow_the_density(model, given, way, generator):
    def features(table):
        table = torch.cat([table, table[:, 1:2] == 1], 1)
        return torch.cat([table, (table[:, :, None] * table[:, None]).flatten(1)], 1)

    row, (points, shares, _) = double(given), conditional(model, given)
    draws = (
        model.drawn(row.repeat(3000, 1), generator) if way == "drawn" else model.sample(3000, row, generator)
    )
    assert_mean(features(draws), shares @ features(points))


def test_the_answers_for_a_row_do_not_depend_on_the_other_rows(model, generator, monkeypatch):
    table = model.sample(30, double([nan] * 4), generator)
    table[torch.rand(30, 4, generator=generator) < 0.3] = nan
    queries = model.log_density, model.expected
    alone = [torch.cat([query(row) for row in table.split(1)]) for query in queries]
    assert_close([query(table) for query in queries], alone)
    monkeypatch.setattr(model_module, "_CHUNK_VALUES", 50)
    monkeypatch.setattr(model_module, "_HIDDEN_VALUES", 400)
    monkeypatch.setattr(mixture_module, "_CHUNK_VALUES", 700)
    assert_close([query(table) for query in queries], alone)


def test_no_rows_and_no_gaps(model, generator):
    for table in (double([[4, 1, 3, 0]]), double([[4, 1, 3, 0]])[:0]):
        assert model.expected(table).equal(table)
        assert model.drawn(table, generator).equal(table)
        assert model.sample(len(table), double([4, 1, 3, 0]), generator).equal(table)
        assert model.log_density(table).isfinite().sum() == len(table)


@pytest.mark.parametrize("far", [1e6, -1e30, 1.7e308])
def test_far_values_are_unlikely_and_lead_to_bounded_answers(far, generator):
    model, table = built(5), double([[far, nan, nan, 1], [4, nan, nan, 1]])
    model.columns.width[0] = 0.5
    scores = model.log_density(table)
    assert scores[0] < scores[1] - 100
    for filled in (
        model.expected(table),
        model.drawn(table, generator),
        model.sample(2, table[0], generator),
    ):
        assert filled[:, 1:].abs().max() <= 3e4 + 1e-6


def test_a_stored_model_gives_the_same_answers(model, tmp_path):
    model.save(tmp_path / "table.safetensors")
    loaded, table = TableModel.load(tmp_path / "table.safetensors"), double(GIVEN)
    assert loaded.log_density(table).equal(model.log_density(table))
    assert loaded.expected(table).equal(model.expected(table))
