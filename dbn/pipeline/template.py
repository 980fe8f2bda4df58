"""The short commented config that `dbn init` writes."""

import json
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from dbn.data import Dataset, DataSettings, Encoder, fit_encoder, fit_target, load_splits
from dbn.data.cells import listed
from dbn.data.encoders.planes import layout_of
from dbn.data.encoders.sequences import SequenceEncoder
from dbn.data.ratings import read_ratings
from dbn.data.sequences.similarity import neighbour_weights
from dbn.data.settings import ROLES
from dbn.errors import DBNError
from dbn.files import atomically
from dbn.pipeline.config.overrides import apply_override
from dbn.pipeline.config.schema import build_config
from dbn.pipeline.exports import protect_inputs
from dbn.pipeline.tasks.series import SeriesTask
from dbn.training.generative.architecture import ModelSettings
from dbn.training.session import Session
from dbn.validation import validated

_ROWS_FOR_A_TEST_SPLIT = 200
_RATINGS_FOR_A_TEST_SPLIT = 1000
_MOST_COLUMNS_SHOWN = 40
_USUAL_IDENTITY = 0.9
_FILTERED_SIDE, _SMALL_MAP = 30, 8
_FAMILY_WORK = 3.5e9
"""Weights times updates: a few minutes of training."""
_COMMENTS = {
    "reweight": "sequences that are at least this alike share one weight",
    "train": "a path starts at this file's folder",
    "task": "classification or regression",
    "test_fraction": "held out for an honest score; 0 trains on these rows too",
}

Line = tuple[str, str]


def write_template(keys: dict[str, Any], overrides: dict[str, Any], path: Path, overwrite: bool) -> str:
    """Read the data that these keys describe, write a config for it, and say what was found."""
    for key, value in overrides.items():
        keys = apply_override({"data": keys}, f"data.{key.removeprefix('data.')}", value, [])["data"]
    settings = validated(DataSettings, keys)
    protect_inputs(path, settings.locations)
    if path.exists() and not overwrite:
        raise DBNError(f"{path} exists. Choose another name, or add --overwrite.")
    is_series = (settings.times or settings.series) and not settings.window
    chosen, rest, summary = (_for_ratings if settings.ratings else _for_series if is_series else _for_rows)(
        settings
    )
    lines = [("# Every setting has a default that works; docs/yaml.md lists them all.", "")]
    lines += [("seed: 0", ""), ("data:", "")]
    for key, value in (keys | {key: value for key, value in chosen.items() if key not in keys}).items():
        # JSON is YAML, and its quoting keeps any name a plain string.
        text = json.dumps(_seen_from(path.parent, value) if key in ROLES else value, ensure_ascii=False)
        lines.append((f"  {key}: {text if key != 'task' else value}", _COMMENTS.get(key, "")))
    text = "".join(f"{line:<33} # {comment}\n" if comment else f"{line}\n" for line, comment in lines + rest)
    with atomically(path) as draft:
        draft.write_text(text, encoding="utf-8")
    return summary


def _seen_from(folder: Path, source: Any) -> Any:
    if isinstance(source, dict):
        return {part: _seen_from(folder, location) for part, location in source.items()}
    if source is None or Path(source).is_absolute() or not Path(source).exists():
        return source
    path = Path(source).resolve()
    # On Windows, no relative path leads to another drive.
    with suppress(ValueError):
        path = Path(os.path.relpath(path, folder.resolve()))
    return path.as_posix()


def _for_rows(settings: DataSettings) -> tuple[dict[str, Any], list[Line], str]:
    """The keys that were chosen for the data, the lines after them, and a description of the columns."""
    splits = load_splits(settings.model_copy(update={"valid_fraction": 0, "reweight": None}), seed=0)
    encoder = fit_encoder(splits.train.inputs, settings=settings)
    target = None if splits.train.targets is None else fit_target(splits.train.targets, settings.task)
    chosen: dict[str, Any] = {"task": target.task} if target else {}
    if splits.test is None and len(splits.train) >= _ROWS_FOR_A_TEST_SPLIT:
        chosen["test_fraction"] = 0.1
    if isinstance(encoder, SequenceEncoder):
        chosen |= {"reweight": _USUAL_IDENTITY} if settings.weight is None else {}
        lines, closing, goal = _for_family(encoder, splits.train, settings.reweight or _USUAL_IDENTITY)
    else:
        lines, closing, goal = _for_columns(encoder, settings)
    if target:
        lines.append(("  - finetune: {compare: true}", "learn the target, and show what pretraining bought"))
        classes = (
            "" if target.classes is None else f", with {target.size:,} classes: {listed(target.classes)}"
        )
        goal = f"Target: {listed(target.names)}. Task: {target.task}{classes}."
        if splits.train.targets is not None and (count := splits.train.targets.isna().any(axis=1).sum()):
            goal += (
                f"\n{count:,} rows are unlabelled. If a cell such as NA is a label, set --gaps without it."
            )
    columns = encoder.describe().to_string(index=False, max_rows=_MOST_COLUMNS_SHOWN)
    summary = [f"{len(splits.train):,} rows.", columns, *(f"note: {note}" for note in encoder.notices), goal]
    return chosen, [*lines, *closing], "\n".join(summary)


def _for_columns(encoder: Encoder, settings: DataSettings) -> tuple[list[Line], list[Line], str]:
    """The lines before and after any fine-tuning, and what to say if there is no target."""
    hidden: Any = [layer.units.size for layer in ModelSettings().layers([encoder.size])]
    if (
        len(shape := encoder.image_shape or ()) > 1
        and (side := min(layout_of(shape, False)["planes"][1:])) >= _FILTERED_SIDE
    ):
        hidden = _filters_for(side)
    lines = (
        []
        if settings.columns or encoder.image_shape
        else [("  # columns: {NAME: categorical}", "or real, skewed, binary, ignore")]
    )
    lines += [("model:", ""), (f"  hidden: {hidden}", "the size of each hidden layer, bottom first")]
    lines += [
        ("stages:", ""),
        ("  - pretrain", "learn the data without labels; more: pretrain: {epochs: 200}"),
    ]
    goal = "No target, so the model learns the rows alone. To predict a column, add --target COLUMN."
    return lines, [("  - evaluate", ""), ("  - sample: {n: 100}", "")], goal


def _filters_for(side: int) -> str:
    """Layers of filters until the maps are small, and a dense layer on top."""
    layers: list[str] = []
    while side > _SMALL_MAP:
        kernel, pool = 4 if layers else 7, 2 if side < 48 else 4
        layers.append(f"{{filters: {min(64, 24 * 2 ** len(layers))}, kernel: {kernel}, pool: {pool}}}")
        side = math.ceil((side - kernel + 1) / pool)
    return f"[{', '.join(layers)}, 300]"


def _for_family(
    encoder: SequenceEncoder, family: Dataset, identity: float
) -> tuple[list[Line], list[Line], str]:
    """The same for an alignment. More independent sequences bear more units and a weaker penalty."""
    effective = float(neighbour_weights(encoder.codes(family.inputs), identity).sum())
    hidden = int(min(max(round(effective / 10, -1), 20), 200))
    updates = min(max(_FAMILY_WORK / (encoder.size * hidden), 5000), 20_000, 20 * effective + 1000)
    epochs = math.ceil(updates / math.ceil(0.8 * len(family) / 100))
    lines = [("model:", ""), (f"  hidden: [{{size: {hidden}, units: drelu}}]", "each unit learns one motif")]
    lines += [("stages:", ""), ("  - pretrain:", ""), (f"      epochs: {epochs}", "more give a better model")]
    lines += [
        ("      batch_size: 100", ""),
        ("      gibbs_steps: 3", "more give samples that are truer to the family"),
        ("      learning_rate: 0.001", ""),
        (f"      motif_decay: {3 / math.sqrt(effective):.2g}", "more gives sparser motifs"),
    ]
    closing = [("  - evaluate: {runs: 20, temperatures: 3000}", ""), ("  - sample: {n: 1000}", "")]
    found = f"With close relatives weighed down, they count as {effective:,.0f} independent sequences."
    few = " Contacts need several times as many of those as there are sites." * (
        effective < 3 * encoder.sites
    )
    return lines, closing, found + few


def _for_series(settings: DataSettings) -> tuple[dict[str, Any], list[Line], str]:
    task = SeriesTask(build_config({"data": dict(settings)}), Session())
    is_long = "test" not in task.parts and len(task.parts["train"].steps) >= _ROWS_FOR_A_TEST_SPLIT
    lines = [("model:", ""), (f"  past: {task.fitted.model.past}", "the steps that a forecast looks back")]
    lines += [("  # recurrent: 64", "a network that remembers more than that"), ("stages:", "")]
    lines += [("  - pretrain", ""), ("  - evaluate", "more: evaluate: {horizon: 24}"), ("  - sample", "")]
    return {"test_fraction": 0.1} if is_long else {}, lines, task.introduction()


def _for_ratings(settings: DataSettings) -> tuple[dict[str, Any], list[Line], str]:
    table = read_ratings(settings.train, settings)
    is_large = len(table) >= _RATINGS_FOR_A_TEST_SPLIT and settings.test is None
    lines = [("model:", ""), ("  hidden: 64", "the number of hidden units"), ("stages:", "")]
    lines += [("  - pretrain", "more: pretrain: {epochs: 50}"), ("  - evaluate: {k: 10}", "")]
    summary = f"{len(table):,} rows, {table['user'].nunique():,} users and {table['item'].nunique():,} items."
    if settings.ratings and (name := settings.ratings.rating):
        summary += f"\nTarget: {name!r}, from {table['rating'].min():g} to {table['rating'].max():g}."
    return {"test_fraction": 0.1} if is_large else {}, lines, f"{summary} Task: recommendation."
