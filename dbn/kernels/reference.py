"""Products and draws in plain torch: any device and dtype, and nothing waits for the host."""

from itertools import pairwise

import torch
from torch import Generator, Tensor

Groups = tuple[tuple[int, int], ...]
"""The (start, size) of each one-hot group among the lower units."""


def product(rows: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    return rows @ matrix if bias is None else torch.addmm(bias, rows, matrix)


def _uniform(like: Tensor, generator: Generator | None) -> Tensor:
    dtype = torch.promote_types(like.dtype, torch.float32)
    return torch.rand(like.shape, generator=generator, dtype=dtype, device=like.device)


def _draw(probability: Tensor, generator: Generator | None) -> Tensor:
    return _uniform(probability, generator).lt_(probability).to(probability.dtype)


def bernoulli(field: Tensor, generator: Generator | None) -> Tensor:
    precise = field.detach().to(torch.promote_types(field.dtype, torch.float32))
    return _draw(precise.sigmoid(), generator).to(field.dtype)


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
def gibbs(
    weight: Tensor,
    lower_bias: Tensor,
    upper_bias: Tensor,
    upper: Tensor,
    steps: int,
    generator: Generator | None,
    groups: Groups,
) -> tuple[Tensor, Tensor, Tensor]:
    for _ in range(steps):
        lower = _draw_lower(product(upper, weight.T, lower_bias), groups, generator)
        upper_mean = product(lower, weight, upper_bias).sigmoid_()
        upper = _draw(upper_mean, generator)
    return lower, upper, upper_mean


def anneal_once(
    weight: Tensor,
    lower_bias: Tensor,
    upper_bias: Tensor,
    base_bias: Tensor,
    lower: Tensor,
    previous: float | Tensor,
    beta: float | Tensor,
    generator: Generator | None,
    groups: Groups,
) -> tuple[Tensor, Tensor]:
    field, bias_gap = product(lower, weight, upper_bias), lower_bias.double() - base_bias.double()
    precise = field.double()
    zero = precise.new_zeros(())
    gain = torch.logaddexp(beta * precise, zero) - torch.logaddexp(previous * precise, zero)
    gain = gain.sum(dim=1) + (beta - previous) * (lower * bias_gap).sum(dim=1)
    upper = bernoulli(beta * field, generator)
    bias = (base_bias + beta * bias_gap).to(lower.dtype)
    return _draw_lower((upper @ weight.T).mul_(beta).add_(bias), groups, generator), gain


@torch.no_grad()
def anneal(
    weight: Tensor,
    lower_bias: Tensor,
    upper_bias: Tensor,
    base_bias: Tensor,
    lower: Tensor,
    betas: Tensor,
    generator: Generator | None,
    groups: Groups,
) -> tuple[Tensor, Tensor]:
    log_weights = torch.zeros(len(lower), dtype=torch.float64, device=lower.device)
    biases = lower_bias, upper_bias, base_bias
    for previous, beta in pairwise(betas.tolist()):
        lower, gain = anneal_once(weight, *biases, lower, previous, beta, generator, groups)
        log_weights += gain
    return lower, log_weights
