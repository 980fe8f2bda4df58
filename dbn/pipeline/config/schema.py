"""The YAML schema, and the order that stages may take."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field, create_model, model_validator

from dbn.data import DataSettings
from dbn.data.settings import ROLES
from dbn.errors import DBNError
from dbn.pipeline.config.overrides import apply_override, with_stage_mappings
from dbn.pipeline.config.recipes import find_recipe
from dbn.pipeline.config.stage import Stage
from dbn.pipeline.config.yaml_text import read_yaml
from dbn.registry import Registry
from dbn.settings import Settings, Whole
from dbn.validation import validated

TASKS = Registry("task", "dbn.pipeline.tasks")
MAX_STAGES = 50


class Config(Settings):
    seed: Whole = 0
    """The seed of every random draw in the run."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1` and so on. `auto` takes a GPU if there is one."""
    data: DataSettings = DataSettings()
    """Where the data is and how to read it."""
    model: Any = None
    """The layers."""
    stages: list[Any]
    """What to do, in order. By default: pretrain, finetune if there is a target, evaluate and sample."""

    @property
    def task(self) -> Any:
        return _task_of(vars(self.data), vars(self.model))

    @property
    def stage_names(self) -> list[str]:
        return [stage.name for stage in self.stages]

    @property
    def stage_titles(self) -> list[str]:
        """The names, with a number on each repeat."""
        names = self.stage_names
        counts = [names[:place].count(name) for place, name in enumerate(names, 1)]
        return [f"{name} {count}" if count > 1 else name for name, count in zip(names, counts, strict=True)]

    def to_dict(self) -> dict[str, Any]:
        """Plain data with every setting, which `build_config` reads back."""
        stages = [{stage.name: stage.model_dump(mode="json")} for stage in self.stages]
        return self.model_dump(mode="json", exclude={"stages"}) | {"stages": stages}


class _Entry(Settings):
    """One entry of `stages`: a stage's name, with or without its settings."""

    @model_validator(mode="after")
    def _one_stage(self) -> "_Entry":
        if sum(stage is not None for _, stage in self) != 1:
            raise ValueError("should name one stage; start each stage with its own dash")
        return self


@cache
def _schema(model: Any, *stages: type[Stage]) -> Any:
    """`Config`, for a task with these settings and stages."""
    fields: Any = {stage.name: (stage | None, None) for stage in stages}
    entry = create_model("Entry", __base__=_Entry, **fields)
    entries = list[entry], Field(min_length=1, max_length=MAX_STAGES)  # type: ignore[valid-type]
    return create_model("Config", __base__=Config, model=(model, model()), stages=entries)


def _task_of(*blocks: Any) -> Any:
    """From the `data` block and the `model` block."""
    given = [
        {key: own for key, own in one.items() if own is not None} if isinstance(one, Mapping) else {}
        for one in blocks
    ]
    return next(
        (task for name, task in TASKS.classes.items() if name != "rows" and task.suits(*given)),
        TASKS.find("rows"),
    )


def build_config(raw: Any, overrides: Mapping[str, Any] | None = None) -> Config:
    """Validate plain data, as YAML gives it, with the default stages and the overrides put in."""
    if not isinstance(raw, Mapping):
        raise DBNError("A config is a mapping with keys such as data and stages. See `dbn recipes digits`.")
    plain = {key: value for key, value in raw.items() if value is not None}
    # Changes to the data and the model come first, since the task and the default stages depend on them.
    on_data = {key: value for key, value in (overrides or {}).items() if key.startswith(("data", "model"))}
    for key, value in on_data.items():
        plain = apply_override(plain, key, value, [])
    task = _task_of(data := plain.get("data"), plain.get("model"))
    has_target = isinstance(data, Mapping) and data.get("target") is not None
    usual, known = ["pretrain", *["finetune"] * has_target, "evaluate", "sample"], task.stages.classes
    plain.setdefault("stages", [name for name in usual if name in known])
    for key, value in (overrides or {}).items():
        plain = plain if key in on_data else apply_override(plain, key, value, list(known))
    # A key in the wrong place is pointed to the first stage that has it.
    schema = _schema(task.model_settings, *sorted(known.values(), key=lambda one: one.name != "pretrain"))
    given: Any = validated(schema, plain | {"stages": with_stage_mappings(plain["stages"])})
    config = Config(**vars(given) | {"stages": [one for entry in given.stages for _, one in entry if one]})
    for index, stage in enumerate(config.stages):
        before = config.stage_names[:index]
        is_repeat = stage.name in before and not stage.repeats
        if problem := "can run only once" if is_repeat else stage.order_problem(before, config):
            raise DBNError(f"stages.{index}: {stage.name} {problem}.")
    return config


def _anchored(config: Config, folder: Path, overrides: Mapping[str, Any]) -> Config:
    """Paths start at the config's folder, but those in overrides at the current one, as a shell's do."""

    def is_overridden(key: str) -> bool:
        return any(f"{key}.".startswith(f"{given}.") or given.startswith(f"{key}.") for given in overrides)

    there, here = config.data.relative_to(folder), config.data.relative_to(Path.cwd())
    roles = [role for role in ROLES if is_overridden(f"data.{role}")]
    changes: dict[str, Any] = {"data": there.model_copy(update={role: getattr(here, role) for role in roles})}
    if start := getattr(config.model, "start_from", None):
        start = ((Path.cwd() if is_overridden("model.start_from") else folder) / start.expanduser()).resolve()
        changes["model"] = config.model.model_copy(update={"start_from": start})
    return config.model_copy(update=changes)


def load_config(source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Config:
    """`source` is a mapping, a file, or the name of a recipe."""
    if isinstance(source, Mapping):
        raw, folder = source, Path.cwd()
    elif not (path := Path(source).expanduser()).is_file():
        raw, folder = read_yaml(find_recipe(str(source))), Path.cwd()
    elif path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".npz"):
        raise DBNError(f"{path} is data, not a config. Write one with: dbn init {path} --out config.yaml")
    else:
        raw, folder = read_yaml(path), path.parent
    return _anchored(build_config(raw, overrides), folder, overrides or {})
