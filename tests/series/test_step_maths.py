"""The law of one step, against sums over every state and numerical integration."""

import math

import pytest
import torch
from enumeration import Table, assert_follows, binary_states

from dbn.inference.temporal.backtest import crps
from dbn.inference.temporal.likelihood import step_likelihoods
from dbn.inference.temporal.paths import sampled_paths
from dbn.inference.temporal.smoothing import smoothed
from dbn.models.temporal import Temporal, Timeline
from dbn.training.temporal.objectives import Conditional, Stretches
from dbn.units import build_units

BITS = [{"units": "bernoulli", "size": 4}]
MIXED = [{"units": "gaussian", "size": 2}, {"units": "bernoulli", "size": 1}]
NAN = math.nan


@torch.no_grad()
def random_model(units, hidden, generator, recurrent=0):
    model = Temporal(build_units(units), hidden, 2, recurrent, 0, generator).requires_grad_(False)
    for name, own in model.named_parameters():
        own += (0 if "visible.log" in name else 0.1 if "volatility" in name else 0.5) * torch.randn(
            own.shape, generator=generator
        )
    if model.real:
        model.regression.normal_(0, 0.2, generator=generator)
        model.direct.copy_(torch.tensor([[0.8, -0.5]]))
        model.root.copy_(torch.tensor([[0.9, 0.4], [0.4, 0.9]]))
        model.inverse_root.copy_(model.root.inverse())
    for rbm in model.rbms:
        rbm.visible.remember(torch.rand(9, rbm.sizes[0], generator=generator))
    return model


def continued(model, history, rows):
    """One series for each of `rows`, all with the same history, and the places of their last steps."""
    values = torch.cat([history.expand(len(rows), -1, -1), rows[:, None].float()], 1)
    ages = torch.arange(values.shape[1]).repeat(len(rows))
    timeline = model.read(Timeline(values.flatten(0, 1), ages, torch.zeros(len(ages), 0), model.real))
    return timeline, (ages == len(history)).nonzero()[:, 0]


def scores(model, history, rows, generator, runs=2, temperatures=2):
    return step_likelihoods(model, *continued(model, history, rows), generator, runs, temperatures)


def next_draws(model, history, count, generator, known=None):
    timeline, (last,) = continued(model, history, history[:1])
    origin = model.after(timeline, int(last) - 1, torch.zeros(1, 0))
    return sampled_paths(model, origin, torch.zeros(1, 1, 0), count, generator, known=known)[0, :, 0]


def by_hand(model, history):
    """p(next step of bits), from the energy of each layer."""
    features = [history[-2:].flatten(), torch.zeros(1)]
    if model.recurrent:
        features.append(model.network(torch.cat([torch.zeros(1, 4), history])[None])[0][0, -1])
    log_mass = None
    for rbm, shift in zip(reversed(model.rbms), reversed(model.shifts), strict=True):
        lower, upper = shift(torch.cat(features)).double().split(rbm.sizes)
        visible, hidden = map(binary_states, rbm.sizes)
        pairs = visible @ rbm.weight.double() @ hidden.T + (visible @ (rbm.visible_bias + lower))[:, None]
        weights = (
            pairs + hidden @ (rbm.hidden_bias + upper)
            if log_mass is None
            else pairs.log_softmax(0) + log_mass
        )
        log_mass = weights.logsumexp(1).log_softmax(0)
    return Table(visible, log_mass, 0)


@pytest.mark.parametrize(("hidden", "recurrent"), [([3], 0), ([3], 2), ([3, 2], 2), ([11], 0), ([3, 11], 0)])
def test_bits_match_enumeration(hidden, recurrent, generator):
    model, history = random_model(BITS, hidden, generator, recurrent), binary_states(4)[[3, 9, 6]].float()
    exact = by_hand(model, history)
    rows = torch.cat([exact.states, torch.tensor([[1, NAN, NAN, 0]])])
    each, estimate = scores(model, history, rows, generator, 100, 100)
    assert (estimate.kind == "exact") == (max(hidden) == 3)
    tolerance = 1e-4 if estimate.kind == "exact" else 5 * estimate.stderr * len(rows) ** 0.5
    assert torch.allclose(each[:-1], exact.log_mass, atol=tolerance)
    assert each[-1] == pytest.approx(
        exact.log_probability(rows[-1:]).item(), abs=1e-4 if hidden[0] == 3 == hidden[-1] else 0.5
    )
    assert_follows(next_draws(model, history, 8000, generator), exact)
    if len(hidden) == 1:
        assert_follows(
            next_draws(model, history, 4000, generator, rows[-1].float()[None, None]), exact.given(rows[-1])
        )


def test_mixed_steps_integrate_to_one_and_are_drawn_from_that_density(generator):
    model, history = random_model(MIXED, [3], generator), torch.tensor([[0.3, -1, 1], [0.5, -0.4, 0.0]])
    line = torch.linspace(-4, 4, 121).sinh().double()
    widths = torch.gradient(line)[0].log()
    grid = torch.cartesian_prod(line, line, torch.tensor([0.0, 1.0]).double())
    log_mass = (
        scores(model, history, grid, generator)[0].view(121, 121, 2) + widths[:, None, None] + widths[:, None]
    )
    assert log_mass.logsumexp((0, 1, 2)).item() == pytest.approx(0, abs=0.01)
    assert_follows(
        next_draws(model, history, 8000, generator), Table(grid, log_mass.flatten().log_softmax(0), 0)
    )
    partly = torch.tensor([[line[70], NAN, 1]])
    marginal = log_mass[70, :, 1].logsumexp(0) - widths[70]
    assert scores(model, history, partly, generator)[0].item() == pytest.approx(marginal.item(), abs=0.01)
    causeless, by_cause = torch.tensor([[line[70], NAN, NAN]]), log_mass[70].logsumexp(0) - widths[70]
    assert scores(model, history, causeless, generator)[0].item() == pytest.approx(
        by_cause.logsumexp(0).item(), abs=0.01
    )
    causes = next_draws(model, history, 4000, generator, causeless.float()[None])[:, 2:]
    assert_follows(causes, Table(binary_states(1), by_cause.log_softmax(0), 0))
    given = next_draws(model, history, 8000, generator, partly.float()[None])[:, 1:2]
    assert_follows(given, Table(line[:, None], log_mass[70, :, 1].log_softmax(0), 0))


def test_the_loss_has_the_gradient_of_the_exact_likelihood(generator):
    model, steps = (
        random_model(BITS, [3], generator, 2).requires_grad_(),
        binary_states(4)[[3, 9, 6, 12]].float(),
    )
    timeline = model.read(Timeline(steps, torch.arange(4), torch.zeros(4, 0), 0))
    batch = Stretches.of(timeline, torch.tensor([2, 3]), True).take(torch.tensor([0]))
    objective = Conditional(model, 1, 1, 0)
    free = [own for name, own in objective.model.named_parameters() if "log_scale" not in name]
    exact = -sum(by_hand(model, steps[:t]).log_probability(steps[t : t + 1]) for t in (2, 3)).sum()
    ours = torch.autograd.grad(objective.losses(batch, generator).sum(), free)
    assert all(
        torch.allclose(*pair, atol=1e-5) for pair in zip(ours, torch.autograd.grad(exact, free), strict=True)
    )


def test_a_gap_in_a_random_walk_is_a_brownian_bridge(generator):
    model = Temporal(build_units("gaussian", 1), [2], 1, 0, 0)
    model.regression[0] = 1
    timeline = model.read(
        Timeline(torch.tensor([0, 1, NAN, NAN, NAN, 5.0])[:, None], torch.arange(6), torch.zeros(6, 0), 1)
    )
    assert smoothed(model, timeline, generator, draws=False)[2:5, 0].tolist() == pytest.approx(
        [2, 3, 4], abs=1e-4
    )
    middles = torch.stack([smoothed(model, timeline, generator, draws=True)[3, 0] for _ in range(200)])
    assert middles.var().item() == pytest.approx(1, abs=4 * (2 / 200) ** 0.5)


def test_the_ranked_probability_score_is_its_definition(generator):
    paths, truth = torch.randn(3, 20, 2, generator=generator), torch.randn(3, 2, generator=generator)
    pairs = (paths[:, :, None] - paths[:, None]).abs().mean((1, 2))
    assert torch.allclose(crps(paths, truth), (paths - truth[:, None]).abs().mean(1) - pairs / 2, atol=1e-5)
