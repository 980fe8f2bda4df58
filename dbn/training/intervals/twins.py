"""Cross-fitting: twins of a network repeat its training, each without one fold of the rows."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from dbn.data.batches import Batch, Examples
from dbn.training.loop import Loop, train
from dbn.training.networks.centred_network import CentredNetwork
from dbn.training.networks.supervised import _Prediction
from dbn.training.plan import Plan
from dbn.training.session import Callback, Session

_UPDATES, _MOST_HASTE = 800, 5
"""Twins aim at this many updates, but make at least a fifth of the network's."""


class Recording(Callback):
    """Notes how the fine-tuned network starts and trains. It must come before a checkpoint's callback."""

    def __init__(self) -> None:
        self.phases: list[tuple[Loop, list[bool]]] = []
        """Each phase, and which layers learn in it."""

    def on_start(self, loop: Loop) -> None:
        if loop.phase.startswith("network"):
            if not self.phases:
                self.start: CentredNetwork = copy.deepcopy(loop.model)
            self.phases.append((loop, [layer.weight.requires_grad for layer in loop.model.network.linears]))


class _Twins(nn.Module):
    """Copies that run as one model, because an update of a small network is mostly overhead.

    The rows of a batch are those of the first copy, then as many of the second, and so on.
    """

    def __init__(self, start: CentredNetwork, count: int) -> None:
        super().__init__()
        self.count, self.layers, self.run = count, start.network.linears, start.requires_grad_(False).forward
        self.hidden_units = start.hidden_units
        self.weights = nn.ParameterList(layer.weight.T.repeat(count, 1, 1) for layer in self.layers)
        # They are flat, since the optimizer decays whatever is not.
        self.biases = nn.ParameterList(layer.bias.repeat(count) for layer in self.layers)

    def _product(self, layer: nn.Linear, inputs: Tensor) -> Tensor:
        index, own = self.layers.index(layer), inputs.unflatten(0, (self.count, -1))
        return torch.baddbmm(self.biases[index].view(self.count, 1, -1), own, self.weights[index]).flatten(
            0, 1
        )

    def forward(self, inputs: Tensor, noise: Any = None, _: Any = None) -> Tensor:
        return self.run(inputs, noise, self._product)


class _TwinPrediction(_Prediction):
    def _input_squares(self) -> Tensor:
        """(twins, inputs), so that each twin selects inputs by its own rows."""
        return self.model.weights[0].square().sum(2)


@dataclass(frozen=True)
class _Shares:
    """`rows` is (twins, rows): the positions of the examples that each twin learns from."""

    examples: Examples
    rows: Tensor

    def __len__(self) -> int:
        return self.rows.shape[1]

    def take(self, indices: Tensor) -> Batch:
        return self.examples.take(self.rows[:, indices].flatten())


@dataclass
class _StopAt(Callback):
    epoch: int

    def on_epoch(self, loop: Loop) -> None:
        loop.is_done |= loop.epoch >= self.epoch


def _hastened(loop: Loop, count: int, kept: float) -> Plan:
    """The phase's plan in fewer and larger steps, for `count` twins that each keep that share of the rows."""
    plan = loop.plan
    haste = min(max(plan.epochs * loop.batches / _UPDATES, 1), _MOST_HASTE) if plan.adam else 1
    # At the usual rate a short run would underfit, and the intervals would be too wide.
    # The loss is a mean over all twins' rows, which divides each one's gradient by their number.
    return replace(
        plan,
        epochs=math.ceil(plan.epochs / math.sqrt(haste)),
        batch_size=math.ceil(plan.batch_size * math.sqrt(haste) * kept),
        learning_rate=plan.learning_rate * (haste if plan.adam else count),
        weight_decay=plan.weight_decay / (count * kept),
        patience=None,
    )


def trained_twins(recording: Recording, folds: Tensor, session: Session) -> nn.Module:
    """A twin for each row of `folds`, which has the positions of the examples that it never sees."""
    twins, examples = _Twins(recording.start, len(folds)), recording.phases[0][0].data
    assert isinstance(examples, Examples)
    everyone = torch.arange(len(examples))
    shares = _Shares(examples, torch.stack([everyone[~torch.isin(everyone, fold)] for fold in folds]))
    for loop, learns in recording.phases:
        for weight, bias, flag in zip(twins.weights, twins.biases, learns, strict=True):
            weight.requires_grad = bias.requires_grad = flag
        plan = _hastened(loop, len(folds), len(shares) / len(examples))
        stop = _StopAt(math.ceil(plan.epochs * (loop.best_epoch or loop.epoch) / loop.plan.epochs))
        own = replace(session, callbacks=[stop, *session.callbacks], curve_points=0)
        assert isinstance(loop.objective, _Prediction)
        selection = loop.objective.selection
        objective = _TwinPrediction(
            twins, None, may_round=False, selection=selection, decay=plan.weight_decay
        )
        train(loop.phase.replace("network", "intervals"), objective, shares, plan, own)
    return twins
