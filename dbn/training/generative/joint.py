"""A deep Boltzmann machine from a pretrained stack, and its joint training."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Generator, Tensor

from dbn.couplings import Dense
from dbn.data.batches import Batch, Examples, TrainingData
from dbn.errors import DBNError
from dbn.models import DBM, RBM, Bipartite
from dbn.samplers import State
from dbn.settings import Count, Fraction, Positive, Share, Whole
from dbn.training.generative.monitors import deep_monitor
from dbn.training.learners.base import LayerRole
from dbn.training.learners.contrastive import Contrastive
from dbn.training.loop import train
from dbn.training.plan import START_ROWS, scheduled
from dbn.training.session import Session
from dbn.training.settings import DeepSettings
from dbn.units import Units

# Units that are mostly off disturb the layer below them less, and cost the sampler less.
_NEW_BIAS = -2.0
# Rounded products could keep mean field from settling to a finer tolerance than this.
_ROUNDING_NOISE = 0.005


class JointSettings(DeepSettings):
    tolerance: Positive = 0.01
    """In training, a row's mean field stops once no mean moves by more than this."""
    max_iterations: Count = 10
    """In training, the most rounds of mean field."""
    damping: Fraction = 0.0
    """The share of the old mean that each mean-field update keeps."""
    clamped_steps: Whole | Annotated[list[Whole], Field(min_length=1)] = 0
    """Gibbs sweeps of the hidden layers after mean field, with the row held, which [put the upper layers to
    use](models.md#the-dbm). The entries of a list, such as [1, 0], share the epochs equally."""
    min_deviation: Share = 0.1
    """The least noise that a real-valued visible unit may learn, as a share of its column's deviation."""


def untrained_dbm(visible: Units, hidden: Sequence[Units], classes: int, generator: Generator) -> DBM:
    for index, units in enumerate(hidden):
        if units.name != "bernoulli":
            raise DBNError(f"model.hidden.{index}: a DBM's hidden units must be bernoulli, not {units.name}.")
    sizes = [units.size for units in hidden]
    return DBM(visible.size, sizes, visible=visible, classes=classes, generator=generator)


@torch.no_grad()
def compose(dbm: DBM, rbms: Sequence[RBM]) -> None:
    """Set `dbm` from a stack that was pretrained with doubled inputs.

    A hidden layer heard each of its two RBMs at twice the strength. Now it hears both, once.
    """
    top, depth = rbms[-1], len(rbms)
    width = top.weight.shape[0] - dbm.classes
    for name, values in dbm.visible.state_dict().items():
        values.copy_(rbms[0].visible.state_dict()[name][: len(values)])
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
    layers, pair, batch = dbm.layered(), rbm.layer_pair(), examples.sample(START_ROWS)
    below = batch.mean(pair.up(pair.fill(batch.values)))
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
    batch = examples.sample(START_ROWS)
    dbm.visible.observe(batch.values, batch.weight)
    base = dbm.visible.base()
    assert base is not None
    layers = dbm.layered()
    resting = [units.mean(dbm.reference.new_zeros(1, units.size)) for units in layers.units[1:]]
    means = [dbm.visible.standard_mean[None], *resting]
    for layer, bias in enumerate(dbm.biases):
        bias.sub_(layers.field(layer, means)[0])
    dbm.biases[0].add_(base[0])


@torch.no_grad()
def remember_activity(dbm: DBM, examples: Examples) -> None:
    """Record the mean activity of the upper layers, from which annealing starts."""
    batch = examples.sample(2000)
    dbm.upper_means.copy_(batch.mean(torch.cat(dbm.infer(batch.values).means[1:], 1)))


class JointTraining(Contrastive):
    """The contrastive update between a DBM's even and odd layers. Mean field gives the data's statistics."""

    burn_in = 50

    def __init__(self, dbm: DBM, settings: JointSettings, role: LayerRole) -> None:
        self.may_round = settings.tolerance >= _ROUNDING_NOISE
        super().__init__(dbm, settings, role, settings.sampler_for(dbm))

    def bind(self) -> None:
        self.layered = self.model.layered()
        self.couplings, self.biases = self.layered.couplings, self.layered.biases
        self.machine = self.layered.bipartite()

    def current(self) -> Bipartite:
        """The two sides share the weights, but their biases are copies."""
        even, odd = torch.cat(self.biases[::2]), torch.cat(self.biases[1::2])
        self.machine = replace(self.machine, visible_bias=even, hidden_bias=odd)
        if self.is_gibbs:
            return self.machine
        return replace(self.machine, coupling=Dense(self.machine.weight), trajectory=self.model.trajectory)

    def layers(self, state: State) -> list[Tensor]:
        """The odd layers are means, which lowers the variance for free."""
        return self.layered.coupling.layers(state["visible"], state["hidden_mean"])

    def completed(self, batch: Batch, generator: Generator) -> Tensor:
        return self.model.visible.standardize(batch.values)

    def data_state(self, visible: Tensor, batch: Batch, generator: Generator) -> State:
        posterior = self.layered.mean_field(
            visible,
            batch.target,
            guess=self.model.visible.standard_mean,
            tolerance=self.settings.tolerance,
            max_iterations=self.settings.max_iterations,
            damping=self.settings.damping,
            has_gaps=batch.has_gaps,
            never_waits=not visible.is_cpu,
        )
        self.state["converged"], means = posterior.converged.float().mean(), posterior.means
        if steps := scheduled(self.settings.clamped_steps, self.progress):
            gaps = visible.isnan() if batch.has_gaps else None
            means = self.layered.draw_posterior(means, gaps, batch.target, steps, generator)
        return {"visible": torch.cat(means[::2], 1), "hidden_mean": torch.cat(means[1::2], 1)}

    def repeats(self, batch: Batch) -> Hashable:
        return (sweeps := super().repeats(batch)) and (
            sweeps,
            scheduled(self.settings.clamped_steps, self.progress),
        )

    def readings(self) -> dict[str, float]:
        return super().readings() | {"mean_field_converged": self.state["converged"].item()}


@torch.no_grad()
def train_jointly(dbm: DBM, data: TrainingData, settings: JointSettings, session: Session) -> None:
    """Train all layers together, in place."""
    examples = data.train.for_labels(dbm.classes)
    if dbm.is_untouched:
        start_at_marginals(dbm, examples)
    elif not dbm.visible.has_seen_data:
        batch = examples.sample(START_ROWS)
        dbm.visible.remember(batch.values, batch.weight)
    rate, plain_rate = min(0.01, 0.03 / math.sqrt(dbm.widest)), 0.0005 if dbm.visible.is_real else 0.002
    plan = settings.plan(examples, updates=3000, adam_rate=rate, momentum_rate=plain_rate)
    objective = JointTraining(dbm, settings, LayerRole(batch_size=plan.batch_size, ranks=session.ranks))
    train("all layers", objective, examples, plan, session, deep_monitor(dbm, data, settings.track, session))
    remember_activity(dbm, examples)
