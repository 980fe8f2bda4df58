"""Units that each take one of a few ordered scores, such as the stars of a rating."""

import torch
from torch import Generator, Tensor

from dbn.randomness import uniform_like
from dbn.units.base import Units


class Ordinal(Units):
    """Fields may have any shape. `level_bias` says how common each of the rising `scores` is."""

    name = "ordinal"

    def __init__(self, scores: Tensor, level_bias: Tensor) -> None:
        super().__init__(1)
        self.scores, self.level_bias = scores, level_bias

    def _logits(self, field: Tensor) -> Tensor:
        return self.level_bias + field[..., None] * self.scores

    def levels(self, values: Tensor) -> Tensor:
        return torch.searchsorted(self.scores, values)

    def energy(self, values: Tensor) -> Tensor:
        return -self.level_bias[self.levels(values)]

    def log_normalizer(self, field: Tensor) -> Tensor:
        return self._logits(field).logsumexp(-1)

    def mean(self, field: Tensor) -> Tensor:
        return self._logits(field).softmax(-1) @ self.scores

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        below = self._logits(field).softmax(-1).cumsum(-1)[..., :-1]
        return self.scores[(below < uniform_like(field, generator)[..., None]).sum(-1)]
