"""Writes yaml.md from the settings classes. A test fails if the page is out of date."""

import json
import types
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from dbn.ratings import config as ratings
from pydantic import BaseModel

from dbn.data import DataSettings
from dbn.data.settings import RatingColumns, Window
from dbn.pipeline.config.schema import Config, Stage
from dbn.training.generative.architecture import HiddenLayer, ModelSettings
from dbn.training.plan import LoopSettings

PAGE = Path(__file__).with_name("yaml.md")
INTRODUCTION = """\
# YAML reference

<!-- Written by docs/write_yaml_reference.py from the settings classes. Edit those. -->

A config is plain data: no tags and no repeated keys, at most 1 MB and 20 levels deep. Every key but
`data.train` has a default. Paths start at the config's folder; those in overrides start at the current one.

```yaml
data: {train: digits}
model:
  hidden: [128, {size: 64, units: spin}]
stages:
  - pretrain:
      epochs: 20
      layers: [{}, {method: cd}]    # the second layer alone uses cd
  - evaluate
```

`pretrain` comes before the other stages that train, and `updown` or `dbm` before `finetune` and
`autoencoder`. A run has either `dbm` or any of `updown` and `autoencoder`. `updown`, `dbm`, `evaluate` and
`sample` may be repeated.
"""
NAMES = {int: "whole number", float: "number", bool: "true, false", str: "text", Path: "path"}


def values(annotation: Any) -> list[str]:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return values(parts[0])
    if origin in (Union, types.UnionType):
        return [value for part in parts if part is not type(None) for value in values(part)]
    if origin is Literal:
        return [f"`{part}`" for part in parts]
    return ["list" if origin in (list, tuple) else NAMES.get(annotation, "mapping")]


def table(title: str, model: type[BaseModel], shared: type[BaseModel] | None = None, lead: str = "") -> str:
    lines = [
        f"## {title}",
        "",
        *([lead, ""] if lead else []),
        "| Key | Values | Default | Meaning |",
        "|---|---|---|---|",
    ]
    for name, field in model.model_fields.items():
        inherited = shared.model_fields.get(name) if shared else None
        if inherited and (inherited.default, inherited.description) == (field.default, field.description):
            continue
        is_plain = isinstance(field.default, str | int | float)
        default = f"`{json.dumps(field.default).strip(chr(34))}`" if is_plain else ""
        meaning = " ".join((field.description or "").split()).replace("|", "\\|")
        lines.append(
            f"| `{name}` | {', '.join(dict.fromkeys(values(field.annotation)))} | {default} | {meaning} |"
        )
    return "\n".join(lines) + "\n"


def page() -> str:
    parts = [
        INTRODUCTION,
        table("Top level", Config),
        table("`data`", DataSettings),
        table("`data.window`", Window),
        table("`model`", ModelSettings),
        table("An entry of `model.hidden`", HiddenLayer),
        table("Every stage that trains", LoopSettings),
    ]
    for name, field in Stage.model_fields.items():
        settings = get_args(field.annotation)[0]
        parts.append(table(f"`{name}`", settings, LoopSettings, field.description))
    parts += [
        table("Ratings runs: `data.ratings`", RatingColumns, lead="See [Recommender](recommender.md)."),
        table("Ratings runs: `model`", ratings.RatingsModel),
        table("Ratings runs: `pretrain`", ratings.RatingsPretrain),
        table("Ratings runs: `evaluate`", ratings.RatingsEvaluate),
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
