"""Up-down: the contrastive wake-sleep of Hinton, Osindero and Teh (2006)."""

import math
from typing import Literal

import torch
from torch import Generator, Tensor

from dbn import kernels
from dbn.models import DBN
from dbn.settings import NonNegative
from dbn.training.contrastive import ContrastiveDivergence, PersistentDivergence, is_grey
from dbn.training.examples import Study
from dbn.training.learning import ChainSettings, LayerSettings
from dbn.training.loop import train
from dbn.training.monitors import deep_monitor
from dbn.training.objective import Objective
from dbn.training.optimizer import Optimizer
from dbn.training.plan import StepSchedule
from dbn.training.session import Session


class UpDownSettings(ChainSettings):
    gibbs_steps: StepSchedule = 5
    """Gibbs sweeps in the top RBM for each update. The entries of a list share the epochs equally."""
    method: Literal["cd", "pcd"] = "pcd"
    """Where the top RBM's chains start: where they last were, or at the wake states as in the paper, which
    leaves modes far from the data and so gives worse samples."""
    discriminative_weight: NonNegative = 0.0
    """With label units: the weight of log p(label | the layer below) beside the top RBM's likelihood."""
    track: Literal["error", "likelihood"] = "error"
    """What `patience` watches: the label error, or the likelihood bound, which is slower."""


class UpDown(Objective):
    """Generative weights learn from wake states, and recognition weights from sleep states.

    With `dreams_means` the dreamed visible layer holds means, like grey data; otherwise it is sampled.
    """

    def __init__(self, net: DBN, top: ContrastiveDivergence, *, dreams_means: bool, has_gaps: bool) -> None:
        super().__init__(net)
        self.net, self.top, self.state = net, top, top.state
        self.dreams_means, self.has_gaps = dreams_means, has_gaps
        self.layers = net.directed
        self.recognition = [kernels.Link(layer.recognition_weight) for layer in self.layers]
        self.generation = [kernels.Link(layer.generative_weight) for layer in self.layers]
        if not any(units.is_real for units in net.layer_units):
            for link in (*self.recognition, *self.generation):
                link.allow_rounding()

    def refresh(self) -> None:
        self.top.refresh()
        for link in (*self.recognition, *self.generation):
            link.refresh()

    def step(self, batch: Tensor, optimizer: Optimizer, progress: float, generator: Generator) -> None:
        width = batch.shape[1] - self.net.classes
        values, labels = batch[:, :width].contiguous(), batch[:, width:]
        gaps = values.isnan() if self.has_gaps and self.layers else None
        values = values if gaps is None else self.net.fill(values)
        # Each lesson is a link, its bias, its inputs and its errors. All are worked out before any update.
        lessons: list[tuple[kernels.Link, Tensor, Tensor, Tensor]] = []
        for layer, up, down in zip(self.layers, self.recognition, self.generation, strict=True):
            standard = layer.visible.standardize(values)
            values = layer.hidden_units.sample(up.up(standard, layer.recognition_bias), generator)
            error = standard - layer.visible.units.like(standard).mean(down.up(values, layer.generative_bias))
            error, gaps = error if gaps is None else error.masked_fill(gaps, 0), None
            lessons.append((down, layer.generative_bias, values, error))
        chains = self.top.learn(torch.cat([values, labels], 1), optimizer, progress, generator)
        values = self.net.top.visible.restore(chains)[:, : values.shape[1]].contiguous()
        for index in reversed(range(len(self.layers))):
            layer, up = self.layers[index], self.recognition[index]
            units, field = layer.visible.units, self.generation[index].up(values, layer.generative_bias)
            standard = (
                units.mean(field) if self.dreams_means and not index else units.sample(field, generator)
            )
            error = values - layer.hidden_units.mean(up.up(standard, layer.recognition_bias))
            lessons.append((up, layer.recognition_bias, standard, error))
            values = layer.visible.restore(standard)
        for link, bias, inputs, error in lessons:
            optimizer.ascend_link(link, [kernels.Outer(inputs, error, 1 / len(inputs))])
            optimizer.ascend(bias, error.mean(0))


@torch.no_grad()
def up_down(net: DBN, study: Study, settings: UpDownSettings, session: Session) -> None:
    """Tune the whole network in place."""
    inputs = study.train.inputs
    rows = study.train.with_targets() if net.classes else inputs
    widest = max(units.size for units in net.layer_units)
    plan = settings.plan(
        len(rows),
        updates=2000,
        adam_rate=min(0.003, 0.02 / math.sqrt(widest)),
        momentum_rate=0.0005 if any(units.is_real for units in net.layer_units) else 0.005,
        weight_decay=0.3 / len(rows),
        epoch_range=(5, 300),
    )
    shared = LayerSettings(gibbs_steps=settings.gibbs_steps, centered=settings.centered)
    grey = is_grey(net.layer_units[0], inputs.spread(1000))
    if settings.method == "cd":
        top = ContrastiveDivergence(
            net.top, shared, classes=net.classes, has_gaps=rows.has_gaps, is_grey=grey and not net.layers
        )
    else:
        chains = session.ranks.share(plan.batch_size if settings.chains == "auto" else settings.chains)
        top = PersistentDivergence(net.top, shared, chains, has_gaps=rows.has_gaps)
    # Deviations stay as pretraining left them: the recognition weights are tuned to them.
    top.deviation = None
    top.discriminative_weight = settings.discriminative_weight
    objective = UpDown(net, top, dreams_means=grey, has_gaps=inputs.has_gaps)
    train("all layers", objective, rows, plan, session, deep_monitor(net, study, settings.track, session))
