"""Divides the data into training, validation and test rows."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dbn.data.checks.digest import digest
from dbn.data.checks.review import review
from dbn.data.dataset import Dataset
from dbn.data.encoders.targets import choose_task
from dbn.data.sequences.alignment import Alignment, is_alignment
from dbn.data.sequences.similarity import first_twins, neighbour_weights
from dbn.data.series.spectra import windows_and_spectra
from dbn.data.series.windows import overlap
from dbn.data.settings import DataSettings
from dbn.data.sources import read_source
from dbn.errors import DBNError

# A score on fewer rows is too noisy to stop training on.
_MIN_VALID_ROWS = 5
_UNLABELED = -1


@dataclass(frozen=True, eq=False)
class Splits:
    train: Dataset
    valid: Dataset | None = None
    test: Dataset | None = None
    unlabeled: Dataset | None = None

    def digest(self) -> dict[str, str]:
        """For each split that there is, a SHA-256 of all its raw rows in their order."""
        return {role: digest(part) for role, part in vars(self).items() if part is not None}


def load_splits(settings: DataSettings, *, seed: int) -> Splits:
    """Read the sources, and hold out of the training rows the splits that they do not supply."""
    if settings.train is None:
        raise DBNError("data.train is not set. Give a file, a folder or a named set such as digits.")
    parts = read_source(settings.train, settings, needs_target=True)
    if "train" not in parts:
        raise DBNError(f"{settings.train} has no training split. Add one, or name a file in data.train.")
    review(parts["train"], settings)
    for role in ("valid", "test", "unlabeled"):
        source = getattr(settings, role)
        if source is None:
            continue
        found = read_source(source, settings, needs_target=role != "unlabeled")
        split = role if role in found else "train"
        if split not in found or (split != role != "unlabeled" and len(found) > 1):
            raise DBNError(f"{source} has no {role} split. Remove data.{role}, or name a file there.")
        parts[role] = replace(found[split], targets=None) if role == "unlabeled" else found[split]
    return _complete(parts, settings, seed)


def split_dataset(dataset: Dataset, settings: DataSettings, *, seed: int) -> Splits:
    """Split data that is already in memory, as `load_splits` would split a file."""
    return _complete({"train": dataset}, settings, seed)


def _complete(parts: dict[str, Dataset], settings: DataSettings, seed: int) -> Splits:
    parts = {role: windows_and_spectra(part, settings) for role, part in parts.items()}
    for role, part in parts.items():
        if part.weights is not None and not part.weights.all():
            parts[role] = part.subset(part.weights > 0)
    train, valid, test = parts["train"], parts.get("valid"), parts.get("test")
    if settings.max_labels is not None and train.targets is None:
        raise DBNError("data.max_labels is set, but the data has no labels. Set data.target.")
    random = np.random.default_rng(seed)
    by_class = train.targets is not None and choose_task(train.targets, settings.task) == "classification"

    def hold_out(dataset: Dataset, count: int) -> tuple[Dataset, Dataset | None]:
        if settings.window is not None:
            gap = overlap(settings.window, has_target=dataset.targets is not None)
            return _hold_out_latest(dataset, count, gap)
        return _hold_out(dataset, _strata(dataset, by_class), count, random)

    def labeled(dataset: Dataset | None) -> int:
        return 0 if dataset is None else int((_strata(dataset, False) != _UNLABELED).sum())

    usable = labeled(train)
    if test is None and settings.test_fraction:
        train, test = hold_out(train, max(1, round(usable * settings.test_fraction)))
        if test is None:
            raise DBNError("There are too few rows to hold out a test split. Set data.test_fraction to 0.")
    if valid is None:
        with_capped_rows = (settings.max_rows or np.inf) / (1 - settings.valid_fraction)
        count = round(min(usable, settings.max_labels or usable, with_capped_rows) * settings.valid_fraction)
        if count >= _MIN_VALID_ROWS:
            train, valid = hold_out(train, count)
    elif settings.max_labels is not None and labeled(train) + labeled(valid) > settings.max_labels:
        count = round(settings.max_labels * labeled(valid) / (labeled(train) + labeled(valid)))
        valid = valid.subset(_pick(_strata(valid, by_class), count, random)) if count else None
    if settings.max_rows is not None and len(train) > settings.max_rows:
        train = train.subset(_pick(_strata(train, by_class), settings.max_rows, random, unlabeled_too=True))
    if settings.max_labels is not None:
        hidden = np.ones(len(train), dtype=bool)
        hidden[_pick(_strata(train, by_class), settings.max_labels - labeled(valid), random)] = False
        train = train.without_labels(hidden)
    splits = train, valid, test, parts.get("unlabeled")
    if identity := settings.reweight:
        return Splits(
            _reweighted(train, identity), *(one and _reweighted(one, identity) for one in splits[1:])
        )
    return Splits(*splits)


def _reweighted(dataset: Dataset, identity: float) -> Dataset:
    """Each split is weighed by itself, so that held-out rows have no say in training."""
    if not is_alignment(dataset.inputs):
        raise DBNError("data.reweight is for aligned sequences. For a table, name a column in data.weight.")
    weights = neighbour_weights(Alignment.of(dataset.inputs).codes(), identity)
    return replace(dataset, weights=weights if dataset.weights is None else weights * dataset.weights)


def _strata(dataset: Dataset, by_class: bool) -> np.ndarray:
    """A number for each row's class. All rows that are not told apart by class share 0."""
    targets = dataset.targets
    if targets is None:
        return np.zeros(len(dataset), dtype=np.int64)
    if by_class:
        return pd.factorize(targets.iloc[:, 0])[0]
    return np.where(targets.isna().any(axis=1), _UNLABELED, 0)


def _shuffled(strata: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows in an order whose every prefix has the classes in proportion, and who leads each class."""
    order = random.permutation(len(strata))
    groups = pd.Series(strata[order]).groupby(strata[order])
    rank, size = groups.cumcount().to_numpy(), groups.transform("size").to_numpy()
    by_share = np.argsort((rank + 0.5) / size, kind="stable")
    return order[by_share], (rank == size - 1)[by_share]


def _pick(
    strata: np.ndarray, count: int, random: np.random.Generator, *, unlabeled_too: bool = False
) -> np.ndarray:
    """`count` rows with the classes in proportion, and at least one of each if they fit."""
    order, leads = _shuffled(strata, random)
    order = np.concatenate([order[leads], order[~leads]])
    return np.sort((order if unlabeled_too else order[strata[order] != _UNLABELED])[:count])


def _hold_out(
    dataset: Dataset, strata: np.ndarray, count: int, random: np.random.Generator
) -> tuple[Dataset, Dataset | None]:
    """Only labelled rows are held out, and one row of every class always stays.

    Identical sequences stay together, and the same share of the distinct ones is held out.
    """
    twins = np.arange(len(dataset))
    if is_alignment(dataset.inputs):
        twins = first_twins(Alignment.of(dataset.inputs).letters)
    (order, leads), labelled = _shuffled(strata, random), np.flatnonzero(strata != _UNLABELED)
    firsts = labelled[np.unique(twins[labelled], return_index=True)[1]]
    free = order[np.isin(order, firsts) & ~np.isin(twins[order], twins[order[leads]])]
    held = np.isin(twins, twins[free[: math.ceil(count * len(firsts) / max(1, len(labelled)))]])
    # An unlabelled copy of a held-out row belongs on neither side.
    return (
        (dataset.subset(~held), dataset.subset(held & (strata != _UNLABELED)))
        if held.any()
        else (dataset, None)
    )


def _hold_out_latest(dataset: Dataset, count: int, gap: int) -> tuple[Dataset, Dataset | None]:
    """The `gap` windows between the two parts are dropped, so that the parts share no time step."""
    start = len(dataset) - count
    if start - gap < 1:
        return dataset, None
    return dataset.subset(np.arange(start - gap)), dataset.subset(np.arange(start, len(dataset)))
