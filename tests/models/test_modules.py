"""What all three models offer as torch modules."""

import pytest
import torch
from enumeration import REAL_MODELS, SMALL_MODELS, assert_follows, random_dbm, random_rbm, table_of

import dbn

MODELS = SMALL_MODELS | REAL_MODELS


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_draws_the_same_samples(name, generator, tmp_path):
    model = MODELS[name](generator)
    model.save(tmp_path / "model.safetensors")
    both = model, type(model).load(tmp_path / "model.safetensors")
    assert torch.equal(*(one.sample(5, steps=4, generator=generator.manual_seed(1)) for one in both))


def test_the_wrong_loader_names_the_right_one(tmp_path):
    dbn.DBM(3, [2, 2]).save(path := tmp_path / "dbm.safetensors")
    for load in (dbn.RBM.load, dbn.DBN.load, dbn.load):
        with pytest.raises(dbn.DBNError, match=r"dbn\.DBM\.load"):
            load(path)


@pytest.mark.parametrize("name", ["dbm", "deep dbm", "mixed labelled dbm"])
def test_gibbs_in_a_dbm_reaches_its_distribution(name, generator):
    dbm = MODELS[name](generator)
    table = table_of(dbm)
    assert_follows(dbm.gibbs(table.states[[0] * 5000], steps=100, generator=generator), table)


@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
def test_a_dbms_features_have_a_gradient(visible, generator):
    dbm = random_dbm([3, 3, 2], generator, 0.5, visible=visible).double()
    rows = torch.rand(2, 3, generator=generator, dtype=torch.float64).requires_grad_()
    torch.testing.assert_close(dbm(rows), dbm.transform(rows), rtol=0, atol=1e-3)
    assert torch.autograd.gradcheck(dbm, rows, atol=1e-3)
    dbm(rows).sum().backward()
    assert all(weight.grad.abs().sum() > 0 for weight in dbm.weights)


@pytest.mark.parametrize("hidden", ["relu", "bernoulli", "spin", "gaussian"])
def test_an_rbm_computes_what_its_exported_layers_do(hidden, generator):
    rbm, rows = random_rbm(4, 3, generator, hidden=hidden), torch.rand(5, 4, generator=generator)
    torch.testing.assert_close(rbm(rows), dbn.DBN.from_rbms([rbm]).to_sequential()(rows))
