"""The processes that share one run, on torch.distributed. With a single process every call is free."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from dbn.errors import DBNError

T = TypeVar("T")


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


@contextmanager
def launched_ranks(device: torch.device) -> Iterator[Ranks]:
    """Join the other processes if torchrun started this one."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ALONE
        return
    ours = not distributed.is_initialized()
    if ours:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size())
    finally:
        if ours:
            distributed.destroy_process_group()
