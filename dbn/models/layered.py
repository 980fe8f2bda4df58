"""The maths of a deep Boltzmann machine on plain tensors: fields, mean field and its bound.

Layer 0 is visible and holds standard values. Label units, if any, are the last layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from dbn.couplings import Coupling
from dbn.couplings.alternating import Alternating
from dbn.models.bipartite import Bipartite
from dbn.units import Units, join

# Rounding keeps float32 means twitching by about this much, however long they are iterated.
_NOISE_IN_EPSILONS = 100


@dataclass(frozen=True)
class MeanField:
    means: list[Tensor]
    """One for every layer, the visible one first. Observed units keep their values."""
    converged: Tensor
    """Whether each row did."""


@dataclass(frozen=True)
class Layered:
    units: list[Units]
    coupling: Alternating
    biases: list[Tensor]

    @property
    def couplings(self) -> Sequence[Coupling]:
        return self.coupling.couplings

    def field(self, layer: int, states: Sequence[Tensor]) -> Tensor:
        return self.coupling.layer_field(layer, states, self.biases[layer])

    def energy(self, states: Sequence[Tensor]) -> Tensor:
        total = (self.units[0].energy(states[0]) - states[0] * self.biases[0]).sum(-1)
        for layer, coupling in enumerate(self.couplings, 1):
            total = total - (states[layer] * coupling.up(states[layer - 1], self.biases[layer])).sum(-1)
        return total

    def bound(self, means: Sequence[Tensor], visible: Tensor) -> Tensor:
        """Expected negative energy plus entropy: a lower bound on log p(observed) + log Z of each row.

        Units that are NaN in `visible` are taken at their best distribution given the layer above.
        """
        field, gaps = self.field(0, means), visible.isnan()
        known = visible.nan_to_num()
        observed = known * field - self.units[0].energy(known)
        total = torch.where(gaps, self.units[0].log_normalizer(field), observed).sum(-1)
        for layer in range(1, len(self.units)):
            mean = means[layer]
            own = self.biases[layer]
            own = own if layer == 1 else self.couplings[layer - 1].up(means[layer - 1], own)
            entropy = torch.special.entr(mean)
            if self.units[layer].name == "bernoulli":
                entropy = entropy + torch.special.entr(1 - mean)
            total = total + (mean * own + entropy).sum(-1)
        return total

    def _first_guess(self, visible: Tensor, labels: Tensor | None) -> list[Tensor]:
        """A pass up in which a layer's input is doubled, to stand in for the hidden layer above it."""
        means = [visible]
        hidden_depth = len(self.couplings) - (self.units[-1].name == "categorical")
        for layer, coupling in enumerate(self.couplings, 1):
            gain = 2 if layer < hidden_depth else 1
            means.append(self.units[layer].mean(coupling.up(gain * means[-1], self.biases[layer])))
        if labels is not None:
            means[-1] = torch.where(labels.isnan(), means[-1], labels)
        return means

    def mean_field(
        self,
        visible: Tensor,
        labels: Tensor | None = None,
        *,
        guess: Tensor | None = None,
        tolerance: float = 1e-4,
        max_iterations: int = 100,
        damping: float = 0.0,
        has_gaps: bool | None = None,
        never_waits: bool = False,
    ) -> MeanField:
        """Coordinate ascent on the bound, one layer at a time. NaN marks unobserved units and labels.

        Each row stops on its own, so its result does not depend on the other rows. Unobserved visible
        units start from `guess`. `never_waits` suits a GPU: with `has_gaps` given, no value is read on the
        host, because settled rows are held still through all the iterations instead of leaving.
        """
        tolerance = max(tolerance, _NOISE_IN_EPSILONS * torch.finfo(visible.dtype).eps)
        has_gaps = bool(visible.isnan().any()) if has_gaps is None else has_gaps
        start = torch.where(visible.isnan(), 0 if guess is None else guess, visible) if has_gaps else visible
        means = self._first_guess(start, labels)
        result = [start if not has_gaps else start.clone(), *(mean.clone() for mean in means[1:])]
        # Fully observed rows give the first hidden layer an input that never changes.
        from_below = None if has_gaps else self.couplings[0].up(visible, self.biases[1])
        top, first = len(self.couplings), 0 if has_gaps else 1
        rows = torch.arange(len(visible), device=visible.device)
        converged = torch.zeros(len(visible), dtype=torch.bool, device=visible.device)
        for iteration in range(1, max_iterations + 1):
            change = visible.new_zeros(len(rows))
            for layer in range(first, top + 1):
                if layer == 1 and from_below is not None:
                    field = self.couplings[1].down(means[2], from_below) if top > 1 else from_below
                else:
                    field = self.field(layer, means)
                target = self.units[layer].mean(field)
                observed = visible if layer == 0 else labels if layer == top else None
                if observed is not None:
                    target = torch.where(observed.isnan(), target, observed)
                change = torch.maximum(change, (target - means[layer]).detach().abs_().amax(1))
                target = target.lerp(means[layer], damping) if damping else target
                means[layer] = (
                    torch.where(converged[:, None], means[layer], target) if never_waits else target
                )
            settled = change <= tolerance
            if never_waits:
                converged, result = converged | settled, means
                continue
            leaving = settled if iteration < max_iterations else torch.ones_like(settled)
            if not leaving.any():
                continue
            converged[rows[settled]] = True
            for layer in range(first, top + 1):
                result[layer][rows[leaving]] = means[layer][leaving]
            staying = (~leaving).nonzero()[:, 0]
            if not len(staying):
                break
            rows, means[first:] = rows[staying], [mean[staying] for mean in means[first:]]
            visible = visible[staying] if has_gaps else visible
            labels = None if labels is None else labels[staying]
            from_below = None if from_below is None else from_below[staying]
        return MeanField(result, converged)

    def draw_posterior(
        self,
        means: Sequence[Tensor],
        gaps: Tensor | None,
        labels: Tensor | None,
        steps: int,
        generator: Generator,
    ) -> list[Tensor]:
        """Gibbs sweeps of all that is unseen, from mean field. Even layers end as states, odd as means."""
        states, top = list(means), len(self.couplings)

        def settle(first: int, *, draws: bool) -> None:
            for layer in range(first, top + 1, 2):
                units, field = self.units[layer], self.field(layer, states)
                new = units.sample(field, generator) if draws else units.mean(field)
                is_held = layer == top and labels is not None
                states[layer] = torch.where(labels.isnan(), new, labels) if is_held else new  # type: ignore[arg-type, union-attr]

        for _ in range(steps):
            settle(1, draws=True)
            settle(2, draws=True)
            if gaps is not None:
                states[0] = torch.where(
                    gaps, self.units[0].sample(self.field(0, states), generator), states[0]
                )
        settle(1, draws=False)
        return states

    def descend(self, features: Tensor, layer: int, iterations: int = 30) -> Tensor:
        """The mean-field visible means given the values of one layer, which screens off those above it."""
        means = [features] * (layer + 1)
        for below in reversed(range(layer)):
            gain = 2 if below else 1
            means[below] = self.units[below].mean(
                self.couplings[below].down(gain * means[below + 1], self.biases[below])
            )
        for _ in range(iterations if layer > 1 else 0):
            for below in reversed(range(layer)):
                means[below] = self.units[below].mean(self.field(below, means))
        return means[0]

    def given_top(self, values: Tensor) -> "Layered":
        """The other layers when the last one has these values."""
        bias = self.biases[-2] + self.couplings[-1].matrix @ values
        return Layered(self.units[:-1], Alternating(self.couplings[:-1]), [*self.biases[:-2], bias])

    def bipartite(self) -> Bipartite:
        """The even layers against the odd ones. It shares the weights, but has copies of the biases."""
        biases = torch.cat(self.biases[::2]), torch.cat(self.biases[1::2])
        return Bipartite(join(self.units[::2]), join(self.units[1::2]), self.coupling, *biases)
