"""Chooses the number of groups and their prior by cross-validation, and averages the best mixtures."""

from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from dbn.models.table.mixture import Mixture
from dbn.randomness import subsample
from dbn.training.table.groups import Cells, Fit, Prior

_GROUP_COUNTS = (2, 3, 5, 8, 13, 22, 36, 60, 100)
_STEPS = {"ridge": (8.0, 1e-12, 10.0), "pooling": (3.0, 5.0, 1e5), "smoothing": (3.0, 0.01, 30.0)}
"""The factor by which each part of the prior moves, and its limits."""
_HELD_OUT = 1000
_FEWEST_ROWS = 10
_ROWS_A_GROUP = 8
_MOST_WORK = 3e8
"""Multiplications in one round."""
_LEAST_SHARE = 0.03
_CLINGING_COST = 0.5


@dataclass(frozen=True)
class _Candidate:
    """One fit for each fold, and the log-density that each gives to the rows that it did not see."""

    fits: list[Fit]
    tests: list[Cells]
    prior: Prior
    scores: Tensor

    @classmethod
    def of(cls, fits: list[Fit], tests: list[Cells], prior: Prior) -> "_Candidate":
        scores = [fit.mixture(prior).log_density(test.rows) for fit, test in zip(fits, tests, strict=True)]
        return cls(fits, tests, prior, torch.cat(scores))

    @property
    def shares(self) -> Tensor:
        weights = torch.cat([test.weights for test in self.tests])
        return weights / weights.sum()

    @property
    def typical(self) -> float:
        """The mean score, with the wildest rows reined in."""
        return float(self.scores.clamp(min=self.scores.quantile(0.05)).mean())

    def gain_over(self, other: "_Candidate") -> float:
        """In nats a row. A few wild rows do not decide it."""
        gains = self.scores - other.scores
        return float(self.shares @ gains.clamp(gains.median() - 20, gains.median() + 20))

    def tuned(self) -> "_Candidate":
        best = self
        for name, (step, least, most) in _STEPS.items():
            start = best
            for factor in (step, 1 / step):
                while least <= (value := getattr(best.prior, name) * factor) <= most:
                    tried = self.of(self.fits, self.tests, replace(best.prior, **{name: value}))
                    if tried.gain_over(best) < 0.003:
                        break
                    best = tried
                if best is not start:
                    break
        return best

    def next(self, fits: list[Fit], rounds: int, generator: Generator) -> "_Candidate":
        fits = [fit.improved(self.prior, rounds, generator) for fit in fits]
        return self.of(fits, self.tests, self.prior).tuned()

    def penalized(self) -> "_Candidate":
        """A mixture that clings to its own rows would give them away in its samples."""
        own = [fit.cells.take(subsample(len(fit.filled), 2 * len(self.tests[0].rows))) for fit in self.fits]
        lead = self.of(self.fits, own, self.prior).typical - self.typical
        return replace(self, scores=self.scores - _CLINGING_COST * max(lead, 0))


def _one_group(cells: Cells, rounds: int, generator: Generator) -> _Candidate:
    """Gaps that are drawn with a wide ridge hide how narrow the data is, so the two take turns."""
    count = len(cells.rows)
    parts = torch.randperm(count, generator=generator).tensor_split(max(5, count // _HELD_OUT * 2))
    parts = parts[: max(2, round(_HELD_OUT / len(parts[0])))]
    fits = [Fit.single(cells.take(~torch.isin(torch.arange(count), part))) for part in parts]
    best = _Candidate.of(
        fits, [cells.take(part) for part in parts], Prior(pooling=2.0 * len(cells.floor) + 5)
    )
    for turn in range(rounds):
        tried = best.next(best.fits, rounds, generator)
        if turn and tried.gain_over(best) < 0.1:
            break
        best = tried
    return best


def _stacked(candidates: list[_Candidate]) -> list[float]:
    """The shares that give held-out rows the highest likelihood (Smyth and Wolpert 1999)."""
    scores, rows = torch.stack([one.scores for one in candidates], 1), candidates[0].shares
    shares = torch.ones_like(scores[0])
    for _ in range(100):
        shares = rows @ (scores + shares.log()).softmax(1)
    return shares.tolist()


def best_mixture(cells: Cells, rounds: int, generator: Generator) -> Mixture:
    """`rounds` limits both the rounds of each fit and the numbers of groups that are tried."""
    count, work = len(cells.rows), len(cells.floor) ** 2 + cells.rows.shape[1]
    if count < _FEWEST_ROWS:
        prior = Prior(ridge=0.3)
        return Fit.single(cells).improved(prior, rounds, generator).mixture(prior)
    candidates = [best := _one_group(cells, rounds, generator).penalized()]
    for groups in _GROUP_COUNTS[:rounds]:
        is_past_best = groups > 8 and all(best is not one for one in candidates[-2:])
        is_too_slow = groups > 8 and count * groups * work > _MOST_WORK
        if is_past_best or is_too_slow or groups > count / _ROWS_A_GROUP:
            break
        fits = [fit.split(groups, generator) for fit in candidates[0].fits]
        candidates.append(candidates[-1].next(fits, rounds, generator).penalized())
        best = candidates[-1] if candidates[-1].gain_over(best) > 0.01 else best
    members, shares = [], []
    for one, share in zip(candidates, _stacked(candidates), strict=True):
        if share < _LEAST_SHARE:
            continue
        # Every fold would lead to the same single group, but each splits the rows in its own way.
        fits = one.fits[: 1 if one is candidates[0] else max(1, round(10 * share))]
        members += [fit.on(cells, one.prior, generator).mixture(one.prior) for fit in fits]
        shares += [share / len(fits) for _ in fits]
    return Mixture.joined(members, shares)
