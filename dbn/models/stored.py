"""Modules in a model file: the shape of each as plain data, beside its tensors."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from dbn.errors import DBNError
from dbn.files import read_tensors, under, write_tensors
from dbn.registry import FAMILIES, Named, Registry

MODEL_FILE = "model.safetensors"


class Stored(nn.Module, Named, ABC):
    registry = Registry("kind of model", "dbn.models")

    @abstractmethod
    def spec(self) -> dict[str, Any]:
        """Plain data from which `from_spec` makes a module of this shape."""

    @classmethod
    @abstractmethod
    def from_spec(cls, spec: dict[str, Any]) -> "Stored": ...

    def save(self, path: str | Path) -> None:
        """Write one .safetensors file, which this class's `load` opens."""
        write_parts(path, {"model": self}, {})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Open, on the CPU, a file that `save` wrote, or the model of a run. It never runs code."""
        tensors, facts = read_model(path)
        with described_by(path):
            model = rebuild("model", tensors, facts) if "model" in facts.get("parts", ()) else None
        if not isinstance(model := getattr(model, "only_rbm", model) if cls.name == "rbm" else model, cls):
            other = "dbn" if model is None else f"dbn.{type(model).__name__}"
            raise DBNError(f"{path} holds no {cls.__name__}. Open it with {other}.load.")
        return model


def write_parts(
    path: str | Path, parts: Mapping[str, Stored], facts: dict[str, Any], more: Mapping[str, Tensor] = {}
) -> None:
    for units in (units for part in parts.values() for units in getattr(part, "layer_units", ())):
        for kind in (type(block) for _, block in units.blocks):
            if FAMILIES.classes.get(kind.name) is not kind:
                raise DBNError(f"To be saved, {kind.__name__} needs a name of its own and @dbn.register.")
    tensors = {k: v for name, part in parts.items() for k, v in part.state_dict(prefix=f"{name}.").items()}
    shapes = {name: {"kind": part.name, **part.spec()} for name, part in parts.items()}
    write_tensors(Path(path), "model", tensors | dict(more), facts | {"parts": shapes})


def read_model(path: str | Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The contents of a model file, or of the one in a run folder."""
    path = Path(path).expanduser()
    if path.is_dir() and not (path / MODEL_FILE).exists():
        raise DBNError(f"{path} holds no {MODEL_FILE}. If no stage has finished, train again with --resume.")
    return read_tensors(path / MODEL_FILE if path.is_dir() else path, "model")


@contextmanager
def described_by(path: str | Path) -> Iterator[None]:
    """Report a file whose facts make no sense as one message."""
    try:
        with torch.inference_mode(False):
            yield
    except DBNError as error:
        raise DBNError(f"{path} cannot be opened. {error}") from error
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        if "allocate memory" in str(error):
            raise
        raise DBNError(f"{path} is damaged: its description does not match its tensors.") from error


def rebuild(name: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> Any:
    """The part of that name, in the dtype that it was stored in."""
    spec = facts["parts"][name]
    part = Stored.registry.find(spec["kind"]).from_spec(spec)
    part.load_state_dict(under(f"{name}.", tensors), assign=True)
    return part
