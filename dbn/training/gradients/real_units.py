"""What real-valued units need after each update: a learned deviation, and a density that integrates."""

import math

import torch
from torch import Tensor

from dbn.models import RBM
from dbn.models.visible import VisibleLayer
from dbn.units.base import RealUnits, Units

_LARGEST_COUPLING = 0.99
_FEW_REAL_UNITS = 8
_SQUEEZED_TO, _SQUEEZED_BY, _SQUEEZED_UNTIL = 0.4, 0.03, 0.25


def has_few_real_units(layer: VisibleLayer) -> bool:
    """In so few dimensions, what there is to learn is clusters more than correlations."""
    return sum(block.size for _, block in layer.units.blocks if block.is_real) <= _FEW_REAL_UNITS


class Deviation:
    """Learns the scale of a visible layer, within [`least`, 1] times the scale of the data itself."""

    def __init__(self, layer: VisibleLayer, least: float, *, squeezes: bool) -> None:
        self.layer = layer
        _, spread = layer.units.calibrate(layer.mean.nan_to_num(), layer.variance.nan_to_num(1))
        self.highest = spread.log()
        self.lowest = torch.where(layer.real_mask, (least * spread).log(), self.highest)
        # An earlier stage may have allowed less noise, and a jump up to this floor would rescale the model.
        self.lowest = self.lowest.minimum(layer.log_scale.detach())
        self.squeezes = squeezes and has_few_real_units(layer)
        self.settles_at = _SQUEEZED_UNTIL if self.squeezes else 0.0

    def squeeze(self, progress: float) -> float:
        """Early on, the noise stays well below the data's spread, so that the hidden units must explain it.

        Otherwise uncorrelated clusters, such as the corners of a square, leave training on a plateau:
        one broad Gaussian with no weights. This is what is added to the highest log scale.
        """
        is_squeezed = self.squeezes and progress < _SQUEEZED_UNTIL
        return math.log(_SQUEEZED_TO) * min(1, progress / _SQUEEZED_BY) if is_squeezed else 0.0

    def limit(self, progress: float) -> None:
        self.layer.log_scale.clamp_(self.lowest, self.highest)
        if squeeze := self.squeeze(progress):
            self.layer.log_scale.clamp_(max=(self.highest + squeeze).maximum(self.lowest))


def energy_slope(units: Units, values: Tensor) -> Tensor:
    """The gradient of the real-valued units' own energy. For our Gaussian ones, it is their value."""
    slope = values
    for span, block in units.blocks:
        if block.is_real and not isinstance(block, RealUnits):
            with torch.enable_grad():
                part = values[:, span].clone().requires_grad_()
                own = torch.autograd.grad(block.energy(part).sum(), part)[0]
            slope = slope.slice_scatter(own, 1, span.start, span.stop)
    return slope


def keep_normalizable(rbm: RBM, offsets: dict[str, Tensor] | None = None) -> None:
    """Real units on both sides have a finite Z if the singular values of their weights are below 1.

    Each unit is measured in the width of its tails.
    With centering's `offsets`, the biases follow any change of the weights.
    """
    if not (rbm.visible.is_real and rbm.hidden_units.is_real):
        return
    real = rbm.visible.real_mask
    lower = torch.cat([block.tail_width.to(rbm.weight) for _, block in rbm.visible.units.blocks])
    widths = lower[real, None] * rbm.hidden_units.tail_width.to(lower)
    weight = rbm.weight[real] * widths
    tall = weight if len(weight) >= weight.shape[1] else weight.T
    gram = tall.T @ tall
    margin = _LARGEST_COUPLING**2 * torch.eye(len(gram)).to(gram) - gram
    if not gram.isfinite().all() or not torch.linalg.cholesky_ex(margin).info:
        return
    squares, directions = torch.linalg.eigh(gram)
    shrink = (_LARGEST_COUPLING / squares.clamp(min=_LARGEST_COUPLING**2).sqrt()) * directions
    tall.copy_(tall @ (shrink @ directions.T))
    weight /= widths
    if offsets:
        change = weight - rbm.weight[real]
        rbm.visible_bias[real] -= change @ offsets["offset1"]
        rbm.hidden_bias.sub_(offsets["offset0"][real] @ change)
    rbm.weight[real] = weight
