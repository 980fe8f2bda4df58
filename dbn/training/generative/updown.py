"""Up-down: the contrastive wake-sleep of Hinton, Osindero and Teh (2006)."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor

from dbn import kernels
from dbn.couplings import Coupling
from dbn.data.batches import Batch, TrainingData
from dbn.models import DBN
from dbn.settings import NonNegative
from dbn.training.generative.balancing import BALANCED_ROWS, balance
from dbn.training.generative.monitors import deep_monitor
from dbn.training.learners.base import LayerRole, is_grey
from dbn.training.learners.contrastive import Contrastive
from dbn.training.loop import train
from dbn.training.objective import Objective
from dbn.training.optimizer import Optimizer
from dbn.training.session import Session
from dbn.training.settings import DeepSettings
from dbn.units import are_binary


class UpDownSettings(DeepSettings):
    discriminative_weight: NonNegative = 0.0
    """With label units: the weight of log p(label | the layer below) beside the top RBM's likelihood."""


class UpDown(Objective):
    """Generative weights learn from wake states, and recognition weights from sleep states.

    With grey data the dreamed visible layer holds means too; otherwise it is sampled. Deviations stay as
    pretraining left them, since the recognition weights are tuned to them.
    """

    def __init__(self, net: DBN, settings: UpDownSettings, role: LayerRole) -> None:
        super().__init__(net)
        top_role = replace(role, is_grey=role.is_grey and not net.layers)
        self.top = Contrastive(net.top, settings, top_role, settings.sampler_for(net.top))
        self.top.check()
        self.state, self.chains, self.dreams_means = self.top.state, self.top.chains, role.is_grey
        with torch.no_grad():
            self.layers: list[Any] = [(layer.visible, layer.layer_pair().standard) for layer in net.directed]
        if not any(units.is_real for units in net.layer_units):
            for _, machine in self.layers:
                machine.coupling.allow_rounding()

    def step(self, batch: Batch, optimizer: Optimizer, generator: Generator) -> None:
        values, self.top.progress = batch.values, self.progress
        gaps = values.isnan() if batch.has_gaps and self.layers else None
        values = values if gaps is None else self.model.fill(values)
        for layer, (_, machine) in zip(self.model.directed, self.layers, strict=True):
            if machine.coupling.uses > 1:
                machine.hidden_bias.copy_(machine.coupling.spread(layer.recognition_bias))
        # A lesson is a coupling, its bias, its inputs and its errors. All are worked out before any update.
        lessons: list[tuple[Coupling, Tensor, Tensor, Tensor]] = []
        for layer, machine in self.layers:
            standard = layer.standardize(values)
            values = machine.hidden.sample(machine.hidden_field(standard), generator)
            error = standard - machine.like(standard).visible_mean(values)
            error, gaps = error if gaps is None else error.masked_fill(gaps, 0), None
            lessons.append((machine.coupling.generation, machine.visible_bias, values, batch.weighted(error)))

        awake = replace(batch, values=values, has_gaps=False) if self.layers else batch
        chains = self.top.step(awake, optimizer, generator)
        values = self.model.top.visible.restore(chains)[:, : values.shape[1]].contiguous()
        for index, (layer, machine) in reversed(list(enumerate(self.layers))):
            units, field = machine.visible, machine.visible_field(values)
            is_mean = self.dreams_means and not index
            standard = units.mean(field) if is_mean else units.sample(field, generator)
            error = values - machine.hidden_mean(standard)
            # A chain that starts at a row stands for as many dreams as that row's weight.
            error = error if self.top.sampler.is_persistent else batch.weighted(error)
            bias = self.model.layers[index].recognition_bias
            lessons.append((machine.coupling.recognition, bias, standard, error))
            values = layer.restore(standard)

        for coupling, bias, inputs, error in lessons:
            optimizer.ascend_coupling(coupling, [kernels.Outer(inputs, error, 1 / len(inputs))])
            optimizer.ascend(bias, coupling.gathered(error.mean(0)))

    def repeats(self, batch: Batch) -> Hashable:
        self.top.progress = self.progress
        return self.top.repeats(batch) if are_binary(self.model.layer_units) else None

    def readings(self) -> dict[str, float]:
        return self.top.readings()


@torch.no_grad()
def up_down(net: DBN, data: TrainingData, settings: UpDownSettings, session: Session) -> None:
    """Tune the whole network in place."""
    examples = data.train.for_labels(net.classes)
    rate = min(0.003, 0.02 / math.sqrt(net.fan))
    plain = 0.0005 if any(units.is_real for units in net.layer_units) else 0.005
    plain /= max(coupling.uses for coupling in net.couplings())
    plan = settings.plan(examples, updates=2000, adam_rate=rate, momentum_rate=plain, epoch_range=(5, 300))
    grey = is_grey(net.layer_units[0], examples.inputs.sample(1000))
    role = LayerRole(net.classes, is_grey=grey, batch_size=plan.batch_size, ranks=session.ranks)
    monitor = deep_monitor(net, data, settings.track, session)
    train("all layers", UpDown(net, settings, role), examples, plan, session, monitor)
    if net.geometries[0] and not (net.top.geometry or net.classes):
        batch = examples.sample(BALANCED_ROWS)
        features = replace(batch, values=net.transform(batch.values, layer=len(net.layers)))
        balance(net.top, features, net.geometries[-2], session)
