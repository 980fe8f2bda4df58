"""Fine-tuning: the unrolled stack learns to predict the target."""

import math
from dataclasses import replace
from typing import Literal

import torch
from torch import Generator, Tensor

from dbn.data.encoders.targets import TargetEncoder
from dbn.data.rows import Rows
from dbn.errors import DBNError, warn
from dbn.models import Generative
from dbn.models.network import Network
from dbn.settings import Fraction, Positive, Whole
from dbn.training.backpropagation import NetworkObjective
from dbn.training.centred_network import CentredNetwork
from dbn.training.examples import Examples, Study
from dbn.training.loop import Monitor, train
from dbn.training.optimizer import Optimizer
from dbn.training.plan import LoopSettings, Plan
from dbn.training.session import Session

ROWS_TO_SELECT_ON = 100
"""Fewer validation rows than this pick a worse epoch than the last one, on average."""
_CURVE_ROWS = 1000
_VALIDATION_ROWS = 10_000
_VARIANCE_UPDATE = 0.05
_LEAST_VARIANCE = 0.01
_TOLERATED_IMBALANCE = 4
_LARGEST_AUTO_WEIGHT = 25
_CONSTANT_BELOW = 0.01


class FinetuneSettings(LoopSettings):
    dropout: Fraction = 0.0
    """The share of hidden units left out of each update."""
    input_dropout: Fraction = 0.0
    """The share of inputs left out of each update."""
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
        weights = 1 / counts.clamp(min=1)
    elif choice == "auto":
        weights = (counts.max() / (_TOLERATED_IMBALANCE * counts)).clamp(1, _LARGEST_AUTO_WEIGHT)
    return weights * counts.sum() / (weights @ counts)


def check_finetuning(depth: int, target: TargetEncoder, settings: FinetuneSettings) -> None:
    """Refuse settings that do not suit a model of `depth` hidden layers, or the target."""
    if settings.frozen_layers > depth:
        raise DBNError(
            f"finetune.frozen_layers is {settings.frozen_layers}, for a model of {depth} hidden layers."
        )
    if target.classes is None and settings.class_weight not in ("auto", "none"):
        raise DBNError("finetune.class_weight needs classes, but the target is a quantity. Leave it out.")
    if isinstance(settings.class_weight, dict):
        for label in settings.class_weight:
            try:
                target.index(label)
            except DBNError as error:
                raise DBNError(f"finetune.class_weight: {error}") from error


class _Prediction(NetworkObjective):
    """A batch is the network's inputs with the targets on their right. Regression has no `weights`."""

    def __init__(
        self,
        model: CentredNetwork,
        settings: FinetuneSettings,
        weights: Tensor | None,
        *,
        may_round: bool = False,
    ) -> None:
        super().__init__(model, may_round=may_round)
        self.settings, self.weights, self.size = settings, weights, model.network.linears[-1].out_features

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.weights is None:
            return (outputs - targets).square().sum() / (2 * len(outputs))
        return -(outputs.log_softmax(1) * (targets * self.weights)).sum() / len(outputs)

    def loss(self, batch: Tensor, progress: float, generator: Generator) -> Tensor:
        inputs, targets = batch[:, : -self.size], batch[:, -self.size :]
        outputs = self.model(
            inputs, self.settings.dropout, self.settings.input_dropout, generator, self.product
        )
        if self.weights is not None:
            return self._loss(outputs, targets)
        # A Gaussian likelihood at the residuals' own variance. Weight decay then weighs more when the
        # target is noisy and less when it is clean, so that one default suits both.
        squares = (outputs - targets).square().mean(0)
        variance = self.state.setdefault("variance", torch.ones_like(squares))
        self.state["squares"] = squares.detach()
        return (squares / (2 * variance.clamp(min=_LEAST_VARIANCE))).sum()

    def step(self, batch: Tensor, optimizer: Optimizer, progress: float, generator: Generator) -> None:
        super().step(batch, optimizer, progress, generator)
        if self.weights is None:
            self.state["variance"].lerp_(optimizer.ranks.average(self.state.pop("squares")), _VARIANCE_UPDATE)

    def figures(self, split: str, batch: Tensor) -> dict[str, float]:
        outputs, targets = self.model(batch[:, : -self.size]), batch[:, -self.size :]
        figures = {"loss": self._loss(outputs, targets)}
        if self.weights is not None:
            figures["error"] = (outputs.argmax(1) != targets.argmax(1)).float().mean()
            figures["brier"] = (
                (outputs.softmax(1) - targets).square().sum(1) * (targets @ self.weights)
            ).mean()
        return {f"{split}_{name}": value.item() for name, value in figures.items()}

    def _effective_rows(self, batch: Tensor) -> int:
        """Fewer than there are, if a few rows of a rare class carry much of the weight."""
        if self.weights is None:
            return len(batch)
        weights = batch[:, -self.size :] @ self.weights
        return round((weights.sum().square() / weights.square().sum()).item())

    def monitor(self, rows: Rows, valid: Rows | None, session: Session) -> Monitor:
        samples = {"valid": valid.spread(_VALIDATION_ROWS)} if valid else {}
        if session.draws_curves:
            samples["train"] = rows.spread(_CURVE_ROWS)

        def measure() -> dict[str, float]:
            return {k: v for split, batch in samples.items() for k, v in self.figures(split, batch).items()}

        # The error moves in steps, and the loss rises with confidence while the error still falls.
        watch = "valid_loss" if self.weights is None else "valid_brier"
        enough = bool(valid) and self._effective_rows(samples["valid"]) >= ROWS_TO_SELECT_ON
        return Monitor(measure, watch if valid else None, higher_is_better=False, keeps_best=enough)


def _plan(network: Network, settings: FinetuneSettings, rows: int, *, classifies: bool) -> Plan:
    widest = max(max(layer.weight.shape) for layer in network.linears)
    return settings.plan(
        rows,
        updates=4000,
        adam_rate=min(0.01, 0.12 / math.sqrt(widest)),
        momentum_rate=0.02,
        weight_decay=(0.3 if classifies else 3.0) / rows,
    )


def _fit(
    name: str,
    network: Network,
    generative: Generative,
    study: Study,
    target: TargetEncoder,
    settings: FinetuneSettings,
    session: Session,
) -> None:
    def prepared(examples: Examples) -> Rows:
        if examples.inputs.has_gaps or any(network.feedback):
            width = network.n_inputs + sum(network.feedback)
            inputs = examples.inputs.map(lambda rows: network.inputs(generative, rows), width)
            # Mean field costs as much as the update that it feeds.
            examples = replace(examples, inputs=inputs.cached(is_costly=any(network.feedback)))
        return examples.with_targets()

    assert study.train.targets is not None
    rows, valid = prepared(study.train), prepared(study.valid) if study.valid else None
    weights = None if target.classes is None else class_weights(study.train.targets.sum(0), target, settings)
    plan = _plan(network, settings, len(rows), classifies=weights is not None)
    centred = CentredNetwork(network, rows.spread(_CURVE_ROWS)[:, : -target.size])

    def run(phase: str, plan: Plan, frozen: int) -> None:
        network.layers[:frozen].requires_grad_(False)
        objective = _Prediction(centred, settings, weights, may_round=not generative.layer_units[0].is_real)
        train(phase, objective, rows, plan, session, objective.monitor(rows, valid, session))
        network.requires_grad_(True)

    if settings.warmup_epochs:
        warmup = replace(plan, epochs=settings.warmup_epochs, schedule="constant", patience=None)
        run(f"{name} warm-up", warmup, len(network.hidden_units))
    run(name, plan, settings.frozen_layers)
    centred.release()


def _from_scratch(generative: Generative, outputs: int, session: Session) -> Network:
    """It has no feedback, which would bring in what a DBM has learned."""
    visible, *hidden = generative.layer_units
    network = Network(visible.size, hidden, outputs).to(generative.reference)
    network.randomize(session.shared_generator("weights"))
    return network


def _warn_if_constant(
    network: Network, generative: Generative, examples: Examples, target: TargetEncoder
) -> None:
    batch = examples.with_targets().spread(_VALIDATION_ROWS)
    inputs, targets = network.inputs(generative, batch[:, : -target.size]), batch[:, -target.size :]
    if bool((targets == targets[0]).all()):
        return
    outputs = network(inputs)
    if target.classes is None:
        if outputs.std(0).max() >= _CONSTANT_BELOW:
            return
    elif len(outputs.argmax(1).unique()) > 1:
        return
    shares = targets.mean(0)
    if bool((inputs == inputs[0]).all()):
        cause = "all rows have the same inputs. Check which columns are used"
    elif network.features(inputs).std(0).max() < _CONSTANT_BELOW:
        cause = (
            "the top layer is dead or saturated, so it is the same for every row. Lower learning_rate and "
            "weight_decay under pretrain and finetune, or use fewer layers"
        )
    elif target.classes is not None and shares.max() > 1.5 / target.size:
        cause = f"{shares.max():.0%} of the rows have one label. Set class_weight: balanced"
    else:
        cause = (
            "it found nothing in the inputs that tells the target. Raise the fine-tuning epochs, or leave "
            "learning_rate and weight_decay at auto"
        )
    warn(f"The network predicts the same for every training row, because {cause}.")


@torch.no_grad()
def finetune(
    generative: Generative, study: Study, target: TargetEncoder, settings: FinetuneSettings, session: Session
) -> tuple[Network, Network | None]:
    """The trained network and, with `compare`, its twin from random weights. `generative` is unchanged.

    Rows without a label are skipped. With enough validation rows, or `patience`, the best epoch is kept.
    """
    check_finetuning(len(generative.layer_units) - 1, target, settings)
    has_valid = study.valid is not None and study.valid.targets is not None
    study = Study(study.train, study.valid if has_valid else None).map(Examples.labelled)
    if not len(study.train):
        raise DBNError("Fine-tuning needs labelled rows, but no training row has a target.")
    if settings.pretrained:
        network = Network.unrolled(generative, target.size)
    else:
        network = _from_scratch(generative, target.size, session)
    _fit("network", network, generative, study, target, settings, session)
    _warn_if_constant(network, generative, study.train, target)
    if not (settings.compare and settings.pretrained):
        return network, None
    twin = _from_scratch(generative, target.size, session)
    # Frozen random layers would make a rival that is too easy to beat.
    unfrozen = settings.model_copy(update={"frozen_layers": 0})
    _fit("from scratch", twin, generative, study, target, unfrozen, session)
    return network, twin
