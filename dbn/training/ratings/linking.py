"""Chooses the penalty of the links between items, and their share in a score, on validation ratings."""

from itertools import product

import torch
from torch import Tensor

from dbn.couplings.sparse import Matrix
from dbn.inference.ratings import chunks, list_figures, wanted_items
from dbn.models.ratings.links import Links, Regression, blended, level_values
from dbn.models.ratings.ranking import Ranker
from dbn.models.ratings.system import Coded, System

# The first of each is the default. A penalty is a multiple of the norm of the training values.
_PENALTIES = (1, 4, 1 / 4, 1 / 16, 1 / 64)
# The last share leaves the hidden units only the ties to break.
_SHARES = (0.5, 0.0, 0.2, 0.35, 0.65, 0.8, 0.95, 0.999)
_FEWEST_USERS, _MOST_USERS = 30, 2000
# Lists longer than those that are shown hold more hits, and so give a steadier figure.
_K = 20


def choose_links(system: System, valid: Coded | None) -> Links:
    """`system` has trained hidden units, and no links yet."""
    values = level_values(system.scale.scores).to(system.device)
    norm = values[system.history.levels].double().norm().item()
    penalties = [norm * factor for factor in _PENALTIES]
    candidates = [Links(*pair) for pair in product(penalties, _SHARES)]
    if valid is None or len((judged := wanted_items(system, valid, _MOST_USERS))[0]) < _FEWEST_USERS:
        return candidates[0]
    regression = Regression(system.history, system.item_count, values)
    ndcg = torch.cat([_ndcg_by_share(system, regression, penalty, *judged) for penalty in penalties])
    # Of so many candidates one wins by luck, so each must beat the default by its standard error.
    gains = ndcg - ndcg[0]
    return candidates[int((gains.mean(1) - gains.std(1) / gains.shape[1] ** 0.5).argmax())]


def _ndcg_by_share(
    system: System, regression: Regression, penalty: float, users: Tensor, wanted: Matrix
) -> Tensor:
    """(shares, users)"""
    ranker, linked_scores, parts = Ranker(system), regression.solved(penalty), []
    for chunk, taken, targets in chunks(system, users, wanted):
        scores = ranker.known(chunk), linked_scores(taken)
        parts.append(torch.stack([list_figures(blended(*scores, s), taken, targets, _K)[1] for s in _SHARES]))
    return torch.cat(parts, 1)
