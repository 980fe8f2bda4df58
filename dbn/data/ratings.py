"""Reads long tables of ratings, and splits them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from dbn.data.cells import cell_name, distinct, positions, spelling, to_numbers, with_gaps
from dbn.data.readers import read_table
from dbn.data.readers.parsing.notation import clean
from dbn.data.settings import DataSettings, RatingColumns
from dbn.data.sources import rows_in_memory
from dbn.errors import DBNError, warn
from dbn.randomness import seeded

PAIR = ["user", "item"]
_LARGEST_RATING = 1e15


def rating_columns(data: DataSettings) -> RatingColumns:
    assert data.ratings is not None
    return data.ratings


def id_text(value: Any) -> str:
    """Ids are compared as text, so 7 is "7" and never "007"."""
    return clean(spelling(value))


def _ids(column: pd.Series) -> np.ndarray:
    codes, values = distinct(column)
    ids = np.array([*map(id_text, values), ""], dtype=object)[codes]
    if (ids == "").any():
        place = cell_name(column, int(np.argmax(ids == "")))
        raise DBNError(f"{place} is empty or marks a gap, such as NA. Give it an id, or remove the row.")
    return ids


def _ratings(column: pd.Series, scale: tuple[float, float] | None) -> np.ndarray:
    values = to_numbers(column)
    lowest, highest = scale or (-_LARGEST_RATING, _LARGEST_RATING)
    if (off := (values < lowest) | (values > highest)).any():
        position = int(off.argmax())
        raise DBNError(
            f"{cell_name(column, position)} holds {values[position]:g}, which is off the scale from "
            f"{lowest:g} to {highest:g}. Correct it, or train with another data.ratings.scale."
        )
    return values


def read_columns(source: Any, data: DataSettings, roles: Sequence[str]) -> pd.DataFrame:
    """Columns named by their roles, from a file or a DataFrame: ids as text, and ratings as numbers."""
    source, named = rows_in_memory(source), rating_columns(data)
    path = Path(source).expanduser() if isinstance(source, str | Path) else None
    if path is None and not isinstance(source, pd.DataFrame):
        raise DBNError(f"Give a DataFrame or a file's path, not a {type(source).__name__}.")
    table = with_gaps(source, data.gaps) if path is None else read_table(path, data)
    columns = {}
    for role in roles:
        (place,) = positions(
            table.columns, [getattr(named, role)], path or "The table", f"data.ratings.{role}"
        )
        column = table.iloc[:, place]
        if path and role != "rating" and column.dtype.kind == "f":
            # Ids such as 1.1 and 1.10 were read as numbers.
            column = read_table(path, data, as_typed=True).iloc[:, place].where(column.notna())
        columns[role] = _ratings(column, named.scale) if role == "rating" else _ids(column)
    return pd.DataFrame(columns)


def read_ratings(source: Any, data: DataSettings, ids: Sequence[str] = PAIR) -> pd.DataFrame:
    """One row for each pair. Without a rating column, every rating is 1."""
    title = source if isinstance(source, str | Path) else "The table"
    if rating_columns(data).rating is None:
        table = read_columns(source, data, ids).assign(rating=1.0)
    else:
        table = read_columns(source, data, [*ids, "rating"])
    if gaps := int(table["rating"].isna().sum()):
        warn(f"{title} has rows with no rating ({gaps:,}). They are left out.")
        table = table.dropna()
    if (repeats := table.duplicated(list(ids), keep="last")).any():
        example = " and ".join(f"{role} {table[role][repeats].iloc[0]!r}" for role in ids)
        warn(f"{title} has repeated rows ({repeats.sum():,}), such as for {example}. The last one counts.")
    if table.empty:
        raise DBNError(f"{title} holds no ratings.")
    return table[~repeats].reset_index(drop=True)


def _without(table: pd.DataFrame, held_out: pd.DataFrame, names: tuple[str, str]) -> pd.DataFrame:
    shared = pd.MultiIndex.from_frame(table[PAIR]).isin(pd.MultiIndex.from_frame(held_out[PAIR]))
    if shared.all():
        raise DBNError(f"Every pair of data.{names[0]} is also in data.{names[1]}. Give separate ratings.")
    if shared.any():
        warn(f"Pairs that are in data.{names[1]} ({shared.sum():,}) are left out of data.{names[0]}.")
    return table[~shared]


def load_ratings(data: DataSettings, seed: int) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """The splits that have ratings, no two of which share a pair, and the table they were cut from."""
    if data.train is None:
        raise DBNError("data.train is not set. Give a table of ratings.")
    whole = read_ratings(data.train, data)
    splits: dict[str, pd.DataFrame] = {}
    for name in ("test", "valid"):
        if (source := getattr(data, name)) is not None:
            table = read_ratings(source, data)
            splits[name] = _without(table, splits["test"], (name, "test")) if splits else table
            whole = _without(whole, splits[name], ("train", name))
    order = torch.randperm(len(whole), generator=seeded(seed, "ratings split")).numpy()
    for name, fraction in (("test", data.test_fraction), ("valid", data.valid_fraction)):
        if name not in splits and (count := min(round(fraction * len(whole)), len(order) - 1)):
            splits[name], order = whole.iloc[np.sort(order[:count])], order[count:]
    return {"train": whole.iloc[np.sort(order)]} | splits, whole
