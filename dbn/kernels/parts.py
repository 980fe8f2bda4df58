"""The tensors and settings of a whole update of CD or PCD."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from dbn.kernels.reference import Groups
from dbn.kernels.weights import WeightMatrix


class Scale(NamedTuple):
    """The lower units marked `real` are Gaussian, and see (value − location) / exp(log_scale)."""

    real: Tensor
    location: Tensor
    log_scale: Tensor
    lowest: Tensor
    highest: Tensor
    """The limits within which `log_scale` is learned."""
    moments: Sequence[Tensor]


@dataclass
class Parts:
    matrix: WeightMatrix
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
    scale: Scale | None = None
