import math
from itertools import pairwise

import pytest
import torch
from enumeration import binary_states, dbm_joint, dbm_table, random_dbm, random_rbm, rbm_table
from planted import PLANTED, draw_rows
from updates import assert_same_gradient, autograd_of, step_taken

from dbn import DBM, RBM
from dbn.data import Rows
from dbn.data.batches import Batch, Examples, TrainingData
from dbn.training.generative.greedy import PretrainSettings, pretrain
from dbn.training.generative.joint import (
    JointSettings,
    JointTraining,
    compose,
    grow,
    start_at_marginals,
    train_jointly,
)
from dbn.training.learners.base import LayerRole
from dbn.training.session import Session

CHAINS = 40_000


@pytest.fixture
def rows(generator):
    return draw_rows(PLANTED["binary"](generator), 1000, generator)


@pytest.mark.parametrize("sizes", [[4, 3, 2], [3, 2, 3, 2]])
def test_the_update_is_the_gradient_of_the_bound(sizes, kernel_path, generator):
    dbm, data = random_dbm(sizes, generator, 0.7), torch.rand(8, sizes[0], generator=generator).round()
    means, states = dbm.mean_field(data), binary_states(sum(sizes)).split(sizes, 1)
    settings = JointSettings(centered=False, tolerance=1e-5, max_iterations=200, chains=CHAINS)

    def bound(model):
        return -model.energy(data, means).mean() - (-model.energy(states[0], states[1:])).logsumexp(0)

    def step(model, optimizer):
        JointTraining(model, settings, LayerRole()).step(Batch(data), optimizer, generator)

    assert_same_gradient(step_taken(dbm, step), autograd_of(dbm, bound), 5 * 0.5 / math.sqrt(CHAINS))


def test_a_composed_layer_hears_the_average_of_its_two_doubled_rbms(generator):
    sizes = [3, 2, 3, 2]
    rbms = [random_rbm(*sizes[k : k + 2], generator) for k in range(3)]
    dbm = DBM(3, sizes[1:])
    compose(dbm, rbms)
    joint = dbm_joint(dbm)
    state = joint.states[700]
    layers = state.float()[None].split(sizes, 1)
    up = [layers[k] @ rbm.weight + rbm.hidden_bias for k, rbm in enumerate(rbms)]
    down = [layers[k + 1] @ rbm.weight.T + rbm.visible_bias for k, rbm in enumerate(rbms)]
    fields = [down[0], (2 * up[0] + 2 * down[1]) / 2, (2 * up[1] + 2 * down[2]) / 2, up[2]]
    for span, field in zip(torch.arange(10).split(sizes), fields, strict=True):
        exact = joint.given(state.index_fill(0, span, math.nan)).mean[span]
        assert torch.allclose(field[0].sigmoid().double(), exact, atol=1e-5)


@pytest.mark.parametrize("hidden", [[4], [4, 3], [4, 3, 2]])
def test_a_grown_dbm_starts_as_nearly_the_density_of_its_rbm(hidden, generator):
    rbm, dbm = random_rbm(6, 4, generator), DBM(6, hidden, generator=generator)
    grow(dbm, rbm, Examples(Rows.of(rbm_table(rbm).draw(1000, generator).float())))
    # Without the shift of the first hidden biases, the gap is of first order in the new weights.
    assert (dbm_table(dbm).mass / rbm_table(rbm).mass).log().abs().max() < 0.005


@pytest.mark.parametrize("hidden", [[4, 3], [4, 3, 3]])
@pytest.mark.parametrize("pretrained", [True, False])
def test_joint_training_raises_the_exact_likelihood(hidden, pretrained, rows, kernel_path, generator):
    data, dbm = TrainingData(Examples(Rows.of(rows))), DBM(6, hidden, generator=generator)
    start_at_marginals(dbm, data.train)
    independent = dbm_table(dbm).log_probability(rows).mean()
    if pretrained:
        rbms = [RBM(*pair, generator=generator) for pair in zip([6, *hidden], hidden, strict=False)]
        pretrain(rbms, data, PretrainSettings(epochs=10), Session(), for_dbm=True)
        compose(dbm, rbms)
    before = dbm_table(dbm).log_probability(rows).mean()
    train_jointly(dbm, data, JointSettings(epochs=20, learning_rate=0.03), Session())
    assert dbm_table(dbm).log_probability(rows).mean() > max(before, independent + 0.1)


@pytest.mark.parametrize(
    ("sizes", "classes", "gaps"),
    [([4, 3, 2], 0, 0), ([4, 3, 2], 0, 3), ([3, 2, 3, 2], 0, 0), ([3, 3, 2], 2, 0)],
)
def test_clamped_sweeps_give_the_gradient_of_the_likelihood_itself(sizes, classes, gaps, generator):
    dbm, row = random_dbm(sizes, generator, classes=classes), torch.tensor([[1.0, 0, 1, 1]])[:, : sizes[0]]
    row[:, :gaps] = math.nan
    label = torch.tensor([[0.0, 1]]) if classes else None
    joint, widths = dbm_joint(dbm), [*sizes, classes][: len(dbm.biases)]
    seen = torch.cat([row, torch.full((1, sum(sizes[1:])), math.nan), *[label] * bool(classes)], 1)[0]
    settings = JointSettings(centered=False, clamped_steps=15, chains=CHAINS)

    def step(model, optimizer):
        batch = Batch(
            row.repeat(CHAINS, 1), None if label is None else label.repeat(CHAINS, 1), has_gaps=gaps > 0
        )
        JointTraining(model, settings, LayerRole()).step(batch, optimizer, generator)

    def products(table):
        layers = table.states.split(widths, 1)
        return [(lower.T * table.mass) @ upper for lower, upper in pairwise(layers)]

    taken = step_taken(dbm, step)
    for layer, (data, model) in enumerate(zip(products(joint.given(seen)), products(joint), strict=True)):
        assert (taken[f"weights.{layer}"] - (data - model)).abs().max() < 5 * 0.7 / math.sqrt(CHAINS)
