"""Backpropagation whose large layers run on the same kernels as the RBMs."""

from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn import kernels
from dbn.couplings import Dense
from dbn.data.batches import Batch
from dbn.training.objective import Objective
from dbn.training.optimizer import Optimizer

_Lessons = list[tuple[Dense, kernels.Outer]]


class _Product(torch.autograd.Function):
    """The weight's gradient goes into `lessons` as two factors, for the coupling to fuse with its update."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, bias: Tensor, coupling: Dense, lessons: _Lessons) -> Tensor:
        ctx.coupling, ctx.lessons, ctx.inputs = coupling, lessons, inputs.detach().contiguous()
        return coupling.down(ctx.inputs, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradient = gradient.contiguous()
        if ctx.coupling.weight.requires_grad:
            ctx.lessons.append((ctx.coupling, kernels.Outer(gradient, ctx.inputs, 1.0)))
        return ctx.coupling.up(gradient) if ctx.needs_input_grad[0] else None, gradient.sum(0), None, None


class NetworkObjective(Objective):
    """A loss that applies each Linear layer once, by `product`. Only layers that can round gain by it."""

    def __init__(self, model: nn.Module, *, may_round: bool) -> None:
        super().__init__(model)
        self._couplings: dict[nn.Linear, Dense] = {}
        self._lessons: _Lessons = []
        for layer in model.modules():
            if may_round and isinstance(layer, nn.Linear):
                coupling = Dense(layer.weight)
                coupling.allow_rounding()
                if coupling.is_rounded:
                    self._couplings[layer] = coupling

    def product(self, layer: nn.Linear, inputs: Tensor) -> Tensor:
        if layer not in self._couplings:
            return layer(inputs)
        return _Product.apply(inputs, layer.bias, self._couplings[layer], self._lessons)

    def step(self, batch: Batch, optimizer: Optimizer, generator: Generator) -> None:
        super().step(batch, optimizer, generator)
        for coupling, term in self._lessons:
            optimizer.ascend_coupling(coupling, [term])
        self._lessons.clear()

    def figures(self, batch: Batch) -> dict[str, Tensor]:
        """What the learning curve shows, for each row."""
        return {}

    def measure(self, samples: dict[str, Batch]) -> dict[str, float]:
        return {
            f"{split}_{name}": batch.mean(values).item()
            for split, batch in samples.items()
            for name, values in self.figures(batch).items()
        }
