import math

import pytest
import torch
from enumeration import MIXED, binary_states, random_rbm, rbm_table
from planted import draw_rows, learned
from updates import assert_same_gradient, autograd_of, contrastive, step_taken

from dbn import RBM
from dbn.data.batches import Batch
from dbn.inference.density.exact import exact_log_partition
from dbn.training.gradients.centering import Statistics, ascend_likelihood
from dbn.training.optimizer import Optimizer

PLAIN = {"centered": False, "gibbs_steps": 30, "min_deviation": 1e-6}
CHAINS = 40_000
# Five standard errors of a mean of statistics whose deviation is at most 1.
MONTE_CARLO = 5 / math.sqrt(CHAINS)


def likelihood(rows):
    return lambda rbm: -rbm.free_energy(rows).mean() - exact_log_partition(rbm.bipartite())


def exact_step(data, chains, offsets):
    def step(rbm, optimizer):
        sides = [Statistics([rows, rbm.hidden_mean(rows)]) for rows in (data, chains)]
        biases = rbm.visible_bias, rbm.hidden_bias
        ascend_likelihood([rbm.coupling()], biases, *sides, optimizer, offsets)

    return step


def test_with_exact_model_statistics_the_gradient_is_autograds(kernel_path, generator):
    # Every state of this RBM is equally likely, although it has weights, so a list of them is exact.
    rbm = RBM.from_parameters([[1.5, -1.5]], [0.0], [-0.4, 1.1])
    assert torch.allclose(rbm_table(rbm).mass, torch.tensor(0.5).double())
    data = torch.tensor([[1.0], [1.0], [1.0], [0.0]])
    taken = step_taken(rbm, exact_step(data, binary_states(1).float().repeat(3, 1), None))
    assert_same_gradient(taken, autograd_of(rbm, likelihood(data)), 1e-6)


@pytest.mark.parametrize("sizes", [(1, 1), (7, 5), (70, 65)])
def test_the_centered_step_is_the_gradient_in_centered_coordinates(sizes, kernel_path, generator):
    rbm = random_rbm(*sizes, generator, 0.3)
    data, chains = (torch.rand(count, sizes[0], generator=generator).round() for count in (12, 9))
    offsets = {f"offset{k}": torch.rand(size, generator=generator) for k, size in enumerate(sizes)}
    taken = step_taken(rbm, exact_step(data, chains, offsets))
    lower, upper = (offset.double() for offset in offsets.values())
    weight = rbm.weight.detach().double()
    centered = [weight, rbm.visible_bias.detach() + weight @ upper, rbm.hidden_bias.detach() + lower @ weight]
    w, a, b = (part.clone().requires_grad_() for part in centered)

    def log_weight(rows):
        field = (rows - lower) @ w + b
        return ((rows - lower) @ a + (field.exp().log1p() - upper * field).sum(1)).mean()

    dw, da, db = torch.autograd.grad(log_weight(data) - log_weight(chains), [w, a, b])
    expected = {"weight": dw, "visible_bias": da - dw @ upper, "hidden_bias": db - lower @ dw}
    assert_same_gradient(taken, expected, 1e-4)


def test_moving_the_offsets_leaves_the_distribution_as_it_was(kernel_path, generator):
    rbm = random_rbm(5, 3, generator)
    before, objective = rbm_table(rbm).log_mass, contrastive(rbm, "cd")
    optimizer = Optimizer(rbm, adam=True, momentum=0.9, decay=0.0)
    with torch.no_grad():
        for batch in (torch.zeros(20, 5), torch.ones(20, 5)):
            objective.step(Batch(batch), optimizer, generator)
    assert (objective.state["offset0"] > 0).all()
    assert torch.equal(rbm_table(rbm).log_mass, before)


@pytest.mark.parametrize(
    "units",
    [{}, {"visible": MIXED}, {"hidden": "spin"}, {"visible": "gaussian"}, {"hidden": "relu"}],
    ids=str,
)
@pytest.mark.parametrize("learner", ["cd", "pcd"])
def test_long_chains_give_the_exact_likelihood_gradient(learner, units, kernel_path, generator):
    rbm = random_rbm(6, 2, generator, 0.3, **units)
    data = rbm.gibbs(torch.zeros(CHAINS, 6), steps=1, generator=generator)
    rbm.visible.variance.fill_(1e4)
    with torch.no_grad():
        rbm.visible_bias += 0.4

    def step(model, optimizer):
        contrastive(model, learner, **PLAIN).step(Batch(data), optimizer, generator)

    assert_same_gradient(step_taken(rbm, step), autograd_of(rbm, likelihood(data)), 2 * MONTE_CARLO)


def test_tempered_chains_give_the_exact_likelihood_gradient(kernel_path, generator):
    rbm, data = random_rbm(5, 3, generator), torch.rand(50, 5, generator=generator).round()

    def step(model, optimizer):
        objective = contrastive(model, "tempering", temperatures=3, chains=CHAINS // 4, **PLAIN)
        objective.step(Batch(data), optimizer, generator)

    assert_same_gradient(step_taken(rbm, step), autograd_of(rbm, likelihood(data)), 2 * MONTE_CARLO)


@pytest.mark.parametrize("row", [[1, math.nan, 0, math.nan], [math.nan] * 4], ids=["some", "all"])
def test_missing_values_are_summed_out_and_never_read_as_zeros(row, kernel_path, generator):
    rbm, row = random_rbm(4, 3, generator, 0.6), torch.tensor(row)
    states = binary_states(4)
    agreeing = states[(row.isnan() | (states == row)).all(1)]

    def marginal(model):
        return (-model.free_energy(agreeing)).logsumexp(0) - (-model.free_energy(states)).logsumexp(0)

    def step(model, optimizer):
        batch = Batch(row.repeat(CHAINS, 1), has_gaps=True)
        contrastive(model, "cd", **PLAIN).step(batch, optimizer, generator)

    assert_same_gradient(step_taken(rbm, step), autograd_of(rbm, marginal), MONTE_CARLO)


def test_persistent_chains_are_states_that_go_on(kernel_path, generator):
    rbm = random_rbm(40, 30, generator, 3.0)
    objective = contrastive(rbm, "pcd", chains=7)
    optimizer = Optimizer(rbm, adam=True, momentum=0.9, decay=0.0)
    with torch.no_grad():
        objective.step(Batch(torch.ones(20, 40)), optimizer, generator)
        before = objective.chains["hidden"].clone()
        objective.step(Batch(torch.zeros(20, 40)), optimizer, generator)
    assert set(objective.chains["hidden"].unique().tolist()) == {0, 1}
    assert before.shape == (7, 30) and (before == objective.chains["hidden"]).float().mean() > 0.8


def test_a_sparsity_target_sets_the_mean_activity(generator):
    rows = draw_rows(random_rbm(8, 3, generator, 1.5), 2000, generator)
    free, sparse = (learned(rows, "bernoulli", 10, epochs=40, sparsity_target=t) for t in (None, 0.05))
    assert free.hidden_mean(rows).mean() > 0.25
    assert sparse.hidden_mean(rows).mean().item() == pytest.approx(0.05, abs=0.03)


def test_weight_decay_shrinks_the_weights(generator):
    rows = draw_rows(random_rbm(8, 3, generator, 1.5), 2000, generator)
    free, decayed = (learned(rows, "bernoulli", 5, epochs=20, weight_decay=decay) for decay in (0, 0.05))
    assert decayed.weight.norm() < free.weight.norm() / 2


def test_the_l1_penalty_adds_the_gradient_of_the_weights_sizes(kernel_path):
    rbm, data = random_rbm(5, 3, torch.Generator().manual_seed(0)), Batch(torch.eye(5))

    def taken(l1):
        def step(model, optimizer):
            learner = contrastive(model, "cd", l1_decay=l1, centered=False)
            learner.may_fuse = False
            learner.step(data, optimizer, torch.Generator().manual_seed(1))

        return step_taken(rbm, step)

    plain, penalised = taken(0), taken(0.3)
    assert torch.allclose(penalised["weight"] - plain["weight"], -0.3 * rbm.weight.sign().double(), atol=1e-5)
    assert torch.allclose(penalised["hidden_bias"], plain["hidden_bias"], atol=1e-6)
