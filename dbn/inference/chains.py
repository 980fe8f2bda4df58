"""States of a model's undirected part that go with rows of data."""

import torch
from torch import Generator, Tensor

from dbn.inference.inputs import padded
from dbn.models import DBM, DBN

_SETTLING_SWEEPS = 10


@torch.no_grad()
def data_states(model: DBN | DBM, rows: Tensor, generator: Generator) -> Tensor:
    """For each row, a visible-side state of `model.undirected()`, drawn about as the posterior would."""
    undirected = model.undirected()
    rows = model.layer_units[0].to_states(rows, generator)
    if isinstance(model, DBM):
        known = model.visible.standardize(rows)
        guess = torch.cat(model.infer(rows).means[::2], 1)
    else:
        *levels, top = model.levels()
        values = model.fill(rows)
        for level in levels:
            rows = values = level.upper.sample(level.up_field(values), generator)
        known, guess = ((part - top.location) / top.scale for part in (rows, values))
        if model.classes:
            guess = torch.cat([guess, undirected.label_scores(guess).softmax(1)], 1)
    clamp = padded(known, undirected.visible.size)
    return undirected.gibbs(guess, _SETTLING_SWEEPS, generator, clamp) if clamp.isnan().any() else clamp
