"""A deep Boltzmann machine from a pretrained stack, and its joint training."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Generator, Tensor

from dbn.errors import DBNError
from dbn.models import DBM, RBM
from dbn.models.belief import DirectedLayer
from dbn.settings import Count, Fraction, Positive, Share
from dbn.training.centering import ascend_likelihood
from dbn.training.examples import Examples, Study
from dbn.training.learning import ChainSettings
from dbn.training.loop import train
from dbn.training.monitors import deep_monitor
from dbn.training.objective import Objective
from dbn.training.optimizer import Optimizer
from dbn.training.plan import StepSchedule, scheduled
from dbn.training.real_units import Deviation
from dbn.training.session import Session
from dbn.units import Bernoulli, Units

_BURN_IN = 50
# Units that are mostly off disturb the layer below them less, and cost the sampler less.
_NEW_BIAS = -2.0
# Rounded products could keep mean field from settling to a finer tolerance than this.
_ROUNDING_NOISE = 0.005


class JointSettings(ChainSettings):
    gibbs_steps: StepSchedule = 5
    """Sweeps of the persistent chains for each update. The entries of a list share the epochs equally."""
    tolerance: Positive = 0.01
    """In training, a row's mean field stops once no mean moves by more than this."""
    max_iterations: Count = 10
    """In training, the most rounds of mean field."""
    damping: Fraction = 0.0
    """The share of the old mean that each mean-field update keeps."""
    min_deviation: Share = 0.1
    """The least noise that a real-valued visible unit may learn, as a share of its column's deviation."""
    track: Literal["error", "likelihood"] = "error"
    """What `patience` watches: the label error, or the likelihood bound, which is slower."""


def untrained_dbm(visible: Units, hidden: Sequence[Units], classes: int, generator: Generator) -> DBM:
    for number, units in enumerate(hidden):
        if not isinstance(units, Bernoulli):
            raise DBNError(
                f"model.hidden.{number}: a DBM's hidden units must be bernoulli, not {units.name}."
            )
    return DBM(
        visible.size, [units.size for units in hidden], visible=visible, classes=classes, generator=generator
    )


@torch.no_grad()
def compose(dbm: DBM, rbms: Sequence[RBM]) -> None:
    """Set `dbm` from a stack that was pretrained with doubled inputs.

    A hidden layer heard each of its two RBMs at twice the strength. Now it hears both, once.
    """
    top, depth = rbms[-1], len(rbms)
    width = top.weight.shape[0] - dbm.classes
    for name, values in rbms[0].visible.state_dict().items():
        dbm.visible.state_dict()[name].copy_(values[: dbm.visible.units.size])
    for bias in dbm.biases:
        bias.zero_()
    for layer, rbm in enumerate(rbms):
        rows = slice(width) if rbm is top else slice(None)
        dbm.weights[layer].copy_(rbm.weight[rows])
        dbm.biases[layer].add_(rbm.visible_bias[rows])
        dbm.biases[layer + 1].add_(rbm.hidden_bias)
    if dbm.classes:
        dbm.weights[depth].copy_(top.weight[width:].T)
        dbm.biases[depth + 1].copy_(top.visible_bias[width:])


@torch.no_grad()
def grow(dbm: DBM, rbm: RBM, examples: Examples) -> None:
    """Make `rbm` the lowest layer of a DBM with small random weights.

    The layers above it add nothing to its input on average, so the DBM starts as nearly the same density.
    """
    dbm.visible.load_state_dict(rbm.visible.state_dict())
    dbm.weights[0].copy_(rbm.weight)
    dbm.biases[0].copy_(rbm.visible_bias)
    dbm.biases[1].copy_(rbm.hidden_bias)
    layers, level = dbm.layered(), DirectedLayer(rbm).level()
    below = level.up(level.fill(examples.inputs.spread(10_000))).mean(0)
    for layer in range(2, len(dbm.biases)):
        weight, rest = dbm.weights[layer - 1], torch.full_like(dbm.biases[layer], _NEW_BIAS)
        mean = layers.units[layer].mean(rest[None])[0]
        dbm.biases[layer - 1].sub_(weight @ mean)
        dbm.biases[layer].copy_(rest - below @ weight)
        below = mean
    remember_activity(dbm, examples)


@torch.no_grad()
def start_at_marginals(dbm: DBM, examples: Examples) -> None:
    """Set the biases of a DBM with small random weights so that each hidden unit is on half of the time."""
    dbm.visible.observe(examples.inputs.spread(10_000))
    base = dbm.visible.base()
    assert base is not None
    layers = dbm.layered()
    means = [
        units.mean(torch.zeros_like(bias)[None]) for units, bias in zip(layers.units, dbm.biases, strict=True)
    ]
    means[0] = dbm.visible.standardize(dbm.visible.mean)[None]
    for layer, bias in enumerate(dbm.biases):
        bias.sub_(layers.field(layer, means)[0])
    dbm.biases[0].add_(base[0])


@torch.no_grad()
def remember_activity(dbm: DBM, examples: Examples) -> None:
    """Record the mean activity of the upper layers, from which annealing starts."""
    dbm.upper_means.copy_(torch.cat(dbm.infer(examples.inputs.spread(2000)).means[1:], 1).mean(0))


class JointTraining(Objective):
    """Mean field gives the data's statistics, and persistent chains give the model's."""

    def __init__(self, dbm: DBM, settings: JointSettings, chains: int, has_gaps: bool | None = None) -> None:
        super().__init__(dbm)
        self.dbm, self.settings, self.chains, self.has_gaps = dbm, settings, chains, has_gaps
        self.layers = dbm.layered()
        if not dbm.visible.is_real and settings.tolerance >= _ROUNDING_NOISE:
            for link in self.layers.links:
                link.allow_rounding()
        self.deviation = Deviation(dbm.visible, settings.min_deviation) if dbm.visible.is_real else None

    def refresh(self) -> None:
        for link in self.layers.links:
            link.refresh()

    def step(self, batch: Tensor, optimizer: Optimizer, progress: float, generator: Generator) -> None:
        layers, settings, layer = self.layers, self.settings, self.dbm.visible
        visible = layer.standardize(batch[:, : layer.units.size].contiguous())
        posterior = layers.mean_field(
            visible,
            batch[:, layer.units.size :] if self.dbm.classes else None,
            guess=layer.standardize(layer.mean).nan_to_num(),
            tolerance=settings.tolerance,
            max_iterations=settings.max_iterations,
            damping=settings.damping,
            has_gaps=self.has_gaps,
            never_waits=not batch.is_cpu,
        )
        data = posterior.means
        self.state["converged"] = posterior.converged.float().mean()
        chains = self._advance_chains(data, scheduled(settings.gibbs_steps, progress), generator)
        if self.deviation:
            field = layers.field(0, data)
            # The scale's gradient needs the spread of a missing value, which its mean lacks.
            drawn = torch.where(visible.isnan(), layer.units.sample(field, generator), visible)
            self.deviation.ascend(drawn, field, optimizer)
        offsets = self.state if settings.centered else None
        ascend_likelihood(layers.links, layers.biases, data, chains, optimizer, offsets)

    def _advance_chains(self, data: list[Tensor], steps: int, generator: Generator) -> list[Tensor]:
        """States of the even layers and means of the odd ones, which lowers the variance for free."""
        layers, state, depth = self.layers, self.state, len(data)
        order = [*range(0, depth, 2), *range(1, depth, 2)] * steps
        if "odd" in state:
            states = list(data)
            states[1::2] = state["odd"].split([units.size for units in layers.units[1::2]], 1)
        else:
            picked = torch.arange(self.chains, device=data[0].device) % len(data[0])
            states = [means[picked] for means in data]
            order = [*range(1, depth, 2), *order[:depth] * _BURN_IN, *order]
        # One layer at a time uses the links as they are; `bipartite` would copy them for every update.
        fields = {}
        for layer in order:
            fields[layer] = layers.field(layer, states)
            states[layer] = layers.units[layer].sample(fields[layer], generator)
        state["odd"] = torch.cat(states[1::2], 1)
        states[1::2] = [layers.units[layer].mean(fields[layer]) for layer in range(1, depth, 2)]
        return states

    def readings(self) -> dict[str, float]:
        return {"mean_field_converged": self.state["converged"].item()}


@torch.no_grad()
def train_jointly(dbm: DBM, study: Study, settings: JointSettings, session: Session) -> None:
    """Train all layers together, in place."""
    rows = study.train.with_targets() if dbm.classes else study.train.inputs
    widest = max(units.size for units in dbm.layer_units)
    plan = settings.plan(
        len(rows),
        updates=3000,
        adam_rate=min(0.01, 0.03 / math.sqrt(widest)),
        momentum_rate=0.0005 if dbm.visible.is_real else 0.002,
        weight_decay=0.3 / len(rows),
    )
    chains = session.ranks.share(plan.batch_size if settings.chains == "auto" else settings.chains)
    monitor = deep_monitor(dbm, study, settings.track, session)
    objective = JointTraining(dbm, settings, chains, study.train.inputs.has_gaps)
    train("all layers", objective, rows, plan, session, monitor)
    remember_activity(dbm, study.train)
