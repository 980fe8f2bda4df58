"""The phases of training on series."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dbn.data import Rows
from dbn.data.batches import Examples
from dbn.inference.inputs import at_most
from dbn.inference.temporal.likelihood import step_likelihoods
from dbn.models.temporal import Temporal, Timeline
from dbn.models.temporal.step import other_units
from dbn.settings import Auto, Fraction
from dbn.training.callbacks import Monitor
from dbn.training.loop import train
from dbn.training.plan import LoopSettings, Plan, StepSchedule, or_auto
from dbn.training.session import Session
from dbn.training.temporal.autoregression import Autoregression, fit_corrections
from dbn.training.temporal.calibration import calibrate
from dbn.training.temporal.objectives import Conditional, Errors, Stretches, law_of

_SAMPLE_VALUES, _CURVE_STEPS = 2**22, 500
_VOLATILITY_UPDATES, _FILLING_ROUNDS = 400, 3
_MOST_CORRELATED, _MOST_CAUSE_STATES = 256, 64


class SeriesPretrain(LoopSettings):
    gibbs_steps: StepSchedule = 15
    """The sweeps of each step's own chain for an update. A layer of up to 10 units gets its exact gradient
    instead."""
    dropout: Fraction | Auto = "auto"
    """The share of the context that each update leaves out; `auto` is 0.5 with a recurrent network, else
    0."""


def _sample(model: Temporal, steps: Tensor) -> Tensor:
    return at_most(steps, max(1000, _SAMPLE_VALUES // (model.past * model.layer_units[0].size)))


def _direct_effects(causes: Tensor, errors: Tensor, units: Any) -> Tensor:
    """For the bits and words that explain most, as long as a gap in them all can still be summed over."""

    def effects(own: Tensor) -> Tensor:
        return torch.linalg.solve(own.T @ own + 2 * torch.eye(own.shape[1]).to(own), own.T @ errors)

    blocks = [block for _, block in units.blocks] if units else []
    are_codes = [block.name in ("bernoulli", "categorical") for block in blocks for _ in block.variables]
    is_kept, states = torch.zeros_like(causes[0]), 1
    columns = (
        [*zip(causes.split(units.variables, 1), is_kept.split(units.variables), are_codes, strict=True)]
        if units
        else []
    )
    for own, flags, is_code in sorted(
        columns, key=lambda one: -float((one[0] @ effects(one[0])).square().sum())
    ):
        if is_code and states * max(2, own.shape[1]) <= _MOST_CAUSE_STATES:
            states *= max(2, own.shape[1])
            flags.fill_(1)
    return effects(causes * is_kept)


def _start_errors(model: Temporal, timeline: Timeline, steps: Tensor) -> None:
    """The direct effects within a step, and the usual sizes of errors and of changes."""
    real, volatility, context = model.real, model.volatility, timeline.context(steps, model.past)
    rows = timeline.values[steps]
    errors = (rows - model.expected(context)).double()
    causes = errors[:, real:].nan_to_num()
    model.direct.copy_(
        _direct_effects(causes, errors[:, :real].nan_to_num(), other_units(model.layer_units[0], real))
    )
    errors = errors[:, :real] - causes @ model.direct.double()
    changes = (rows - context.lags[:, -1])[:, :real]
    for usual, values in ((volatility.typical, errors), (volatility.stride, changes)):
        usual.copy_(values.square().nanmean(0).sqrt().nan_to_num(1).clamp(min=1e-4))
    volatility.limits.copy_(torch.stack(timeline.filled[steps, :real].aminmax(dim=0)))


def _correlate(model: Temporal, timeline: Timeline, steps: Tensor) -> None:
    if (real := model.real) > _MOST_CORRELATED:
        return
    standard = model.given(timeline.context(steps, model.past), 0).standard(timeline.values[steps])[0]
    y = torch.nn.functional.normalize(standard[:, :real].nan_to_num().double(), dim=0)
    shrinkage = max(0.01, real / (real + len(steps)))
    variances, directions = torch.linalg.eigh((y.T @ y).lerp(torch.eye(real).to(y), shrinkage))
    model.root.copy_(directions * variances.sqrt() @ directions.T)
    model.inverse_root.copy_(directions * variances.rsqrt() @ directions.T)


def _train_layer(
    model: Temporal,
    depth: int,
    timeline: Timeline,
    splits: dict[str, Tensor],
    settings: SeriesPretrain,
    session: Session,
) -> None:
    steps, rbm = splits["train"], model.rbms[depth - 1]
    data = Stretches.of(timeline, steps, bool(model.recurrent))
    objective = Conditional(
        model, depth, settings.gibbs_steps, or_auto(settings.dropout, 0.5 * bool(model.recurrent))
    )
    batch = data.take(at_most(torch.arange(len(data)), 5000 * len(data) // len(steps) + 1))
    rbm.visible.remember(
        objective.inputs(
            law_of(model, batch, depth),
            batch,
            session.shared_generator("start", depth, device=session.device),
        )
    )
    resting = torch.full_like(rbm.hidden_bias, 0.5)[None]
    rbm.visible_bias.copy_(rbm.coupling().down(-resting, rbm.visible.base()[0])[0])
    counted = Examples(Rows(len(steps), 0, torch.empty_like))
    updates = 1500 if model.real else 3000
    own = settings.model_copy(
        update={"batch_size": or_auto(settings.batch_size, min(256, max(32, len(steps) // 10)))}
    )
    plan = own.plan(
        counted,
        updates=updates,
        adam_rate=0.01,
        momentum_rate=0.001,
        prior=1 if model.real else 5,
        epoch_range=(1, 100),
    )
    plan = replace(plan, batch_size=max(1, plan.batch_size * len(data) // len(steps)))

    def measure() -> dict[str, float]:
        model.read(timeline) if model.recurrent else None
        shown = {
            name: at_most(own, _CURVE_STEPS * (4 if model.real else 1))
            for name, own in splits.items()
            if len(own)
        }
        score = partial(step_likelihoods, model, timeline, runs=2, temperatures=100, depth=depth)
        return {
            f"{name}_likelihood": score(own, session.own_generator("curve"))[1].value
            for name, own in shown.items()
        }

    watch = "valid_likelihood" if len(splits["valid"]) else None
    train(f"layer {depth}", objective, data, plan, session, Monitor(measure, watch, keeps_best=True))


@torch.no_grad()
def fit_series(
    model: Temporal,
    timeline: Timeline,
    splits: dict[str, Tensor],
    settings: SeriesPretrain,
    session: Session,
    refits: bool,
) -> None:
    """`splits` has the train and the valid steps. If it `refits`, the linear part learns from both."""
    steps, both = splits["train"], torch.cat([*splits.values()]).sort().values
    if model.real:
        linear = Autoregression(model, timeline)
        for _ in range(_FILLING_ROUNDS if timeline.has_gaps else 1):
            linear.choose(both if refits else steps)
            linear.fit(steps)
            model.read(timeline)
        _start_errors(model, timeline, sample := _sample(model, steps))
        data, size = Stretches.of(timeline, sample, False), min(len(sample), 256)
        plan = Plan(
            math.ceil(_VOLATILITY_UPDATES / math.ceil(len(sample) / size)), size, 0.03, 30 / len(steps)
        )
        train("volatility", Errors(model), data, plan, replace(session, curve_points=0))
        _correlate(model, timeline, sample)
    model.read(timeline)
    for depth in range(1, len(model.rbms) + 1):
        _train_layer(model, depth, timeline, splits, settings, session)
    if model.real:
        fit_corrections(model, timeline, steps)
        calibrate(model, model.read(timeline), steps, splits["valid"], session.own_generator("calibration"))
        if refits:
            linear.fit(both)
            fit_corrections(model, timeline, both)
