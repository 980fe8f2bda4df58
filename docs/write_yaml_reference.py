"""Writes yaml.md from the settings classes. A test fails if the page is out of date."""

import json
import types
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from dbn.data import DataSettings
from dbn.data.settings import RatingColumns, Window
from dbn.pipeline.config.schema import Config
from dbn.pipeline.tasks.ratings import RatingsTask
from dbn.pipeline.tasks.rows import RowsTask
from dbn.pipeline.tasks.series import SeriesTask
from dbn.registry import FAMILIES, METHODS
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
`sample` may be repeated. A key that takes a unit family or a method also takes [your own](extending.md).
"""
HEADER = "| Key | Values | Default | Meaning |\n|---|---|---|---|"
OPTIONS = "Any other key is an option of [a family of your own](extending.md#a-unit-family)."
USUAL_ORDER = ["pretrain", "updown", "dbm", "finetune", "autoencoder", "evaluate", "sample"]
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


def accepts(field: FieldInfo, value: str) -> bool:
    with suppress(ValidationError):
        return TypeAdapter(Annotated[field.annotation, field]).validate_python(value) == value
    return False


def choices(field: FieldInfo) -> list[str]:
    """The kinds of value, or the registered names if the setting takes those and no other text."""
    kinds = list(dict.fromkeys(values(field.annotation)))
    names = [name for name in (*sorted(FAMILIES.classes), *sorted(METHODS.classes)) if accepts(field, name)]
    if "text" not in kinds or not names or accepts(field, "no such name"):
        return kinds
    return [f"`{name}`" for name in [*names, *["auto"] * accepts(field, "auto")]]


def table(title: str, model: type[BaseModel], shared: type[BaseModel] | None = None, lead: str = "") -> str:
    if shared and issubclass(model, shared):
        lead += " It takes the keys of [every stage that trains](#every-stage-that-trains)."
    lines = []
    for name, field in model.model_fields.items():
        inherited = shared.model_fields.get(name) if shared else None
        if inherited and (inherited.default, inherited.description) == (field.default, field.description):
            continue
        is_plain = isinstance(field.default, str | int | float)
        default = f"`{json.dumps(field.default).strip(chr(34))}`" if is_plain else ""
        meaning = " ".join((field.description or "").split()).replace("|", "\\|")
        lines.append(f"| `{name}` | {', '.join(choices(field))} | {default} | {meaning} |")
    rows = "\n".join([HEADER, *lines]) if lines else ""
    return "\n\n".join(filter(None, [f"## {title}", lead, rows])) + "\n"


def page() -> str:
    parts = [
        INTRODUCTION,
        table("Top level", Config),
        table("`data`", DataSettings),
        table("`data.window`", Window),
        table("`model`", ModelSettings),
        table("An entry of `model.hidden`", HiddenLayer, lead=OPTIONS),
        table("Every stage that trains", LoopSettings),
    ]
    stages = RowsTask.stages.classes
    for name in dict.fromkeys([*USUAL_ORDER, *sorted(stages)]):
        parts.append(table(f"`{name}`", stages[name], LoopSettings, stages[name].__doc__.splitlines()[0]))
    parts += [
        table("Series runs: `model`", SeriesTask.model_settings, lead="See [Series](series.md)."),
        *(
            table(f"Series runs: `{name}`", stage, LoopSettings)
            for name, stage in SeriesTask.stages.classes.items()
        ),
        table("Ratings runs: `data.ratings`", RatingColumns, lead="See [Recommender](recommender.md)."),
        table("Ratings runs: `model`", RatingsTask.model_settings),
        *(table(f"Ratings runs: `{name}`", stage) for name, stage in RatingsTask.stages.classes.items()),
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
