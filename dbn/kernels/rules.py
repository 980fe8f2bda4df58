"""Update rules, and gradients that are sums of outer products."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from dbn.kernels.reference import product
from dbn.kernels.selection import can_compile, compiled

NEGLIGIBLE = 1e-30
"""Moments below this become zero, before they decay into denormal numbers, which are slow on a CPU."""


class Rule(NamedTuple):
    """One step of gradient ascent, by Adam or with momentum, on gradient − decay · parameter.

    `step` counts from 1. Momentum keeps one moment per parameter and Adam keeps two.
    """

    adam: bool
    rate: float
    momentum: float
    decay: float
    step: int
    second_momentum: float = 0.999
    epsilon: float = 1e-8
    held_scales: tuple[Tensor, Tensor] | None = None
    """`scales` as tensors, which a CUDA graph reads anew at each replay."""

    def scales(self) -> tuple[Any, Any]:
        """The factor of the step, and what Adam divides its second moment by."""
        if self.held_scales:
            return self.held_scales
        if not self.adam:
            return self.rate, 1.0
        return self.rate / (1 - self.momentum**self.step), 1 - self.second_momentum**self.step


class Outer(NamedTuple):
    """The gradient scale · lower.T @ upper, not yet multiplied out."""

    lower: Tensor
    upper: Tensor
    scale: float


Gradient = Sequence[Outer] | Tensor


def outer_sum(terms: Sequence[Outer]) -> Tensor:
    """The sum of the terms as a dense (lower, upper) matrix."""
    lower = torch.cat([term.lower for term in terms])
    return product(lower.T, torch.cat([term.upper * term.scale for term in terms]))


@torch.no_grad()
def reference_change(parameter: Tensor, gradient: Tensor, moments: Sequence[Tensor], rule: Rule) -> Tensor:
    """Advance the moments, and return what the rule would add to the parameter."""
    if rule.decay:
        gradient = gradient.add(parameter, alpha=-rule.decay)
    rate, unbiasing = rule.scales()
    first = moments[0].mul_(rule.momentum).add_(gradient, alpha=1 - rule.momentum if rule.adam else 1)
    if rule.adam:
        moments[1].mul_(rule.second_momentum).addcmul_(gradient, gradient, value=1 - rule.second_momentum)
    if parameter.is_cpu:
        for moment in moments:
            torch.hardshrink(moment, NEGLIGIBLE, out=moment)
    if not rule.adam:
        return first * rate
    return first.div(moments[1].div(unbiasing).sqrt_().add_(rule.epsilon)).mul_(rate)


def moments_fit(moments: Sequence[Tensor], shape: torch.Size, rule: Rule) -> bool:
    return len(moments) > rule.adam and moments[0].shape == shape == moments[rule.adam].shape


def ascend(parameter: Tensor, gradient: Tensor, moments: Sequence[Tensor], rule: Rule) -> None:
    """Apply the rule to a parameter of any shape and to its moments, in place."""
    if (
        can_compile(parameter, gradient, *moments)
        and moments_fit(moments, parameter.shape, rule)
        and gradient.shape == parameter.shape
        and all(map(Tensor.is_contiguous, (parameter, *moments)))
    ):
        compiled().ascend(parameter, gradient.contiguous(), moments, rule)
        increment_version([parameter, *moments])
    else:
        parameter.detach().add_(reference_change(parameter, gradient, moments, rule))
