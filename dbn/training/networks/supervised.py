"""Fine-tuning: the unrolled stack learns to predict the target."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Generator, Tensor, nn

from dbn.data.batches import Batch, Examples, TrainingData
from dbn.data.encoders.targets import TargetEncoder
from dbn.data.rows import Rows
from dbn.errors import DBNError, warn
from dbn.kernels import NetworkStep
from dbn.models import Generative
from dbn.models.network import Network
from dbn.settings import Auto, Fraction, NonNegative, Positive, Whole
from dbn.training.callbacks import Monitor
from dbn.training.learners.base import is_grey
from dbn.training.loop import train
from dbn.training.networks.backpropagation import NetworkObjective
from dbn.training.networks.centred_network import CentredNetwork, Noise
from dbn.training.networks.fused import fused_step
from dbn.training.networks.renewal import MANY_INPUTS, renew
from dbn.training.optimizer import Optimizer
from dbn.training.plan import PRIOR, LoopSettings, or_auto
from dbn.training.session import Session
from dbn.units import Bernoulli, Units, are_binary

ROWS_TO_SELECT_ON = 100
"""Fewer validation rows than this pick a worse epoch than the last one, on average."""
_CURVE_ROWS, _VALIDATION_ROWS = 1000, 10_000
_VARIANCE_UPDATE, _LEAST_VARIANCE = 0.05, 0.01
_TOLERATED_IMBALANCE, _LARGEST_AUTO_WEIGHT = 4, 25
_CONSTANT_BELOW = 0.01
_LEAST_INPUT_VARIANCE, _LEAST_NORM = 6, 0.01
_ADVERSARIAL_SHARE = 0.2


class FinetuneSettings(LoopSettings):
    dropout: Fraction = 0.0
    """The share of hidden units left out of each update."""
    input_dropout: Fraction = 0.0
    """The share of inputs left out of each update."""
    adversarial: NonNegative | Auto = "auto"
    """How far each encoded row is [moved against the network](finetuning.md#adversarial-training) before an
    update. `auto` does so for classes of grey images, and is otherwise 0."""
    class_weight: Literal["auto", "balanced", "none"] | dict[str | int | float, Positive] = "auto"
    """A weight for each label; `balanced` evens the classes out, and `auto` lifts only the rare ones."""
    warmup_epochs: Whole = 0
    """Epochs that train the head alone, before the others."""
    frozen_layers: Whole = 0
    """How many hidden layers, from the bottom, keep their weights."""
    pretrained: bool = True
    """Start from the generative model's weights; false starts from random ones."""
    compare: bool = False
    """Also train the same network from random weights, to show what pretraining bought."""


def class_weights(counts: Tensor, target: TargetEncoder, settings: FinetuneSettings) -> Tensor:
    """The weight of a row of each class, given their counts. The mean over the rows is 1."""
    choice, weights = settings.class_weight, torch.ones_like(counts)
    if isinstance(choice, dict):
        for label, weight in choice.items():
            weights[target.index(label)] = weight
    elif choice == "balanced":
        weights = 1 / torch.where(counts > 0, counts, 1)
    elif choice == "auto":
        weights = (counts.max() / (_TOLERATED_IMBALANCE * counts)).clamp(1, _LARGEST_AUTO_WEIGHT)
    return weights * counts.sum() / (weights @ counts)


def check_finetuning(depth: int, target: TargetEncoder, settings: FinetuneSettings) -> None:
    """Refuse settings that do not suit a model of `depth` hidden layers, or the target."""
    if (frozen := settings.frozen_layers) > depth:
        raise DBNError(f"finetune.frozen_layers is {frozen}, for a model of {depth} hidden layers.")
    if target.classes is None and settings.class_weight not in ("auto", "none"):
        raise DBNError("finetune.class_weight needs classes, but the target is a quantity. Leave it out.")
    if isinstance(settings.class_weight, dict):
        for label in settings.class_weight:
            try:
                target.index(label)
            except DBNError as error:
                raise DBNError(f"finetune.class_weight: {error}") from error


class _Prediction(NetworkObjective):
    """`weights` are those of the classes, and None for regression.

    As `selection` goes from 0 to 1, the optimizer's `decay` moves from the inputs that the first layer
    uses most to those that it uses least, as in a group lasso.
    """

    def __init__(
        self,
        model: nn.Module,
        weights: Tensor | None,
        *,
        may_round: bool,
        selection: float = 0,
        decay: float = 0,
        adversarial: float = 0,
    ) -> None:
        # A rounded layer takes its gradient from its products alone.
        super().__init__(model, may_round=may_round and not selection)
        self.weights, self.selection, self.decay = weights, selection, decay
        self.adversarial, self.takes_groups = adversarial, not adversarial
        self._fused: NetworkStep | None = None

    def _input_squares(self) -> Tensor:
        return self.model.network.linears[0].weight.square().sum(0)

    def _worsened(self, batch: Batch) -> Batch:
        """Adversarial training (Goodfellow et al. 2015), with steps of one Euclidean length."""
        values = batch.values.detach().requires_grad_()
        (slope,) = torch.autograd.grad(self._misfit(self.model(values), batch).sum(), values)
        # A sure answer has a tiny slope, whose square would vanish in float32.
        direction = nn.functional.normalize(slope.double(), eps=1e-100).to(slope)
        return replace(batch, values=batch.values + self.adversarial * direction)

    def _misfit(self, outputs: Tensor, batch: Any) -> Tensor:
        if self.weights is None:
            return (outputs - batch.target).square().sum(1) / 2
        return self._cross_entropy(outputs, batch)

    def mean_loss(self, batch: Batch, generator: Generator) -> Tensor:
        loss = super().mean_loss(self._worsened(batch) if self.adversarial else batch, generator)
        if not self.selection:
            return loss
        squares = self._input_squares()
        norms = squares.detach().sqrt() + _LEAST_NORM
        typical = norms.square().sum(-1, keepdim=True) / norms.sum(-1, keepdim=True)
        return loss + (squares * (((typical / norms) ** self.selection - 1) * (self.decay / 2))).sum()

    def _cross_entropy(self, outputs: Tensor, batch: Any) -> Tensor:
        return -(outputs.log_softmax(1) * (batch.target * self.weights)).sum(1)

    def losses(self, batch: Batch, generator: Generator) -> Tensor:
        outputs = self.model(batch.values, generator, self.product)
        if self.weights is not None:
            return self._cross_entropy(outputs, batch)
        # A Gaussian likelihood at the residuals' own variance. Weight decay then weighs more when the
        # target is noisy and less when it is clean, so that one default suits both.
        squares = (outputs - batch.target).square()
        variance = self.state.setdefault("variance", torch.ones_like(squares[0]))
        self.state["squares"] = batch.mean(squares.detach())
        return (squares / (2 * variance.clamp(min=_LEAST_VARIANCE))).sum(1)

    def step(self, batch: Batch, optimizer: Optimizer, generator: Generator) -> None:
        if self.step_group(batch, optimizer, generator, [optimizer.weight_rule.rate], [self.progress]):
            return
        super().step(batch, optimizer, generator)
        if self.weights is None:
            self.state["variance"].lerp_(optimizer.ranks.average(self.state.pop("squares")), _VARIANCE_UPDATE)

    def step_group(
        self, batch: Any, optimizer: Optimizer, generator: Generator, rates: Sequence[float], progress: Any
    ) -> int:
        if self.takes_groups and not self._fused:
            self._fused = fused_step(self.model, self._couplings, optimizer)
        if fused := self._fused:
            fused.class_weights, fused.selection = self.weights, (self.selection, _LEAST_NORM, self.decay)
            if self.weights is None:
                fused.variance = self.state.setdefault("variance", torch.ones_like(batch.target[0]))
                fused.variance_rule = _VARIANCE_UPDATE, _LEAST_VARIANCE
            parts = [part for part in (batch.values, batch.target, batch.weight) if part is not None]
            if fused(parts, optimizer.weight_rule, rates):
                return len(rates)
        self._fused, self.takes_groups = None, False
        return 0

    def repeats(self, batch: Batch) -> Hashable:
        return are_binary(self.model.hidden_units) or None

    def figures(self, batch: Any) -> dict[str, Tensor]:
        outputs, targets = self.model(batch.values), batch.target
        if self.weights is None:
            return {"loss": self._misfit(outputs, batch)}
        error = (outputs.argmax(1) != targets.argmax(1)).to(outputs)
        brier = (outputs.softmax(1) - targets).square().sum(1) * (targets @ self.weights)
        return {"loss": self._cross_entropy(outputs, batch), "error": error, "brier": brier}

    def _effective_rows(self, batch: Any) -> int:
        """Fewer than there are, if a few rows, such as those of a rare class, carry much of the weight."""
        own = torch.ones_like(batch.values[:, 0]) if self.weights is None else batch.target @ self.weights
        weights = batch.weighted(own)
        return round((weights.sum().square() / weights.square().sum()).item())

    def monitor(self, data: TrainingData, session: Session) -> Monitor:
        samples = {"valid": data.valid.sample(_VALIDATION_ROWS)} if data.valid else {}
        if session.curve_points:
            samples["train"] = data.train.sample(_CURVE_ROWS)
        # The error moves in steps, and the loss rises with confidence while the error still falls.
        watch = None if not data.valid else "valid_loss" if self.weights is None else "valid_brier"
        enough = bool(data.valid) and self._effective_rows(samples["valid"]) >= ROWS_TO_SELECT_ON
        return Monitor(partial(self.measure, samples), watch, higher_is_better=False, keeps_best=enough)


def _centring_rows(rows: Rows, session: Session) -> Tensor:
    chosen = rows.subsample(_CURVE_ROWS)
    if session.format_version == 1:
        # Those checkpoints hold biases that are measured from the means of evenly spaced rows.
        chosen = torch.arange(len(chosen)) * len(rows) // len(chosen)
    return rows.take(chosen)


def _usual_adversarial(units: Units, batch: Batch) -> float:
    """A share of the distance at which the classes come near. Columns of a table share no scale."""
    if not (type(units) is Bernoulli and units.size >= MANY_INPUTS and is_grey(units, batch.values)):
        return 0
    rows = torch.where(batch.values.isnan(), batch.values.nanmean(0).nan_to_num(), batch.values)
    classes = batch.visible[:, units.size :].argmax(1)
    nearest = torch.cdist(rows, rows).masked_fill(classes[:, None] == classes, torch.inf).amin(1)
    return _ADVERSARIAL_SHARE * nearest.sort().values[len(rows) // 10].nan_to_num(posinf=0).item()


def _prepared(network: Network, generative: Generative, rows: Rows) -> Rows:
    """The rows with their gaps filled, and with any feedback beside them."""
    if not (rows.has_gaps or any(network.feedback)):
        return rows
    inputs = rows.map(partial(network.inputs, generative), network.n_inputs + sum(network.feedback))
    # Mean field costs as much as the update that it feeds.
    return inputs.cached(is_costly=any(network.feedback))


def _from_scratch(generative: Generative, outputs: int, session: Session) -> Network:
    """It has no feedback, which would bring in what a DBM has learned."""
    visible, *hidden = generative.layer_units
    network = Network(visible.size, hidden, outputs, (), generative.geometries).to(generative.reference)
    network.randomize(session.shared_generator("weights"))
    return network


def _why_constant(network: Network, inputs: Tensor, targets: Tensor, has_classes: bool) -> str | None:
    """The likely cause, if the network predicts the same for all of these rows although they differ."""
    outputs, shares = network(inputs), targets.mean(0)
    if (targets == targets[0]).all():
        return None
    if len(outputs.argmax(1).unique()) > 1 if has_classes else outputs.std(0).max() >= _CONSTANT_BELOW:
        return None
    if (inputs == inputs[0]).all():
        return "all rows have the same inputs. Check which columns are used"
    if network.features(inputs).std(0).max() < _CONSTANT_BELOW:
        return (
            "the top layer is dead or saturated, so it is the same for every row. Lower learning_rate and "
            "weight_decay under pretrain and finetune, or use fewer layers"
        )
    if has_classes and shares.max() > 1.5 / len(shares):
        return f"{shares.max():.0%} of the rows have one label. Set class_weight: balanced"
    return (
        "it found nothing in the inputs that tells the target. Raise the fine-tuning epochs, or leave "
        "learning_rate and weight_decay at auto"
    )


@torch.no_grad()
def finetune(
    generative: Generative,
    data: TrainingData,
    target: TargetEncoder,
    settings: FinetuneSettings,
    session: Session,
    start: Network | None = None,
) -> tuple[Network, Network | None]:
    """The trained network and, with `compare`, its twin from random weights. `generative` is unchanged.

    It goes on from `start` if that is given. Rows without a label are skipped. With enough validation rows,
    or `patience`, the best epoch is kept.
    """
    # A few labelled rows would make distinct features look alike.
    all_rows, data = data.train.inputs, data.map(Examples.labelled)
    if not len(data.train) or (labels := data.train.targets) is None:
        raise DBNError("Fine-tuning needs labelled rows, but no training row has a target.")
    weights, may_round = None, not generative.layer_units[0].is_real
    if target.classes is not None:
        counts = labels.sum(0) if data.train.weights is None else data.train.weights @ labels
        weights = class_weights(counts, target, settings)

    # Checkpoints of format 1 are measured from the centres and the gain of the network as it was unrolled.
    is_current, is_narrow = session.format_version > 1, generative.layer_units[0].size < MANY_INPUTS
    adversarial = or_auto(settings.adversarial, 0)
    if settings.adversarial == "auto" and is_current and weights is not None:
        adversarial = _usual_adversarial(generative.layer_units[0], data.train.sample(1000))

    def fit(name: str, network: Network, frozen_layers: int, *, is_pretrained: bool) -> Network:
        selection = 0.0
        if is_current and network is not start and (is_pretrained or is_narrow):
            rows = network.inputs(generative, all_rows.sample(_CURVE_ROWS))
            shares = renew(network, rows, frozen_layers, session.shared_generator("renewal"))
            # Pretraining idles where inputs are independent, and then none can stand in for another.
            selection = shares[0] if is_pretrained and is_narrow else 0.0
        own = data.map_inputs(partial(_prepared, network, generative))
        fan = max(max(len(layer.weight), layer.weight[0].numel()) for layer in network.linears)
        rate = min(0.01, 0.12 / math.sqrt(fan))
        prior = 10 * PRIOR if weights is None else PRIOR
        plan = settings.plan(own.train, updates=4000, adam_rate=rate, momentum_rate=0.02, prior=prior)
        warmup = replace(plan, epochs=settings.warmup_epochs, schedule="constant", patience=None)
        sample = _centring_rows(own.train.inputs, session)
        least_variance = _LEAST_INPUT_VARIANCE if is_current else 0
        noise = Noise(settings.dropout, settings.input_dropout)
        centred = CentredNetwork(network, sample, noise, least_variance)
        phases = [(f"{name} warm-up", warmup, len(network.hidden_units))] if warmup.epochs else []
        for phase, phase_plan, frozen in [*phases, (name, plan, frozen_layers)]:
            network.layers[:frozen].requires_grad_(False)
            penalties = {
                "selection": selection,
                "decay": plan.weight_decay,
                "adversarial": adversarial,
            }
            objective = _Prediction(centred, weights, may_round=may_round, **penalties)
            train(phase, objective, own.train, phase_plan, session, objective.monitor(own, session))
            network.requires_grad_(True)
        centred.release()
        return network

    scratch = partial(_from_scratch, generative, target.size, session)
    first = (start or Network.unrolled(generative, target.size)) if settings.pretrained else scratch()
    network = fit("network", first, settings.frozen_layers, is_pretrained=settings.pretrained)
    batch: Any = data.train.sample(_VALIDATION_ROWS)
    inputs = network.inputs(generative, batch.values)
    if cause := _why_constant(network, inputs, batch.target, weights is not None):
        warn(f"The network predicts the same for every training row, because {cause}.")
    if not (settings.compare and settings.pretrained):
        return network, None
    # Frozen random layers would make a rival that is too easy to beat.
    return network, fit("from scratch", scratch(), 0, is_pretrained=False)
