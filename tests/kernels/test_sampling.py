import itertools
import math

import pytest
import torch
from scipy import stats
from torch.nn.functional import softplus
from torch.testing import assert_close

from dbn import kernels
from dbn.errors import DBNError
from dbn.kernels import WeightMatrix

FALSE_ALARM = 1e-4
CLAMP = 1e30


def all_states(size):
    return torch.tensor(list(itertools.product([0.0, 1.0], repeat=size)))


class Embedded:
    """An RBM of 6 × 3 free units, enumerated, among units that are clamped off."""

    def __init__(self, generator, lower_at, upper_at, grouped):
        self.free_lower, self.free_upper = slice(lower_at, lower_at + 6), slice(upper_at, upper_at + 3)
        self.matrix = WeightMatrix(torch.randn(lower_at + 6, upper_at + 3, generator=generator))
        self.lower_bias, self.upper_bias = (
            torch.full((lower_at + 6,), -CLAMP),
            torch.full((upper_at + 3,), -1e9),
        )
        self.base_bias = self.lower_bias.clone()
        self.lower_bias[self.free_lower] = torch.randn(6, generator=generator) / 2
        self.base_bias[self.free_lower] = torch.randn(6, generator=generator) / 2
        self.upper_bias[self.free_upper] = torch.randn(3, generator=generator) / 2
        self.groups = ((lower_at + 4, 2), (lower_at + 1, 3)) if grouped else ()
        self.states = torch.nn.functional.pad(all_states(6), (lower_at, 0))
        for start, size in self.groups:
            self.states = self.states[self.states[:, start : start + size].sum(dim=1) == 1]

    def log_weight(self, lower, beta=1.0):
        bias = (1 - beta) * self.base_bias.double() + beta * self.lower_bias.double()
        field = lower.double() @ self.matrix.weight.double() + self.upper_bias
        return lower.double() @ bias + softplus(beta * field).sum(dim=1)

    def exact_draws(self, count, generator, beta=1.0):
        probabilities = self.log_weight(self.states, beta).softmax(dim=0)
        return self.states[torch.multinomial(probabilities, count, True, generator=generator)]

    def index(self, lower):
        matches = (lower[:, None, self.free_lower] == self.states[:, self.free_lower]).all(dim=2)
        assert matches.any(dim=1).all()
        assert not lower[:, : self.free_lower.start].any()
        return matches.int().argmax(dim=1)


def assert_frequencies(indices, probabilities):
    counts, expected = torch.bincount(indices, minlength=len(probabilities)), probabilities * len(indices)
    rare = expected < 5
    statistic = ((counts - expected) ** 2 / expected)[~rare].sum()
    statistic += (counts - expected)[rare].sum() ** 2 / expected[rare].sum().clamp_min(5)
    assert stats.chi2.sf(statistic.item(), int((~rare).sum())) > FALSE_ALARM


@pytest.fixture(params=[(0, 0, False), (0, 0, True), (61, 62, False), (61, 62, True)], ids=str)
def model(request, generator):
    return Embedded(generator, *request.param)


@pytest.mark.parametrize("steps", [1, 19])
def test_chains_at_the_exact_distribution_stay_there_independently(path, model, steps, generator):
    start = model.exact_draws(10_000, generator)
    upper = torch.bernoulli(
        torch.sigmoid(start @ model.matrix.weight + model.upper_bias), generator=generator
    )
    lower, upper, _ = kernels.gibbs(
        model.matrix, model.lower_bias, model.upper_bias, upper, steps, generator, groups=model.groups
    )
    exact, index = model.log_weight(model.states).softmax(dim=0), model.index(lower)
    assert_frequencies(index[::2] * len(exact) + index[1::2], torch.outer(exact, exact).flatten())
    on = torch.sigmoid(model.states @ model.matrix.weight + model.upper_bias)[:, None, model.free_upper]
    joint = exact[:, None] * torch.where(all_states(3) == 1, on, 1 - on).prod(dim=2)
    upper_index = (upper[:, model.free_upper] @ torch.tensor([4.0, 2.0, 1.0])).long()
    assert_frequencies(index * 8 + upper_index, joint.flatten())


def test_chains_from_one_state_reach_the_exact_distribution(path, model, generator):
    upper = torch.zeros(4000, len(model.upper_bias))
    lower, _, _ = kernels.gibbs(
        model.matrix, model.lower_bias, model.upper_bias, upper, 40, generator, groups=model.groups
    )
    assert_frequencies(model.index(lower), model.log_weight(model.states).softmax(dim=0))


@pytest.mark.parametrize("shape", [(1, 1), (63, 65), (64, 1), (129, 200)])
@pytest.mark.parametrize("steps", [1, 2, 16, 100])
@pytest.mark.parametrize("scale", [0.1, 1], ids=["restless", "settled"])
def test_the_mean_belongs_to_the_last_lower_states(path, shape, steps, scale, generator):
    weight = scale * torch.randn(shape, generator=generator)
    biases = [scale * torch.randn(67, size, generator=generator) for size in shape]
    start = kernels.bernoulli(biases[1], generator)
    inputs = [weight, *biases, start]
    copies = [tensor.clone() for tensor in inputs]
    lower, upper, mean = kernels.gibbs(WeightMatrix(weight), *biases, start, steps, generator)
    assert_close(mean, torch.sigmoid(lower.double() @ weight.double() + biases[1]).float(), atol=2e-5, rtol=0)
    assert set(torch.cat([lower, upper], dim=1).unique().tolist()) == {0, 1}
    assert all(map(torch.equal, inputs, copies))


def test_each_row_has_its_own_clamps(path, generator):
    wanted = kernels.bernoulli(torch.zeros(50, 80), generator)
    wanted[:, 60:70] = torch.eye(10).repeat(5, 1)
    matrix, bias = WeightMatrix(torch.randn(80, 9, generator=generator)), (2 * wanted - 1) * CLAMP
    bias[:, :5] = 0
    lower, _, mean = kernels.gibbs(
        matrix, bias, torch.zeros(9), torch.ones(50, 9), 20, generator, groups=((60, 10),)
    )
    assert torch.equal(lower[:, 5:], wanted[:, 5:])
    assert_close(mean, torch.sigmoid(lower @ matrix.weight))


def test_noise_is_fresh_for_every_call_step_layer_unit_and_row(path, generator):
    matrix, bias, start = WeightMatrix(torch.zeros(130, 130)), torch.zeros(130), torch.zeros(2000, 130)
    draws = [kernels.bernoulli(start, generator), kernels.bernoulli(start, generator)]
    draws += kernels.gibbs(matrix, bias, bias, start, 1, generator)[:2]
    for steps in (1, 2):
        draws += kernels.gibbs(matrix, bias, bias, start, steps, torch.Generator().manual_seed(5))[:2]
    signs = 2 * torch.cat(draws, dim=1) - 1
    for series in (signs, signs.T):
        correlations = (series.T @ series).fill_diagonal_(0) / math.sqrt(len(series))
        assert correlations.abs().max() < stats.norm.isf(FALSE_ALARM / correlations.numel())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_bernoulli_frequencies(path, dtype, generator):
    fields = torch.tensor([-math.inf, -1e4, -7, -1, 0, 0.3, 5, 1e4, math.inf], dtype=dtype)
    draws = kernels.bernoulli(fields.expand(100_001, -1), generator)
    assert draws.dtype == dtype
    exact = fields.double().sigmoid()
    error = (exact * (1 - exact) / len(draws)).sqrt()
    assert ((draws.double().mean(dim=0) - exact).abs() <= 4.5 * error).all()


def test_the_sigmoid_is_accurate_in_both_tails(path, generator):
    bias = torch.linspace(-50, 50, 20_001)
    _, _, mean = kernels.gibbs(
        WeightMatrix(torch.zeros(1, 20_001)), torch.zeros(1), bias, 0 * bias[None], 1, generator
    )
    assert_close(mean[0].double(), bias.double().sigmoid(), rtol=4e-7, atol=0)


def anneal(model, lower, betas, generator):
    biases = model.lower_bias, model.upper_bias, model.base_bias
    return kernels.anneal(model.matrix, *biases, lower, betas, generator, groups=model.groups)


@pytest.mark.parametrize("ends", [(0, 1), (1, 0)])
def test_annealing_is_unbiased_for_the_ratio_of_partition_functions(path, model, ends, generator):
    model.upper_bias.clamp_(min=-200)
    model.matrix.weight[:, : model.free_upper.start] = 0
    start = model.exact_draws(4000, generator, ends[0])
    copy = start.clone()
    _, log_weights = anneal(model, start, torch.linspace(*ends, 20, dtype=torch.float64), generator)
    first, last = (model.log_weight(model.states, beta).logsumexp(dim=0) for beta in ends)
    ratios = (log_weights - (last - first)).exp()
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / math.sqrt(len(ratios)) < 0.1
    assert torch.equal(start, copy)


def test_a_sweep_at_one_temperature_keeps_its_distribution(path, model, generator):
    start = model.exact_draws(10_000, generator, 0.4)
    lower, log_weights = anneal(model, start, torch.full((6,), 0.4, dtype=torch.float64), generator)
    assert_frequencies(model.index(lower), model.log_weight(model.states, 0.4).softmax(dim=0))
    assert not log_weights.any()


@pytest.mark.parametrize("steps", [1, 30, 300, 20_000])
def test_log_weights_add_up_without_drift(path, steps, generator):
    """With every lower unit clamped, the increments must add up to the difference between the ends."""
    steps = min(steps, 2000) if path == "torch" else steps
    weight, upper_bias = torch.randn(70, 130, generator=generator), torch.randn(130, generator=generator)
    lower = kernels.bernoulli(torch.zeros(3, 70), generator)
    bias, betas = (2 * lower - 1) * CLAMP, torch.linspace(0, 1, steps + 1, dtype=torch.float64)
    _, log_weights = kernels.anneal(WeightMatrix(weight), bias, upper_bias, bias, lower, betas, generator)
    exact = softplus(lower.double() @ weight.double() + upper_bias).sum(dim=1) - 130 * math.log(2)
    assert_close(log_weights, exact, atol=5e-5, rtol=0)


def test_impossible_requests_are_refused(path, generator):
    arguments = WeightMatrix(torch.zeros(4, 2)), torch.zeros(4), torch.zeros(2), torch.zeros(3, 2)
    with pytest.raises(DBNError, match="at least one step"):
        kernels.gibbs(*arguments, 0, generator)
    with pytest.raises(DBNError, match="does not fit"):
        kernels.gibbs(*arguments, 1, generator, groups=((2, 3),))
