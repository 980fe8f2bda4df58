"""Writes a fitted model's answers to files, in the format that the suffix names."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dbn.data import Dataset, Rows, read_dataset, read_table, windowed, write_table
from dbn.data.cells import is_numeric, positions
from dbn.data.dataset import issparse
from dbn.data.encoders.sequences import SequenceEncoder
from dbn.data.readers import pieces_of, read_file
from dbn.data.readers.images import image_files
from dbn.data.readers.parsing.files import format_of
from dbn.data.readers.parsing.notation import TextTable
from dbn.data.sequences.alignment import FASTA, NAME, column_of
from dbn.data.series.windows import series_name
from dbn.data.sources import source_files
from dbn.errors import DBNError, caught_warnings
from dbn.files import atomically
from dbn.inference.animation import chain_frames
from dbn.pipeline.fitted.intervals import predictions_and_bounds
from dbn.pipeline.fitted.recommender import Recommender
from dbn.pipeline.fitted.rows import Fitted
from dbn.pipeline.fitted.sampling import from_stack, held_in_stack, sample_settings

_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
_MOST_PICTURES = 2500


def check_destination(path: Path, *, pictures: bool, sequences: bool = False, only: str = "") -> None:
    known = (only,) if only else (*_TABLES, ".npy", *(".png", ".gif") * pictures, *FASTA * sequences)
    is_text = format_of(path) in (*_TABLES[:2], *FASTA)
    if format_of(path) not in known or (path.suffix.lower() == ".gz" and not is_text):
        raise DBNError(
            f"Cannot write {path}. Its name should end in {'one of ' * (not only)}{', '.join(known)}."
        )
    if path.is_dir():
        raise DBNError(f"{path} is a folder. Give a file's name.")


def protect_inputs(path: Path, inputs: Iterable[str | Path | None]) -> None:
    """Refuse to write to a file that one of these sources holds, under any name or link."""
    path = path.resolve()  # `new/../data.csv` exists only once `new` has been made.
    for source in filter(None, inputs if path.exists() else ()):
        for file in filter(path.samefile, source_files(source)):
            raise DBNError(f"--out is {file}, the model or data file itself. Choose another name.")


def _as_table(values: Any) -> pd.DataFrame:
    if isinstance(values, pd.DataFrame):
        return values
    return pd.DataFrame(np.asarray(values).reshape(len(values), -1)).add_prefix("x")


def write_values(values: Any, path: Path) -> None:
    """A DataFrame or an array, as a table or as .npy."""
    if format_of(path) != ".npy":
        write_table(_as_table(values), path)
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


def _stream_npy(chunks: Iterable[np.ndarray], path: Path) -> None:
    """NumPy leaves room in a header for any count of rows, so it is written again after each chunk."""
    with atomically(path) as draft, draft.open("wb") as file:
        count = 0
        for chunk in chunks:
            count += len(chunk)
            header = {"descr": chunk.dtype.str, "fortran_order": False, "shape": (count, chunk.shape[1])}
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header)
            file.seek(0, os.SEEK_END)
            file.write(chunk.tobytes())


def _kept(
    fitted: Fitted | Recommender, data: str | TextTable, keep: Sequence[str], path: Path
) -> pd.DataFrame | None:
    """The columns to copy, as typed. A window has those of its last row, and a sequence its name."""
    if (
        not keep
        and isinstance(getattr(fitted, "encoder", None), SequenceEncoder)
        and format_of(path) != ".npy"
    ):
        keep = [*filter(None, [column_of(read_table(data, fitted.data_settings, as_typed=True), NAME)])]
    if not keep:
        return None
    source, is_table = Path(str(data)).expanduser(), format_of(path) != ".npy"
    if is_table and source.is_dir() and list(keep) == ["file"] and isinstance(fitted, Fitted):
        names = [image.relative_to(source).as_posix() for image in image_files(source)]
        # A folder of splits has more images than are answered.
        if len(names) == len(fitted.dataset_of(data)):
            return pd.DataFrame({"file": names})
    if not (is_table and source.is_file()):
        raise DBNError(
            "--keep copies from one table to another. Name a table's file as DATA and as --out. For one "
            "folder of images, `--keep file` gives their names."
        )
    settings = fitted.data_settings
    table = read_table(data, settings, as_typed=True)
    table = table.iloc[:, list(dict.fromkeys(positions(table.columns, keep, data, "--keep")))]
    if settings.window and isinstance(fitted, Fitted):
        with caught_warnings(silent=True):
            table = table.iloc[fitted.dataset_of(data).inputs.index]
    return table.reset_index(drop=True)


def _beside(kept: pd.DataFrame | None, answers: pd.DataFrame) -> pd.DataFrame:
    if kept is None:
        return answers
    return pd.concat([kept.rename(columns={name: f"{name}_given" for name in answers}), answers], axis=1)


def export_features(fitted: Fitted, data: str, layer: int | None, keep: Sequence[str], path: Path) -> None:
    def chunks() -> Iterator[tuple[pd.DataFrame | None, np.ndarray]]:
        for piece in pieces_of(data, fitted.query_settings):
            kept, start = _kept(fitted, piece, keep, path), 0
            for chunk in fitted.feature_chunks(fitted.rows_of(piece), layer):
                own, start = slice(start, start + len(chunk)), start + len(chunk)
                yield None if kept is None else kept.iloc[own].reset_index(drop=True), chunk

    if format_of(path) == ".npy":
        _stream_npy((chunk for _, chunk in chunks()), path)
        return
    parts = (_beside(kept, pd.DataFrame(one, copy=False).add_prefix("feature_")) for kept, one in chunks())
    write_table(parts, path, has_features=True)


def _write_answers(
    fitted: Fitted, data: str, keep: Sequence[str], path: Path, answer: Callable[[Rows], pd.DataFrame]
) -> None:
    pieces = pieces_of(data, fitted.query_settings)
    parts = (_beside(_kept(fitted, one, keep, path), answer(fitted.rows_of(one))) for one in pieces)
    if format_of(path) == ".npy":
        write_values(pd.concat(parts), path)
    else:
        write_table(parts, path)


def _predictions(fitted: Fitted, rows: Rows) -> pd.DataFrame:
    outputs, target = fitted.outputs(rows), fitted.target
    assert target is not None
    table = pd.DataFrame(target.decode(outputs), columns=target.names)
    if target.classes is None:
        return table
    names = [f"probability_{label}" for label in target.classes]
    return pd.concat([table, pd.DataFrame(outputs.double().numpy().round(6), columns=names)], axis=1)


def export_predictions(fitted: Fitted | Recommender, data: str, keep: Sequence[str], path: Path) -> None:
    if format_of(path) == ".npy" and not keep:
        write_values(fitted.predict(data), path)
    elif isinstance(fitted, Recommender):
        kept, table = _kept(fitted, data, keep, path), fitted.predictions(data)
        repeated = [name for name in table.columns[:2] if kept is not None and name in kept]
        write_table(_beside(kept, table.drop(columns=repeated)), path)
    else:
        _write_answers(fitted, data, keep, path, partial(_predictions, fitted))


def export_intervals(
    fitted: Fitted | Recommender, data: str, coverage: float, keep: Sequence[str], path: Path
) -> None:
    """For each target T, the columns T, T_low and T_high."""
    if isinstance(fitted, Recommender):
        raise DBNError("A ratings run has no intervals. Leave out --interval.")

    def bounds(rows: Rows) -> pd.DataFrame:
        values = np.dstack(predictions_and_bounds(fitted, rows, coverage))
        assert fitted.target is not None
        names = [name + end for name in fitted.target.names for end in ("", "_low", "_high")]
        return pd.DataFrame(values.reshape(len(values), -1), columns=names)

    _write_answers(fitted, data, keep, path, bounds)


def export_scores(fitted: Fitted, data: str, odd: int, keep: Sequence[str], path: Path) -> None:
    """With `odd`, also so many columns that make each row odd, each with the value that was expected."""
    if odd and not isinstance(fitted, Fitted):
        raise DBNError("--explain is for tables. In a series, compare the row with a forecast of it.")
    if odd and format_of(path) == ".npy":
        raise DBNError(
            f"--explain writes names of columns, which {path.name} cannot hold. Write a .csv file."
        )
    kept, table = _kept(fitted, data, keep, path), pd.DataFrame({"score": fitted.score_samples(data)})
    if odd:
        cells = fitted.odd_columns(data, top=odd).set_index("row")
        for rank, own in cells.groupby(cells.groupby("row").cumcount().to_numpy() + 1):
            table[[f"odd_{rank}", f"expected_{rank}"]] = own[["column", "expected"]]
    if format_of(path) == ".npy":
        write_values(table["score"].to_numpy(), path)
    else:
        write_table(_beside(kept, table), path)


def _as_typed(
    filled: pd.DataFrame, given: pd.DataFrame, typed: pd.DataFrame, commas: set[str]
) -> pd.DataFrame:
    """The filled cells among the typed ones. The columns in `commas` get a decimal point, as the file has."""
    table = typed.astype(object)
    for name, column in given[filled.columns].items():
        old, new, cells = (part.to_numpy(dtype=object) for part in (column, filled[name], typed[name]))
        if is_numeric(column) and not commas.isdisjoint({name, series_name(name)}):
            cells = [cell.replace(".", "").replace(",", ".") for cell in cells]
        table[name] = np.where((old == new) | pd.isna(new), np.array(cells, dtype=object), new)
    return table


def _imputed(fitted: Fitted, data: str | TextTable, draws: int | None, seed: int, path: Path) -> list[Any]:
    """The filled copies, as they are to be written."""
    settings = fitted.query_settings.model_copy(update={"missing": "allow"})
    file = Path(str(data)).expanduser()
    content = data if isinstance(data, TextTable) else file.is_file() and read_file(file, settings)
    data = content if isinstance(content, TextTable) else data
    inputs = read_dataset(data, settings).inputs
    if issparse(inputs):
        raise DBNError(f"{data} is sparse, and {path.name} would be dense. Use `impute` from Python.")
    if isinstance(content, TextTable | pd.DataFrame) and settings.window is None:
        # A table is read whole, so that its target column is written back with the rest.
        inputs = read_table(data, settings)
    filled = fitted.impute(inputs, draws=draws, seed=seed)
    copies = [filled] if draws is None else filled
    if isinstance(content, TextTable) and format_of(path) in (".csv", ".tsv"):
        known = {
            *map(series_name, fitted.encoder.spans),
            *fitted.encoder.spans,
            *(fitted.target.names if fitted.target else ()),
        }
        commas = {
            name for name, mark in content.decimal_marks(settings).items() if mark == "," and name in known
        }
        typed = content.as_typed()
        if settings.window:
            typed = windowed(Dataset(typed), settings.window, forecast=True, settings=settings).inputs[
                inputs.columns
            ]
        copies = [_as_typed(one, inputs, typed, commas) for one in copies]
    return copies


def export_imputed(fitted: Fitted, data: str, draws: int | None, seed: int, path: Path) -> None:
    if draws is None and format_of(path) in (".csv", ".tsv") and isinstance(fitted, Fitted):
        pieces = pieces_of(data, fitted.query_settings)
        write_table((_as_table(_imputed(fitted, one, None, seed, path)[0]) for one in pieces), path)
        return
    copies = _imputed(fitted, data, draws, seed, path)
    if draws is None or format_of(path) == ".npy":
        write_values(copies[0] if draws is None else np.stack(copies), path)
        return
    table = pd.concat(map(_as_table, copies), ignore_index=True)
    table.insert(0, "draw", np.repeat(np.arange(1, draws + 1), len(copies[0])), allow_duplicates=True)
    write_table(table, path)


def export_samples(
    fitted: Fitted,
    n: int,
    label: Any,
    given: dict[str, str],
    seed: int | None,
    chain: dict[str, Any],
    path: Path,
) -> None:
    kind, shape = format_of(path), fitted.encoder.image_shape
    if not isinstance(fitted, Fitted) and (
        label or given or any(chain[key] for key in chain if key != "steps")
    ):
        raise DBNError(
            "A series run's sample takes only -n, --steps and --seed. To hold values, use forecast."
        )
    if kind not in (".png", ".gif"):
        options = {"label": label, "given": given} | chain
        write_values(
            fitted.sample(
                n, seed=seed, **{key: own for key, own in options.items() if own not in (None, {})}
            ),
            path,
        )
        return
    if shape is None:
        raise DBNError(
            f"This model's rows are not images, so they cannot go in {path.name}. Write a .csv file."
        )
    if given:
        raise DBNError("Pictures cannot be drawn with --given. Use --label, or write an .npy file.")
    if n > _MOST_PICTURES:
        raise DBNError(f"A picture holds at most {_MOST_PICTURES:,} samples. Write an .npy file.")
    from dbn.report.pictures import write_animation, write_grid

    settings, held = sample_settings(fitted, n, chain), held_in_stack(fitted, None, label)
    if kind == ".png":
        write_grid(from_stack(fitted, held, settings, True, seed), shape, path)
        return
    frames = chain_frames(
        fitted.model, n, settings.steps, held.target.get(0), fitted.generator(seed, "sample")
    )
    write_animation([fitted.encoder.decode(frame) for frame in frames], shape, path)
