"""The path from independent units (β = 0) to a model (β = 1), for sampling, AIS and tempering.

The energy, never the free energy, is interpolated: at β the weights and hidden biases are scaled by β,
and the visible field and precision lie between the base's and the model's.
"""

import torch
from torch import Generator, Tensor

from dbn import kernels
from dbn.errors import DBNError
from dbn.models.bipartite import Bipartite
from dbn.units import Units

MAX_TEMPERATURES = 1000
Beta = float | Tensor
"""One inverse temperature, or a (rows, 1) tensor with one for each chain."""


class AnnealingPath:
    def __init__(self, model: Bipartite) -> None:
        self.model = model
        if model.base is None:
            # The hidden units at their resting means stand in for data that the model never saw.
            resting = model.hidden.mean(model.hidden_bias.new_zeros(1, model.hidden.size))
            field = model.visible_field(resting)[0].detach()
            self.base_field, self.base_precision = field, torch.ones_like(field)
        else:
            self.base_field, self.base_precision = model.base

    def _visible(self, beta: Beta) -> tuple[Units, Tensor]:
        """The visible units and their own field at β."""
        units = self.model.visible
        if units.is_real:
            units = units.with_precision((1 - beta) * self.base_precision + beta)
        return units, (1 - beta) * self.base_field + beta * self.model.visible_bias

    def draw_base(self, count: int, generator: Generator) -> Tensor:
        return self._visible(0.0)[0].sample(self.base_field.expand(count, -1).contiguous(), generator)

    def base_log_partition(self) -> Tensor:
        """log Z at β = 0, in float64."""
        units = self.model.visible.with_precision(self.base_precision.double())
        silence = self.base_field.new_zeros(1, self.model.hidden.size, dtype=torch.float64)
        visible_part = units.log_normalizer(self.base_field.double()[None]).sum()
        return visible_part + self.model.hidden.log_normalizer(silence).sum()

    def log_weight(self, visible: Tensor, beta: Beta, hidden_field: Tensor | None = None) -> Tensor:
        """The unnormalised log-probability of each row at β, with the hidden units summed out, in float64."""
        if hidden_field is None:
            hidden_field = self.model.hidden_field(visible)
        beta = beta.double() if isinstance(beta, Tensor) else torch.full((1,), beta, dtype=torch.float64)
        beta = beta.to(visible.device)
        units, field = self._visible(beta)
        visible = visible.double()
        own = (visible * field - units.energy(visible)).sum(-1)
        return own + self.model.hidden.log_normalizer(beta * hidden_field.double()).sum(-1)

    def sweep(
        self, visible: Tensor, beta: Beta, generator: Generator, hidden_field: Tensor | None = None
    ) -> Tensor:
        """One Gibbs sweep at β."""
        if hidden_field is None:
            hidden_field = self.model.hidden_field(visible)
        hidden = self.model.hidden.sample(beta * hidden_field, generator)
        units, field = self._visible(beta)
        pull = self.model.coupling.down(hidden, torch.zeros_like(self.base_field))
        return units.like(visible).sample(field + beta * pull, generator)

    @torch.no_grad()
    def run(self, visible: Tensor, betas: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """Carry chains through `betas` (float64, rising or falling). Returns states and AIS log weights."""
        model = self.model
        if (groups := model.kernel_groups) is not None:
            biases = model.visible_bias, model.hidden_bias, self.base_field
            return kernels.anneal(model.coupling, *biases, visible, betas, generator, groups=groups)  # type: ignore[arg-type]
        total = torch.zeros(len(visible), dtype=torch.float64, device=visible.device)
        for previous, beta in zip(betas[:-1].tolist(), betas[1:].tolist(), strict=True):
            field = model.hidden_field(visible)
            total += self.log_weight(visible, beta, field) - self.log_weight(visible, previous, field)
            visible = self.sweep(visible, beta, generator, field)
        return visible, total

    @torch.no_grad()
    def carry(self, visible: Tensor, betas: Tensor, generator: Generator) -> Tensor:
        """The states of `run`. Outside the fused kernel, its weights would be most of the work."""
        if self.model.kernel_groups is not None:
            return self.run(visible, betas, generator)[0]
        for beta in betas[1:].tolist():
            visible = self.sweep(visible, beta, generator)
        return visible

    def ladder(self, count: int) -> Tensor:
        """`count` inverse temperatures from 0 to 1, in float64 on the CPU.

        They are evenly spaced, except that real-valued units much narrower than their data need more near 0.
        """
        if not 2 <= count <= MAX_TEMPERATURES:
            raise DBNError(f"Tempering needs from 2 to {MAX_TEMPERATURES} temperatures, not {count}.")
        even = torch.linspace(0, 1, count, dtype=torch.float64)
        least = float(self.base_precision.min())
        if least > 0.99:
            return even
        # Evenly spaced in β + log(precision at β), both scaled to 0..1, by interpolating a fine table.
        share = torch.linspace(0, 1, 4096, dtype=torch.float64)
        table = (least ** (1 - share) - least) / (1 - least)
        betas = table[torch.searchsorted((share + table) / 2, even).clamp(max=len(table) - 1)]
        betas[0], betas[-1] = 0, 1
        return betas
