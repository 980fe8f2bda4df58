"""A whole update of CD or PCD on binary units, compiled for the CPU or captured for a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from torch import Generator, Tensor

from dbn.kernels import graphs
from dbn.kernels.link import MOST_CASES, Link
from dbn.kernels.reference import Groups
from dbn.kernels.rules import Rule
from dbn.kernels.sampling import check_groups
from dbn.kernels.selection import MOST_UNITS, can_compile, compiled

_ALWAYS_FASTER = 1 << 14
"""With fewer weights than this, torch's overhead outweighs any advantage of its dense products."""


@dataclass
class ContrastiveStep:
    """The positive phase, the chains, centering and all three updates, for an RBM that `gibbs` can run.

    It draws the same numbers as the separate kernels would. All its tensors change in place, and it has no
    state of its own, so a new one goes on exactly as an old one would.
    """

    link: Link
    biases: Sequence[Tensor]
    moments: Sequence[Sequence[Tensor]]
    """Of the weight, the lower bias and the upper bias."""
    groups: Groups = ()
    chains: Sequence[Tensor] | None = None
    """Lower and upper states that persist. Without them, chains start at the batch."""
    offsets: Sequence[Tensor] | None = None
    """The running means of the two layers, for centering."""
    offset_rate: float = 0.0
    sparsity: tuple[float, float] = (0.0, 0.0)
    """A target for the mean of each upper unit, and the cost of missing it."""
    ends_on_means: bool = False
    """Whether the last sweep takes the means of the lower units in place of a draw."""
    _plans: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    _places: list[Any] = field(default_factory=list, init=False, repr=False)

    def __call__(self, batch: Tensor, steps: int, rule: Rule, generator: Generator) -> Tensor | None:
        """Update, and return the chains' lower states, which the next call overwrites.

        Where the separate kernels must do the work, change nothing and return None. Biases don't decay.
        """
        if steps < 1 or (self.ends_on_means and self.groups):
            return None
        is_compiled = can_compile(batch)
        if not (is_compiled or graphs.can_capture(batch)):
            return None
        written = [*self.biases, *chain(*self.moments), *(self.chains or ()), *(self.offsets or ())]
        tensors = [self.link.weight, *written]
        if (places := [*map(Tensor.data_ptr, tensors), self.link.weight.shape]) != self._places:
            # Plans hold addresses. Holding the memory too keeps a new tensor from taking one of them.
            self._plans, self._places, self._memory = {}, places, [tensor.detach() for tensor in tensors]
        states = (self._launch if is_compiled else self._replay)(batch, steps, rule, generator)
        if states is not None:
            self.link.mark_written(written)
        return states

    def _launch(self, batch: Tensor, steps: int, rule: Rule, generator: Generator) -> Tensor | None:
        key = batch.shape, rule.adam
        if key not in self._plans:
            self._plans[key] = self._plan(batch, rule)
        plan = self._plans[key]
        if plan is None or not (compiled().is_faster_than_torch(batch) or self._is_small()):
            return None
        batch = batch.contiguous()
        up, down, address = self.link.packed(False), self.link.packed(True), batch.data_ptr()
        plan.sample(up, down, address, steps, generator, self.groups, self.ends_on_means)
        plan.ascend(up, down, address, rule, self.offset_rate, self.sparsity)
        return plan.visible

    def _replay(self, batch: Tensor, steps: int, rule: Rule, generator: Generator) -> Tensor:
        key = batch.shape, steps, rule._replace(rate=0, step=0), generator
        if key not in self._plans:
            self._plans[key] = graphs.CapturedContrast(self, batch, generator)
        self._plans[key](self, batch, steps, rule, generator)
        return self._plans[key].visible

    def _is_small(self) -> bool:
        return self.link.weight.numel() < _ALWAYS_FASTER

    def _plan(self, batch: Tensor, rule: Rule) -> Any:
        """Compiled code reads raw memory, so every shape is checked here, once."""
        weight, rows = self.link.weight, len(batch)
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
        if not (
            batch.shape == (rows, lower)
            and rows + count <= MOST_CASES
            and lower + upper < MOST_UNITS
            and all([tensor.shape for tensor in given] == shapes for given, shapes in expected)
            and all(tensor.is_contiguous() for tensor in tensors)
            and can_compile(*tensors)
        ):
            return None
        if self.ends_on_means and not (self._is_small() or compiled().HAS_WIDE_REGISTERS):
            return None
        return compiled().Contrast(parameters, self.moments, rule, rows, self.chains, self.offsets)
