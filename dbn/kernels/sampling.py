"""Draws, Gibbs chains and annealing, on whichever path suits the tensors."""

from types import ModuleType

from torch import Generator, Tensor

from dbn.errors import DBNError
from dbn.kernels import graphs, reference
from dbn.kernels.link import Link
from dbn.kernels.reference import Groups
from dbn.kernels.selection import MOST_UNITS, bias_fits, can_compile, compiled


def bernoulli(field: Tensor, generator: Generator | None) -> Tensor:
    """Draw 1 with probability sigmoid(field), else 0, in the field's dtype."""
    return (compiled() if can_compile(field) else reference).bernoulli(field, generator)


def check_groups(groups: Groups, units: int) -> None:
    for start, size in groups:
        if not 0 <= start < start + size <= units:
            raise DBNError(f"A group of {size} units from unit {start} does not fit in a layer of {units}.")


def _torch_path(link: Link, steps: int) -> ModuleType:
    return graphs if steps >= graphs.FEWEST_SWEEPS and graphs.can_capture(link.weight) else reference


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
    """Run sweeps (lower, then upper) from binary upper states.

    Units are Bernoulli, except the one-hot `groups` of lower units, each given as (start, size).
    A bias is (units,) or (rows, units); ±1e30 clamps a unit. Returns the last lower states, the last upper
    states, and the probabilities from which those were drawn.
    """
    if steps < 1:
        raise DBNError(f"Gibbs sampling needs at least one step, not {steps}.")
    (lower_size, upper_size), rows = link.weight.shape, upper.shape[0]
    check_groups(groups, lower_size)
    if (
        can_compile(link.weight, lower_bias, upper_bias, upper)
        and upper.shape == (rows, upper_size)
        and lower_size + upper_size < MOST_UNITS
        and bias_fits(lower_bias, rows, lower_size)
        and bias_fits(upper_bias, rows, upper_size)
    ):
        up, down = link.packed(False), link.packed(True)
        return compiled().gibbs(up, down, lower_bias, upper_bias, upper, steps, generator, groups)
    return _torch_path(link, steps).gibbs(
        link.weight, lower_bias, upper_bias, upper, steps, generator, groups
    )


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
    """Annealed importance sampling from binary lower states, on the kind of RBM that `gibbs` takes.

    At β, v has the log weight ((1 − β) base_bias + β lower_bias) · v + Σ softplus(β (v W + upper_bias)).
    Each step along `betas`, rising or falling, adds the change in that, then sweeps (upper, then lower).
    Returns the last lower states and the float64 sums of the changes.
    """
    (lower_size, upper_size), rows = link.weight.shape, lower.shape[0]
    check_groups(groups, lower_size)
    biases = lower_bias, upper_bias, base_bias
    if (
        can_compile(link.weight, *biases, lower)
        and lower.shape == (rows, lower_size)
        and betas.ndim == 1
        and lower_size + upper_size < MOST_UNITS
        and bias_fits(lower_bias, rows, lower_size)
        and bias_fits(upper_bias, rows, upper_size)
        and bias_fits(base_bias, rows, lower_size)
    ):
        return compiled().anneal(
            link.packed(False), link.packed(True), *biases, lower, betas, generator, groups
        )
    return _torch_path(link, len(betas)).anneal(link.weight, *biases, lower, betas, generator, groups)
