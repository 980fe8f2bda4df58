"""The choice between the torch path and the compiled one."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from dbn.errors import DBNError

_chosen: ContextVar[str | None] = ContextVar("kernels", default=None)
_has_jit = os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")
_precision_lock = threading.Lock()
_former_precisions: list[str] = []

MOST_UNITS = 1 << 24
"""Wider layers are left to torch: compiled code keeps offsets into a tile in 32 bits."""

forked = False
"""Whether this process is a fork. It has lost OpenMP's threads then, and would wait for them for ever."""


def _note_fork() -> None:
    global forked
    forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def _checked(name: str) -> str:
    if name not in ("auto", "torch"):
        raise DBNError(f"Unknown kernels {name!r}. Set DBN_KERNELS to 'auto' or 'torch'.")
    return name


@contextmanager
def use(name: str) -> Iterator[None]:
    """Choose the kernels in this thread: "auto" (compiled where possible) or "torch".

    The environment variable DBN_KERNELS gives the default.
    """
    token = _chosen.set(_checked(name))
    try:
        yield
    finally:
        _chosen.reset(token)


def can_compile(*tensors: Tensor | None) -> bool:
    """Whether the compiled path is switched on and can take these tensors."""
    # The switch comes first, because torch's exporter cannot say whether a tensor is empty.
    if not _has_jit or (_chosen.get() or _checked(os.environ.get("DBN_KERNELS") or "auto")) != "auto":
        return False
    for tensor in tensors:
        if tensor is not None and not (tensor.dtype is torch.float32 and tensor.is_cpu and tensor.numel()):
            return False
    return True


def precision() -> str:
    """What training rounds to: "auto" (bfloat16 on some CPUs), "float32" (nothing) or "tf32" (GPUs too)."""
    name = os.environ.get("DBN_PRECISION") or "auto"
    if name not in ("auto", "float32", "tf32"):
        raise DBNError(f"Unknown precision {name!r}. Set DBN_PRECISION to 'auto', 'float32' or 'tf32'.")
    return name


@contextmanager
def training_precision() -> Iterator[None]:
    """Let a GPU multiply in TF32 meanwhile, if that was asked for. Torch's switch holds for all threads."""
    if precision() != "tf32":
        yield
        return
    matmul = torch.backends.cuda.matmul
    with _precision_lock:
        _former_precisions.append(matmul.fp32_precision)
        matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        with _precision_lock:  # Whichever thread ends last restores what the first one found.
            matmul.fp32_precision = _former_precisions.pop()


def bias_fits(bias: Tensor, rows: int, units: int) -> bool:
    """Compiled code reads raw memory, so any other shape is left to torch, to broadcast or to refuse."""
    return bias.shape in ((units,), (rows, units))


def needs_graph(*tensors: Tensor | None) -> bool:
    """Whether autograd would record an operation on these tensors."""
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


@cache
def compiled() -> Any:
    """The compiled kernels. Importing Numba is slow, so it waits until they are needed."""
    return import_module("dbn.kernels.compiled")
