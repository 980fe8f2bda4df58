"""The one training loop: epochs, schedules, validation, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from dbn import kernels
from dbn.data.rows import Rows
from dbn.errors import DBNError
from dbn.training.objective import Objective
from dbn.training.optimizer import Optimizer
from dbn.training.phase_state import PhaseState
from dbn.training.plan import Plan
from dbn.training.session import Record, Session

_DIVERGED_AT = 1e6
_POINTS_ON_A_CURVE = 30
# Saving may take this share of the time, so that short epochs are not slowed by it.
_SAVING_SHARE = 0.02


@dataclass(frozen=True)
class Monitor:
    """`measure` gives named figures of the model as it stands.

    `watch` names the one that picks the best epoch. That happens when the plan has a `patience`, or
    always with `keeps_best`.
    """

    measure: Callable[[], dict[str, float]]
    watch: str | None = None
    higher_is_better: bool = True
    keeps_best: bool = False


def train(
    phase: str, objective: Objective, rows: Rows, plan: Plan, session: Session, monitor: Monitor | None = None
) -> list[Record]:
    """Train `objective.model` in place, and return this phase's records.

    If the session has a checkpoint of this phase, training goes on from it, or is skipped if it had
    finished. `phase` must be unique within its stage.
    """
    records = _Loop(phase, objective, rows, plan, session, monitor).run()
    session.reseed_data_noise(phase, "after")
    return records


class _Loop:
    def __init__(
        self,
        phase: str,
        objective: Objective,
        rows: Rows,
        plan: Plan,
        session: Session,
        monitor: Monitor | None,
    ) -> None:
        self.phase, self.rows, self.plan, self.session, self.monitor = phase, rows, plan, session, monitor
        self.title = f"{session.stage} {phase}".strip()
        watchable = monitor is not None and monitor.watch is not None
        if plan.patience and not watchable:
            raise DBNError(f"`patience` in {self.title} needs validation rows and a figure to track on them.")
        self.selects = monitor is not None and watchable and bool(plan.patience or monitor.keeps_best)
        self.batches = math.ceil(len(rows) / plan.batch_size)
        optimizer = Optimizer(
            objective.model,
            adam=plan.adam,
            momentum=plan.momentum,
            decay=plan.weight_decay,
            ranks=session.ranks,
        )
        self.state = PhaseState(objective, optimizer, session.own_generator(phase), session.ranks)
        self.next_save = 0.0

    @torch.no_grad()
    def run(self) -> list[Record]:
        state, observer, checkpoints = self.state, self.session.observer, self.session.checkpoints
        if checkpoints and (saved := self.session.ranks.from_first(lambda: checkpoints.load(self.title))):
            state.restore(saved)
        for record in state.records:
            observer.record(record)
        if state.finished:
            return state.records
        self.started = time.monotonic() - (state.records[-1]["seconds"] if state.records else 0)
        observer.begin(self.title, state.epoch * self.batches, self.plan.epochs * self.batches)
        try:
            while not self._is_done():
                self._save(if_due=True)
                with kernels.training_precision():
                    self._run_epoch()
                self._check()
                self._measure()
            state.finish()
            self._save(if_due=False)
        finally:
            observer.end()
        return state.records

    def _is_done(self) -> bool:
        state, patience = self.state, self.plan.patience
        if patience and state.best_score is not None and state.epoch - state.best_epoch >= patience:
            return True
        return state.epoch >= self.plan.epochs

    def _run_epoch(self) -> None:
        state, session = self.state, self.session
        shuffle = session.shared_generator(self.phase, "order", state.epoch)
        session.reseed_data_noise(self.phase, state.epoch, session.ranks.rank)
        # Batches differ by at most one row, so no epoch ends on the noisy gradient of a few leftovers.
        batches = torch.randperm(len(self.rows), generator=shuffle).tensor_split(self.batches)
        for done, indices in enumerate(batches, state.epoch * self.batches):
            progress = done / (self.plan.epochs * self.batches)
            state.optimizer.prepare(self.plan.rate_at(progress), done + 1)
            batch = self.rows.take(session.ranks.shard(indices))
            state.objective.step(batch, state.optimizer, progress, state.generator)
            session.observer.advance()
        state.epoch += 1

    def _check(self) -> None:
        if self.state.has_diverged(_DIVERGED_AT):
            kept = " The last good checkpoint is kept." if self.session.checkpoints else ""
            raise DBNError(
                f"Training diverged in epoch {self.state.epoch} of {self.title}: parameters became NaN or "
                f"passed {_DIVERGED_AT:g}. Lower learning_rate (now {self.plan.learning_rate:g}), or leave "
                f"it and the optimizer at their defaults.{kept}"
            )

    def _measure(self) -> None:
        state, monitor = self.state, self.monitor
        on_curve = (self.plan.epochs - state.epoch) % math.ceil(self.plan.epochs / _POINTS_ON_A_CURVE) == 0
        if not (self.selects or (on_curve and self.session.draws_curves)):
            return
        self.session.reseed_data_noise(self.phase, "measure")
        figures = self.session.ranks.from_first(monitor.measure) if monitor else {}
        has_settled = state.epoch > state.objective.settles_at * self.plan.epochs
        if monitor and monitor.watch and self.selects and has_settled:
            state.offer(figures[monitor.watch] if monitor.higher_is_better else -figures[monitor.watch])
        figures |= state.objective.readings()
        record: Record = {"stage": self.session.stage, "phase": self.phase, "epoch": state.epoch}
        record["seconds"] = round(time.monotonic() - self.started, 2)
        record |= {name: value for name, value in figures.items() if math.isfinite(value)}
        state.records.append(record)
        self.session.observer.record(record)

    def _save(self, *, if_due: bool) -> None:
        checkpoints, ranks, start = self.session.checkpoints, self.session.ranks, time.monotonic()
        if checkpoints is None or (if_due and not ranks.from_first(lambda: start >= self.next_save)):
            return
        tensors, facts = self.state.snapshot()
        ranks.from_first(
            lambda: checkpoints.save(self.title, (tensors, facts | {"stage": self.session.stage}))
        )
        self.next_save = start + (time.monotonic() - start) / _SAVING_SHARE
