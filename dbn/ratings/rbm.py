"""The conditional ratings RBM of Salakhutdinov, Mnih and Hinton (2007), with ordinal weights.

A case is one row of the ratings matrix. It has a softmax for each column j that it holds, and no unit for
the others. With hidden units h of ±1, the standardised rating z_j at level k_j, and the bias baseline m_j:

    -E = Σ_j (level_bias[k_j] + slope · z_j · m_j)
         + h · (hidden_bias + gain · Σ_j ((z_j - m_j) · weight[j] + presence[j]))

The gain falls as the root of the row's length, so that long rows do not saturate the hidden units.
"""

from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor, nn

from dbn.randomness import uniform_like
from dbn.ratings.matrix import Matrix

WEIGHT_PENALTY, PRESENCE_PENALTY = 15.0, 45.0
_GAIN_OFFSET, _GAIN_SCALE = 20, 70
_CHUNK_VALUES = 2**21


def gain_of(sizes: Tensor) -> Tensor:
    return (_GAIN_SCALE / (sizes + _GAIN_OFFSET)).sqrt()


@dataclass(frozen=True)
class Cases:
    """Rows of ratings with what their energy takes as given."""

    matrix: Matrix
    baseline: Tensor
    """(entries,)"""
    gain: Tensor
    """(rows,)"""

    def with_levels(self, levels: Tensor) -> "Cases":
        return replace(self, matrix=replace(self.matrix, levels=levels))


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

    def residuals(self, cases: Cases) -> Tensor:
        return self.scores[cases.matrix.levels] - cases.baseline

    def hidden_mean(self, cases: Cases) -> Tensor:
        total = cases.matrix.times(self.weight, self.residuals(cases)) + cases.matrix.times(self.presence)
        return torch.tanh(self.hidden_bias + cases.gain[:, None] * total)

    def gained_hidden(self, cases: Cases) -> Tensor:
        return self.hidden_mean(cases) * cases.gain[:, None]

    def level_probabilities(self, columns: Tensor, baseline: Tensor, gained_hidden: Tensor) -> Tensor:
        """(entries, levels), given each entry's hidden state times its row's gain."""
        pull = self.slope * baseline + (self.weight.index_select(0, columns) * gained_hidden).sum(1)
        return (self.level_bias + pull[:, None] * self.scores).softmax(1)

    def gibbs(self, cases: Cases, steps: int, generator: Generator) -> Cases:
        for _ in range(steps):
            mean, matrix = self.hidden_mean(cases), cases.matrix
            hidden = (mean + 1 - 2 * uniform_like(mean, generator)).sign() * cases.gain[:, None]
            chances = self.level_probabilities(
                matrix.columns, cases.baseline, hidden.index_select(0, matrix.rows)
            )
            draws = uniform_like(cases.baseline, generator)[:, None]
            cases = cases.with_levels((chances.cumsum(1)[:, :-1] < draws).sum(1))
        return cases

    @torch.no_grad()
    def expected(self, ratings: Matrix, rows: Tensor, columns: Tensor) -> Tensor:
        """The standardised rating of each pair, by one mean-field pass from its row of `ratings`."""
        needed, places = rows.unique(return_inverse=True)
        hidden = self.gained_hidden(self.cases(ratings, needed))
        size = _CHUNK_VALUES // max(hidden.shape[1], len(self.scores))
        chunks = zip(places.split(size), columns.split(size), strict=True)
        return torch.cat(
            [
                self.level_probabilities(column, self.baseline(needed[place], column), hidden[place])
                @ self.scores
                for place, column in chunks
            ]
        )
