"""Sharing the cores. OpenMP's threads spin while they wait, so one that has lost its core stalls the others.

Torch's results depend on its thread count, so that count never follows the load. Only the way of waiting
does, and the threads of the compiled kernels, whose results are the same on any number.
"""

import ctypes
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import torch

from dbn.kernels import selection

_TASKS = Path("/proc/self/task")
_GLANCE = 0.015
"""Seconds between two looks at the load while the cores are free."""
_CROWDED = 0.25
"""How many threads wait for a core, on average, when the cores count as busy."""
_LEAST_PAUSE, _MOST_PAUSE = 0.05, 2.0
"""The same while they are busy. It doubles each time that they are found so."""


@cache
def _library() -> Any:
    """Torch's OpenMP runtime. LLVM's and Intel's have GNU's entry too, except on Windows."""
    library = ctypes.CDLL(torch._C.__file__)
    if not hasattr(library, "GOMP_parallel"):
        return None
    library.GOMP_parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    library.GOMP_parallel.restype = None
    return library


def run_in_team(function: Any, argument: int, size: int) -> None:
    _library().GOMP_parallel(function, argument, size, 0)


def team_address() -> int:
    """That of the C function behind `run_in_team`, or 0."""
    return (_library() and ctypes.cast(_library().GOMP_parallel, ctypes.c_void_p).value) or 0


def available() -> int:
    return 1 if selection.forked or _library() is None else torch.get_num_threads()


def _seconds_waited() -> float:
    """How long this process's threads have stood ready to run without a core."""
    total = 0
    for task in _TASKS.iterdir():
        with suppress(OSError, IndexError), (task / "schedstat").open("rb", buffering=0) as file:
            total += int(file.read(100).split()[1])
    return total / 1e9


@contextmanager
def _no_spinning(count: int) -> Iterator[None]:
    """GNU's OpenMP stops spinning while it has more threads than there are cores, so this adds idle ones."""
    release = threading.Event()

    def hold() -> None:
        run_in_team(_library().omp_get_thread_num, 0, 2 + max(0, len(os.sched_getaffinity(0)) - count))
        release.wait()

    holder = threading.Thread(target=hold, name="dbn-idle", daemon=True)
    holder.start()
    try:
        yield
    finally:
        release.set()
        holder.join()


class _Watcher(threading.Thread):
    def __init__(self, count: int) -> None:
        super().__init__(name="dbn-load", daemon=True)
        self.count = self.useful = count
        self.stop = threading.Event()

    def run(self) -> None:
        pause, then, waited = _LEAST_PAUSE, time.monotonic(), _seconds_waited()
        with ExitStack() as crowd:
            while not self.stop.wait(_GLANCE if self.useful == self.count else pause):
                now, before, waited = time.monotonic(), waited, _seconds_waited()
                waiting, then = (waited - before) / (now - then), now
                if waiting < _CROWDED:
                    self.useful, pause = self.count, max(0.9 * pause, _LEAST_PAUSE)
                    crowd.close()
                    continue
                if self.useful == self.count:
                    crowd.enter_context(_no_spinning(self.count))
                self.useful = max(1, min(self.useful, self.count - math.ceil(2 * waiting)))
                pause = min(2 * pause, _MOST_PAUSE)


_watcher: ContextVar[_Watcher | None] = ContextVar("watcher", default=None)


def useful(wanted: int) -> int:
    """How many of so many threads would now get a core."""
    watcher = _watcher.get()
    return min(wanted, available(), watcher.useful if watcher else wanted)


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Give way to other programs meanwhile, on Linux. No result changes. It also serves as a decorator."""
    if _watcher.get() or (count := available()) == 1 or not _TASKS.is_dir():
        yield
        return
    watcher = _Watcher(count)
    watcher.start()
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
        watcher.stop.set()
        watcher.join()


@contextmanager
def one_thread(is_wanted: bool = True) -> Iterator[None]:
    """For work too light to share out, which torch shares out all the same.

    Unlike `torch.set_num_threads`, this touches only the calling thread, and only meanwhile.
    """
    if not is_wanted or (count := available()) == 1:
        yield
        return
    library = _library()
    set_mkl = getattr(library, "MKL_Set_Num_Threads_Local", int)
    former = set_mkl(1)
    library.omp_set_num_threads(1)
    try:
        yield
    finally:
        library.omp_set_num_threads(count)
        set_mkl(former)
