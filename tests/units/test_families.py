"""One suite for every unit family, against sums and integrals over its definition."""

import math

import pytest
import torch
from enumeration import MIXED, MIXED_REAL, Table, assert_follows, listed
from scipy import stats
from torch import nn

from dbn.errors import DBNError
from dbn.units import build_units
from dbn.units.multinomial import Multinomial
from dbn.units.relu import Relu

DISCRETE = {
    "bernoulli": build_units("bernoulli", 3),
    "spin": build_units("spin", 3),
    "binomial": build_units({"units": "binomial", "trials": 4}, 2),
    "even categorical": build_units({"units": "categorical", "categories": 3}, 6),
    "uneven categorical": build_units({"units": "categorical", "categories": [2, 4, 1]}, 7),
    "mixed": build_units(MIXED),
}
REAL = {
    "gaussian": build_units("gaussian", 2),
    "relu": build_units("relu", 2),
    "mixed real": build_units(MIXED_REAL),
}
ALL = DISCRETE | REAL | {"multinomial": build_units({"units": "multinomial", "trials": 4}, 3)}


def each(families):
    return pytest.mark.parametrize("units", families.values(), ids=families)


def random_field(units, generator):
    return torch.randn(1, units.size, generator=generator, dtype=torch.float64)


def table_given(units, field, precision=1.0):
    states, measure = listed(units)
    real = torch.cat([torch.full((block.size,), block.is_real) for _, block in units.blocks])
    weights = states @ field[0] + measure + (1 - precision) * (states[:, real] ** 2).sum(1) / 2
    return Table(states, weights.log_softmax(0), float(weights.logsumexp(0)))


@each(ALL)
@pytest.mark.parametrize("precision", [1.0, 1.7])
def test_normalizer_and_mean_match_the_definition(units, precision, generator):
    field = random_field(units, generator).requires_grad_()
    table = table_given(units, field.detach(), precision)
    units = units.with_precision(torch.full((units.size,), precision, dtype=torch.float64))
    total = units.log_normalizer(field).sum()
    assert total.item() == pytest.approx(table.log_partition, abs=1e-7)
    torch.testing.assert_close(units.mean(field)[0], table.mean, atol=1e-7, rtol=0)
    torch.testing.assert_close(torch.autograd.grad(total, field)[0][0], table.mean, atol=1e-7, rtol=0)


@each(ALL)
@pytest.mark.parametrize("precision", [1.0, 1.7])
def test_samples_follow_the_definition(units, precision, generator, kernel_path):
    field = random_field(units, generator)
    scaled = units.with_precision(torch.full((units.size,), precision))
    samples = scaled.sample(field.float().repeat(5000, 1), generator)
    assert_follows(samples, table_given(units, field, precision))
    assert units.is_state(samples).all()


@each(DISCRETE | {"multinomial": ALL["multinomial"]})
def test_log_probability_of_every_state(units, generator):
    field = random_field(units, generator)
    table = table_given(units, field)
    torch.testing.assert_close(units.log_probability(table.states, field), table.log_mass)


def test_real_densities_match_scipy_and_leave_out_gaps():
    values, field = torch.tensor([[0.3, math.nan]]).double(), torch.tensor([[-0.8, 2.0]]).double()
    assert REAL["gaussian"].log_probability(values, field).item() == pytest.approx(
        stats.norm.logpdf(0.3, -0.8)
    )
    cut = stats.truncnorm.logpdf(0.3, 0.8, math.inf, loc=-0.8)
    assert REAL["relu"].log_probability(values, field).item() == pytest.approx(cut)


@each(ALL)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_huge_fields_stay_finite(units, dtype, generator, kernel_path):
    signs = 2 * torch.randint(2, (50, units.size), generator=generator) - 1
    field = (1e4 * signs).to(dtype).requires_grad_()
    normalizer, mean = units.log_normalizer(field), units.mean(field)
    samples = units.sample(field.detach(), generator)
    (gradient,) = torch.autograd.grad(normalizer.sum(), field)
    for result in (normalizer, mean, samples, gradient):
        assert result.dtype == dtype
        assert result.isfinite().all()
    assert units.is_state(samples).all()
    torch.testing.assert_close(gradient, mean.detach(), atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("field", [-1e4, -36.0, -34.0, -8.0, 40.0])
def test_relu_tails(field, generator):
    fields = torch.full((4000, 1), field, dtype=torch.float64)
    exact = stats.expon(scale=1e-4) if field == -1e4 else stats.truncnorm(-field, math.inf, loc=field)
    assert Relu(1).mean(fields[:1]).item() == pytest.approx(exact.mean(), rel=1e-5)
    assert stats.kstest(Relu(1).sample(fields, generator)[:, 0], exact.cdf).pvalue > 1e-4


@each(DISCRETE)
def test_states_are_listed_once_each(units):
    expected = listed(units)[0]
    assert units.state_count == len(expected)
    assert sorted(units.states(torch.arange(len(expected))).tolist()) == sorted(expected.tolist())


@each(DISCRETE)
def test_match_inverts_mean(units, generator):
    mean = units.mean(random_field(units, generator))
    torch.testing.assert_close(units.mean(units.match(mean[0], mean[0])[0][None]), mean)


@each(DISCRETE)
def test_grey_values_become_states_with_the_same_mean(units, generator):
    grey = units.mean(random_field(units, generator)).repeat(4000, 1)
    states = units.to_states(grey, generator)
    assert not units.is_state(grey).all()
    assert units.is_state(states).all()
    assert ((states.mean(0) - grey[0]).abs() <= 4.5 * states.std(0) / math.sqrt(4000) + 1e-9).all()
    assert torch.equal(units.to_states(states, generator), states)
    assert units.to_states(torch.full_like(grey[:2], math.nan), generator).isnan().all()


@each(ALL)
def test_spec_builds_the_same_units(units):
    assert build_units(units.spec()).spec() == units.spec()


@pytest.mark.parametrize("name", ["bernoulli", "spin", "binomial", "even categorical", "gaussian", "relu"])
def test_activation_computes_the_feature(name, generator):
    field = random_field(ALL[name], generator).float()
    torch.testing.assert_close(nn.Sequential(*ALL[name].activation())(field), ALL[name].feature(field))


def test_word_counts_keep_each_rows_length(generator):
    rows = torch.tensor([[0.0, 0, 0, 0, 0], [1, 0, 0, 0, 0], [500, 3, 0, 9000, 1]])
    samples = Multinomial(5).like(rows).sample(torch.randn(3, 5, generator=generator), generator)
    assert torch.equal(samples.sum(1), rows.sum(1))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("binary", "no unit family"),
        ({"units": "binomial"}, "`trials`"),
        ({"units": "spin", "trials": 2}, "take no trials"),
        ({"units": "categorical", "categories": 3}, "cannot be split"),
        ([{"units": "spin", "size": 3}], "add up to 3"),
        (7, "family's name"),
    ],
)
def test_bad_specs_are_refused(spec, message):
    with pytest.raises(DBNError, match=message):
        build_units(spec, 4)
