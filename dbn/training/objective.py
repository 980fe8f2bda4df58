"""An objective turns a batch into an update, and owns whatever state that needs."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from dbn.data.batches import Batch
from dbn.errors import DBNError
from dbn.training.optimizer import Optimizer


class Objective:
    """A subclass defines `losses`, which `step` descends by autograd, or a `step` of its own."""

    settles_at = 0.0
    """The progress before which validation figures say nothing, so that early stopping must wait."""
    progress = 0.0
    """The share of training that is done, from 0 to just below 1. The loop sets it."""
    takes_groups = False
    """Whether the loop should offer the next updates to `step_group`. It must hold from the start: rows that
    are worked out on demand depend on how many are taken at once, and a resumed run must take as many."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.state: dict[str, Tensor] = {}
        """Running means and the like. Of the objective, a checkpoint holds only this and `chains`."""
        self.chains: dict[str, Tensor] = {}
        """The state of its sampler, if it has one."""

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        """The loss of each row, (rows,), differentiable in the model's parameters."""
        raise DBNError(f"{type(self).__name__} must define `losses`, which gives the loss of each row.")

    def mean_loss(self, batch: Batch, generator: Generator) -> Tensor:
        losses = self.losses(batch, generator)
        if losses.shape != (len(batch.values),):
            raise DBNError(
                f"`losses` of {type(self).__name__} gave shape {tuple(losses.shape)} for {len(batch.values)} "
                "rows. Return one loss for each row, and leave the mean to the caller."
            )
        return batch.weighted(losses).mean()

    def step(self, batch: Batch, optimizer: Optimizer, generator: Generator) -> Any:
        """Make one update. Autograd is off."""
        with torch.enable_grad():
            optimizer.ascend_graph(-self.mean_loss(batch, generator), self.model.parameters())

    def step_group(
        self,
        batch: Batch,
        optimizer: Optimizer,
        generator: Generator,
        rates: Sequence[float],
        progress: Sequence[float],
    ) -> int:
        """Make updates on equal parts of the batch, at these rates, to the same bits as `step` would.

        The optimizer is prepared for the first. It may stop early, and returns how many it made.
        """
        return 0

    def repeats(self, batch: Batch) -> Hashable:
        """None, unless `step` never reads a value on the host and runs the same operations for as long as
        this answer stays the same. A GPU then replays them without Python."""
        return None

    def readings(self) -> dict[str, float]:
        """Figures of the latest updates that belong in the history, such as a swap rate."""
        return {}
