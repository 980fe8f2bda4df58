import pytest
import torch
from enumeration import (
    REAL_MODELS,
    SMALL_MODELS,
    assert_follows,
    binary_states,
    random_rbm,
    table_of,
    two_modes,
)

import dbn
from dbn.samplers.stacked import Stacked

MODELS = SMALL_MODELS | REAL_MODELS


@pytest.mark.parametrize(
    ("name", "label"), [("mixed rbm", None), ("gaussian rbm", None), ("deep dbm", None), ("labelled rbm", 1)]
)
def test_samples_match_enumeration(name, label, generator):
    model = MODELS[name](generator)
    samples = model.sample(2000, steps=20, method="stacked", label=label, generator=generator)
    assert_follows(samples, table_of(model, label))


def test_a_deep_stack_that_fits_badly_keeps_the_exact_marginal(generator, monkeypatch):
    monkeypatch.setattr("dbn.samplers.stacked._sizes", lambda model: [4, 3, 3, 2])
    rbm, sampler = random_rbm(5, 4, generator), Stacked()
    model, table = rbm.undirected(), table_of(rbm)
    state = sampler.init(model, torch.zeros(4000, 5), generator)
    for name in "weight0", "weight1", "weight2":
        state[name] = torch.randn(state[name].shape, generator=generator)
    state = sampler.step(model, state, 30, generator)
    assert 0.05 < state["swap_rate"] < 0.95
    assert_follows(state["visible"], table)


def test_it_weighs_modes_between_which_gibbs_is_stuck(generator):
    rbm, sampler = two_modes(8, 4), Stacked()
    start = torch.zeros(600, 8).index_fill(0, torch.arange(0, 600, 10), 1)
    assert rbm.gibbs(start, steps=100, generator=generator).mean() < 0.12
    model = rbm.undirected()
    state = sampler.step(model, sampler.init(model, start, generator), 100, generator)
    assert_follows(state["visible"], table_of(rbm))


def test_other_hidden_units_are_refused(generator):
    with pytest.raises(dbn.DBNError, match="bernoulli hidden"):
        MODELS["rbm with relu hidden"](generator).sample(2, method="stacked")


def test_modes_keep_their_weights_while_a_deep_stack_learns(generator):
    weight = 0.45 + 0.05 * torch.randn(12, 60, generator=generator)
    rbm, sampler = dbn.RBM.from_parameters(weight, 0.18 - weight.sum(1) / 2, -weight.sum(0) / 2), Stacked()
    model, states, shares = rbm.undirected(), binary_states(12).float(), []
    exact = (-model.free_energy(states)).softmax(0)[states.mean(1) > 0.5].sum()
    state = sampler.init(model, (torch.arange(200) % 2.0)[:, None].repeat(1, 12), generator)
    for _ in range(300):
        # It learns whenever the model seems to have moved.
        state = sampler.step(model, state | {"seen": state["seen"] + 1}, 1, generator)
        shares.append((state["visible"].mean(1) > 0.5).float().mean())
    blocks = torch.stack(shares[60:]).view(8, -1).mean(1)
    assert abs(blocks.mean() - exact) < 4 * blocks.std() / 8**0.5
