"""Models and rows, made ready for inference."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from dbn.errors import DBNError
from dbn.models import DBN, RBM, Model
from dbn.models.checks import as_rows, check_range
from dbn.randomness import seeded, subsample
from dbn.units import Categorical, Units

CHUNK_VALUES = 2**20
"""About how many values an intermediate result may hold."""

_SUM_TOLERANCE = 1e-3


def as_deep(model: Model) -> Any:
    """A DBN or a DBM. An RBM is a DBN with no directed layers; the result shares its parameters."""
    if not isinstance(model, Model):
        raise DBNError(f"Expected an RBM, a DBN or a DBM, not {type(model).__name__}.")
    return DBN([], model) if isinstance(model, RBM) else model


def chunks(rows: Tensor, values_a_row: int) -> tuple[Tensor, ...]:
    return rows.split(max(1, CHUNK_VALUES // values_a_row))


def at_most(rows: Tensor, count: int) -> Tensor:
    """The same random rows at every call."""
    return rows[subsample(len(rows), count).to(rows.device)]


def exactly(rows: Tensor, count: int) -> Tensor:
    """As `at_most`, but rows repeat if there are too few."""
    return at_most(rows, count)[torch.arange(count, device=rows.device) % min(count, len(rows))]


def checked_rows(model: Model, visible: Any, units: Units | None = None) -> Tensor:
    """Rows that the model's visible units can take, in its dtype. NaN passes where it has a meaning."""
    units = units or model.layer_units[0]
    rows = as_rows(visible, units.size, model.reference).detach()
    if not len(rows):
        raise DBNError("There are no rows. Give at least one.")
    check_range(units, rows)
    for span, block in units.blocks:
        if block.has_lengths and rows[:, span].isnan().any():
            raise DBNError(
                "Word counts cannot be missing: multinomial units take each row's length as given. "
                "Use 0 for a word that does not occur."
            )
        if isinstance(block, Categorical):
            for start, size in zip(
                accumulate(block.variables, initial=span.start), block.variables, strict=False
            ):
                _check_group(rows, start, size)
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
