"""The `model` settings, and the untrained stack that they describe."""

import copy
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, field_validator, model_validator
from torch import Generator

from dbn.errors import DBNError
from dbn.models import RBM
from dbn.models.checks import check_weight_count
from dbn.registry import FAMILIES
from dbn.settings import Auto, Count, Settings
from dbn.units import Categorical, Units, build_units, join

MAX_LAYERS = 32


class HiddenLayer(Settings):
    model_config = ConfigDict(extra="allow")

    size: Count
    """The number of units."""
    units: Annotated[str, FAMILIES.names_or()] = "bernoulli"
    """The [unit family](learning.md#units)."""
    trials: Count | None = None
    """For binomial units: the greatest count."""
    categories: Count | None = None
    """For categorical units: the units in each softmax group; by default all of them."""

    @model_validator(mode="after")
    def _other_keys_are_options(self) -> "HiddenLayer":
        # Plain settings refuse any key, in the way that earns a suggestion.
        options = FAMILIES.find(self.units).option_names()
        Settings.model_validate({key: 0 for key in self.model_extra or () if key not in options})
        return self


class ModelSettings(Settings):
    hidden: Annotated[list[Count | HiddenLayer], Field(min_length=1, max_length=MAX_LAYERS)] | Auto = "auto"
    """The hidden layers, bottom first: sizes, or mappings. `auto` is one layer suited to the data."""
    visible: Annotated[str, FAMILIES.names_or("auto")] = "auto"
    """One unit family for all columns. `auto` chooses for each column."""
    labels: bool = False
    """Give the top of the model label units, so that it can classify and draw a chosen class."""
    table: bool | Auto = "auto"
    """Whether `pretrain` also fits a [table model](tables.md), which then draws, fills and scores rows.
    `auto` does so for a table, unless you choose label units, a family, a `method`, `updown` or `dbm`."""
    robust: bool = False
    """Leave training rows out that lie [far from the rest](questions.md#outliers), up to 15% of them."""
    start_from: Path | None = None
    """Another run, whose model, fine-tuned network and column encoding this one starts with."""

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_layer_needs_no_list(cls, hidden: Any) -> Any:
        return [hidden] if isinstance(hidden, int | dict) else hidden

    def hidden_units(self, n_visible: int) -> list[Units]:
        layers = [min(512, max(128, 4 * n_visible))] if self.hidden == "auto" else self.hidden
        units = []
        for number, layer in enumerate(layers):
            own = HiddenLayer(size=layer) if isinstance(layer, int) else layer
            try:
                units.append(build_units(own.model_dump(exclude_none=True)))
            except DBNError as error:
                raise DBNError(f"model.hidden.{number}: {error}") from error
        return units


def build_stack(visible: Units, hidden: list[Units], classes: int, generator: Generator | None) -> list[RBM]:
    """Untrained RBMs, bottom first. The top one has `classes` label units, if that is not 0."""
    inputs = [visible, *copy.deepcopy(hidden[:-1])]
    if classes:
        inputs[-1] = join([inputs[-1], Categorical(classes)])
    pairs = list(zip(inputs, hidden, strict=True))
    check_weight_count(sum(lower.size * upper.size for lower, upper in pairs))
    return [RBM(low.size, high.size, visible=low, hidden=high, generator=generator) for low, high in pairs]
