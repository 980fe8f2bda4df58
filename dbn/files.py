"""Versioned tensor files that are written whole or not at all."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from dbn.errors import DBNError

FORMAT_VERSION = 1
Kind = Literal["model", "checkpoint"]


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which then takes the place of `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft.{path.name}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_tensors(path: Path, kind: Kind, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    own = {
        name: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, t in tensors.items()
    }
    metadata = {"format": f"dbn-{kind}", "format_version": str(FORMAT_VERSION), "sha256": _checksum(own)}
    with atomically(path) as draft:
        draft.write_bytes(safetensors.torch.save(own, metadata | {"facts": json.dumps(facts)}))


def read_tensors(path: Path, kind: Kind) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise DBNError(f"{path} does not exist.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"dbn-{kind}":
                raise DBNError(f"{path} is a safetensors file, but not a dbn {kind}.")
            if int(metadata["format_version"]) > FORMAT_VERSION:
                raise DBNError(
                    f"{path} has format version {metadata['format_version']}, but this dbn reads up to "
                    f"{FORMAT_VERSION}. Upgrade dbn-toolkit."
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _checksum(tensors) != metadata["sha256"]:
            raise DBNError(f"{path} is damaged: its tensors do not match their checksum.")
        return tensors, json.loads(metadata["facts"])
    except DBNError:
        raise
    except (safetensors.SafetensorError, KeyError, ValueError, RecursionError) as error:
        raise DBNError(f"{path} is truncated, damaged or not a dbn {kind} ({error}).") from error
