"""The conditional ratings RBM of Salakhutdinov, Mnih and Hinton (2007), with ordinal weights.

A case is one row of the ratings matrix. It has a softmax for each column j that it holds, and no unit for
the others. With hidden units h of ±1, the standardised rating z_j at level k_j, and the bias baseline m_j:

    -E = Σ_j (level_bias[k_j] + slope · z_j · m_j)
         + h · (hidden_bias + gain · Σ_j ((z_j - m_j) · weight[j] + presence[j]))

The gain falls as the root of the row's length, so that long rows do not saturate the hidden units.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dbn.couplings.sparse import Matrix, Sparse
from dbn.models.bipartite import Bipartite
from dbn.units.ordinal import Ordinal
from dbn.units.spin import Spin

WEIGHT_PENALTY, PRESENCE_PENALTY = 15.0, 45.0
# Each bias is shrunk as if it had this many more ratings at the mean.
USER_PRIOR, ITEM_PRIOR = 5.0, 4.0
_GAIN_OFFSET, _GAIN_SCALE = 20, 70
_CHUNK_VALUES = 2**21


def gain_of(sizes: Tensor) -> Tensor:
    return (_GAIN_SCALE / (sizes.float() + _GAIN_OFFSET)).sqrt()


@dataclass(frozen=True)
class Cases:
    """Rows of ratings with what their energy takes as given."""

    matrix: Matrix
    baseline: Tensor
    """(entries,)"""
    gain: Tensor
    """(rows,)"""


class RatingsRBM(nn.Module):
    scores: Tensor
    row_bias: Tensor
    column_bias: Tensor

    def __init__(self, shape: tuple[int, int], hidden: int, scores: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(shape[1], hidden))
        self.presence = nn.Parameter(torch.zeros(shape[1], hidden))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.level_bias = nn.Parameter(torch.zeros(len(scores)))
        self.slope = nn.Parameter(torch.ones(1))
        self.register_buffer("scores", scores.clone())
        self.register_buffer("row_bias", torch.zeros(shape[0]))
        self.register_buffer("column_bias", torch.zeros(shape[1]))

    def baseline(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self.row_bias[rows] + self.column_bias[columns]

    def cases(self, ratings: Matrix, rows: Tensor) -> Cases:
        matrix = ratings.take(rows)
        return Cases(matrix, self.baseline(rows[matrix.rows], matrix.columns), gain_of(matrix.sizes))

    def given(self, cases: Cases) -> Bipartite:
        """An ordinary RBM over the ratings of these cases, with a bias for each rating and for each case."""
        coupling = Sparse(self.weight, cases.matrix, cases.gain)
        hidden_bias = coupling.on(self.presence).up(torch.ones_like(cases.baseline), self.hidden_bias)
        biases = self.slope * cases.baseline, coupling.up(-cases.baseline, hidden_bias)
        return Bipartite(
            Ordinal(self.scores, self.level_bias), Spin(len(self.hidden_bias)), coupling, *biases
        )

    def gained_hidden(self, cases: Cases) -> Tensor:
        return self.given(cases).hidden_mean(self.scores[cases.matrix.levels]) * cases.gain[:, None]

    @torch.no_grad()
    def expected(self, ratings: Matrix, rows: Tensor, columns: Tensor) -> Tensor:
        """The standardised rating of each pair, by one mean-field pass from its row of `ratings`."""
        needed, places = rows.unique(return_inverse=True)
        hidden = self.gained_hidden(self.cases(ratings, needed))
        size = _CHUNK_VALUES // max(hidden.shape[1], len(self.scores))
        units, expected = Ordinal(self.scores, self.level_bias), []
        for place, column in zip(places.split(size), columns.split(size), strict=True):
            pull = (self.weight.index_select(0, column) * hidden[place]).sum(1)
            expected.append(units.mean(self.slope * self.baseline(needed[place], column) + pull))
        return torch.cat(expected)
