"""Finds out what a name or a path stands for, and reads it."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dbn.data import named
from dbn.data.cells import Lookup, suggestion
from dbn.data.dataset import Dataset, as_inputs, as_targets, default_names, dense_chunks
from dbn.data.readers.arrays import IMAGE_SUFFIXES, image_files, read_idx, read_images, read_npy, read_npz
from dbn.data.readers.tables import TABLE_SUFFIXES, format_of, read_table
from dbn.data.settings import NAMED_SETS, DataSettings, Files, Source, shared_folder
from dbn.data.windows import windowed
from dbn.errors import DBNError

_SPLIT_NAMES = {"train": ("train",), "valid": ("valid", "val", "validation"), "test": ("test",)}
_IDX_NAME = re.compile(r"idx[0-9]|[.-]idx(\.gz)?$|ubyte")


def read_dataset(source: Source | Path, settings: DataSettings) -> Dataset:
    """Rows to predict or evaluate. The target may be absent, and a set with splits gives its test split."""
    parts = read_source(source, settings, needs_target=False)
    dataset = parts["test"] if "test" in parts else next(iter(parts.values()))
    return dataset if settings.window is None else windowed(dataset, settings.window, forecast=True)


def series_windows(table: pd.DataFrame, settings: DataSettings) -> Dataset:
    """The windows of a series in memory, as `read_dataset` gives those of a file."""
    assert settings.window is not None
    return windowed(_take_target(table, "The data", settings, False), settings.window, forecast=True)


def read_source(source: Source | Path, settings: DataSettings, *, needs_target: bool) -> dict[str, Dataset]:
    """The splits that a source brings with it. A source without any is all `train`."""
    if isinstance(source, Files):
        parts = {"train": _read_pair(source, settings)}
    elif source == "digits":
        parts = named.digits()
    else:
        parts = _read_path(_locate(source), settings)
    for split, dataset in parts.items():
        if len(dataset) == 0:
            raise DBNError(f"{source} has no rows.")
        if dataset.targets is None:
            parts[split] = _take_target(dataset.inputs, source, settings, needs_target)
    return parts


def _locate(source: str | Path) -> Path:
    if isinstance(source, str) and source in NAMED_SETS:
        return shared_folder(source) or named.download(source)
    path = Path(source).expanduser()
    found = path if path.exists() else shared_folder(str(source))
    if found is None:
        names = f" or one of the named sets {', '.join(NAMED_SETS)}" if not path.suffix else ""
        raise DBNError(f"{path} does not exist. Give the path of a file or folder{names}.")
    return found


def _read_path(path: Path, settings: DataSettings) -> dict[str, Dataset]:
    if path.is_dir():
        return _read_folder(path, settings)
    pairs = read_npz(path) if format_of(path) == ".npz" else {"train": (_read_file(path, settings), None)}
    parts = {split: Dataset(inputs, _labels(labels)) for split, (inputs, labels) in pairs.items()}
    if settings.missing != "allow":
        for dataset in parts.values():
            _refuse_gaps(path, dataset.inputs)
    return parts


def _read_file(path: Path, settings: DataSettings) -> Any:
    kind = format_of(path)
    if kind in TABLE_SUFFIXES:
        return read_table(path, settings)
    if kind == ".npy":
        return read_npy(path)
    if kind == ".npz":
        return read_npz(path)["train"][0]
    if kind in IMAGE_SUFFIXES:
        return read_images([path])
    if _IDX_NAME.search(path.name.lower()):
        return read_idx(path)
    raise DBNError(
        f"The format of {path} is not known. Use .csv, .tsv, .xlsx, .parquet, .npy, .npz, an IDX file "
        "or a folder of images."
    )


def _read_pair(files: Files, settings: DataSettings) -> Dataset:
    inputs = _read_path(_locate(Path(files.inputs)), settings)["train"].inputs
    labels = _read_file(_locate(Path(files.labels)), settings)
    if isinstance(labels, pd.DataFrame):
        if settings.target is not None and labels.shape[1] > 1:
            labels = _take_columns(labels, files.labels, settings)
        elif list(labels.columns) == default_names(1):
            labels = labels.set_axis(["label"], axis=1)
    if len(labels) != inputs.shape[0]:
        raise DBNError(
            f"{files.inputs} has {inputs.shape[0]:,} rows, but {files.labels} has {len(labels):,} labels. "
            "Give one label for each row."
        )
    return Dataset(inputs, _labels(labels))


def _read_folder(folder: Path, settings: DataSettings) -> dict[str, Dataset]:
    entries = sorted(folder.iterdir())
    by_name = {entry.name.removesuffix(".gz").replace(".idx", "-idx"): entry for entry in entries}
    parts = {}
    for split, (images, labels) in named.IDX_FILES.items():
        if images in by_name:
            pair = Files(inputs=str(by_name[images]), labels=str(by_name.get(labels, folder / labels)))
            parts[split] = _read_pair(pair, settings)
    candidates = _split_candidates(entries)
    for split, words in _SPLIT_NAMES.items():
        found = [entry for entry in candidates if set(entry.name.lower().split(".")) & set(words)]
        if len(found) > 1:
            raise DBNError(f"{folder} has both {found[0].name} and {found[1].name}. Name the file to use.")
        if found:
            parts[split] = next(iter(_read_path(found[0], settings).values()))
    if parts:
        return parts
    paths = image_files(folder)
    if not paths:
        raise DBNError(f"{folder} holds no images, no IDX files and no file named train, such as train.csv.")
    classes = [path.relative_to(folder).parts[0] if path.parent != folder else None for path in paths]
    return {"train": Dataset(read_images(paths), pd.DataFrame({"label": classes}) if any(classes) else None)}


def _split_candidates(entries: list[Path]) -> list[Path]:
    """Data files, and subfolders unless they are classes of images: among vehicles, `train` is a label."""
    folders = [entry for entry in entries if entry.is_dir() and not entry.name.startswith((".", "_"))]
    names = {folder.name.lower() for folder in folders}
    splits = names & {word for words in _SPLIT_NAMES.values() for word in words}
    files = [entry for entry in entries if format_of(entry) in (*TABLE_SUFFIXES, ".npy", ".npz")]
    return files + folders if len(splits) > 1 or splits == names else files


def _labels(labels: Any) -> pd.DataFrame | None:
    if labels is None:
        return None
    if isinstance(labels, pd.DataFrame):
        return _whole_numbers_restored(labels)
    values = np.array(labels, dtype=np.int64 if labels.dtype.kind in "iu" else None)
    return as_targets(values).rename(columns={"target": "label"})


def _whole_numbers_restored(targets: pd.DataFrame) -> pd.DataFrame:
    """A gap makes a column of whole numbers float, but the label 3 should not come back as 3.0."""

    def is_whole(column: pd.Series) -> bool:
        known = column.dropna()
        return len(known) < len(column) and bool(((known % 1 == 0) & (known.abs() < 2**53)).all())

    whole = [name for name, column in targets.items() if column.dtype.kind == "f" and is_whole(column)]
    return targets.astype(dict.fromkeys(whole, "Int64"))


def _wanted(settings: DataSettings) -> list[str | int]:
    target = settings.target
    return [] if target is None else target if isinstance(target, list) else [target]


def _positions(names: list[Any], settings: DataSettings) -> list[int]:
    """Where each target is among the columns, or -1."""
    lookup = Lookup.of(names)

    def position(target: str | int) -> int:
        found = lookup.find(target)
        if found < 0 and isinstance(target, int) and -len(names) <= target < len(names):
            return target % len(names)
        return found

    return [position(target) for target in _wanted(settings)]


def _take_columns(table: pd.DataFrame, source: Any, settings: DataSettings) -> pd.DataFrame:
    positions = _positions(list(table.columns), settings)
    if -1 in positions:
        name = _wanted(settings)[positions.index(-1)]
        raise DBNError(f"{source} has no column {name!r} (data.target). {suggestion(name, table.columns)}")
    if len(set(positions)) < len(positions):
        raise DBNError("data.target names the same column twice. List each target once.")
    return table.iloc[:, positions]


def _take_target(inputs: Any, source: Any, settings: DataSettings, required: bool) -> Dataset:
    if not _wanted(settings):
        return Dataset(inputs)
    table = inputs
    if not isinstance(inputs, pd.DataFrame):
        is_matrix = inputs.ndim == 2 and not sparse.issparse(inputs)
        if not is_matrix or -1 in _positions(default_names(inputs.shape[1]), settings):
            if required:
                raise DBNError(
                    f"{source} has no column {settings.target!r} (data.target). Give the position of a "
                    "column, or the labels in a file of their own: {inputs: PATH, labels: PATH}."
                )
            return Dataset(inputs)
        table = pd.DataFrame(np.asarray(inputs), columns=default_names(inputs.shape[1]))
    if not required and -1 in _positions(list(table.columns), settings):
        return Dataset(table)
    targets = _take_columns(table, source, settings)
    # A forecast reads the past of its own target.
    is_forecast = settings.window is not None and settings.window.horizon > 0
    rest = table if is_forecast else table.drop(columns=targets.columns)
    if rest.shape[1] == 0:
        raise DBNError(f"{source} has no columns besides the target. For a time series, set data.window.")
    return Dataset(as_inputs(rest), _labels(targets))


def _refuse_gaps(path: Path, inputs: Any) -> None:
    if isinstance(inputs, pd.DataFrame) or inputs.dtype.kind != "f":
        return
    if sparse.issparse(inputs):
        rows = iter(np.searchsorted(inputs.indptr, np.flatnonzero(np.isnan(inputs.data)), side="right") - 1)
    else:
        chunks = dense_chunks(inputs)
        rows = (start + row for start, chunk in chunks for row in np.flatnonzero(np.isnan(chunk).any(axis=1)))
    row = next(rows, None)
    if row is not None:
        raise DBNError(
            f"{path} holds NaN, first in data row {row + 1}. Remove it, or set data.missing: allow to treat "
            "NaN as a missing value."
        )
