"""Launches that are recorded once and then run many times in one compiled call, with no Python between."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import ir
from numba import types
from torch import Tensor

from dbn.kernels import threads
from dbn.kernels.compiled.matrices.updates import step_addresses, step_numbers
from dbn.kernels.compiled.primitives.launch import COUNTERS, Kernel, Slot, recording
from dbn.kernels.compiled.primitives.vector import I32, I64, Longs, as_longs, floats_at, instruction
from dbn.kernels.rules import Rule

MOST_ROUNDS = 256


@instruction(types.void, types.int64, types.int64)
def _call(builder: Any, function: Any, job: Any) -> None:
    builder.call(builder.inttoptr(function, ir.FunctionType(ir.VoidType(), [I64]).as_pointer()), [job])


@instruction(types.void, types.int64, types.int64, types.int64, types.int32)
def _call_in_team(builder: Any, start: Any, function: Any, job: Any, size: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [I64, I64, I32, I32])
    builder.call(builder.inttoptr(start, kind.as_pointer()), [function, job, size, I32(0)])


class _Rounds(NamedTuple):
    launches: Longs
    """A function, its job and its threads, for each."""
    launch_count: int
    patches: Longs
    """Where a slot lies, where its first value does, and the words from one value to the next."""
    patch_count: int
    start_team: int
    rounds: int
    threads: int


def _run(launch: Any) -> None:
    job = launch[0]
    for done in range(job.rounds):
        for i in range(0, 3 * job.patch_count, 3):
            values = as_longs(floats_at(job.patches[i + 1]))
            as_longs(floats_at(job.patches[i]))[0] = values[done * job.patches[i + 2]]
        for i in range(0, 3 * job.launch_count, 3):
            function, own, team = job.launches[i], job.launches[i + 1], min(job.launches[i + 2], job.threads)
            counters = as_longs(floats_at(own - COUNTERS))
            for word in range(COUNTERS // 8):
                counters[word] = 0
            if team > 1:
                _call_in_team(job.start_team, function, own, team)
            else:
                _call(function, own)


_rounds_kernel = Kernel(_Rounds, _run)


def step_of(
    parameter: Tensor, moments: Sequence[Tensor], rule: Rule, rate: Any, epsilon: Any
) -> tuple[Any, ...]:
    """The fields of a Step, with slots for what `rule_values` gives. Only matrices decay."""
    numbers = rate, rule.momentum, rule.decay * (parameter.ndim > 1), rule.second_momentum, epsilon
    return *step_addresses(parameter, moments, rule), *numbers


def rule_values(rule: Rule, rates: Any) -> tuple[np.ndarray, np.ndarray]:
    """A Step's rate and epsilon in each round, where the first round is step `rule.step`."""
    rates, steps = np.array(rates, float), np.arange(rule.step, rule.step + len(rates))
    rate, *_, epsilon = step_numbers(rule._replace(rate=rates, step=steps))  # type: ignore[arg-type]
    return rate, epsilon


def starts_of(rows: Tensor, rounds: int) -> np.ndarray:
    """The addresses of equal parts of contiguous rows."""
    return rows.data_ptr() + np.arange(rounds) * (rows.nbytes // rounds)


class Program:
    """Each round gets new keys for its noise: those that the launches would draw, one after another."""

    def __init__(self) -> None:
        self._buffers: list[Tensor] = []

    def buffer(self, *shape: int, fill: Any = 0.0) -> int:
        """The address of floats that last as long as the program."""
        self._buffers.append(torch.empty(shape, dtype=torch.float32, device="cpu"))
        self._buffers[-1][:] = fill
        return self._buffers[-1].data_ptr()

    def record(self, work: Callable[..., None], slots: int) -> None:
        """Take the launches that `work` makes. It is given slots, for what changes between rounds."""
        with recording() as self._record:
            work(*map(Slot, range(slots)))
        self._keys = torch.empty(MOST_ROUNDS, self._record.keys, dtype=torch.int64, device="cpu")
        self._words = np.empty((slots, MOST_ROUNDS), np.int64)
        self._launches, self._patches = array("q", self._record.launches), array("q")
        for address, slot in self._record.patches:
            if slot.is_key:
                self._patches.extend((address, self._keys.data_ptr() + 8 * slot.index, self._record.keys))
            else:
                self._patches.extend((address, self._words[slot.index].ctypes.data, 1))
        self._threads = max(self._launches[2::3])
        tables = self._launches.buffer_info(), self._patches.buffer_info()
        self._job = tables[0][0], tables[0][1] // 3, tables[1][0], tables[1][1] // 3, threads.team_address()

    def __call__(self, generator: torch.Generator | None, *values: np.ndarray) -> None:
        """Run a round for each entry of `values`, which has an int64 or a float64 array for each slot."""
        for first in range(0, len(values[0]), MOST_ROUNDS):
            rounds = min(MOST_ROUNDS, len(values[0]) - first)
            for words, own in zip(self._words, values, strict=True):
                words[:rounds] = own[first : first + rounds].view(np.int64)
            if self._record.keys:
                self._keys[:rounds].random_(generator=generator)
            _rounds_kernel(1, (*self._job, rounds, threads.useful(self._threads)))
