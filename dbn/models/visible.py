"""A visible layer: its units, the moments of its data, and the scale of its real-valued units."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dbn.couplings.base import evened
from dbn.units import Units

_CHUNK_VALUES = 2**18


class VisibleLayer(nn.Module):
    """Data is `location + scale * standard`, where the standard values are the ones that the units see.

    Real-valued units have unit variance, so `scale` is their learned standard deviation. Discrete
    units keep location 0 and scale 1. `mean` and `variance` are NaN until `observe` has seen data.
    Under filters, the real-valued units of each of the `channels` share all of these.
    """

    mean: Tensor
    variance: Tensor
    location: Tensor
    real_mask: Tensor

    def __init__(self, units: Units, channels: int = 0) -> None:
        super().__init__()
        self.units, self.channels = units, channels if units.is_real else 0
        self.is_real = units.is_real
        # A mixed layer is no module, so the blocks that own parameters are listed here.
        self.blocks = nn.ModuleList(b for _, b in units.blocks if b is not units and isinstance(b, nn.Module))
        self.register_buffer("mean", torch.full((units.size,), math.nan))
        self.register_buffer("variance", torch.full((units.size,), math.nan))
        self.register_buffer("location", torch.zeros(units.size))
        self.log_scale = nn.Parameter(torch.zeros(units.size), requires_grad=self.is_real)
        flags = torch.cat([torch.full((block.size,), block.is_real) for _, block in units.blocks])
        self.register_buffer("real_mask", flags, persistent=False)

    @property
    def has_seen_data(self) -> bool:
        return not self.mean.isnan().any()

    @property
    def log_deviation(self) -> Tensor:
        """`log_scale`, of which only the real-valued units' part counts."""
        return evened(self.log_scale, self.channels) * self.real_mask

    @torch.no_grad()
    def remember(self, values: Tensor, weight: Tensor | None = None) -> None:
        """Record the moments of data, which may have gaps and a weight for each row."""

        def average(term: Callable[[Tensor], Tensor]) -> Tensor:
            if weight is not None:
                terms = term(values)
                return (weight @ terms.nan_to_num()) / (weight @ (~terms.isnan()).to(weight))
            # Sums of parts that stay in the cache are many times quicker, and show whether there are gaps.
            parts = values.split(max(1, _CHUNK_VALUES // values.shape[1]))
            sums = torch.stack([term(part).sum(0) for part in parts]).sum(0)
            return term(values).nanmean(0) if sums.isnan().any() else sums / len(values)

        self.units = self.units.typical_of(values, weight)
        unseen, mean = self.units.mean(values.new_zeros(1, self.units.size))[0], average(lambda part: part)
        # Without this correction, rounding would give a constant column a tiny variance, and so a tiny scale.
        mean += average(lambda part: part - mean)
        self.mean.copy_(evened(torch.where(mean.isnan(), unseen, mean), self.channels))
        variance = average(lambda part: (part - self.mean).square_()).nan_to_num(1)
        self.variance.copy_(evened(variance, self.channels))

    @torch.no_grad()
    def observe(self, values: Tensor, weight: Tensor | None = None) -> None:
        """Record the moments of data, and set the location and scale to suit."""
        self.remember(values, weight)
        location, scale = self.units.calibrate(self.mean, self.variance)
        self.location.copy_(location)
        self.log_scale.copy_(scale.log())

    def saw_grey(self) -> bool:
        """Whether binary units were given values between 0 and 1, which vary less than 0s and 1s do."""
        return not self.is_real and any(
            self.variance[span].sum() < 0.99 * (self.mean[span] * (1 - self.mean[span])).sum()
            for span, block in self.units.blocks
            if block.name == "bernoulli"
        )

    def standardize(self, values: Tensor) -> Tensor:
        return (values - self.location) * (-self.log_deviation).exp() if self.is_real else values

    def restore(self, standard: Tensor) -> Tensor:
        return self.location + standard * self.log_deviation.exp() if self.is_real else standard

    @property
    def standard_mean(self) -> Tensor:
        """The data's mean in standard values, or 0 if there was none: the first guess at a missing value."""
        return self.standardize(self.mean).nan_to_num()

    def log_jacobian(self, values: Tensor) -> Tensor:
        """What turns each row's log-density in standard values into one in the data's units."""
        return -self.log_deviation.expand_as(values).masked_fill(values.isnan(), 0).sum(-1)

    def base(self) -> tuple[Tensor, Tensor] | None:
        """The field and precision of independent units with the data's marginals, if those are known."""
        if not self.has_seen_data:
            return None
        log_scale = self.log_deviation.detach()
        standard_mean = (self.mean - self.location) * (-log_scale).exp()
        return self.units.match(standard_mean, self.variance * (-2 * log_scale).exp())

    def extra_repr(self) -> str:
        return repr(self.units)
