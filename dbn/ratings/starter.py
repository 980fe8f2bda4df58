"""The commented config that `dbn init` writes for a file of ratings."""

import json
import os
from pathlib import Path

import torch

from dbn.data.ratings import read_ratings
from dbn.ratings.config import build_ratings_config
from dbn.ratings.recommender import Recommender

_RATINGS_FOR_A_TEST_SPLIT = 1000


def starter_ratings_config(
    data: str, columns: dict[str, str], encoding: str | None, folder: Path
) -> tuple[str, str]:
    """The config's text, with a path that starts at `folder`, and a description of the ratings."""
    reading = {"encoding": encoding} if encoding else {}
    config = build_ratings_config({"data": {"train": data, "ratings": columns, **reading}})
    table = read_ratings(data, config.data)
    fitted = Recommender.untrained(table, table, config, torch.device("cpu"))
    path = Path(data).expanduser()
    path = path if path.is_absolute() else Path(os.path.relpath(path.resolve(), folder.resolve()))

    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    lines = [("seed: 0", ""), ("data:", "")]
    lines.append((f"  train: {quoted(path.as_posix())}", "a path starts at this file's folder"))
    lines += [(f"  {key}: {quoted(value)}", "") for key, value in reading.items()]
    lines += [("  ratings:", ""), *((f"    {role}: {quoted(name)}", "") for role, name in columns.items())]
    if "rating" in columns:
        levels = fitted.system.scale.levels
        lines.append((f"    # scale: [{levels[0]:g}, {levels[-1]:g}]", "refuses any rating outside it"))
    if len(table) >= _RATINGS_FOR_A_TEST_SPLIT:
        lines.append(("  test_fraction: 0.1", "held out for an honest score; 0 trains on these too"))
    lines += [("model:", ""), (f"  hidden: {config.model.hidden}", "the number of hidden units")]
    if "rating" in columns:
        lines.append((f"  by: {config.model.by}", "or user"))
    lines += [
        ("stages:", ""),
        ("  - pretrain", "more: pretrain: {epochs: 50}"),
        ("  - evaluate: {k: 10}", ""),
    ]
    text = "".join(f"{line:<33} # {comment}\n" if comment else f"{line}\n" for line, comment in lines)
    title = "# Every setting has a default that works; docs/recommender.md lists them all.\n"
    return title + text, f"{len(table):,} rows, {fitted.description}"
