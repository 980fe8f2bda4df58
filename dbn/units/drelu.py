"""Double-rectified units (Tubiana, Cocco and Monasson 2019), which learn the shape of their own response."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor, nn

from dbn import kernels
from dbn.kernels.rectified import MOST_TILT, MOST_VARIANCE, pace_at
from dbn.registry import register
from dbn.units.base import Units


@register
class Drelu(Units, nn.Module):
    """Two halves of Gaussians that meet at `location`, with the widths exp(log_scale ± tilt).

    A positive threshold makes a unit sparse, and a negative one makes it a switch. At zero it is Gaussian.
    With the hidden bias, this is the paper's family: γ± = exp(−2 log_scale ∓ 2 tilt), θ± = ±threshold · √γ±.
    """

    name, is_real = "drelu", True

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.tilt, self.threshold = nn.Parameter(torch.zeros(size)), nn.Parameter(torch.zeros(size))
        # These follow the data, and no gradient.
        self.location = nn.Parameter(torch.zeros(size), requires_grad=False)
        self.log_scale = nn.Parameter(torch.zeros(size), requires_grad=False)

    @property
    def law(self) -> kernels.DoubleRectified:
        return kernels.DoubleRectified(self.location, self.log_scale, self.tilt, self.threshold)

    def log_normalizer(self, field: Tensor) -> Tensor:
        return self.law.log_normalizer(field)

    def mean(self, field: Tensor) -> Tensor:
        return self.law.mean(field)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return self.law.sample(field, generator)

    def energy(self, values: Tensor) -> Tensor:
        away = values - self.location
        depth = away.abs() * (-self.log_scale - away.sign() * self.tilt).exp()
        return depth * (depth / 2 + self.threshold)

    def match(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            return super().match(mean, variance)

    def calibrate(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return mean, torch.where(variance > 0, variance.sqrt(), 1)

    @property
    def tail_width(self) -> Tensor:
        return (self.log_scale + self.tilt.abs()).exp().detach()

    def expectations(self, field: Tensor, weight: Tensor | None) -> Tensor:
        """What `adapt` needs of one side of an update, averaged over the rows."""
        each = self.law.statistics(field)
        return each.mean(1) if weight is None else (weight / len(field)).expand(len(field)) @ each

    def adapt(
        self, data: Tensor, model: Tensor, ascend: Callable[[Tensor, Tensor], None], rate: float
    ) -> None:
        """Learn the shape, and move towards a mean of 0 and a variance of 1 on the data.

        Without that, a unit could escape any penalty on its weights by growing wider.
        """
        for parameter, gradient in zip((self.tilt, self.threshold), data[2:] - model[2:], strict=True):
            if parameter.requires_grad:
                ascend(parameter, gradient)
        self.tilt.clamp_(-MOST_TILT, MOST_TILT)
        pace, (mean, power) = pace_at(rate), data[:2]
        self.location.lerp_(-mean, pace)
        self.log_scale.sub_(power.addcmul(mean, mean, value=-1).clamp_(max=MOST_VARIANCE) - 1, alpha=pace / 4)
