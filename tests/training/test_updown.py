import math

import pytest
import torch
from enumeration import binary_states, dbn_table, random_dbn, randomized, rbm_table
from updates import assert_same_gradient, autograd_of, step_taken

from dbn.data import Rows
from dbn.data.batches import Batch, Examples, TrainingData
from dbn.training.generative.updown import UpDown, UpDownSettings, up_down
from dbn.training.learners.base import LayerRole
from dbn.training.session import Session

ROWS = 60_000


def log_given(inputs, weight, bias, outputs):
    """log p(each output | each input), as (inputs, outputs)."""
    field = inputs @ weight + bias
    return field @ outputs.T - field.exp().log1p().sum(1, keepdim=True)


def test_the_expected_update_matches_enumeration(kernel_path, generator):
    net = randomized(random_dbn([3, 2, 3, 2], generator), generator, 0.8)
    assert not net.directed[0].is_tied
    row, states = torch.tensor([1.0, 0, 1]), [binary_states(size) for size in (3, 2, 3)]
    dreamed_top = rbm_table(net.top).mass

    def wake_sleep(model):
        ups, downs = [], []
        for layer, lower, upper in zip(model.directed, states, states[1:], strict=False):
            ups.append(log_given(lower, layer.recognition_weight, layer.recognition_bias, upper))
            downs.append(log_given(upper, layer.generative_weight, layer.generative_bias, lower))
        total, awake, asleep = 0, (states[0] == row).all(1).double(), dreamed_top
        for up, down in zip(ups, downs, strict=True):
            joint = awake[:, None] * up.detach().exp()
            total, awake = total + (joint * down.T).sum(), joint.sum(0)
        for up, down in zip(ups[::-1], downs[::-1], strict=True):
            joint = asleep[:, None] * down.detach().exp()
            total, asleep = total + (joint * up.T).sum(), joint.sum(0)
        return total + awake @ (-model.top.free_energy(states[2])).log_softmax(0)

    def step(model, optimizer):
        settings = UpDownSettings(method="cd", centered=False, gibbs_steps=30)
        UpDown(model, settings, LayerRole()).step(Batch(row.repeat(ROWS, 1)), optimizer, generator)

    expected = autograd_of(net, wake_sleep)
    assert len(expected) == 11
    assert_same_gradient(step_taken(net, step), expected, 5 / math.sqrt(ROWS))


@pytest.mark.parametrize("method", ["cd", "pcd"])
@pytest.mark.parametrize("classes", [0, 2])
def test_up_down_unties_the_weights_and_raises_the_exact_likelihood(method, classes, kernel_path, generator):
    rows = dbn_table(random_dbn([6, 3, 3], generator, 2.0)).draw(1000, generator).float()
    net = random_dbn([6, 4, 4], generator, 0.5, classes=classes)
    labels = torch.eye(2)[rows[:, 0].long()] if classes else None
    before = dbn_table(net).log_probability(rows).mean()
    settings = UpDownSettings(epochs=15, method=method, learning_rate=0.05, gibbs_steps=[1, 3])
    up_down(net, TrainingData(Examples(Rows.of(rows), labels)), settings, Session())
    assert dbn_table(net).log_probability(rows).mean() > before + 0.5
    assert not net.directed[0].is_tied


@pytest.mark.parametrize("method", ["cd", "pcd"])
@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
def test_the_discriminative_weight_adds_the_gradient_of_the_known_labels(
    method, visible, kernel_path, generator
):
    net = random_dbn([5, 4], generator, classes=3, visible=visible)
    rows, labels = torch.rand(8, 5, generator=generator).round(), torch.eye(3)[torch.arange(8) % 3]
    labels[6:] = math.nan

    def update(weight):
        def step(model, optimizer):
            settings = UpDownSettings(method=method, centered=False, discriminative_weight=weight)
            batch, noise = Batch(rows, labels, has_unlabelled=True), torch.Generator().manual_seed(1)
            UpDown(model, settings, LayerRole(3)).step(batch, optimizer, noise)

        return step_taken(net, step)

    def known_labels(model):
        each = [torch.cat([rows[:6], label.expand(6, 3)], 1).double() for label in torch.eye(3)]
        scores = torch.stack([-model.top.free_energy(row) for row in each], 1)
        return 7 * (scores.log_softmax(1) * labels[:6]).sum() / 8

    plain, expected = update(0.0), autograd_of(net, known_labels)
    added = {name: change - plain[name] for name, change in update(7.0).items()}
    expected.pop("top.visible.log_scale", None)
    assert len(expected) == 3
    assert_same_gradient(added, expected, 1e-4)
