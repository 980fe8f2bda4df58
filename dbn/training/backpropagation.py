"""Backpropagation whose large layers run on the same kernels as the RBMs."""

from typing import Any

import torch
from torch import Generator, Tensor, nn

from dbn import kernels
from dbn.training.objective import LossObjective
from dbn.training.optimizer import Optimizer

_Lessons = list[tuple[kernels.Link, kernels.Outer]]


class _Product(torch.autograd.Function):
    """The weight's gradient goes into `lessons` as two factors, for the link to fuse with its update."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, bias: Tensor, link: kernels.Link, lessons: _Lessons) -> Tensor:
        ctx.link, ctx.lessons, ctx.inputs = link, lessons, inputs.detach().contiguous()
        return link.down(ctx.inputs, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradient = gradient.contiguous()
        if ctx.link.weight.requires_grad:
            ctx.lessons.append((ctx.link, kernels.Outer(gradient, ctx.inputs, 1.0)))
        return ctx.link.up(gradient) if ctx.needs_input_grad[0] else None, gradient.sum(0), None, None


class NetworkObjective(LossObjective):
    """A loss that applies each Linear layer once, by `product`. Only layers that can round gain by it."""

    def __init__(self, model: nn.Module, *, may_round: bool) -> None:
        super().__init__(model)
        self._links: dict[nn.Linear, kernels.Link] = {}
        self._lessons: _Lessons = []
        for layer in model.modules():
            if may_round and isinstance(layer, nn.Linear):
                link = kernels.Link(layer.weight)
                link.allow_rounding()
                if link.is_rounded:
                    self._links[layer] = link

    def refresh(self) -> None:
        for link in self._links.values():
            link.refresh()

    def product(self, layer: nn.Linear, inputs: Tensor) -> Tensor:
        if layer not in self._links:
            return layer(inputs)
        return _Product.apply(inputs, layer.bias, self._links[layer], self._lessons)

    def step(self, batch: Tensor, optimizer: Optimizer, progress: float, generator: Generator) -> None:
        super().step(batch, optimizer, progress, generator)
        for link, term in self._lessons:
            optimizer.ascend_link(link, [term])
        self._lessons.clear()
