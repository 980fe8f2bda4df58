"""From the splits of raw data to the encoded rows that the stages learn from."""

import math
from functools import reduce

import numpy as np
import torch
from torch import Generator, Tensor

from dbn.data import Dataset, Encoder, Rows, Splits, TargetEncoder
from dbn.data.batches import Examples, TrainingData
from dbn.errors import DBNError
from dbn.randomness import uniform_like
from dbn.units import build_units


def binarized(rows: Rows, encoder: Encoder, noise: Generator | None) -> Rows:
    """Set each Bernoulli unit to whether it exceeds 0.5, or with `noise` a fresh uniform draw."""
    spans = [span for span, block in build_units(encoder.units).blocks if block.name == "bernoulli"]
    if not spans:
        raise DBNError("data.binarize needs values from 0 to 1, but no column has them. Set it to none.")

    def cut(values: Tensor) -> Tensor:
        values = values.clone()
        for span in spans:
            part = values[:, span]
            states = (part > (0.5 if noise is None else uniform_like(part, noise))).to(part.dtype)
            part.copy_(states.masked_fill_(part.isnan(), math.nan) if rows.has_gaps else states)
        return values

    return rows.map(cut, rows.width, has_gaps=rows.has_gaps, is_random=noise is not None)


def encoded_rows(dataset: Dataset, encoder: Encoder, binarize: str, device: torch.device) -> Rows:
    """Deterministic rows: `binarize: sample` leaves them grey."""
    rows = encoder.encode(dataset.inputs).to(device)
    return binarized(rows, encoder, None) if binarize == "threshold" else rows


def training_data(
    splits: Splits, encoder: Encoder, target: TargetEncoder | None, binarize: str, device: torch.device
) -> TrainingData:
    def examples(*datasets: Dataset | None) -> Examples:
        parts = [dataset for dataset in datasets if dataset is not None]
        rows = reduce(Rows.followed_by, (encoded_rows(part, encoder, binarize, device) for part in parts))
        targets = weights = None
        if target is not None:
            targets = torch.cat([_targets(part, target) for part in parts]).to(device, torch.float32)
        if any(part.weights is not None for part in parts):
            given = [np.ones(len(part)) if part.weights is None else part.weights for part in parts]
            weights = torch.tensor(np.concatenate(given), dtype=torch.float32).to(device)
        return Examples(rows, targets, weights)

    valid = examples(splits.valid) if splits.valid else None
    return TrainingData(examples(splits.train, splits.unlabeled), valid)


def _targets(dataset: Dataset, target: TargetEncoder) -> Tensor:
    if dataset.targets is None:
        return torch.full((len(dataset), target.size), math.nan)
    return target.encode(dataset.targets)
