"""Draws, Gibbs chains and annealing, on whichever path suits the tensors."""

from torch import Generator, Tensor

from dbn.errors import DBNError
from dbn.kernels import graphs, reference
from dbn.kernels.reference import BinaryRBM, Groups, Sweep
from dbn.kernels.selection import MOST_UNITS, bias_fits, can_compile, compiled
from dbn.kernels.weights import WeightMatrix


def bernoulli(field: Tensor, generator: Generator | None) -> Tensor:
    """Draw 1 with probability sigmoid(field), else 0, in the field's dtype."""
    return (compiled() if can_compile(field) else reference).bernoulli(field, generator)


def draw_sites(field: Tensor, symbols: int, generator: Generator) -> Tensor:
    """Switch on one of each `symbols` neighbouring units, by their softmax."""
    fits = can_compile(field) and symbols <= compiled().MOST_SYMBOLS and not field.shape[-1] % symbols
    return (compiled() if fits else reference).draw_sites(field, symbols, generator)


def check_groups(groups: Groups, units: int) -> None:
    for start, size in groups:
        if not 0 <= start < start + size <= units:
            raise DBNError(f"A group of {size} units from unit {start} does not fit in a layer of {units}.")


def _can_compile(rbm: BinaryRBM, start: Tensor, side: int) -> bool:
    """Whether compiled chains can run from these states of the lower (0) or the upper (1) layer."""
    (lower, upper), rows = rbm.weight.shape, start.shape[0]
    check_groups(rbm.groups, lower)
    return (
        can_compile(rbm.weight, rbm.lower_bias, rbm.upper_bias, start)
        and start.shape == (rows, upper if side else lower)
        and lower + upper < MOST_UNITS
        and bias_fits(rbm.lower_bias, rows, lower)
        and bias_fits(rbm.upper_bias, rows, upper)
    )


def gibbs(
    matrix: WeightMatrix,
    lower_bias: Tensor,
    upper_bias: Tensor,
    upper: Tensor,
    steps: int,
    generator: Generator | None,
    *,
    groups: Groups = (),
) -> Sweep:
    """Run sweeps (lower, then upper) from binary upper states.

    Units are Bernoulli, except the one-hot `groups` of lower units, each given as (start, size).
    A bias is (units,) or (rows, units); ±1e30 clamps a unit. Returns the last lower states, the last upper
    states, and their probabilities. Only those may come from weights that are rounded to 16 bits.
    """
    if steps < 1:
        raise DBNError(f"Gibbs sampling needs at least one step, not {steps}.")
    rbm = BinaryRBM(matrix.weight, lower_bias, upper_bias, groups)
    if _can_compile(rbm, upper, 1):
        return compiled().gibbs((matrix.packed(False), matrix.packed(True)), rbm, upper, steps, generator)
    run = graphs.gibbs if steps >= graphs.FEWEST_SWEEPS and graphs.can_capture(upper) else reference.gibbs
    return run(rbm, upper, steps, generator)


def anneal(
    matrix: WeightMatrix,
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
    rbm = BinaryRBM(matrix.weight, lower_bias, upper_bias, groups)
    fits = _can_compile(rbm, lower, 0) and can_compile(base_bias) and bias_fits(base_bias, *lower.shape)
    if fits and betas.ndim == 1:
        copies = matrix.packed(False), matrix.packed(True)
        return compiled().anneal(copies, rbm, base_bias, lower, betas, generator)
    if len(betas) >= graphs.FEWEST_SWEEPS and graphs.can_capture(lower):
        return graphs.anneal(rbm, base_bias, lower, betas, generator)
    return reference.anneal(rbm, base_bias, lower, betas.tolist(), generator)
