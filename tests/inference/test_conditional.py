import math

import numpy as np
import pytest
import torch
from enumeration import REAL_MODELS, SMALL_MODELS, assert_follows, random_dbn, random_rbm, table_of, two_modes

from dbn.errors import DBNError
from dbn.inference.conditional import complete
from dbn.models import DBN, RBM

UNDIRECTED = {name: build for name, build in (SMALL_MODELS | REAL_MODELS).items() if "dbn" not in name}


def rows_with_gaps(table, generator):
    """Three rows, each with its own gaps. The last has nothing observed."""
    rows = table.draw(3, generator)
    rows[0, 1:] = rows[1, 0] = rows[1, 4:] = rows[2] = math.nan
    return rows


@pytest.mark.parametrize("name", UNDIRECTED)
def test_draws_match_the_enumerated_conditional(name, generator, kernel_path):
    model = UNDIRECTED[name](generator)
    table = table_of(model)
    rows = rows_with_gaps(table, generator)
    draws = complete(model, rows, draws=2000, steps=18, generator=generator)
    assert draws.shape == (2000, *rows.shape)
    for index, row in enumerate(rows):
        assert (draws[:, index, ~row.isnan()] == row[~row.isnan()]).all()
        assert_follows(draws[:, index], table.given(row))


@pytest.mark.parametrize("name", UNDIRECTED)
def test_means_match_the_enumerated_conditional(name, generator):
    model = UNDIRECTED[name](generator)
    table = table_of(model)
    rows = rows_with_gaps(table, generator)
    for row, mean in zip(
        rows, complete(model, rows, chains=1000, steps=18, generator=generator), strict=True
    ):
        given = table.given(row)
        deviation = (given.mass @ (given.states - given.mean) ** 2).sqrt()
        assert ((mean - given.mean).abs() <= 4 * deviation / math.sqrt(1000) + 1e-9).all()


def test_modes_get_their_weights_although_chains_freeze(generator):
    rbm, row = two_modes(10, 4, tilt=2), torch.tensor([1, 0] + [math.nan] * 8)
    mean = complete(rbm, row[None], chains=3000, generator=generator)[0]
    torch.testing.assert_close(mean.double(), table_of(rbm).given(row).mean, atol=0.04, rtol=0)


@pytest.mark.parametrize("name", ["rbm", "dbn", "dbm"])
def test_mean_field_is_deterministic_and_right_for_weak_weights(name, generator):
    model = SMALL_MODELS[name](generator)
    for parameter in model.parameters():
        parameter.data *= 0.3
    table = table_of(model)
    rows = rows_with_gaps(table, generator)
    means = complete(model, rows, method="mean_field")
    assert torch.equal(means, complete(model, rows, method="mean_field"))
    expected = torch.stack([table.given(row).mean for row in rows])
    torch.testing.assert_close(means, expected, atol=0.07, rtol=0)


def test_a_greedy_dbn_answers_as_its_first_rbm_but_has_its_own_marginal(generator):
    net = random_dbn([4, 3, 3], generator)
    rows = torch.tensor([[1, math.nan, math.nan, math.nan], [math.nan] * 4])
    draws = complete(net, rows, draws=3000, steps=24, generator=generator)
    assert_follows(draws[:, 0], table_of(net.to_rbms()[0]).given(rows[0]))
    assert_follows(draws[:, 1], table_of(net))


def test_an_untied_dbn_is_exact_when_its_recognition_weights_are(generator):
    true = random_rbm(4, 3, generator)
    top = RBM.from_parameters(true.weight.T, true.hidden_bias, true.visible_bias)
    net = DBN.from_rbms([true, top])
    net.layers[0].recognition_weight.data += 1e-4
    row = torch.tensor([1, math.nan, math.nan, math.nan])
    assert_follows(complete(net, row[None], draws=3000, generator=generator)[:, 0], table_of(net).given(row))
    net.layers[0].generative_weight.data.zero_()
    expected = true.visible_bias.detach().sigmoid()
    torch.testing.assert_close(complete(net, row[None], generator=generator)[0, 1:], expected[1:])


def test_observed_float64_values_keep_every_digit(generator):
    rbm, rows = random_rbm(2, 2, generator, visible="gaussian"), [[math.pi, math.nan], [0.1, 1 / 3]]
    for given in (np.array(rows), rows):
        filled = complete(rbm, given, generator=generator)
        assert filled.isfinite().all()
        assert (filled[0, 0].item(), filled[1].tolist()) == (math.pi, rows[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "`draws`"),
        ({"steps": 2.5}, "`steps`"),
        ({"draws": 10**12}, "limit"),
        ({"method": "gibbs"}, "no method"),
        ({"method": "mean_field", "draws": 2}, "not draws"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(DBNError, match=message):
        complete(RBM(2, 2), [[1, math.nan]], **options)


def test_missing_word_counts_are_refused():
    with pytest.raises(DBNError, match="cannot be missing"):
        complete(RBM(2, 2, visible="multinomial"), [[1, math.nan]])
