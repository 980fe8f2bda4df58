"""The choice between the torch path and the compiled one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from dbn.errors import DBNError

_chosen: ContextVar[str | None] = ContextVar("kernels", default=None)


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
    for tensor in tensors:
        if tensor is not None and not (tensor.dtype is torch.float32 and tensor.is_cpu and tensor.numel()):
            return False
    return (_chosen.get() or _checked(os.environ.get("DBN_KERNELS") or "auto")) == "auto"


def needs_graph(*tensors: Tensor | None) -> bool:
    """Whether autograd would record an operation on these tensors."""
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)
