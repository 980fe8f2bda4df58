"""The YAML schema of a ratings run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from dbn.data.settings import IN_MEMORY, DataSettings
from dbn.errors import DBNError
from dbn.pipeline.config.schema import overridden
from dbn.settings import Auto, Count, NonNegative, Positive, Settings, Whole
from dbn.training.plan import StepSchedule
from dbn.validation import validated

MAX_HIDDEN = 4096


def _only_layer(hidden: Any) -> Any:
    if isinstance(hidden, list | tuple) and len(hidden) != 1:
        raise ValueError("should be one size, since a recommender has one hidden layer")
    return hidden[0] if isinstance(hidden, list | tuple) else hidden


class RatingsModel(Settings):
    hidden: Annotated[Count, Field(le=MAX_HIDDEN), BeforeValidator(_only_layer)] = 64
    """The number of hidden units, in the ratings RBM and in the choice model."""
    by: Literal["item", "user"] = "item"
    """Whether one case of the ratings RBM is an item's ratings or a user's."""


class RatingsPretrain(Settings):
    epochs: Count | Auto = "auto"
    """Passes over the ratings; `auto` is 20, or more on small data."""
    batch_size: Count | Auto = "auto"
    """Users or items in one update; `auto` aims at 6,000 ratings, or a tenth of them if that is fewer."""
    learning_rate: Positive | Auto = "auto"
    """Adam's rate at the start; `auto` is 0.004 for the ratings RBM and 0.01 for the choice model."""
    gibbs_steps: StepSchedule = 1
    """Gibbs sweeps for each update of the ratings RBM; the entries of a list share the epochs equally."""
    shrinkage: NonNegative = 1.0
    """Multiplies the L2 penalty, which pulls hardest on the weights that have the fewest ratings."""
    patience: Count | None = None
    """Stop after this many epochs without a better validation figure, and keep the best epoch."""


class RatingsEvaluate(Settings):
    split: Literal["auto", "test", "valid"] = "auto"
    """The ratings to measure on; `auto` is test if the run has it, and else valid."""
    k: Annotated[Count, Field(le=10_000)] = 10
    """The length of the lists that recall and nDCG judge."""
    max_users: Count = 10_000
    """The most users that recall and nDCG are averaged over."""


class RatingsStage(Settings):
    """One entry of `stages`: a stage's name, with or without its settings."""

    pretrain: RatingsPretrain | None = None
    """Train the ratings RBM and the choice model."""
    evaluate: RatingsEvaluate | None = None
    """Measure them, and two baselines, on held-out ratings."""


class RatingsConfig(Settings):
    seed: Whole = 0
    """The seed of every random draw in the run."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:[0-9]+)?)$")] = "auto"
    """`cpu`, `cuda`, `cuda:1` and so on. `auto` takes a GPU if there is one."""
    data: DataSettings
    """Where the ratings are and how to read them."""
    model: RatingsModel = RatingsModel()
    """The size and the direction of the model."""
    stages: list[RatingsStage]
    """`pretrain`, then `evaluate`, which may be left out."""

    @model_validator(mode="after")
    def _stages_in_order(self) -> "RatingsConfig":
        names = [[name for name, settings in stage if settings] for stage in self.stages]
        if names not in ([["pretrain"]], [["pretrain"], ["evaluate"]]):
            raise ValueError("stages: a ratings run has pretrain, then evaluate, each with its own dash")
        return self

    @property
    def pretrain(self) -> RatingsPretrain:
        return self.stages[0].pretrain or RatingsPretrain()

    @property
    def evaluate(self) -> RatingsEvaluate | None:
        return self.stages[-1].evaluate

    def to_dict(self) -> dict[str, Any]:
        plain = self.model_dump(mode="json")
        stages = [{name: own for name, own in stage.items() if own} for stage in plain["stages"]]
        return plain | {"stages": stages}


def is_ratings_config(raw: Any, overrides: Mapping[str, Any] | None = None) -> bool:
    data = raw.get("data") if isinstance(raw, Mapping) else None
    overrides_it = any(f"{key}.".startswith("data.ratings.") for key in overrides or {})
    return isinstance(raw, Mapping) and (
        overrides_it or (isinstance(data, Mapping) and data.get("ratings") is not None)
    )


def build_ratings_config(raw: Any, overrides: Mapping[str, Any] | None = None) -> RatingsConfig:
    if not is_ratings_config(raw, overrides):
        raise DBNError("This folder holds another kind of run. Start again with --overwrite.")
    stages = raw.get("stages") or ["pretrain", "evaluate"]
    config = validated(RatingsConfig, overridden({**raw, "stages": stages}, overrides))
    if config.data.ratings is None:
        raise DBNError("data.ratings should name the columns user, item and perhaps rating.")
    return config


def load_ratings_config(raw: Any, folder: Path, overrides: Mapping[str, Any]) -> RatingsConfig:
    """Paths start at the config's folder, but those in overrides at the current one."""
    config = build_ratings_config(raw, overrides)
    paths = {}
    for role in ("train", "valid", "test"):
        if isinstance(location := getattr(config.data, role), str) and location != IN_MEMORY:
            start = Path.cwd() if {"data", f"data.{role}"} & set(overrides) else folder
            paths[role] = str((start / Path(location).expanduser()).resolve())
    return config.model_copy(update={"data": config.data.model_copy(update=paths)})
