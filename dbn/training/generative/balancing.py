"""Makes the top of a convolutional model draw each kind of image as often as the data has it.

Above filters, kinds of image share almost no features, so no chain passes from one to another in training,
and nothing weighs them against each other. So the data is clustered, fresh samples are counted by cluster,
and the visible biases move until the shares agree.
"""

import math
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize, one_hot

from dbn.data.batches import Batch
from dbn.models import RBM
from dbn.training.session import Session

BALANCED_ROWS = 2000
_CLUSTERS, _CLUSTER_ROUNDS = 12, 15
_CHAINS, _MOST_ROUNDS, _PATIENCE = 400, 30, 8


def _view(centred: Tensor, below: dict[str, Any]) -> Tensor:
    """Directions to cluster by. What an image shows counts as much as where it shows it."""
    totals = [centred.unflatten(1, (below["filters"], -1)).sum(2)] if below else []
    return torch.cat([normalize(part) for part in (centred, *totals)], 1)


def _members(view: Tensor, centres: Tensor) -> Tensor:
    return one_hot((view @ centres.T).argmax(1), len(centres)).to(view)


def _centres(view: Tensor, generator: Generator) -> Tensor:
    centres = view[torch.randperm(len(view), generator=generator, device=view.device)[: 4 * _CLUSTERS]]
    for count in range(len(centres), min(_CLUSTERS, len(centres)) - _CLUSTER_ROUNDS, -1):
        centres = normalize(_members(view, centres).T @ view)
        if count > _CLUSTERS:
            # Starting with too many and dropping near twins leaves a centre in every rare kind.
            twin = int((centres @ centres.T).tril(-1).amax(1).argmax())
            centres = torch.cat([centres[:twin], centres[twin + 1 :]])
    return centres


@torch.no_grad()
def balance(top: RBM, data: Batch, below: dict[str, Any], session: Session) -> None:
    """`data` holds features of the layer with the geometry `below`."""
    mean, generator = data.mean(data.values), session.shared_generator("balance", device=session.device)
    centres = _centres(view := _view(centred := data.values - mean, below), generator)
    shares, gram = data.mean(members := _members(view, centres)), centred @ centred.T
    # Each raises the log odds of one cluster by about 1, and leaves the others.
    ridge = (gram.trace() / 100 + 1e-6) * torch.eye(len(gram)).to(gram)
    directions = torch.linalg.solve(gram + ridge, members - shares).T @ centred
    bias, gains, before = top.visible_bias, torch.ones_like(shares), torch.zeros_like(shares)
    least_error, best_bias, best_turn = math.inf, bias.clone(), 0
    for turn in range(_MOST_ROUNDS):
        states = top.sample(_CHAINS, generator=generator)
        drawn = _members(_view(states - mean, below), centres).mean(0)
        if (error := float((shares.sqrt() - drawn.sqrt()).square().sum())) < least_error:
            least_error, best_bias, best_turn = error, bias.clone(), turn
        if turn % 4 == 0:
            misplaced = float((shares - drawn).abs().sum() / 2)
            session.record(
                {"stage": session.stage, "balancing_round": turn + 1, "share_misplaced": misplaced}
            )
        if error < 0.4 * len(shares) / _CHAINS or turn - best_turn >= _PATIENCE:
            break
        miss = ((shares + 0.01) / (drawn + 0.01)).log()
        gains, before = (gains * torch.where(miss * before >= 0, 1.4, 0.5)).clamp(min=1), miss
        bias.add_((gains * miss) @ directions)
    bias.copy_(best_bias)
