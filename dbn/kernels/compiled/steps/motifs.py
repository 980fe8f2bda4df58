"""A whole update of PCD between Potts units and double-rectified ones, with the rows' weights."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Generator, Tensor

from dbn.kernels.compiled.matrices.products import multiply, repack
from dbn.kernels.compiled.matrices.updates import Step, apply_step
from dbn.kernels.compiled.primitives.launch import Kernel, draw_key, next_task, threads_for
from dbn.kernels.compiled.primitives.vector import (
    WIDTH,
    Floats,
    at,
    clip,
    fma,
    full,
    is_given,
    load_some,
    magnitude,
    routine,
    store_some,
)
from dbn.kernels.compiled.steps.contrast import Contrast
from dbn.kernels.compiled.steps.programs import rule_values, starts_of, step_of
from dbn.kernels.compiled.sweeps.rectified import DRAWS, Law, answer, form_of, statistics
from dbn.kernels.compiled.sweeps.sites import draw_sites_at
from dbn.kernels.parts import Parts
from dbn.kernels.rectified import MOST_TILT, MOST_VARIANCE, pace_at
from dbn.kernels.rules import Rule


class _Side(NamedTuple):
    """The rows or the chains. Their hidden means come out weighted."""

    field: Floats
    weights: Floats
    means: Floats
    rows: int


class _Adaptation(NamedTuple):
    law: Law
    tilt: Step
    threshold: Step
    data: _Side
    chains: _Side
    chain_weights: Floats
    size: int
    pace: float


@routine
def _expectations(law: Law, side: _Side, share: float, column: int, size: int) -> Any:
    """`share` multiplies each weight."""
    count = size - column
    form, location = form_of(law, column, count), load_some(law.location, column, count)
    mean, power, tilts, thresholds = full(0.0), full(0.0), full(0.0), full(0.0)
    for row in range(side.rows):
        own = statistics(form, load_some(side.field, row * size + column, count))
        weight = share * side.weights[row] if is_given(side.weights) else share
        store_some(side.means, row * size + column, count, (own[0] + location) * weight)
        weight /= side.rows
        mean, power = fma(own[0], weight, mean), fma(own[1], weight, power)
        tilts, thresholds = fma(own[2], weight, tilts), fma(own[3], weight, thresholds)
    return mean, power, tilts, thresholds


def _adapt(launch: Any) -> None:
    job = launch[0]
    law, data, chains, share = job.law, job.data, job.chains, 0.0
    for row in range(data.rows):
        share += (data.weights[row] if is_given(data.weights) else 1.0) / data.rows
    column = next_task(launch) * WIDTH
    for chain in range(0 if column else chains.rows):
        job.chain_weights[chain] = share
    while column < job.size:
        count = job.size - column
        mean, power, tilts, thresholds = _expectations(law, data, 1.0, column, job.size)
        theirs = _expectations(law, chains, share, column, job.size)
        tilt, _ = apply_step(job.tilt, column, count, tilts - theirs[2])
        apply_step(job.threshold, column, count, thresholds - theirs[3])
        store_some(law.tilt, column, count, clip(tilt, -MOST_TILT, MOST_TILT))
        location, log_scale = load_some(law.location, column, count), load_some(law.log_scale, column, count)
        excess = clip(power - mean * mean, -MOST_VARIANCE, MOST_VARIANCE) - 1.0
        store_some(law.location, column, count, fma(mean + location, -job.pace, location))
        store_some(law.log_scale, column, count, fma(excess, -job.pace / 4, log_scale))
        column = next_task(launch) * WIDTH


class _Columns(NamedTuple):
    weight: Floats
    out: Floats
    lower: int
    upper: int
    symbols: int
    plain: float
    motif: float


def _find_strengths(launch: Any) -> None:
    job = launch[0]
    for column in range(0, job.upper, WIDTH):
        count, norm = job.upper - column, full(0.0)
        for row in range(job.lower):
            norm = norm + magnitude(load_some(job.weight, row * job.upper + column, count))
        store_some(job.out, column, count, fma(norm, job.motif / job.lower, job.plain))


def _fix_gauge(launch: Any) -> None:
    job = launch[0]
    for column in range(0, job.upper, WIDTH):
        count, shift = job.upper - column, full(0.0)
        for start in range(0, job.lower, job.symbols):
            site, mean = at(job.weight, start * job.upper + column), full(0.0)
            for row in range(job.symbols):
                mean = fma(load_some(site, row * job.upper, count), 1 / job.symbols, mean)
            for row in range(job.symbols):
                store_some(site, row * job.upper, count, load_some(site, row * job.upper, count) - mean)
            shift = shift + mean
        store_some(job.out, column, count, load_some(job.out, column, count) + shift)


_adapt_kernel = Kernel(_Adaptation, _adapt)
_strengths_kernel, _gauge_kernel = Kernel(_Columns, _find_strengths), Kernel(_Columns, _fix_gauge)


class MotifContrast(Contrast):
    _slots = 5

    def __call__(
        self,
        batch: Tensor,
        rule: Rule,
        rates: Sequence[float],
        squeezes: Sequence[float],
        weights: Tensor | None,
        generator: Generator,
    ) -> None:
        count = len(rates)
        own = (
            starts_of(batch, count),
            np.zeros(count, np.int64) if weights is None else starts_of(weights, count),
        )
        self._program(generator, *rule_values(rule, rates), *own, np.array([*map(pace_at, rates)], float))

    def _record(self, parts: Parts, rule: Rule, *slots: Any) -> None:
        (rate, epsilon, batch, weights, pace), motifs = slots, parts.motifs
        assert motifs is not None
        step, buffer = partial(step_of, rule=rule, rate=rate, epsilon=epsilon), self._program.buffer
        (lower, upper), rows, chains = self._sizes, self._rows, self._chains
        law, weight = [*map(Tensor.data_ptr, motifs.law)], self._weight.data_ptr()
        data_field, lower_field = buffer(rows, upper), buffer(chains, lower)
        chain_weights, strengths = buffer(chains), buffer(upper)
        multiply(self._copies[0], (batch, self._biases[1], 0, data_field, 0), rows, lower, upper)
        for _ in range(self._steps):
            self._down(self._hidden, chains, lower_field)
            draw_sites_at(lower_field, self._visible, chains * lower, motifs.symbols, None)
            multiply(
                self._copies[0], (self._visible, self._biases[1], 0, self._field, 0), chains, lower, upper
            )
            answer(law, self._field, self._hidden, chains, upper, DRAWS, draw_key(None))
        shape = [
            number for pair in zip(motifs.law[2:], motifs.moments, strict=True) for number in step(*pair)
        ]
        sides = data_field, weights, self._data_means, rows, self._field, 0, self._means, chains
        _adapt_kernel(
            threads_for(8 * (rows + chains) * upper), (*law, *shape, *sides, chain_weights, upper, pace)
        )
        _strengths_kernel(1, (weight, strengths, lower, upper, motifs.symbols, *motifs.l1))
        # The copies are renewed only once the gauge is fixed.
        renewed, self._renewed = self._renewed, (0, 0, *self._renewed[2:])
        steps = map(step, (self._weight, *parts.biases), parts.moments)
        self._ascend(parts, batch, *steps, weights=(weights, chain_weights), l1=strengths)
        _gauge_kernel(1, (weight, self._biases[1], lower, upper, motifs.symbols, 0.0, 0.0))
        repack(weight, renewed)
