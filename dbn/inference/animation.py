"""Gibbs chains as they move, for animations."""

import torch
from torch import Generator, Tensor

from dbn.models import Generative
from dbn.samplers.persistent import Persistent


@torch.no_grad()
def chain_frames(
    model: Generative, n: int, steps: int, label: int | None, generator: Generator, frames: int = 40
) -> Tensor:
    """The visible means of `n` settled chains at even intervals over `steps` sweeps: (frames, n, visible)."""
    model.check_sample_size(n * frames, steps)
    machine = model.undirected(label)
    states, pictures = torch.cat(list(Persistent().draw(machine, n, steps, generator))), []
    for _ in range(frames):
        pictures.append(model.emit(states, label, True, generator))
        states = machine.gibbs(states, max(1, steps // frames), generator)
    return torch.stack(pictures)
