"""A whole update of CD or PCD as a few launches on buffers that are kept, with no call into torch between."""

from typing import Any, NamedTuple

from torch import Generator, Tensor

from dbn.kernels.compiled.chains import Packed, sweep
from dbn.kernels.compiled.draws import draw
from dbn.kernels.compiled.launch import Kernel, next_task, threads_for
from dbn.kernels.compiled.products import is_paired, multiply
from dbn.kernels.compiled.updates import NO_SHIFTS, Step, apply_step, step_addresses, step_numbers, update
from dbn.kernels.compiled.vector import (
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
from dbn.kernels.parts import Parts
from dbn.kernels.rules import Rule


class _Side(NamedTuple):
    """One layer. The two outputs are its rows of the term that centering adds to the weights' gradient."""

    step: Step
    data: Floats
    chains: Floats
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
def _column_means(values: Floats, rows: int, size: int, count: int) -> Vector:
    sums = full(0.0)
    for row in range(rows):
        sums = sums + load_some(values, row * size, count)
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
        mean = _column_means(at(side.data, column), job.rows, side.size, count)
        difference = mean - _column_means(at(side.chains, column), job.chains, side.size, count)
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

    def __init__(self, parts: Parts, rule: Rule, rows: int) -> None:
        weight, chains, offsets = parts.matrix.weight, parts.chains, parts.offsets
        lower, upper = self.sizes = tuple(weight.shape)
        states = chains or (weight.new_empty(rows, lower), weight.new_empty(rows, upper))
        self.visible, self.rows, self.chains = states[0], rows, len(states[0])
        shapes = (rows, upper), (rows, upper), (self.chains, upper), (3, lower), (3, upper)
        self._buffers = [*states, *(weight.new_empty(shape) for shape in shapes)]
        addresses = [buffer.data_ptr() for buffer in self._buffers]
        self._visible, self._hidden, self._field, self._data_means, self._means, low, high = addresses
        pairs = zip((weight, *parts.biases), parts.moments, strict=True)
        self._steps = [step_addresses(parameter, moments, rule) for parameter, moments in pairs]
        self._biases = self._steps[1][0], self._steps[2][0]
        kept = (0, 0) if offsets is None else tuple(offset.data_ptr() for offset in offsets)
        # Of the three rows of each side, the first two make the centering term, and the last takes the shift.
        self._lower_side = self._visible, kept[0], low, low + 4 * lower, lower, 0.0, 0.0
        self._upper_side = self._data_means, self._means, kept[1], high + 4 * upper, high, upper
        self._terms = [self._data_means, rows, self._visible, self._means, self.chains]
        self._scales, self._shifts = [1 / rows, -1 / self.chains], NO_SHIFTS
        if offsets is not None:
            self._terms += low, high, 2
            self._scales.append(-1.0)
            self._shifts = *kept, low + 8 * lower, high + 8 * upper, *self._biases

    def __call__(self, parts: Parts, batch: Tensor, steps: int, rule: Rule, generator: Generator) -> Tensor:
        up, down = copies = parts.matrix.packed(False), parts.matrix.packed(True)
        self._sample(parts, copies, batch.data_ptr(), steps, generator)
        numbers, (weight, lower_bias, upper_bias) = step_numbers(rule), self._steps
        undecayed = *numbers[:2], 0.0, *numbers[3:]
        job = (
            *lower_bias, *undecayed, batch.data_ptr(), *self._lower_side,
            *upper_bias, *undecayed, *self._upper_side, *parts.sparsity,
            self.rows, self.chains, parts.offset_rate,
        )  # fmt: skip
        _biases_kernel(threads_for((self.rows + self.chains) * sum(self.sizes) // 4), job)
        targets = up.data_ptr(), down.data_ptr(), is_paired(up), *self.sizes
        update((*weight, *numbers), [batch.data_ptr(), *self._terms], self._scales, self._shifts, 0, targets)
        return self.visible

    def _sample(self, parts: Parts, copies: Packed, batch: int, steps: int, generator: Generator) -> None:
        """Find the batch's hidden means, and run the chains."""
        (lower, upper), (lower_bias, upper_bias), (up, down) = self.sizes, self._biases, copies
        field = 0 if parts.chains else self._field
        multiply(up, (batch, upper_bias, 0, field, self._data_means), self.rows, lower, upper)
        if field:
            draw(field, self._hidden, self.rows * upper, generator)
        operands = lower_bias, 0, upper_bias, 0, 0, 0, self._hidden, self._visible, self._hidden, self._means
        shape, sweeps = (lower, upper, self.chains), steps - parts.ends_on_means
        sweep(copies, shape, parts.groups, operands, sweeps, generator)
        if parts.ends_on_means:
            multiply(down, (self._hidden, lower_bias, 0, 0, self._visible), self.chains, upper, lower)
            multiply(up, (self._visible, upper_bias, 0, 0, self._means), self.chains, lower, upper)
