"""Convolution and probabilistic max-pooling, against sums over every state written from the definitions."""

import math

import numpy as np
import pytest
import torch
from enumeration import Table, assert_follows, binary_states, randomized
from torch import nn

import dbn
from dbn import kernels
from dbn.training.gradients.centering import Statistics, ascend_likelihood
from dbn.training.optimizer import Optimizer

TINY = {
    "pooled": ((1, 3, 3), {"filters": 2, "kernel": 2, "pool": 2}),
    "ragged": ((1, 2, 4), {"filters": 2, "kernel": [1, 2], "pool": 2}),
    "signal": ((2, 4), {"filters": 2, "kernel": 2, "pool": 2}),
    "unpooled": ((2, 2, 2), {"filters": 2, "kernel": [2, 1]}),
}
each_tiny = pytest.mark.parametrize("name", TINY)


def tiny(name, generator, **more):
    shape, options = TINY[name]
    return randomized(dbn.RBM.convolutional(shape, **options, **more), generator, 0.8)


def unrolled(rbm):
    """The dense weights, the bias of each hidden unit, and the block that it belongs to."""
    shape, kernel, pool = (rbm.geometry[key] for key in ("inputs", "kernel", "pool"))
    columns, biases, blocks = [], [], []
    for index, weight in enumerate(rbm.weight.double()):
        for place in np.ndindex(*(side - own + 1 for side, own in zip(shape[1:], kernel, strict=True))):
            image = torch.zeros(shape, dtype=torch.float64)
            image[(slice(None), *(slice(at, at + own) for at, own in zip(place, kernel, strict=True)))] = (
                weight
            )
            columns.append(image.flatten())
            biases.append(rbm.hidden_bias[index].double())
            blocks.append((index, *(at // pool for at in place)))
    membership = torch.tensor([[own == block for block in sorted(set(blocks))] for own in blocks]).double()
    return torch.stack(columns, 1), torch.stack(biases), membership


def joint(rbm):
    """All visible states, all allowed hidden states, and minus the energy of each pair."""
    weight, bias, membership = unrolled(rbm)
    visible, hidden = binary_states(len(weight)), binary_states(len(bias))
    hidden = hidden[(hidden @ membership <= 1).all(1)]
    return (
        visible,
        hidden,
        visible @ weight @ hidden.T + hidden @ bias + (visible @ rbm.visible_bias.double())[:, None],
    )


def table(rbm):
    visible, _, weights = (own.detach() for own in joint(rbm))
    return Table(visible, weights.logsumexp(1).log_softmax(0), float(weights.logsumexp((0, 1))))


@each_tiny
def test_free_energies_means_and_features(name, generator, kernel_path):
    rbm = tiny(name, generator).requires_grad_(False)
    visible, hidden, weights = joint(rbm)
    means = weights.softmax(1) @ hidden
    assert torch.allclose(rbm.free_energy(visible).double(), -weights.logsumexp(1), atol=1e-4)
    assert torch.allclose(rbm.hidden_mean(visible.view(-1, *TINY[name][0])).double(), means, atol=1e-5)
    assert torch.allclose(rbm(visible).double(), means @ unrolled(rbm)[2], atol=1e-5)


@each_tiny
def test_chains_keep_the_distribution(name, generator, kernel_path):
    exact = table(rbm := tiny(name, generator))
    assert_follows(rbm.gibbs(exact.draw(20_000, generator), steps=2, generator=generator), exact)
    assert_follows(dbn.DBN.from_rbms([rbm]).sample(5000, steps=30, generator=generator), exact)


@each_tiny
def test_the_partition_function(name, generator):
    exact = table(rbm := tiny(name, generator)).log_partition
    assert dbn.log_partition(rbm).value == pytest.approx(exact, abs=1e-6)
    estimate = dbn.log_partition(rbm, method="ais", runs=200, temperatures=100, generator=generator)
    assert abs(estimate.value - exact) < 4 * estimate.stderr + 1e-3


@each_tiny
@pytest.mark.parametrize("centered", [False, True])
def test_the_update_is_the_gradient_of_the_exact_likelihood(name, centered, generator):
    """With centering, it is the gradient in other coordinates, so it must still point uphill."""
    rbm = tiny(name, generator).double()
    visible, _, weights = joint(rbm)
    parameters, rows = [rbm.weight, rbm.visible_bias, rbm.hidden_bias], torch.tensor([3, 17, 100, 201])
    log_mass = weights.logsumexp(1).log_softmax(0)
    gradients, before = (
        torch.autograd.grad(log_mass[rows].mean(), parameters),
        [own.detach().clone() for own in parameters],
    )
    with torch.no_grad():
        optimizer = Optimizer(rbm, adam=False, momentum=0, decay=0)
        optimizer.prepare(1e-3, 1)
        data, chains = ([own, rbm.hidden_mean(own)] for own in (visible[rows], visible))
        sides = Statistics(data), Statistics(chains, log_mass.exp() * len(visible))
        ascend_likelihood([rbm.coupling()], parameters[1:], *sides, optimizer, {} if centered else None)
    if centered:
        assert table(rbm).log_mass[rows].mean() > log_mass[rows].mean()
    for now, old, gradient in zip(parameters, before, gradients, strict=True) if not centered else ():
        assert torch.allclose((now - old) / 1e-3, gradient, atol=1e-8)


def test_without_pooling_it_is_a_dense_rbm(generator):
    weight, bias, _ = unrolled(rbm := tiny("unpooled", generator).double())
    dense, rows = dbn.RBM.from_parameters(weight, rbm.visible_bias, bias), binary_states(8)
    assert torch.allclose(dense.free_energy(rows), rbm.free_energy(rows))
    assert torch.allclose(dense.visible_mean(rows[:, :4]), rbm.visible_mean(rows[:, :4]))


@pytest.mark.parametrize(("sides", "pool"), [((17, 17), 2), ((7, 10), 3), ((101,), 4), ((1, 5), 2)])
@pytest.mark.parametrize("scale", [1, 1e4])
def test_the_compiled_pooling_matches_torch(sides, pool, scale, generator):
    blocks = kernels.Blocks.of(3, sides, pool)
    field, slope = (
        scale * torch.randn(5, blocks.size, generator=generator),
        torch.randn(5, blocks.count, generator=generator),
    )

    def answers():
        odds = blocks.log_odds(free := field.clone().requires_grad_())
        return odds, *torch.autograd.grad(odds, free, slope), blocks.means(field), blocks.shared_out(slope)

    with kernels.use("torch"):
        expected = answers()
    for ours, theirs in zip(answers(), expected, strict=True):
        assert torch.allclose(ours, theirs, atol=2e-3 if scale > 1 else 1e-5)
    assert blocks.table(blocks.draw(field, generator), 0).sum(-2).max() == 1


def test_a_pooled_dbn_draws_and_scores_its_own_distribution(generator):
    rbms = [randomized(one, generator, 0.8) for one in dbn.stack((1, 2, 4), [TINY["ragged"][1], 3])]
    net, (weight, _, membership) = dbn.DBN.from_rbms(rbms), unrolled(rbms[0])
    pooled, visible = binary_states(4), binary_states(8)
    prior = (-rbms[1].free_energy(pooled).double()).log_softmax(0)
    field = pooled @ (membership / membership.sum(0)).T @ weight.T + rbms[0].visible_bias
    log_mass = (prior[:, None] + (field @ visible.T).log_softmax(1)).logsumexp(0).detach()
    assert_follows(net.sample(8000, steps=30, generator=generator), Table(visible, log_mass, 0))
    assert dbn.log_likelihood(net, visible).value == pytest.approx(log_mass.mean().item(), abs=1e-4)
    bound = dbn.log_likelihood(net, visible, method="bound", importance_samples=1, generator=generator)
    assert bound.value < log_mass.mean() + 4 * bound.stderr


def test_up_down_raises_the_exact_likelihood(generator):
    rows = torch.tensor([[1, 1, 0, 0, 1, 1, 0, 0], [0, 0, 1, 1, 0, 0, 1, 1.0]]).repeat(50, 1)
    dbn.fit(
        rbms := dbn.stack((1, 2, 4), [TINY["ragged"][1], 3]),
        rows,
        epochs=50,
        learning_rate=0.05,
        sparsity_target=0.15,
    )
    before = dbn.log_likelihood(net := dbn.DBN.from_rbms(rbms), rows).value
    dbn.fit(net, rows, epochs=100, learning_rate=0.05)
    assert dbn.log_likelihood(net, rows).value > before + 0.3


def test_a_gaussian_layer_integrates_to_one(generator):
    rbm = randomized(
        dbn.RBM.convolutional((1, 2), filters=2, kernel=1, pool=2, visible="gaussian"), generator, 0.5
    )
    grid = torch.linspace(-25, 25, 401)
    mass = (-rbm.free_energy(torch.cartesian_prod(grid, grid)).double()).logsumexp(0) + 2 * math.log(0.125)
    assert mass.item() == pytest.approx(dbn.log_partition(rbm).value, abs=1e-3)


@pytest.mark.parametrize("shape", [(3, 9, 8), (2, 21)])
@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
def test_plain_layers_give_the_same_features(shape, visible, generator, tmp_path):
    layers = [{"filters": 4, "kernel": 3, "pool": 2}, {"filters": 3, "kernel": 2}, 5]
    rows = torch.rand(20, *shape, generator=generator) * (
        1 if visible == "bernoulli" else torch.arange(1, shape[-1] + 1)
    )
    dbn.fit(rbms := dbn.stack(shape, layers, visible=visible), rows, epochs=3)
    dbn.DBN.from_rbms(rbms).save(tmp_path / "net.safetensors")
    plain = (net := dbn.DBN.load(tmp_path / "net.safetensors")).to_sequential()
    assert all(type(part).__module__.startswith("torch.nn") for part in plain.modules())
    assert torch.allclose(plain(rows), net.transform(rows), atol=1e-5)
    kind = nn.Conv2d if len(shape) == 3 else nn.Conv1d
    mine = nn.Sequential(kind(shape[0], 4, 3), kind(4, 3, 2), nn.Linear(net.top.sizes[0], 5), nn.Linear(5, 2))
    net.copy_to(mine)
    assert torch.equal(mine[0].weight, plain[2].weight) and torch.equal(mine[1].bias, rbms[1].hidden_bias)
    with pytest.raises(dbn.DBNError, match="must start with sizes"):
        net.copy_to(mine[1:])
