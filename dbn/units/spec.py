"""Units from a name or from plain data."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, get_args

from dbn.errors import DBNError
from dbn.units.base import Units
from dbn.units.bernoulli import Bernoulli
from dbn.units.binomial import Binomial
from dbn.units.categorical import Categorical
from dbn.units.gaussian import Gaussian
from dbn.units.mixed import join
from dbn.units.multinomial import Multinomial
from dbn.units.relu import Relu
from dbn.units.spin import Spin

Family = Literal["bernoulli", "gaussian", "relu", "spin", "binomial", "multinomial", "categorical"]
UnitsSpec = str | Mapping[str, Any] | Sequence[Mapping[str, Any]] | Units

_PLAIN: dict[str, type[Units]] = {family.name: family for family in (Bernoulli, Gaussian, Relu, Spin)}
_OPTION = {"binomial": "trials", "multinomial": "trials", "categorical": "categories"}


def build_units(spec: UnitsSpec, size: int | None = None) -> Units:
    """`spec` is a family's name, one block such as {"units": "binomial", "trials": 5}, or a list of
    blocks that each have a "size"."""
    if isinstance(spec, Units):
        units = spec
    elif isinstance(spec, str):
        units = _block({"units": spec, "size": size})
    elif isinstance(spec, Mapping):
        units = _block({"size": size, **spec})
    elif isinstance(spec, Sequence) and spec and all(isinstance(block, Mapping) for block in spec):
        units = join([_block(block) for block in spec if isinstance(block, Mapping)])
    else:
        raise DBNError(f"Units are a family's name, a dict or a list of dicts, not {spec!r}.")
    if size is not None and units.size != size:
        raise DBNError(f"The blocks ({units}) add up to {units.size} units, but the layer has {size}.")
    return units


def _count(value: Any, what: str) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise DBNError(f"{what} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def _block(block: Mapping[str, Any]) -> Units:
    name: Any = block.get("units")
    if name not in get_args(Family):
        raise DBNError(f"There is no unit family {name!r}. Choose from {', '.join(get_args(Family))}.")
    if unknown := set(block) - {"units", "size", _OPTION.get(name)}:
        raise DBNError(f"{name} units take no {', '.join(sorted(map(str, unknown)))}.")
    size = _count(block.get("size"), f"The number of {name} units")
    if name == "binomial":
        return Binomial(size, _count(block.get("trials"), "`trials` of binomial units"))
    if name == "multinomial":
        return Multinomial(size, _count(block.get("trials", 1), "`trials` of multinomial units"))
    if name == "categorical":
        categories = block.get("categories", size)
        if not isinstance(categories, Sequence):
            categories = [categories] * (size // _count(categories, "`categories`"))
        if sum(_count(count, "`categories`") for count in categories) != size:
            raise DBNError(f"{size} units cannot be split into groups of {block['categories']} categories.")
        return Categorical(categories)
    return _PLAIN[name](size)
