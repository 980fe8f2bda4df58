"""The table model of a run: when there is one, what it learns from, and how it meets raw rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from dbn.data import Dataset, Encoder, Splits, TargetEncoder, fit_target
from dbn.data.encoders.table import TableEncoder
from dbn.errors import DBNError, caught_warnings, warn
from dbn.inference.density.estimate import Estimate
from dbn.models.table import TableModel
from dbn.pipeline.fitted.given import Given
from dbn.randomness import subsample
from dbn.training.session import Session
from dbn.training.table.fitting import MOST_REALS, MOST_UNITS, fit_table, most_rows

_MOST_CLASSES = 100
_CLASH = math.log(100)
"""Held values clash if they are this much rarer together than they would be if they were independent."""


def _levels(encoder: Any) -> list[int]:
    return [{"binary": 2, "categorical": column.size}.get(column.kind, 0) for column in encoder.used]


def unsuitable(encoder: Encoder) -> str | None:
    """Why there can be no table model of these rows."""
    kinds = {column.kind for column in encoder.used} if isinstance(encoder, TableEncoder) else {"array"}
    if not kinds <= {"real", "skewed", "binary", "categorical"}:
        return "it takes measurements and categories, not images, bits or a chosen family of units"
    if _levels(encoder).count(0) > MOST_REALS or encoder.size > MOST_UNITS:
        return f"it takes at most {MOST_REALS} real columns and {MOST_UNITS:,} units"
    return None


def _modelled_target(dataset: Dataset, task: str) -> TargetEncoder | None:
    """A target that fine-tuning would refuse, or one of very many classes, is left out."""
    try:
        with caught_warnings(silent=True):
            target = None if dataset.targets is None else fit_target(dataset.targets, task)
    except DBNError:
        return None
    return target if target and target.size <= _MOST_CLASSES else None


def table_fitter(
    splits: Splits, encoder: Any, task: str, epochs: int | str, session: Session
) -> Callable[[], TableModel]:
    """It holds a copy of its rows. The target is one more column, so that it can be given to `sample`."""
    target, levels, tables, weights = _modelled_target(splits.train, task), _levels(encoder), [], []
    levels += [] if target is None else [0] * target.size if target.classes is None else [target.size]
    datasets = [dataset for dataset in (splits.train, splits.unlabeled) if dataset]
    share = most_rows(levels) / sum(map(len, datasets))
    for whole in datasets:
        dataset = whole.subset(subsample(len(whole), math.ceil(share * len(whole))))
        cells = encoder.exact_cells(dataset.inputs)
        if target and dataset.targets is not None:
            cells = np.hstack([cells, target.cells(dataset.targets)])
        tables.append(_padded(cells, len(levels)))
        weights.append(np.ones(len(dataset)) if dataset.weights is None else dataset.weights)
    table, masses = torch.cat(tables), torch.tensor(np.concatenate(weights))

    def fit() -> TableModel:
        model = fit_table(table, levels, masses, epochs, session)
        model.target = target and target.to_dict()
        return model

    return fit


def _padded(cells: np.ndarray, width: int) -> Tensor:
    return torch.nn.functional.pad(torch.tensor(cells), (0, width - cells.shape[1]), value=math.nan)


@dataclass(frozen=True)
class TableQueries:
    """A row's target is never evidence about it, so in every query but `sample` it is summed out."""

    model: TableModel
    encoder: TableEncoder

    @property
    def target(self) -> TargetEncoder | None:
        return self.model.target and TargetEncoder.from_dict(self.model.target)

    def _table(self, encoded: Tensor) -> Tensor:
        levels = self.model.columns.levels
        table, is_coded = _padded(self.encoder.cells(encoded), len(levels)), torch.tensor(levels) > 0
        return table.round().where(is_coded, table)

    def scores(self, encoded: Tensor) -> Tensor:
        return self.model.log_density(self._table(encoded))

    def likelihood(self, encoded: Tensor, weights: Tensor | None) -> Estimate:
        scores, error = self.scores(encoded), float(self.model.log_partition[1])
        shares = torch.ones_like(scores) if weights is None else weights.double()
        value = float(shares @ scores / shares.sum())
        spread = float((shares * (scores - value)).norm() / shares.sum())
        if self.model.hidden.size:
            return Estimate(value, error, "estimate", "table model, importance sampling", row_stderr=spread)
        return Estimate(value, 0.0, "exact", "table model", row_stderr=spread)

    def filled(self, encoded: Tensor, draws: int | None, generator: Generator) -> Tensor:
        """The cells of the rows with their gaps filled, as (rows, copies, columns)."""
        table, gaps = self._table(encoded), encoded.isnan().any(1).cpu()
        copies = table[:, None].repeat(1, draws or 1, 1)
        for copy in copies.unbind(1):
            copy[gaps] = (
                self.model.drawn(table[gaps], generator) if draws else self.model.expected(table[gaps])
            )
        return copies[..., : len(self.encoder.used)]

    def _warn_of_clash(self, row: Tensor) -> None:
        places = (~row.isnan()).nonzero()
        if len(places) > 1:
            alone = row.where(places == torch.arange(len(row)), math.nan)
            if self.model.log_density(row[None]) < self.model.log_density(alone).sum() - _CLASH:
                warn("given: these values hardly ever occur together, so these rows are guesses.")

    def sample(self, count: int, held: Given, generator: Generator) -> Any:
        used, row = len(self.encoder.used), _padded(np.empty((1, 0)), len(self.model.columns.levels))[0]
        if held.inputs:
            row[:used] = torch.tensor(replace(self.encoder, allow_gaps=True).exact_cells(held.row)[0])
        for place, cell in held.target.items():
            row[used + place] = cell
        self._warn_of_clash(row)
        cells = self.model.sample(count, row, generator)[:, :used]
        return self.encoder.decode_cells(cells.numpy(), drawn=True)
