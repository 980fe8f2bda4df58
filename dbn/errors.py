"""The error and the warning that this package addresses to its users."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Python's own warning filters belong to the whole process, so the package never changes them.
_listener: ContextVar[tuple[list[str], bool]] = ContextVar("warnings")


class DBNError(ValueError):
    """Bad input, a bad setting or a failed run. The message says what to do about it."""


class DBNWarning(UserWarning):
    """The work went on, but the result needs a second look."""


def warn(message: str) -> None:
    """Raise a DBNWarning at the line that called into the package."""
    heard, is_silent = _listener.get(([], False))
    heard.append(message)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("dbn.", "torch.", "contextlib")):
        frame, level = frame.f_back, level + 1
    if not is_silent:
        warnings.warn(message, DBNWarning, stacklevel=level)


@contextmanager
def caught_warnings(*, silent: bool) -> Iterator[list[str]]:
    """The messages that this thread gives to `warn` meanwhile. If `silent`, the user does not see them."""
    heard: list[str] = []
    token = _listener.set((heard, silent))
    try:
        yield heard
    finally:
        _listener.reset(token)
