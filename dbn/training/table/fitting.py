"""From a table of numbers and codes to its trained model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from dbn.kernels import one_thread
from dbn.models.table import TableModel
from dbn.models.table.columns import ColumnMaps
from dbn.models.table.mixture import TENSORS
from dbn.training.plan import LoopSettings, or_auto
from dbn.training.session import Session
from dbn.training.table.hidden import train_hidden
from dbn.training.table.selection import best_mixture
from dbn.training.table.shapes import cells_of, fit_maps, tamed

MOST_REALS, MOST_UNITS = 300, 2000
"""Full covariances cost the cube of the first. Wider tables are left to the stack."""
_MOST_ROWS, _MOST_VALUES = 40_000, 2**23
_LIGHT_VALUES = 2**16
_ROUNDS = 20
_ROWS_FOR_HIDDEN = 500
_MARGINAL_DRAWS = 10_000
_LEAST_WEIGHT = 1e-9
"""As a share of the greatest. Lighter rows would still set the columns' shapes and limits."""


def most_rows(levels: Sequence[int]) -> int:
    return min(_MOST_ROWS, _MOST_VALUES // sum(max(1, count) for count in levels))


@torch.no_grad()
def fit_table(
    table: Tensor, levels: Sequence[int], weights: Tensor, epochs: int | str, session: Session
) -> TableModel:
    """A given number of `epochs` caps every search, so that a quick trial stays quick."""
    session = replace(session, device=torch.device("cpu"))
    generator, maps, rounds = session.shared_generator("table"), ColumnMaps(levels), or_auto(epochs, _ROUNDS)
    counts = weights > _LEAST_WEIGHT * weights.max()
    table, weights = tamed(table[counts], maps.real), weights[counts].double()
    fit_maps(maps, table, min(rounds, _ROUNDS // 2), generator)
    cells = cells_of(maps, table, weights / weights.mean())
    with one_thread(cells.rows.numel() < _LIGHT_VALUES):
        mixture = best_mixture(cells, min(rounds, _ROUNDS), generator)
    model = TableModel(levels, len(mixture.centre), 0)
    model.columns = maps
    for name in TENSORS:
        model.get_buffer(name).copy_(getattr(mixture, name))
    if len(table) >= _ROWS_FOR_HIDDEN:
        train_hidden(model, cells, LoopSettings(epochs=rounds if rounds < _ROUNDS else "auto"), session)
    draws = model.sample_rows(_MARGINAL_DRAWS, torch.full_like(cells.rows[0], math.nan), generator)
    model.marginals.fit(table[:, maps.real], weights, maps.numbers(draws[:, : len(maps.real)]))
    return model
