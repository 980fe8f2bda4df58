"""From the sources of a series run to encoded steps, and their split by time or by whole series."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data import Dataset, DataSettings, Splits
from dbn.data.cells import holds_numbers, to_numbers
from dbn.data.dataset import default_names, dense_rows
from dbn.data.encoders.columns import fit_column, gap_words
from dbn.data.encoders.fitting import column_overrides, left_out_notices
from dbn.data.encoders.table import TableEncoder
from dbn.data.readers.parsing.notation import TextTable
from dbn.data.series.clock import Clock
from dbn.data.series.panel import Panel, arranged
from dbn.data.settings import Files, InMemory
from dbn.data.sources import read_source
from dbn.errors import DBNError
from dbn.models.temporal import Timeline

_MANY_SERIES, _FEWEST_VALID_STEPS = 20, 5


def tables_of(source: Any, settings: DataSettings) -> dict[str, pd.DataFrame]:
    """The splits that a source brings, with any target among the other columns."""
    source = source if isinstance(source, str | Path | Files | TextTable) else InMemory.of(source)
    plain, tables = settings.model_copy(update={"target": None, "missing": "allow"}), {}
    for split, dataset in read_source(source, plain, needs_target=True).items():
        if not isinstance(table := dataset.inputs, pd.DataFrame):
            if table.ndim != 2:
                raise DBNError(
                    f"A series has one row for each step, but the data has the shape {table.shape}."
                )
            table = pd.DataFrame(dense_rows(table, slice(None)), columns=default_names(table.shape[1]))
        tables[split] = table
    return tables


def table_of(source: Any, settings: DataSettings) -> pd.DataFrame:
    """New rows. A source with splits gives its test split."""
    tables = tables_of(source, settings)
    return tables["test"] if "test" in tables else next(iter(tables.values()))


@dataclass(frozen=True)
class Part:
    """Some steps of a panel. The steps before them serve as their past."""

    panel: Panel
    steps: np.ndarray


def _held_out(part: Part, share: float, by_series: bool, random: np.random.Generator) -> tuple[Part, Part]:
    owners = np.searchsorted(part.panel.starts, part.steps, side="right") - 1
    series, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    if by_series:
        held = np.isin(
            owners, random.permutation(series)[: min(math.ceil(share * len(series)), len(series) - 1)]
        )
    else:
        held = np.arange(len(owners)) >= np.repeat(firsts + counts - np.rint(share * counts), counts)
    return Part(part.panel, part.steps[~held]), Part(part.panel, part.steps[held])


def series_parts(settings: DataSettings, seed: int, clock: Clock | None = None) -> dict[str, Part]:
    """The training part, and the validation and test parts that there are."""
    if settings.train is None:
        raise DBNError("data.train is not set. Give a table with one row for each step.")
    tables = tables_of(settings.train, settings)
    if "train" not in tables:
        raise DBNError(f"{settings.train} has no training split. Add one, or name a file in data.train.")
    for role in ("valid", "test"):
        if source := getattr(settings, role):
            found = tables_of(source, settings)
            tables[role] = found[role if role in found else next(iter(found))]
    train = arranged(tables.pop("train"), settings, clock)
    panels = {"train": train} | {
        role: arranged(table, settings, train.clock) for role, table in tables.items()
    }
    parts = {role: Part(panel, np.arange(len(panel.table))) for role, panel in panels.items()}
    is_many = not settings.times and len(train.names) >= _MANY_SERIES
    by_series, random = (
        is_many if settings.split == "auto" else settings.split == "series",
        np.random.default_rng(seed),
    )
    if by_series and len(train.names) < 2:
        raise DBNError("data.split is series, but the data is one series. Set data.series, or split by time.")
    for role, share in (("test", settings.test_fraction), ("valid", settings.valid_fraction)):
        if role not in parts and share:
            kept, held = _held_out(parts["train"], share, by_series, random)
            if len(held.steps) >= (_FEWEST_VALID_STEPS if role == "valid" else 1):
                parts["train"], parts[role] = kept, held
    return parts


def as_splits(parts: dict[str, Part]) -> Splits:
    """For the counts of rows, and for the digest, to which the times matter too."""
    return Splits(
        **{
            role: Dataset(part.panel.table.iloc[part.steps], pd.DataFrame(part.panel.times.wall[part.steps]))
            for role, part in parts.items()
        }
    )


def series_encoder(table: pd.DataFrame, settings: DataSettings) -> TableEncoder:
    """Numbers stay on their own scale, on which forecasts are judged. A column that only rises is kept."""
    names = [name if isinstance(name, int) else str(name) for name in table.columns]
    numbers = [to_numbers(cells) if holds_numbers(cells) else None for _, cells in table.items()]
    are_bits = all(own is not None and np.isin(own[~np.isnan(own)], (0, 1)).all() for own in numbers)
    columns, notices = [], list[str]()
    for name, (_, cells), own, kind in zip(
        names, table.items(), numbers, column_overrides(names, settings), strict=True
    ):
        is_real = own is not None and len(np.unique(own[~np.isnan(own)])) > 2
        # Among bits, one that was never on in training may still come on.
        usual = "probability" if are_bits else "real" if is_real else "auto"
        columns.append(fit_column(name, cells, kind or usual, gap_words(settings.gaps), notices))
    if not any(column.family for column in columns):
        raise DBNError("No column of the series changes over time, so there is nothing to learn.")
    notices += left_out_notices(columns)
    return TableEncoder(columns, True, gaps=settings.gaps, notices=notices)


def timeline_of(panels: list[Panel], encoder: TableEncoder, clock: Clock, device: torch.device) -> Timeline:
    real = sum(block["size"] for block in encoder.units if block["units"] == "gaussian")
    values = torch.cat([encoder.encode(panel.table).tensor() for panel in panels])
    ages = torch.from_numpy(np.concatenate([panel.ages for panel in panels]))
    calendar = torch.from_numpy(np.concatenate([clock.calendar(panel.times.wall) for panel in panels]))
    return Timeline(values.to(device), ages.to(device), calendar.to(device), real)


def usable(timeline: Timeline, steps: np.ndarray, past: int) -> Tensor:
    """The steps that hold a value and, if there are real-valued columns, have their whole past."""
    chosen = torch.from_numpy(steps).to(timeline.age.device)
    is_usable = ~timeline.values.isnan().all(1) & (timeline.age >= (past if timeline.real else 0))
    return chosen[is_usable[chosen]]
