"""Direct links between items: a fully visible Gaussian model, known as EASE (Steck 2019).

With X the (users, items) matrix of training values and P = (XᵀX + penalty · I)⁻¹, a user's row x gives

    score[j] = -(x P)[j] / P[j, j]

for each item j that x lacks. This is the ridge regression of that item on all others. The links follow from
the training ratings and the penalty, so a model file holds none of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy import sparse
from torch import Tensor

from dbn.couplings.sparse import Matrix

MAX_SIDE = 5000
_CHUNK_VALUES = 2**21
# Nats for one unit of score, at which the links and the hidden units have about the same say.
_NATS = 10.0


@dataclass(frozen=True)
class Links:
    penalty: float
    share: float
    """Of a log-score. The hidden units have the rest."""
    max_side: int = MAX_SIDE
    """If there are more users than this and more items, only this many of the most rated items are linked."""


def blended(hidden: Tensor, linked: Tensor, share: float) -> Tensor:
    return (1 - share) * hidden + share * _NATS * linked


def level_values(scores: Tensor) -> Tensor:
    """From 0 for the worst ratings to 2 for the best. A mean rating is 1, and so is implicit feedback."""
    return 2 * torch.sigmoid(1.5 * scores)


class Regression:
    """Solves for the links on the smaller side of X. `values` has the entry of X for each level."""

    def __init__(self, history: Matrix, items: int, values: Tensor, max_side: int = MAX_SIDE) -> None:
        self.history, self.items, self.values = history, items, values
        self.is_dual = len(history) <= min(items, max_side)
        counts = history.columns.bincount(minlength=items)
        self.linked = counts.argsort(descending=True, stable=True)[:max_side]
        parts = values.double()[history.levels], history.columns, history.starts
        table = sparse.csr_array(tuple(part.cpu().numpy() for part in parts), shape=(len(history), items))
        side = table if self.is_dual else table[:, self.linked.cpu().numpy()].T
        self.gram = torch.from_numpy((side @ side.T).astype("float32").toarray()).to(values.device)

    def solved(self, penalty: float) -> Callable[[Matrix], Tensor]:
        """Gives the (users, items) scores of rows of ratings. Those of a row's own items mean nothing."""
        inverse = self.gram.clone()
        inverse.diagonal().add_(penalty)
        inverse = torch.linalg.cholesky(inverse)
        # It is symmetric, and rows are summed fastest where each lies in one piece.
        inverse = torch.cholesky_inverse(inverse).T.contiguous()
        return self._through_users(inverse) if self.is_dual else self._through_items(inverse)

    def _through_items(self, inverse: Tensor) -> Callable[[Matrix], Tensor]:
        linked, values = self.linked, self.values
        weight = inverse.div_(-inverse.diagonal())
        places = linked.new_full((self.items,), -1)
        places[linked] = torch.arange(len(linked), device=linked.device)

        def scores(taken: Matrix) -> Tensor:
            own = Matrix(taken.starts, places[taken.columns], taken.levels).where(places[taken.columns] >= 0)
            totals = own.times(weight, values[own.levels])
            return totals.new_zeros(len(taken), len(places)).index_copy_(1, linked, totals)

        return scores

    def _through_users(self, inverse: Tensor) -> Callable[[Matrix], Tensor]:
        """By Woodbury's identity, penalty · P = I - Xᵀ inverse X."""
        history, values, by_item = self.history, self.values, self.history.transposed(self.items)
        diagonal = values.new_ones(self.items)
        for items in torch.arange(self.items, device=values.device).split(_CHUNK_VALUES // len(history)):
            part = by_item.take(items)
            products = part.times(inverse, values[part.levels])[part.rows, part.columns]
            diagonal.index_add_(0, items[part.rows], products * values[part.levels], alpha=-1)

        def scores(taken: Matrix) -> Tensor:
            rows = values.new_zeros(len(diagonal), len(taken))
            rows[taken.columns, taken.rows] = values[taken.levels]
            neighbours = inverse @ history.times(rows, values[history.levels])
            return by_item.times(neighbours, values[by_item.levels]).T / diagonal

        return scores
