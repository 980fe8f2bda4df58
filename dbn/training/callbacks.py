"""Validation, early stopping, and going on from an earlier call, as callbacks of the loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from dbn.errors import DBNError
from dbn.training.session import Callback


@dataclass(frozen=True)
class Monitor:
    """`measure` gives named figures of the model as it stands.

    `watch` names the one that picks the best epoch. That happens when the plan has a `patience`, or
    always with `keeps_best`.
    """

    measure: Callable[[], dict[str, float]] = dict
    watch: str | None = None
    higher_is_better: bool = True
    keeps_best: bool = False


NOTHING = Monitor()


def parameters_of(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


class Validation(Callback):
    """Records the monitor's figures, stops when `patience` runs out, and keeps the best epoch."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor

    def on_start(self, loop: Any) -> None:
        if loop.plan.patience and not self.monitor.watch:
            raise DBNError(f"`patience` in {loop.title} needs validation rows and a figure to track on them.")
        self.since = time.monotonic()

    def on_epoch(self, loop: Any) -> None:
        plan, session, monitor = loop.plan, loop.session, self.monitor
        watch = monitor.watch if plan.patience or monitor.keeps_best else None
        stride = session.curve_points and max(1, math.ceil(plan.epochs / session.curve_points))
        if not (watch or (stride and (plan.epochs - loop.epoch) % stride == 0)):
            return
        session.reseed_data_noise(loop.phase, "measure")
        figures = session.ranks.from_first(monitor.measure)
        if watch and loop.epoch > loop.objective.settles_at * plan.epochs:
            score = figures[watch] if monitor.higher_is_better else -figures[watch]
            if loop.best_score is None or score > loop.best_score:
                loop.best_epoch, loop.best_score = loop.epoch, score
                loop.best_parameters = parameters_of(loop.model)
            loop.is_done |= loop.epoch - loop.best_epoch >= (plan.patience or math.inf)
        figures |= loop.objective.readings()
        since, self.since = self.since, time.monotonic()
        seconds = round((loop.records[-1]["seconds"] if loop.records else 0) + self.since - since, 3)
        record = {"stage": session.stage, "phase": loop.phase, "epoch": loop.epoch, "seconds": seconds}
        loop.records.append(record | {name: value for name, value in figures.items() if math.isfinite(value)})
        session.record(loop.records[-1])

    def on_finish(self, loop: Any) -> None:
        if loop.best_parameters:
            loop.model.load_state_dict(loop.best_parameters)


class Continuation(Callback):
    """Gives each phase the optimizer and the chains that it had at the end of the last call."""

    def __init__(self) -> None:
        self.kept: dict[str, tuple[dict[str, Tensor], int]] = {}

    def on_start(self, loop: Any) -> None:
        if loop.title in self.kept:
            loop.load_learning_state(*self.kept[loop.title])

    def on_finish(self, loop: Any) -> None:
        self.kept[loop.title] = {name: t.cpu() for name, t in loop.learning_state().items()}, loop.updates
