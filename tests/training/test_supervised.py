import copy
import json
import math

import numpy as np
import pytest
import torch

from dbn import DBM, DBN, RBM, DBNError, DBNWarning
from dbn.data import Rows, fit_target
from dbn.data.batches import Batch, Examples, TrainingData
from dbn.models.network import Network
from dbn.storage.checkpoints import Checkpoints
from dbn.training.networks.centred_network import CentredNetwork, Noise
from dbn.training.networks.supervised import (
    FinetuneSettings,
    _Prediction,
    _usual_adversarial,
    check_finetuning,
    class_weights,
    finetune,
)
from dbn.training.session import Callback, Session
from dbn.units import Bernoulli
from dbn.units.gaussian import Gaussian

HIDDEN = ["bernoulli", "gaussian", "relu", "spin", {"units": "binomial", "trials": 3}, "categorical"]


def scrambled(model, generator):
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.normal_(0, 0.5, generator=generator)
    return model


def belief_net(generator, hidden="bernoulli"):
    rbms = [RBM(4, 12, visible="gaussian", hidden=hidden), RBM(12, 8, visible=hidden)]
    rbms[0].visible.observe(3 + torch.randn(50, 4, generator=generator))
    return scrambled(DBN.from_rbms(rbms), generator)


def problem(generator, rule=lambda rows: rows[:, 0] > rows[:, 1], count=120):
    rows = torch.randn(count, 4, generator=generator)
    target = fit_target(rule(rows))
    return rows, Examples(Rows.of(rows), target.encode(rule(rows))), target


def trained(model, data, target, session=None, **settings):
    settings = FinetuneSettings(**{"epochs": 15, "learning_rate": 0.05} | settings)
    check_finetuning(len(model.layer_units) - 1, target, settings)
    return finetune(model, data, target, settings, session or Session())


def assert_same(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("hidden", HIDDEN)
def test_an_unrolled_belief_net_computes_its_features_and_survives_its_spec(generator, hidden):
    model, rows = belief_net(generator, hidden), torch.randn(9, 4, generator=generator)
    rows[2, 1] = math.nan
    network = Network.unrolled(model, 2)
    features = network.features(network.inputs(model, rows))
    torch.testing.assert_close(features, model.transform(rows), atol=1e-4, rtol=1e-4)
    network.linears[-1].weight.data.normal_(generator=generator)
    restored = Network.from_spec(json.loads(json.dumps(network.spec())))
    restored.load_state_dict(network.state_dict())
    torch.testing.assert_close(
        restored.predict(model, rows), network.to_sequential()(model.fill(rows)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(("sizes", "classes"), [([5], 0), ([5, 3], 0), ([5, 4, 3], 2)])
def test_an_unrolled_boltzmann_machine_reproduces_mean_field(generator, sizes, classes):
    model = DBM(4, sizes, visible="gaussian", classes=classes)
    rows = 2 + torch.randn(30, 4, generator=generator)
    model.visible.observe(rows)
    scrambled(model, generator)
    rows[0, 0] = math.nan
    network = Network.unrolled(model, 2)
    features = network.features(network.inputs(model, rows))
    torch.testing.assert_close(features, model.mean_field(rows)[-1], atol=1e-3, rtol=0)


def test_centring_changes_no_output_and_dropout_keeps_the_expected_one(generator):
    network, sample = (
        scrambled(Network(3, [Gaussian(6)], 1), generator),
        torch.rand(50, 3, generator=generator),
    )
    expected = network(sample)
    centred = CentredNetwork(network, sample, Noise(0.5, 0.2))
    torch.testing.assert_close(centred(sample), expected)
    outputs = centred(sample[:1].expand(20_000, 3), generator).detach()
    assert outputs.std() > 0.1
    assert abs(outputs.mean() - expected[0].item()) < 4 * outputs.std() / math.sqrt(len(outputs))
    centred.release()
    torch.testing.assert_close(network(sample), expected)


@pytest.mark.parametrize("kind", ["dbn", "dbm"])
def test_both_networks_learn_and_the_generative_model_stays(generator, kind):
    rows, examples, target = problem(generator)
    model = (
        belief_net(generator) if kind == "dbn" else DBM(4, [12, 8], visible="gaussian", generator=generator)
    )
    before = copy.deepcopy(model)
    network, twin = trained(model, TrainingData(examples), target, compare=True)
    assert_same(model, before)
    assert not any(twin.feedback)
    for one in network, twin:
        assert (one.predict(model, rows).argmax(1) == examples.targets.argmax(1)).float().mean() > 0.9


def test_the_twin_owes_nothing_to_the_pretrained_weights(generator):
    _, examples, target = problem(generator)
    _, twin = trained(belief_net(generator), TrainingData(examples), target, compare=True, epochs=8)
    _, other = trained(belief_net(generator), TrainingData(examples), target, compare=True, epochs=8)
    assert_same(twin, other)


@pytest.mark.parametrize("optimizer", ["adam", "momentum"])
def test_regression_learns_a_clean_target(generator, optimizer):
    rows, examples, target = problem(generator, lambda rows: rows[:, :2] - rows[:, 2:])
    model = DBN.from_rbms([RBM(4, 32, visible="gaussian", generator=generator)])
    network, _ = trained(
        model, TrainingData(examples), target, optimizer=optimizer, learning_rate="auto", epochs=100
    )
    assert (network.predict(model, rows) - examples.targets).square().mean() < 0.02


def test_unlabelled_rows_change_nothing_but_which_units_are_renewed(generator, monkeypatch):
    monkeypatch.setattr("dbn.training.networks.supervised.renew", lambda *_: [0])
    rows, examples, target = problem(generator)
    model, unknown = belief_net(generator), torch.full_like(examples.targets, math.nan)
    more = Examples(Rows.of(torch.cat([5 * rows, rows])), torch.cat([unknown, examples.targets]))
    assert_same(
        trained(model, TrainingData(more), target)[0], trained(model, TrainingData(examples), target)[0]
    )


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
def test_frozen_layers_and_the_warm_up_leave_weights_alone(generator):
    _, examples, target = problem(generator)
    model = belief_net(generator)

    def moved(**settings):
        network, _ = trained(model, TrainingData(examples), target, **settings)
        pairs = zip(network.linears, Network.unrolled(model, 2).linears, strict=True)
        return [not torch.allclose(now.weight, then.weight) for now, then in pairs]

    class Titles(Callback):
        def on_start(self, loop):
            titles.append(loop.title)

    titles = []
    assert moved(frozen_layers=1, warmup_epochs=2, session=Session(callbacks=[Titles()])) == [
        False,
        True,
        True,
    ]
    assert titles == ["network warm-up", "network"]
    assert moved(frozen_layers=2) == [False, False, True]


@pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
def test_patience_stops_and_keeps_the_best_epoch(generator):
    _, examples, target = problem(generator)
    contrary, model, session = (
        Examples(examples.inputs, 1 - examples.targets),
        belief_net(generator),
        Session(),
    )
    network, _ = trained(
        model, TrainingData(examples, contrary), target, session, patience=12, epochs=200, class_weight="none"
    )
    scores = [record["valid_brier"] for record in session.history]
    assert len(scores) == np.argmin(scores) + 13
    kept = (
        (network.predict(model, contrary.inputs.tensor()).softmax(1) - contrary.targets)
        .square()
        .sum(1)
        .mean()
    )
    assert kept.item() == pytest.approx(min(scores), rel=1e-4)


class Stop(Exception):
    pass


class Fatal(Checkpoints):
    """Checkpoints that stop the run just after save number `fatal`."""

    def __init__(self, folder, fatal):
        super().__init__(folder, {})
        self.left = fatal

    def on_finish(self, loop):
        super().on_finish(loop)
        self.left -= 1
        if not self.left:
            raise Stop


@pytest.mark.parametrize("fatal", [2, 7, 16])
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(generator, monkeypatch, tmp_path, fatal):
    monkeypatch.setattr("dbn.storage.checkpoints._SAVING_SHARE", math.inf)
    _, examples, target = problem(generator, lambda rows: rows[:, 0])
    arguments = belief_net(generator), TrainingData(examples, examples), target
    settings = {"epochs": 6, "warmup_epochs": 2, "dropout": 0.2, "input_dropout": 0.1, "compare": True}
    checkpoints = Fatal(tmp_path, fatal)
    with pytest.raises(Stop):
        trained(*arguments, Session(callbacks=[checkpoints]), **settings)
    resumed = trained(*arguments, Session(callbacks=[checkpoints]), **settings)
    for one, other in zip(resumed, trained(*arguments, **settings), strict=True):
        assert_same(one, other)


@pytest.mark.parametrize(
    ("choice", "ratios"),
    [("none", [1, 1, 1]), ("balanced", [1, 2, 20]), ("auto", [1, 1, 5]), ({"c": 3}, [1, 1, 3])],
)
def test_class_weights(choice, ratios):
    counts = torch.tensor([100.0, 50, 5])
    weights = class_weights(counts, fit_target(["a", "b", "c"]), FinetuneSettings(class_weight=choice))
    assert (weights / weights[0]).tolist() == pytest.approx(ratios)
    assert (weights @ counts).item() == pytest.approx(155)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"frozen_layers": 3}, "frozen_layers is 3"), ({"class_weight": {"maybe": 2}}, "class_weight.*'maybe'")],
)
def test_settings_that_do_not_fit_are_refused(generator, settings, message):
    _, examples, target = problem(generator)
    with pytest.raises(DBNError, match=message):
        trained(belief_net(generator), TrainingData(examples), target, **settings)


def test_constant_predictions_are_warned_of_with_their_cause(generator):
    _, examples, target = problem(generator, lambda rows: torch.arange(len(rows)) % 10 == 0)
    model = belief_net(generator)
    with pytest.warns(DBNWarning, match="90% of the rows have one label. Set class_weight"):
        trained(model, TrainingData(examples), target, class_weight="none", epochs=2)
    model.top.hidden_bias.data += 50
    with pytest.warns(DBNWarning, match="dead or saturated.*learning_rate"):
        trained(model, TrainingData(examples), target, epochs=2, frozen_layers=2)


@pytest.mark.parametrize("scale", [1, 60], ids=["unsure", "sure"])
def test_an_adversarial_row_lies_at_its_distance_and_beats_random_ones(scale, generator):
    network = scrambled(Network(5, [Gaussian(4)], 2), generator)
    network.linears[-1].weight.data *= scale
    rows = torch.rand(6, 5, generator=generator)
    batch = Batch(rows, torch.eye(2)[network(rows).argmax(1)])
    objective = _Prediction(network, torch.ones(2), may_round=False, adversarial=0.3)
    moved = objective._worsened(batch).values
    assert torch.allclose((moved - rows).norm(dim=1), torch.tensor(0.3), atol=1e-5)

    def margin(values):
        return (network(values) * (2 * batch.target - 1)).sum(-1)

    others = rows + 0.3 * torch.nn.functional.normalize(torch.randn(500, 6, 5, generator=generator), dim=2)
    assert (margin(moved) <= torch.stack([*map(margin, others)]).amin(0)).all()


def test_grey_images_move_by_a_share_of_the_gap_between_their_classes(generator):
    labels = torch.eye(2).repeat(100, 1)
    grey = torch.rand(100, 96, generator=generator).repeat_interleave(2, 0) / 2
    grey[:, 0] += 0.3 * labels[:, 1]
    assert _usual_adversarial(Bernoulli(96), Batch(grey, labels)) == pytest.approx(0.2 * 0.3, rel=0.01)
    assert _usual_adversarial(Bernoulli(96), Batch(grey[::2], labels[::2])) == 0
    for units, rows in (Bernoulli(96), grey.round()), (Gaussian(96), grey), (Bernoulli(9), grey[:, :9]):
        assert _usual_adversarial(units, Batch(rows, labels)) == 0
