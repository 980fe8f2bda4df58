"""Models and rows, made ready for inference."""

from typing import Any

import torch
from torch import Tensor

from dbn.errors import DBNError
from dbn.models import DBM, DBN, RBM, Generative
from dbn.models.checks import as_rows, check_range
from dbn.models.visible import VisibleLayer
from dbn.randomness import seeded
from dbn.units import Categorical, Multinomial, Units

Model = RBM | Generative

CHUNK_VALUES = 2**20
"""About how many values an intermediate result may hold."""

_SUM_TOLERANCE = 1e-3


def as_deep(model: Model) -> DBN | DBM:
    """An RBM is a DBN with no directed layers. The result shares the parameters."""
    if not isinstance(model, RBM | DBN | DBM):
        raise DBNError(f"Expected an RBM, a DBN or a DBM, not {type(model).__name__}.")
    return DBN([], model) if isinstance(model, RBM) else model


def bottom_layer(model: DBN | DBM) -> VisibleLayer:
    """The layer that sees the data. In a DBN of one RBM it ends with any labels."""
    if isinstance(model, DBM):
        return model.visible
    return model.directed[0].visible if model.directed else model.top.visible


def weight_count(model: Generative) -> int:
    sizes = [units.size for units in model.layer_units]
    return sum(sizes[layer] * sizes[layer + 1] for layer in range(len(sizes) - 1))


def widest(model: Generative) -> int:
    return max(units.size for units in model.layer_units)


def chunks(rows: Tensor, values_a_row: int) -> tuple[Tensor, ...]:
    return rows.split(max(1, CHUNK_VALUES // values_a_row))


def spread_out(rows: Tensor, count: int) -> Tensor:
    """`count` evenly spaced rows, so that sorted data is covered. They repeat if there are too few."""
    return rows[torch.arange(count, device=rows.device) * len(rows) // count]


def at_most(rows: Tensor, count: int) -> Tensor:
    return spread_out(rows, min(count, len(rows)))


def padded(rows: Tensor, width: int) -> Tensor:
    """The rows with unobserved columns added, such as labels or the upper layers of a DBM."""
    return torch.nn.functional.pad(rows, (0, width - rows.shape[1]), value=torch.nan)


def count_spans(units: Units) -> list[slice]:
    """The columns of each block of word counts."""
    return [span for span, block in units.blocks if isinstance(block, Multinomial)]


def checked_rows(model: Generative, visible: Any) -> Tensor:
    """Rows that the model's visible units can take, in its dtype. NaN passes where it has a meaning."""
    units = model.layer_units[0]
    rows = as_rows(visible, units.size, model.reference).detach()
    if not len(rows):
        raise DBNError("There are no rows. Give at least one.")
    check_range(units, rows)
    for span, block in units.blocks:
        if isinstance(block, Multinomial) and rows[:, span].isnan().any():
            raise DBNError(
                "Word counts cannot be missing: multinomial units take each row's length as given. "
                "Use 0 for a word that does not occur."
            )
        if isinstance(block, Categorical):
            for start, size in block.softmax_groups:
                _check_group(rows, span.start + start, size)
    return rows


def _check_group(rows: Tensor, start: int, size: int) -> None:
    group = rows[:, start : start + size]
    valid = group.isnan().all(1) | ((group.sum(1) - 1).abs() <= _SUM_TOLERANCE)
    if not valid.all():
        raise DBNError(
            f"Columns {start} to {start + size - 1} are one categorical variable, so they must add up to 1 "
            f"or all be NaN. In row {int((~valid).nonzero()[0])} they do neither."
        )


def binarized(units: Units, rows: Tensor) -> tuple[Tensor, str | None]:
    """The rows as states that the units can really take, and a statement of how they came to be."""
    if all(block.is_real for _, block in units.blocks):
        return rows, None
    parts = chunks(rows, units.size)
    if all(units.is_state(part).all() for part in parts):
        return rows, "no binarisation needed"
    # One draw for every model, device and precision, so that their scores can be compared.
    generator = seeded(0, "binarization")
    drawn = [units.to_states(part.cpu().double(), generator).to(rows) for part in parts]
    return torch.cat(drawn), "grey values sampled as probabilities, once, with a fixed seed"
