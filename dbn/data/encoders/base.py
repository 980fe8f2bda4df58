"""What every encoder offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data.rows import Rows
from dbn.errors import DBNError, warn


@dataclass(eq=False, kw_only=True)
class Encoder(ABC):
    """Maps raw rows to the values of visible units and back. `fit_encoder` makes one."""

    stored_as: ClassVar[str]
    allow_gaps: bool = True
    gaps: list[str] | None = None
    """The cells that count as missing, if data.gaps replaces the usual ones."""
    notices: list[str] = field(default_factory=list)
    """What the user should know about the choices that were made."""

    @property
    @abstractmethod
    def units(self) -> list[dict[str, Any]]:
        """The blocks of visible units, in encoded order, one for each family."""

    @property
    def size(self) -> int:
        return sum(block["size"] for block in self.units)

    @property
    def width(self) -> int:
        """The number of raw input columns."""
        return self.size

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        return None

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """A name for each encoded unit."""

    @property
    @abstractmethod
    def spans(self) -> dict[str, slice]:
        """The units of each column that has any."""

    @abstractmethod
    def encode(self, inputs: Any) -> Rows:
        """float32 rows, with NaN for a missing value. All rows are checked here, not when they are taken."""

    def unseen(self, inputs: Any) -> list[tuple[slice, np.ndarray]]:
        """For each column of categories, its units and which rows hold one that training never saw."""
        return []

    @abstractmethod
    def decode(self, encoded: Tensor, *, drawn: bool = False) -> Any:
        """Unit values or means as a table or an array, in the original columns, shape and units.

        Values that were `drawn`, unlike means, are rounded in a column of whole numbers.
        """

    @abstractmethod
    def fill(self, inputs: Any, encoded: Tensor, *, drawn: bool = False) -> Any:
        """A copy of `inputs` whose missing cells are taken from the decoded rows."""

    @abstractmethod
    def log_jacobian(self, inputs: Any) -> np.ndarray:
        """Per row, what to add to a log density of encoded values to state it in the original units."""

    @abstractmethod
    def describe(self) -> pd.DataFrame:
        """A table of column, kind, units and detail."""

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, for `encoder_from_dict`."""
        return {"encoder": self.stored_as, **asdict(self)}

    def _as_numbers(self, encoded: Tensor) -> np.ndarray:
        values = torch.as_tensor(encoded).detach().cpu().double().numpy()
        if values.ndim != 2 or values.shape[1] != self.size:
            raise DBNError(f"Expected encoded rows of shape (rows, {self.size}), but got {values.shape}.")
        return values


def lazy_rows(count: int, width: int, take: Callable[[np.ndarray], np.ndarray], has_gaps: bool) -> Rows:
    return Rows(count, width, lambda indices: torch.from_numpy(take(indices.numpy())), has_gaps)


def description(rows: list[tuple[str, str, str, str]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["column", "kind", "units", "detail"])


def warn_clipped(place: str = "") -> None:
    warn(f"Values outside the range of the training rows were clipped to it{place}.")


def gap_error(place: str) -> DBNError:
    return DBNError(f"{place} is missing (NaN), and data.missing is refuse. Fill it, or set that to allow.")


def like(inputs: Any, filled: np.ndarray) -> Any:
    """`filled` as the kind of object that `inputs` is."""
    if isinstance(inputs, Tensor):
        return torch.as_tensor(filled).to(inputs).reshape(inputs.shape)
    return filled.reshape(inputs.shape) if isinstance(inputs, np.ndarray) else filled
