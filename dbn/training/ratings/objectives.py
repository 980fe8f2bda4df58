"""Updates that touch only the weights of a batch's own ratings.

Gradients are sums over the batch. Each rating carries its share of its column's L2 penalty, so that one
epoch applies the penalty once, however the rows fall into batches.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor

from dbn import kernels
from dbn.couplings.sparse import Matrix
from dbn.data.batches import Batch
from dbn.models import Bipartite
from dbn.models.ratings.choices import ChoiceModel
from dbn.models.ratings.rbm import PRESENCE_PENALTY, WEIGHT_PENALTY, Cases, RatingsRBM
from dbn.samplers.from_data import FromData
from dbn.training.objective import Objective
from dbn.training.optimizer import Optimizer
from dbn.training.plan import StepSchedule, scheduled
from dbn.units.ordinal import Ordinal

_CHOICE_PENALTY = 15.0
_SAMPLED_ITEMS = 500
_SHOWN_SHARE = 0.6
_USUAL_TARGETS = 30


def contrast(rbm: RatingsRBM, cases: Cases, model: Bipartite, data: Tensor, drawn: Tensor) -> dict[str, Any]:
    """The gradient of free energy(drawn) − free energy(data). That of a matrix covers the touched rows."""
    ours, theirs, baseline = model.hidden_mean(data), model.hidden_mean(drawn), cases.baseline
    terms = [kernels.Outer(data - baseline, ours, 1.0), kernels.Outer(drawn - baseline, theirs, -1.0)]
    units = Ordinal(rbm.scores, rbm.level_bias)
    counts = [units.levels(side).bincount(minlength=len(rbm.scores)) for side in (data, drawn)]
    return {
        "weight": model.coupling.gradient(terms),
        "presence": model.coupling.gradient([kernels.Outer(torch.ones_like(data), ours - theirs, 1.0)]),
        "hidden_bias": (ours - theirs).sum(0),
        "level_bias": (counts[0] - counts[1]).to(data),
        "slope": ((data - drawn) @ baseline)[None],
    }


class RatingsDivergence(Objective):
    """Contrastive divergence. A batch's values are its ratings, and its context is their `Cases`."""

    def __init__(self, rbm: RatingsRBM, ratings: Matrix, steps: StepSchedule, shrinkage: float) -> None:
        super().__init__(rbm)
        self.steps = steps
        self.share = shrinkage / ratings.columns.bincount(minlength=len(rbm.weight)).float().clamp(min=1)

    def step(self, batch: Batch, optimizer: Optimizer, generator: Generator) -> None:
        rbm, model, steps = self.model, self.model.given(batch.context), scheduled(self.steps, self.progress)
        drawn = FromData().step(model, {"visible": batch.values}, steps, generator)["visible"]
        gradients = contrast(rbm, batch.context, model, batch.values, drawn)
        columns, by_column = model.coupling.touched
        share = (by_column.sizes * self.share[columns])[:, None]
        for name, penalty in (("weight", WEIGHT_PENALTY), ("presence", PRESENCE_PENALTY)):
            parameter = getattr(rbm, name)
            gradient = gradients.pop(name) - penalty * share * parameter.index_select(0, columns)
            optimizer.ascend_rows(parameter, columns, gradient)
        for name, gradient in gradients.items():
            optimizer.ascend(getattr(rbm, name), gradient)


def draw_candidates(columns: Tensor, items: int, generator: Generator) -> tuple[Tensor, Tensor, Tensor]:
    """The batch's items and a sample of the rest, each column's place among them, and log weights.

    With those weights, a sum over the candidates is an unbiased estimate of the sum over all items.
    """
    drawn = torch.randint(items, (_SAMPLED_ITEMS,), generator=generator, device=columns.device)
    candidates, places = torch.cat([columns, drawn]).unique(return_inverse=True)
    places = places[: len(columns)]
    chance = torch.full_like(candidates, 1 - (1 - 1 / items) ** _SAMPLED_ITEMS, dtype=torch.float32)
    return candidates, places, -chance.index_fill_(0, places, 1.0).log()


def choice_score(logits: Tensor, shown: Matrix, targets: Matrix) -> Tensor:
    """The log-probability of the targets among the items not shown. Long lists count by their root."""
    excluded = logits.index_put((shown.rows, shown.columns), logits.new_tensor(-1e9))
    weights = (_USUAL_TARGETS / targets.sizes[targets.rows].to(logits)).sqrt()
    return (excluded.log_softmax(1)[targets.rows, targets.columns] * weights).sum()


class HiddenChoices(Objective):
    """Hides some of each user's items at random, and learns to name the liked ones among them."""

    def __init__(self, model: ChoiceModel, taken: Matrix, is_liked: Tensor, shrinkage: float) -> None:
        super().__init__(model)
        self.is_liked = is_liked
        counts = taken.columns.bincount(minlength=len(model.weight)).float().clamp(min=1)
        self.share = _CHOICE_PENALTY * shrinkage / counts

    def step(self, batch: Batch, optimizer: Optimizer, generator: Generator) -> None:
        model, taken = self.model, batch.context
        items, places, log_weights = draw_candidates(taken.columns, len(model.weight), generator)
        taken = replace(taken, columns=places)
        draws = torch.rand(len(places), generator=generator, dtype=torch.float32, device=places.device)
        is_shown = draws < _SHOWN_SHARE
        shown, targets = taken.where(is_shown), taken.where(~is_shown & self.is_liked[taken.levels])
        weight = model.weight.index_select(0, items).requires_grad_()
        item_bias = model.item_bias.index_select(0, items).requires_grad_()
        with torch.enable_grad():
            score = choice_score(model.logits(shown, weight, item_bias + log_weights), shown, targets)
            gradients = torch.autograd.grad(score, [weight, item_bias, model.hidden_bias, model.level_weight])
        share = places.bincount(minlength=len(items)) * self.share[items]
        optimizer.ascend_rows(model.weight, items, gradients[0] - share[:, None] * weight)
        optimizer.ascend_rows(model.item_bias, items, gradients[1])
        optimizer.ascend(model.hidden_bias, gradients[2])
        optimizer.ascend(model.level_weight, gradients[3])
