"""A weight matrix prepared for products and updates."""

from collections.abc import Sequence

from torch import Tensor

from dbn.kernels import reference
from dbn.kernels.rules import Outer, Rule, outer_sum, reference_change


class Link:
    """A (lower, upper) weight matrix, with whatever copies of it make products fast.

    It stays valid while the weight changes only through `ascend`. After any other change, call `refresh`.
    """

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    def refresh(self) -> None:
        """Forget the copies of the weight."""

    def up(self, lower: Tensor, bias: Tensor | None = None) -> Tensor:
        """lower @ weight + bias, where bias is (upper,), (rows, upper) or None."""
        return reference.product(lower, self.weight, bias)

    def down(self, upper: Tensor, bias: Tensor | None = None) -> Tensor:
        """upper @ weight.T + bias, where bias is (lower,), (rows, lower) or None."""
        return reference.product(upper, self.weight.T, bias)

    def ascend(
        self,
        gradient: Sequence[Outer] | Tensor,
        moments: Sequence[Tensor],
        rule: Rule,
        offsets: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, Tensor] | None:
        """Apply the rule to the weight and its moments, in place."""
        dense = gradient if isinstance(gradient, Tensor) else outer_sum(gradient)
        change = reference_change(self.weight, dense, moments, rule)
        self.weight.detach().add_(change)
        return None if offsets is None else (change @ offsets[1], offsets[0] @ change)
