"""Fine-tuning where pretraining had nothing to learn."""

import copy

import numpy as np
import pytest
import torch

import dbn
from dbn.data import Rows, fit_target
from dbn.data.batches import Examples, TrainingData
from dbn.models.network import Network
from dbn.training.networks.renewal import idle_units, renew
from dbn.training.networks.supervised import FinetuneSettings, finetune
from dbn.training.session import Session
from dbn.units import build_units

RANDOM = np.random.default_rng(0)
PLANE, BITS = RANDOM.uniform(-1, 1, (1200, 6)), RANDOM.integers(0, 2, (1200, 7))


def busy_network(generator, inputs=20):
    network = Network(inputs, [build_units({"units": "bernoulli", "size": size}) for size in (12, 6)], 2)
    for layer in network.linears:
        layer.weight.data.normal_(generator=generator)
    return network.requires_grad_(False), torch.randn(300, inputs, generator=generator)


def test_dead_saturated_and_repeated_units_are_idle(generator, monkeypatch):
    monkeypatch.setattr("dbn.training.networks.renewal._CHUNK", 4)
    one, other = 2 * torch.randn(2, 300, generator=generator)
    fields = torch.stack([one / 100, one, other + 30, other, -one, one + 4], 1)
    assert idle_units(fields, fields.sigmoid()).tolist() == [True, False, True, False, True, False]


def test_only_idle_units_are_redrawn_and_the_layers_above_do_not_notice(generator):
    network, rows = busy_network(generator)
    first = network.linears[0]
    first.weight[6:9], first.weight[9:] = 0, -first.weight[:3]
    before = copy.deepcopy(network)
    assert renew(network, rows, 1, generator) == [0, 0]
    assert renew(network, rows, 0, generator) == [0.5, 0]
    assert torch.equal(first.weight[:6], before.linears[0].weight[:6])
    assert not idle_units(first(rows), first(rows).sigmoid()).any()
    torch.testing.assert_close(network(rows), before(rows), atol=0.01, rtol=0)


@pytest.mark.parametrize(("inputs", "dead"), [(20, 3), (64, 8)])
def test_a_layer_with_enough_units_at_work_is_left_alone(generator, inputs, dead):
    network, rows = busy_network(generator, inputs)
    network.linears[0].weight[:dead] = 0
    assert renew(network, rows, 0, generator) == [0, 0]
    assert not network.linears[0].weight[:dead].any()


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
@pytest.mark.parametrize(("version", "goes_on", "is_renewed"), [(2, 0, True), (1, 0, False), (2, 1, False)])
def test_runs_of_format_1_and_inherited_networks_start_as_they_are(generator, version, goes_on, is_renewed):
    rows, target = torch.tensor(PLANE[:50, :2]).float(), fit_target(BITS[:50, 0])
    data = TrainingData(Examples(Rows.of(rows), target.encode(BITS[:50, 0])))
    model = dbn.DBN.from_rbms([dbn.RBM(2, 8, visible="gaussian", generator=generator)])
    settings, start = FinetuneSettings(epochs=1), Network.unrolled(model, 2) if goes_on else None
    network, _ = finetune(model, data, target, settings, Session(format_version=version), start)
    assert bool(network.linears[0].weight.abs().max() > 1) == is_renewed


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
@pytest.mark.parametrize("pretrain_epochs", [0, 10])
@pytest.mark.parametrize(
    ("inputs", "labels", "least"),
    [
        (PLANE[:, :2], np.floor(2 * PLANE[:, :2]).sum(1) % 2, 0.88),
        (BITS, BITS[:, :4].sum(1) % 2, 0.98),
    ],
    ids=["checkerboard", "parity"],
)
def test_independent_inputs_are_classified(inputs, labels, least, pretrain_epochs):
    classifier = dbn.DBNClassifier(pretrain_epochs=pretrain_epochs, finetune_epochs=100)
    assert classifier.fit(inputs[:600], labels[:600]).score(inputs[600:], labels[600:]) > least


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
def test_an_interaction_is_learned():
    target = PLANE[:, :3].prod(1) + 0.03 * np.random.default_rng(1).normal(size=len(PLANE))
    regressor = dbn.DBNRegressor(pretrain_epochs=10, finetune_epochs=150).fit(PLANE[:600], target[:600])
    assert regressor.score(PLANE[600:], target[600:]) > 0.9


def test_weight_decay_drops_the_inputs_that_do_not_matter_if_the_first_layer_was_idle():
    rows, labels = torch.tensor(PLANE[:400]).float(), PLANE[:400, :2].prod(1) > 0
    model, target = dbn.DBN.from_rbms([dbn.RBM(6, 32, visible="gaussian")]), fit_target(labels)
    model.top.weight.data.zero_()
    data = TrainingData(Examples(Rows.of(rows), target.encode(labels)))
    network, _ = finetune(model, data, target, FinetuneSettings(epochs=150), Session())
    norms = network.linears[0].weight.norm(dim=0)
    assert norms[2:].mean() < 0.03 * norms[:2].mean()
