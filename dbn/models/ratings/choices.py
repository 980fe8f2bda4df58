"""Which items a user takes and likes.

The ratings RBM says how an item would be rated, given that it is rated at all, and so favours obscure items.
This model has the shape of an RBM with one softmax over all items, and answers by one mean-field pass:

    h = tanh(hidden_bias + Σ_j level_weight[k_j] · weight[j] / √(n + 1))
    p(item) ∝ exp(item_bias[item] + weight[item] · h)
"""

import torch
from torch import Tensor, nn

from dbn.couplings.sparse import Matrix


class ChoiceModel(nn.Module):
    def __init__(self, items: int, hidden: int, levels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(items, hidden))
        self.item_bias = nn.Parameter(torch.zeros(items))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.level_weight = nn.Parameter(torch.ones(levels))

    def logits(self, taken: Matrix, weight: Tensor, item_bias: Tensor) -> Tensor:
        """(users, items) for the items whose parameters are given, which `taken` must index."""
        total = taken.times(weight, self.level_weight[taken.levels])
        hidden = torch.tanh(self.hidden_bias + total * (taken.sizes[:, None] + 1).to(total).rsqrt())
        return torch.addmm(item_bias, hidden, weight.T)

    def forward(self, taken: Matrix) -> Tensor:
        return self.logits(taken, self.weight, self.item_bias)
