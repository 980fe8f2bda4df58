"""The encoder for filters: images and signals, with each channel as one plane of units."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data.dataset import dense_chunks
from dbn.data.encoders.array import ArrayEncoder
from dbn.data.encoders.contrast import Whitening
from dbn.data.encoders.grey import sample_rows
from dbn.data.rows import Rows
from dbn.errors import DBNError

_MOST_COLOURS = 4
_INKED_SHARE = 0.4


@dataclass(eq=False)
class PlanesEncoder(ArrayEncoder):
    """Encoded rows have the channels first, as torch does. Decoded ones have the data's own shape."""

    stored_as = "planes"
    planes: list[int] = field(default_factory=list)
    """(channels, height, width), or (channels, length)."""
    channels_last: bool = False
    gains: list[float] | None = None
    """Those of the whitening, if there is any."""

    @cached_property
    def whitening(self) -> Whitening | None:
        return Whitening(self.planes[1:], self.gains) if self.gains else None

    @property
    def image_shape(self) -> tuple[int, ...]:
        return super().image_shape or tuple(self.planes)

    @cached_property
    def order(self) -> Tensor:
        """Where each unit's value stands in a flattened raw row."""
        with torch.inference_mode(False):
            places = torch.arange(self.size)
            return places.view(-1, self.planes[0]).T.flatten() if self.channels_last else places

    @property
    def names(self) -> list[str]:
        return [f"x{place}" for place in self.order.tolist()]

    @property
    def spans(self) -> dict[str, slice]:
        return {f"x{place}": slice(k, k + 1) for place, k in enumerate(self.order.argsort().tolist())}

    def arranged(self, values: Tensor, has_gaps: bool = True) -> Tensor:
        """The units' values, from scaled rows in their raw order."""
        values = values.index_select(1, self.order) if self.channels_last else values
        return self.whitening.applied(values, has_gaps) if self.whitening else values

    def encode(self, inputs: Any) -> Rows:
        rows = super().encode(inputs)
        return rows.map(partial(self.arranged, has_gaps=rows.has_gaps), self.size, has_gaps=rows.has_gaps)

    def decode(self, encoded: Tensor, *, drawn: bool = False) -> np.ndarray:
        values = torch.from_numpy(self._as_numbers(encoded))
        values = self.whitening.undone(values.float()) if self.whitening else values
        return super().decode(values[:, self.order.argsort()])

    def fill(self, inputs: Any, encoded: Tensor, *, drawn: bool = False) -> Any:
        if self.whitening:
            # Undoing the whitening would spread what the model says of a hole far beyond it.
            given = super().encode(inputs).tensor()[:, self.order]
            encoded = self.whitening.applied(self.whitening.bridged(given, encoded.cpu().float()), False)
        return super().fill(inputs, encoded)

    def log_jacobian(self, inputs: Any) -> np.ndarray:
        total = super().log_jacobian(inputs)
        if self.whitening:
            # For a row with gaps, the observed pixels' share of the whole is an approximation.
            seen = [(~np.isnan(chunk)).sum(1) for _, chunk in dense_chunks(self._conformed(inputs))]
            total += np.concatenate(seen) * self.whitening.gains.double().log().mean().item()
        return total

    def describe(self) -> pd.DataFrame:
        table = super().describe()
        return table.assign(detail=table["detail"] + ", whitened" * bool(self.gains))


def layout_of(shape: tuple[int, ...], are_signals: bool) -> dict[str, Any]:
    """The `planes` and `channels_last` of rows with this shape. The channels are the shorter end."""
    sides = [side for side in shape if side != 1] or [1]
    if len(sides) == 1 or (len(sides) == 2 and not are_signals):
        return {"planes": [1, *sides], "channels_last": False}
    if len(sides) > 3 - are_signals:
        kinds = "signals" if are_signals else "images"
        raise DBNError(f"Rows of shape {tuple(shape)} have too many axes to be {kinds}.")
    is_last = sides[-1] < sides[0] or sides[0] == sides[-1] <= _MOST_COLOURS
    return {"planes": [sides[-1], *sides[:-1]] if is_last else sides, "channels_last": is_last}


def are_inked(inputs: Any) -> bool:
    """Whether many values are black or white, as in handwriting, and unlike a photograph or a signal."""
    values = sample_rows(inputs, max(20, 2**20 // int(np.prod(inputs.shape[1:]))), 2)
    values = values[~np.isnan(values)].astype(np.float32)
    if not values.size or values.min() < 0:
        return False
    return bool(((values <= 0.02 * values.max()) | (values >= 0.98 * values.max())).mean() >= _INKED_SHARE)
