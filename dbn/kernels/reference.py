"""Products and draws in plain torch: any device and dtype, and nothing waits for the host."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

Groups = tuple[tuple[int, int], ...]
"""The (start, size) of each one-hot group among the lower units."""
Sweep = tuple[Tensor, Tensor, Tensor]


class BinaryRBM(NamedTuple):
    """What chains run on. Its units are Bernoulli, except in the groups."""

    weight: Tensor
    lower_bias: Tensor
    upper_bias: Tensor
    groups: Groups


def product(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """Like the compiled product, it keeps the dtype of its factors under autocast."""
    kind = "cuda" if rows.is_cuda else "cpu"
    if torch.is_autocast_enabled(kind) and rows.dtype == matrix.dtype:
        with torch.autocast(kind, enabled=False):
            return product(rows, matrix, bias)
    return rows @ matrix if bias is None else torch.addmm(bias, rows, matrix)


def _uniform(like: Tensor, generator: Generator | None) -> Tensor:
    dtype = torch.promote_types(like.dtype, torch.float32)
    return torch.rand(like.shape, generator=generator, dtype=dtype, device=like.device)


def _draw(probability: Tensor, generator: Generator | None) -> Tensor:
    return _uniform(probability, generator).lt_(probability).to(probability.dtype)


def bernoulli(field: Tensor, generator: Generator | None) -> Tensor:
    precise = field.detach().to(torch.promote_types(field.dtype, torch.float32))
    return _draw(precise.sigmoid(), generator).to(field.dtype)


def draw_sites(field: Tensor, symbols: int, generator: Generator | None) -> Tensor:
    ends = field.detach().unflatten(-1, (-1, symbols)).softmax(-1).cumsum(-1)
    winners = (ends[..., :-1] <= _uniform(ends[..., :1], generator) * ends[..., -1:]).sum(-1, keepdim=True)
    return torch.zeros_like(ends).scatter_(-1, winners, 1).flatten(-2)


def _draw_lower(field: Tensor, groups: Groups, generator: Generator | None) -> Tensor:
    noise = _uniform(field, generator)
    states = (noise < torch.sigmoid(field)).to(field.dtype)
    for start, size in groups:
        group = slice(start, start + size)
        gumbel = -noise[:, group].clamp_min(torch.finfo(noise.dtype).tiny).log().neg().log()
        winner = (torch.log_softmax(field[:, group], dim=1) + gumbel).argmax(dim=1, keepdim=True)
        states[:, group].zero_().scatter_(1, winner, 1.0)
    return states


@torch.no_grad()
def gibbs(rbm: BinaryRBM, upper: Tensor, steps: int, generator: Generator | None) -> Sweep:
    for _ in range(steps):
        lower = _draw_lower(product(upper, rbm.weight.T, rbm.lower_bias), rbm.groups, generator)
        upper_mean = product(lower, rbm.weight, rbm.upper_bias).sigmoid_()
        upper = _draw(upper_mean, generator)
    return lower, upper, upper_mean


@torch.no_grad()
def anneal(
    rbm: BinaryRBM, base_bias: Tensor, lower: Tensor, betas: Iterable[Any], generator: Generator | None
) -> tuple[Tensor, Tensor]:
    """The betas are numbers, or tensors on the device."""
    log_weights = torch.zeros(len(lower), dtype=torch.float64, device=lower.device)
    bias_gap, zero = rbm.lower_bias.double() - base_bias.double(), log_weights.new_zeros(())
    for previous, beta in pairwise(betas):
        field = product(lower, rbm.weight, rbm.upper_bias)
        precise = field.double()
        gain = torch.logaddexp(beta * precise, zero) - torch.logaddexp(previous * precise, zero)
        log_weights += gain.sum(dim=1) + (beta - previous) * (lower * bias_gap).sum(dim=1)
        upper = bernoulli(beta * field, generator)
        bias = (base_bias + beta * bias_gap).to(lower.dtype)
        lower = _draw_lower(product(upper, rbm.weight.T).mul_(beta).add_(bias), rbm.groups, generator)
    return lower, log_weights
