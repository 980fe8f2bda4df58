"""The YAML schema, and the order that stages may take."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from dbn.data import DataSettings
from dbn.errors import DBNError
from dbn.pipeline.config.overrides import apply_override, with_stage_mappings
from dbn.pipeline.config.recipes import find_recipe
from dbn.pipeline.config.yaml_text import read_yaml
from dbn.pipeline.evaluation import EvaluateSettings
from dbn.pipeline.sampling import SampleSettings
from dbn.settings import Settings, Whole
from dbn.training.architecture import ModelSettings
from dbn.training.autoencoding import AutoencoderSettings
from dbn.training.greedy import PretrainSettings
from dbn.training.joint import JointSettings
from dbn.training.supervised import FinetuneSettings
from dbn.training.updown import UpDownSettings
from dbn.validation import validated

GENERATIVE_STAGES = ("pretrain", "updown", "dbm")
MAX_STAGES = 50


class Stage(Settings):
    """One entry of `stages`: a stage's name, with or without its settings."""

    pretrain: PretrainSettings | None = None
    """Train the RBMs greedily, bottom first."""
    updown: UpDownSettings | None = None
    """Tune the whole deep belief network by contrastive wake-sleep."""
    dbm: JointSettings | None = None
    """Make the stack a deep Boltzmann machine, and train its layers jointly."""
    finetune: FinetuneSettings | None = None
    """Unroll the model into a feed-forward network, and train it on the target."""
    autoencoder: AutoencoderSettings | None = None
    """Unroll the stack into an encoder and a decoder, and train them to reconstruct."""
    evaluate: EvaluateSettings | None = None
    """Measure the model as it stands on held-out rows."""
    sample: SampleSettings | None = None
    """Draw samples into the run folder and the report."""

    @model_validator(mode="after")
    def _one_stage(self) -> "Stage":
        if sum(settings is not None for _, settings in self) != 1:
            raise ValueError("should name one stage; start each stage with its own dash")
        return self

    @property
    def name(self) -> str:
        return next(name for name, settings in self if settings is not None)

    @property
    def settings(self) -> Any:
        return getattr(self, self.name)


class Config(Settings):
    seed: Whole = 0
    """The seed of every random draw in the run."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:[0-9]+)?)$")] = "auto"
    """`cpu`, `cuda`, `cuda:1` and so on. `auto` takes a GPU if there is one."""
    data: DataSettings = DataSettings()
    """Where the data is and how to read it."""
    model: ModelSettings = ModelSettings()
    """The layers."""
    stages: Annotated[list[Stage], Field(min_length=1, max_length=MAX_STAGES)]
    """What to do, in order. By default: pretrain, finetune if there is a target, evaluate and sample."""

    @property
    def stage_names(self) -> list[str]:
        return [stage.name for stage in self.stages]

    @property
    def stage_titles(self) -> list[str]:
        """The names, with a number on each repeat."""
        seen: Counter[str] = Counter()
        titles = []
        for name in self.stage_names:
            seen[name] += 1
            titles.append(name if seen[name] == 1 else f"{name} {seen[name]}")
        return titles

    def to_dict(self) -> dict[str, Any]:
        """Plain data with every setting, which `build_config` reads back."""
        stages = [{stage.name: stage.settings.model_dump(mode="json")} for stage in self.stages]
        return self.model_dump(mode="json", exclude={"stages"}) | {"stages": stages}


def _order_problem(name: str, before: list[str], names: list[str], has_start: bool) -> str | None:
    has_generative = has_start or any(earlier in GENERATIVE_STAGES for earlier in before)
    if name in ("pretrain", "finetune", "autoencoder") and name in before:
        return "can run only once"
    if name == "pretrain" and set(before) - {"evaluate", "sample"}:
        return "must come before every other stage that trains"
    if name in ("updown", "autoencoder") and "dbm" in names:
        return (
            "contradicts the dbm stage: it needs a deep belief network, and a run holds either that or a DBM"
        )
    if name in GENERATIVE_STAGES and {"finetune", "autoencoder"} & set(before):
        return "must come before finetune and autoencoder, which are unrolled from its result"
    if name in ("updown", "sample") and not has_generative:
        return "needs a trained generative model: put pretrain before it"
    if name == "evaluate" and not (before or has_start):
        return "has nothing to measure yet: put a stage that trains before it"
    return None


def _default_stages(raw: dict[str, Any]) -> list[str]:
    data = raw.get("data")
    has_target = isinstance(data, dict) and data.get("target") is not None
    return ["pretrain", *(["finetune"] if has_target else []), "evaluate", "sample"]


def overridden(raw: Any, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Plain data with the default stages and the overrides in it."""
    if not isinstance(raw, Mapping):
        raise DBNError(
            "A config is a mapping with keys such as data, model and stages. See `dbn recipes digits`."
        )
    config = {key: value for key, value in raw.items() if value is not None}
    names = list(Stage.model_fields)
    # Changes to the data come first, since the default stages depend on them.
    for key, value in sorted((overrides or {}).items(), key=lambda item: not item[0].startswith("data")):
        if not key.startswith("data"):
            config.setdefault("stages", _default_stages(config))
        config = apply_override(config, key, value, names)
    return config | {"stages": with_stage_mappings(config.get("stages", _default_stages(config)))}


def build_config(raw: Any, overrides: Mapping[str, Any] | None = None) -> Config:
    """Validate plain data, as YAML gives it."""
    config = validated(Config, overridden(raw, overrides))
    names = config.stage_names
    for index, name in enumerate(names):
        if problem := _order_problem(name, names[:index], names, config.model.start_from is not None):
            raise DBNError(f"stages.{index}: {name} {problem}.")
    return config


def _anchored(config: Config, folder: Path, overrides: Mapping[str, Any]) -> Config:
    """Paths start at the config's folder, but those in overrides at the current one, as a shell's do."""

    def is_overridden(key: str) -> bool:
        return any(f"{key}.".startswith(f"{given}.") or given.startswith(f"{key}.") for given in overrides)

    there, here = config.data.relative_to(folder), config.data.relative_to(Path.cwd())
    roles = [role for role in ("train", "valid", "test", "unlabeled") if is_overridden(f"data.{role}")]
    changes: dict[str, Any] = {"data": there.model_copy(update={role: getattr(here, role) for role in roles})}
    if start := config.model.start_from:
        start = ((Path.cwd() if is_overridden("model.start_from") else folder) / start.expanduser()).resolve()
        changes["model"] = config.model.model_copy(update={"start_from": start})
    return config.model_copy(update=changes)


def read_source(source: str | Path | Mapping[str, Any]) -> tuple[Any, Path]:
    """The plain data of a file, a recipe or a mapping, and the folder that its paths start at."""
    if isinstance(source, Mapping):
        return source, Path.cwd()
    path = Path(source).expanduser()
    if path.is_file():
        if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".npz"):
            raise DBNError(f"{path} is data, not a config. Write one with: dbn init {path} --out config.yaml")
        return read_yaml(path), path.parent
    return read_yaml(find_recipe(str(source))), Path.cwd()


def load_config(source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Config:
    raw, folder = read_source(source)
    return _anchored(build_config(raw, overrides), folder, overrides or {})
