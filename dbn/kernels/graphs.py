"""CUDA graphs, which launch a whole sweep or update at once. They are off unless DBN_CUDA_GRAPHS=1.

Captured work reads and writes only tensors that outlive it. Every number that changes is in one of them.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Generator, Tensor

from dbn.kernels import reference
from dbn.kernels.reference import Groups
from dbn.kernels.rules import Outer, Rule, ascend

if TYPE_CHECKING:
    from dbn.kernels.contrast import ContrastiveStep

FEWEST_SWEEPS = 50
"""Capturing waits for the device, which fewer sweeps would not repay."""
_WARM_UPS = 3


def can_capture(tensor: Tensor) -> bool:
    return tensor.is_cuda and os.environ.get("DBN_CUDA_GRAPHS") == "1"


class Replayed:
    """Does the same work at each call: at first on a side stream, as torch asks, and then from a graph."""

    def __init__(self, device: torch.device, generator: Generator | None) -> None:
        self._device, self._generator, self._calls = device, generator, 0
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, work: Callable[[], None]) -> None:
        with torch.cuda.device(self._device), torch.no_grad():
            if self._calls < _WARM_UPS:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    work()
                torch.cuda.current_stream().wait_stream(self._stream)
            else:
                if self._calls == _WARM_UPS:
                    self._capture(work)
                self._graph.replay()
        self._calls += 1

    def _capture(self, work: Callable[[], None]) -> None:
        if self._generator is not None:
            self._graph.register_generator_state(self._generator)
        # NCCL's watchdog thread calls CUDA meanwhile, which the default mode would take for an error.
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            work()


@torch.no_grad()
def gibbs(
    weight: Tensor,
    lower_bias: Tensor,
    upper_bias: Tensor,
    upper: Tensor,
    steps: int,
    generator: Generator | None,
    groups: Groups,
) -> tuple[Tensor, Tensor, Tensor]:
    upper, replayed = upper.clone(), Replayed(weight.device, generator)

    def sweep() -> tuple[Tensor, Tensor, Tensor]:
        return reference.gibbs(weight, lower_bias, upper_bias, upper, 1, generator, groups)

    def advance() -> None:
        upper.copy_(sweep()[1])

    for _ in range(steps - 1):
        replayed(advance)
    return sweep()


@torch.no_grad()
def anneal(
    weight: Tensor,
    lower_bias: Tensor,
    upper_bias: Tensor,
    base_bias: Tensor,
    lower: Tensor,
    betas: Tensor,
    generator: Generator | None,
    groups: Groups,
) -> tuple[Tensor, Tensor]:
    lower, betas = lower.clone(), betas.to(weight.device, torch.float64)
    log_weights, places = betas.new_zeros(len(lower)), torch.arange(2, device=weight.device)
    replayed, biases = Replayed(weight.device, generator), (lower_bias, upper_bias, base_bias)

    def advance() -> None:
        previous, beta = betas.index_select(0, places).unbind()
        states, gain = reference.anneal_once(weight, *biases, lower, previous, beta, generator, groups)
        lower.copy_(states)
        log_weights.add_(gain)
        places.add_(1)

    for _ in range(len(betas) - 1):
        replayed(advance)
    return lower, log_weights


class CapturedContrast:
    """A `ContrastiveStep` for one size of batch, one number of sweeps and one generator."""

    def __init__(self, step: "ContrastiveStep", batch: Tensor, generator: Generator) -> None:
        self._batch, self._replayed = torch.empty_like(batch), Replayed(batch.device, generator)
        self._rate, self._count = (batch.new_zeros((), dtype=torch.float64) for _ in range(2))
        self.visible = step.chains[0] if step.chains else torch.empty_like(batch)

    def __call__(
        self, step: "ContrastiveStep", batch: Tensor, steps: int, rule: Rule, generator: Generator
    ) -> None:
        self._batch.copy_(batch)
        self._rate.fill_(rule.rate)
        self._count.fill_(rule.step)
        rule = rule._replace(rate=self._rate, step=self._count)  # type: ignore[arg-type]
        self._replayed(lambda: _ascend(step, *self._sample(step, steps, generator), rule))

    def _sample(
        self, step: "ContrastiveStep", steps: int, generator: Generator
    ) -> tuple[list[Tensor], list[Tensor]]:
        weight, (lower_bias, upper_bias) = step.link.weight, step.biases
        field = reference.product(self._batch, weight, upper_bias)
        upper = step.chains[1] if step.chains else reference.bernoulli(field, generator)
        if sweeps := steps - step.ends_on_means:
            biases = lower_bias, upper_bias
            lower, upper, means = reference.gibbs(weight, *biases, upper, sweeps, generator, step.groups)
        if step.ends_on_means:
            lower = reference.product(upper, weight.T, lower_bias).sigmoid_()
            means = reference.product(lower, weight, upper_bias).sigmoid_()
        if step.chains:
            step.chains[1].copy_(upper)
        return [self._batch, field.sigmoid_()], [self.visible.copy_(lower), means]


def _ascend(step: "ContrastiveStep", data: list[Tensor], chains: list[Tensor], rule: Rule) -> None:
    means = [states.mean(0) for states in data]
    gaps = [mean - states.mean(0) for mean, states in zip(means, chains, strict=True)]
    terms = [Outer(data[0], data[1], 1 / len(data[0])), Outer(chains[0], chains[1], -1 / len(chains[0]))]
    centres = None
    if step.offsets:
        lower, upper = (
            old.lerp_(new, step.offset_rate) for old, new in zip(step.offsets, means, strict=True)
        )
        centres = lower, upper
        terms.append(Outer(torch.stack([lower, gaps[0]]), torch.stack([gaps[1], upper]), -1.0))
    for bias, shift in zip(
        step.biases, step.link.ascend(terms, step.moments[0], rule, centres) or (), strict=False
    ):
        bias.sub_(shift)
    target, cost = step.sparsity
    if cost:
        gaps[1].add_(target - means[1], alpha=cost)
    for bias, gap, moments in zip(step.biases, gaps, step.moments[1:], strict=True):
        ascend(bias, gap, moments, rule._replace(decay=0.0))
