"""How fast Gibbs chains forget where they were."""

import math

import torch
from torch import Generator, Tensor

from dbn.inference.checks.moments import unit_columns
from dbn.models.bipartite import Bipartite

_DIRECTIONS = 3
_RECORDS = 100
_FORGOTTEN = 0.05
_SURELY_STUCK = 0.999


def autocorrelation_time(traces: Tensor) -> float:
    """The records between independent values in traces of shape (records, chains); 1 if all are independent.

    Correlation is about the mean of all chains, so chains stuck in different places count as slow. If it has
    not died out half way through, its tail is taken to be exponential.
    """
    centred = traces.double() - traces.double().mean()
    variance = float(centred.square().mean())
    if variance < 1e-12:
        return 1.0
    time, last = 1.0, len(traces) // 2
    for lag in range(1, last + 1):
        # From differences, whose error shrinks as the correlation nears 1.
        correlation = 1 - float((centred[lag:] - centred[:-lag]).square().mean()) / (2 * variance)
        if correlation < _FORGOTTEN:
            return time
        time += 2 * correlation
    return time - 2 * correlation * last / math.log(min(correlation, _SURELY_STUCK))


def _main_directions(states: Tensor) -> Tensor:
    """The directions in which the states differ most, which are those that separate modes: (size, few)."""
    spread = states.double().std(0, correction=0)
    _, _, directions = torch.linalg.svd(unit_columns(states) * spread, full_matrices=False)
    return directions[:_DIRECTIONS].T.to(states)


@torch.no_grad()
def chain_time(model: Bipartite, states: Tensor, sweeps: int, generator: Generator) -> tuple[float, Tensor]:
    """The autocorrelation time in sweeps, along the slowest main direction, and the chains' last states.

    The chains should start spread out, as the data is. Times under sweeps / 100 are rounded up to that.
    """
    directions, stride = _main_directions(states), max(1, sweeps // _RECORDS)
    states, traces = model.gibbs(states, sweeps // 4, generator), []
    for _ in range(_RECORDS):
        states = model.gibbs(states, stride, generator)
        traces.append(states @ directions)
    return stride * max(autocorrelation_time(trace) for trace in torch.stack(traces).unbind(2)), states
