"""CD, PCD and parallel tempering. They differ only in where the model's samples come from."""

from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor

from dbn import kernels
from dbn.inference import ladder, temper
from dbn.models import RBM
from dbn.models.annealing import AnnealingPath
from dbn.models.bipartite import Bipartite
from dbn.training.centering import OFFSET_RATE, Sparsity, ascend_likelihood
from dbn.training.label_gradient import label_gradient
from dbn.training.learning import LayerSettings
from dbn.training.objective import Objective
from dbn.training.optimizer import Optimizer
from dbn.training.plan import scheduled
from dbn.training.real_units import Deviation, keep_normalizable
from dbn.units import Units

_GAP_MEAN_FIELD_STEPS = 3
_GAP_GIBBS_STEPS = 3


def is_grey(units: Units, rows: Tensor) -> bool:
    return not units.is_real and not units.is_state(rows).all()


class ContrastiveDivergence(Objective):
    """Chains start at the data. Missing values are drawn from the model, given the rest of their row.

    Grey data is compared with the means of the last reconstruction, as Hinton's guide has it. Against
    binary states the model would learn to tell grey from black and white, and little else.
    """

    can_fuse = True
    chain_names: tuple[str, ...] = ()
    discriminative_weight = 0.0
    """How much of the gradient of log p(label | the other visible units) each update adds."""

    def __init__(
        self,
        rbm: RBM,
        settings: LayerSettings,
        *,
        classes: int = 0,
        has_gaps: bool = False,
        is_grey: bool = False,
    ) -> None:
        super().__init__(rbm)
        self.classes, self.is_grey = classes, is_grey
        self.rbm, self.settings, self.has_gaps = rbm, settings, has_gaps
        self.maths = rbm.bipartite(with_base=False)
        self.deviation = Deviation(rbm.visible, settings.min_deviation) if rbm.visible.is_real else None
        self.settles_at = self.deviation.settles_at if self.deviation else 0.0
        target = settings.sparsity_target
        self.sparsity = None if target is None else Sparsity(target, settings.sparsity_cost)
        self._fused: tuple[Optimizer, kernels.ContrastiveStep | None] | None = None
        if not (rbm.visible.is_real or rbm.hidden_units.is_real):
            self.maths.link.allow_rounding()

    def refresh(self) -> None:
        self.maths.link.refresh()
        self._fused = None

    def step(self, batch: Tensor, optimizer: Optimizer, progress: float, generator: Generator) -> None:
        self.learn(batch, optimizer, progress, generator)

    def learn(self, batch: Tensor, optimizer: Optimizer, progress: float, generator: Generator) -> Tensor:
        """Make one update, and return the chains' visible states as standard values."""
        maths, visible = self.maths, self.rbm.visible.standardize(batch)
        if self.has_gaps:
            visible = self._draw_gaps(visible, generator)
        steps = scheduled(self.settings.gibbs_steps, progress)
        fused = self._fused_step(optimizer)
        if fused and (states := fused(visible, steps, optimizer.weight_rule, generator)) is not None:
            return states
        if fused:
            # The separate kernels replace the chains' tensors.
            self._fused = None
        field = maths.hidden_field(visible)
        data = visible, maths.hidden.mean(field)
        chains = self.model_states(visible, field, steps, generator)
        if self.deviation:
            self.deviation.ascend(visible, maths.visible_field(data[1]), optimizer)
            self.deviation.squeeze(progress)
        offsets = self.state if self.settings.centered else None
        biases = maths.visible_bias, maths.hidden_bias
        weight = self.discriminative_weight
        extra = label_gradient(maths, visible, field, weight * ~batch[:, -1].isnan()) if weight else None
        ascend_likelihood([maths.link], biases, data, chains, optimizer, offsets, self.sparsity, extra)
        if keep_normalizable(self.rbm, offsets):
            self.refresh()
        return chains[0]

    def _fused_step(self, optimizer: Optimizer) -> kernels.ContrastiveStep | None:
        """The same update in fewer calls, once the first update has made the chains and the offsets."""
        if self._fused and self._fused[0] is optimizer:
            return self._fused[1]
        maths, state, groups = self.maths, self.state, self.maths.kernel_groups
        names = ("offset0", "offset1") if self.settings.centered else ()
        if not state.keys() >= {*names, *self.chain_names}:
            return None
        step, parameters = None, (maths.weight, maths.visible_bias, maths.hidden_bias)
        is_plain = self.can_fuse and not (self.classes or self.discriminative_weight)
        if is_plain and groups is not None and optimizer.ranks.size == 1:
            step = kernels.ContrastiveStep(
                maths.link,
                parameters[1:],
                [optimizer.moments_of(parameter) for parameter in parameters],
                groups,
                chains=[state[name] for name in self.chain_names] or None,
                offsets=[state[name] for name in names] or None,
                offset_rate=OFFSET_RATE,
                sparsity=(self.sparsity.target, self.sparsity.cost) if self.sparsity else (0.0, 0.0),
                ends_on_means=self.is_grey,
            )
        self._fused = optimizer, step
        return step

    def model_states(
        self, visible: Tensor, field: Tensor, steps: int, generator: Generator
    ) -> tuple[Tensor, Tensor]:
        """Visible states and hidden means from the model, given the batch and its hidden field."""
        maths = self.maths.like(visible)
        if self.classes:
            field = self._relabelled(visible, field, generator)
        hidden = maths.hidden.sample(field, generator)
        if not self.is_grey:
            states, _, means = maths.gibbs_from_hidden(hidden, steps, generator)
            return states, means
        if steps > 1:
            _, hidden, _ = maths.gibbs_from_hidden(hidden, steps - 1, generator)
        reconstruction = maths.visible.mean(maths.visible_field(hidden))
        return reconstruction, maths.hidden.mean(maths.hidden_field(reconstruction))

    def _relabelled(self, visible: Tensor, field: Tensor, generator: Generator) -> Tensor:
        """The hidden field after drawing each label afresh from p(label | the other visible units).

        Hidden units soon hold the label so firmly that a short chain never changes it, and nothing then
        sets the labels' free energies against each other. This step sums the hidden units out instead.
        """
        maths, start = self.maths, visible.shape[1] - self.classes
        unlabelled = torch.addmm(field, visible[:, start:], maths.weight[start:], alpha=-1)
        labels = maths.visible.blocks[-1][1].sample(maths.scores_from_field(unlabelled), generator)
        return unlabelled.addmm_(labels, maths.weight[start:])

    def _draw_gaps(self, visible: Tensor, generator: Generator) -> Tensor:
        maths, layer = self.maths, self.rbm.visible
        incomplete = visible.isnan().any(1)
        clamp = visible[incomplete]
        if not len(clamp):
            return visible
        gaps = clamp.isnan()
        field = maths.hidden_field(torch.where(gaps, layer.standardize(layer.mean).nan_to_num(), clamp))
        for _ in range(_GAP_MEAN_FIELD_STEPS):
            expected = maths.visible.mean(maths.visible_field(maths.hidden.mean(field)))
            field = maths.hidden_field(torch.where(gaps, expected, clamp))
        hidden = maths.hidden.sample(field, generator)
        filled, _, _ = maths.gibbs_from_hidden(hidden, _GAP_GIBBS_STEPS, generator, clamp)
        return visible.index_put((incomplete,), filled)


class PersistentDivergence(ContrastiveDivergence):
    """Chains go on from where the last update left them."""

    chain_names = ("visible", "hidden")

    def __init__(self, rbm: RBM, settings: LayerSettings, chains: int, *, has_gaps: bool = False) -> None:
        super().__init__(rbm, settings, has_gaps=has_gaps)
        self.chains = chains

    def _one_per_chain(self, rows: Tensor) -> Tensor:
        return rows[torch.arange(self.chains, device=rows.device) % len(rows)]

    def model_states(
        self, visible: Tensor, field: Tensor, steps: int, generator: Generator
    ) -> tuple[Tensor, Tensor]:
        state = self.state
        if "hidden" not in state:
            state["visible"] = self._one_per_chain(visible)
            state["hidden"] = self.maths.hidden.sample(self._one_per_chain(field), generator)
        maths = self.maths.like(state["visible"])
        state["visible"], state["hidden"], means = maths.gibbs_from_hidden(state["hidden"], steps, generator)
        return state["visible"], means


class ParallelTempering(PersistentDivergence):
    """Each chain is a ladder of temperatures, down which states from other modes can travel."""

    can_fuse = False

    def model_states(
        self, visible: Tensor, field: Tensor, steps: int, generator: Generator
    ) -> tuple[Tensor, Tensor]:
        state, rungs = self.state, self.settings.temperatures
        path = AnnealingPath(replace(self.maths, base=self.rbm.visible.base()))
        if "ladder" not in state:
            state["ladder"] = self._one_per_chain(visible).repeat(rungs, 1, 1)
            state["swap_rates"] = visible.new_ones(rungs - 1)
        state["ladder"], rates = temper(path, state["ladder"], ladder(path, rungs), steps, generator)
        known = state["swap_rates"]
        known.lerp_(torch.where(rates.isnan(), known, rates.to(known)), 0.1)
        coldest = state["ladder"][-1]
        return coldest, self.maths.hidden.mean(self.maths.hidden_field(coldest))

    def readings(self) -> dict[str, float]:
        return {"least_swap_rate": self.state["swap_rates"].min().item()}


class _Doubled(Bipartite):
    """Not an energy model: each side's field has its own gain."""

    up_gain: float
    down_gain: Tensor

    def hidden_field(self, visible: Tensor) -> Tensor:
        return self.up_gain * super().hidden_field(visible)

    def visible_field(self, hidden: Tensor) -> Tensor:
        return self.down_gain * super().visible_field(hidden)

    @property
    def kernel_groups(self) -> None:
        return None


class DoubledDivergence(ContrastiveDivergence):
    """CD for one RBM of a DBM. A layer that will hear two neighbours hears this one twice instead."""

    def __init__(
        self, rbm: RBM, settings: LayerSettings, up_gain: float, down_gain: Tensor, **situation: Any
    ) -> None:
        super().__init__(rbm, settings, **situation)
        self.maths = doubled = _Doubled(**vars(self.maths))
        doubled.up_gain, doubled.down_gain = up_gain, down_gain
