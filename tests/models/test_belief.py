import math

import pytest
import torch
from enumeration import (
    REAL_MODELS,
    SMALL_MODELS,
    assert_follows,
    binary_states,
    dbn_table,
    random_dbn,
    rbm_table,
)
from torch import nn

from dbn.errors import DBNError
from dbn.models import DBN, RBM

NETS = {name: build for name, build in (SMALL_MODELS | REAL_MODELS).items() if "dbn" in name}
NETS["gaussian middle"] = lambda g: random_dbn([4, 1, 2], g, 0.7, middle="gaussian")


@pytest.mark.parametrize("name", NETS)
def test_samples_match_the_enumerated_distribution(name, generator, kernel_path):
    net = NETS[name](generator)
    assert_follows(net.sample(4000, steps=30, generator=generator), dbn_table(net))


@pytest.mark.parametrize("sizes", [[4, 3], [4, 3, 3]])
def test_samples_given_a_label(sizes, generator, kernel_path):
    net = random_dbn(sizes, generator, classes=3)
    assert_follows(net.sample(4000, steps=30, label=1, generator=generator), dbn_table(net, 1))


def test_sampling_uses_only_the_generative_weights(generator):
    net = random_dbn([4, 3, 3], generator)
    expected = dbn_table(net)
    net.layers[0].recognition_weight.data.zero_()
    assert not net.layers[0].is_tied
    assert_follows(net.sample(4000, steps=30, generator=generator), expected)


def test_label_probabilities_match_enumeration(generator):
    net = random_dbn([4, 3], generator, classes=3).double()
    expected = rbm_table(net.top).log_mass.view(16, 3).softmax(1)
    torch.testing.assert_close(net.predict_proba(binary_states(4)), expected)


@pytest.mark.parametrize("name", NETS)
def test_plain_layers_compute_the_same_features(name, generator):
    net = NETS[name](generator)
    rows = net.sample(10, steps=2, generator=generator)
    torch.testing.assert_close(net.to_sequential()(rows), net.transform(rows), atol=1e-5, rtol=0)


def test_copy_to_fills_a_users_module(generator):
    net, rows = random_dbn([4, 3, 2], generator), binary_states(4).float()
    module = nn.Sequential(nn.Linear(4, 3), nn.Sigmoid(), nn.Linear(3, 2), nn.Sigmoid(), nn.Linear(2, 1))
    net.copy_to(module)
    torch.testing.assert_close(module[:4](rows), net.transform(rows))


def test_a_missing_value_is_not_read_as_zero(generator):
    net = random_dbn([4, 3, 2], generator)
    filled = net.fill(torch.tensor([[1, math.nan, 0, 1]]))
    assert 0 < filled[0, 1] < 1
    torch.testing.assert_close(net.transform([[1, math.nan, 0, 1]]), net.transform(filled))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DBN.from_rbms([]), "at least one"),
        (lambda: DBN.from_rbms([RBM(4, 3), RBM(2, 2)]), "must be the same"),
        (lambda: DBN.from_rbms([RBM(4, 3)]).sample(1, label=0), "no label units"),
        (lambda: DBN.from_rbms([RBM(4, 3)]).sample(10**10), "limit"),
        (lambda: DBN.from_rbms([RBM(4, 3)]).transform(torch.ones(1, 4), layer=2), "no hidden layer 2"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(DBNError, match=message):
        call()
