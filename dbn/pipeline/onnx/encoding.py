"""The encoders, which work in pandas and NumPy, as torch operations on one matrix of raw numbers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dbn.data import Encoder
from dbn.data.cells import is_number, listed
from dbn.data.encoders.array import ArrayEncoder
from dbn.data.encoders.columns import Column
from dbn.data.encoders.planes import PlanesEncoder
from dbn.data.encoders.ranges import units_of
from dbn.data.encoders.sequences import SequenceEncoder
from dbn.data.encoders.table import TableEncoder
from dbn.errors import DBNError, warn

Encode = Callable[[Tensor], Tensor]
_COARSE = 1e-4
"""A rounding of the input by this share of a column's scale may show in the answers."""


def _asinh(values: Tensor) -> Tensor:
    # onnxruntime has its own for single precision alone.
    return (values.abs() + (values.square() + 1).sqrt()).log() * torch.where(values < 0, -1, 1)


def _without_listed_gaps(numbers: Tensor, encoder: Encoder) -> Tensor:
    for gap in filter(is_number, map(str.strip, encoder.gaps or ())):
        numbers = numbers.masked_fill(numbers == float(gap), math.nan)
    return numbers


def _clipped(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """ONNX does not say what its own Clip makes of NaN."""
    return torch.where(values < low, low, torch.where(values > high, high, values))


def _warn_of_rounding(names: list[Any]) -> None:
    if names:
        warn(
            f"The values of {listed(names)} are large beside their spread, so the file's float32 input "
            "rounds them and its answers may differ. Subtract a constant from them, and train again."
        )


def _is_coarse(centre: float, spread: float) -> bool:
    return bool(np.spacing(np.float32(abs(centre))) / 2 > _COARSE * spread)


def _of_array(encoder: ArrayEncoder) -> Encode:
    scale = torch.tensor(encoder.scale, dtype=torch.float64)
    low, high = (torch.tensor(float(end)) for end in units_of(encoder.family, encoder.trials).limits)
    _warn_of_rounding(encoder.names if _is_coarse(encoder.offset, float(scale.min())) else [])
    offset = torch.tensor(encoder.offset, dtype=torch.float64)
    return lambda raw: _clipped(
        ((_without_listed_gaps(raw, encoder).double() - offset) / scale).float(), low, high
    )


def _of_table(encoder: TableEncoder) -> Encode:
    layout = encoder._layout
    columns, scalars = layout.columns, layout.columns[: layout.scalars]
    _warn_of_rounding([c.name for c in scalars if _is_coarse(*(c.bend or (c.offset, c.scale)))])
    positions, levels = (
        torch.tensor(layout.positions),
        torch.tensor([len(c.levels) * c.by_level for c in columns]),
    )
    is_bent = torch.tensor([c.bend is not None for c in scalars])
    centre, width = (
        torch.tensor([c.bend or [0, 1] for c in scalars], dtype=torch.float64).view(-1, 2).T.clone()
    )
    offset, scale, low, high = map(torch.tensor, (layout.offset, layout.scale, layout.low, layout.high))
    one_hot = [
        (place, code) for place in range(len(scalars), len(columns)) for code in range(columns[place].size)
    ]
    owners, codes = torch.tensor(one_hot, dtype=torch.int64).view(-1, 2).T.clone()

    def encode(raw: Tensor) -> Tensor:
        numbers, parts = raw.index_select(1, positions), []
        # Any other code stands for a category that training never saw, which counts as a gap.
        is_code = (numbers == numbers.floor()) & (numbers >= 0) & (numbers < levels)
        numbers = torch.where(
            levels > 0, torch.where(is_code, numbers, math.nan), _without_listed_gaps(numbers, encoder)
        )
        if scalars:
            values = numbers[:, : len(scalars)].double()
            values = torch.where(is_bent, _asinh((values - centre) / width), values)
            parts.append(_clipped((values - offset) / scale, low, high).float())
        if one_hot:
            given = numbers.index_select(1, owners)
            parts.append(torch.where(given.isnan(), given, (given == codes).float()))
        return torch.cat(parts, 1)

    return encode


def _of_sites(symbols: int) -> Encode:
    codes = torch.arange(symbols, dtype=torch.float32)

    def encode(raw: Tensor) -> Tensor:
        units = (raw[..., None] == codes).float()
        return torch.where(units.sum(2, keepdim=True) > 0, units, math.nan).flatten(1)

    return encode


def _described(column: Column) -> dict[str, Any]:
    facts: dict[str, Any] = {"name": column.name, "kind": column.kind, "used": column.family is not None}
    if column.family and column.by_level:
        facts["categories"] = column.levels
    return facts | ({"pooled": column.pooled} if column.pooled else {})


def torch_encoder(encoder: Encoder) -> tuple[Encode, list[dict[str, Any]]]:
    """What `encoder.encode` does to float32 (rows, input columns), and a description of each column."""
    if type(encoder) is TableEncoder:
        return _of_table(encoder), [_described(column) for column in encoder.columns]
    if type(encoder) is SequenceEncoder:
        return _of_sites(len(encoder.symbols)), [_described(column) for column in encoder.columns]
    if type(encoder) in (ArrayEncoder, PlanesEncoder) and isinstance(encoder, ArrayEncoder):
        plain, arranged = _of_array(encoder), getattr(encoder, "arranged", lambda values: values)
        columns = [{"name": name, "kind": encoder.family, "used": True} for name in encoder.spans]
        return lambda inputs: arranged(plain(inputs)), columns
    raise DBNError(f"This model cannot be exported: ONNX has no form of its {encoder.stored_as} encoder.")
