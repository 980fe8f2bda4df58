"""log Z by annealed importance sampling (Neal 2001), forward and in reverse (Burda et al. 2015)."""

import math
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Generator, Tensor

from dbn.errors import DBNError
from dbn.inference.density.estimate import Estimate
from dbn.inference.density.settings import LikelihoodSettings
from dbn.inference.inputs import chunks, exactly
from dbn.models.bipartite import Bipartite
from dbn.ranks import Ranks
from dbn.samplers.annealing import AnnealingPath
from dbn.samplers.population import TrajectoryPath

Path = AnnealingPath | TrajectoryPath

# Salakhutdinov and Murray (2008) took 14,500 temperatures for 784 × 500 weights.
_MOST_TEMPERATURES, _THEIR_WEIGHTS, _FEWEST_TEMPERATURES = 14_500, 784 * 500, 5000
_STRETCHES = 25
_PILOT_RUNS = 100
_PILOT_SHARE = 0.05
# Neutral rows that smooth a base. A pilot run may have missed a mode, so it is trusted less than data.
_DATA_SMOOTHING, _PILOT_SMOOTHING = 10, 40
_FEWEST_EFFECTIVE = 10
_WIDEST_GAP = 0.5


def temperature_count(model: Bipartite, settings: LikelihoodSettings) -> int:
    if settings.temperatures != "auto":
        return settings.temperatures
    count = _MOST_TEMPERATURES * (model.coupling.products / _THEIR_WEIGHTS) ** (1 / 3)
    return min(max(int(round(count, -2)), _FEWEST_TEMPERATURES), _MOST_TEMPERATURES)


def _with_base(model: Bipartite, states: Tensor, smoothing: int) -> Bipartite:
    """The model with a base that has the moments of these states, smoothed so that it rules out nothing."""
    neutral = model.visible.mean(torch.zeros_like(states[:1]))[0]
    mean = (states.sum(0) + smoothing * neutral) / (len(states) + smoothing)
    return replace(model, base=model.visible.match(mean, (states - mean).square().mean(0)))


def _pilot(path: Path, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """A short run: where its chains end, and how much each stretch of the path spreads their weights."""
    steps = max(1, round(_PILOT_SHARE * count / _STRETCHES))
    states, spreads = path.draw_base(_PILOT_RUNS, generator), []
    for low, high in pairwise(path.ladder(_STRETCHES + 1).tolist()):
        states, gains = path.run(states, torch.linspace(low, high, steps + 1, dtype=torch.float64), generator)
        spreads.append(gains.std())
    return states, _finite(torch.stack(spreads).cpu())


def _schedule(path: Path, count: int, generator: Generator) -> Tensor:
    """`count` inverse temperatures, dense where a pilot run finds that the model changes fast.

    A stretch adds variance in proportion to spread² / steps, so the sum is least with steps ∝ spread. Half of
    the steps are shared out evenly, in case the pilot missed something.
    """
    edges, spreads = path.ladder(_STRETCHES + 1), _pilot(path, count, generator)[1] + 1e-12
    shares = (spreads / spreads.sum() + 1 / _STRETCHES) / 2
    ends = shares.cumsum(0)
    progress = torch.linspace(0, 1, count, dtype=torch.float64)
    stretch = torch.searchsorted(ends, progress).clamp(max=_STRETCHES - 1)
    betas = edges[stretch + 1] - (ends[stretch] - progress) / shares[stretch] * edges.diff()[stretch]
    betas[0], betas[-1] = 0, 1
    return betas


def _finite(values: Tensor) -> Tensor:
    if not values.isfinite().all():
        raise DBNError(
            "This model has no finite log Z: its chains run off to infinity. With real-valued units on both "
            "sides the weights must stay small; raise weight_decay, or use bernoulli hidden units."
        )
    return values


def _log_mean(log_values: Tensor) -> Tensor:
    return log_values.logsumexp(-1) - math.log(log_values.shape[-1])


def _log_weights(path: Path, states: Tensor, betas: Tensor, generator: Generator) -> Tensor:
    parts = chunks(states, max(path.model.coupling.shape))
    return torch.cat([path.run(part, betas, generator)[1] for part in parts]).cpu()


def _forward(log_weights: Tensor, temperatures: int) -> Estimate:
    runs, shares = len(log_weights), log_weights.softmax(0)
    effective = float(1 / shares.square().sum())
    doubts = []
    if effective < min(_FEWEST_EFFECTIVE, 0.9 * runs):
        doubts.append(
            f"Only {effective:.1f} of {runs} AIS runs count, so log Z may be far too low, and the likelihood "
            f"too high. Raise `temperatures` (now {temperatures}), or `runs`."
        )
    elif runs < _FEWEST_EFFECTIVE:
        doubts.append(f"{runs} AIS runs are too few to tell the error of log Z. Raise `runs`.")
    stderr = float(shares.std() * math.sqrt(runs))
    value = float(_log_mean(log_weights))
    return Estimate(value, stderr, "estimate", "ais", effective_samples=effective, doubts=tuple(doubts))


def _beside(forward: Estimate, by_row: Tensor, temperatures: int) -> Estimate:
    """Add the reverse estimate. In each row's log Z its free energy cancels: that is the control variate."""
    stderr = float(by_row.std()) / math.sqrt(len(by_row))
    reverse = Estimate(float(by_row.mean()), stderr, "estimate", "reverse ais")
    gap, doubts = abs(reverse.value - forward.value), forward.doubts
    if gap > _WIDEST_GAP + 2 * math.hypot(stderr, forward.stderr):
        doubts += (
            f"AIS and reverse AIS are {gap:.1f} nats apart, so either may be that far off. "
            f"Raise `temperatures` (now {temperatures}).",
        )
    return replace(forward, reverse=reverse, doubts=doubts)


@torch.no_grad()
def annealed_partition(
    model: Bipartite,
    settings: LikelihoodSettings,
    generator: Generator,
    ranks: Ranks,
    data_states: Tensor | None = None,
) -> Estimate:
    """log Z. `data_states` are visible states like the data's: reverse AIS starts from them.

    Every weight is an unbiased estimate of Z, so processes can pool theirs although each plans its own path.
    """
    count = temperature_count(model, settings)
    if model.base is None and data_states is not None:
        model = _with_base(model, data_states, _DATA_SMOOTHING)
    elif model.base is None:
        model = _with_base(model, _pilot(AnnealingPath(model), count, generator)[0], _PILOT_SMOOTHING)
    path: Path = AnnealingPath(model) if model.trajectory is None else TrajectoryPath(model)
    betas, base = _schedule(path, count, generator), float(path.base_log_partition())
    starts = path.draw_base(ranks.share(settings.runs), generator)
    log_weights = torch.cat(ranks.gather(base + _log_weights(path, starts, betas, generator)))
    forward = _forward(_finite(log_weights), count)
    if data_states is None or not settings.reverse_rows:
        return forward
    # Two rows are the fewest that have a standard error. Together they get as many chains as the forward run.
    rows = max(2, settings.reverse_rows)
    chains = -(-settings.runs // rows)
    starts = ranks.shard(exactly(data_states, rows)).repeat_interleave(chains, 0)
    log_weights = _log_weights(path, starts, betas.flip(0), generator).view(-1, chains)
    return _beside(forward, _finite(torch.cat(ranks.gather(base - _log_mean(log_weights)))), count)
