import pytest
import torch
from enumeration import REAL_MODELS, SMALL_MODELS, Table, assert_follows, listed, table_of, two_modes

from dbn.errors import DBNError
from dbn.samplers.annealing import AnnealingPath
from dbn.samplers.tempering import temper

MODELS = SMALL_MODELS | REAL_MODELS


def tempered_table(rbm, beta):
    """The marginal, in standard values, of the energy interpolated between the base's and the model's."""
    field, precision = (values.double() for values in rbm.visible.base())
    weight, visible_bias, hidden_bias = (
        p.detach().double() for p in (rbm.weight, rbm.visible_bias, rbm.hidden_bias)
    )
    (v, v_measure), (h, h_measure) = listed(rbm.visible.units), listed(rbm.hidden_units)
    model = v @ weight @ h.T + (v @ visible_bias)[:, None] + h @ hidden_bias
    base = v @ field + v**2 @ (1 - precision) / 2
    weights = (beta * model + h_measure).logsumexp(1) + (1 - beta) * base + v_measure
    return Table(v, weights.log_softmax(0), 0)


@pytest.mark.parametrize("name", ["rbm", "mixed rbm", "rbm with relu hidden", "gaussian rbm"])
@pytest.mark.parametrize("count", [2, 5])
def test_every_temperature_keeps_its_own_exact_marginal(name, count, generator, kernel_path):
    rbm = MODELS[name](generator)
    rbm.visible.remember(table_of(rbm).draw(20, generator).float())
    path = AnnealingPath(rbm.undirected())
    betas = path.ladder(count)
    tables = [tempered_table(rbm, beta) for beta in betas]
    start = torch.stack([table.draw(3000, generator) for table in tables]).float()
    kept = start.clone()
    states, rates = temper(path, start, betas, 3, generator)
    assert torch.equal(start, kept)
    assert rates.shape == (count - 1,)
    assert ((rates > 0) & (rates < 1)).all()
    for rows, table in zip(states, tables, strict=True):
        assert_follows(rows, table)


def test_tempering_weighs_modes_between_which_gibbs_is_stuck(generator, kernel_path):
    rbm, start = two_modes(8, 4), torch.zeros(600, 8)
    assert rbm.gibbs(start, steps=100, generator=generator).mean() < 0.02
    path = AnnealingPath(rbm.undirected())
    states, _ = temper(path, start.repeat(6, 1, 1), path.ladder(6), 100, generator)
    assert_follows(states[-1], table_of(rbm))


@pytest.mark.parametrize(
    ("name", "label"), [("rbm", None), ("deep labelled dbn", 1), ("deep dbm", None), ("gaussian dbm", None)]
)
def test_tempered_samples_match_enumeration(name, label, generator):
    model = MODELS[name](generator)
    samples = model.sample(2000, steps=20, temperatures=3, label=label, generator=generator)
    assert_follows(samples, table_of(model, label))


def test_a_ladder_is_denser_where_narrow_gaussians_change_fastest(generator):
    rbm = MODELS["gaussian rbm"](generator)
    rbm.visible.remember(100 * torch.randn(50, 2, generator=generator))
    path = AnnealingPath(rbm.undirected())
    betas = path.ladder(10)
    assert (betas[0], betas[-1]) == (0, 1)
    assert (betas.diff().diff() > 0).all()
    assert rbm.sample(3, steps=1, temperatures=10, generator=generator).shape == (3, 2)
    with pytest.raises(DBNError, match="temperatures"):
        rbm.sample(1, temperatures=0)
