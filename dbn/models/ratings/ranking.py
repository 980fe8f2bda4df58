"""Scores every item for a user, by the hidden units and by the links between items.

The hidden units give the choice model's odds, times the ratings RBM's chance of a good rating.
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from dbn.couplings.sparse import Matrix
from dbn.models.ratings.links import Regression, blended, level_values
from dbn.models.ratings.rbm import USER_PRIOR, WEIGHT_PENALTY, Cases, gain_of
from dbn.models.ratings.system import System


class Ranker:
    """Gives (users, items) log-scores. Make it after the ratings RBM is trained: it keeps the item side.

    In either direction, the RBM's pull towards high ratings is a baseline plus a product of two vectors:
    a row's hidden means and a column's weights.
    """

    @torch.no_grad()
    def __init__(self, system: System) -> None:
        self.system = system
        if (links := system.links) and links.share:
            values = level_values(system.scale.scores).to(system.device)
            regression = Regression(system.history, system.item_count, values, links.max_side)
            self.linked_scores = regression.solved(links.penalty)
        if (rbm := system.rbm) is not None:
            self.user_bias, self.item_bias = system.oriented(rbm.row_bias, rbm.column_bias)
            self.item_vectors: Tensor = rbm.weight
            if system.by == "item":
                items = torch.arange(system.item_count, device=system.device)
                self.item_vectors = rbm.gained_hidden(rbm.cases(system.rbm_input, items))

    @torch.no_grad()
    def known(self, users: Tensor) -> Tensor:
        taken = self.system.history.take(users)
        return self._with_links(self._known(users, taken), taken)

    @torch.no_grad()
    def new(self, taken: Matrix) -> Tensor:
        """`taken` is one row, of a user who is not in the training data."""
        return self._with_links(self._new(taken), taken)

    def _with_links(self, hidden: Tensor, taken: Matrix) -> Tensor:
        links = self.system.links
        return blended(hidden, self.linked_scores(taken), links.share) if links and links.share else hidden

    def _known(self, users: Tensor, taken: Matrix) -> Tensor:
        system, rbm = self.system, self.system.rbm
        logits = system.choices(taken)
        if rbm is None:
            return logits
        vectors = (
            rbm.weight[users] if system.by == "item" else rbm.gained_hidden(rbm.cases(system.history, users))
        )
        return logits + self._log_liking(vectors, self.user_bias[users])

    def _new(self, taken: Matrix) -> Tensor:
        system, rbm = self.system, self.system.rbm
        logits = system.choices(taken)
        if rbm is None:
            return logits
        scores, item_bias = rbm.scores[taken.levels], self.item_bias[taken.columns]
        bias = (scores - item_bias).sum() / (taken.sizes + USER_PRIOR)
        if system.by == "user":
            vectors = rbm.gained_hidden(Cases(taken, item_bias + bias, gain_of(taken.sizes)))
        else:
            # The user has no weights yet. Under normal noise, training would give this ridge regression.
            rated, slope = self.item_vectors[taken.columns], rbm.slope.abs()
            gram = rated.T @ rated + WEIGHT_PENALTY * slope * torch.eye(rated.shape[1]).to(rated)
            vectors = torch.linalg.solve(gram, slope * (scores - item_bias - bias) @ rated)[None]
        return logits + self._log_liking(vectors, bias)

    def _log_liking(self, vectors: Tensor, bias: Tensor) -> Tensor:
        assert self.system.rbm is not None
        pull = self.system.rbm.slope * (bias[:, None] + self.item_bias) + vectors @ self.item_vectors.T
        return logsigmoid(pull)
