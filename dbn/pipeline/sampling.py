"""Samples and chain animations of a generative model, as encoded rows."""

import torch
from torch import Generator, Tensor

from dbn.inference import sample_tempered
from dbn.models import Generative
from dbn.models.annealing import AnnealingPath
from dbn.settings import Count, Settings


class SampleSettings(Settings):
    n: Count = 100
    """The number of samples. A model with label units shares them out among its labels."""
    steps: Count = 1000
    """Gibbs sweeps of each sample's own chain."""
    temperatures: Count = 1
    """More than 1 samples by parallel tempering, for models in which plain Gibbs sticks."""


def draw(
    model: Generative, settings: SampleSettings, label: int | None, means: bool, generator: Generator
) -> Tensor:
    n, steps, rungs = settings.n, settings.steps, settings.temperatures
    if rungs == 1:
        return model.sample(n, steps=steps, label=label, means=means, generator=generator)
    return sample_tempered(
        model, n, steps=steps, temperatures=rungs, label=label, means=means, generator=generator
    )


def draw_by_label(
    model: Generative, settings: SampleSettings, means: bool, generator: Generator
) -> tuple[Tensor, Tensor | None]:
    """Samples in order of label, and the label index of each, if the model has label units."""
    if not model.classes:
        return draw(model, settings, None, means, generator), None
    labels = (torch.arange(settings.n) % model.classes).sort().values
    counts = labels.bincount().tolist()
    parts = [
        draw(model, settings.model_copy(update={"n": n}), k, means, generator) for k, n in enumerate(counts)
    ]
    return torch.cat(parts), labels


@torch.no_grad()
def chain_frames(
    model: Generative, n: int, steps: int, label: int | None, generator: Generator, frames: int = 40
) -> Tensor:
    """The visible means of `n` settled chains at even intervals over `steps` sweeps: (frames, n, visible)."""
    model.check_sample_size(n * frames, steps)
    machine = model.undirected(label)
    states, pictures = AnnealingPath(machine).sample(n, steps, generator), []
    for _ in range(frames):
        pictures.append(model.emit(states, label, True, generator))
        states = machine.gibbs(states, max(1, steps // frames), generator)
    return torch.stack(pictures)
