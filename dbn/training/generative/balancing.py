"""Makes the top of a convolutional model draw each kind of image as often as the data has it.

Above filters, kinds of image share almost no features, so no chain passes from one to another in training,
and nothing weighs them against each other. Fresh samples do, and the visible biases then take Newton steps
towards the data's means, along its main directions.
"""

import math

import torch

from dbn.data.batches import Batch
from dbn.models import RBM
from dbn.training.session import Session

BALANCED_ROWS = 2000
_DIRECTIONS, _CHAINS, _MOST_ROUNDS = 12, 300, 40


@torch.no_grad()
def balance(top: RBM, data: Batch, session: Session) -> None:
    """`data` holds features of the layer below. Label units keep their biases, and so their predictions."""
    mean, generator = data.mean(data.values), session.shared_generator("balance", device=session.device)
    _, sizes, directions = torch.linalg.svd(data.values - mean, full_matrices=False)
    deviations = (sizes[:_DIRECTIONS] / math.sqrt(len(data.values))).clamp(min=1)
    whitening, bias = directions[:_DIRECTIONS] / deviations[:, None], top.visible_bias[: len(mean)]
    gain, before, best = 1.0, None, (math.inf, bias.clone())
    for _ in range(_MOST_ROUNDS):
        miss = whitening @ (mean - top.sample(_CHAINS, generator=generator)[:, : len(mean)].mean(0))
        best = min(best, (error := float(miss.square().mean()), bias.clone()), key=lambda pair: pair[0])
        if error < 1.5 / _CHAINS:
            break
        if before is not None:
            gain *= 1.3 if miss @ before > 0 else 0.6
        bias += gain * (before := miss) @ whitening
    bias.copy_(best[1])
