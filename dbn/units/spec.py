"""Units from a name or from plain data."""

import math
from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

import torch

from dbn.errors import DBNError
from dbn.randomness import seeded
from dbn.registry import FAMILIES
from dbn.units.base import Units, whole
from dbn.units.mixed import join

UnitsSpec = str | Mapping[str, Any] | Sequence[Mapping[str, Any]] | Units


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
    for _, block in units.blocks:
        # Once only, since a family that owns parameters may have moved to another dtype or device since.
        if not type(block).__module__.startswith("dbn.") and "_reach" not in vars(block):
            _check_family(block)
            block._reach = Units._reach if block.is_real else (-_reach(block, -1), _reach(block, 1))
    return units


def _block(block: Mapping[str, Any]) -> Units:
    family = FAMILIES.find(block.get("units"))
    options = {key: value for key, value in block.items() if key not in ("units", "size")}
    if unknown := set(options) - set(family.option_names()):
        raise DBNError(f"{family.name} units take no {', '.join(sorted(map(str, unknown)))}.")
    size = whole(block.get("size"), f"The number of {family.name} units")
    try:
        signature(family).bind(size, **options)
    except TypeError as error:
        raise DBNError(f"{family.name} units are {error}. Give it beside `units`, or a default.") from None
    return family(size, **options)


@torch.no_grad()
def _reach(units: Units, sign: int) -> float:
    """A whole number that sign · value never passes, if the mean levels off as the field grows that way."""
    fields = sign * torch.tensor([[20], [40]], dtype=torch.float32).repeat(1, units.size)
    near, far = (sign * units.mean(fields)).amax(1).tolist()
    return math.ceil(far - 1e-4) if abs(far - near) < 1e-5 else math.inf


@torch.no_grad()
def _check_family(units: Units) -> None:
    """A slip in a user's family would otherwise broadcast into wrong numbers, or fail deep in training."""
    field = torch.linspace(-1, 1, 3 * units.size, dtype=torch.float32).view(3, -1)
    draws, normalizer = units.sample(field, seeded(0)), units.log_normalizer(field)
    for method, result in (("sample", draws), ("log_normalizer", normalizer), ("mean", None)):
        result = units.mean(field) if method == "mean" else result
        shape, dtype = getattr(result, "shape", ()), getattr(result, "dtype", type(result))
        if (shape, dtype) != (field.shape, field.dtype):
            raise DBNError(
                f"`{method}` of the {units.name} units gave shape {tuple(shape)} in {dtype}, for a field of "
                f"shape {tuple(field.shape)} in {field.dtype}. Return a tensor like the field."
            )
    if units.values and len(units.variables) == units.size:
        values = torch.tensor(units.values).to(field)[:, None, None].expand(-1, *field.shape)
        total = (values * field - units.energy(values)).logsumexp(0)
        if not (torch.allclose(total, normalizer, atol=1e-4) and units.is_state(draws).all()):
            raise DBNError(
                f"`sample` or `log_normalizer` of the {units.name} units does not agree with their `values`, "
                f"{units.values}. List every value in rising order, and define `energy` if they differ in it."
            )
