"""Families and samplers that leave things out, take options, or work in place."""

import math

import pandas as pd
import pytest
import torch
from enumeration import binary_states, random_rbm
from torch import nn
from updates import autograd_of

import dbn
from dbn.units import Bernoulli, build_units

pytestmark = pytest.mark.filterwarnings("ignore::dbn.DBNWarning")
ROWS = binary_states(4)[[0, 3, 12, 15] * 50].float()


class Unlisted(dbn.Units):
    name = "unlisted"

    def log_normalizer(self, field):
        return (1 + 2 * field.cosh()).log()

    def sample(self, field, generator):
        below = torch.stack([-field, 0 * field, field]).softmax(0).cumsum(0)[:2]
        return (below < torch.rand(field.shape, generator=generator)).sum(0).to(field) - 1


class Poisson(dbn.Units):
    def log_normalizer(self, field):
        return field.exp()

    def sample(self, field, generator):
        return torch.poisson(field.exp(), generator)


class Tall(Unlisted):
    name = "tall"

    def __init__(self, size, height):
        super().__init__(size)
        self.height = height

    def log_normalizer(self, field):
        return super().log_normalizer(self.height * field)

    def sample(self, field, generator):
        return self.height * super().sample(self.height * field, generator)


@pytest.fixture(autouse=True)
def registered(own_names):
    dbn.register(Unlisted)
    dbn.register(Tall)


def test_a_family_without_values_has_the_limits_of_its_mean():
    limits = [build_units(units).limits for units in (Unlisted(2), Poisson(2), Tall(2, 1.5))]
    assert limits == [(-1, 1), (0, math.inf), (-2, 2)]
    rbm = dbn.RBM(4, 3, visible="unlisted")
    for use in (dbn.fit, dbn.log_likelihood):
        with pytest.raises(dbn.DBNError, match="from -1 to 1"):
            use(rbm, 2 * ROWS)


def test_an_exact_gradient_asks_for_values():
    with pytest.raises(dbn.DBNError, match="define `values` for the unlisted units"):
        dbn.fit(dbn.RBM(4, 3, visible="unlisted", hidden="unlisted"), ROWS, method="exact")


def test_a_family_serves_one_column_and_takes_options_in_a_hidden_layer(tmp_path):
    table = pd.DataFrame({"vote": [-1, 0, 1, 1] * 10, "flag": [0, 1] * 20})
    hidden = [{"size": 3, "units": "tall", "height": 2}]
    estimator = dbn.DBNTransformer(hidden, columns={"vote": "unlisted"}, pretrain_epochs=1).fit(table)
    estimator.fitted_.save(tmp_path / "model.safetensors")
    fitted = dbn.load(tmp_path)
    assert set(fitted.sample(200, steps=2, seed=0)["vote"]) == {-1, 0, 1}
    assert fitted.model.top.hidden_units.spec() == dbn.stack(4, hidden)[0].hidden_units.spec() == hidden
    assert fitted.config["model"]["hidden"][0]["height"] == 2
    for kind, message in (("unlsted", "Did you mean unlisted"), ("multinomial", "should be one of")):
        with pytest.raises(dbn.DBNError, match=message):
            dbn.DBNTransformer(columns={"vote": kind}).fit(table)


@pytest.mark.parametrize(
    ("layer", "message"),
    [({"units": "tall"}, "missing.*'height'"), ({"unit": "spin"}, "Did you mean units")],
)
def test_a_missing_or_unknown_option_is_named(layer, message):
    with pytest.raises(dbn.DBNError, match=message):
        dbn.stack(4, [{"size": 3} | layer])


def test_a_family_that_is_a_module_first_is_told_the_order():
    with pytest.raises(dbn.DBNError, match=r"Mine\(dbn.Units, nn.Module\)"):
        type("Mine", (nn.Module, dbn.Units), {})


def test_an_instance_is_checked_and_is_not_saved_as_its_parent(tmp_path):
    class Mine(Bernoulli):
        pass

    with pytest.raises(dbn.DBNError, match="Mine needs a name of its own"):
        dbn.RBM(4, 3, hidden=Mine(3)).save(tmp_path / "rbm.safetensors")
    Mine.log_normalizer = lambda _, field: field.sum(-1)
    with pytest.raises(dbn.DBNError, match=r"`log_normalizer`.*shape"):
        dbn.RBM(4, 3, hidden=Mine(3))


def test_a_sampler_may_work_in_place_and_have_a_constructor(generator):
    @dbn.register
    class InPlace(dbn.Sampler):
        name, is_persistent = "in_place", False

        def __init__(self, sweeps=20):
            self.sweeps = sweeps

        def step(self, model, state, steps, generator):
            state["visible"].copy_(model.gibbs(state["visible"], self.sweeps, generator))
            return state

    def loss(model):
        return model.free_energy(ROWS).mean() + (-model.free_energy(binary_states(4))).logsumexp(0)

    rbm = random_rbm(4, 3, generator, 0.5)
    rows = ROWS.repeat(20, 1).to(rbm.weight)
    dbn.learner(rbm, method="in_place").loss(rows, generator=generator).backward()
    assert (rows == ROWS.repeat(20, 1)).all()
    for name, gradient in autograd_of(rbm, loss).items():
        assert (rbm.get_parameter(name).grad - gradient).abs().max() < 4 * 0.5 / math.sqrt(4000)
    assert rbm.sample(2, steps=2, method="in_place", temperatures=3).shape == (2, 4)
    InPlace.__init__ = lambda self, sweeps: None
    with pytest.raises(dbn.DBNError, match=r"'sweeps'.*default"):
        dbn.learner(rbm, method="in_place")
