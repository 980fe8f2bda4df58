"""Gradient ascent by Adam or with momentum, averaged over processes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dbn import kernels
from dbn.couplings import Coupling
from dbn.couplings.base import Pair
from dbn.errors import DBNError
from dbn.ranks import ALONE, Ranks


class L1Decay(NamedTuple):
    """The penalty plain · Σ|w| + motif / 2 · Σ over upper units of (Σ|w|)² / the number of lower units."""

    plain: float = 0.0
    motif: float = 0.0

    def strengths(self, weight: Tensor) -> Tensor | float:
        """What multiplies the sign of each weight in the gradient."""
        return weight.abs().mean(0).mul_(self.motif).add_(self.plain) if self.motif else self.plain


NO_L1 = L1Decay()


class Optimizer:
    """Weight decay acts on matrices, never on biases. All state is in `moments`."""

    def __init__(
        self, model: nn.Module, *, adam: bool, momentum: float, decay: float, ranks: Ranks = ALONE
    ) -> None:
        self.ranks = ranks
        self.moments: dict[str, Tensor] = {}
        self._own: dict[int, tuple[Tensor, ...]] = {}
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                own = tuple(torch.zeros_like(parameter) for _ in range(1 + adam))
                self._own[id(parameter)] = own
                self.moments |= {f"{name}.{order}": moment for order, moment in enumerate(own, 1)}
        self._settings = adam, momentum, decay
        self.prepare(0.0, 1)

    def prepare(self, rate: float, step: int) -> None:
        """Set the rate of update number `step`, counted from 1."""
        adam, momentum, decay = self._settings
        self.weight_rule = kernels.Rule(adam, rate, momentum, decay, step)

    @property
    def bias_rule(self) -> kernels.Rule:
        return self.weight_rule._replace(decay=0.0)

    def moments_of(self, parameter: Tensor) -> tuple[Tensor, ...]:
        if id(parameter) not in self._own:
            raise DBNError("This method trains every weight and bias, so none may have requires_grad=False.")
        return self._own[id(parameter)]

    def ascend(self, parameter: Tensor, gradient: Tensor, *, is_averaged: bool = False) -> None:
        gradient = gradient if is_averaged else self.ranks.average(gradient)
        rule = self.weight_rule if parameter.ndim > 1 else self.bias_rule
        kernels.ascend(parameter, gradient, self.moments_of(parameter), rule)

    def ascend_rows(self, parameter: Tensor, rows: Tensor, gradient: Tensor) -> None:
        """Update the given rows with no decay, and leave the others and their moments as they are."""
        wholes = parameter, *self.moments_of(parameter)
        parts = [whole.index_select(0, rows) for whole in wholes]
        kernels.ascend(parts[0], gradient, parts[1:], self.bias_rule)
        for whole, part in zip(wholes, parts, strict=True):
            whole.index_copy_(0, rows, part)

    def ascend_graph(self, gain: Tensor, parameters: Iterable[Tensor]) -> None:
        """Ascend the gradient that autograd gives, in those parameters that have one."""
        free = [parameter for parameter in parameters if parameter.requires_grad]
        for parameter, gradient in zip(free, torch.autograd.grad(gain, free, allow_unused=True), strict=True):
            if gradient is not None:
                self.ascend(parameter, gradient)

    def ascend_coupling(
        self,
        coupling: Coupling,
        terms: Sequence[kernels.Outer],
        offsets: Pair | None = None,
        l1: L1Decay = NO_L1,
    ) -> Pair | None:
        gradient: Any = terms
        if any(l1) or self.ranks.size > 1:
            gradient = self.ranks.average(coupling.gradient(terms))
        if any(l1):
            gradient.sub_(coupling.weight.sign().mul_(l1.strengths(coupling.weight)))
        return coupling.ascend(gradient, self.moments_of(coupling.weight), self.weight_rule, offsets)
