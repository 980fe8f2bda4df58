"""Gathers a network's errors on rows that it did not learn from, and makes intervals of them."""

import math

import torch
from torch import Tensor

from dbn.data.batches import Examples, TrainingData
from dbn.models import Generative
from dbn.models.intervals import Intervals, noise_clues
from dbn.models.network import Network
from dbn.training.intervals.noise import fit_intervals
from dbn.training.intervals.twins import Recording, cross_fitted
from dbn.training.session import Session

_WANTED_ROWS, _MOST_ROWS = 1000, 5000
"""With the first many, the true coverage of a 90% interval has a deviation of one point."""
_FOLDS = 5
_MOST_COLUMNS = 100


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
    data, parts = data.map(Examples.labelled), []

    def add(examples: Examples, chosen: Tensor, predictions: Tensor | None = None) -> None:
        batch = examples.take(chosen)
        assert batch.target is not None
        predictions = network.predict(generative, batch.values) if predictions is None else predictions
        clues = noise_clues(generative.fill(batch.values), batch.values.isnan(), predictions)
        weights = torch.ones(len(chosen)) if examples.weights is None else examples.weights.cpu()[chosen]
        parts.append((clues.cpu(), (batch.target - predictions).cpu(), weights))

    if data.valid:
        add(data.valid, data.valid.inputs.subsample(_MOST_ROWS))
    wanted = _WANTED_ROWS - len(data.valid or ())
    if recording and wanted > 0 and len(data.train) > 1:
        folds = _folds(len(data.train), wanted, in_order, session)
        add(data.train, folds.flatten(), cross_fitted(recording, folds, session))
    clues, errors, weights = map(torch.cat, zip(*parts, strict=True)) if parts else [torch.zeros(0)] * 3
    if len(errors) < 2:
        return Intervals(network.linears[-1].out_features).to(generative.reference.device)
    return fit_intervals(clues, _usable_clues(network), errors, weights).to(generative.reference.device)
