"""Prediction intervals of new rows, in the targets' own units."""

from typing import Any

import numpy as np
import torch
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
    multiples = intervals.multiples(coverage)
    fitted.warn_of_blank(rows)

    def middle_and_reach(chunk: Tensor) -> Tensor:
        inputs = network.inputs(model, chunk)
        outputs = network.outputs(inputs)
        clues = noise_clues(inputs[:, : network.n_inputs], chunk.isnan(), outputs)
        return torch.stack([outputs.double(), multiples * intervals.noise(clues)], 1)

    outputs, half = fitted.over(rows, middle_and_reach).unbind(1)
    return target.decode(outputs), np.stack([target.decode(outputs + side * half) for side in (-1, 1)], -1)
