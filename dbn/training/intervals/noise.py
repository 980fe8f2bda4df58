"""Learns how the size of a prediction's error depends on the row, by boosting soft steps."""

import torch
from torch import Tensor

from dbn.models.intervals import Intervals, soft_steps

_KNOTS = (-1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5)
"""In deviations from a clue's mean."""
_STEEPNESS = 8
_FOLDS, _ROUNDS, _PATIENCE, _RATE = 10, 300, 20, 0.15
_LARGEST_PULL = 4
"""One wild error may not claim a step for itself."""
_LEAST_ERROR = 1e-6


def _boosted(steps: Tensor, errors: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weights and the bias of a log scale, and each row's log scale from a fit that left it out.

    The fits without each fold and the one on all rows run side by side. Each round adds the one step that
    most raises a Laplace likelihood, and the rows that were left out say when to stop.
    """
    rows, fits = torch.arange(len(errors)), torch.arange(_FOLDS + 1)
    fold = rows % _FOLDS
    shares = weights * (fold != fits[:, None])
    shares /= shares.sum(1, keepdim=True)
    means = shares @ steps
    variances = (shares @ steps.square() - means.square()).clamp(min=0) + 1e-3
    weight, bias = torch.zeros_like(means), (shares @ errors).log()
    logs = bias[:, None].repeat(1, len(errors))
    least, best_round = torch.inf, 0
    for number in range(_ROUNDS):
        ratios = errors / logs.exp()
        loss = float(weights @ (logs + ratios)[fold, rows])
        if not number or loss < least:
            least, best_round, best = loss, number, (weight[-1].clone(), bias[-1].clone(), logs[fold, rows])
        elif number - best_round > _PATIENCE:
            break
        pulls = shares * (ratios - 1).clamp(max=_LARGEST_PULL)
        covariances = pulls @ steps - pulls.sum(1, keepdim=True) * means
        chosen = (covariances.square() / variances).argmax(1)
        change = _RATE * (covariances / variances)[fits, chosen]
        logs += change[:, None] * steps.T[chosen]
        level = (shares * errors / logs.exp()).sum(1).log()
        logs += level[:, None]
        weight[fits, chosen] += change
        bias += level
    return best


def fit_intervals(clues: Tensor, usable: Tensor, errors: Tensor, weights: Tensor) -> Intervals:
    """From held-out rows on the CPU. `usable` lists the columns of `clues` that the noise may depend on."""
    errors, weights = errors.double().abs().clamp(min=_LEAST_ERROR), weights.double()
    columns = usable.repeat_interleave(len(_KNOTS))
    mean, deviation = clues.double().mean(0)[columns], clues.double().std(0, correction=0)[columns]
    knots = mean + deviation * torch.tensor(_KNOTS).repeat(len(usable))
    slopes = torch.where(deviation > _LEAST_ERROR, _STEEPNESS / deviation, 0)
    steps = soft_steps(clues, columns, knots, slopes)
    fits = [_boosted(steps, own, weights) for own in errors.T]
    weight, bias, logs = (torch.stack(part, -1) for part in zip(*fits, strict=True))
    scores, order = (errors / logs.exp()).sort(0)
    used = weight.any(1)
    state = {"columns": columns, "knots": knots, "slopes": slopes, "weight": weight}
    state = {name: values[used] for name, values in state.items()}
    state |= {"bias": bias, "scores": scores, "shares": weights[order].cumsum(0) / weights.sum()}
    intervals = Intervals(len(bias), int(used.sum()), len(scores))
    intervals.load_state_dict(state)
    return intervals
