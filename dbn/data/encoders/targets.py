"""Encodes what is to be predicted: classes as one-hot rows, quantities as standard scores."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data.cells import Lookup, distinct, folded, holds_numbers, listed, plain, spelling, to_numbers
from dbn.data.dataset import as_targets
from dbn.errors import DBNError, warn

_MAX_GUESSED_CLASSES = 20
_MAX_CLASSES = 10_000
_ADVICE = ", or set data.task: classification if the target holds classes"


@dataclass(frozen=True, eq=False)
class TargetEncoder:
    """Holds `classes` for classification, and `mean` and `scale` for regression."""

    task: str
    names: list[str]
    classes: np.ndarray | None = None
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        return len(self.names if self.classes is None else self.classes)

    def encode(self, targets: Any) -> Tensor:
        """float32 of shape (rows, size). A row is NaN throughout if a target is missing or is no class."""
        table = self._aligned(as_targets(targets))
        if self.classes is None:
            values = (_quantities(table) - self.mean) / self.scale
            values[np.isnan(values).any(axis=1)] = np.nan
            return torch.from_numpy(values.astype(np.float32))
        codes, unseen = self._codes(table.iloc[:, 0])
        if unseen:
            warn(f"No training row has the label {listed(unseen)}, so its rows here count as unlabelled.")
        one_hot = (codes[:, None] == np.arange(self.size)).astype(np.float32)
        one_hot[codes < 0] = np.nan
        return torch.from_numpy(one_hot)

    def cells(self, targets: Any) -> np.ndarray:
        """(rows, names): each quantity as it is, or the position of each class. NaN is unknown."""
        table = self._aligned(as_targets(targets))
        if self.classes is None:
            return _quantities(table)
        codes = self._codes(table.iloc[:, 0])[0][:, None]
        return np.where(codes < 0, np.nan, codes)

    def with_unseen(self, targets: Any) -> "TargetEncoder":
        """For measuring errors: an encoder whose classes end with those that no training row had."""
        if self.classes is None:
            return self
        column = self._aligned(as_targets(targets)).iloc[:, 0]
        unseen = self._codes(column)[1]
        if not unseen:
            return self
        _limit_classes(column, self.size + len(unseen))
        warn(
            f"No training row has the label {listed(unseen)}, so its rows count as errors. "
            f"The model's classes are {listed(self.classes)}."
        )
        return replace(self, classes=np.array([*self.classes.tolist(), *unseen], dtype=object))

    def _codes(self, column: pd.Series) -> tuple[np.ndarray, list[Any]]:
        """Each row's class, or -1, and the labels that are no class. A final full stop makes no new one."""
        assert self.classes is not None
        codes, labels = distinct(column)
        exact, stems = Lookup.of(self.classes), Lookup.of(map(_stem, self.classes))
        found = [code if (code := exact.find(label)) >= 0 else stems.find(_stem(label)) for label in labels]
        return np.array([*found, -1])[codes], [x for x, code in zip(labels, found, strict=True) if code < 0]

    def index(self, label: Any) -> int:
        """The position of a class, given as itself or as text."""
        if self.classes is None:
            raise DBNError("This model predicts quantities, so it has no labels to choose from.")
        position = Lookup.of(self.classes).find(label)
        if position < 0:
            raise DBNError(f"There is no label {plain(label)!r}. The classes are {listed(self.classes, 20)}.")
        return position

    def decode(self, outputs: Tensor | np.ndarray) -> np.ndarray:
        """The label with the highest output, or (rows, targets) in the original units."""
        values = torch.as_tensor(outputs).detach().cpu().double().numpy()
        if self.classes is None:
            return values * self.scale + self.mean
        return self.classes[values.argmax(axis=1)]

    def to_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"task": self.task, "names": self.names}
        if self.classes is None:
            return state | {"mean": list(self.mean), "scale": list(self.scale)}
        return state | {"classes": [plain(label) for label in self.classes], "dtype": self.classes.dtype.str}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "TargetEncoder":
        if "classes" in state:
            return cls(state["task"], state["names"], np.array(state["classes"], dtype=state["dtype"]))
        return cls(state["task"], state["names"], None, tuple(state["mean"]), tuple(state["scale"]))

    def _aligned(self, table: pd.DataFrame) -> pd.DataFrame:
        lookup = Lookup.of(table.columns)
        positions = [lookup.find(name) for name in self.names]
        if -1 not in positions:
            return table.iloc[:, positions]
        if table.shape[1] != len(self.names):
            raise DBNError(f"The model's targets are {listed(self.names)}, but got {listed(table.columns)}.")
        return table


def choose_task(targets: pd.DataFrame, task: str) -> str:
    """Words and a few whole numbers are classes; other numbers, and several targets, are quantities."""
    if task != "auto":
        return task
    if targets.shape[1] > 1:
        return "regression"
    column = targets.iloc[:, 0]
    if not holds_numbers(column):
        return "classification"
    numbers = to_numbers(column, _ADVICE)
    numbers = numbers[~np.isnan(numbers)]
    levels = np.unique(numbers)
    if (levels % 1 != 0).any():
        return "regression"
    repeats = len(numbers) / max(1, len(levels))
    if len(levels) > _MAX_GUESSED_CLASSES:
        is_classes = repeats >= 5 and folded(column.name) in ("label", "class")
    else:
        is_classes = repeats >= 2 or len(levels) <= 2 or np.ptp(levels) < len(levels) <= 10
    return "classification" if is_classes else "regression"


def fit_target(targets: Any, task: str = "auto") -> TargetEncoder:
    """Learn the classes, or the mean and spread, of the training rows' targets."""
    table = as_targets(targets)
    names = [str(name) for name in table.columns]
    if table.isna().any(axis=1).all():
        raise DBNError(f"No training row has a value for the target {listed(names)}. Check data.target.")
    task = choose_task(table, task)
    if task == "regression":
        values = _quantities(table)
        mean, spread = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        varies = np.nanmax(values, axis=0) > np.nanmin(values, axis=0)
        scale = np.where(varies, spread, 1.0)
        return TargetEncoder(task, names, None, tuple(mean.tolist()), tuple(scale.tolist()))
    if len(names) > 1:
        raise DBNError(f"Classification takes one target column, but there are {len(names)}. Choose one.")
    return TargetEncoder(task, names, _classes(table.iloc[:, 0].dropna()))


def _stem(label: Any) -> str:
    return spelling(label).rstrip(".")


def _limit_classes(column: pd.Series, count: int) -> None:
    if count > _MAX_CLASSES:
        raise DBNError(
            f"The target {column.name!r} has {count:,} classes; the limit is {_MAX_CLASSES:,}. "
            "Check data.target, or set data.task: regression."
        )


def _classes(column: pd.Series) -> np.ndarray:
    labels = np.asarray(column.drop_duplicates().infer_objects().to_numpy())
    _limit_classes(column, len(labels))
    try:
        classes = np.sort(labels)
    except TypeError:
        classes = np.array(sorted(labels, key=str), dtype=object)
    stems = [folded(_stem(label)) for label in classes]
    counts = Counter(stems)
    alike = [label for label, stem in zip(classes, stems, strict=True) if counts[stem] > 1]
    if alike:
        warn(
            f"The labels {listed(alike)} differ only in case, spacing or a full stop, and are kept as "
            "separate classes. If they mean the same, spell them the same."
        )
    others = set(map(spelling, classes)) - {"-1", "0", "1"}
    marked = column.isin([-1, "-1"]).sum()
    if others and not any(label.startswith("-") for label in others) and marked >= 0.05 * len(column):
        warn(
            f"{marked:,} rows have the label -1, which is learned as a class. To mark a row as unlabelled, "
            "leave its label empty, or give None or NaN."
        )
    return classes


def _quantities(table: pd.DataFrame) -> np.ndarray:
    return np.column_stack([to_numbers(column, _ADVICE) for _, column in table.items()])
