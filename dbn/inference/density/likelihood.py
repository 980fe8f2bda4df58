"""The likelihood of data, and log Z: exact where that is affordable, else estimated or bounded."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from dbn.errors import DBNError, warn
from dbn.inference.density import belief, boltzmann, exact
from dbn.inference.density.ais import annealed_partition
from dbn.inference.density.estimate import Estimate, Kind
from dbn.inference.density.scores import in_float64
from dbn.inference.density.settings import LikelihoodSettings
from dbn.inference.inputs import as_deep, at_most, binarized, checked_rows
from dbn.models import DBM, DBN, Model
from dbn.models.bipartite import Bipartite
from dbn.models.generative import padded
from dbn.randomness import given_or_fresh
from dbn.ranks import ALONE, Ranks
from dbn.validation import validated

_DEFAULT = LikelihoodSettings()
_BASE_ROWS = 1000
# A sampled bound averages at least this many rows, repeating them if need be, and redraws some for its error.
_FEWEST_BOUNDS, _REDRAWN = 1000, 300
_WEIGHTS_BY_DRAWS = 20_000_000


@dataclass(frozen=True)
class _Scores:
    """log p(v) + log Z of each row, with the name of the bound if it is one."""

    values: Tensor
    bound: str | None = None
    stderr: float = 0.0


def _is_summed(work: float, settings: LikelihoodSettings) -> bool:
    if settings.method == "exact":
        exact.check_work(work)
        return True
    return work <= exact.CHEAP_WORK


def _score_work(model: DBN | DBM, rows: int) -> float:
    """The work of summing out the hidden layers of a DBM, or of a DBN with directed layers."""
    if isinstance(model, DBM):
        return exact.marginal_work(model.undirected(), rows)
    return belief.exact_work(model, rows) if model.directed else 0


@torch.no_grad()
def check_summable(model: DBN | DBM, rows: int) -> None:
    """Refuse now what `method="exact"` would refuse later."""
    exact.check_work(max(exact.partition_work(model.undirected()), _score_work(model, rows)))


def _shared_out(score: Callable[[Tensor], Tensor], rows: Tensor, ranks: Ranks) -> Tensor:
    """`score` of every row, of which each process does its part."""
    if ranks.size == 1:
        return score(rows).cpu()
    own = ranks.shard(torch.arange(len(rows)))
    scores = torch.empty(len(rows), dtype=torch.float64)
    for indices, part in ranks.gather((own, score(rows[own]).cpu())):
        scores[indices] = part
    return scores


def _sampled_bound(
    model: DBN | DBM, rows: Tensor, settings: LikelihoodSettings, generator: Generator, ranks: Ranks
) -> _Scores:
    if isinstance(model, DBM):
        name = f"annealed posterior ({settings.posterior_steps} steps)"
        bound = partial(boltzmann.annealed_scores, model, steps=settings.posterior_steps, generator=generator)
    else:
        draws = settings.importance_samples
        if draws == "auto":
            draws = min(max(_WEIGHTS_BY_DRAWS // model.weight_count, 10), 100)
        name = "variational" if draws == 1 else f"importance-weighted ({draws} samples)"
        bound = partial(belief.bound_scores, model, draws=draws, draw=belief.fresh_noise(generator))
    score = partial(_shared_out, bound, ranks=ranks)
    repeated = rows if len(rows) >= _FEWEST_BOUNDS else rows.repeat(-(-_FEWEST_BOUNDS // len(rows)), 1)
    scores = score(repeated)
    variance = (at_most(scores, _REDRAWN) - score(at_most(repeated, _REDRAWN))).square().mean() / 2
    return _Scores(scores.view(-1, len(rows)).mean(0), name, math.sqrt(variance / len(scores)))


def _scores(
    model: DBN | DBM, rows: Tensor, settings: LikelihoodSettings, generator: Generator, ranks: Ranks
) -> _Scores:
    if isinstance(model, DBN) and not model.directed:
        incomplete = int(rows.isnan().any(1).sum())
        summed = not incomplete or _is_summed(exact.marginal_work(model.undirected(), incomplete), settings)
        values = belief.rbm_scores(in_float64(model), rows.double(), sum_gaps=summed)
        return _Scores(values.cpu(), None if summed else "mean field")
    if settings.method in ("auto", "exact") and _is_summed(_score_work(model, len(rows)), settings):
        if isinstance(model, DBM):
            return _Scores(boltzmann.exact_scores(in_float64(model), rows.double()).cpu())
        return _Scores(belief.exact_scores(in_float64(model), rows.double()).cpu())
    if isinstance(model, DBM) and not (settings.posterior_steps and len(model.weights) > 1):
        return _Scores(_shared_out(lambda own: boltzmann.bound_scores(model, own), rows, ranks), "mean field")
    return _sampled_bound(model, rows, settings, generator, ranks)


def _is_partition_summed(model: Bipartite, settings: LikelihoodSettings) -> bool:
    return settings.method != "ais" and _is_summed(exact.partition_work(model), settings)


def _exactly(value: Tensor) -> Estimate:
    return Estimate(float(value), 0.0, "exact", "exact")


def _given_one_length(top: Bipartite, rows: Tensor) -> Bipartite:
    lengths = torch.stack(
        [rows[:, span].sum(1) for span, block in top.visible.blocks if block.has_lengths], 1
    )
    if (lengths != lengths[0]).any():
        raise DBNError(
            "Each length of a row of word counts has its own log Z, and AIS finds one at a time. Score rows "
            "of one length, or use a hidden layer small enough to sum exactly (about 16 units)."
        )
    return top.like(padded(rows[:1], top.visible.size))


@torch.no_grad()
def estimate_partition(
    model: Model, settings: LikelihoodSettings, generator: Generator, ranks: Ranks = ALONE
) -> Estimate:
    """`log_partition` without its warnings. Every process has its own generator, but the same result."""
    top = as_deep(model).undirected()
    if _is_partition_summed(top, settings):
        return _exactly(exact.exact_log_partition(top))
    return annealed_partition(top, settings, generator, ranks)


@torch.no_grad()
def estimate_likelihood(
    model: Model,
    rows: Tensor,
    settings: LikelihoodSettings,
    generator: Generator,
    ranks: Ranks = ALONE,
    weights: Tensor | None = None,
    anneal: Callable[[], Estimate] | None = None,
) -> Estimate:
    """`log_likelihood` without its warnings, and with `weights` for the rows if they have any.

    Each process passes the same rows and its own generator, and gets the same result. `anneal` stands in
    for AIS, where log Z is not summed.
    """
    deep = as_deep(model)
    rows, binarization = binarized(deep.layer_units[0], checked_rows(deep, rows))
    top = deep.undirected()
    has_lengths, is_summed = top.visible.has_lengths, _is_partition_summed(top, settings)
    if has_lengths and not is_summed:
        top = _given_one_length(top, rows)
    scores = _scores(deep, rows, settings, generator, ranks)
    by_row = scores.values
    shares = torch.ones_like(by_row) if weights is None else weights.cpu().double()
    shares = shares / shares.sum()
    if not is_summed and anneal:
        partition = anneal()
    elif not is_summed:
        states = deep.data_states(at_most(rows, max(_BASE_ROWS, settings.reverse_rows)), generator)
        partition = annealed_partition(top, settings, generator, ranks, states)
    elif has_lengths:
        partitions = exact.exact_log_partitions(top, rows).cpu()
        partition, by_row = _exactly(shares @ partitions), by_row - partitions
    else:
        partition = _exactly(exact.exact_log_partition(top))
    if not by_row.isfinite().all():
        raise DBNError("Some rows have no finite likelihood: the model or the data holds extreme values.")

    def less(log_z: Estimate) -> Estimate:
        kind: Kind = "bound" if scores.bound else log_z.kind
        method = f"{scores.bound}, {log_z.method} log Z" if scores.bound else log_z.method
        value = float(shares @ scores.values) - log_z.value
        return Estimate(value, math.hypot(scores.stderr, log_z.stderr), kind, method)

    return replace(
        less(partition),
        binarization=binarization,
        row_stderr=float((shares * (by_row - shares @ by_row)).norm()) / math.sqrt(1 - 1 / len(rows))
        if len(rows) > 1
        else None,
        effective_samples=partition.effective_samples,
        reverse=None if partition.reverse is None else less(partition.reverse),
        log_partition=replace(partition, doubts=()),
        doubts=partition.doubts,
    )


def _warned(estimate: Estimate) -> Estimate:
    for doubt in estimate.doubts:
        warn(doubt)
    return estimate


def log_partition(
    model: Model,
    *,
    method: str = _DEFAULT.method,
    runs: int = _DEFAULT.runs,
    temperatures: int | str = _DEFAULT.temperatures,
    generator: Generator | None = None,
) -> Estimate:
    """log Z of an RBM, a DBM or a DBN's top RBM, so that p(v) = exp(−free energy) / Z.

    Parameters
    ----------
    method : "exact" sums over the smaller side, "ais" estimates by annealed importance sampling, and "auto"
        sums if that takes a few seconds at most.
    runs, temperatures : the number of AIS chains and their length.

    With multinomial units it is the log Z of a row of the typical length, `trials`.

    Examples
    --------
    >>> from dbn.models import RBM
    >>> print(log_partition(RBM.from_parameters(torch.zeros(3, 2), torch.zeros(3), torch.zeros(2))))
    3.466 (exact)
    """
    if method == "bound":
        raise DBNError("log Z has no method 'bound'. Choose 'auto', 'exact' or 'ais'.")
    settings = validated(LikelihoodSettings, {"method": method, "runs": runs, "temperatures": temperatures})
    generator = given_or_fresh(generator, as_deep(model).reference.device)
    return _warned(estimate_partition(model, settings, generator))


def log_likelihood(
    model: Model,
    visible: Any,
    *,
    method: str = _DEFAULT.method,
    runs: int = _DEFAULT.runs,
    temperatures: int | str = _DEFAULT.temperatures,
    importance_samples: int | str = _DEFAULT.importance_samples,
    posterior_steps: int = _DEFAULT.posterior_steps,
    reverse_rows: int = _DEFAULT.reverse_rows,
    generator: Generator | None = None,
) -> Estimate:
    """The mean log p(v) of the rows of `visible`, in nats, under an RBM, a DBN or a DBM.

    Labels and NaN are summed out. Grey values in discrete units are first sampled, with a fixed seed. An
    estimate that cannot be trusted comes with `doubts` and a warning.

    Parameters
    ----------
    method : "exact" sums over all states. "ais" estimates log Z, and "bound" takes the lower bound of a DBN
        or DBM, with log Z exact if that is cheap. "auto" sums whatever takes a few seconds at most.
    runs, temperatures : the number of AIS chains and their length.
    importance_samples : the draws a row in a DBN's bound; 1 gives the variational bound.
    posterior_steps : for a DBM, the annealing steps that tighten its bound; 0 gives the mean-field bound.
    reverse_rows : how many rows reverse AIS starts from; 0 switches it off.

    Examples
    --------
    >>> from dbn.models import RBM
    >>> rbm = RBM.from_parameters(torch.zeros(3, 2), torch.zeros(3), torch.zeros(2))
    >>> round(log_likelihood(rbm, [[0, 1, 1]]).value, 3)
    -2.079
    """
    given = {"method": method, "runs": runs, "temperatures": temperatures, "reverse_rows": reverse_rows}
    given |= {"importance_samples": importance_samples, "posterior_steps": posterior_steps}
    settings = validated(LikelihoodSettings, given)
    generator = given_or_fresh(generator, as_deep(model).reference.device)
    return _warned(estimate_likelihood(model, visible, settings, generator))
