"""A weight matrix prepared for products and updates."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from dbn.kernels.reference import product
from dbn.kernels.rules import Gradient, Outer, Rule, moments_fit, outer_sum, reference_change
from dbn.kernels.selection import MOST_UNITS, bias_fits, can_compile, compiled, needs_graph, precision

_FEWEST_ROWS = 4
"""Fewer rows than this do not repay packing the weight."""
_FEWEST_ROUNDED = 1 << 16
"""Fewer weights than this gain little from rounding."""
MOST_CASES = 4096
"""The terms of a gradient with more rows than this overflow the cache, so torch multiplies them out."""
Offsets = Sequence[Tensor] | None


class WeightMatrix:
    """A (lower, upper) weight matrix, with whatever copies of it make products fast.

    It renews them when the weight has changed. Like autograd, it cannot see an edit through `weight.data`
    or NumPy. Results never depend on which copies exist, so a new one goes on exactly as an old one would.
    """

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight
        self.is_rounded = False
        self.refresh()

    def allow_rounding(self) -> None:
        """Let products, chains and gradients round their factors to bfloat16, where that is much faster.

        This is for training alone. The weight itself, the moments and all sums stay in float32.
        """
        weight = self.weight
        pays = weight.numel() >= _FEWEST_ROUNDED and can_compile(weight) and precision() != "float32"
        self.is_rounded = pays and compiled().HAS_PAIRS
        self.refresh()

    def refresh(self) -> None:
        """Forget the copies of the weight."""
        self._packed: dict[bool, Tensor] = {}
        self._version: int | None = None

    def _copies(self) -> dict[bool, Tensor]:
        """Those that are up to date. An inference tensor counts no versions, so its copies never are."""
        weight = self.weight
        if self._version is None or not weight.is_set_to(self._source) or weight._version != self._version:
            # Holding the old memory keeps a new weight from taking its address.
            self._source: Tensor = weight.detach()
            self._packed, self._version = {}, None if weight.is_inference() else weight._version
        return self._packed

    def packed(self, transposed: bool) -> Tensor:
        """The weight or its transpose as the compiled kernels read it."""
        copies = self._copies()
        if transposed not in copies:
            weight = self._source
            copies[transposed] = compiled().pack(weight.T if transposed else weight, self.is_rounded)
        return copies[transposed]

    def mark_written(self, others: Sequence[Tensor]) -> None:
        """Tell autograd and other views that a kernel wrote the weight, its copies here, and `others`."""
        increment_version([self.weight, *others])
        if self._version is not None:
            self._version = self.weight._version

    def up(self, lower: Tensor, bias: Tensor | None = None) -> Tensor:
        """lower @ weight + bias, where bias is (upper,), (rows, upper) or None."""
        return self._product(lower, bias, False)

    def down(self, upper: Tensor, bias: Tensor | None = None) -> Tensor:
        """upper @ weight.T + bias, where bias is (lower,), (rows, lower) or None."""
        return self._product(upper, bias, True)

    def _product(self, inputs: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
        weight = self.weight
        if can_compile(inputs, weight, bias) and not needs_graph(inputs, weight, bias):
            sizes, shape = weight.shape, inputs.shape
            depth, columns = sizes[transposed], sizes[not transposed]
            if (
                len(shape) == 2
                and shape[0] >= _FEWEST_ROWS
                and shape[1] == depth < MOST_UNITS
                and (bias is None or bias_fits(bias, shape[0], columns))
                and compiled().is_faster_than_torch(inputs)
            ):
                return compiled().product(inputs, self.packed(transposed), columns, bias)
        return product(inputs, weight.T if transposed else weight, bias)

    def ascend(
        self, gradient: Gradient, moments: Sequence[Tensor], rule: Rule, offsets: Offsets = None
    ) -> tuple[Tensor, Tensor] | None:
        """Apply the rule to the weight and its moments, in place. The gradient is dense, or a sum of terms.

        Given (lower_offset, upper_offset), return (ΔW @ upper_offset, lower_offset @ ΔW) for the change ΔW.
        """
        weight = self.weight
        if self._can_fuse(gradient, moments, rule, offsets):
            if not isinstance(gradient, Tensor) and not _pays_to_fuse(gradient):
                gradient = outer_sum(gradient)
            copies = [*map(self._copies().get, (False, True))]
            self.mark_written(moments)
            if weight.is_contiguous() and all(map(Tensor.is_contiguous, moments)):
                return compiled().ascend_matrix(
                    weight, gradient, moments, rule, offsets, copies, self.is_rounded
                )
            if all(tensor.T.is_contiguous() for tensor in (weight, *moments)):
                moments, offsets = [moment.T for moment in moments], offsets and offsets[::-1]
                shifts = compiled().ascend_matrix(
                    weight.T, _transpose(gradient), moments, rule, offsets, copies[::-1], self.is_rounded
                )
                return shifts and shifts[::-1]
        with torch.no_grad():
            dense = gradient if isinstance(gradient, Tensor) else outer_sum(gradient)
            change = reference_change(weight, dense, moments, rule)
            weight.add_(change)
            return (product(change, offsets[1]), product(offsets[0], change)) if offsets else None

    def _can_fuse(self, gradient: Gradient, moments: Sequence[Tensor], rule: Rule, offsets: Offsets) -> bool:
        rows, columns = shape = self.weight.shape
        tensors = [self.weight, *moments, *(offsets or ())]
        if isinstance(gradient, Tensor):
            fits = gradient.shape == shape
            tensors.append(gradient)
        else:
            fits = len(gradient) > 0
            for lower, upper, _ in gradient:
                cases = lower.shape[0]
                fits = fits and lower.shape == (cases, rows) and upper.shape == (cases, columns)
                tensors += lower, upper
        if offsets is not None:
            fits = fits and offsets[0].shape == (rows,) and offsets[1].shape == (columns,)
        return fits and moments_fit(moments, shape, rule) and can_compile(*tensors)


def _pays_to_fuse(terms: Sequence[Outer]) -> bool:
    cases = sum([term.lower.shape[0] for term in terms])
    return cases <= MOST_CASES and compiled().is_faster_than_torch(terms[0].lower)


def _transpose(gradient: Gradient) -> Gradient:
    if isinstance(gradient, Tensor):
        return gradient.T
    return [Outer(upper, lower, scale) for lower, upper, scale in gradient]
