"""Writes a fitted model's answers to files, in the format that the suffix names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dbn.data import read_dataset, read_table, write_table
from dbn.data.readers.tables import TABLE_SUFFIXES, format_of
from dbn.errors import DBNError
from dbn.files import atomically
from dbn.pipeline.fitted import Fitted
from dbn.pipeline.sampling import SampleSettings, chain_frames
from dbn.ratings.recommender import Recommender

_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
_MOST_PICTURES = 2500


def check_destination(path: Path, *, pictures: bool) -> None:
    known = (*_TABLES, ".npy", *((".png", ".gif") if pictures else ()))
    if format_of(path) not in known or (path.suffix.lower() == ".gz" and format_of(path) not in _TABLES[:2]):
        raise DBNError(f"Cannot write {path}. Its name should end in one of {', '.join(known)}.")
    if path.is_dir():
        raise DBNError(f"{path} is a folder. Give a file's name.")


def write_values(values: Any, path: Path, prefix: str = "x") -> None:
    """A DataFrame or an array, as a table or as .npy."""
    if format_of(path) != ".npy":
        if not isinstance(values, pd.DataFrame):
            values = pd.DataFrame(np.asarray(values).reshape(len(values), -1)).add_prefix(prefix)
        write_table(values, path)
        return
    array = np.asarray(values)
    if array.dtype == object:
        # An array of objects would need pickle.
        try:
            array = array.astype(float if array.ndim > 1 else str)
        except (TypeError, ValueError):
            raise DBNError(f"These rows hold text, which {path.name} cannot. Write a .csv file.") from None
    with atomically(path) as draft, draft.open("wb") as file:
        np.save(file, array, allow_pickle=False)


def _stream_npy(chunks: Iterator[np.ndarray], count: int, path: Path) -> None:
    with atomically(path) as draft, draft.open("wb") as file:
        for chunk in chunks:
            if not file.tell():
                header = {"descr": chunk.dtype.str, "fortran_order": False, "shape": (count, chunk.shape[1])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(chunk.tobytes())


def export_features(fitted: Fitted, data: str, layer: int | None, path: Path) -> None:
    rows = fitted.rows_of(data)
    chunks = fitted.feature_chunks(rows, layer)
    if format_of(path) == ".npy":
        _stream_npy(chunks, len(rows), path)
    else:
        write_values(np.concatenate(list(chunks)), path, "feature_")


def export_predictions(fitted: Fitted | Recommender, data: str, path: Path) -> None:
    if format_of(path) == ".npy":
        write_values(fitted.predict(data), path)
        return
    if isinstance(fitted, Recommender):
        write_table(fitted.predictions(data), path)
        return
    outputs, target = fitted.outputs(fitted.rows_of(data)), fitted.target
    assert target is not None
    table = pd.DataFrame(target.decode(outputs), columns=target.names)
    if target.classes is not None:
        names = [f"probability_{label}" for label in target.classes]
        table = pd.concat([table, pd.DataFrame(outputs.double().numpy().round(6), columns=names)], axis=1)
    write_table(table, path)


def export_scores(fitted: Fitted, data: str, path: Path) -> None:
    scores = fitted.score_samples(data)
    write_values(scores if format_of(path) == ".npy" else pd.DataFrame({"score": scores}), path)


def export_imputed(fitted: Fitted, data: str, draws: int | None, seed: int, path: Path) -> None:
    settings = fitted.query_settings.model_copy(update={"missing": "allow"})
    is_plain_table = (
        format_of(Path(data)) in TABLE_SUFFIXES and Path(data).is_file() and settings.window is None
    )
    # A table is read whole, so that its target column is written back with the rest.
    inputs = read_table(Path(data), settings) if is_plain_table else read_dataset(data, settings).inputs
    if sparse.issparse(inputs):
        raise DBNError(f"{data} is sparse, and {path.name} would be dense. Use `impute` from Python.")
    filled = fitted.impute(inputs, draws=draws, seed=seed)
    if draws is not None and format_of(path) == ".npy":
        filled = np.stack(filled)
    elif draws is not None:
        tables = [
            one if isinstance(one, pd.DataFrame) else pd.DataFrame(one.reshape(len(one), -1)).add_prefix("x")
            for one in filled
        ]
        filled = pd.concat(tables, ignore_index=True)
        filled.insert(0, "draw", np.repeat(np.arange(1, draws + 1), len(tables[0])), allow_duplicates=True)
    write_values(filled, path)


def export_samples(
    fitted: Fitted, n: int, label: Any, seed: int | None, chain: dict[str, Any], path: Path
) -> None:
    kind, shape = format_of(path), fitted.encoder.image_shape
    if kind not in (".png", ".gif"):
        write_values(fitted.sample(n, label=label, seed=seed, **chain), path)
        return
    if shape is None:
        raise DBNError(
            f"This model's rows are not images, so they cannot go in {path.name}. Write a .csv file."
        )
    if n > _MOST_PICTURES:
        raise DBNError(f"A picture holds at most {_MOST_PICTURES:,} samples. Write an .npy file.")
    from dbn.report.pictures import write_animation, write_grid

    if kind == ".png":
        write_grid(fitted.encoder.decode(fitted.sample_encoded(n, label, True, seed, **chain)), shape, path)
        return
    fitted.require_generative("sample")
    steps = SampleSettings(**fitted.stage_settings("sample", **chain)).steps
    frames = chain_frames(fitted.model, n, steps, fitted.label_index(label), fitted.generator(seed, "sample"))
    write_animation([fitted.encoder.decode(frame) for frame in frames], shape, path)
