"""A whole update of a network of sigmoid layers by backpropagation, as a program."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from dbn.kernels.compiled.matrices.products import is_paired, multiply
from dbn.kernels.compiled.matrices.updates import NO_SHIFTS, Step, apply_step, update
from dbn.kernels.compiled.primitives.launch import Kernel, Slot, next_task, threads_for
from dbn.kernels.compiled.primitives.vector import (
    WIDTH,
    Floats,
    at,
    fma,
    full,
    is_given,
    load_some,
    store_some,
)
from dbn.kernels.compiled.steps.programs import Program, rule_values, starts_of, step_of
from dbn.kernels.parts import NetworkLayer, NetworkParts
from dbn.kernels.rules import Rule


class _Centring(NamedTuple):
    values: Floats
    centred: Floats
    centre: Floats
    gain: float
    rows: int
    size: int


def _centre(launch: Any) -> None:
    job = launch[0]
    column = next_task(launch) * WIDTH
    while column < job.size:
        count = job.size - column
        centre = load_some(job.centre, column, count)
        for place in range(column, job.rows * job.size, job.size):
            store_some(job.centred, place, count, (load_some(job.values, place, count) - centre) * job.gain)
        column = next_task(launch) * WIDTH


class _Errors(NamedTuple):
    """The outputs become minus the gradient of the mean loss. It runs on one thread."""

    outputs: Floats
    targets: Floats
    row_weights: Floats
    class_weights: Floats
    variance: Floats
    variance_rate: float
    least_variance: float
    rows: int
    size: int


def _find_errors(launch: Any) -> None:
    job = launch[0]
    for unit in range(job.size if is_given(job.variance) else 0):
        squares, mass, variance = 0.0, 0.0, max(job.variance[unit], job.least_variance)
        for row in range(job.rows):
            weight, place = job.row_weights[row] if is_given(job.row_weights) else 1.0, row * job.size + unit
            error = job.targets[place] - job.outputs[place]
            job.outputs[place] = error * weight / (variance * job.rows)
            squares, mass = squares + weight * error * error, mass + weight
        job.variance[unit] += job.variance_rate * (squares / mass - job.variance[unit])
    for row in range(job.rows if is_given(job.class_weights) else 0):
        outputs, targets = at(job.outputs, row * job.size), at(job.targets, row * job.size)
        share = (job.row_weights[row] if is_given(job.row_weights) else 1.0) / job.rows
        peak, mass, wanted = outputs[0], 0.0, 0.0
        for unit in range(job.size):
            peak = max(peak, outputs[unit])
        for unit in range(job.size):
            outputs[unit] = math.exp(max(outputs[unit] - peak, -60.0))
            mass, wanted = mass + outputs[unit], wanted + targets[unit] * job.class_weights[unit]
        for unit in range(job.size):
            outputs[unit] = share * (targets[unit] * job.class_weights[unit] - wanted * outputs[unit] / mass)


class _Slopes(NamedTuple):
    """Takes errors back through the sigmoids that gave `features`, if any, and updates the bias."""

    step: Step
    errors: Floats
    features: Floats
    rows: int
    size: int


def _pass_back(launch: Any) -> None:
    job = launch[0]
    column = next_task(launch) * WIDTH
    while column < job.size:
        count, sums = job.size - column, full(0.0)
        for place in range(column, job.rows * job.size, job.size):
            errors = load_some(job.errors, place, count)
            if is_given(job.features):
                features = load_some(job.features, place, count)
                errors = errors * features * (1.0 - features)
                store_some(job.errors, place, count, errors)
            sums = sums + errors
        apply_step(job.step, column, count, sums)
        column = next_task(launch) * WIDTH


class _Selection(NamedTuple):
    """The gradient that moves decay from the columns of large norm to the others. It runs on one thread."""

    weight: Floats
    gradient: Floats
    factors: Floats
    selection: float
    least_norm: float
    decay: float
    rows: int
    size: int


def _select(launch: Any) -> None:
    job = launch[0]
    for column in range(0, job.size, WIDTH):
        sums = full(0.0)
        for place in range(column, job.rows * job.size, job.size):
            weights = load_some(job.weight, place, job.size - column)
            sums = fma(weights, weights, sums)
        store_some(job.factors, column, job.size - column, sums)
    norms, squares = 0.0, 0.0
    for unit in range(job.size):
        norm = job.factors[unit] = math.sqrt(job.factors[unit]) + job.least_norm
        norms, squares = norms + norm, squares + norm * norm
    for unit in range(job.size):
        job.factors[unit] = job.decay * (1 - (squares / norms / job.factors[unit]) ** job.selection)
    for row in range(job.rows):
        for unit in range(job.size):
            job.gradient[row * job.size + unit] = job.weight[row * job.size + unit] * job.factors[unit]


_centre_kernel, _errors_kernel = Kernel(_Centring, _centre), Kernel(_Errors, _find_errors)
_back_kernel, _select_kernel = Kernel(_Slopes, _pass_back), Kernel(_Selection, _select)


class Backpropagation:
    """See `kernels.NetworkStep`. This is for batches of one size, and keeps the tensors' addresses."""

    def __init__(self, parts: NetworkParts, rule: Rule, rows: int, is_weighted: bool) -> None:
        self._program = Program()
        self._program.record(partial(self._record, parts, rule, rows), 4 + is_weighted)

    def __call__(self, batch: Sequence[Tensor], rule: Rule, rates: Sequence[float]) -> None:
        self._program(None, *rule_values(rule, rates), *(starts_of(part, len(rates)) for part in batch))

    def _record(self, parts: NetworkParts, rule: Rule, rows: int, *slots: Slot) -> None:
        (rate, epsilon, values, targets, row_weights), buffer = (*slots, 0)[:5], self._program.buffer
        taken: list[tuple[NetworkLayer, int, int]] = []
        for layer in parts.layers:
            (size, depth), is_head = layer.matrix.weight.shape, layer is parts.layers[-1]
            centred, outputs, gain = buffer(rows, depth), buffer(rows, size), 1.0 if taken else parts.gain
            job = values, centred, layer.centre.data_ptr(), gain, rows, depth
            _centre_kernel(threads_for(rows * depth // 2), job)
            results = (outputs, 0) if is_head else (0, outputs)
            multiply(
                layer.matrix.packed(True), (centred, layer.bias.data_ptr(), 0, *results), rows, depth, size
            )
            taken.append((layer, centred, 0 if is_head else outputs))
            values = outputs
        errors, given = values, (parts.class_weights, parts.variance)
        own = *(0 if part is None else part.data_ptr() for part in given), *parts.variance_rule
        _errors_kernel(1, (errors, targets, row_weights, *own, rows, size))
        for layer, centred, features in reversed(taken):
            weight, flipped, packed, below, extra = layer.matrix.weight, layer.matrix.packed(True), 0, 0, 0
            size, depth = weight.shape
            step = step_of(layer.bias, layer.moments[1], rule, rate, epsilon)
            _back_kernel(threads_for(rows * size // 2), (*step, errors, features, rows, size))
            if layer is not parts.layers[0]:
                below, packed = buffer(rows, depth), layer.matrix.packed(False).data_ptr()
                multiply(layer.matrix.packed(False), (errors, 0, 0, below, 0), rows, size, depth)
            elif parts.selection[0]:
                extra = buffer(size, depth)
                _select_kernel(1, (weight.data_ptr(), extra, buffer(depth), *parts.selection, size, depth))
            step = step_of(weight, layer.moments[0], rule, rate, epsilon)
            copies = packed, flipped.data_ptr(), is_paired(flipped), size, depth
            update(step, [errors, centred, rows], [1.0], NO_SHIFTS, extra, copies)
            errors = below
