"""The plain data that a report is made from. Rows are decoded: images as arrays, all else as tables."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dbn.report.pictures import Limits, Shape, image_tiles

Decoded = Any
"""An array of images, or a DataFrame."""


@dataclass(frozen=True)
class Images:
    shape: Shape
    limits: Limits

    def tiles(self, images: np.ndarray) -> np.ndarray:
        return image_tiles(images, self.shape, self.limits)


@dataclass(frozen=True)
class Samples:
    rows: Decoded
    labels: np.ndarray | None
    """The label that each row was drawn with."""


@dataclass(frozen=True)
class Chain:
    frames: list[np.ndarray]
    sweeps_apart: int


@dataclass(frozen=True)
class Predictions:
    """Class indices, (rows,), or quantities in their own units, (rows, targets)."""

    split: str
    names: list[str]
    """Of the classes, or of the targets."""
    truth: np.ndarray
    predicted: np.ndarray
    from_scratch: np.ndarray | None = None
    """What the same network predicts after training from random weights."""

    @property
    def are_classes(self) -> bool:
        return self.truth.ndim == 1


@dataclass(frozen=True)
class Codes:
    """The codes and squared errors of an autoencoder and of PCA, on the same rows."""

    split: str
    codes: np.ndarray
    error: float
    pca_codes: np.ndarray
    pca_error: float
    pca_rows: int
    """How many training rows PCA was fitted on."""
    colors: np.ndarray | None = None
    """A class index or a quantity for each row; NaN if it has none."""
    classes: list[str] | None = None


@dataclass(frozen=True)
class Unit:
    """A unit of the first hidden layer."""

    weights: np.ndarray
    inputs: list[tuple[str, float]]
    """The inputs that its activity follows, each with the correlation."""
    row_names: list[str]
    """The rows that excite it most."""
    images: np.ndarray | None
    """Those rows, if they are images."""


@dataclass(frozen=True)
class Explanations:
    row_names: list[str]
    rows: Decoded
    active: np.ndarray
    """(rows, top): the units that each row switches on most."""
    activities: np.ndarray
    units: dict[int, Unit]
    """Every unit in `active`."""
    searched: int
    """How many training rows the units were tried on."""


@dataclass(frozen=True)
class Associations:
    """Correlations of chosen inputs: with each other, or for images with every other pixel."""

    names: list[str]
    correlations: np.ndarray
    samples: int
    inputs: int
    """How many there were to choose from."""


@dataclass
class Findings:
    name: str
    model: str
    layers: list[str]
    row_counts: dict[str, int]
    settings: dict[str, Any]
    encodings: pd.DataFrame
    notices: list[str]
    results: dict[str, dict[str, Any]]
    """What each `evaluate` stage found, by its title."""
    history: list[dict[str, Any]]
    warnings: list[str] = field(default_factory=list)
    images: Images | None = None
    samples: Samples | None = None
    chain: Chain | None = None
    data_and_draws: tuple[pd.DataFrame, pd.DataFrame] | None = None
    """Training rows, and samples drawn with no label clamped."""
    filters: np.ndarray | None = None
    reconstructions: dict[str, np.ndarray] = field(default_factory=dict)
    predictions: Predictions | None = None
    could_compare: bool = False
    """Whether a network was fine-tuned from pretrained weights, with no twin to compare it with."""
    codes: Codes | None = None
    diagnostics: dict[str, Any] | None = None
    explanations: Explanations | None = None
    associations: Associations | None = None
