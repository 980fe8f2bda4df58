"""The tensors and settings of whole updates, and the plans that are compiled for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from dbn.kernels.rectified import DoubleRectified
from dbn.kernels.reference import Groups
from dbn.kernels.selection import can_compile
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


class Gaps(NamedTuple):
    """Each NaN is drawn given its row: by steps of mean field from `means`, and then by Gibbs sweeps."""

    means: Tensor
    mean_steps: int
    sweeps: int


class Motifs(NamedTuple):
    """The lower units are sites in the zero-sum gauge, and the upper ones are double-rectified."""

    symbols: int
    law: DoubleRectified
    moments: Sequence[Sequence[Tensor]]
    """Of the tilt and of the threshold."""
    l1: tuple[float, float]
    """The plain L1 penalty, and the factor of a column's mean |weight| that is added to it."""


@dataclass
class Parts:
    """Of CD or PCD."""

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
    gaps: Gaps | None = None
    motifs: Motifs | None = None


class NetworkLayer(NamedTuple):
    """It takes its inputs less `centre`. The matrix is (outputs, inputs)."""

    matrix: WeightMatrix
    bias: Tensor
    centre: Tensor
    moments: Sequence[Sequence[Tensor]]
    """Of the weight and of the bias."""


@dataclass
class NetworkParts:
    """Sigmoid layers and a linear head, with one of `class_weights` and `variance`."""

    layers: Sequence[NetworkLayer]
    gain: float
    """The factor of the centred inputs."""
    class_weights: Tensor | None = None
    """For a loss that is the cross-entropy of a softmax."""
    variance: Tensor | None = None
    """For a Gaussian loss: the running mean of the squared errors."""
    variance_rule: tuple[float, float] = (0.0, 0.0)
    """The rate of that mean, and the least variance that the loss takes."""
    selection: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """(power, least, decay): an input's weights decay by decay · (typical / (least + their norm))^power."""


class Plans:
    """Compiled plans hold addresses, so they last only while their tensors stay in place."""

    def __init__(self) -> None:
        self._places: list[Any] = []

    def on(self, tensors: Sequence[Tensor]) -> dict[Any, Any]:
        if (places := [*map(Tensor.data_ptr, tensors), tensors[0].shape]) != self._places:
            # Holding the memory keeps a new tensor from taking one of the addresses.
            self._places, self._memory = places, [tensor.detach() for tensor in tensors]
            self._plans: dict[Any, Any] = {}
        return self._plans


def all_fit(expected: Sequence[tuple[Sequence[Tensor], Sequence[Any]]]) -> bool:
    """Compiled code reads raw memory, so each list of tensors must have just the shapes beside it."""
    return all(
        [tensor.shape for tensor in given] == shapes
        and all(map(Tensor.is_contiguous, given))
        and can_compile(*given)
        for given, shapes in expected
    )
