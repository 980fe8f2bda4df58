"""CUDA graphs, which launch a whole sweep or update at once. They are off unless DBN_CUDA_GRAPHS=1.

Captured work reads and writes only tensors that outlive it. Every number that changes is in one of them.
"""

import os
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from dbn.kernels import reference
from dbn.kernels.parts import Parts
from dbn.kernels.reference import BinaryRBM, Sweep
from dbn.kernels.rules import Outer, Rule, ascend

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

    def __call__(self, work: Callable[[], object]) -> None:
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

    def _capture(self, work: Callable[[], object]) -> None:
        # Later versions find the generator by themselves, and warn of this call.
        if self._generator is not None and torch.__version__ < (2, 14):  # type: ignore[operator]
            self._graph.register_generator_state(self._generator)
        # NCCL's watchdog thread calls CUDA meanwhile, which the default mode would take for an error.
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            work()


@torch.no_grad()
def gibbs(rbm: BinaryRBM, upper: Tensor, steps: int, generator: Generator | None) -> Sweep:
    upper, replayed = upper.clone(), Replayed(upper.device, generator)
    for _ in range(steps - 1):
        replayed(lambda: upper.copy_(reference.gibbs(rbm, upper, 1, generator)[1]))
    return reference.gibbs(rbm, upper, 1, generator)


@torch.no_grad()
def anneal(
    rbm: BinaryRBM, base_bias: Tensor, lower: Tensor, betas: Tensor, generator: Generator | None
) -> tuple[Tensor, Tensor]:
    lower, betas = lower.clone(), betas.to(lower.device, torch.float64)
    log_weights, places = betas.new_zeros(len(lower)), torch.arange(2, device=lower.device)
    replayed = Replayed(lower.device, generator)

    def advance() -> None:
        states, gain = reference.anneal(rbm, base_bias, lower, betas.index_select(0, places), generator)
        lower.copy_(states)
        log_weights.add_(gain)
        places.add_(1)

    for _ in range(len(betas) - 1):
        replayed(advance)
    return lower, log_weights


class CapturedContrast:
    """A `ContrastiveStep` for one size of batch, one number of sweeps and one generator."""

    def __init__(self, parts: Parts, batch: Tensor, steps: int, generator: Generator) -> None:
        self._parts, self._steps, self._generator = parts, steps, generator
        self._batch, self._replayed = torch.empty_like(batch), Replayed(batch.device, generator)
        self._rate, self._count = (batch.new_zeros((), dtype=torch.float64) for _ in range(2))
        self._visible = parts.chains[0] if parts.chains else torch.empty_like(batch)

    def __call__(self, batch: Tensor, rule: Rule) -> Tensor:
        self._batch.copy_(batch)
        self._rate.fill_(rule.rate)
        self._count.fill_(rule.step)
        rule = rule._replace(rate=self._rate, step=self._count)  # type: ignore[arg-type]
        self._replayed(lambda: _ascend(self._parts, *self._sample(), rule))
        return self._visible

    def _sample(self) -> tuple[list[Tensor], list[Tensor]]:
        parts, generator = self._parts, self._generator
        weight, (lower_bias, upper_bias) = parts.matrix.weight, parts.biases
        field = reference.product(self._batch, weight, upper_bias)
        upper = parts.chains[1] if parts.chains else reference.bernoulli(field, generator)
        if sweeps := self._steps - parts.ends_on_means:
            rbm = BinaryRBM(weight, lower_bias, upper_bias, parts.groups)
            lower, upper, means = reference.gibbs(rbm, upper, sweeps, generator)
        if parts.ends_on_means:
            lower = reference.product(upper, weight.T, lower_bias).sigmoid_()
            means = reference.product(lower, weight, upper_bias).sigmoid_()
        if parts.chains:
            parts.chains[1].copy_(upper)
        return [self._batch, field.sigmoid_()], [self._visible.copy_(lower), means]


def _ascend(parts: Parts, data: list[Tensor], chains: list[Tensor], rule: Rule) -> None:
    means = [states.mean(0) for states in data]
    gaps = [mean - states.mean(0) for mean, states in zip(means, chains, strict=True)]
    terms = [Outer(data[0], data[1], 1 / len(data[0])), Outer(chains[0], chains[1], -1 / len(chains[0]))]
    centres = None
    if parts.offsets:
        lower, upper = centres = tuple(parts.offsets[i].lerp_(means[i], parts.offset_rate) for i in range(2))
        terms.append(Outer(torch.stack([lower, gaps[0]]), torch.stack([gaps[1], upper]), -1.0))
    shifts = parts.matrix.ascend(terms, parts.moments[0], rule, centres)
    for bias, shift in zip(parts.biases, shifts or (), strict=False):
        bias.sub_(shift)
    target, cost = parts.sparsity
    if cost:
        gaps[1].add_(target - means[1], alpha=cost)
    for bias, gap, moments in zip(parts.biases, gaps, parts.moments[1:], strict=True):
        ascend(bias, gap, moments, rule._replace(decay=0.0))
