import copy
from functools import partial

import pytest
import torch
from updates import contrastive

from dbn import kernels, register
from dbn.data.batches import Batch
from dbn.kernels import ContrastiveStep, Rule, WeightMatrix
from dbn.models import RBM
from dbn.samplers.persistent import Persistent
from dbn.training.learners.base import LayerRole
from dbn.training.optimizer import Optimizer
from dbn.units import Bernoulli, Categorical, join

VARIANTS = {
    "pcd": {"chains": 10},
    "pcd, more chains than rows": {"chains": 23, "gibbs_steps": 3},
    "pcd, labels": {"chains": 10, "labels": True},
    "cd": {},
    "cd, a schedule": {"gibbs_steps": [1, 4]},
    "cd, grey": {"grey": True},
    "cd, grey, longer": {"grey": True, "gibbs_steps": 3},
    "uncentered, momentum": {"chains": 10, "centered": False, "adam": False},
    "sparse": {"sparsity_target": 0.1, "sparsity_cost": 0.5},
}


def trained(monkeypatch, shape, *, fused, restarts=False, updates=6, **variant):
    """Everything that a few updates leave behind, and how many of them were fused."""
    labels, grey = variant.pop("labels", False), variant.pop("grey", False)
    adam, generator = variant.pop("adam", True), torch.Generator().manual_seed(0)
    units = join([Bernoulli(shape[0] - 3), Categorical(3) if labels else Bernoulli(3)])
    rbm = RBM(*shape, visible=units, generator=generator)
    method = variant.pop("method", "pcd" if "chains" in variant else "cd")
    new_objective = partial(contrastive, rbm, method, LayerRole(is_grey=grey), **variant)
    objective, results, call = new_objective(), [], ContrastiveStep.__call__
    objective.may_fuse &= fused
    optimizer = Optimizer(rbm, adam=adam, momentum=0.9, decay=0.01)
    with monkeypatch.context() as patch, torch.no_grad():
        patch.setattr(ContrastiveStep, "__call__", lambda *given: results.append(call(*given)) or results[-1])
        for update in range(updates):
            field = torch.randn(10 + update % 2, shape[0], generator=generator) - 2
            batch = units.mean(field) if grey else units.sample(field, generator)
            if restarts:
                kept, objective = copy.deepcopy((objective.state, objective.chains)), new_objective()
                objective.state, objective.chains = kept
            optimizer.prepare(0.003, update + 1)
            objective.progress = update / updates
            states = objective.step(Batch(batch), optimizer, generator)
    tensors = rbm.state_dict() | optimizer.moments | objective.state | objective.chains | {"last": states}
    return tensors | {"random": generator.get_state()}, sum(result is not None for result in results)


def assert_same(ours, theirs, tolerance=0.0):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("shape", [(7, 5), (64, 32), (130, 70)])
@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_the_fused_update_is_the_separate_one(monkeypatch, shape, variant):
    ours, count = trained(monkeypatch, shape, fused=True, **variant)
    theirs, none = trained(monkeypatch, shape, fused=False, **variant)
    assert (count, none) == (5, 0)
    assert_same(ours, theirs, 2e-5)


@pytest.mark.parametrize("shape", [(64, 32), (330, 200)])
@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_a_restart_or_more_threads_change_no_bit(monkeypatch, set_threads, shape, variant):
    expected, _ = trained(monkeypatch, shape, fused=True, **variant)
    set_threads(3)
    monkeypatch.setattr("dbn.kernels.compiled.primitives.launch._PARALLEL_WORK", 0)
    assert_same(trained(monkeypatch, shape, fused=True, restarts=True, **variant)[0], expected)


def test_the_torch_path_is_never_fused(monkeypatch):
    with kernels.use("torch"):
        assert trained(monkeypatch, (7, 5), fused=True)[1] == 0


def test_a_subclass_of_a_sampler_is_never_fused(monkeypatch, own_names):
    calls = []

    @register
    class Counted(Persistent):
        name = "counted"

        def step(self, *given):
            calls.append(1)
            return super().step(*given)

    assert trained(monkeypatch, (7, 5), fused=True, method="counted")[1] == 0
    assert len(calls) == 6


@pytest.mark.parametrize(
    "fault",
    [
        {"chains": (torch.zeros(4, 6), torch.zeros(5, 3))},
        {"chains": (torch.zeros(4, 6), torch.zeros(3, 4).T)},
        {"offsets": (torch.zeros(6), torch.zeros(2))},
        {"biases": (torch.zeros(6), torch.zeros(3).double())},
        {"moments": [[torch.zeros(6, 3)], [torch.zeros(6)], []]},
        {"groups": ((0, 2),), "ends_on_means": True},
        {"batch": torch.ones(4, 5)},
    ],
)
def test_what_does_not_fit_is_left_to_the_separate_kernels(fault, generator):
    def run(batch=None, **changes):
        weight = torch.zeros(6, 3)
        parts = {"biases": (torch.zeros(6), torch.zeros(3))}
        parts["moments"] = [[torch.zeros(6, 3)], [torch.zeros(6)], [torch.zeros(3)]]
        step, rule = ContrastiveStep(WeightMatrix(weight), **parts | changes), Rule(False, 0.1, 0.9, 0, 1)
        states = step(torch.ones(4, 6) if batch is None else batch, 1, rule, generator)
        return states is not None, bool(weight.any())

    assert run() == (True, True)
    assert run(**fault) == (False, False)
