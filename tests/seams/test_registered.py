"""Families with parameters, couplings, stages, subclasses, and the slips that their authors make."""

import pytest
import torch
from enumeration import assert_follows, binary_states, table_of
from runs import assert_same_tensors, break_off, skip_the_report, tiny
from torch import nn

import dbn
from dbn.couplings import Coupling
from dbn.pipeline.tasks.rows import RowsStage
from dbn.report.blocks import Text
from dbn.samplers.persistent import Persistent
from dbn.units import Bernoulli

pytestmark = [pytest.mark.usefixtures("own_names"), pytest.mark.filterwarnings("ignore::dbn.DBNWarning")]
ROWS = binary_states(4)[[0, 3, 12, 15] * 50].float()


class Gapped(dbn.Units, nn.Module):
    """-1, 0 or 1, with a learned cost of being away from 0."""

    name, values = "gapped", (-1, 0, 1)

    def __init__(self, size):
        super().__init__(size)
        self.cost = nn.Parameter(torch.zeros(size))

    def energy(self, values):
        return self.cost * values.square()

    def _logits(self, field):
        return torch.stack([-field - self.cost, 0 * field, field - self.cost])

    def log_normalizer(self, field):
        return self._logits(field).logsumexp(0)

    def sample(self, field, generator):
        below = self._logits(field).softmax(0).cumsum(0)[:2]
        return (below < torch.rand(field.shape, generator=generator)).sum(0).to(field) - 1


class Circulant(Coupling):
    """Two layers of one size, in which every upper unit has the same weights, rotated."""

    name = "circulant"

    @classmethod
    def weight_shape(cls, lower, upper):
        return 1, lower

    def _written_out(self):
        return torch.stack([self.weight.flatten().roll(shift) for shift in range(self.shape[1])], 1)

    def up(self, lower, bias):
        return lower @ self._written_out() + bias

    def down(self, upper, bias):
        return upper @ self._written_out().T + bias


def test_a_family_learns_and_stores_its_own_parameters(generator, tmp_path):
    dbn.register(Gapped)
    rows = torch.multinomial(torch.tensor([0.05, 0.9, 0.05]), 6000, True, generator=generator).view(-1, 3) - 1
    rbm = dbn.RBM(3, 2, visible="gapped")
    dbn.fit(rbm, rows, epochs=40, learning_rate=0.05)
    assert (rbm.sample(4000, steps=10, generator=generator) == 0).float().mean() == pytest.approx(
        0.9, abs=0.02
    )
    rbm.save(tmp_path / "rbm.safetensors")
    assert torch.equal(dbn.RBM.load(tmp_path / "rbm.safetensors").free_energy(rows), rbm.free_energy(rows))


def test_a_coupling_needs_only_its_two_fields(generator, tmp_path):
    dbn.register(Circulant)
    rbm, rows = dbn.RBM(4, 4, _coupling="circulant"), binary_states(4)[[0, 15] * 100].float()
    dbn.fit(rbm, rows, epochs=40, learning_rate=0.05)
    dense = dbn.RBM.from_parameters(rbm.undirected().weight, rbm.visible_bias, rbm.hidden_bias)
    likelihood = table_of(dense).log_probability(rows).mean().item()
    assert likelihood > -2 and dbn.log_likelihood(rbm, rows).value == pytest.approx(likelihood, abs=1e-4)
    assert_follows(rbm.sample(2000, steps=60, method="tempering", generator=generator), table_of(dense))
    net = dbn.DBN.from_rbms([rbm, dbn.RBM(4, 3)])
    dbn.fit(net, rows, epochs=2)
    net.save(tmp_path / "net.safetensors")
    assert torch.equal(dbn.DBN.load(tmp_path / "net.safetensors").transform(rows), net.transform(rows))


def test_a_stage_is_one_class(tmp_path):
    @dbn.register
    class Shrink(RowsStage):
        name, needs_density = "shrink", True
        factor: float = 0.5

        def run(self, task, session):
            task.fitted.model.top.weight.mul_(self.factor)

        def report(self, task):
            yield "Shrinking", Text("The factor", f"It was {self.factor}.")

    plain = dbn.train(tiny("pretrain"), quiet=True).model.top.weight
    fitted = dbn.train(tiny("pretrain", {"shrink": {"factor": 0.25}}), out=tmp_path, quiet=True)
    assert torch.equal(fitted.model.top.weight, plain / 4)
    assert "It was 0.25." in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(dbn.DBNError, match="Did you mean factor"):
        dbn.train(tiny("pretrain", {"shrink": {"facter": 1}}))


def test_no_fused_kernel_stands_in_for_a_subclass():
    calls = {"step": 0, "sample": 0}

    @dbn.register
    class Counted(Persistent):
        name = "counted"

        def step(self, *arguments):
            calls["step"] += 1
            return super().step(*arguments)

    @dbn.register
    class Noted(Bernoulli):
        name = "noted"

        def sample(self, *arguments):
            calls["sample"] += 1
            return super().sample(*arguments)

    dbn.fit(dbn.RBM(4, 3), ROWS, method="counted", epochs=2, batch_size=20)
    rbm = dbn.RBM(4, 3, visible="noted")
    calls["sample"] = 0
    rbm.gibbs(ROWS, steps=7)
    assert calls == {"step": 20, "sample": 7}


def test_a_checkpoint_holds_all_of_a_samplers_state(tmp_path, monkeypatch):
    @dbn.register
    class Lengthening(dbn.Sampler):
        name = "lengthening"

        def init(self, model, visible, generator):
            return {"visible": visible, "calls": torch.zeros(())}

        def step(self, model, state, steps, generator):
            visible = model.gibbs(state["visible"], 1 + int(state["calls"]), generator)
            return {"visible": visible, "calls": state["calls"] + 1}

    skip_the_report(monkeypatch)
    config = tiny({"pretrain": {"epochs": 3, "method": "lengthening"}}, hidden=[5])
    dbn.train(config, out=tmp_path / "whole", quiet=True)
    break_off(config, tmp_path / "broken", updates=6)
    dbn.train(config, out=tmp_path / "broken", resume=True, quiet=True)
    assert_same_tensors(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (Bernoulli, {"name": "gaussian"}, "'gaussian' is registered already"),
        (Persistent, {"name": "exact"}, "'exact' is registered already"),
        (Bernoulli, {}, "needs a name of its own"),
        (dbn.Units, {"name": "mine"}, "must define log_normalizer and sample"),
        (object, {"name": "mine"}, "Only a subclass"),
    ],
)
def test_what_cannot_be_registered(base, members, message):
    with pytest.raises(dbn.DBNError, match=message):
        dbn.register(type("Mine", (base,), members | {"__module__": __name__}))


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (Bernoulli, {"sample": lambda _, field, __: field[:, :1]}, r"`sample`.*shape \(3, 1\)"),
        (Bernoulli, {"log_normalizer": lambda _, field: field.sum(-1)}, "`log_normalizer`.*shape"),
        (Bernoulli, {"values": (0, 1, 2)}, "does not agree with their `values`"),
        (dbn.Sampler, {"step": lambda _, __, state, *___: state["visible"]}, "must return a dict"),
        (dbn.Learner, {"losses": lambda self, *_: self.model.weight.sum()}, "one loss for each row"),
    ],
)
def test_a_slip_in_a_registered_class_is_named(base, members, message):
    dbn.register(type("Mine", (base,), members | {"name": "mine", "__module__": __name__}))
    units, method = ("mine", "auto") if base is Bernoulli else ("bernoulli", "mine")
    with pytest.raises(dbn.DBNError, match=message):
        dbn.fit(dbn.RBM(4, 3, hidden=units), ROWS, method=method, epochs=1)
