"""Greedy pretraining: each RBM learns from the hidden activations of the one below."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from pydantic import Field, field_serializer
from torch import Generator, Tensor

from dbn.couplings.directed import Amplified
from dbn.data import Rows
from dbn.data.batches import Examples, TrainingData
from dbn.errors import DBNError
from dbn.models import RBM
from dbn.training.generative.architecture import MAX_LAYERS
from dbn.training.generative.balancing import BALANCED_ROWS, balance
from dbn.training.generative.filter_defaults import for_filters, usual_activity
from dbn.training.generative.low_rank import has_far_groups, start_low_rank
from dbn.training.generative.methods import build_learner, warn_of_idle_settings
from dbn.training.generative.mirroring import can_mirror, mirror
from dbn.training.generative.monitors import rbm_monitor
from dbn.training.learners.base import LayerRole, is_grey
from dbn.training.learners.contrastive import Contrastive
from dbn.training.loop import train
from dbn.training.plan import START_ROWS, Plan, or_auto
from dbn.training.session import Session
from dbn.training.settings import LayerSettings


class PretrainSettings(LayerSettings):
    layers: list[LayerSettings] = Field(default=[], max_length=MAX_LAYERS)
    """Any of the settings above for single layers, bottom first. `{}` leaves a layer as it is."""

    @field_serializer("layers")
    def _only_what_was_set(self, layers: list[LayerSettings]) -> list[dict[str, Any]]:
        return [layer.model_dump(exclude_unset=True) for layer in layers]

    def for_layer(self, index: int) -> LayerSettings:
        own = self.layers[index].model_dump(exclude_unset=True) if index < len(self.layers) else {}
        return LayerSettings(**self.model_dump(include=set(LayerSettings.model_fields)) | own)


def _layer_plan(rbm: RBM, settings: LayerSettings, examples: Examples) -> Plan:
    has_real = rbm.visible.is_real or rbm.hidden_units.is_real
    # A ladder is slow to notice that modes have changed weight, and a high rate makes them swing.
    highest_rate = 0.005 if settings.method == "tempering" and not has_real else 0.02
    rate = min(highest_rate, 0.1 / math.sqrt(rbm.fan))
    # The gradient of a shared weight is a sum over its uses.
    plain = (0.001 if has_real else 0.02) / rbm.coupling().uses
    return settings.plan(examples, updates=3000, adam_rate=rate, momentum_rate=plain)


def _roles(depth: int, examples: Examples, classes: int, for_dbm: bool) -> list[LayerRole]:
    roles = [LayerRole(for_dbm=for_dbm and depth > 1, is_sampled=k == depth - 1) for k in range(depth)]
    roles[0] = replace(roles[0], has_gaps=examples.inputs.has_gaps)
    roles[-1] = replace(roles[-1], classes=classes, has_unlabelled=bool(classes) and examples.has_unlabelled)
    return roles


def check_pretraining(
    rbms: Sequence[RBM], data: TrainingData, settings: PretrainSettings, classes: int, *, for_dbm: bool
) -> None:
    if (entries := len(settings.layers)) > len(rbms):
        raise DBNError(f"pretrain.layers has {entries} entries, for a model of {len(rbms)} layers.")
    for index, role in enumerate(_roles(len(rbms), data.train, classes, for_dbm)):
        own = settings.for_layer(index)
        own.check_data(data, rbms[index].widest)
        if own.patience and role.for_dbm:
            raise DBNError("pretrain.patience cannot work for a DBM, whose doubled RBMs have no likelihood.")
        try:
            build_learner(rbms[index], own, role)
        except DBNError as error:
            advice = " (`layers` under `pretrain` gives each layer its own method.)" * (len(rbms) > 1)
            raise DBNError(f"Layer {index + 1}: {error}{advice}") from None


def _double(learner: Contrastive, index: int, depth: int) -> None:
    """For one RBM of a DBM: a layer that will hear two neighbours hears this one twice instead."""
    machine = learner.machine
    down_gain = torch.full_like(machine.visible_bias, 2 if index else 1)
    down_gain[len(down_gain) - learner.role.classes :] = 1
    machine.visible_bias.div_(down_gain)
    up_gain = 2 if index < depth - 1 else 1
    learner.machine = replace(machine, coupling=Amplified(machine.coupling, up_gain, down_gain))


def _handed_up(rbm: RBM, gain: float, noise: Generator | None, rows: Rows) -> Rows:
    """What the next layer learns from: features, or with `noise` fresh samples of the hidden states."""
    units, pair = rbm.hidden_units.output, rbm.layer_pair()
    if gain != 1:
        pair = replace(pair, standard=replace(pair.standard, coupling=Amplified(rbm.coupling(), gain)))

    def field_of(values: Tensor) -> Tensor:
        values = pair.fill(values) if rows.has_gaps else values
        return pair.up_field(values) if pair.lower.is_real else pair.standard.hidden_field(values)

    fields = rows.map(field_of, units.size)
    if noise is None:
        return fields.map(units.feature, units.size).cached()
    return fields.cached().map(lambda field: units.sample(field, noise), units.size, is_random=True)


@torch.no_grad()
def pretrain(
    rbms: Sequence[RBM],
    data: TrainingData,
    settings: PretrainSettings,
    session: Session,
    *,
    classes: int = 0,
    for_dbm: bool = False,
    for_features: bool = False,
    kept: int = 0,
    title: str = "layer {}",
) -> None:
    """Train the stack in place, bottom first. An untouched RBM starts at the marginals of its data.

    `for_dbm` doubles the inputs as `compose` expects. `for_features` says that this stack won't be sampled,
    which changes the `auto` method. The lowest `kept` RBMs are left as they are. `title` names the phases.
    """
    samples, learners, gain = None, [], 2 if for_dbm else 1
    roles = _roles(len(rbms), data.train, classes, for_dbm)
    roles[-1] = replace(roles[-1], is_sampled=not for_features)
    for index, (rbm, role) in enumerate(zip(rbms, roles, strict=True)):
        own = for_filters(rbm, settings.for_layer(index), data.train)
        if index >= kept:
            if samples and not for_dbm and rbm.is_untouched and can_mirror(rbm, rbms[index - 1]):
                mirror(rbm, rbms[index - 1], samples.train.sample(START_ROWS))
            shown = (samples or data).map(partial(Examples.for_labels, classes=role.classes))
            learner, plan = _started(rbm, shown.train, own, role, session)
            if learner.name == "trajectory" and learner.role.is_new:
                start_low_rank(rbm, shown.train, plan.weight_decay, session)
            if role.for_dbm:
                _double(learner, index, len(rbms))
            monitor = rbm_monitor(learner, shown, session)
            train(title.format(index + 1), learner, shown.train, plan, session, monitor)
            learners.append(learner)
            if role.is_sampled and rbms[0].geometry and not (rbm.geometry or classes):
                balance(rbm, shown.train.sample(BALANCED_ROWS), rbms[index - 1].geometry, session)
        if index < len(rbms) - 1:
            draw = partial(_handed_up, rbm, gain, session.data_noise)
            samples = data.map_inputs(draw) if own.propagate == "samples" else None
            data = data.map_inputs(partial(_handed_up, rbm, gain, None))
    warn_of_idle_settings(learners)


def _started(
    rbm: RBM, examples: Examples, settings: LayerSettings, role: LayerRole, session: Session
) -> tuple[Any, Plan]:
    """Show the RBM the moments of its data. Returns its learner and its plan."""
    sample, is_new, plan = examples.sample(START_ROWS), rbm.is_untouched, _layer_plan(rbm, settings, examples)
    resting_field = math.log(settings.sparsity_target or usual_activity(rbm)) if rbm.geometry else 0.0
    if is_new:
        rbm.start_from(sample.visible, sample.weight, resting_field)
    elif not rbm.visible.has_seen_data:
        rbm.visible.remember(sample.visible, sample.weight)
    grey = is_grey(rbm.visible.units, sample.visible)
    role = replace(role, is_grey=grey, is_new=is_new, batch_size=plan.batch_size, ranks=session.ranks)
    # A run of format 1 goes on with the chains that it has.
    if settings.method == "auto" and role.is_sampled and is_new and session.format_version > 1:
        role = replace(role, has_far_groups=has_far_groups(rbm, examples))
    learner = build_learner(rbm, settings, role)
    if isinstance(learner, Contrastive) and learner.is_gibbs:
        plan = replace(plan, sync_every=or_auto(settings.sync_every, 50 if rbm.weight.is_cpu else 1))
    return learner, plan


@torch.no_grad()
def start_stack(rbms: Sequence[RBM], examples: Examples, classes: int = 0) -> None:
    """Give an untrained stack the marginals of the data, without any learning."""
    batch = examples.for_labels(classes).sample(START_ROWS)
    for rbm in rbms[:-1]:
        rbm.start_from(batch.values, batch.weight)
        pair = rbm.layer_pair()
        batch = replace(batch, values=pair.up(pair.fill(batch.values)))
    rbms[-1].start_from(batch.visible, batch.weight)
