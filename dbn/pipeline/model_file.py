"""A fitted model as one file. docs/files.md describes the format."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dbn import __version__
from dbn.data import TargetEncoder, encoder_from_dict
from dbn.errors import DBNError
from dbn.files import write_tensors
from dbn.pipeline.fitted import Fitted
from dbn.storage.blueprints import blueprint, rebuild

_PARTS = ("model", "network", "scratch_network", "autoencoder")


def save_fitted(fitted: Fitted, path: Path) -> None:
    parts = {name: part for name in _PARTS if (part := getattr(fitted, name)) is not None}
    tensors = {
        f"{name}.{key}": value for name, part in parts.items() for key, value in part.state_dict().items()
    }
    facts = {
        "written_by": __version__,
        "parts": {name: blueprint(part) for name, part in parts.items()},
        "is_generative": fitted.is_generative,
        "encoder": fitted.encoder.to_dict(),
        "target": fitted.target and fitted.target.to_dict(),
        "config": fitted.config,
        "results": fitted.results,
    }
    write_tensors(path, "model", tensors, facts)


def restore_fitted(
    tensors: dict[str, Tensor], facts: dict[str, Any], path: Path, device: torch.device
) -> Fitted:
    def part(name: str) -> Any:
        start = f"{name}."
        state = {key.removeprefix(start): value for key, value in tensors.items() if key.startswith(start)}
        return rebuild(facts["parts"][name], state).to(device)

    try:
        return Fitted(
            encoder=encoder_from_dict(facts["encoder"]),
            target=facts["target"] and TargetEncoder.from_dict(facts["target"]),
            config=facts["config"],
            is_generative=facts["is_generative"],
            results=facts["results"],
            **{name: part(name) for name in facts["parts"]},
        )
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise DBNError(f"{path} is damaged: its description does not match its tensors.") from error
