"""Everything that a phase of training needs in order to go on exactly where it stopped."""

from dataclasses import dataclass, field

import torch
from torch import Generator, Tensor

from dbn.errors import DBNError
from dbn.ranks import Ranks
from dbn.training.objective import Objective
from dbn.training.optimizer import Optimizer
from dbn.training.session import Record, Snapshot


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _from_under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}/"
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


@dataclass
class PhaseState:
    objective: Objective
    optimizer: Optimizer
    generator: Generator
    ranks: Ranks
    epoch: int = 0
    finished: bool = False
    records: list[Record] = field(default_factory=list)
    best_epoch: int = 0
    best_score: float | None = None
    best_parameters: dict[str, Tensor] = field(default_factory=dict)

    def offer(self, score: float) -> None:
        """Keep the parameters if `score` is the highest yet."""
        if self.best_score is None or score > self.best_score:
            self.best_epoch, self.best_score = self.epoch, score
            self.best_parameters = {name: t.clone() for name, t in self.objective.model.state_dict().items()}

    def finish(self) -> None:
        if self.best_parameters:
            self.objective.model.load_state_dict(self.best_parameters)
            self.objective.refresh()
        self.finished = True

    def snapshot(self) -> Snapshot:
        """Every process must call this. A finished phase needs only its parameters."""
        tensors = _under("model", self.objective.model.state_dict())
        if not self.finished:
            tensors |= _under("moments", self.optimizer.moments) | _under("best", self.best_parameters)
            own = {name: tensor.cpu() for name, tensor in self.objective.state.items()}
            for rank, (state, random) in enumerate(self.ranks.gather((own, self.generator.get_state()))):
                tensors |= _under(f"state{rank}", state) | {f"random{rank}": random}
        return tensors, {
            "epoch": self.epoch,
            "finished": self.finished,
            "records": self.records,
            "best_epoch": self.best_epoch,
            "best_score": self.best_score,
            "processes": self.ranks.size,
            "device": self.generator.device.type,
        }

    def restore(self, snapshot: Snapshot) -> None:
        tensors, facts = snapshot
        device = self.generator.device
        try:
            self.objective.model.load_state_dict(_from_under("model", tensors))
        except RuntimeError as error:
            raise DBNError(
                "The checkpoint is of another model. Has the data changed since it was made?"
            ) from error
        self.objective.refresh()
        self.epoch, self.finished, self.records = facts["epoch"], facts["finished"], facts["records"]
        self.best_epoch, self.best_score = facts["best_epoch"], facts["best_score"]
        if self.finished:
            return
        self.best_parameters = _from_under("best", tensors)
        for name, moment in _from_under("moments", tensors).items():
            self.optimizer.moments[name].copy_(moment)
        state = _from_under(f"state{self.ranks.rank % facts['processes']}", tensors)
        self.objective.state.update({name: tensor.to(device, copy=True) for name, tensor in state.items()})
        if (facts["processes"], facts["device"]) == (self.ranks.size, device.type):
            self.generator.set_state(tensors[f"random{self.ranks.rank}"].clone())
        else:
            # The saved streams do not fit this hardware, so go on with new ones.
            self.generator.manual_seed(self.generator.initial_seed() + self.epoch)

    def has_diverged(self, limit: float) -> bool:
        peaks = [parameter.abs().max() for parameter in self.objective.model.parameters()]
        return not bool(torch.stack(peaks).max() < limit)
