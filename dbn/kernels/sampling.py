"""Draws, Gibbs chains and annealing, on whichever path suits the tensors."""

from torch import Generator, Tensor

from dbn.kernels import reference
from dbn.kernels.link import Link
from dbn.kernels.reference import Groups


def bernoulli(field: Tensor, generator: Generator | None) -> Tensor:
    return reference.bernoulli(field, generator)


def gibbs(
    link: Link,
    lower_bias: Tensor,
    upper_bias: Tensor,
    upper: Tensor,
    steps: int,
    generator: Generator | None,
    *,
    groups: Groups = (),
) -> tuple[Tensor, Tensor, Tensor]:
    return reference.gibbs(link.weight, lower_bias, upper_bias, upper, steps, generator, groups)


def anneal(
    link: Link,
    lower_bias: Tensor,
    upper_bias: Tensor,
    base_bias: Tensor,
    lower: Tensor,
    betas: Tensor,
    generator: Generator | None,
    *,
    groups: Groups = (),
) -> tuple[Tensor, Tensor]:
    return reference.anneal(link.weight, lower_bias, upper_bias, base_bias, lower, betas, generator, groups)
