"""Chooses the number of groups and their prior by cross-validation, and averages the best mixtures."""

from dataclasses import replace

import torch
from torch import Generator, Tensor

from dbn.models.table.mixture import Mixture
from dbn.training.table.groups import Cells, Fit, Prior

_GROUP_COUNTS = (1, 2, 3, 4, 6, 9, 14, 22, 35, 56, 90)
_STEPS = {"ridge": (8.0, 1e-12, 10.0), "pooling": (3.0, 1.0, 1e5), "smoothing": (3.0, 0.01, 1e3)}
_ROUNDS = 20
_HELD_OUT = 1500
_MOST_WORK = 1e9
VERBOSE = False


def _held_out(fits: list[Fit], tests: list[Cells], prior: Prior) -> Tensor:
    return torch.cat([fit.mixture(prior).log_density(t.rows) for fit, t in zip(fits, tests, strict=True)])


def _tuned(fits: list[Fit], tests: list[Cells], prior: Prior) -> tuple[Prior, Tensor]:
    weights, scores = torch.cat([test.weights for test in tests]), _held_out(fits, tests, prior)
    for name, (step, least, most) in _STEPS.items():
        for factor in (step, 1 / step):
            start = prior
            while least <= (value := getattr(prior, name) * factor) <= most:
                tried = _held_out(fits, tests, other := replace(prior, **{name: value}))
                if weights @ (tried - scores).clamp(-10, 10) < 1e-3 * weights.sum():
                    break
                prior, scores = other, tried
            if prior is not start:
                break
    return prior, scores


def _stacked(scores: Tensor, weights: Tensor) -> Tensor:
    """The shares of the candidates that give held-out rows the highest likelihood (Smyth and Wolpert 1999)."""
    shares = torch.ones_like(scores[0]) / scores.shape[1]
    for _ in range(100):
        shares = weights @ (scores + shares.log()).softmax(1) / weights.sum()
    return shares


def best_mixture(cells: Cells, generator: Generator) -> Mixture:
    count, reals = len(cells.rows), len(cells.floor)
    parts = torch.randperm(count, generator=generator).tensor_split(min(count, max(5, count // _HELD_OUT)))
    parts = parts[: max(2, round(_HELD_OUT / len(parts[0])))]
    tests = [cells.take(part) for part in parts]
    trains = [cells.take(~torch.isin(torch.arange(count), part)) for part in parts]
    weights, prior = torch.cat([test.weights for test in tests]), Prior(pooling=2.0 * reals + 5)
    singles = [Fit.seeded(own, own.rows[:, :reals].nan_to_num(), 1, generator) for own in trains]
    candidates, best, failures = [], -torch.inf, 0
    for groups in _GROUP_COUNTS:
        if groups > 1 and (groups > count / 8 or count * groups * (reals**2 + cells.rows.shape[1]) > _MOST_WORK):
            break
        fits = [Fit.seeded(one.cells, one.filled, groups, generator) for one in singles]
        last = -torch.inf
        for _ in range(10 if groups == 1 else 1):
            fits = [fit.improved(prior, _ROUNDS, generator) for fit in fits]
            prior, scores = _tuned(fits, tests, prior)
            if VERBOSE: print("  ", scores.mean(), prior.ridge)
            if scores.mean() < last + 0.1:
                break
            last = scores.mean()
        singles = fits if groups == 1 else singles
        candidates.append((fits, prior, scores))
        score = float(weights @ scores / weights.sum())
        if VERBOSE: print(groups, round(score, 3), prior)
        failures, best = 0 if score > best + 0.01 else failures + 1, max(best, score)
        if failures == 2 and groups >= 6:
            break
        failures = min(failures, 1)
    shares = _stacked(torch.stack([scores for *_, scores in candidates], 1), weights).tolist()
    members, kept = [], []
    for (fits, prior, _), share in zip(candidates, shares, strict=True):
        if share >= 0.03:
            fits = fits[: 1 if len(fits[0].mass) == 1 else max(1, round(10 * share))]
            members += [fit.on(cells, prior, generator).improved(prior, 3, generator).mixture(prior) for fit in fits]
            kept += [share / len(fits)] * len(fits)
    if VERBOSE: print([round(s, 2) for s in shares])
    return Mixture.joined(members, kept)
