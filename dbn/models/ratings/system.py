"""The models of a ratings run with the ratings that they take as input. Users and items are numbers here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dbn.couplings.sparse import Matrix
from dbn.models.ratings.choices import ChoiceModel
from dbn.models.ratings.links import Links
from dbn.models.ratings.rbm import RatingsRBM
from dbn.models.ratings.scale import Scale


@dataclass(frozen=True)
class Coded:
    """Pairs and their ratings. An unknown user or item is -1."""

    users: Tensor
    items: Tensor
    ratings: np.ndarray

    def __len__(self) -> int:
        return len(self.users)

    @property
    def is_known(self) -> Tensor:
        return (self.users >= 0) & (self.items >= 0)

    def where(self, kept: Tensor) -> "Coded":
        return Coded(self.users[kept], self.items[kept], self.ratings[kept.cpu().numpy()])


@dataclass(eq=False)
class System:
    history: Matrix
    """The training ratings by user: all that the models ever take as input."""
    scale: Scale
    by: str
    rbm: RatingsRBM | None
    choices: ChoiceModel
    links: Links | None = None
    """None until the hidden units are trained, and in model files from before there were links."""

    @classmethod
    def untrained(cls, history: Matrix, items: int, scale: Scale, by: str, hidden: int) -> "System":
        shape = (len(history), items) if by == "user" else (items, len(history))
        rbm = RatingsRBM(shape, hidden, scale.scores).float() if len(scale.levels) > 1 else None
        return cls(history, scale, by, rbm, ChoiceModel(items, hidden, len(scale.levels)).float())

    def to(self, device: torch.device) -> "System":
        return System(
            self.history.to(device),
            self.scale,
            self.by,
            self.rbm and self.rbm.to(device),
            self.choices.to(device),
            self.links,
        )

    @property
    def device(self) -> torch.device:
        return self.history.starts.device

    @property
    def item_count(self) -> int:
        return len(self.choices.weight)

    @cached_property
    def rbm_input(self) -> Matrix:
        return self.history if self.by == "user" else self.history.transposed(self.item_count)

    @cached_property
    def is_liked(self) -> Tensor:
        """Whether each level counts as liked."""
        return (self.scale.scores >= 0).to(self.device)

    @cached_property
    def popularity(self) -> Tensor:
        """How many users liked each item."""
        liked = self.history.columns[self.is_liked[self.history.levels]]
        return liked.bincount(minlength=self.item_count).float()

    def oriented(self, of_users: Tensor, of_items: Tensor) -> tuple[Tensor, Tensor]:
        """The RBM's rows, then its columns."""
        return (of_users, of_items) if self.by == "user" else (of_items, of_users)

    def predict(self, pairs: Coded, *, biases_only: bool = False) -> np.ndarray:
        """A pair with an unknown side gets the mean plus the bias of its known side."""
        assert self.rbm is not None
        rows, columns = self.oriented(pairs.users, pairs.items)
        scores = self.rbm.row_bias[rows] * (rows >= 0) + self.rbm.column_bias[columns] * (columns >= 0)
        if not biases_only and (known := pairs.is_known).any():
            scores[known] = self.rbm.expected(self.rbm_input, rows[known], columns[known])
        return self.scale.ratings(scores)
