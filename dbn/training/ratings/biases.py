"""The bias baseline: a rating is the mean, plus a user's bias, plus an item's."""

from torch import Tensor

from dbn.models.ratings.rbm import ITEM_PRIOR, USER_PRIOR

_SWEEPS = 30


def fit_biases(users: Tensor, items: Tensor, scores: Tensor, shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Ridge regression of standardised ratings on the user and the item, by alternating least squares."""
    user_counts = users.bincount(minlength=shape[0]).to(scores) + USER_PRIOR
    item_counts = items.bincount(minlength=shape[1]).to(scores) + ITEM_PRIOR
    user_bias = scores.new_zeros(shape[0])
    for _ in range(_SWEEPS):
        item_bias = scores.new_zeros(shape[1]).index_add_(0, items, scores - user_bias[users]) / item_counts
        user_bias = scores.new_zeros(shape[0]).index_add_(0, users, scores - item_bias[items]) / user_counts
    return user_bias, item_bias
