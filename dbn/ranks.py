"""The processes that share one run, on torch.distributed. With a single process every call is free."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from dbn.errors import DBNError

T = TypeVar("T")

_LONGEST_WAIT = timedelta(days=1)
"""The others wait while the first process measures or writes alone. Torch allows 10 or 30 minutes."""


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> int:
        """How many of `count` chains each process runs. All run equally many, so it rounds up."""
        return -(-count // self.size)

    def shard(self, indices: Tensor) -> Tensor:
        """This process's part of `indices`. A few are repeated if that makes the parts equal."""
        if self.size == 1:
            return indices
        return indices[(torch.arange(self.share(len(indices))) * self.size + self.rank) % len(indices)]

    def average(self, values: Tensor) -> Tensor:
        """The mean over all processes. It may overwrite `values`."""
        if self.size > 1:
            values = values.contiguous()
            with self._together():
                distributed.all_reduce(values)
            values /= self.size
        return values

    def equalize(self, tensors: Sequence[Tensor]) -> None:
        """Set each tensor to its mean over all processes, in one exchange."""
        means = self.average(torch.cat([tensor.flatten() for tensor in tensors]))
        for tensor, mean in zip(tensors, means.split([*map(Tensor.numel, tensors)]), strict=True):
            tensor.copy_(mean.view_as(tensor))

    def gather(self, own: T) -> list[T]:
        """Every process's value, in order of rank."""
        if self.size == 1:
            return [own]
        values: list[Any] = [None] * self.size
        with self._together():
            distributed.all_gather_object(values, own)
        return values

    def from_first(self, compute: Callable[[], T]) -> T:
        """Call `compute` in the first process alone, and give all of them its result or its DBNError."""
        if self.size == 1:
            return compute()
        outcome: list[Any] = [None]
        if self.is_first:
            try:
                outcome = [compute()]
            except DBNError as error:
                outcome = [error]
        with self._together():
            distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], DBNError):
            raise outcome[0]
        return outcome[0]

    @contextmanager
    def _together(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise DBNError(
                f"Process {self.rank} lost contact with another of the {self.size} processes, so the run "
                "stops. Run the same command with --resume to go on from the last checkpoint."
            ) from error


ALONE = Ranks()


def _check_own_gpus(ranks: Ranks, device: torch.device) -> None:
    """NCCL fails or hangs on a shared GPU. An index proves nothing: each process may see other cards."""
    cards = ranks.gather(str(torch.cuda.get_device_properties(device).uuid))
    if len(set(cards)) < ranks.size:
        raise DBNError(
            f"Some of the {ranks.size} processes share a GPU, but each needs its own. Set device to cuda "
            "with no number, and start one process for each GPU."
        )


@contextmanager
def launched_ranks(device: torch.device) -> Iterator[Ranks]:
    """Join the other processes if torchrun started this one."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ALONE
        return
    ours = not distributed.is_initialized()
    starts_nccl = ours and device.type == "cuda" and distributed.is_nccl_available()
    if ours:
        # Python objects go by gloo, so the GPUs can be compared before NCCL first uses them.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if starts_nccl else "gloo", timeout=_LONGEST_WAIT)
    try:
        ranks = Ranks(distributed.get_rank(), distributed.get_world_size())
        if starts_nccl:
            _check_own_gpus(ranks, device)
        yield ranks
    finally:
        if ours:
            distributed.destroy_process_group()
