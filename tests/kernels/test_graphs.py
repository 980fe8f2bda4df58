"""Captured work must equal the same work done plainly. Without a GPU, a recording stands in for a graph."""

from contextlib import nullcontext
from unittest.mock import Mock

import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import dbn
from dbn import kernels
from dbn.kernels import WeightMatrix, graphs


class Recording(TorchDispatchMode):
    """Like a CUDA graph, it repeats the same operations on the same memory with the same Python numbers."""

    def __init__(self):
        super().__init__()
        self.operations, self.generators = [], []

    def register_generator_state(self, generator):
        self.generators.append(generator._cdata)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert operation.overloadpacket is not torch.ops.aten._local_scalar_dense
        assert "generator" not in kwargs or kwargs["generator"]._cdata in self.generators
        is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
        if is_view or operation.overloadpacket is torch.ops.aten.promote_types:
            return operation(*args, **kwargs)
        # Capturing runs nothing, so it must change neither a tensor nor the generator.
        if operation._schema.is_mutable:
            result = kwargs.get("out", args[0])
        else:
            result = operation(
                *args, **{key: torch.Generator() if key == "generator" else v for key, v in kwargs.items()}
            )
        self.operations.append(
            (operation, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs, result)))
        )
        return result

    def replay(self):
        for operation, args, kwargs, result in self.operations:
            for kept, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                kept.copy_(new)


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def both_ways(request, monkeypatch):
    """Runs `work(generator)` without graphs and with them, and compares the results."""
    device, captures = request.param, []
    capture = graphs.Replayed._capture
    monkeypatch.setattr(graphs.Replayed, "_capture", lambda *given: captures.append(capture(*given)))
    if device == "cpu":
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
        stand_ins = {"CUDAGraph": Recording, "graph": lambda graph, **_: graph}
        stand_ins |= {
            "Stream": lambda _: Mock(),
            "current_stream": Mock,
            "stream": nullcontext,
            "device": nullcontext,
        }
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)

    def compare(work):
        monkeypatch.setenv("DBN_CUDA_GRAPHS", "0")
        with kernels.use("torch"), torch.no_grad():
            expected = work(torch.Generator(device).manual_seed(0))
            assert not captures
            monkeypatch.setenv("DBN_CUDA_GRAPHS", "1")
            torch.testing.assert_close(work(torch.Generator(device).manual_seed(0)), expected, equal_nan=True)
        assert captures

    return compare


def random(generator, *shape):
    return torch.randn(shape, generator=generator, device=generator.device)


def test_sweeps_and_annealing(both_ways):
    def work(generator):
        matrix, biases = WeightMatrix(random(generator, 7, 4)), (random(generator, 7), random(generator, 4))
        start, groups = kernels.bernoulli(random(generator, 5, 4), generator), ((2, 3),)
        swept = kernels.gibbs(matrix, *biases, start, 60, generator, groups=groups)
        betas = torch.linspace(0, 1, 60, dtype=torch.float64) ** 2
        return (
            start,
            swept,
            kernels.anneal(matrix, *biases, biases[0] / 2, swept[0], betas, generator, groups=groups),
        )

    both_ways(work)


ROWS = torch.rand(45, 7, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(45) % 3
UPDATES = {
    "pcd": ("rbm", {"method": "pcd", "gibbs_steps": [1, 2]}),
    "long chains": ("rbm", {"method": "pcd", "gibbs_steps": graphs.FEWEST_SWEEPS, "epochs": 2}),
    "weighted cd": ("rbm", {"method": "cd", "centered": False, "sample_weight": LABELS + 1}),
    "momentum": ("rbm", {"method": "cd", "sparsity_target": 0.1, "optimizer": "momentum"}),
    "up-down": ("dbn", {"labels": LABELS, "gibbs_steps": [1, 2], "discriminative_weight": 1}),
    "contrastive up-down": ("dbn", {"labels": LABELS, "method": "cd"}),
    "boltzmann machine": ("dbm", {"labels": LABELS}),
}


@pytest.mark.parametrize(("kind", "settings"), UPDATES.values(), ids=UPDATES)
def test_updates(both_ways, kind, settings):
    def work(generator):
        model = {
            "rbm": lambda: dbn.RBM(7, 4),
            "dbn": lambda: dbn.DBN.from_rbms(dbn.stack(7, [5, 4], classes=3)),
            "dbm": lambda: dbn.DBM(7, [5, 4], classes=3),
        }[kind]().to(generator.device)
        dbn.fit(model, ROWS, **{"epochs": 6, "batch_size": 8} | settings)
        return model.state_dict()

    both_ways(work)


@pytest.mark.filterwarnings("ignore::dbn.errors.DBNWarning")
@pytest.mark.parametrize("target", [LABELS, ROWS[:, 0] * 5], ids=["classes", "quantity"])
def test_fine_tuning(both_ways, target):
    def work(generator):
        rows = pd.DataFrame(ROWS.round().numpy()).add_prefix("x").assign(y=target.numpy())
        noise = {"dropout": 0.2, "input_dropout": 0.1, "adversarial": 0.1}
        stages = [{"pretrain": {"epochs": 1}}, {"finetune": {"epochs": 4, "batch_size": 8} | noise}]
        config = {"data": {"train": rows, "target": "y"}, "model": {"hidden": [5]}, "stages": stages}
        return dbn.train(config | {"device": generator.device.type}, quiet=True).network.state_dict()

    both_ways(work)


def test_a_callback_may_give_a_parameter_other_memory(both_ways):
    def halve(rbm, record):
        rbm.weight.data = rbm.weight.data / 2

    def work(generator):
        rbm = dbn.RBM(7, 4).to(generator.device)
        dbn.fit(rbm, ROWS, epochs=3, batch_size=5, callbacks=[halve])
        return rbm.state_dict()

    both_ways(work)
