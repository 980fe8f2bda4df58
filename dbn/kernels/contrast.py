"""Whole updates of CD or PCD over binary or double-rectified upper units, compiled for the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from torch import Generator, Tensor

from dbn.kernels.parts import Parts, Plans, all_fit
from dbn.kernels.rules import Rule
from dbn.kernels.sampling import check_groups
from dbn.kernels.selection import MOST_UNITS, can_compile, compiled
from dbn.kernels.weights import MOST_CASES


@dataclass
class ContrastiveStep(Parts):
    """The positive phase, the chains, centering and the updates of all parameters.

    On whole binary rows it draws the same numbers as the separate kernels would. All its tensors change in
    place, and it has no state of its own, so a new one goes on exactly as an old one would.
    """

    _plans: Plans = field(default_factory=Plans, init=False, repr=False)

    def __call__(
        self,
        batch: Tensor,
        steps: int,
        rule: Rule,
        generator: Generator,
        rates: Sequence[float] = (),
        squeezes: Sequence[float] = (),
        weights: Tensor | None = None,
    ) -> Tensor | None:
        """Update, and return the chains' lower states, which the next call overwrites.

        Given `rates`, make an update at each, on equal parts of the batch, just as separate calls would.
        With a `scale`, each update's entry of `squeezes` is added to its upper limit. Only with `motifs`
        may the rows have `weights`.
        Where the separate kernels must do the work, change nothing and return None. Biases don't decay.
        """
        matrix, scale, rates = self.matrix, self.scale, rates or [rule.rate]
        rows, left = divmod(len(batch), len(rates))
        if steps < 1 or left or len(squeezes) != (len(rates) if scale else 0):
            return None
        if (self.ends_on_means and (self.groups or scale)) or not can_compile(batch, matrix.weight):
            return None
        if weights is not None and not (
            self.motifs and can_compile(weights) and weights.shape == batch.shape[:1]
        ):
            return None
        written = [*self.biases, *chain(*self.moments), *(self.chains or ()), *(self.offsets or ())]
        written += (scale.log_scale, *scale.moments) if scale else ()
        written += (*motifs.law, *chain(*motifs.moments)) if (motifs := self.motifs) else ()
        copies = matrix.packed(False), matrix.packed(True)
        read = *(scale or ())[:-1], *(self.gaps or ())[:1]
        plans = self._plans.on([matrix.weight, *copies, *written, *read])
        key = rows, batch.shape[1:], steps, rule._replace(rate=0.0, step=0)
        if key not in plans:
            kind = compiled().MotifContrast if motifs else compiled().Contrast
            plans[key] = kind(self, rule, rows, steps) if self._fits(batch[:rows], rule) else None
        if (plan := plans[key]) is None:
            return None
        plan(
            batch.contiguous(),
            rule,
            rates,
            squeezes,
            None if weights is None else weights.contiguous(),
            generator,
        )
        matrix.mark_written(written)
        return plan.visible

    def _fits(self, batch: Tensor, rule: Rule) -> bool:
        weight, rows = self.matrix.weight, len(batch)
        (lower, upper), parameters = weight.shape, [weight, *self.biases]
        check_groups(self.groups, lower)
        count = len(self.chains[0]) if self.chains else rows
        layers = [(lower,), (upper,)]
        expected: list[Any] = [
            (parameters, [weight.shape, *layers]),
            (self.offsets or self.biases, layers),
            *([(self.chains, [(count, lower), (count, upper)])] if self.chains else []),
            *((own, [p.shape] * (1 + rule.adam)) for p, own in zip(parameters, self.moments, strict=True)),
        ]
        if scale := self.scale:
            expected.append(([*scale[1:-1], *scale.moments], [(lower,)] * (5 + rule.adam)))
        if self.gaps:
            expected.append(([self.gaps.means], [(lower,)]))
        if motifs := self.motifs:
            if (
                not self.chains
                or scale
                or self.gaps
                or lower % motifs.symbols
                or motifs.symbols > compiled().MOST_SYMBOLS
            ):
                return False
            expected.append(([*motifs.law, *chain(*motifs.moments)], [(upper,)] * (6 + 2 * rule.adam)))
        is_small = rows + count <= MOST_CASES and lower + upper < MOST_UNITS
        return batch.shape == (rows, lower) and is_small and all_fit(expected)
