"""Scores for rows that hold a category which no training row had."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data.encoders.columns import MAX_LEVELS
from dbn.data.rows import Rows

_PENALTY = math.log(100)
_BEAM_WIDTH = 16
_CHUNK_VALUES = 2**24


def score_rows(rows: Rows, unseen: list[tuple[slice, np.ndarray]], score: Callable[[Rows], Tensor]) -> Tensor:
    """`score(rows)`, with each unseen category 100 times less likely than the worst value in its place.

    `unseen` is what `Encoder.unseen` gives. The worst categories of several columns are found by beam search.
    """
    scores, counts = score(rows), sum((cells for _, cells in unseen), np.zeros(len(rows), dtype=int))
    affected = np.flatnonzero(counts)
    size = max(1, _CHUNK_VALUES // (_BEAM_WIDTH * MAX_LEVELS * rows.width))
    for start in range(0, len(affected), size):
        chosen = owners = affected[start : start + size]
        states, found = rows.take(torch.from_numpy(owners)), scores[owners]
        for span, cells in unseen:
            units, open_states = span.stop - span.start, np.flatnonzero(cells[owners])
            if not (units and len(open_states)):
                continue
            levels = torch.eye(max(2, units))[:, :units].to(states)
            parents = open_states.repeat(len(levels))
            filled = states[parents]
            filled[:, span] = levels.repeat(len(open_states), 1)
            owners, found = np.append(owners, owners[parents]), torch.cat([found, score(Rows.of(filled))])
            kept = pd.Series(found.numpy()).groupby(owners).rank(method="first").to_numpy() <= _BEAM_WIDTH
            owners, found, states = owners[kept], found[kept], torch.cat([states, filled])[kept]
        lowest = pd.Series(found.numpy()).groupby(owners).min().to_numpy()
        scores[chosen] = torch.from_numpy(lowest - _PENALTY * counts[chosen]).to(scores)
    return scores
