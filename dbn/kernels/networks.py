"""Whole updates of a network of sigmoid layers, compiled for the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from torch import Tensor

from dbn.kernels.parts import NetworkParts, Plans, all_fit
from dbn.kernels.rules import Rule
from dbn.kernels.selection import MOST_UNITS, can_compile, compiled
from dbn.kernels.weights import MOST_CASES


@dataclass
class NetworkStep(NetworkParts):
    """The forward pass, the loss, backpropagation and all the updates. It has no state of its own."""

    _plans: Plans = field(default_factory=Plans, init=False, repr=False)

    def __call__(self, batch: Sequence[Tensor], rule: Rule, rates: Sequence[float]) -> bool:
        """Make an update at each rate, on equal parts of the inputs, the targets and any weights of rows.

        Where autograd must do the work, change nothing and return False.
        """
        layers, (rows, left) = self.layers, divmod(len(batch[0]), len(rates))
        if left or not can_compile(*batch, *(layer.matrix.weight for layer in layers)):
            return False
        if any(len(part) != len(batch[0]) for part in batch):
            return False
        written = [[layer.bias, *chain(*layer.moments)] for layer in layers]
        copies = [layer.matrix.packed(True) for layer in layers]
        copies += [layer.matrix.packed(False) for layer in layers[1:]]
        own = [part for part in (self.class_weights, self.variance) if part is not None]
        plans = self._plans.on([*(layer.matrix.weight for layer in layers), *chain(*written), *copies, *own])
        key = rows, *(part.shape[1:] for part in batch), rule._replace(rate=0.0, step=0)
        if key not in plans:
            fits = rows <= MOST_CASES and self._fits(batch, rule)
            plans[key] = compiled().Backpropagation(self, rule, rows, len(batch) > 2) if fits else None
        if plans[key] is None:
            return False
        plans[key]([part.contiguous() for part in batch], rule, rates)
        for layer, others in zip(layers, written, strict=True):
            layer.matrix.mark_written(others)
        return True

    def _fits(self, batch: Sequence[Tensor], rule: Rule) -> bool:
        sizes = [batch[0].shape[-1], *(len(layer.bias) for layer in self.layers)]
        own = [part for part in (self.class_weights, self.variance) if part is not None]
        shapes = [(sizes[0],), (sizes[-1],), ()][: len(batch)]
        expected: list[Any] = [(own, [(sizes[-1],)])]
        for layer, depth, size in zip(self.layers, sizes, sizes[1:], strict=False):
            expected.append(([layer.matrix.weight, *layer.moments[0]], [(size, depth)] * (2 + rule.adam)))
            expected.append(
                ([layer.centre, layer.bias, *layer.moments[1]], [(depth,)] + [(size,)] * (2 + rule.adam))
            )
        is_small = max(sizes) < MOST_UNITS
        return [part.shape[1:] for part in batch] == shapes and is_small and all_fit(expected)
