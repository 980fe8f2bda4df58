"""dReLU and Potts units, against numerical integration, enumeration and autograd."""

import itertools
import math

import pytest
import torch

import dbn
from dbn.inference.cooling import cooled
from dbn.training.learners.contrastive import Contrastive
from dbn.training.optimizer import L1Decay
from dbn.units import build_units

FIELDS = torch.tensor([-1e4, -300, -12, -3, -0.7, 0, 0.2, 1.5, 4, 30, 1e4])


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@torch.no_grad()
def shaped(units, seed=0):
    for parameter, spread in (
        (units.location, 1),
        (units.log_scale, 0.5),
        (units.tilt, 0.7),
        (units.threshold, 2),
    ):
        parameter.copy_(spread * torch.randn(units.size, generator=seeded(seed := seed + 1)))
    return units


def integrated(units, unit, field):
    """A fine grid with the probability of each point, and the log-normaliser, from the paper's potential."""
    location, log_scale, tilt, threshold = (
        float(p.detach()[unit]) for p in (units.location, units.log_scale, units.tilt, units.threshold)
    )
    points, logs = [], []
    for sign in (1, -1):
        gamma = math.exp(-2 * log_scale - 2 * sign * tilt)
        pull = sign * field - threshold * math.sqrt(gamma)
        peak, reach = max(0, pull / gamma), min(10 / math.sqrt(gamma), 40 / max(-pull, 1e-9))
        edges = torch.linspace(max(0, peak - reach), peak + reach, 40_001, dtype=torch.float64)
        depth = (edges[1:] + edges[:-1]) / 2
        points.append(location + sign * depth)
        logs.append(pull * depth - gamma * depth**2 / 2 + field * location + edges.diff().log())
    points, order = torch.cat(points).sort()
    return points, torch.cat(logs)[order].softmax(0), float(torch.cat(logs).logsumexp(0))


@torch.no_grad()
def test_drelu_matches_numerical_integration(kernel_path):
    units, count = shaped(build_units("drelu", 5)), 20_000
    fields = FIELDS[:, None].repeat(1, units.size)
    normalizers, means = units.log_normalizer(fields.double()), units.mean(fields)
    draws, powers = units.sample(fields.expand(count, -1, -1), seeded()), units.law.statistics(fields)[1]
    for (row, field), unit in itertools.product(enumerate(FIELDS.tolist()), range(units.size)):
        points, chances, normalizer = integrated(units, unit, field)
        assert float(normalizers[row, unit]) == pytest.approx(normalizer, rel=1e-9, abs=1e-6)
        assert float(means[row, unit]) == pytest.approx(float(points @ chances), rel=2e-5, abs=2e-5)
        power = float((points - units.location[unit]) ** 2 @ chances)
        assert float(powers[row, unit]) == pytest.approx(power, rel=1e-4, abs=1e-5)
        own = draws[:, row, unit].double().sort().values
        shares = chances.cumsum(0)[torch.searchsorted(points, own).clamp(max=len(points) - 1)]
        # Kolmogorov's bound, and the steps of float32 far from zero.
        slack = 2.3 / math.sqrt(count) + 0.004 * (abs(field) > 1e3)
        assert (shares - torch.linspace(0, 1, count)).abs().max() < slack


def test_drelu_energy_belongs_to_its_normaliser():
    units = shaped(build_units("drelu", 4)).double()
    grid = torch.linspace(-60, 60, 200_001, dtype=torch.float64)[:, None]
    field = torch.tensor([[-1, 0, 0.5, 2]], dtype=torch.float64)
    total = (grid * field - units.energy(grid)).logsumexp(0) + math.log(120 / 200_000)
    torch.testing.assert_close(total, units.log_normalizer(field)[0], atol=1e-5, rtol=0)


def test_drelu_gradients_match_autograd(kernel_path):
    units, weight = shaped(build_units("drelu", 70)), torch.rand(9, generator=seeded())
    field = (3 * torch.randn(9, 70, generator=seeded(1))).requires_grad_()
    total = (weight @ units.log_normalizer(field)).sum() / 9
    of_field, *of_shape = torch.autograd.grad(total, [field, units.tilt, units.threshold])
    with torch.no_grad():
        torch.testing.assert_close(
            units.expectations(field, weight)[2:], torch.stack(of_shape), atol=1e-4, rtol=1e-4
        )
        torch.testing.assert_close(weight[:, None] * units.mean(field) / 9, of_field, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("symbols", [2, 5, 21, 64, 65])
def test_potts_draws_follow_the_softmax_independently(kernel_path, symbols):
    units, count = build_units({"units": "potts", "symbols": symbols}, 3 * symbols), 20_001
    field = torch.randn(3, symbols, generator=seeded()) + torch.tensor([[0], [1e4], [-1e4]])
    draws = units.sample(field.flatten().expand(count, -1), seeded())
    assert units.is_state(draws).all()
    assert (draws.mean(0) - field.softmax(1).flatten()).abs().max() < 4.5 * 0.5 / math.sqrt(count)
    winners = draws.view(count, 3, -1).argmax(2).float()
    pairs = torch.cat([winners[:-1], winners[1:]], 1).T.corrcoef() - torch.eye(6)
    assert pairs.abs().max() < 4.5 / math.sqrt(count)


@torch.no_grad()
def tiny_rbm():
    rbm = dbn.RBM(9, 2, visible={"units": "potts", "symbols": 3}, hidden="drelu", generator=seeded())
    for parameter in shaped(rbm.hidden_units).parameters():
        parameter.mul_(0.35)
    rbm.weight.normal_(0, 0.4, generator=seeded(5))
    rbm.visible_bias.normal_(0, 0.5, generator=seeded(6))
    states = rbm.visible.units.states(torch.arange(27)).float()
    return rbm, states, -rbm.free_energy(states).double()


def assert_follows(draws, states, chances):
    shares = (draws @ states.T == 3).double().mean(0)
    assert ((shares - chances).abs() < 4.5 * (chances * (1 - chances) / len(draws)).sqrt() + 2e-4).all()


def test_samples_and_ais_match_enumeration():
    rbm, states, logs = tiny_rbm()
    assert_follows(rbm.sample(20_000, steps=60, generator=seeded()), states, logs.softmax(0))
    estimate = dbn.log_partition(rbm, method="ais", temperatures=200, generator=seeded())
    assert abs(estimate.value - float(logs.logsumexp(0))) < 4 * estimate.stderr + 1e-3
    assert dbn.log_partition(rbm, method="exact").value == pytest.approx(float(logs.logsumexp(0)), abs=1e-5)


@pytest.mark.parametrize(("temperature", "held"), [(0.5, False), (0.8, False), (0.6, True)])
def test_cooled_samples_follow_a_power_of_the_model(temperature, held):
    rbm, states, logs = tiny_rbm()
    is_held = (torch.arange(9) < 3) & held
    chances = (logs / temperature).masked_fill(held & (states[:, 0] == 0), -math.inf).softmax(0)
    # Chains that start at the target must not drift, and they must move.
    start = states[torch.multinomial(chances, 20_000, replacement=True, generator=seeded())]
    draws = cooled(dbn.DBN.from_rbms([rbm]), start.clone(), is_held, temperature, 20, seeded(1))
    assert_follows(draws, states, chances)
    assert (draws != start).any(1).float().mean() > 0.05


def test_the_motif_penalty_has_the_papers_gradient():
    weight = torch.randn(12, 4, generator=seeded()).requires_grad_()
    penalty = 0.3 / (2 * 12) * weight.abs().sum(0).square().sum() + 0.1 * weight.abs().sum()
    ours = weight.sign() * L1Decay(0.1, 0.3).strengths(weight)
    torch.testing.assert_close(ours, torch.autograd.grad(penalty, weight)[0])


@torch.no_grad()
def test_the_gauge_changes_no_probability():
    rbm, states, logs = tiny_rbm()
    rbm.hidden_bias.add_(rbm.visible.units.to_zero_sum(rbm.weight))
    assert rbm.weight.view(3, 3, 2).sum(1).abs().max() < 1e-6
    torch.testing.assert_close(-rbm.free_energy(states).double(), logs, atol=1e-5, rtol=0)


def test_training_finds_the_teacher_with_normalised_units_in_the_gauge():
    _, states, logs = tiny_rbm()
    rows = states[torch.multinomial(logs.softmax(0), 4000, replacement=True, generator=seeded())]
    rbm = dbn.RBM(9, 3, visible={"units": "potts", "symbols": 3}, hidden="drelu")
    dbn.fit(rbm, rows, epochs=25, gibbs_steps=3, motif_decay=1e-3, seed=0)
    with torch.no_grad():
        learned = (-rbm.free_energy(states)).double().log_softmax(0)
        hidden = rbm.hidden_units.sample(rbm.bipartite().hidden_field(rows), seeded())
    assert float(logs.softmax(0) @ (logs.log_softmax(0) - learned)) < 0.02
    assert hidden.mean(0).abs().max() < 0.1
    assert (hidden.var(0) - 1).abs().max() < 0.15
    assert rbm.weight.view(3, 3, 3).sum(1).abs().max() < 1e-5


def test_drelu_units_learn_real_values_and_stack():
    sign = torch.randint(2, (2000, 1), generator=seeded()) * 2 - 1
    rows = 2 * sign + 0.5 * torch.randn(2000, 4, generator=seeded(1))
    rbms = dbn.stack(4, [{"size": 3, "units": "drelu"}, 4], visible="gaussian")
    dbn.fit(rbms, rows, epochs=30, seed=0)
    gaussian = torch.distributions.MultivariateNormal(rows.mean(0), rows.T.cov()).log_prob(rows).mean()
    settings = {"temperatures": 300, "reverse_rows": 0, "generator": seeded()}
    assert dbn.log_likelihood(rbms[0], rows[:500], **settings).value > gaussian + 0.3
    assert dbn.log_likelihood(dbn.DBN.from_rbms(rbms), rows[:500], **settings).value > gaussian - 1


@pytest.mark.parametrize("optimizer", ["adam", "momentum"])
@pytest.mark.parametrize("is_weighted", [True, False])
def test_the_fused_update_equals_the_separate_steps(optimizer, is_weighted, monkeypatch):
    units = build_units({"units": "potts", "symbols": 5}, 75)
    rows = units.sample(torch.randn(75, generator=seeded()).expand(90, -1), seeded())
    weights = torch.rand(90, generator=seeded()) if is_weighted else None
    settings = {
        "epochs": 2,
        "batch_size": 20,
        "gibbs_steps": 2,
        "motif_decay": 0.3,
        "l1_decay": 0.001,
        "seed": 0,
    }
    fuse, made = Contrastive._fuse, []

    def trained(stand_in):
        monkeypatch.setattr(Contrastive, "_fuse", stand_in)
        rbm = dbn.RBM(75, 70, visible=units, hidden="drelu")
        dbn.fit(rbm, rows, sample_weight=weights, optimizer=optimizer, **settings)
        return rbm.state_dict()

    fused = trained(lambda *given: made.append(fuse(*given)) or made[-1])
    assert made[-1].motifs and made[-1]._plans._plans and None not in made[-1]._plans._plans.values()
    torch.testing.assert_close(fused, trained(lambda *_: None), atol=2e-4, rtol=1e-4)


def test_visible_drelu_units_take_the_scale_of_their_data():
    rbm = dbn.RBM(12, 3, visible="drelu")
    dbn.fit(rbm, 100 + 45 * torch.randn(500, 12, generator=seeded()), epochs=3, seed=0)
    assert float(rbm.sample(500, steps=10, generator=seeded()).std()) == pytest.approx(45, rel=0.15)
