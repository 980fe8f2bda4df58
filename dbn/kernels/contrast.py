"""A whole update of CD or PCD on binary units, compiled for the CPU."""

from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from torch import Generator, Tensor

from dbn.kernels.parts import Parts
from dbn.kernels.rules import Rule
from dbn.kernels.sampling import check_groups
from dbn.kernels.selection import MOST_UNITS, can_compile, compiled
from dbn.kernels.weights import MOST_CASES

_ALWAYS_FASTER = 1 << 14
"""With fewer weights than this, torch's overhead outweighs any advantage of its dense products."""


@dataclass
class ContrastiveStep(Parts):
    """The positive phase, the chains, centering and all three updates, for an RBM that `gibbs` can run.

    It draws the same numbers as the separate kernels would. All its tensors change in place, and it has no
    state of its own, so a new one goes on exactly as an old one would.
    """

    _plans: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    _places: list[Any] = field(default_factory=list, init=False, repr=False)

    def __call__(self, batch: Tensor, steps: int, rule: Rule, generator: Generator) -> Tensor | None:
        """Update, and return the chains' lower states, which the next call overwrites.

        Where the separate kernels must do the work, change nothing and return None. Biases don't decay.
        """
        if steps < 1 or (self.ends_on_means and self.groups) or not can_compile(batch):
            return None
        written = [*self.biases, *chain(*self.moments), *(self.chains or ()), *(self.offsets or ())]
        tensors = [self.matrix.weight, *written]
        if (places := [*map(Tensor.data_ptr, tensors), self.matrix.weight.shape]) != self._places:
            # Plans hold addresses. Holding the memory too keeps a new tensor from taking one of them.
            self._plans, self._places, self._memory = {}, places, [tensor.detach() for tensor in tensors]
        states = self._launch(batch, steps, rule, generator)
        if states is not None:
            self.matrix.mark_written(written)
        return states

    def _launch(self, batch: Tensor, steps: int, rule: Rule, generator: Generator) -> Tensor | None:
        key = batch.shape, rule.adam
        if key not in self._plans:
            self._plans[key] = (
                compiled().Contrast(self, rule, len(batch)) if self._fits(batch, rule) else None
            )
        plan = self._plans[key]
        if plan is None or not (compiled().is_faster_than_torch(batch) or self._is_small()):
            return None
        return plan(self, batch.contiguous(), steps, rule, generator)

    def _is_small(self) -> bool:
        return self.matrix.weight.numel() < _ALWAYS_FASTER

    def _fits(self, batch: Tensor, rule: Rule) -> bool:
        """Compiled code reads raw memory, so every shape is checked here, once."""
        weight, rows = self.matrix.weight, len(batch)
        (lower, upper), parameters = weight.shape, [weight, *self.biases]
        check_groups(self.groups, lower)
        count = len(self.chains[0]) if self.chains else rows
        layers = [(lower,), (upper,)]
        expected = [
            (self.biases, layers),
            (self.offsets or self.biases, layers),
            *([(self.chains, [(count, lower), (count, upper)])] if self.chains else []),
            *((own, [p.shape] * (1 + rule.adam)) for p, own in zip(parameters, self.moments, strict=True)),
        ]
        tensors = [weight, *chain.from_iterable(given for given, _ in expected)]
        return (
            batch.shape == (rows, lower)
            and rows + count <= MOST_CASES
            and lower + upper < MOST_UNITS
            and all([tensor.shape for tensor in given] == shapes for given, shapes in expected)
            and all(tensor.is_contiguous() for tensor in tensors)
            and can_compile(*tensors)
            and (not self.ends_on_means or self._is_small() or compiled().HAS_WIDE_REGISTERS)
        )
