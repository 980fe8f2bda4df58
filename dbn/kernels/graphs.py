"""CUDA graphs, which launch a whole sweep or update at once. They are off unless DBN_CUDA_GRAPHS=1.

Captured work reads and writes only tensors that outlive it. Every number that changes is in one of them.
"""

import os
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar

import torch
from torch import Generator, Tensor

from dbn.kernels import reference
from dbn.kernels.reference import BinaryRBM, Sweep
from dbn.kernels.rules import Rule

FEWEST_SWEEPS = 50
"""Capturing waits for the device, which fewer sweeps would not repay."""
_WARM_UPS = 3
# Graphs cannot nest, and an update may run many sweeps.
_is_inside = ContextVar("graph", default=False)
Inputs = Sequence[Tensor | None]


def can_capture(tensor: Tensor) -> bool:
    return tensor.is_cuda and os.environ.get("DBN_CUDA_GRAPHS") == "1" and not _is_inside.get()


class Replayed:
    """Does the same work at each call: at first on a side stream, as torch asks, and then from a graph."""

    def __init__(self, device: torch.device, generator: Generator | None) -> None:
        self._device, self._generator, self._calls = device, generator, 0
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, work: Callable[[], object]) -> None:
        if self._calls <= _WARM_UPS:
            token = _is_inside.set(True)
            try:
                with torch.cuda.device(self._device):
                    (self._warm_up if self._calls < _WARM_UPS else self._capture)(work)
            finally:
                _is_inside.reset(token)
        if self._calls >= _WARM_UPS:
            self._graph.replay()
        self._calls += 1

    def _warm_up(self, work: Callable[[], object]) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            work()
        torch.cuda.current_stream().wait_stream(self._stream)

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


class ReplayedUpdates:
    """The updates of one training loop, with a graph for each shape of batch.

    An update may replace the tensors in the dicts of `memory`. Their new values are copied into the old ones.
    """

    def __init__(self, memory: Sequence[dict[str, Tensor]], generator: Generator) -> None:
        self._memory, self._generator = memory, generator
        self._key: Hashable = None
        self._graphs: dict[Hashable, tuple[Replayed, Inputs, tuple[Tensor, Tensor]]] = {}

    def __call__(
        self, update: Callable[[Inputs, Rule], object], inputs: Inputs, rule: Rule, key: Hashable
    ) -> None:
        """`key` stands for all that the update depends on besides its tensors' values and the rate."""
        if key != self._key:
            # A first update may set up its memory, and so is unlike the others.
            self._key, self._graphs = key, {}
            update(inputs, rule)
            return
        first = next(given for given in inputs if given is not None)
        if first.shape not in self._graphs:
            copies = [None if given is None else torch.empty_like(given) for given in inputs]
            scales = first.new_zeros(()), first.new_zeros(())
            self._graphs[first.shape] = Replayed(first.device, self._generator), copies, scales
        replayed, held, scales = self._graphs[first.shape]
        for copy, given in zip(held, inputs, strict=True):
            if copy is not None and given is not None:
                copy.copy_(given)
        for scale, value in zip(scales, rule.scales(), strict=True):
            scale.fill_(value)
        replayed(lambda: self._in_place(update, held, rule._replace(held_scales=scales)))

    def _in_place(self, update: Callable[[Inputs, Rule], object], inputs: Inputs, rule: Rule) -> None:
        before = [dict(part) for part in self._memory]
        update(inputs, rule)
        for part, old in zip(self._memory, before, strict=True):
            for name, tensor in old.items():
                if part[name] is not tensor:
                    part[name] = tensor.copy_(part[name])
