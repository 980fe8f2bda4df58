"""Files that are written whole or not at all, versioned tensor files, and a lock on a folder."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import filelock
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from dbn.errors import DBNError

FORMAT_VERSION = 2
Kind = Literal["model", "checkpoint"]
LOCK_NAME, DRAFT_PREFIX = ".dbn.lock", ".draft."
"""A killed process may leave such files behind."""
_MOST_HEADER_FACTS = 10**7
"""Longer facts go into a tensor of bytes, because safetensors caps its header at 100 MB."""
_FACTS = "__facts__"
_WINDOWS_FILE_IN_USE = (5, 32)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_open = getattr(error, "winerror", None) in _WINDOWS_FILE_IN_USE
        advice = " Windows cannot replace a file that is open: close it and try again." if is_open else ""
        raise DBNError(f"Could not write {path}: {error.strerror or error}.{advice}") from error


@contextmanager
def atomically(path: str | Path) -> Iterator[Path]:
    """Yields a draft to write, which then takes the place of `path` in one step."""
    path = Path(path).expanduser()
    draft = path.parent / f"{DRAFT_PREFIX}{secrets.token_hex(6)}.{path.name[-50:]}"
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_bytes(content: bytes, path: str | Path) -> None:
    with atomically(path) as draft:
        draft.write_bytes(content)


@contextmanager
def locked(folder: str | Path) -> Iterator[None]:
    """Create the folder and hold it against other processes and threads, until this one ends or is killed."""
    folder = Path(folder).expanduser()
    lock = filelock.FileLock(folder / LOCK_NAME, blocking=False)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise DBNError(f"{folder} is in use by another run. Wait, or choose another folder.") from None
    try:
        yield
    finally:
        if lock.is_locked:  # A forked child does not hold it.
            with suppress(OSError):
                (folder / LOCK_NAME).unlink()
            lock.release()


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_tensors(path: str | Path, kind: Kind, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    own = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    metadata = {"format": f"dbn-{kind}", "format_version": str(FORMAT_VERSION), "facts": json.dumps(facts)}
    if len(metadata["facts"]) > _MOST_HEADER_FACTS:
        own[_FACTS] = torch.frombuffer(bytearray(metadata.pop("facts"), "ascii"), dtype=torch.uint8)
    write_bytes(safetensors.torch.save(own, metadata | {"sha256": _checksum(own)}), path)


def read_tensors(path: str | Path, kind: Kind) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Copies of the tensors, and the facts, to which the file's `format_version` is added."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise DBNError(f"{path} does not exist.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"dbn-{kind}":
                raise DBNError(f"{path} is a safetensors file, but not a dbn {kind}.")
            if (version := int(metadata["format_version"])) > FORMAT_VERSION:
                raise DBNError(f"{path} has format version {version}, which is too new. Upgrade dbn-toolkit.")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _checksum(tensors) != metadata["sha256"]:
            raise DBNError(f"{path} is damaged: its tensors do not match their checksum.")
        facts = tensors.pop(_FACTS).numpy().tobytes() if _FACTS in tensors else metadata["facts"]
        return tensors, json.loads(facts) | {"format_version": version}
    except DBNError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise DBNError(f"{path} is truncated, damaged or not a dbn {kind} ({error}).") from error


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
