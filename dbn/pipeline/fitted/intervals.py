"""Prediction intervals of new rows, in the targets' own units."""

from typing import Any

import numpy as np
from torch import Tensor

from dbn.data import Rows
from dbn.errors import DBNError
from dbn.models.intervals import noise_clues
from dbn.pipeline.fitted.parts import Parts


def predictions_and_bounds(fitted: Parts, rows: Rows, coverage: Any) -> tuple[np.ndarray, np.ndarray]:
    """(rows, targets) predictions, and (rows, targets, 2) lower and upper bounds."""
    model, network, intervals, target = fitted.model, fitted.network, fitted.intervals, fitted.target
    if not fitted.can_predict or target is None:
        raise DBNError("This run cannot predict, so it has no intervals. Train with a target and finetune.")
    if target.classes is not None:
        raise DBNError("This model predicts classes, which have no intervals. Use their probabilities.")
    if network is None or intervals is None:
        raise DBNError(
            "This model has no intervals: an earlier release stored it, or finetune.intervals was false. "
            "Train it again."
        )
    multiples, outputs = intervals.multiples(coverage), fitted.outputs(rows)

    def reach(chunk: Tensor) -> Tensor:
        filled = model.fill(chunk)
        return multiples * intervals.noise(noise_clues(filled, chunk.isnan(), network.predict(model, chunk)))

    half = fitted.over(rows, reach)
    return target.decode(outputs), np.stack([target.decode(outputs + side * half) for side in (-1, 1)], -1)
