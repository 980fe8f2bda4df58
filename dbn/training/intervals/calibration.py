"""Gathers a network's errors on rows that it did not learn from, and makes intervals of them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dbn.data.batches import Examples, TrainingData
from dbn.models import Generative
from dbn.models.intervals import Intervals, noise_clues
from dbn.models.network import Network
from dbn.training.intervals.noise import fit_intervals
from dbn.training.intervals.twins import Recording, trained_twins
from dbn.training.networks.supervised import ROWS_TO_SELECT_ON
from dbn.training.session import Session

_WANTED_ROWS, _MOST_ROWS = 1000, 5000
"""With 1,000 held-out rows, the true coverage of a 90% interval has a deviation of one point."""
_FOLDS = 5
_MOST_COLUMNS = 100
_MOST_UNLIKE = 1.5
"""Twins whose errors differ from the network's by more than this factor also err on other rows."""


class _Errors(NamedTuple):
    clues: Tensor
    sizes: Tensor
    weights: Tensor

    @property
    def mean(self) -> Tensor:
        return self.weights @ self.sizes / self.weights.sum()


def _folds(rows: int, wanted: int, in_order: bool, session: Session) -> Tensor:
    """(folds, size) positions: as many folds as it takes to hold out `wanted` rows, the last rows first."""
    size = min(max(rows // _FOLDS, 1), _WANTED_ROWS)
    count = min(math.ceil(wanted / size), rows // size)
    order = (
        torch.arange(rows) if in_order else torch.randperm(rows, generator=session.shared_generator("folds"))
    )
    return order[-count * size :].view(count, size)


def _usable_clues(network: Network) -> Tensor:
    """Of a wide row, only the values that the network heeds most."""
    first, others = network.linears[0].weight, network.linears[-1].out_features + 1
    if network.geometries:  # Filters heed every place alike.
        return torch.arange(others)
    heeded = first[:, : network.n_inputs].norm(dim=0).cpu().argsort(descending=True, stable=True)
    return torch.cat([torch.arange(others), others + heeded[:_MOST_COLUMNS]])


@torch.no_grad()
def calibrate(
    generative: Generative,
    network: Network,
    data: TrainingData,
    recording: Recording | None,
    session: Session,
    in_order: bool,
) -> Intervals:
    """Intervals from the validation rows and, if those are few, from twins that repeat the `recording`.

    With `in_order` a fold is a stretch of neighbouring rows, as it must be for windows that overlap.
    """
    data, device = data.map(Examples.labelled), generative.reference.device
    valid, parts = data.valid, []

    def tried(examples: Examples, chosen: Tensor, predictor: nn.Module) -> _Errors:
        batch = examples.take(chosen)
        assert batch.target is not None
        inputs = network.inputs(generative, batch.values)
        predictions = predictor(inputs)
        clues = noise_clues(inputs[:, : network.n_inputs], batch.values.isnan(), predictions)
        weights = torch.ones(len(chosen)) if examples.weights is None else examples.weights.cpu()[chosen]
        return _Errors(clues.cpu(), (batch.target - predictions).abs().cpu(), weights)

    if valid:
        parts.append(tried(valid, valid.inputs.subsample(_MOST_ROWS), network))
    wanted = _WANTED_ROWS - len(valid or ())
    if recording and wanted > 0 and len(data.train) > 1:
        folds = _folds(len(data.train), wanted, in_order, session)
        twins = trained_twins(recording, folds, session)
        parts.append(tried(data.train, folds.flatten(), twins))
        if valid and len(valid) >= ROWS_TO_SELECT_ON:
            # Twins have fewer rows and updates. The rows that none has learned show what that costs them.
            theirs = tried(valid, torch.arange(len(valid)).repeat(len(folds)), twins)
            parts[1].sizes.mul_(ratio := parts[0].mean / theirs.mean)
            if not (ratio.log().abs() < math.log(_MOST_UNLIKE)).all():
                parts.pop()
    if sum(len(part.sizes) for part in parts) < 2:
        return Intervals(network.linears[-1].out_features).to(device)
    clues, sizes, weights = map(torch.cat, zip(*parts, strict=True))
    return fit_intervals(clues, _usable_clues(network), sizes, weights).to(device)
