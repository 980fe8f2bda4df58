"""A whole update of CD or PCD, as a program of a few launches on buffers that are kept."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Generator, Tensor

from dbn.kernels.compiled.matrices.products import is_paired, multiply
from dbn.kernels.compiled.matrices.updates import NO_SHIFTS, Step, apply_step, update
from dbn.kernels.compiled.primitives.draws import draw
from dbn.kernels.compiled.primitives.launch import Kernel, Slot, next_task, threads_for
from dbn.kernels.compiled.primitives.vector import (
    WIDTH,
    Floats,
    Vector,
    at,
    fma,
    full,
    inlined,
    is_given,
    load_some,
    store_some,
)
from dbn.kernels.compiled.steps.programs import Program, rule_values, starts_of, step_of
from dbn.kernels.compiled.sweeps.chains import sweep
from dbn.kernels.compiled.sweeps.mixed import (
    draw_mixed,
    fill_gaps,
    kinds_of,
    standardize_kernel,
    widen_kernel,
)
from dbn.kernels.parts import Parts, Scale
from dbn.kernels.rules import Rule


class _Side(NamedTuple):
    """One layer. The two outputs are its rows of the term that centering adds to the weights' gradient."""

    step: Step
    data: Floats
    chains: Floats
    data_weights: Floats
    chain_weights: Floats
    offset: Floats
    offset_out: Floats
    difference_out: Floats
    size: int
    sparsity_target: float
    sparsity_cost: float


class _Biases(NamedTuple):
    lower: _Side
    upper: _Side
    rows: int
    chains: int
    offset_rate: float


@inlined
def _column_means(values: Floats, weights: Floats, rows: int, size: int, count: int) -> Vector:
    sums = full(0.0)
    for row in range(rows):
        sums = fma(load_some(values, row * size, count), weights[row] if is_given(weights) else 1.0, sums)
    return sums / rows


def _ascend_biases(launch: Any) -> None:
    job = launch[0]
    lower_tiles = (job.lower.size + WIDTH - 1) // WIDTH
    while True:
        tile = next_task(launch)
        side = job.lower if tile < lower_tiles else job.upper
        column = (tile if tile < lower_tiles else tile - lower_tiles) * WIDTH
        count = side.size - column
        if count <= 0:
            return
        mean = _column_means(at(side.data, column), side.data_weights, job.rows, side.size, count)
        difference = mean - _column_means(
            at(side.chains, column), side.chain_weights, job.chains, side.size, count
        )
        if is_given(side.offset):
            offset = load_some(side.offset, column, count)
            offset = fma(mean - offset, job.offset_rate, offset)
            store_some(side.offset, column, count, offset)
            store_some(side.offset_out, column, count, offset)
            store_some(side.difference_out, column, count, difference)
        apply_step(side.step, column, count, fma(side.sparsity_target - mean, side.sparsity_cost, difference))


_biases_kernel = Kernel(_Biases, _ascend_biases)


class Contrast:
    """See `kernels.ContrastiveStep`. This is for batches of one size, and keeps the tensors' addresses."""

    _slots = 4

    def __init__(self, parts: Parts, rule: Rule, rows: int, steps: int) -> None:
        weight = self._weight = parts.matrix.weight
        self._sizes, self._rows, self._steps = weight.shape, rows, steps
        self._copies = parts.matrix.packed(False), parts.matrix.packed(True)
        self._biases = [bias.data_ptr() for bias in parts.biases]
        self._states = parts.chains or [weight.new_empty(rows, size) for size in weight.shape]
        self.visible, self._chains = self._states[0], len(self._states[0])
        self._visible, self._hidden = (states.data_ptr() for states in self._states)
        self._program = program = Program()
        self._data_means, self._means, self._field = (
            program.buffer(count, weight.shape[1]) for count in (rows, self._chains, max(rows, self._chains))
        )
        self._renewed = *map(Tensor.data_ptr, self._copies), is_paired(self._copies[0]), *weight.shape
        program.record(partial(self._record, parts, rule), self._slots)

    def __call__(
        self,
        batch: Tensor,
        rule: Rule,
        rates: Sequence[float],
        squeezes: Sequence[float],
        weights: Tensor | None,
        generator: Generator,
    ) -> None:
        own = starts_of(batch, len(rates)), np.array(squeezes, float) if squeezes else np.zeros(len(rates))
        self._program(generator, *rule_values(rule, rates), *own)

    def _record(self, parts: Parts, rule: Rule, *slots: Any) -> None:
        rate, epsilon, batch, squeeze = slots
        step = partial(step_of, rule=rule, rate=rate, epsilon=epsilon)
        if scale := parts.scale:
            batch = self._standardized(scale, batch, self._rows)
        if gaps := parts.gaps:
            start = self._standardized(scale, gaps.means.data_ptr(), 1) if scale else gaps.means.data_ptr()
            filled = batch if scale else self._program.buffer(self._rows, self._sizes[0])
            operands = batch, filled, start, self._weight.data_ptr(), *self._biases
            fill_gaps(self._kinds(parts), operands, self._sizes[1], gaps.mean_steps, gaps.sweeps, self._rows)
            batch = filled
        if scale:
            self._run_mixed(parts, scale, batch, step(scale.log_scale, scale.moments), squeeze)
        else:
            self._run_binary(parts, batch)
        self._ascend(parts, batch, *map(step, (self._weight, *parts.biases), parts.moments))

    def _up(self, lower: Any, rows: int, means: int, *, draws: bool = False) -> None:
        operands = lower, self._biases[1], 0, self._field if draws else 0, means
        multiply(self._copies[0], operands, rows, *self._sizes)
        if draws:
            draw(self._field, self._hidden, rows * self._sizes[1], None)

    def _down(self, upper: int, rows: int, field: int, means: int = 0) -> None:
        multiply(self._copies[1], (upper, self._biases[0], 0, field, means), rows, *self._sizes[::-1])

    def _run_binary(self, parts: Parts, batch: Slot) -> None:
        """Find the batch's hidden means, and run the chains."""
        self._up(batch, self._rows, self._data_means, draws=not parts.chains)
        states = self._hidden, self._visible, self._hidden, self._means
        operands = self._biases[0], 0, self._biases[1], 0, 0, 0, *states
        shape = self._sizes[0], self._sizes[1], self._chains
        sweep(self._copies, shape, parts.groups, operands, self._steps - parts.ends_on_means, None)
        if parts.ends_on_means:
            self._down(self._hidden, self._chains, 0, self._visible)
            self._up(self._visible, self._chains, self._means)

    def _kinds(self, parts: Parts) -> tuple[int, ...]:
        size, buffer = self._sizes[0], self._program.buffer
        is_grouped = self._weight.new_zeros(size)
        for start, count in parts.groups:
            is_grouped[start : start + count] = 1
        real = buffer(size, fill=parts.scale.real if parts.scale else 0.0)
        return kinds_of(real, buffer(size, fill=is_grouped), parts.groups, size)

    def _standardized(self, scale: Scale, values: Any, rows: int) -> int:
        size, buffer = self._sizes[0], self._program.buffer
        standard, own = buffer(rows, size), (scale.location.data_ptr(), scale.log_scale.data_ptr())
        job = values, standard, *own, buffer(size, fill=scale.real), buffer(size), rows, size
        standardize_kernel(threads_for(rows * size), job)
        return standard

    def _run_mixed(
        self, parts: Parts, scale: Scale, standard: int, step: Sequence[Any], squeeze: Slot
    ) -> None:
        """The same with real units, and then the step of their scale."""
        rows, chains, size, kinds = self._rows, self._chains, self._sizes[0], self._kinds(parts)
        field = self._program.buffer(max(rows, chains), size)
        self._up(standard, rows, self._data_means, draws=not parts.chains)
        for left in reversed(range(self._steps)):
            self._down(self._hidden, chains, field)
            draw_mixed(kinds, field, self._visible, chains)
            self._up(self._visible, chains, 0 if left else self._means, draws=bool(left or parts.chains))
        self._down(self._data_means, rows, field)
        limits = scale.lowest.data_ptr(), scale.highest.data_ptr(), squeeze
        widen_kernel(threads_for(rows * size), (*step, standard, field, *limits, rows, size))

    def _ascend(
        self,
        parts: Parts,
        batch: Any,
        *steps: tuple[Any, ...],
        weights: tuple[Any, int] = (0, 0),
        l1: int = 0,
    ) -> None:
        """With `weights` for the rows and the chains, the hidden means must hold them already."""
        (lower, upper), rows, chains = self._sizes, self._rows, self._chains
        kept = [offset.data_ptr() for offset in parts.offsets] if parts.offsets else [0, 0]
        # Of the three rows of each side, the first two make the centering term, and the last takes the shift.
        low, high = self._program.buffer(3, lower), self._program.buffer(3, upper)
        job = (
            *steps[1], batch, self._visible, *weights, kept[0], low, low + 4 * lower, lower, 0.0, 0.0,
            *steps[2], self._data_means, self._means, 0, 0, kept[1], high + 4 * upper, high, upper,
            *parts.sparsity, rows, chains, parts.offset_rate,
        )  # fmt: skip
        _biases_kernel(threads_for((rows + chains) * (lower + upper) // 4), job)
        terms = [batch, self._data_means, rows, self._visible, self._means, chains]
        scales, shifts = [1 / rows, -1 / chains], NO_SHIFTS
        if parts.offsets:
            terms += low, high, 2
            scales.append(-1.0)
            shifts = *kept, low + 8 * lower, high + 8 * upper, *self._biases
        update(steps[0], terms, scales, shifts, 0, self._renewed, l1)
