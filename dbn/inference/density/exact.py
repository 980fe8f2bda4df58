"""Sums over every state of one layer, in float64.

Work is counted in values computed; one core does about 10⁸ a second.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from dbn.errors import DBNError
from dbn.inference.inputs import CHUNK_VALUES, chunks
from dbn.models.bipartite import Bipartite
from dbn.units import Units

CHEAP_WORK = 3e8
MAX_WORK = 3e10
# A value that comes out of a matrix product costs as much as this many terms of the product.
_TERMS_A_VALUE = 100
_STATES_AT_ONCE = 4096


def state_count(units: Units) -> float:
    return float(min(units.state_count, 2**200))


def partition_work(model: Bipartite) -> float:
    fewest = min(state_count(model.visible), state_count(model.hidden))
    return fewest * (model.visible.size + model.hidden.size)


def pairing_work(rows: float, states: float, width: int) -> float:
    """The work of weighing each of some rows of this width against each of some states."""
    return rows * states * (1 + width / _TERMS_A_VALUE)


def marginal_work(model: Bipartite, rows: int) -> float:
    fewest = min(state_count(model.visible), state_count(model.hidden))
    return partition_work(model) + pairing_work(rows, fewest, 2 * model.visible.size)


def check_work(work: float) -> None:
    if work > MAX_WORK:
        raise DBNError(
            f"This model is too large to sum exactly: the limit is {MAX_WORK:.0e} terms, or about 25 binary "
            "units on the smaller side, which need a list of `values`. Use method `auto`."
        )


def all_states(units: Units, width: int, device: torch.device) -> Iterator[Tensor]:
    """Every state, in chunks small enough to compute `width` values from each."""
    count, step = int(units.state_count), max(1, min(_STATES_AT_ONCE, CHUNK_VALUES // width))
    for start in range(0, count, step):
        yield units.states(torch.arange(start, min(start + step, count))).to(device)


def _is_visible_smaller(model: Bipartite) -> bool:
    return state_count(model.visible) < state_count(model.hidden)


def exact_log_partition(model: Bipartite) -> Tensor:
    """log Z as a float64 scalar, through which gradients flow to the parameters."""
    check_work(partition_work(model))
    coupling, biases = model.coupling, (model.visible_bias.double(), model.hidden_bias.double())
    model = Bipartite(model.visible, model.hidden, coupling.on(coupling.weight.double()), *biases)
    model = model if _is_visible_smaller(model) else model.swapped()
    states = all_states(model.visible, model.hidden.size, model.visible_bias.device)
    return torch.stack([(-model.free_energy(part)).logsumexp(0) for part in states]).logsumexp(0)


def evidence(units: Units, rows: Tensor, fields: Tensor) -> Tensor:
    """log Σ exp(values · field − energy) over each row's missing values, as (rows, fields)."""
    gaps, known = rows.isnan(), rows.nan_to_num()
    total = known @ fields.T - units.energy(known).masked_fill(gaps, 0).sum(1, keepdim=True)
    return total + gaps.to(rows) @ units.log_normalizer(fields).T if gaps.any() else total


def normalizers(units: Units, rows: Tensor, fields: Tensor) -> Tensor:
    """The log-normaliser of each field, as (1, fields); or (rows, fields) if the rows' lengths matter."""
    total = fields.new_zeros(1, len(fields))
    for span, block in units.blocks:
        if block.has_lengths:
            total = total + rows[:, span].sum(1, keepdim=True).round() * fields[:, span].logsumexp(1)
        else:
            total = total + block.log_normalizer(fields[:, span]).sum(1)
    return total


def _log_sum(parts: Iterable[Tensor]) -> Tensor:
    parts = iter(parts)
    total = next(parts)
    for part in parts:
        total = torch.logaddexp(total, part)
    return total


def _hidden_terms(model: Bipartite) -> Iterator[tuple[Tensor, Tensor]]:
    """For chunks of hidden states: their own negative energies, and the fields that they send down."""
    for states in all_states(model.hidden, model.visible.size, model.visible_bias.device):
        yield (states * model.hidden_bias - model.hidden.energy(states)).sum(1), model.visible_field(states)


def exact_log_marginals(model: Bipartite, rows: Tensor) -> Tensor:
    """log p(the values that are not NaN) + log Z of each row of standard values."""
    model, parts = model.detached(torch.float64), chunks(rows.double(), _STATES_AT_ONCE)
    if not _is_visible_smaller(model):
        return _log_sum(
            torch.cat([(own + evidence(model.visible, part, fields)).logsumexp(1) for part in parts])
            for own, fields in _hidden_terms(model)
        )

    def agreeing(states: Tensor) -> Tensor:
        weights, totals = -model.free_energy(states), []
        for part in parts:
            known, seen = part.nan_to_num(), (~part.isnan()).double()
            distance = known.square().sum(1, keepdim=True) - 2 * known @ states.T + seen @ states.square().T
            totals.append(torch.where(distance < 1e-9, weights, -torch.inf).logsumexp(1))
        return torch.cat(totals)

    return _log_sum(map(agreeing, all_states(model.visible, model.hidden.size, rows.device)))


def exact_log_partitions(model: Bipartite, rows: Tensor) -> Tensor:
    """log Z given the length of each row of word counts."""
    model, parts = model.detached(torch.float64), chunks(rows.double(), _STATES_AT_ONCE)
    return _log_sum(
        torch.cat([(own + normalizers(model.visible, part, fields)).logsumexp(1) for part in parts])
        for own, fields in _hidden_terms(model)
    )


def log_mixture(units: Units, rows: Tensor, components: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """log Σ weight · p(row | field) of each row, where `components` yields log weights and fields."""
    parts = chunks(rows, _STATES_AT_ONCE)

    def total(log_weights: Tensor, fields: Tensor) -> Tensor:
        given = (evidence(units, part, fields) - normalizers(units, part, fields) for part in parts)
        return torch.cat([(log_weights + terms).logsumexp(1) for terms in given])

    return _log_sum(total(*component) for component in components)
