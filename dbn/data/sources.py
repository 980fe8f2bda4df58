"""Finds out what a name or a path stands for, and reads it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dbn.data import named
from dbn.data.cells import with_gaps
from dbn.data.dataset import Dataset, as_dataset, as_targets, default_names, dense_chunks
from dbn.data.readers.arrays import IMAGE_SUFFIXES, image_files, read_idx, read_images, read_npy, read_npz
from dbn.data.readers.tables import TABLE_SUFFIXES, format_of, read_table
from dbn.data.roles import as_labels, positions, take_columns
from dbn.data.settings import IN_MEMORY, NAMED_SETS, DataSettings, Files, InMemory, Source, shared_folder
from dbn.data.windows import windowed
from dbn.errors import DBNError

_SPLIT_NAMES = {"train": ("train",), "valid": ("valid", "val", "validation"), "test": ("test",)}
_IDX_NAME = re.compile(r"idx[0-9]|[.-]idx(\.gz)?$|ubyte")


def read_dataset(source: Any, settings: DataSettings, *, width: int | None = None) -> Dataset:
    """Rows to predict or evaluate, from a source or an object. A set with splits gives its test split.

    The target and the weights may be absent. `width` is the number of input columns in training, before any
    windows: it tells which columns a file without a header has left out.
    """
    source = source if isinstance(source, str | Path | Files) else InMemory.of(source)
    parts = read_source(source, settings, needs_target=False, width=width)
    dataset = parts["test"] if "test" in parts else next(iter(parts.values()))
    return dataset if settings.window is None else windowed(dataset, settings.window, forecast=True)


series_windows = read_dataset


def read_source(
    source: Source | Path, settings: DataSettings, *, needs_target: bool, width: int | None = None
) -> dict[str, Dataset]:
    """The splits that a source brings with it. A source without any is all `train`."""
    parts = {"train": _read_pair(source, settings)} if isinstance(source, Files) else _read(source, settings)
    for split, dataset in parts.items():
        if len(dataset) == 0:
            raise DBNError(f"{source} has no rows.")
        needs_weight = needs_target and split == "train" and source == settings.train
        parts[split] = take_columns(dataset, source, settings, needs_target, needs_weight, width)
    return parts


def rows_in_memory(source: Any) -> Any:
    """The object that a source stands for, if any; else the source itself."""
    if isinstance(source, InMemory):
        return source.rows
    if isinstance(source, str) and source == IN_MEMORY:
        raise DBNError(
            "This run's rows were in memory, and a run does not store them. Pass them again: as the data to "
            "evaluate, or in data.train."
        )
    return source


def _read(source: str | Path, settings: DataSettings) -> dict[str, Dataset]:
    if source == IN_MEMORY:
        parts = {"train": as_dataset(rows_in_memory(source))}
    else:
        parts = named.digits() if source == "digits" else _read_path(_locate(source), settings)
    return {split: _with_gaps(dataset, source, settings) for split, dataset in parts.items()}


def _with_gaps(dataset: Dataset, source: Any, settings: DataSettings) -> Dataset:
    inputs = dataset.inputs
    if settings.gaps is None:
        return dataset
    if isinstance(inputs, pd.DataFrame):
        inputs = with_gaps(inputs, settings.gaps)
    elif isinstance(inputs, np.ndarray):
        table = with_gaps(pd.DataFrame(inputs.reshape(len(inputs), -1)), settings.gaps)
        inputs = table.to_numpy().reshape(inputs.shape)
    else:
        raise DBNError(f"data.gaps needs a table or a dense array, which {source} is not. Remove that key.")
    return replace(dataset, inputs=inputs)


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
    parts = {split: Dataset(inputs, as_labels(labels)) for split, (inputs, labels) in pairs.items()}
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
    inputs = next(iter(_read(files.inputs, settings).values())).inputs
    if files.labels == IN_MEMORY:
        labels = with_gaps(as_targets(rows_in_memory(files.labels)), settings.gaps)
    else:
        labels = _read_file(_locate(Path(files.labels)), settings)
    if isinstance(labels, pd.DataFrame):
        if settings.target is not None and labels.shape[1] > 1:
            labels = labels.iloc[:, positions(labels.columns, settings.targets, files.labels, "data.target")]
        elif list(labels.columns) == default_names(1):
            labels = labels.set_axis(["label"], axis=1)
    if len(labels) != inputs.shape[0]:
        raise DBNError(
            f"{files.inputs} has {inputs.shape[0]:,} rows, but {files.labels} has {len(labels):,} labels. "
            "Give one label for each row."
        )
    return Dataset(inputs, as_labels(labels))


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
