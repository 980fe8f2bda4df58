"""Finds out what a name or a path stands for, and reads it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dbn.data import named
from dbn.data.cells import (
    cell_name,
    holds_numbers,
    is_gap_among_numbers,
    is_numeric,
    listed,
    positions,
    with_gaps,
)
from dbn.data.dataset import Dataset, as_dataset, as_targets, default_names, dense_chunks, issparse
from dbn.data.readers import formats, images, read_file
from dbn.data.readers.parsing.archives import SPLIT_WORDS
from dbn.data.readers.parsing.files import format_of
from dbn.data.readers.parsing.notation import TextTable
from dbn.data.roles import as_labels, take_columns
from dbn.data.series.spectra import windows_and_spectra
from dbn.data.settings import IN_MEMORY, NAMED_SETS, DataSettings, Files, InMemory, Source, shared_folder
from dbn.data.shapes import shaped
from dbn.errors import DBNError, warn

_ALL_SPLIT_WORDS = {word for words in SPLIT_WORDS.values() for word in words}


def read_dataset(source: Any, settings: DataSettings, *, width: int | None = None) -> Dataset:
    """Rows to predict or evaluate, from a source or an object. A set with splits gives its test split.

    The target and the weights may be absent. `width` is the number of input columns in training, before any
    windows: it tells which columns a file without a header has left out.
    """
    source = source if isinstance(source, str | Path | Files | TextTable) else InMemory.of(source)
    is_known = not (settings.spectrum or settings.times or settings.series)
    parts = read_source(source, settings, needs_target=False, width=width if is_known else None)
    dataset = parts["test"] if "test" in parts else next(iter(parts.values()))
    return windows_and_spectra(dataset, settings, forecast=True)


def read_source(
    source: Source | Path | TextTable, settings: DataSettings, *, needs_target: bool, width: int | None = None
) -> dict[str, Dataset]:
    """The splits that a source brings with it. A source without any is all `train`."""
    parts = _read(source, settings, is_new=not needs_target)
    for split, dataset in parts.items():
        if len(dataset) == 0:
            raise DBNError(f"{source} has no rows.")
        is_training = needs_target and split == "train" and source == settings.train
        dataset = _with_gaps(dataset, source, settings)
        dataset = take_columns(dataset, source, settings, needs_target, is_training, width)
        dataset = shaped(dataset, source, settings)
        parts[split] = replace(dataset, targets=as_labels(dataset.targets, settings.task, is_training))
    return parts


def source_files(location: str | Path) -> Iterator[Path]:
    """The files that reading a path or a name may open."""
    path = Path(location).expanduser()
    path = path if path.exists() else shared_folder(str(location)) or path
    if path.is_file():
        yield path
    for entry in path.iterdir() if path.is_dir() else ():
        is_split = "ubyte" in entry.name or not _ALL_SPLIT_WORDS.isdisjoint(entry.name.lower().split("."))
        files = filter(Path.is_file, [entry, *entry.rglob("*")])
        yield from (file for file in files if is_split or format_of(file) in images.SUFFIXES)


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


def _with_gaps(dataset: Dataset, source: Any, settings: DataSettings) -> Dataset:
    inputs, gaps = dataset.inputs, settings.gaps
    if gaps is None:
        return dataset
    if isinstance(inputs, pd.DataFrame):
        inputs = with_gaps(inputs, gaps)
        for name, column in inputs.items():
            if not is_numeric(column) and str(name) not in settings.columns and holds_numbers(column):
                _refuse_unlisted_gaps(column)
    elif isinstance(inputs, np.ndarray):
        inputs = (
            with_gaps(pd.DataFrame(inputs.reshape(len(inputs), -1)), gaps).to_numpy().reshape(inputs.shape)
        )
    else:
        raise DBNError(f"data.gaps needs a table or a dense array, which {source} is not. Remove that key.")
    targets = None if dataset.targets is None else with_gaps(dataset.targets, gaps)
    return replace(dataset, inputs=inputs, targets=targets)


def _refuse_unlisted_gaps(column: pd.Series) -> None:
    for row in np.flatnonzero([isinstance(cell, str) and is_gap_among_numbers(cell) for cell in column])[:1]:
        raise DBNError(
            f"{cell_name(column, row)} holds {column.iloc[row]!r} among numbers. Add it to data.gaps, or "
            "make the column categorical in data.columns."
        )


def _read(source: Source | Path | TextTable, settings: DataSettings, is_new: bool) -> dict[str, Dataset]:
    if isinstance(source, Files):
        return {"train": _read_pair(source, settings, is_new)}
    if source == IN_MEMORY:
        return {"train": as_dataset(rows_in_memory(source))}
    if source == "digits":
        return named.digits()
    path = source.path if isinstance(source, TextTable) else _locate(source)
    if path.is_dir():
        return _read_folder(path, settings, is_new)
    content = source if isinstance(source, TextTable) else read_file(path, settings)
    # A format that knows lines has turned them already.
    turns = settings.transpose and not (isinstance(content, TextTable) and content.lines)
    if isinstance(content, TextTable):
        if settings.window and content.blank_lines and not settings.times:
            warn(
                f"{path} has blank rows in line {listed(content.blank_lines)}, and windows join the steps "
                "around them. If they are missing steps, write NA in their cells."
            )
        elif is_new and content.blank_lines:
            warn(
                f"{path} has blank rows, which get no answer, in line {listed(content.blank_lines)}. To join "
                "answers to rows, copy a column of identifiers with --keep."
            )
        content = content.parsed(settings)
    parts = {}
    for split, (inputs, labels) in (
        content if isinstance(content, dict) else {"train": (content, None)}
    ).items():
        if turns and (isinstance(inputs, pd.DataFrame) or inputs.ndim != 2):
            raise DBNError(f"data.transpose needs a text table, a workbook or a matrix, which {path} is not.")
        dataset = Dataset(inputs.T if turns else inputs)
        if settings.missing != "allow":
            _refuse_gaps(path, dataset.inputs)
        parts[split] = dataset if labels is None else _labelled(dataset, labels, path, path)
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


def _read_pair(files: Files, settings: DataSettings, is_new: bool) -> Dataset:
    dataset = next(iter(_read(files.inputs, settings, is_new).values()))
    if files.labels == IN_MEMORY:
        labels = as_targets(rows_in_memory(files.labels))
    else:
        path, plain = _locate(Path(files.labels)), settings.model_copy(update={"transpose": False})
        labels = read_file(path, plain)
        labels = labels.parsed(plain) if isinstance(labels, TextTable) else labels
        labels = labels["train"][0] if isinstance(labels, dict) else labels
    if isinstance(labels, pd.DataFrame):
        if settings.targets and labels.shape[1] > 1:
            labels = labels.iloc[:, positions(labels.columns, settings.targets, files.labels, "data.target")]
        elif list(labels.columns) == default_names(1):
            labels = labels.set_axis(["label"], axis=1)
    return _labelled(dataset, labels, files.inputs, files.labels)


def _labelled(dataset: Dataset, labels: Any, of_inputs: Any, of_labels: Any) -> Dataset:
    if not isinstance(labels, pd.DataFrame):
        labels = labels.toarray() if issparse(labels) else np.atleast_1d(labels)
        # MATLAB keeps a vector as one row, and a turned matrix has its labels turned too.
        labels = labels.T if len(labels) != len(dataset) == labels.shape[-1] else labels
        values = np.array(labels, dtype=np.int64 if labels.dtype.kind in "iu" else None)
        labels = as_targets(values).rename(columns={"target": "label"})
    if len(labels) != len(dataset):
        raise DBNError(
            f"{of_inputs} has {len(dataset):,} rows, but {of_labels} has {len(labels):,} labels. Give one "
            "label for each row, or set data.transpose if the rows are features."
        )
    return replace(dataset, targets=labels)


def _read_folder(folder: Path, settings: DataSettings, is_new: bool) -> dict[str, Dataset]:
    entries = sorted(folder.iterdir())
    by_name = {entry.name.removesuffix(".gz").replace(".idx", "-idx"): entry for entry in entries}
    parts = {}
    for split, (inputs, labels) in named.IDX_FILES.items():
        if inputs in by_name:
            pair = Files(inputs=str(by_name[inputs]), labels=str(by_name.get(labels, folder / labels)))
            parts[split] = _read_pair(pair, settings, is_new)
    candidates = _split_candidates(entries)
    for split, words in SPLIT_WORDS.items():
        found = [entry for entry in candidates if set(entry.name.lower().split(".")) & set(words)]
        if len(found) > 1:
            raise DBNError(f"{folder} has both {found[0].name} and {found[1].name}. Name the file to use.")
        if found:
            parts[split] = next(iter(_read(found[0], settings, is_new).values()))
    if parts:
        return parts
    paths = images.image_files(folder)
    if not paths:
        raise DBNError(f"{folder} holds no images, no IDX files and no file named train, such as train.csv.")
    classes = [path.relative_to(folder).parts[0] if path.parent != folder else None for path in paths]
    targets = pd.DataFrame({"label": classes}) if any(classes) else None
    return {"train": Dataset(images.read_images(paths, settings.image_shape), targets)}


def _split_candidates(entries: list[Path]) -> list[Path]:
    """Data files, and subfolders unless they are classes of images: among vehicles, `train` is a label."""
    folders = [entry for entry in entries if entry.is_dir() and not entry.name.startswith((".", "_"))]
    names = {folder.name.lower() for folder in folders}
    splits = names & _ALL_SPLIT_WORDS
    files = [entry for entry in entries if formats().get(format_of(entry), images) is not images]
    return files + folders if len(splits) > 1 or splits == names else files


def _refuse_gaps(path: Path, inputs: Any) -> None:
    if isinstance(inputs, pd.DataFrame) or inputs.dtype.kind != "f":
        return
    if issparse(inputs):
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
