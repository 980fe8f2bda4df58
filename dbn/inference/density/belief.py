"""log p(v) + log Z of each row under a DBN, where Z is its top RBM's. Labels are summed out."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Generator, Tensor

from dbn.inference.density import exact
from dbn.inference.inputs import CHUNK_VALUES, chunks
from dbn.models import DBN
from dbn.models.bipartite import Bipartite
from dbn.models.generative import padded
from dbn.models.layer_pair import LayerPair
from dbn.units import Units

Draw = Callable[[Units, Tensor], Tensor]
"""Samples units given their fields, (rows, draws, size)."""


def fresh_noise(generator: Generator) -> Draw:
    return lambda units, fields: units.sample(fields.flatten(0, 1), generator).view_as(fields)


def _standard(pair: LayerPair, values: Tensor) -> tuple[Tensor, Tensor | float]:
    return pair.standardize(values), pair.log_jacobian(values)


def top_scores(net: DBN, values: Tensor) -> Tensor:
    """Minus the top RBM's free energy of complete rows of its input."""
    model = net.top.bipartite()
    standard, jacobian = _standard(net.layer_pairs()[-1], values)
    if not net.classes:
        return jacobian - model.free_energy(standard)
    own = standard * model.visible_bias[: values.shape[1]] - net.top_input_units.energy(standard)
    return jacobian + own.sum(1) + model.label_scores(standard).logsumexp(1)


def mean_field_bound(model: Bipartite, rows: Tensor, guess: Tensor) -> Tensor:
    """A lower bound on log p(observed values) + log Z, with the hidden units as `guess` drives them."""
    hidden_field = model.hidden_field(guess)
    hidden = model.hidden.mean(hidden_field)
    above = model.hidden.log_normalizer(hidden_field) + (model.hidden_bias - hidden_field) * hidden
    field, known = model.visible_field(hidden), rows.nan_to_num()
    observed = known * field - model.visible.energy(known)
    return above.sum(1) + torch.where(rows.isnan(), model.visible.log_normalizer(field), observed).sum(1)


def rbm_scores(net: DBN, rows: Tensor, *, sum_gaps: bool) -> Tensor:
    """For a DBN of one RBM. Rows with gaps get their exact marginal if `sum_gaps`, else a bound on it."""
    scores = torch.cat([top_scores(net, part) for part in chunks(rows, net.widest)])
    incomplete = rows.isnan().any(1)
    if not incomplete.any():
        return scores
    model, pair = net.undirected(), net.layer_pairs()[0]
    if sum_gaps:
        standard, jacobian = _standard(pair, rows[incomplete])
        marginals = jacobian + exact.exact_log_marginals(model, padded(standard, model.visible.size))
        return scores.index_put((incomplete,), marginals.to(scores))
    label_biases = model.visible_bias[rows.shape[1] :]
    cases = [(net.undirected(label), bias) for label, bias in enumerate(label_biases)] or [(model, 0.0)]
    bounds = []
    for part in chunks(rows[incomplete], net.widest):
        (standard, jacobian), (guess, _) = _standard(pair, part), _standard(pair, pair.fill(part))
        by_label = [mean_field_bound(given, standard, guess) + bias for given, bias in cases]
        bounds.append(jacobian + torch.stack(by_label).logsumexp(0))
    return scores.index_put((incomplete,), torch.cat(bounds))


def _log_weights(net: DBN, rows: Tensor, draws: int, draw: Draw) -> Tensor:
    """log p(v, h) + log Z − log q(h | v) for some draws of h from the recognition weights, (rows, draws)."""
    pairs = net.layer_pairs()[:-1]
    field = pairs[0].up_field(pairs[0].fill(rows)).repeat_interleave(draws, 0)
    lower = rows.repeat_interleave(draws, 0)
    total = torch.zeros(len(lower), dtype=torch.float64, device=rows.device)
    for depth, pair in enumerate(pairs):
        field = pair.up_field(lower) if depth else field
        upper = draw(pair.upper, field.unflatten(0, (-1, draws))).flatten(0, 1)
        standard, jacobian = _standard(pair, lower)
        total += pair.lower.like(standard).log_probability(standard, pair.down_field(upper)) + jacobian
        total -= pair.upper.log_probability(upper, field)
        lower = upper
    return (total + top_scores(net, lower)).view(-1, draws)


def bound_scores(net: DBN, rows: Tensor, draws: int, draw: Draw) -> Tensor:
    """The importance-weighted bound (Burda et al. 2016); with one draw, the variational bound."""
    at_once = min(draws, max(1, CHUNK_VALUES // net.widest))
    counts = [min(at_once, draws - start) for start in range(0, draws, at_once)]
    scores = [
        torch.cat([_log_weights(net, part, count, draw) for count in counts], 1).logsumexp(1)
        for part in chunks(rows, at_once * net.widest)
    ]
    return torch.cat(scores) - math.log(draws)


def exact_work(net: DBN, rows: int) -> float:
    """The work of `exact_scores`."""
    layers = net.layer_units
    counts = [rows, *(exact.state_count(units) for units in layers[1:-1])]
    work = counts[-1] * layers[-1].size * max(1, net.classes)
    for (lower, upper), units in zip(pairwise(counts), layers, strict=False):
        work += exact.pairing_work(lower, upper, units.size) + upper * units.size
    return work


def exact_scores(net: DBN, rows: Tensor) -> Tensor:
    """Sum out one layer after another, from the top. The model must be in float64."""
    pairs = net.layer_pairs()[:-1]

    def states(pair: LayerPair) -> Iterator[Tensor]:
        return exact.all_states(pair.upper, net.widest, rows.device)

    scores = torch.cat([top_scores(net, part) for part in states(pairs[-1])])
    for depth, pair in reversed(list(enumerate(pairs))):
        lower = torch.cat(list(states(pairs[depth - 1]))) if depth else rows
        standard, jacobian = _standard(pair, lower)
        weights = scores.split(len(next(states(pair))))
        components = zip(weights, map(pair.down_field, states(pair)), strict=True)
        scores = jacobian + exact.log_mixture(pair.lower, standard, components)
    return scores
