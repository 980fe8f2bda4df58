"""The short commented config that `dbn init` writes."""

import json
import os
import re
from pathlib import Path
from typing import Any

from dbn.data import DataSettings, fit_encoder, fit_target, load_splits
from dbn.errors import DBNError
from dbn.training.architecture import ModelSettings
from dbn.validation import validated

_ROWS_FOR_A_TEST_SPLIT = 200
_MOST_COLUMNS_SHOWN = 40
_POSITION = re.compile(r"-?[0-9]{1,9}")


def _line(text: str, comment: str) -> str:
    return f"{text:<33} # {comment}"


def _scalar(value: Any) -> str:
    # JSON is YAML, and its quoting keeps any name a plain string.
    return json.dumps(value, ensure_ascii=False)


def starter_config(data: str, targets: list[str], encoding: str | None, folder: Path) -> tuple[str, str]:
    """The config's text, with paths that start at `folder`, and a description of the columns."""
    try:
        return _starter(data, targets, encoding, folder)
    except DBNError:
        # A number is first tried as a column's name, and then as its position.
        if not any(map(_POSITION.fullmatch, targets)):
            raise
    return _starter(data, [int(t) if _POSITION.fullmatch(t) else t for t in targets], encoding, folder)


def _starter(data: str, targets: list[Any], encoding: str | None, folder: Path) -> tuple[str, str]:
    target = targets[0] if len(targets) == 1 else targets or None
    given = {"train": data, "target": target, "valid_fraction": 0} | (
        {"encoding": encoding} if encoding else {}
    )
    settings = validated(DataSettings, given)
    splits = load_splits(settings, seed=0)
    encoder = fit_encoder(splits.train.inputs, settings=settings)
    labels = None if splits.train.targets is None else fit_target(splits.train.targets)
    is_relative = Path(data).exists() and not Path(data).is_absolute()
    location = (
        Path(os.path.relpath(Path(data).resolve(), folder.resolve())).as_posix() if is_relative else data
    )
    lines = ["# Every setting has a default that works; docs/yaml.md lists them all.", "seed: 0", "data:"]
    lines.append(_line(f"  train: {_scalar(location)}", "a path starts at this file's folder"))
    if encoding:
        lines.append(f"  encoding: {_scalar(encoding)}")
    if target is not None:
        lines.append(f"  target: {_scalar(target)}")
    if labels:
        other = "regression" if labels.task == "classification" else "classification"
        lines.append(_line(f"  task: {labels.task}", f"or {other}"))
    if splits.test is None and len(splits.train) >= _ROWS_FOR_A_TEST_SPLIT:
        lines.append(
            _line("  test_fraction: 0.1", "held out for an honest score; 0 trains on these rows too")
        )
    lines.append(_line("  # columns: {NAME: categorical}", "or real, skewed, binary, ignore"))
    hidden = [units.size for units in ModelSettings().hidden_units(encoder.size)]
    lines += [
        "model:",
        _line(f"  hidden: {hidden}", "the size of each hidden layer, bottom first"),
        "stages:",
    ]
    lines.append(_line("  - pretrain", "learn the data without labels; more: pretrain: {epochs: 200}"))
    if labels:
        lines.append(
            _line("  - finetune: {compare: true}", "learn the target, and show what pretraining bought")
        )
    lines += ["  - evaluate", "  - sample: {n: 100}", ""]
    summary = [
        f"{len(splits.train):,} rows.",
        encoder.describe().to_string(index=False, max_rows=_MOST_COLUMNS_SHOWN),
    ]
    return "\n".join(lines), "\n".join([*summary, *(f"note: {notice}" for notice in encoder.notices)])
