import pytest
import torch

import dbn
from dbn import kernels
from dbn.errors import DBNError
from dbn.kernels import Outer, Rule, WeightMatrix
from dbn.kernels.compiled import HAS_PAIRS

needs_pairs = pytest.mark.skipif(not HAS_PAIRS, reason="this CPU does not round")
SHAPES = [(1, 1), (5, 3), (65, 129), (200, 131)]


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    monkeypatch.setattr("dbn.kernels.weights._FEWEST_ROUNDED", 0)


def rounded(weight):
    matrix = WeightMatrix(weight)
    matrix.allow_rounding()
    return matrix


def short(values):
    """Torch rounds a tie to even, and the kernels away from zero."""
    return (values.view(torch.int32) | 1).view(torch.float32).bfloat16().float()


@needs_pairs
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("density", [0.1, 1.0])
@pytest.mark.parametrize("transposed", [False, True])
def test_products_round_their_factors_and_nothing_else(shape, density, transposed, generator):
    weight = torch.randn(shape, generator=generator)
    matrix = rounded(weight.T.contiguous().T if transposed else weight)
    for product, plain in ((matrix.up, weight), (matrix.down, weight.T)):
        inputs, mask = torch.rand(2, 11, len(plain), generator=generator)
        inputs, bias = (inputs - 0.5) * (mask < density), torch.randn(plain.shape[1], generator=generator)
        expected = short(inputs).double() @ short(plain).double() + bias
        torch.testing.assert_close(product(inputs, bias), expected.float(), rtol=0, atol=2e-5)


@needs_pairs
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rows", [3, 22])
def test_chains_are_those_of_the_rounded_weights(shape, rows, generator):
    # Eighths are exact in bfloat16, and so are their sums in float32, in any order.
    weight = (2 * torch.randn(shape, generator=generator)).round() / 8
    biases = [torch.randn(size, generator=generator) - 1 for size in shape]
    start = kernels.bernoulli(torch.zeros(rows, shape[1]), generator)
    ours, theirs = (
        kernels.gibbs(matrix, *biases, start, 20, torch.Generator().manual_seed(1), groups=((0, 1),))
        for matrix in (rounded(weight * 1.0005), WeightMatrix(weight))
    )
    assert all(map(torch.equal, ours, theirs))


@needs_pairs
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("density", [0.1, 1.0])
def test_an_update_is_near_the_exact_one_and_renews_the_copies(shape, density, generator):
    weight = torch.randn(shape, generator=generator)
    matrix, moment, terms = rounded(weight), torch.zeros(shape), []
    for cases, scale in ((37, 0.3), (20, -0.5), (1, 1.0)):
        lower, mask = torch.rand(2, cases, shape[0], generator=generator)
        terms.append(Outer(lower * (mask < density), torch.rand(cases, shape[1], generator=generator), scale))
    copies = matrix.packed(False), matrix.packed(True)
    matrix.ascend(terms, [moment], Rule(False, 0.1, 0.0, 0.0, 1))
    most = 2 * 2**-7 * kernels.outer_sum([term._replace(scale=abs(term.scale)) for term in terms])
    assert ((moment - kernels.outer_sum(terms)).abs() <= most).all()
    assert all(torch.equal(copy, rounded(weight).packed(bool(side))) for side, copy in enumerate(copies))


@needs_pairs
def test_the_rounding_of_a_gradient_has_no_bias():
    # Rounding to nearest would make each of these 1, and the mean 0.2% too high.
    values, moment = torch.full((200, 1), 0.999), torch.zeros(1, 1)
    rounded(torch.zeros(1, 1)).ascend([Outer(values, values, 1.0)], [moment], Rule(False, 0.1, 0.0, 0.0, 1))
    assert moment.item() / 200 == pytest.approx(0.999**2, abs=2e-4)


def test_rounding_can_be_switched_off(monkeypatch):
    assert rounded(torch.ones(3, 3)).is_rounded == HAS_PAIRS
    monkeypatch.setenv("DBN_PRECISION", "float32")
    assert not rounded(torch.ones(3, 3)).is_rounded
    monkeypatch.setenv("DBN_PRECISION", "half")
    with pytest.raises(DBNError, match="DBN_PRECISION"):
        rounded(torch.ones(3, 3))


def test_a_trained_model_is_scored_and_sampled_without_rounding(monkeypatch, generator):
    rows = kernels.bernoulli(torch.zeros(40, 20), generator)
    estimator = dbn.DBNTransformer((8, 6), pretrain_epochs=1).fit(rows.numpy())

    def results():
        settings = {"temperatures": 200, "reverse_rows": 0, "generator": torch.Generator().manual_seed(0)}
        estimate = dbn.log_likelihood(estimator.fitted_.model, rows, method="ais", **settings)
        return (
            estimate.value,
            estimator.transform(rows.numpy()).tolist(),
            estimator.sample(9, seed=0).tolist(),
        )

    expected = results()
    monkeypatch.setenv("DBN_PRECISION", "float32")
    assert results() == expected


@pytest.mark.parametrize("shape", [*SHAPES, (700, 300)])
@pytest.mark.parametrize("outlier", [1, 300], ids=["even", "coarse"])
def test_sweeps_on_16_bit_weights_make_the_draws_of_float32(monkeypatch, shape, outlier, generator):
    # Sums of these are exact in float32. An outlier makes its row and its column round coarsely.
    weight = (200 * torch.randn(shape, generator=generator)).round() / 1024
    weight[::7, 0] *= outlier
    weight[0, ::7] *= outlier
    biases = [torch.randn(70, shape[0], generator=generator), torch.randn(shape[1], generator=generator)]
    biases[0][::3, -1], biases[0][1::3, -1] = 1e30, -1e30
    start, results = kernels.bernoulli(torch.zeros(70, shape[1]), generator), []
    for pays in (True, False):
        monkeypatch.setattr("dbn.kernels.compiled.sweeps.narrow.pays", lambda *_, pays=pays: pays)
        results.append(kernels.gibbs(WeightMatrix(weight), *biases, start, 20, generator.manual_seed(1)))
    assert all(map(torch.equal, results[0][:2], results[1][:2]))
    torch.testing.assert_close(results[0][2], results[1][2], rtol=0, atol=5e-4 * outlier)
