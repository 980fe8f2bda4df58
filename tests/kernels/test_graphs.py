"""Captured work must equal the same work done plainly. Without a GPU, a recording stands in for a graph."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from updates import contrastive

from dbn import kernels
from dbn.data.batches import Batch
from dbn.kernels import WeightMatrix, graphs
from dbn.models import RBM
from dbn.training.learners.base import LayerRole
from dbn.training.optimizer import Optimizer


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
        monkeypatch.delenv("DBN_CUDA_GRAPHS", raising=False)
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


@pytest.mark.parametrize("adam", [True, False])
@pytest.mark.parametrize(
    ("method", "settings"),
    [("pcd", {"gibbs_steps": [1, 2]}), ("cd", {"centered": False}), ("grey", {"sparsity_target": 0.1})],
)
def test_updates(both_ways, method, settings, adam):
    def work(generator):
        rbm = RBM(7, 4, generator=generator).to(generator.device)
        optimizer = Optimizer(rbm, adam=adam, momentum=0.9, decay=0.01)
        role = LayerRole(is_grey=method == "grey", batch_size=9)
        objective = contrastive(rbm, "pcd" if method == "pcd" else "cd", role, **settings)
        for update in range(24):
            optimizer.prepare(0.05 / (update + 1), update + 1)
            batch = random(generator, 5 + update % 2, 7).sigmoid()
            objective.progress = update / 24
            states = objective.step(Batch(batch), optimizer, generator)
        return rbm.state_dict(), optimizer.moments, objective.state, objective.chains, states

    both_ways(work)
