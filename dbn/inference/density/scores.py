"""A score for each row, for ranking outliers."""

import copy
from typing import Any, TypeVar

import torch
from torch import Generator, Tensor, nn

from dbn.inference.density import belief, boltzmann, exact
from dbn.inference.inputs import as_deep, checked_rows, chunks
from dbn.models import DBM, Model
from dbn.models.bipartite import Bipartite
from dbn.randomness import seeded, uniform_like
from dbn.units import Units

M = TypeVar("M", bound=nn.Module)

_DRAWS = 8
# Which method a row gets must not depend on how many others come with it, so plan for this many.
_NOMINAL_ROWS = 10_000
_MEAN_FIELD_ITERATIONS = 50


def in_float64(model: M) -> M:
    return copy.deepcopy(model).double()


def _same_noise_for_every_row(seed: int, device: torch.device) -> belief.Draw:
    """Layers are told apart by the order of the calls, which is the same for every chunk of rows."""
    stream = seeded(seed, "row scores")

    def draw(units: Units, fields: Tensor) -> Tensor:
        own = int(torch.randint(2**62, (), generator=stream))
        generator = Generator(device).manual_seed(own)
        if units.name == "bernoulli":
            return (uniform_like(fields[0], generator) < fields.sigmoid()).to(fields)
        return torch.stack([units.sample(field, generator.manual_seed(own)) for field in fields])

    return draw


def _partitions_by_length(model: Bipartite, rows: Tensor) -> Tensor:
    """log Z given each row's length: exact if that is cheap, else by mean field."""
    if exact.marginal_work(model, _NOMINAL_ROWS) <= exact.CHEAP_WORK:
        return exact.exact_log_partitions(model, rows)
    bounds = []
    for part in chunks(rows, max(model.coupling.shape)):
        given = model.like(part)
        guess = given.visible.mean(given.visible_bias.expand_as(part))
        for _ in range(_MEAN_FIELD_ITERATIONS):
            guess = given.visible.mean(given.visible_field(given.hidden.mean(given.hidden_field(guess))))
        bounds.append(belief.mean_field_bound(given, torch.full_like(part, torch.nan), guess))
    return torch.cat(bounds)


@torch.no_grad()
def row_scores(model: Model, visible: Any, generator: Generator | None = None) -> Tensor:
    """log p(v) + log Z of each row, in float64: the lower, the stranger the row. Labels are summed out.

    For an RBM it is exact: minus the free energy. For a DBM it is the mean-field bound. For a DBN it is the
    importance-weighted bound, with the same noise for every row, which the generator's seed chooses. So a
    row's score never depends on the other rows.

    Grey values are put into the same formula as they are, which ranks rows but is no probability. With NaN
    the score is of the observed values alone, exact for a small RBM and else a bound; in discrete data a row
    with more gaps thus scores higher. An RBM on word counts has a Z for each length; its scores are shifted
    so that all share that of the typical length.
    """
    deep = in_float64(as_deep(model))
    rows = checked_rows(deep, visible)
    if isinstance(deep, DBM):
        return boltzmann.bound_scores(deep, rows)
    if deep.directed:
        seed = 0 if generator is None else generator.initial_seed()
        parts = chunks(rows, _DRAWS * deep.widest)
        noise = (_same_noise_for_every_row(seed, rows.device) for _ in parts)
        return torch.cat([belief.bound_scores(deep, p, _DRAWS, n) for p, n in zip(parts, noise, strict=True)])
    top = deep.undirected()
    # Grey values match no listed visible state, so gaps are summed only by listing the hidden ones.
    can_sum = exact.state_count(top.hidden) <= exact.state_count(top.visible)
    can_sum &= exact.marginal_work(top, _NOMINAL_ROWS) <= exact.CHEAP_WORK
    scores = belief.rbm_scores(deep, rows, sum_gaps=can_sum)
    if not top.visible.has_lengths:
        return scores
    lengths = torch.nn.functional.pad(rows, (0, deep.classes))
    typical = top.visible.mean(torch.zeros_like(lengths[:1]))
    partitions = _partitions_by_length(top, torch.cat([typical, lengths]))
    return scores - partitions[1:] + partitions[0]
