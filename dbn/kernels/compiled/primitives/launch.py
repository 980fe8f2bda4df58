"""Running compiled functions on torch's own threads.

A kernel is a C function of one job: a struct of numbers and raw pointers. That is cheap to call, and
lets torch's OpenMP runtime run it, so that there is no second pool of threads to spin against the first.
Nothing here checks a pointer: callers check shapes first, and keep the tensors alive.
"""

import ctypes
import hashlib
import struct
import threading
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from numba import cfunc, types
from numba.core.compiler_lock import global_compiler_lock

from dbn.kernels.compiled.primitives.vector import I64, WIDTH, inlined, instruction
from dbn.kernels.threads import available, run_in_team, useful

_PARALLEL_WORK = 40_000
"""Vector operations below which waking other threads costs more than it saves."""
COUNTERS = 128
"""Bytes of zeros in front of each job, which its threads count up together."""
_KEPT_SCRATCH = 1 << 24

_SOURCES = sorted(Path(__file__).parents[2].rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def threads_for(work: int) -> int:
    """All the threads, or 1 for little work. Any other count would make OpenMP rebuild its team."""
    return 1 if work < _PARALLEL_WORK else available()


def padded(size: int) -> int:
    return (size + WIDTH - 1) & -WIDTH


whole_tiles = inlined(padded)
"""`padded`, for compiled code."""


def tasks_for(size: int, most: int, threads: int) -> int:
    """Into how many parts of at most `most` to split `size`, so that all threads get as many."""
    return min(size, -(-size // (most * threads)) * threads)


@inlined
def span_of(task: int, tasks: int, size: int, unit: int) -> tuple[int, int]:
    """The first of a task's rows and their count, when `size` rows are shared out in whole units."""
    units = (size + unit - 1) // unit
    first = task * units // tasks * unit
    return first, min((task + 1) * units // tasks * unit, size) - first


@dataclass(frozen=True)
class Slot:
    """Stands in a recorded job for a number that changes from one round to the next."""

    index: int
    is_key: bool = False


@dataclass
class Record:
    """Launches that were written down and not run, with the memory that they point to."""

    launches: list[int] = field(default_factory=list)
    patches: list[tuple[int, Slot]] = field(default_factory=list)
    kept: list[Any] = field(default_factory=list)
    keys: int = 0

    def hold(self, memory: Any, address: int, words: Sequence[Any]) -> None:
        """Keep the memory, in which these words start at `address`."""
        self.kept.append(memory)
        self.patches += [(address + 8 * i, word) for i, word in enumerate(words) if type(word) is Slot]


def _blanked(words: Sequence[Any]) -> list[Any]:
    return [0 if type(word) is Slot else word for word in words]


class _Memory(threading.local):
    """What each Python thread needs to launch a kernel."""

    def __init__(self) -> None:
        self.job = ctypes.create_string_buffer(1024)
        self.job_address = ctypes.addressof(self.job) + COUNTERS
        self.scratch = torch.empty(0)
        self.record: Record | None = None
        with torch.inference_mode(False):
            self.key = torch.empty((), dtype=torch.int64, device="cpu")


_memory = _Memory()


@contextmanager
def recording() -> Iterator[Record]:
    """Write this thread's launches down meanwhile. They get scratch memory of their own."""
    space, _memory.scratch, _memory.record = _memory.scratch, torch.empty(0), Record()
    try:
        yield _memory.record
    finally:
        _memory.scratch, _memory.record = space, None


def draw_key(generator: torch.Generator | None) -> int | Slot:
    """The one draw from torch's generator that keys all the noise of a launch."""
    if record := _memory.record:
        record.keys += 1
        return Slot(record.keys - 1, is_key=True)
    return int(_memory.key.random_(generator=generator).item())


def table(kind: str, words: Sequence[Any]) -> array:
    """An array of 8-byte words for a job to point to."""
    if not _memory.record:
        return array(kind, words)
    made = array(kind, _blanked(words))
    _memory.record.hold(made, made.buffer_info()[0], words)
    return made


def scratch(floats: int) -> torch.Tensor:
    """Working memory for one launch. It is reused, unless it is very large."""
    space = _memory.scratch
    if space.numel() < floats:
        space = torch.empty(floats, dtype=torch.float32, device="cpu")
        if floats <= _KEPT_SCRATCH:
            _memory.scratch = space
        if _memory.record:
            _memory.record.kept.append(space)
    return space


def _counter(slot: int) -> Any:
    def emit(builder: Any, launch: Any) -> Any:
        counter = builder.gep(builder.bitcast(launch, I64.as_pointer()), [I64(-slot - 9)])
        return builder.atomic_rmw("add", counter, I64(1), "acq_rel")

    return instruction(types.int64, None)(emit)


# Each counts 0, 1, 2 ... over all the threads of a launch.
next_member, next_task, next_finished = _counter(0), _counter(1), _counter(2)


def _describe(hint: Any) -> tuple[Any, str]:
    """The Numba type and the `struct` format of a job or of one of its fields."""
    if hint in (int, float):
        return (types.int64, "q") if hint is int else (types.float64, "d")
    if hasattr(hint, "__metadata__"):
        return hint.__metadata__[0], "q"
    kinds, formats = zip(*map(_describe, hint.__annotations__.values()), strict=True)
    return types.BaseTuple.from_types(kinds, hint), "".join(formats)


class Kernel:
    """A function that every thread runs on a pointer to the same job, compiled on first use.

    The job is declared as a NamedTuple of ints, floats, pointers and more such tuples.
    It is passed as one flat tuple, with addresses for pointers.
    """

    def __init__(self, job: Any, function: Callable[[Any], None]) -> None:
        kind, layout = _describe(job)
        self._signature = types.void(types.CPointer(kind))
        self._write = struct.Struct(f"{COUNTERS}x{layout}").pack_into
        # Numba's cache notices edits to the function's own file only, but it files code under this name.
        function.__qualname__ += f"_{_DIGEST}"
        self._function = function
        self._compiled: Any = None
        self._run: Any = None

    def _compile(self) -> None:
        with global_compiler_lock:
            if self._run is not None:
                return
            try:
                self._compiled = cfunc(self._signature, cache=True, error_model="numpy")(self._function)
            except (RuntimeError, OSError):  # There is nowhere to write the cache.
                self._compiled = cfunc(self._signature, error_model="numpy")(self._function)
            self._run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._compiled.address)

    def __call__(self, threads: int, job: tuple[Any, ...]) -> None:
        if self._run is None:
            self._compile()
        if record := _memory.record:
            memory = ctypes.create_string_buffer(len(_memory.job))
            self._write(memory, 0, *_blanked(job))
            record.hold(memory, address := ctypes.addressof(memory) + COUNTERS, job)
            record.launches += self._compiled.address, address, threads
            return
        self._write(_memory.job, 0, *job)
        if threads == 1 or (threads := useful(threads)) == 1:
            self._run(_memory.job_address)
        else:
            run_in_team(self._compiled.address, _memory.job_address, threads)
