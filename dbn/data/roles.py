"""Takes the targets and the row weights out of a table's columns."""

import re
from typing import Any

import numpy as np
import pandas as pd

from dbn.data.cells import cell_name, folded, is_numeric, positions, to_numbers
from dbn.data.dataset import Dataset, default_names, issparse
from dbn.data.encoders.targets import TargetEncoder
from dbn.data.settings import DataSettings
from dbn.errors import DBNError, warn


def take_columns(
    dataset: Dataset,
    source: Any,
    settings: DataSettings,
    needs_target: bool,
    needs_weight: bool,
    width: int | None,
) -> Dataset:
    """The dataset with data.target and data.weight moved out of its inputs, if it has those columns."""
    targets = settings.targets if dataset.targets is None else []
    weight = [] if settings.weight is None else [settings.weight]
    table = dataset.inputs
    if not targets + weight:
        return dataset
    if not isinstance(table, pd.DataFrame):
        names = default_names(table.shape[1]) if table.ndim == 2 and not issparse(table) else []
        if targets and needs_target and -1 in positions(names, targets):
            raise DBNError(
                f"{source} has no column {settings.target!r} (data.target). Give the position of a "
                "column, or the labels on their own: {inputs: PATH, labels: PATH}."
            )
        if max(positions(names, targets + weight)) < 0 and not (weight and needs_weight):
            return dataset
        table = pd.DataFrame(np.asarray(table) if names else None, columns=names)
    # A forecast reads the past of its own target.
    is_forecast = settings.window is not None and settings.window.horizon > 0
    if width is not None:
        table, weight = _as_in_training(table, source, width, [] if is_forecast else targets, weight)
    of_targets = positions(table.columns, targets, source, "data.target" if needs_target else "")
    of_weight = positions(table.columns, weight, source, "data.weight" if needs_weight else "")
    of_targets, of_weight = ([] if -1 in found else found for found in (of_targets, of_weight))
    if len({*of_targets, *of_weight}) < len(of_targets + of_weight):
        raise DBNError("data.target and data.weight name the same column twice. List each column once.")
    rest = np.setdiff1d(np.arange(table.shape[1]), of_weight + ([] if is_forecast else of_targets))
    if not len(rest):
        raise DBNError(
            f"{source} has no columns besides the target. For a time series, set data.window; if each line "
            "was read as one cell, set data.separator."
        )
    return Dataset(
        table.iloc[:, rest],
        table.iloc[:, of_targets] if of_targets else dataset.targets,
        _weights(table.iloc[:, of_weight[0]], needs_target) if of_weight else None,
    )


def _as_in_training(
    table: pd.DataFrame, source: Any, width: int, targets: list[str | int], weight: list[str | int]
) -> tuple[pd.DataFrame, list[str | int]]:
    """New rows under their names in training, and the column of their weights unless they left it out."""
    names, count = default_names(width + len(targets + weight)), table.shape[1]
    if count == len(names):
        return table, weight
    if list(table.columns) not in (default_names(count), list(range(count))):
        return table, [name for name in weight if name in table or str(name) in table]
    absent = positions(names, weight if count == width + len(targets) else weight + targets)
    if -1 in absent or count + len(absent) != len(names):
        return table, []
    if len(targets) == 1 and count > width:
        warn(f"{source} has no header and lacks one column, which is taken to be that of the weights.")
    return table.set_axis(np.delete(names, absent), axis=1), []


def _weights(column: pd.Series, are_needed: bool) -> np.ndarray | None:
    weights = to_numbers(column, ", since it is a row's weight (data.weight)")
    if not are_needed and not np.nan_to_num(weights).any():
        return None
    if not (weights >= 0).all():
        row = int(np.argmin(weights >= 0))
        fault = "is empty" if np.isnan(weights[row]) else f"holds {weights[row]:g}"
        raise DBNError(
            f"{cell_name(column, row)} {fault}. Give each row a weight of 0 or more (data.weight)."
        )
    if not weights.any():
        raise DBNError(f"Column {column.name!r} (data.weight) is 0 in every row. Give some row a weight.")
    return weights


def for_new_rows(settings: DataSettings, target: TargetEncoder | None) -> DataSettings:
    """New rows may lack the target, whose position would then name an input; so it goes by its name."""
    if target is None:
        return settings
    names = list(target.names)
    if target.classes is not None and len(settings.targets) > 1:
        names = [name if isinstance(name, str) else f"x{name}" for name in target.classes.tolist()]
    return settings.model_copy(update={"target": names if settings.targets else None, "task": target.task})


def _as_marks(labels: pd.DataFrame) -> pd.DataFrame | None:
    """As numbers, several columns that hold only 0 and 1, -1 and 1, or False and True."""
    if labels.shape[1] < 2 or (labels.nunique() > 2).any():
        return None
    marks = labels.apply(lambda cells: cells if is_numeric(cells) else cells.map(folded, na_action="ignore"))
    known = marks.dropna(how="all")
    return marks.astype(float) if len(known) and known.isin([-1, 0, 1, "0", "1"]).all(axis=None) else None


def as_labels(labels: pd.DataFrame | None, task: str, is_training: bool = False) -> pd.DataFrame | None:
    """One-hot columns become one column of classes, which bear the columns' names or numbers."""
    if labels is None:
        return None
    if (marks := _as_marks(labels)) is not None:
        is_on, is_known = marks.to_numpy() == 1, marks.notna().any(axis=1).to_numpy()
        odd = np.flatnonzero(is_known & (is_on.sum(axis=1) != 1))
        if task != "regression" and not len(odd):
            is_numbered = all(re.fullmatch(f"(x|target)?{k}", str(name)) for k, name in enumerate(labels))
            classes = pd.Series(range(labels.shape[1]) if is_numbered else labels.columns.astype(str))
            marks = (
                classes.iloc[is_on.argmax(axis=1)].set_axis(labels.index).where(is_known).to_frame("label")
            )
        elif task != "regression" and is_training:
            warn(
                f"The targets are no one-hot classes, since data row {odd[0] + 1:,} marks "
                f"{is_on[odd[0]].sum()} of them. Mark one in each row, or leave an unlabelled row's targets "
                "empty. To predict each column by itself, set data.task: regression."
            )
        labels = marks

    # A gap makes a column of whole numbers float, but the label 3 should not come back as 3.0.
    def is_whole(column: pd.Series) -> bool:
        known = column.dropna()
        return len(known) < len(column) and bool(((known % 1 == 0) & (known.abs() < 2**53)).all())

    whole = [name for name, column in labels.items() if column.dtype.kind == "f" and is_whole(column)]
    return labels.astype(dict.fromkeys(whole, "Int64"))
