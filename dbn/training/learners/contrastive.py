"""The one contrastive update: the data's statistics less the model's, which any sampler supplies."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor

from dbn import kernels
from dbn.data.batches import Batch
from dbn.models import Bipartite
from dbn.registry import METHODS
from dbn.samplers import Sampler, State
from dbn.samplers.from_data import FromData
from dbn.samplers.persistent import Persistent
from dbn.training.gradients.centering import OFFSET_RATE, Sparsity, Statistics, ascend_likelihood
from dbn.training.gradients.labels import label_gradient
from dbn.training.gradients.real_units import keep_normalizable
from dbn.training.learners.base import LENGTHS, LayerRole, Learner
from dbn.training.optimizer import Optimizer
from dbn.units import Units

_GAP_MEAN_FIELD_STEPS = 3
_GAP_GIBBS_STEPS = 3


class Contrastive(Learner):
    """It trains an RBM, alone or on top of a DBN. Missing values are drawn given the rest of their row.

    A DBM differs only in `bind`, `current`, `data_state` and `layers`.
    """

    takes_gaps = takes_unlabelled = True
    may_round = True
    burn_in = 0
    """The sweeps that new chains get before they count."""

    def __init__(self, model: Any, settings: Any, role: LayerRole, method: str) -> None:
        super().__init__(model, settings, role)
        self.sampler: Sampler = METHODS.find(method)(settings.temperatures, role.classes, role.is_grey)
        self.name, self.reads = method, (*self.sampler.reads, "sparsity_target")  # type: ignore[misc]
        target = getattr(settings, "sparsity_target", None)
        self.sparsity = None if target is None else Sparsity(target, settings.sparsity_cost)
        self.label_weight = getattr(settings, "discriminative_weight", 0.0)
        """How much of the gradient of log p(label | the other visible units) each update adds."""
        self._fused: kernels.ContrastiveStep | None = None
        self.bind()
        if not any(units.is_real for units in model.layer_units) and self.may_round:
            for coupling in self.couplings:
                coupling.allow_rounding()

    def objection(self) -> str | None:
        return LENGTHS if self.model.visible.units.has_lengths and self.name == "tempering" else None

    def bind(self) -> None:
        """Take hold of the model's parameters."""
        self.machine = machine = self.model.bipartite()
        self.couplings, self.biases = [machine.coupling], [machine.visible_bias, machine.hidden_bias]

    def current(self) -> Bipartite:
        """The model for the sampler. Plain Gibbs chains need no base, which takes time to work out."""
        is_gibbs = type(self.sampler) in (FromData, Persistent)
        return self.machine if is_gibbs else replace(self.machine, base=self.model.visible.base())

    def layers(self, state: State) -> list[Tensor]:
        return [state["visible"], state["hidden_mean"]]

    def completed(self, batch: Batch, generator: Generator) -> Tensor:
        """The batch in standard values, with its gaps drawn."""
        model, visible = self.machine, self.model.visible.standardize(batch.visible)
        if not (batch.has_gaps or batch.has_unlabelled) or not len(
            clamp := visible[(rows := visible.isnan().any(1))]
        ):
            return visible
        gaps = clamp.isnan()
        field = model.hidden_field(torch.where(gaps, self.model.visible.standard_mean, clamp))
        for _ in range(_GAP_MEAN_FIELD_STEPS):
            field = model.hidden_field(torch.where(gaps, model.visible_mean(model.hidden.mean(field)), clamp))
        hidden = model.hidden.sample(field, generator)
        return visible.index_put(
            (rows,), model.gibbs_from_hidden(hidden, _GAP_GIBBS_STEPS, generator, clamp)[0]
        )

    def data_state(self, visible: Tensor, batch: Batch) -> State:
        field = self.machine.hidden_field(visible)
        return {"visible": visible, "hidden_field": field, "hidden_mean": self.machine.hidden.mean(field)}

    def model_state(
        self, data: State, weight: Tensor | None, generator: Generator
    ) -> tuple[State, Tensor | None]:
        """Move the chains on. Returns their state, and the weight of each against the batch's rows."""
        model, sampler, rows, steps = self.current(), self.sampler, data["visible"], self.gibbs_steps
        if not sampler.is_persistent:
            model = model.like(rows)
            state = {name: data[name] for name in data.keys() & {"hidden_field"}} | sampler.init(
                model, rows, generator
            )
        else:
            count = len(self.chains["visible"]) if "visible" in self.chains else self._chain_count(len(rows))
            if model.visible.has_lengths:
                # Chain k takes the length of the batch's kth shortest row, so its length changes little.
                picked = rows.sum(1).argsort()[torch.arange(count, device=rows.device) * len(rows) // count]
                model, weight = model.like(rows[picked]), None if weight is None else weight[picked]
            elif weight is not None:
                weight = weight.mean(0, keepdim=True)
            if not (state := self.chains):
                start = rows[torch.arange(count, device=rows.device) % len(rows)]
                state, steps = sampler.init(model, start, generator), steps + self.burn_in
        state = sampler.advance(model, state, steps, generator)
        means = state.pop("hidden_mean", None)
        if sampler.is_persistent:
            self.chains.update(state)
        return state | {
            "hidden_mean": model.hidden_mean(state["visible"]) if means is None else means
        }, weight

    def _chain_count(self, rows: int) -> int:
        usual = self.sampler.usual_chains or self.role.batch_size or rows
        return self.role.ranks.share(usual if self.settings.chains == "auto" else self.settings.chains)

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        # The caller's optimizer may have changed the parameters in ways that leave no trace.
        self.bind()
        self.sampler.is_grey, layer = self.role.is_grey, self.model.visible
        with torch.no_grad():
            visible = self.completed(batch, generator)
            chains, weight = self.model_state({"visible": visible}, batch.weight, generator)
            rows = layer.restore(visible)
        # log Z does not depend on the scale, so the chains stay in standard values.
        expected = self.machine.free_energy(chains["visible"])
        return self.model.free_energy(rows) - (
            expected.mean() if weight is None else (weight * expected).mean() / weight.mean()
        )

    def step(self, batch: Batch, optimizer: Optimizer, generator: Generator) -> None:
        self.learn(batch, optimizer, generator)

    def learn(self, batch: Batch, optimizer: Optimizer, generator: Generator) -> Tensor:
        """Make one update, and return the chains' visible states as standard values."""
        visible = self.completed(batch, generator)
        fused = self._fused_step(optimizer) if batch.weight is None else None
        if (
            fused
            and (states := fused(visible, self.gibbs_steps, optimizer.weight_rule, generator)) is not None
        ):
            return states
        # The separate kernels replace the chains' tensors.
        self._fused = None
        data = self.data_state(visible, batch)
        chains, weight = self.model_state(data, batch.weight, generator)
        sides = Statistics(self.layers(data), batch.weight), Statistics(self.layers(chains), weight)
        if self._owned:
            with torch.enable_grad():
                ours, theirs = (self.machine.free_energy(side["visible"]) for side in (data, chains))
                gain = (theirs if weight is None else weight * theirs).mean() - batch.weighted(ours).mean()
                optimizer.ascend_graph(gain, self._owned)
        if self.deviation:
            self._ascend_scale(visible, data, batch, optimizer, generator)
        extra = None
        if self.label_weight:
            known = batch.weighted(self.label_weight * ~batch.visible[:, -1].isnan())
            extra = label_gradient(self.machine, visible, data["hidden_field"], known)
        offsets = self.state if self.settings.centered else None
        ascend_likelihood(self.couplings, self.biases, *sides, optimizer, offsets, self.sparsity, extra)
        if self.machine.hidden.is_real:
            keep_normalizable(self.model, offsets)
        return chains["visible"]

    def _ascend_scale(
        self, visible: Tensor, data: State, batch: Batch, optimizer: Optimizer, generator: Generator
    ) -> None:
        """log Z does not depend on the scale, so this gradient needs no chains."""
        assert self.deviation is not None
        layer = self.model.visible
        field = self.machine.visible_field(data["hidden_mean"])[:, : layer.units.size]
        if batch.has_gaps and visible is not data["visible"]:
            # The gradient needs the spread of a missing value, which mean field lacks.
            visible = torch.where(visible.isnan(), layer.units.sample(field, generator), visible)
        optimizer.ascend(layer.log_scale, batch.weighted(visible * (visible - field) - 1).mean(0))
        self.deviation.limit(self.progress)

    @cached_property
    def _owned(self) -> list[Tensor]:
        """The parameters that unit families own. They follow the gradient of the free energy."""
        families: list[Any] = [part for part in self.model.modules() if isinstance(part, Units)]
        return [parameter for family in families for parameter in family.parameters()]

    def _fused_step(self, optimizer: Optimizer) -> kernels.ContrastiveStep | None:
        """The same update in fewer calls, once the first has made the chains and the offsets.

        The kernel knows exactly these parts, and never stands in for a subclass of one.
        """
        machine, sampler, offsets = (
            self.machine,
            self.sampler,
            ("offset0", "offset1") * self.settings.centered,
        )
        if self._fused or type(self) is not Contrastive or (groups := machine.kernel_groups) is None:
            return self._fused
        is_cd = type(sampler) is FromData and not sampler.classes
        is_plain = (is_cd or (type(sampler) is Persistent and self.chains)) and not self.label_weight
        if is_plain and optimizer.ranks.size == 1 and self.state.keys() >= set(offsets):
            self._fused = kernels.ContrastiveStep(
                machine.coupling,
                self.biases,
                [optimizer.moments_of(parameter) for parameter in (machine.weight, *self.biases)],
                groups,
                chains=None if is_cd else [self.chains["visible"], self.chains["hidden"]],
                offsets=[self.state[name] for name in offsets] or None,
                offset_rate=OFFSET_RATE,
                sparsity=(self.sparsity.target, self.sparsity.cost) if self.sparsity else (0.0, 0.0),
                ends_on_means=is_cd and sampler.is_grey,
            )
        return self._fused

    def readings(self) -> dict[str, float]:
        return self.sampler.readings(self.chains)
