"""Two layers of units and the weights between them: the maths of an RBM, on plain tensors.

An RBM is one of these; so is a DBM, with its even layers on one side and its odd layers on the other.
Visible values here are standard ones (see `VisibleLayer`).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Generator, Tensor

from dbn import kernels
from dbn.couplings import Coupling, Dense
from dbn.units import Bernoulli, Units, join, softmax_groups
from dbn.units.gaussian import Gaussian


@dataclass(frozen=True)
class Bipartite:
    """A bias is (units,), or (rows, units) for a model that is given a context for each row."""

    visible: Units
    hidden: Units
    coupling: Coupling
    visible_bias: Tensor
    hidden_bias: Tensor
    base: tuple[Tensor, Tensor] | None = None
    """The field and precision of independent visible units with the data's marginals, if known."""
    trajectory: Tensor | None = None
    """Earlier models from its training, one a row as `flat` gives them. Draws from the first are exact."""

    def flat(self) -> Tensor:
        """All parameters in one vector, so that the way between two models is a line."""
        return torch.cat([self.coupling.weight.flatten(), self.visible_bias, self.hidden_bias]).detach()

    def with_flat(self, parameters: Tensor) -> "Bipartite":
        shape = self.coupling.weight.shape
        weight, *biases = parameters.split([shape.numel(), self.visible.size, self.hidden.size])
        return Bipartite(self.visible, self.hidden, self.coupling.on(weight.view(shape)), *biases)

    @property
    def weight(self) -> Tensor:
        """The (visible, hidden) matrix."""
        return self.coupling.matrix

    def hidden_field(self, visible: Tensor) -> Tensor:
        return self.coupling.up(visible, self.hidden_bias)

    def visible_field(self, hidden: Tensor) -> Tensor:
        return self.coupling.down(hidden, self.visible_bias)

    def hidden_mean(self, visible: Tensor) -> Tensor:
        return self.hidden.mean(self.hidden_field(visible))

    def visible_mean(self, hidden: Tensor) -> Tensor:
        return self.visible.mean(self.visible_field(hidden))

    def energy(self, visible: Tensor, hidden: Tensor) -> Tensor:
        own = self.visible.energy(visible) - visible * self.visible_bias
        return own.sum(-1) + (self.hidden.energy(hidden) - hidden * self.hidden_field(visible)).sum(-1)

    def free_energy(self, visible: Tensor, hidden_field: Tensor | None = None) -> Tensor:
        field = self.hidden_field(visible) if hidden_field is None else hidden_field
        own = self.visible.energy(visible) - visible * self.visible_bias
        return own.sum(-1) - self.hidden.log_normalizer(field).sum(-1)

    @cached_property
    def kernel_groups(self) -> tuple[tuple[int, int], ...] | None:
        """The visible softmax groups if the fused kernels know exactly these parts, else None."""
        return None if self.visible.is_real else self.mixed_groups

    @cached_property
    def mixed_groups(self) -> tuple[tuple[int, int], ...] | None:
        """The same for the kernels that also know visible Gaussian units of unit variance."""
        if type(self.coupling) is not Dense or softmax_groups(self.hidden) != ():
            return None
        blocks = [
            Bernoulli(block.size)
            if type(block) is Gaussian and block.precision is Gaussian.precision
            else block
            for _, block in self.visible.blocks
        ]
        return softmax_groups(join(blocks))

    @torch.no_grad()
    def gibbs_from_hidden(
        self, hidden: Tensor, steps: int, generator: Generator, clamp: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Run at least one sweep, down and then up. Returns visible states, hidden states and hidden means.

        Visible units keep the values of `clamp`, except where it is NaN.
        """
        if clamp is None and (groups := self.kernel_groups) is not None:
            biases = self.visible_bias, self.hidden_bias
            return kernels.gibbs(self.coupling, *biases, hidden, steps, generator, groups=groups)  # type: ignore[arg-type]
        for _ in range(steps):
            visible = self.visible.sample(self.visible_field(hidden), generator)
            if clamp is not None:
                visible = torch.where(clamp.isnan(), visible, clamp)
            field = self.hidden_field(visible)
            hidden = self.hidden.sample(field, generator)
        return visible, hidden, self.hidden.mean(field)

    @torch.no_grad()
    def gibbs(self, visible: Tensor, steps: int, generator: Generator, clamp: Tensor | None = None) -> Tensor:
        """The visible states after `steps` sweeps, up and then down."""
        if not steps:
            return visible.clone()
        hidden = self.hidden.sample(self.hidden_field(visible), generator)
        return self.gibbs_from_hidden(hidden, steps, generator, clamp)[0]

    def like(self, visible: Tensor) -> "Bipartite":
        """This model given the lengths of these rows, which matters to multinomial units alone."""
        units = self.visible.like(visible)
        return self if units is self.visible else replace(self, visible=units)

    def swapped(self) -> "Bipartite":
        coupling = self.coupling.reversed(self.coupling.weight.mT)
        return Bipartite(self.hidden, self.visible, coupling, self.hidden_bias, self.visible_bias)

    def detached(self, dtype: torch.dtype | None = None) -> "Bipartite":
        """The same model outside autograd, in another dtype if one is given."""

        def plain(values: Tensor) -> Tensor:
            return values.detach().to(dtype or values.dtype)

        base = self.base and (plain(self.base[0]), plain(self.base[1]))
        biases = plain(self.visible_bias), plain(self.hidden_bias)
        trajectory = None if self.trajectory is None else plain(self.trajectory)
        coupling = self.coupling.on(plain(self.coupling.weight))
        return Bipartite(self.visible, self.hidden, coupling, *biases, base, trajectory)

    def given_last_block(self, values: Tensor) -> "Bipartite":
        """The model over the other visible units when the last block, such as a label, has these values.

        `values` is (size,), or (rows, size) for as many chains.
        """
        *kept, (span, _) = self.visible.blocks
        rest, trajectory = slice(0, span.start), None
        if self.trajectory is not None and values.ndim == 1:
            rungs = map(self.with_flat, self.trajectory)
            trajectory = torch.stack([rung.given_last_block(values).flat() for rung in rungs])
        return Bipartite(
            join([block for _, block in kept]),
            self.hidden,
            Dense(self.weight[rest]),
            self.visible_bias[rest],
            self.hidden_bias + values @ self.weight[span],
            self.base and (self.base[0][rest], self.base[1][rest]),
            trajectory,
        )

    def label_scores(self, features: Tensor) -> Tensor:
        """Minus the free energy of `features` with each label in the last block, up to a constant a row."""
        return self.scores_from_field(
            torch.addmm(self.hidden_bias, features, self.weight[: features.shape[1]])
        )

    def scores_from_field(self, field: Tensor) -> Tensor:
        """`label_scores`, from the hidden field that the features alone give."""
        split = self.visible.blocks[-1][0].start
        scores = [self.hidden.log_normalizer(field + weights).sum(-1) for weights in self.weight[split:]]
        return torch.stack(scores, 1) + self.visible_bias[split:]

    def without_label(self, visible: Tensor, field: Tensor) -> Tensor:
        """The hidden `field` of these rows, less what their last block adds to it."""
        split = self.visible.blocks[-1][0].start
        return torch.addmm(field, visible[:, split:], self.weight[split:], alpha=-1)
