"""One core's limits, and how near each compiled kernel comes to them."""

import time
from collections.abc import Callable

import numba
import torch
from torch import Tensor

import dbn
from dbn import kernels
from dbn.kernels.compiled.primitives.vector import (
    HAS_WIDE_REGISTERS,
    WIDTH,
    floats_at,
    fma,
    full,
    load,
    total,
)

TILE_BYTES = 200 * 1024
"""About one tile of 784 × 500 weights: too large for the first-level cache, and well inside the second."""


@numba.njit
def multiply_in_registers(rounds: int, factor: float) -> float:
    a, b, c, d, scale = full(1.0), full(2.0), full(3.0), full(4.0), full(factor)
    for _ in range(rounds):
        a, b, c, d = fma(a, scale, scale), fma(b, scale, scale), fma(c, scale, scale), fma(d, scale, scale)
    return total(a + b + c + d)


@numba.njit
def multiply_in_few_registers(rounds: int, factor: float) -> float:
    a, scale = full(1.0), full(factor)
    for _ in range(4 * rounds):
        a = fma(a, scale, scale)
    return total(a)


@numba.njit
def read_repeatedly(address: int, floats: int, rounds: int) -> float:
    source, sums = floats_at(address), full(0.0)
    for _ in range(rounds):
        for start in range(0, floats, WIDTH):
            sums = sums + load(source, start)
    return total(sums)


def best_seconds(run: Callable[[], object], repeats: int) -> float:
    run()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def flop_rate(repeats: int) -> float:
    multiply, rounds = multiply_in_registers if HAS_WIDE_REGISTERS else multiply_in_few_registers, 100_000
    return 2 * 4 * WIDTH * rounds / best_seconds(lambda: multiply(rounds, 0.5), repeats)


def bandwidth(size: int, repeats: int) -> float:
    values, rounds = torch.ones(size // 4), max(1, 10**8 // size)
    return (
        size * rounds / best_seconds(lambda: read_repeatedly(values.data_ptr(), size // 4, rounds), repeats)
    )


def rows_added(rbm: dbn.RBM, start: Tensor, generator: torch.Generator) -> tuple[float, float]:
    """How many visible and hidden units' weights one sweep of all the chains adds up."""
    matrix, biases = kernels.WeightMatrix(rbm.weight), (rbm.visible_bias, rbm.hidden_bias)
    before = kernels.gibbs(
        matrix, *biases, kernels.bernoulli(matrix.up(start, biases[1]), generator), 50, generator
    )
    after = kernels.gibbs(matrix, *biases, before[1], 1, generator)
    visible, hidden = (
        torch.minimum(new.sum(1), (new != old).sum(1)).sum().item()
        for old, new in zip(before[:2], after[:2], strict=True)
    )
    return visible, hidden


@torch.no_grad()
def limits_table(rbm: dbn.RBM, binary: Tensor, repeats: int) -> list[list[str]]:
    generator, (visible, hidden), rows = torch.Generator().manual_seed(0), rbm.weight.shape, len(binary)
    matrix, dense = kernels.WeightMatrix(rbm.weight.clone()), torch.rand(rows, visible, generator=generator)
    means, moments = rbm.hidden_mean(binary), (torch.zeros(visible, hidden), torch.zeros(visible, hidden))
    rule, start = kernels.Rule(True, 1e-6, 0.9, 0.0, 1), rbm.gibbs(binary, steps=50, generator=generator)
    upper = kernels.bernoulli(matrix.up(start, rbm.hidden_bias), generator)
    lower_rows, upper_rows = rows_added(rbm, start, generator)
    arithmetic = "FMA", "GFLOP/s", flop_rate(repeats)
    cache = "L2 reads", "GB/s", bandwidth(TILE_BYTES, repeats)
    # The weights, two moments and two packed copies.
    updated = torch.ones(5, visible, hidden)
    outer_cache = "L3 rewrites", "GB/s", updated.nbytes / best_seconds(lambda: updated.neg_(), repeats)

    def update(lower: Tensor) -> None:
        matrix.ascend([kernels.Outer(lower, means, 0.01), kernels.Outer(lower, means, -0.02)], moments, rule)

    matrix.down(means)
    work = {
        "Dense product": (lambda: matrix.up(dense), 2 * rows * visible * hidden, arithmetic),
        "Sparse product": (lambda: matrix.up(binary), 4 * binary.sum().item() * hidden, cache),
        "100 Gibbs sweeps": (
            lambda: kernels.gibbs(matrix, rbm.visible_bias, rbm.hidden_bias, upper, 100, generator),
            100 * 4 * (lower_rows * hidden + upper_rows * visible),
            cache,
        ),
        "Dense gradient and Adam": (lambda: update(dense), 4 * rows * visible * hidden, arithmetic),
        "Sparse gradient and Adam": (lambda: update(binary), updated.nbytes, outer_cache),
    }
    rounded = kernels.WeightMatrix(matrix.weight.clone())
    rounded.allow_rounding()
    if rounded.is_rounded:
        doubled = "Twice the FMA rate", "GFLOP/s", 2 * arithmetic[2]
        work["Dense product, bfloat16"] = lambda: rounded.up(dense), 2 * rows * visible * hidden, doubled
    table = [["Kernel", "ms", "Bound by", "Limit", "Reached", "Share"]]
    for name, (run, amount, (bound, unit, limit)) in work.items():
        seconds = best_seconds(run, repeats)
        rates = (f"{rate / 1e9:.0f} {unit}" for rate in (limit, amount / seconds))
        table.append([name, f"{seconds * 1e3:.3g}", bound, *rates, f"{amount / seconds / limit:.0%}"])
    return table
