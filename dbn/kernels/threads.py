"""How many threads pay. OpenMP's spin while they wait, so one that has lost its core stalls all the others."""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from dbn.kernels import selection

_WINDOW = 0.02
"""Seconds of work in a team after which it is judged."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0
"""Seconds until a team that was cut tries all its threads again. Each failure doubles them."""


@cache
def _function(name: str, *arguments: Any) -> Any:
    """From the libraries that torch links. LLVM's and Intel's OpenMP have GNU's entries, but not on Windows."""
    function = getattr(ctypes.CDLL(torch._C.__file__), name, None)
    if function is not None:
        function.argtypes = arguments
    return function


def start_team() -> Any:
    """OpenMP's call that runs (function, argument, threads, 0), or None if there is none to use."""
    pointer, count = ctypes.c_void_p, ctypes.c_uint
    return None if selection.forked else _function("GOMP_parallel", pointer, pointer, count, count)


def team_address() -> int:
    return ctypes.cast(start_team(), ctypes.c_void_p).value or 0


class _Share(threading.local):
    """What one Python thread has learned of the cores."""

    def __init__(self) -> None:
        self.lent = 0
        """Torch's thread count, while only the kernels may use it."""
        self.most, self.until, self.pause = 1, 0.0, _FIRST_PAUSE
        self.wall = self.busy = self.preemptions = 0.0

    def judge(self, size: int) -> None:
        cores = self.busy / self.wall
        # Threads that only sleep for lack of work are not preempted.
        if self.preemptions > 1 and cores < 0.9 * size - 0.15:
            self.most, self.until = max(1, int(0.9 * cores)), time.perf_counter() + self.pause
            self.pause = min(2 * self.pause, _LONGEST_PAUSE)
        else:
            self.pause = max(0.9 * self.pause, _FIRST_PAUSE)
        self.wall = self.busy = self.preemptions = 0.0


_share = _Share()


def available() -> int:
    """The threads that the user allows."""
    return (_share.lent or torch.get_num_threads()) if start_team() else 1


def _usage() -> tuple[float, float, int]:
    import resource  # Windows has neither this nor teams.

    return time.perf_counter(), time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw


class Team:
    """Gives the threads to use for some work, and fewer for a while if they did not all get a core."""

    def __init__(self, wanted: int) -> None:
        self._size = min(wanted, available())
        if self._size > 1 and time.perf_counter() < _share.until:
            self._size = min(self._size, _share.most)

    def __enter__(self) -> int:
        if self._size > 1:
            self._before = _usage()
        return self._size

    def __exit__(self, *_: object) -> None:
        if self._size > 1:
            after = _usage()
            _share.wall += after[0] - self._before[0]
            _share.busy += after[1] - self._before[1]
            _share.preemptions += after[2] - self._before[2]
            if _share.wall > _WINDOW:
                _share.judge(self._size)


@contextmanager
def kernels_only() -> Iterator[None]:
    """Meanwhile torch's own operations stay in this thread, and only the compiled kernels use others.

    Torch's results depend on its thread count, so that count must never follow the load, as theirs does.
    Unlike `torch.set_num_threads`, this touches no other thread.
    """
    count, set_openmp = torch.get_num_threads(), _function("omp_set_num_threads", ctypes.c_int)
    if count == 1 or not set_openmp or not start_team():
        yield
        return
    set_mkl = _function("MKL_Set_Num_Threads_Local", ctypes.c_int) or int
    former = set_mkl(1)
    set_openmp(1)
    _share.lent = count
    try:
        yield
    finally:
        _share.lent = 0
        set_openmp(count)
        set_mkl(former)
