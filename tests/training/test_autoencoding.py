import json
import math

import pytest
import torch

from dbn import DBN, RBM
from dbn.data import Rows
from dbn.data.batches import Examples, TrainingData
from dbn.models.autoencoder import Autoencoder
from dbn.training.generative.greedy import start_stack
from dbn.training.networks.autoencoding import train_autoencoder
from dbn.training.plan import LoopSettings
from dbn.training.session import Session


def stack_for(rows, generator, sizes, visible="gaussian", code="bernoulli"):
    hidden = [*["bernoulli"] * (len(sizes) - 1), code]
    shapes = zip([rows.shape[1], *sizes], sizes, [visible, *hidden], hidden, strict=False)
    rbms = [RBM(m, n, visible=lower, hidden=upper, generator=generator) for m, n, lower, upper in shapes]
    start_stack(rbms, Examples(Rows.of(rows)))
    return DBN.from_rbms(rbms)


def trained(model, rows, session=None, **settings):
    data = TrainingData(Examples(Rows.of(rows)))
    return train_autoencoder(model, data, LoopSettings(**settings), session or Session())


def pca_error(rows, size):
    return torch.linalg.svdvals(rows - rows.mean(0))[size:].square().sum().item() / len(rows)


def error(coder, model, rows):
    return (coder.decode(coder.encode(model, rows)) - rows).square().sum(1).mean().item()


@pytest.mark.parametrize(("code", "tolerance"), [("gaussian", 1e-5), ("bernoulli", 1e-3)])
def test_it_starts_as_the_stack_passed_up_and_down(generator, code, tolerance):
    rows = 4 + 3 * torch.randn(50, 5, generator=generator)
    model = stack_for(rows, generator, [7, 3], code=code)
    coder = Autoencoder.unrolled(model, rows)
    codes = coder.encode(model, rows)
    torch.testing.assert_close(codes, model.transform(rows), atol=tolerance, rtol=0)
    torch.testing.assert_close(coder.decode(codes), model.inverse_transform(codes))


def test_one_layer_reaches_the_error_of_pca(generator):
    rows = torch.randn(200, 5, generator=generator) * torch.tensor([2, 1.5, 0.5, 0.3, 0.2])
    model = stack_for(rows, generator, [2])
    coder = trained(model, rows, epochs=80, learning_rate=0.05)
    assert error(coder, model, rows) == pytest.approx(pca_error(rows, 2), rel=0.02)


def test_a_deep_one_beats_pca_on_a_curve_and_leaves_the_stack_alone(generator):
    place = 4 * torch.rand(200, generator=generator) - 2
    rows = torch.stack([place, place.square(), (2 * place).sin()], 1)
    model = stack_for(rows, generator, [24, 1], code="gaussian")
    before = model.transform(rows)
    coder = trained(model, rows, epochs=120, learning_rate=0.05)
    assert error(coder, model, rows) < 0.5 * pca_error(rows, 1)
    assert torch.equal(model.transform(rows), before)


def test_the_loss_covers_observed_cells_alone(generator):
    rows = (torch.rand(40, 6, generator=generator) < 0.3).float()
    rows[::3, 1] = rows[:, 5] = math.nan
    model, session = stack_for(rows, generator, [4, 2], visible="bernoulli"), Session()
    coder = trained(model, rows, session, epochs=3)
    means = coder.decode(coder.encode(model, rows))
    expected = -torch.where(rows == 1, means, 1 - means).log()[~rows.isnan()].sum() / len(rows)
    assert session.history[-1]["train_loss"] == pytest.approx(expected.item(), rel=1e-5)
    untrained = Autoencoder.unrolled(model, rows)
    assert torch.equal(coder.decoder.linears[-1].weight[5], untrained.decoder.linears[-1].weight[5])


def test_a_mixed_layer_survives_its_spec(generator):
    visible = [{"units": "gaussian", "size": 2}, {"units": "categorical", "size": 3}]
    rows = torch.cat([torch.randn(30, 2, generator=generator), torch.eye(3).repeat(10, 1)], 1)
    model = stack_for(rows, generator, [4, 2], visible=visible)
    coder = trained(model, rows, epochs=2)
    restored = Autoencoder.from_spec(json.loads(json.dumps(coder.spec())))
    restored.load_state_dict(coder.state_dict())
    means = restored.decode(restored.encode(model, rows))
    assert torch.equal(means, coder.decode(coder.encode(model, rows)))
    torch.testing.assert_close(means[:, 2:].sum(1), torch.ones(30))
