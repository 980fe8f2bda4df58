"""The one contrastive update: the data's statistics less the model's, which any sampler supplies."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor

from dbn import kernels
from dbn.couplings.base import evened
from dbn.data.batches import Batch
from dbn.models import Bipartite
from dbn.registry import METHODS
from dbn.samplers import Sampler, State
from dbn.samplers.from_data import FromData
from dbn.samplers.persistent import Persistent
from dbn.training.gradients.centering import OFFSET_RATE, Statistics, ascend_likelihood
from dbn.training.gradients.families import FamilyUpdate
from dbn.training.gradients.labels import label_gradient
from dbn.training.gradients.real_units import energy_slope, keep_normalizable
from dbn.training.learners.base import LayerRole, Learner
from dbn.training.optimizer import L1Decay, Optimizer
from dbn.training.plan import or_auto, scheduled
from dbn.units import are_binary

_PENALTIES = ("sparsity_target", "l1_decay", "motif_decay")
_GAP_MEAN_FIELD_STEPS = _GAP_GIBBS_STEPS = 3
_GAP_WEIGHTS = 2**17
"""The fused kernel draws gaps a row at a time, which does not pay with more weights than this."""


class Contrastive(Learner):
    """It trains an RBM, alone or on top of a DBN. Missing values are drawn given the rest of their row.

    A DBM differs only in `bind`, `current`, `data_state` and `layers`.
    """

    takes_gaps = takes_unlabelled = True
    may_round = True
    burn_in = 0
    """The sweeps that new chains get before they count."""
    _started = 0
    """How many chains the sampler was last asked for. It may choose to run fewer."""

    def __init__(self, model: Any, settings: Any, role: LayerRole, method: str) -> None:
        facts = {"temperatures": settings.temperatures, "classes": role.classes, "is_grey": role.is_grey}
        self.sampler: Sampler = METHODS.find(method).made(**facts)
        self.keeps_trajectory = self.sampler.keeps_trajectory
        super().__init__(model, settings, role)
        self.name, self.reads = method, (*self.sampler.reads, *_PENALTIES)  # type: ignore[misc]
        self.takes_lengths = method not in ("tempering", "trajectory", "stacked")
        target = getattr(settings, "sparsity_target", None)
        self.sparsity = None if target is None else (target, settings.sparsity_cost)
        self.label_weight = getattr(settings, "discriminative_weight", 0.0)
        """How much of the gradient of log p(label | the other visible units) each update adds."""
        self.l1 = L1Decay(getattr(settings, "l1_decay", 0.0), getattr(settings, "motif_decay", 0.0))
        # The fused kernel knows exactly these parts, and never stands in for a subclass of one.
        kind = type(self.sampler)
        is_plain = kind is Persistent or (kind is FromData and not role.classes)
        self.is_gibbs = kind in (FromData, Persistent)
        self._fused: kernels.ContrastiveStep | None = None
        self.bind()
        self.families = FamilyUpdate(model, self.machine)
        self.has_motifs = kind is Persistent and self.families.are_motifs
        is_plain &= self.has_motifs or not any(self.l1)
        self.takes_groups = self.may_fuse = is_plain and type(self) is Contrastive and not self.label_weight
        if self.may_round and not any(units.is_real for units in model.layer_units):
            for coupling in self.couplings:
                coupling.allow_rounding()

    def objection(self) -> str | None:
        if self.model.geometries[0] and self.name in ("trajectory", "stacked"):
            return "it has filters; use cd, pcd or tempering"
        has_moving_units = self.families.has_parameters and self.keeps_trajectory
        return "its units learn parameters of their own; use pcd or tempering" if has_moving_units else None

    def bind(self) -> None:
        """Take hold of the model's parameters."""
        self.machine = machine = self.model.bipartite()
        self.couplings, self.biases = [machine.coupling], [machine.visible_bias, self.model.hidden_bias]

    def current(self) -> Bipartite:
        """The model for the sampler. Plain Gibbs chains need no base, which takes time to work out."""
        if self.is_gibbs:
            return self.machine
        return replace(self.machine, base=self.model.visible.base(), trajectory=self.model.trajectory)

    def layers(self, state: State) -> list[Tensor]:
        return [state["visible"], state["hidden_mean"]]

    def completed(self, batch: Batch, generator: Generator) -> Tensor:
        """The batch in standard values, with its gaps drawn."""
        model, visible = self.machine, self.model.visible.standardize(batch.visible)
        if not (batch.has_gaps or batch.has_unlabelled) or not (rows := visible.isnan().any(1)).any():
            return visible
        clamp = visible[rows]
        gaps = clamp.isnan()
        field = model.hidden_field(torch.where(gaps, self.model.visible.standard_mean, clamp))
        for _ in range(_GAP_MEAN_FIELD_STEPS):
            field = model.hidden_field(torch.where(gaps, model.visible_mean(model.hidden.mean(field)), clamp))
        hidden = model.hidden.sample(field, generator)
        drawn, _, _ = model.gibbs_from_hidden(hidden, _GAP_GIBBS_STEPS, generator, clamp)
        return visible.index_put((rows,), drawn)

    def data_state(self, visible: Tensor, batch: Batch, generator: Generator) -> State:
        field = self.machine.hidden_field(visible)
        return {"visible": visible, "hidden_field": field, "hidden_mean": self.machine.hidden.mean(field)}

    def model_state(self, data: State, batch: Batch, generator: Generator) -> tuple[State, Tensor | None]:
        """Move the chains on. Returns their state, and the weight of each against the batch's rows."""
        model, sampler, rows, steps = self.current(), self.sampler, data["visible"], self.gibbs_steps
        state, weight = self.chains, batch.weight
        if not sampler.is_persistent:
            model = model.like(rows)
            state = {"hidden_field": data["hidden_field"]} if "hidden_field" in data else {}
            state |= sampler.init(model, rows.clone(), generator)
        elif (count := self._count_to_start(rows)) or model.visible.has_lengths:
            picked = self._picked(rows, count or len(state["visible"]), generator)
            model, weight = model.like(rows[picked]), None if weight is None else weight[picked]
            if count:
                old, self._started = state.get("visible", rows[:0]), count
                state = sampler.init(model, torch.cat([old, rows[picked[len(old) :]]]), generator)
                steps += self.burn_in
        state = sampler.advance(model, state, steps, generator)
        means = state.pop("hidden_mean", None)
        if sampler.is_persistent:
            self.chains.update(state)
            self.model.trajectory = state.get("trajectory")
        state["hidden_mean"] = model.hidden_mean(state["visible"]) if means is None else means
        if batch.weight is not None and sampler.is_persistent and not model.visible.has_lengths:
            weight = batch.weight.mean(0, keepdim=True)
        return state, weight

    def _count_to_start(self, rows: Tensor) -> int:
        """How many chains are wanted, or 0 if there are enough. A small first batch leaves too few."""
        wanted = or_auto(self.settings.chains, self.sampler.usual_chains or self.role.batch_size or len(rows))
        count = self.role.ranks.share(wanted)
        return 0 if self.chains and count <= max(len(self.chains["visible"]), self._started) else count

    def _picked(self, rows: Tensor, count: int, generator: Generator) -> Tensor:
        """For each chain, the row that it starts at, and whose length it takes if it holds word counts."""
        chains = torch.arange(count, device=rows.device)
        if not self.machine.visible.has_lengths:
            return chains % len(rows)
        # Going by rank changes each chain's length little. The shift gives every row the same chance.
        shift = torch.randint(len(rows), (), generator=generator, device=rows.device)
        return rows.sum(1).argsort()[(chains * len(rows) + shift) // count]

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        # The caller's optimizer may have changed the parameters in ways that leave no trace.
        self.bind()
        self.sampler.is_grey, like = self.role.is_grey, batch.values
        if (old := self.chains.get("visible", like)).dtype != like.dtype or old.device != like.device:
            for name, part in self.chains.items():
                self.chains[name] = part.to(like.device, like.dtype if part.dtype == old.dtype else None)
        with torch.no_grad():
            visible = self.completed(batch, generator)
            chains, weight = self.model_state({"visible": visible}, batch, generator)
            rows = self.model.visible.restore(visible)
        # log Z does not depend on the scale, so the chains stay in standard values.
        expected = self.machine.free_energy(chains["visible"])
        return self.model.free_energy(rows) - (expected if weight is None else weight * expected).mean()

    def step(self, batch: Batch, optimizer: Optimizer, generator: Generator) -> Tensor:
        """Make one update, and return the chains' visible states as standard values."""
        if self.couplings[0].uses > 1:
            self.bind()  # The machine has a copy of the bias for each unit.
        if self.may_fuse and self._has_costly_gaps(batch):
            batch = Batch(self.model.visible.restore(self.completed(batch, generator)), weight=batch.weight)
        own = [optimizer.weight_rule.rate], [self.progress]
        if (states := self._run_fused(batch, batch.visible, optimizer, generator, *own)) is not None:
            return states
        visible = self.completed(batch, generator)
        data = self.data_state(visible, batch, generator)
        chains, weight = self.model_state(data, batch, generator)
        if "pace" in chains:
            rule, pace = optimizer.weight_rule, optimizer.ranks.average(chains["pace"].clone())
            optimizer.weight_rule = rule._replace(rate=rule.rate * pace.item())
        sides = Statistics(self.layers(data), batch.weight), Statistics(self.layers(chains), weight)
        self.families.ascend(self.machine, (data, batch.weight), (chains, weight), optimizer)
        if self.deviation:
            optimizer.ascend(self.deviation.layer.log_scale, self._widening(visible, data, batch, generator))
            self.deviation.limit(self.progress)
        extra = None
        if self.label_weight:
            known = batch.weighted(self.label_weight * ~batch.visible[:, -1].isnan())
            extra = label_gradient(self.machine, visible, data["hidden_field"], known)
        offsets = self.state if self.settings.centered else None
        ascend_likelihood(
            self.couplings, self.biases, *sides, optimizer, offsets, self.sparsity, extra, self.l1
        )
        self.families.fix_gauge(self.couplings[0].weight, self.biases[1])
        if self.machine.hidden.is_real:
            keep_normalizable(self.model, offsets)
        return chains["visible"]

    def step_group(
        self,
        batch: Batch,
        optimizer: Optimizer,
        generator: Generator,
        rates: Sequence[float],
        progress: Sequence[float],
    ) -> int:
        size, count, sweeps = len(batch.values) // len(rates), len(rates), self.gibbs_steps
        if not isinstance(schedule := self.settings.gibbs_steps, int):
            count = next((k for k, own in enumerate(progress) if scheduled(schedule, own) != sweeps), count)
        rows = batch.visible[: size * count]
        states = self._run_fused(batch, rows, optimizer, generator, rates[:count], progress[:count])
        return 0 if states is None else count

    def _has_costly_gaps(self, batch: Batch) -> bool:
        is_costly = self.has_motifs or self.machine.coupling.products > _GAP_WEIGHTS
        return is_costly and (batch.has_gaps or batch.has_unlabelled)

    def _run_fused(
        self,
        batch: Batch,
        rows: Tensor,
        optimizer: Optimizer,
        generator: Generator,
        rates: Sequence[float],
        progress: Sequence[float],
    ) -> Tensor | None:
        """An update at each rate, on equal parts of the rows. None leaves it to the separate kernels."""
        weights = None if batch.weight is None else batch.weight[: len(rows)]
        if not self.may_fuse or not (weights is None or self.has_motifs) or self._has_costly_gaps(batch):
            self.takes_groups = False
            return None
        if not (fused := self._fused or self._fuse(rows[: len(rows) // len(rates)], optimizer)):
            return None
        if batch.has_gaps or batch.has_unlabelled:
            fused.gaps = kernels.Gaps(self.model.visible.mean, _GAP_MEAN_FIELD_STEPS, _GAP_GIBBS_STEPS)
        squeezes = [*map(self.deviation.squeeze, progress)] if self.deviation else ()
        states = fused(rows, self.gibbs_steps, optimizer.weight_rule, generator, rates, squeezes, weights)
        if states is None:
            # The separate kernels replace the chains' tensors.
            self._fused, self.takes_groups = None, False
        return states

    def _widening(self, visible: Tensor, data: State, batch: Batch, generator: Generator) -> Tensor:
        """The gradient of the visible scale. log Z does not depend on that, so it needs no chains."""
        field = self.machine.visible_field(data["hidden_mean"])[:, : visible.shape[1]]
        if batch.has_gaps and visible is not data["visible"]:
            # The gradient needs the spread of a missing value, which a DBM's mean field lacks.
            visible = torch.where(visible.isnan(), self.model.visible.units.sample(field, generator), visible)
        slope = energy_slope(self.model.visible.units, visible)
        return evened(batch.weighted(visible * (slope - field) - 1).mean(0), self.model.visible.channels)

    def _fuse(self, rows: Tensor, optimizer: Optimizer) -> kernels.ContrastiveStep | None:
        """The same update in fewer calls, once the first has made the chains and the offsets."""
        machine, persists = self.machine, self.sampler.is_persistent
        layer, deviation, scale = self.model.visible, self.deviation, None
        if deviation:
            limits, moments = (deviation.lowest, deviation.highest), optimizer.moments_of(layer.log_scale)
            scale = kernels.Scale(layer.real_mask, layer.location, layer.log_scale, *limits, moments)
        motifs = self.families.motifs(optimizer, self.l1) if self.has_motifs else None
        groups = () if motifs else machine.mixed_groups if scale else machine.kernel_groups
        if groups is None or optimizer.ranks.size > 1:
            self.may_fuse = False
        elif not (persists and self._count_to_start(rows)) and (self.state or not self.settings.centered):
            self._fused = kernels.ContrastiveStep(
                machine.coupling,
                self.biases,
                [optimizer.moments_of(parameter) for parameter in (machine.weight, *self.biases)],
                groups,
                chains=[self.chains["visible"], self.chains["hidden"]] if persists else None,
                offsets=[self.state["offset0"], self.state["offset1"]] if self.settings.centered else None,
                offset_rate=OFFSET_RATE,
                sparsity=self.sparsity or (0.0, 0.0),
                ends_on_means=self.sampler.is_grey and not persists,
                scale=scale,
                motifs=motifs,
            )
        return self._fused

    def repeats(self, batch: Batch) -> Hashable:
        is_whole = not (batch.has_gaps or batch.has_unlabelled)
        return self.gibbs_steps if self.is_gibbs and is_whole and are_binary(self.model.layer_units) else None

    def readings(self) -> dict[str, float]:
        return self.sampler.readings(self.chains)
