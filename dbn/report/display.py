"""Encoded rows as a report shows them: images as tiles, and all else as tables."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from dbn.data import Encoder
from dbn.data.dataset import default_names
from dbn.report import pictures


def as_table(rows: Any) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=default_names(rows.shape[1])) if isinstance(rows, np.ndarray) else rows


class Display:
    """`typical` rows set the values that are drawn black and white."""

    def __init__(self, encoder: Encoder, typical: Tensor) -> None:
        self.encoder, self.shape = encoder, encoder.image_shape or ()
        self.is_image = bool(self.shape)
        self.limits = pictures.limits_of(encoder.decode(typical)) if self.is_image else (0.0, 1.0)

    def table(self, encoded: Tensor) -> pd.DataFrame:
        return as_table(self.encoder.decode(encoded))

    def tiles(self, encoded: Tensor) -> np.ndarray:
        return pictures.image_tiles(self.encoder.decode(encoded), self.shape, self.limits)

    def signed(self, values: Tensor) -> np.ndarray:
        return pictures.signed_tiles(
            values.detach().cpu().numpy(), getattr(self.encoder, "planes", self.shape)
        )

    @property
    def signs(self) -> str:
        """How to read `signed` tiles."""
        if pictures.has_color(self.shape):
            return "Mid-grey is zero, and a channel is brighter where it is positive."
        return "Red is positive and blue negative."
