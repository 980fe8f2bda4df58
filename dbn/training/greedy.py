"""Greedy pretraining: each RBM learns from the hidden activations of the one below."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from pydantic import Field, field_serializer
from torch import Generator, Tensor

from dbn import kernels
from dbn.errors import DBNError
from dbn.models import RBM
from dbn.models.belief import DirectedLayer
from dbn.training.architecture import MAX_LAYERS
from dbn.training.contrastive import DoubledDivergence, is_grey
from dbn.training.examples import Examples, Study
from dbn.training.learners import (
    Situation,
    build_learner,
    check_learner,
    chosen_method,
    warn_of_idle_settings,
)
from dbn.training.learning import LayerSettings
from dbn.training.loop import train
from dbn.training.mirroring import can_mirror, mirror
from dbn.training.monitors import rbm_monitor
from dbn.training.objective import Objective
from dbn.training.plan import Plan
from dbn.training.session import Session

START_ROWS = 10_000
DECAY_TIMES_ROWS = 0.3


class PretrainSettings(LayerSettings):
    layers: list[LayerSettings] = Field(default=[], max_length=MAX_LAYERS)
    """Any of the settings above for single layers, bottom first. `{}` leaves a layer as it is."""

    @field_serializer("layers")
    def _only_what_was_set(self, layers: list[LayerSettings]) -> list[dict[str, Any]]:
        return [layer.model_dump(exclude_unset=True) for layer in layers]

    def for_layer(self, index: int) -> LayerSettings:
        own = self.layers[index].model_dump(exclude_unset=True) if index < len(self.layers) else {}
        return LayerSettings(**self.model_dump(exclude={"layers"}) | own)


def layer_plan(rbm: RBM, settings: LayerSettings, rows: int) -> Plan:
    has_real_units = rbm.visible.is_real or rbm.hidden_units.is_real
    # A ladder is slow to notice that modes have changed weight, and a high rate makes them swing.
    highest_rate = 0.005 if settings.method == "tempering" and not has_real_units else 0.02
    return settings.plan(
        rows,
        updates=3000,
        adam_rate=min(highest_rate, 0.1 / math.sqrt(max(rbm.weight.shape))),
        momentum_rate=0.001 if has_real_units else 0.02,
        weight_decay=DECAY_TIMES_ROWS / rows,
    )


def _situations(depth: int, examples: Examples, classes: int, for_dbm: bool) -> list[Situation]:
    situations = [Situation(for_dbm=for_dbm and depth > 1, is_sampled=k == depth - 1) for k in range(depth)]
    situations[0] = replace(situations[0], missing_values=examples.inputs.has_gaps)
    if classes:
        missing = examples.targets is None or bool(examples.targets.isnan().any())
        situations[-1] = replace(situations[-1], classes=classes, missing_labels=missing)
    return situations


def check_pretraining(
    rbms: Sequence[RBM], examples: Examples, settings: PretrainSettings, classes: int, *, for_dbm: bool
) -> None:
    if len(settings.layers) > len(rbms):
        raise DBNError(
            f"pretrain.layers has {len(settings.layers)} entries, for a model of {len(rbms)} layers."
        )
    for index, situation in enumerate(_situations(len(rbms), examples, classes, for_dbm)):
        check_learner(index + 1, rbms[index], settings.for_layer(index), situation)


def _doubled(rbm: RBM, settings: LayerSettings, situation: Situation, index: int, depth: int) -> Objective:
    down_gain = torch.full_like(rbm.visible_bias, 2 if index else 1)
    down_gain[len(down_gain) - situation.classes :] = 1
    rbm.visible_bias.div_(down_gain)
    up_gain = 2 if index < depth - 1 else 1
    return DoubledDivergence(rbm, settings, up_gain, down_gain, **situation.for_cd)


class _Propagation:
    """Turns the examples of one layer into those of the next."""

    def __init__(self, rbm: RBM, gain: float) -> None:
        level = DirectedLayer(rbm).level()
        self.level = replace(level, up_weight=gain * level.up_weight, up_bias=gain * level.up_bias)

    def fields(self, examples: Examples) -> Examples:
        level, has_gaps = self.level, examples.inputs.has_gaps
        link = kernels.Link(level.up_weight)

        def field(rows: Tensor) -> Tensor:
            rows = level.fill(rows) if has_gaps else rows
            return level.up_field(rows) if level.lower.is_real else link.up(rows, level.up_bias)

        return examples.through(field, level.upper.size)

    def means(self, examples: Examples) -> Examples:
        return self.fields(examples).through(self.level.upper.feature, self.level.upper.size).cached()

    def samples(self, examples: Examples, generator: Generator) -> Examples:
        upper = self.level.upper
        return (
            self.fields(examples).cached().through(lambda field: upper.sample(field, generator), upper.size)
        )


@torch.no_grad()
def pretrain(
    rbms: Sequence[RBM],
    study: Study,
    settings: PretrainSettings,
    session: Session,
    *,
    classes: int = 0,
    for_dbm: bool = False,
    for_features: bool = False,
    kept: int = 0,
) -> None:
    """Train the stack in place, bottom first. An RBM that has never seen data starts at its marginals.

    `for_dbm` doubles the inputs as `compose` expects. `for_features` says that this stack won't be sampled,
    which changes the `auto` method. The lowest `kept` RBMs are left as they are.
    """
    check_pretraining(rbms, study.train, settings, classes, for_dbm=for_dbm)
    situations = _situations(len(rbms), study.train, classes, for_dbm)
    situations[-1] = replace(situations[-1], is_sampled=not for_features)
    shown, used, drawn = study, [], False
    for index, (rbm, situation) in enumerate(zip(rbms, situations, strict=True)):
        own = settings.for_layer(index)
        if index >= kept:
            if drawn and not for_dbm and rbm.visible.base() is None and can_mirror(rbm, rbms[index - 1]):
                mirror(rbm, rbms[index - 1], shown.train.inputs.spread(START_ROWS))
            used.append((own, _train_layer(rbm, shown, own, situation, (index, len(rbms)), session)))
        if index < len(rbms) - 1:
            upward = _Propagation(rbm, 2 if for_dbm else 1)
            drawn = own.propagate == "samples"
            samples = study.map(partial(upward.samples, generator=session.data_noise)) if drawn else None
            study = study.map(upward.means)
            shown = samples or study
    warn_of_idle_settings(used)


def _train_layer(
    rbm: RBM,
    study: Study,
    settings: LayerSettings,
    situation: Situation,
    place: tuple[int, int],
    session: Session,
) -> str:
    """`place` is the layer's index and the stack's depth. Returns the method that was used."""
    rows = study.train.with_targets() if situation.classes else study.train.inputs
    sample = rows.spread(START_ROWS)
    if rbm.visible.base() is None:
        rbm.start_from(sample)
    situation = replace(situation, is_grey=is_grey(rbm.visible.units, sample))
    plan, monitor = layer_plan(rbm, settings, len(rows)), None
    if situation.for_dbm:
        objective = _doubled(rbm, settings, situation, *place)
    else:
        objective = build_learner(rbm, settings, situation, plan.batch_size, session.ranks)
        monitor = rbm_monitor(rbm, study, situation.classes, settings, session)
    train(f"layer {place[0] + 1}", objective, rows, plan, session, monitor)
    return chosen_method(rbm, settings, situation)


@torch.no_grad()
def start_stack(rbms: Sequence[RBM], examples: Examples, classes: int = 0) -> None:
    """Give an untrained stack the marginals of the data, without any learning."""
    rows = (examples.with_targets() if classes else examples.inputs).spread(START_ROWS)
    values, labels = rows[:, : examples.inputs.width], rows[:, examples.inputs.width :]
    for rbm in rbms[:-1]:
        rbm.start_from(values)
        level = DirectedLayer(rbm).level()
        values = level.up(level.fill(values))
    rbms[-1].start_from(torch.cat([values, labels], 1))
