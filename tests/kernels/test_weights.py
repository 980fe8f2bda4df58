import pytest
import torch
from torch.testing import assert_close

from dbn import kernels
from dbn.kernels import Outer, Rule, WeightMatrix

SHAPES = [(1, 1), (1, 65), (63, 1), (17, 64), (64, 63), (65, 129), (300, 70)]
RULES = [Rule(False, 0.05, 0.8, 0.01, 1), Rule(True, 0.01, 0.9, 0.01, 1, epsilon=1e-3)]


def random_rows(rows, size, density, generator):
    return torch.randn(rows, size, generator=generator) * (
        torch.rand(rows, size, generator=generator) < density
    )


def random_weight(shape, layout, generator):
    if layout == "transposed":
        return torch.randn(shape[::-1], generator=generator).T
    if layout == "strided":
        return torch.randn(2 * shape[0], 2 * shape[1], generator=generator)[::2, ::2]
    return torch.nn.Parameter(torch.randn(shape, generator=generator))


def assert_near(actual, expected):
    assert_close(actual.double(), expected, atol=1e-4, rtol=1e-5)


def assert_products_current(matrix, generator, rows=5, density=0.3):
    weight = matrix.weight.detach().double()
    for multiply, plain in ((matrix.up, weight), (matrix.down, weight.T)):
        inputs = random_rows(rows, len(plain), density, generator)
        biases = torch.randn(rows, plain.shape[1], generator=generator)
        expected = inputs.double() @ plain
        with torch.no_grad():
            assert_near(multiply(inputs, None), expected)
            assert_near(multiply(inputs.T.contiguous().T, biases), expected + biases)
            for bias in (biases.sum(dim=0), biases[:1], biases[:, :1]):
                assert_near(multiply(inputs, bias), expected + bias)


@pytest.mark.parametrize("layout", ["parameter", "transposed", "strided"])
@pytest.mark.parametrize("shape", SHAPES)
def test_products_match_float64(path, shape, layout, generator):
    matrix = WeightMatrix(random_weight(shape, layout, generator))
    for rows, density in [(0, 1), (1, 0.2), (4, 0), (7, 1), (65, 0.45), (301, 0.1)]:
        assert_products_current(matrix, generator, rows, density)


def test_products_are_differentiable(generator):
    weight, lower = random_weight((5, 3), "parameter", generator), torch.ones(8, 5, requires_grad=True)
    WeightMatrix(weight).up(lower, None).sum().backward()
    assert_close(weight.grad, torch.full((5, 3), 8.0))
    assert_close(lower.grad, weight.detach().sum(dim=1).expand(8, 5))


def test_a_nan_input_spoils_only_its_row(path):
    lower = torch.zeros(8, 70)
    lower[2, 66] = torch.nan
    assert WeightMatrix(torch.ones(70, 3)).up(lower, None).isnan().all(dim=1).tolist() == [
        row == 2 for row in range(8)
    ]


def torch_optimizer(parameter, rule):
    shared = {"lr": rule.rate, "weight_decay": rule.decay, "maximize": True}
    if rule.adam:
        return torch.optim.Adam([parameter], betas=(rule.momentum, 0.999), eps=rule.epsilon, **shared)
    return torch.optim.SGD([parameter], momentum=rule.momentum, **shared)


def zero_moments(parameter, rule):
    return tuple(torch.zeros_like(parameter) for _ in range(1 + rule.adam))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("shape", [(), (1,), (63,), (3, 5, 13), (40_001,)])
def test_ascend_matches_torch_optim(path, shape, rule, generator):
    parameter = torch.nn.Parameter(torch.randn(shape, generator=generator))
    expected, moments = parameter.detach().double(), zero_moments(parameter, rule)
    optimizer = torch_optimizer(expected, rule)
    for step in range(1, 5):
        gradient = torch.randn(shape, generator=generator)
        kernels.ascend(parameter, gradient, moments, rule._replace(step=step))
        expected.grad = gradient.double()
        optimizer.step()
    assert_close(parameter.detach(), expected.float())


def random_terms(shape, density, generator):
    return [
        Outer(random_rows(rows, shape[0], share, generator), random_rows(rows, shape[1], 1, generator), scale)
        for rows, share, scale in [(37, density, 0.1), (0, 1, 1.0), (65, density, -0.05), (1, 1, 0.5)]
    ]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("layout", ["parameter", "transposed", "strided"])
@pytest.mark.parametrize("shape", SHAPES)
def test_matrix_ascend_matches_torch_optim(path, shape, layout, rule, generator):
    matrix = WeightMatrix(random_weight(shape, layout, generator))
    expected, moments = matrix.weight.detach().double(), zero_moments(matrix.weight, rule)
    optimizer = torch_optimizer(expected, rule)
    offsets = tuple(torch.rand(size, generator=generator) for size in shape)
    for step, density in enumerate([0.1, 0.45, 1, 0.2, 0], start=1):
        terms, before = random_terms(shape, density, generator), expected.clone()
        gradient = kernels.outer_sum(terms) if step == 4 else terms
        shifts = matrix.ascend(gradient, moments, rule._replace(step=step), offsets if step > 1 else None)
        expected.grad = sum(scale * lower.double().T @ upper.double() for lower, upper, scale in terms)
        optimizer.step()
        assert_near(matrix.weight.detach(), expected)
        assert_products_current(matrix, generator)
        if step == 1:
            assert shifts is None
        else:
            assert_near(shifts[0], (expected - before) @ offsets[1].double())
            assert_near(shifts[1], offsets[0].double() @ (expected - before))


def test_a_very_large_batch_gives_the_same_update(path):
    matrix = WeightMatrix(torch.zeros(3, 2))
    matrix.ascend(
        [Outer(torch.ones(5000, 3), torch.ones(5000, 2), 0.5)], (torch.zeros(3, 2),), Rule(False, 1, 0, 0, 1)
    )
    assert (matrix.weight == 2500).all()


@pytest.mark.parametrize("rule", RULES)
def test_a_new_matrix_goes_on_exactly_like_an_old_one(path, rule):
    def train(renew):
        generator = torch.Generator().manual_seed(1)
        matrix = WeightMatrix(torch.randn(130, 70, generator=generator))
        moments, upper = zero_moments(matrix.weight, rule), torch.zeros(9, 70)
        for step in range(1, 6):
            matrix = WeightMatrix(matrix.weight.clone()) if renew else matrix
            lower, upper, mean = kernels.gibbs(matrix, torch.zeros(130), torch.zeros(70), upper, 3, generator)
            terms = [Outer(lower, matrix.up(lower, None).sigmoid(), 0.2), Outer(lower, mean, -0.1)]
            matrix.ascend(terms, moments, rule._replace(step=step))
        return matrix.weight

    assert torch.equal(train(renew=True), train(renew=False))


@pytest.mark.parametrize("adam", [False, True])
def test_idle_moments_never_become_denormal(path, adam):
    parameter, moments = torch.ones(5), (torch.ones(5), torch.ones(5))[: 1 + adam]
    for step in range(1, 135):
        kernels.ascend(parameter, torch.zeros(5), moments, Rule(adam, 0.1, 0.5, 0, step, second_momentum=0.5))
    assert not torch.cat(moments).any()


def test_wrong_shapes_are_refused(path):
    matrix, rule, moments = WeightMatrix(torch.ones(6, 4)), RULES[0], (torch.zeros(6, 4),)
    lower, upper = torch.ones(8, 6), torch.ones(8, 4)
    for mistake in [
        lambda: matrix.up(upper, None),
        lambda: matrix.up(lower, lower[0]),
        lambda: matrix.down(upper, lower[:3]),
        lambda: matrix.ascend([Outer(lower, upper[:5], 1.0)], moments, rule),
        lambda: matrix.ascend([Outer(upper, lower, 1.0)], moments, rule),
        lambda: matrix.ascend([Outer(lower, upper, 1.0)], (torch.zeros(2, 2),), rule),
        lambda: matrix.ascend([Outer(lower, upper, 1.0)], moments, rule, (upper[0], lower[0])),
        lambda: kernels.ascend(lower, upper, (lower.clone(),), rule),
        lambda: kernels.gibbs(matrix, upper[0], upper[0], upper, 1, None),
        lambda: kernels.anneal(matrix, lower[0], upper[0], upper[0], lower, torch.tensor([0.0, 1.0]), None),
    ]:
        with pytest.raises(RuntimeError):
            mistake()
