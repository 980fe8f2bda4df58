"""A quick check-up of a trained model."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Generator, Tensor

from dbn.inference.checks.health import UnitHealth, unit_health
from dbn.inference.checks.mixing import chain_time
from dbn.inference.checks.moments import affordable_samples, correlations, liveliest
from dbn.inference.density import belief, boltzmann
from dbn.inference.density.scores import row_scores
from dbn.inference.inputs import as_deep, at_most, checked_rows, exactly
from dbn.models import DBM, DBN, Model
from dbn.samplers.annealing import AnnealingPath
from dbn.samplers.tempering import temper

# Multiplications that each part of the check-up may take, about.
_PRODUCTS = 1e10
_CHAINS = 24
_TEMPERATURES, _TEMPERED_CHAINS, _TEMPERED_STEPS = 10, 6, 10
_MEAN_COLUMNS, _CORRELATED_COLUMNS = 1000, 40
# Sampling starts by annealing, which makes up for slow chains, so only nearly frozen ones get a warning.
_SLOWEST_MIXING, _FROZEN = 1000, 3000
_RAREST_SWAPS = 0.05


@dataclass(frozen=True)
class Diagnostics:
    layers: list[UnitHealth]
    """One for each hidden layer, from the bottom."""
    autocorrelation_time: float
    """Gibbs sweeps between independent states of the undirected part. Long times are extrapolated."""
    mixes: bool
    """Whether that is under 1,000, the default length of a sampling chain."""
    swap_rates: list[float]
    """The chance of a swap between neighbours among 10 temperatures, hottest first."""
    free_energy_gap: float | None
    """Validation less training free energy, in nats a row: it grows with overfitting."""
    free_energy_gap_stderr: float | None
    data_means: list[float]
    model_means: list[float]
    """Of the same columns: all, or the 1,000 that vary most."""
    data_correlations: list[float]
    model_correlations: list[float]
    """Of the same pairs of columns: all pairs among the 40 that vary most."""
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, without the fields that do not apply."""
        return {name: value for name, value in asdict(self).items() if value is not None}


def _quick_scores(model: DBN | DBM, rows: Tensor, generator: Generator) -> Tensor:
    if isinstance(model, DBM):
        return boltzmann.bound_scores(model, rows, max_iterations=20)
    if model.directed:
        return belief.bound_scores(model, rows, 1, belief.fresh_noise(generator))
    if model.layer_units[0].has_lengths:
        return row_scores(model, rows)
    return belief.rbm_scores(model, rows, sum_gaps=False)


def _gap(train: Tensor, valid: Tensor) -> tuple[float, float, str | None]:
    """From the scores of both sets of rows: the gap, its standard error and any warning."""
    gap = float(train.mean() - valid.mean())
    stderr = math.sqrt(train.var() / len(train) + valid.var() / len(valid))
    if gap - 3 * stderr <= max(1, float(train.std()) / 2):
        return gap, stderr, None
    warning = (
        f"The model overfits: validation rows are {gap:.1f} nats less likely than training rows. Lower "
        "`epochs` or raise `weight_decay` under `pretrain`, or make `model.hidden` smaller."
    )
    return gap, stderr, warning


def _mixing_warning(time: float, swap_rates: Tensor) -> str | None:
    if time < _FROZEN:
        return None
    enough = _TEMPERATURES if swap_rates.min() > _RAREST_SWAPS else 5 * _TEMPERATURES
    return (
        f"Gibbs chains hardly move between modes (autocorrelation time about {time:,.0f} sweeps), so samples "
        f"may show them in the wrong proportions. Set `temperatures: {enough}` under `sample`; to learn the "
        "proportions too, raise `gibbs_steps` under `pretrain`, or set `method` to `trajectory` for binary "
        "rows and to `tempering` for real values."
    )


def _means_warning(model: DBN | DBM, train: Tensor, samples: Tensor) -> str | None:
    mean = train.nanmean(0)
    variance = (train - mean).square().nanmean(0)
    # Real-valued columns count alike whatever their units; rare discrete ones count little.
    is_real = model.bottom.real_mask[: train.shape[1]]
    weight = torch.where(is_real, torch.where(variance > 0, 1 / variance, 0), 1)
    spread = float((weight * variance).nansum())
    error = math.sqrt(float((weight * (samples.mean(0) - mean).square()).nansum()) / spread) if spread else 0
    if error < 0.75 + 3 / math.sqrt(len(train)):
        return None
    return (
        f"The model's samples are unlike the data: their means are off by {error:.1f} of the data's standard "
        "deviation. Under `pretrain`, set `method: pcd`, raise `gibbs_steps` or lower `learning_rate`."
    )


def _plain(values: Tensor) -> list[float]:
    return [float(f"{value:.5g}") for value in values.nan_to_num().tolist()]


@torch.no_grad()
def diagnose(model: Model, train: Tensor, valid: Tensor | None, generator: Generator) -> Diagnostics:
    """Check the hidden units, the chains, overfitting and the samples' moments, at a bounded cost."""
    deep = as_deep(model)
    row_count = int(min(max(_PRODUCTS / 20 / deep.weight_count, 200), 2000))
    train = checked_rows(deep, at_most(torch.as_tensor(train), 2000))
    few = at_most(train, row_count)
    units = deep.layer_units
    layers = [*map(unit_health, deep.hidden_means(few, len(units) - 1), units[1:], deep.geometries)]
    warnings = [health.warning(number, units[0].size) for number, health in enumerate(layers, 1)]

    top = deep.undirected()
    sweeps = int(min(max(_PRODUCTS / (2 * _CHAINS * top.coupling.products), 200), 1000))
    time, states = chain_time(top, deep.data_states(exactly(few, _CHAINS), generator), sweeps, generator)
    path = AnnealingPath(top)
    betas = path.ladder(_TEMPERATURES)
    states = exactly(states, _TEMPERED_CHAINS).expand(_TEMPERATURES, -1, -1)
    for _ in ("settle", "measure"):
        states, swap_rates = temper(path, states, betas, _TEMPERED_STEPS, generator)
    # Samples of a model with a trajectory climb it, and so need no Gibbs chain to cross.
    warnings.append(_mixing_warning(time, swap_rates) if top.trajectory is None else None)

    samples = affordable_samples(deep, _PRODUCTS / 2, 1000, generator)
    if samples.isfinite().all():
        warnings.append(_means_warning(deep, train, samples))
    else:
        warnings.append("The model's samples run off to infinity. Raise `weight_decay` under `pretrain`.")
    shown, paired = liveliest(train, _MEAN_COLUMNS), liveliest(train, _CORRELATED_COLUMNS)
    first, second = torch.triu_indices(len(paired), len(paired), 1)
    result = Diagnostics(
        layers=layers,
        autocorrelation_time=time,
        mixes=time < _SLOWEST_MIXING,
        swap_rates=_plain(swap_rates),
        free_energy_gap=None,
        free_energy_gap_stderr=None,
        data_means=_plain(train[:, shown].nanmean(0)),
        model_means=_plain(samples[:, shown].mean(0)),
        data_correlations=_plain(correlations(train[:, paired])[first, second]),
        model_correlations=_plain(correlations(samples[:, paired])[first, second]),
        warnings=[],
    )
    if valid is not None and min(len(valid), len(few)) > 1:
        valid = checked_rows(deep, at_most(torch.as_tensor(valid), row_count))
        gap, stderr, warning = _gap(*(_quick_scores(deep, rows, generator) for rows in (few, valid)))
        result = replace(result, free_energy_gap=gap, free_energy_gap_stderr=stderr)
        warnings.append(warning)
    return replace(result, warnings=[warning for warning in warnings if warning])
