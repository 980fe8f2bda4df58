"""The one training loop. It owns epochs, schedules and the all-reduce; all else is a callback."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dbn import kernels
from dbn.data.batches import Batch, Batches, Examples
from dbn.errors import DBNError
from dbn.files import prefixed, under
from dbn.ranks import ALONE
from dbn.training.callbacks import NOTHING, Monitor, Validation
from dbn.training.objective import Objective
from dbn.training.optimizer import Optimizer
from dbn.training.plan import Plan
from dbn.training.session import Callback, Record, Session

_DIVERGED_AT = 1e6
_LIGHT_WORK = 2**21
"""Parameters times rows in an update, below which other threads cost more than they save."""
_GROUP_VALUES = 2**19
"""The most values in the rows of a group of updates, which should stay in the cache."""


def train(
    phase: str, objective: Objective, data: Batches, plan: Plan, session: Session, monitor: Monitor = NOTHING
) -> list[Record]:
    """Train `objective.model` in place, and return the records. `phase` is unique within its stage."""
    loop = Loop(phase, objective, data, plan, session)
    loop.run([Validation(monitor), *session.callbacks])
    session.reseed_data_noise(phase, "after")
    return loop.records


class Loop:
    """One phase of training, with everything that it needs in order to go on exactly where it stopped."""

    def __init__(self, phase: str, objective: Objective, data: Batches, plan: Plan, session: Session) -> None:
        self.phase, self.objective, self.data, self.plan, self.session = phase, objective, data, plan, session
        self.title, self.model = f"{session.stage} {phase}".strip(), objective.model
        self.batches = math.ceil(len(data) / plan.batch_size)
        self._is_local = session.ranks.size > 1 and plan.sync_every > 1
        ranks = ALONE if self._is_local else session.ranks
        self.optimizer = Optimizer(
            self.model, adam=plan.adam, momentum=plan.momentum, decay=plan.weight_decay, ranks=ranks
        )
        self.generator = session.own_generator(phase)
        self._replayed = kernels.ReplayedUpdates([objective.state, objective.chains], self.generator)
        self.epoch = self.updates = self.best_epoch = 0
        self.is_done = self.is_finished = False
        self.records: list[Record] = []
        self.best_score: float | None = None
        self.best_parameters: dict[str, Tensor] = {}

    @torch.no_grad()
    def run(self, callbacks: Sequence[Callback]) -> None:
        try:
            for callback in callbacks:
                callback.on_start(self)
            if self.is_finished:
                return
            is_light = sum(map(Tensor.numel, self.model.parameters())) * self.plan.batch_size < _LIGHT_WORK
            while not self.is_done:
                with kernels.one_thread(is_light):
                    self._run_epoch(callbacks)
                    self._check()
                self.is_done = self.epoch >= self.plan.epochs
                for callback in callbacks:
                    callback.on_epoch(self)
            self.is_finished = True
            for callback in callbacks:
                callback.on_finish(self)
        finally:
            for callback in callbacks:
                callback.on_exit(self)

    @kernels.training_precision()
    def _run_epoch(self, callbacks: Sequence[Callback]) -> None:
        session = self.session
        shuffle = session.shared_generator(self.phase, "order", self.epoch)
        session.reseed_data_noise(self.phase, self.epoch, session.ranks.rank)
        order = torch.randperm(len(self.data), generator=shuffle)
        # Batches differ by at most one row, so no epoch ends on the noisy gradient of a few leftovers.
        size, longer = divmod(len(order), self.batches)
        first, done = self.epoch * self.batches, 0
        period = self.plan.sync_every if self._is_local else self.batches
        while done < self.batches:
            rows, alike = (size + 1, longer - done) if done < longer else (size, self.batches - done)
            most = min(alike, period - done % period)
            made = self._advance(order[done * size + min(done, longer) :], rows, first + done, most)
            done += made
            if self._is_local and (done % period == 0 or done == self.batches):
                # A checkpoint holds one set of moments.
                moments = self.optimizer.moments.values() if done == self.batches else ()
                session.ranks.equalize([*self.model.parameters(), *moments])
            for _ in range(made):
                self.updates += 1
                for callback in callbacks:
                    callback.on_update(self)
        self.epoch += 1

    def _advance(self, order: Tensor, rows: int, done: int, most: int) -> int:
        """Make at least one update on the next rows of `order`, after `done` others. Returns how many."""
        objective, data, total = self.objective, self.data, self.plan.epochs * self.batches
        objective.progress = done / total
        self.optimizer.prepare(self.plan.rate_at(objective.progress), self.updates + 1)
        # Rows that are drawn afresh would depend on how many are taken at once.
        if objective.takes_groups and isinstance(data, Examples) and not data.inputs.is_random:
            count = min(most, max(1, _GROUP_VALUES // (rows * data.inputs.width)))
            progress = [update / total for update in range(done, done + count)]
            batch = data.take(self.session.ranks.shard(order[: count * rows].view(count, rows).T).T.flatten())
            rates = [*map(self.plan.rate_at, progress)]
            if made := objective.step_group(batch, self.optimizer, self.generator, rates, progress):
                return made
        self._update(data.take(self.session.ranks.shard(order[:rows])))
        return 1

    def _update(self, batch: Batch) -> None:
        objective, optimizer = self.objective, self.optimizer
        may_replay = kernels.can_capture(batch.values) and self.session.ranks.size == 1
        if not may_replay or (key := objective.repeats(batch)) is None:
            objective.step(batch, optimizer, self.generator)
            return

        def update(parts: Sequence[Any], rule: kernels.Rule) -> None:
            optimizer.weight_rule = rule
            objective.step(Batch(*parts), optimizer, self.generator)

        # A user's callback may give a parameter other memory, or freeze it.
        places = tuple((own.data_ptr(), own.requires_grad) for own in self.model.parameters())
        self._replayed(
            update, (batch.values, batch.target, batch.weight), optimizer.weight_rule, (key, places)
        )

    @property
    def has_diverged(self) -> bool:
        peaks = [parameter.abs().max() for parameter in self.model.parameters() if parameter.numel()]
        return not bool(torch.stack(peaks).max() < _DIVERGED_AT)

    def _check(self) -> None:
        if self.has_diverged:
            raise DBNError(
                f"Training diverged in epoch {self.epoch} of {self.title}: parameters became NaN or passed "
                f"{_DIVERGED_AT:g}. Lower learning_rate (now {self.plan.learning_rate:g}), or leave it and "
                "the optimizer at their defaults. In a run folder, the last good checkpoint is kept."
            )

    def learning_state(self) -> dict[str, Tensor]:
        """The optimizer's moments, and each process's chains and running means. All must call it."""
        tensors = prefixed("moments/", self.optimizer.moments)
        state = {name: tensor.cpu() for name, tensor in self.objective.state.items()}
        chains = {name: tensor.cpu() for name, tensor in self.objective.chains.items()}
        for rank, own in enumerate(self.session.ranks.gather([state, chains])):
            tensors |= prefixed(f"state{rank}/", own[0]) | prefixed(f"chains{rank}/", own[1])
        return tensors

    def load_learning_state(self, tensors: dict[str, Tensor], updates: int, rank: int = 0) -> None:
        self.updates, device = updates, self.generator.device
        for name, moment in under("moments/", tensors).items():
            self.optimizer.moments[name].copy_(moment)
        for part, own in {"state": self.objective.state, "chains": self.objective.chains}.items():
            for name, tensor in under(f"{part}{rank}/", tensors).items():
                own[name] = tensor.to(device, copy=True)
