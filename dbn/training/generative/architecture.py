"""The `model` settings, and the untrained stack that they describe."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, Field, field_validator, model_validator
from torch import Generator

from dbn.couplings.convolution import map_sides
from dbn.errors import DBNError
from dbn.models import RBM
from dbn.models.checks import check_weight_count
from dbn.models.rbm import filter_layer
from dbn.registry import FAMILIES
from dbn.settings import Auto, Count, Settings
from dbn.units import Categorical, Units, build_units, join

MAX_LAYERS = 32


class HiddenLayer(Settings):
    model_config = ConfigDict(extra="allow")

    size: Count | None = None
    """The number of units in a dense layer."""
    filters: Count | None = None
    """In place of `size`: the number of feature maps in a [convolutional layer](images.md)."""
    kernel: Count | Annotated[list[Count], Field(min_length=1, max_length=2)] | None = None
    """With `filters`: the side of a filter, or [height, width]. A list of one, as in [9], is for signals."""
    pool: Count | None = None
    """With `filters`: the side of the blocks that are pooled. By default there is no pooling."""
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
        if self.filters is None and (self.size is None or self.kernel or self.pool):
            raise ValueError("should have a `size`, or else `filters` and a `kernel`")
        if self.filters and (self.size or not self.kernel or self.units != "bernoulli"):
            raise ValueError("has `filters`, so it needs a `kernel`, and takes no `size` or `units`")
        return self


class Layer(NamedTuple):
    """A hidden layer, with the geometry of its filters if it has any."""

    units: Units
    geometry: dict[str, Any]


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

    @property
    def first_kernel(self) -> int | list[int] | None:
        return getattr(self.hidden[0], "kernel", None)

    def layers(self, shape: Sequence[int]) -> list[Layer]:
        """For inputs of this shape: (columns,), or (channels, *sides)."""
        given = [min(512, max(128, 4 * math.prod(shape)))] if self.hidden == "auto" else self.hidden
        layers: list[Layer] = []
        for number, layer in enumerate(given):
            own = HiddenLayer(size=layer) if isinstance(layer, int) else layer
            try:
                if own.filters is None:
                    layers.append(Layer(build_units(own.model_dump(exclude_none=True)), {}))
                    shape = [layers[-1].units.size]
                    continue
                if number and len(shape) == 1:
                    raise DBNError(
                        f"Filters cannot stand on a dense layer of {shape[0]} units. Put them first."
                    )
                layers.append(Layer(*filter_layer(shape, own.filters, own.kernel, pool := own.pool or 1)))
                sides = map_sides(shape, layers[-1].geometry["kernel"])
                shape = [own.filters, *(-(-side // pool) for side in sides)]
            except DBNError as error:
                raise DBNError(f"model.hidden.{number}: {error}") from error
        return layers


def weight_count(visible: Units, layers: Sequence[Layer]) -> int:
    """That of the dense layers, beside which filters have few."""
    inputs = [visible, *(layer.units.output for layer in layers)]
    return sum(low.size * high.size for low, (high, own) in zip(inputs, layers, strict=False) if not own)


def build_stack(
    visible: Units, layers: Sequence[Layer], classes: int, generator: Generator | None
) -> list[RBM]:
    """Untrained RBMs, bottom first. The top one has `classes` label units, if that is not 0."""
    inputs = [visible, *copy.deepcopy([layer.units.output for layer in layers[:-1]])]
    if classes:
        inputs[-1] = join([inputs[-1], Categorical(classes)])
    check_weight_count(weight_count(visible, layers))
    return [RBM.between(lower, *layer, generator) for lower, layer in zip(inputs, layers, strict=True)]
