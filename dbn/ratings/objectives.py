"""Updates that touch only the weights of a batch's own ratings.

Gradients are sums over the batch. Each rating carries its share of its column's L2 penalty, so that one
epoch applies the penalty once, however the rows fall into batches.
"""

from dataclasses import replace

import torch
from torch import Generator, Tensor

from dbn import kernels
from dbn.ratings.choices import ChoiceModel
from dbn.ratings.matrix import Matrix
from dbn.ratings.rbm import PRESENCE_PENALTY, WEIGHT_PENALTY, Cases, RatingsRBM
from dbn.training.objective import Objective
from dbn.training.optimizer import Optimizer
from dbn.training.plan import StepSchedule, scheduled

_CHOICE_PENALTY = 15.0
_SAMPLED_ITEMS = 500
_SHOWN_SHARE = 0.6
_USUAL_TARGETS = 30


def ascend_rows(optimizer: Optimizer, parameter: Tensor, rows: Tensor, gradient: Tensor) -> None:
    """Update the given rows, and leave the others and their moments as they are."""
    wholes = (parameter, *optimizer.moments_of(parameter))
    parts = [whole.index_select(0, rows) for whole in wholes]
    kernels.ascend(parts[0], gradient, parts[1:], optimizer.bias_rule)
    for whole, part in zip(wholes, parts, strict=True):
        whole.index_copy_(0, rows, part)


def contrast(rbm: RatingsRBM, data: Cases, fantasy: Cases) -> tuple[Tensor, dict[str, Tensor]]:
    """The batch's columns, and the gradient of free energy(fantasy) − free energy(data) on them."""
    matrix, levels = data.matrix, len(rbm.scores)
    columns, places = matrix.columns.unique(return_inverse=True)
    order = places.argsort(stable=True)
    by_column = Matrix.of(places[order], matrix.rows[order], matrix.levels[order], len(columns))
    means = [rbm.hidden_mean(cases) for cases in (data, fantasy)]
    gained = [mean * data.gain[:, None] for mean in means]
    residuals = [rbm.residuals(cases) for cases in (data, fantasy)]
    products = [by_column.times(gained[side], residuals[side][order]) for side in (0, 1)]
    counts = matrix.levels.bincount(minlength=levels) - fantasy.matrix.levels.bincount(minlength=levels)
    return columns, {
        "weight": products[0] - products[1],
        "presence": by_column.times(gained[0] - gained[1]),
        "hidden_bias": (means[0] - means[1]).sum(0),
        "level_bias": counts.to(rbm.scores.dtype),
        "slope": ((residuals[0] - residuals[1]) @ data.baseline)[None],
    }


class RatingsDivergence(Objective):
    """Contrastive divergence. A batch is a column of row numbers."""

    def __init__(self, rbm: RatingsRBM, ratings: Matrix, steps: StepSchedule, shrinkage: float) -> None:
        super().__init__(rbm)
        self.rbm, self.ratings, self.steps = rbm, ratings, steps
        self.share = shrinkage / ratings.columns.bincount(minlength=len(rbm.weight)).clamp(min=1)

    def step(self, batch: Tensor, optimizer: Optimizer, progress: float, generator: Generator) -> None:
        rbm = self.rbm
        data = rbm.cases(self.ratings, batch[:, 0])
        columns, gradients = contrast(rbm, data, rbm.gibbs(data, scheduled(self.steps, progress), generator))
        share = (data.matrix.columns.unique(return_counts=True)[1] * self.share[columns])[:, None]
        for name, penalty in (("weight", WEIGHT_PENALTY), ("presence", PRESENCE_PENALTY)):
            parameter = getattr(rbm, name)
            gradient = gradients.pop(name) - penalty * share * parameter.index_select(0, columns)
            ascend_rows(optimizer, parameter, columns, gradient)
        for name, gradient in gradients.items():
            optimizer.ascend(getattr(rbm, name), gradient)


def draw_candidates(columns: Tensor, items: int, generator: Generator) -> tuple[Tensor, Tensor, Tensor]:
    """The batch's items and a sample of the rest, each column's place among them, and log weights.

    With those weights, a sum over the candidates is an unbiased estimate of the sum over all items.
    """
    drawn = torch.randint(items, (_SAMPLED_ITEMS,), generator=generator, device=columns.device)
    candidates, places = torch.cat([columns, drawn]).unique(return_inverse=True)
    places = places[: len(columns)]
    chance = torch.full((len(candidates),), 1 - (1 - 1 / items) ** _SAMPLED_ITEMS, device=columns.device)
    return candidates, places, -chance.index_fill_(0, places, 1.0).log()


def choice_score(logits: Tensor, shown: Matrix, targets: Matrix) -> Tensor:
    """The log-probability of the targets among the items not shown. Long lists count by their root."""
    excluded = logits.index_put((shown.rows, shown.columns), logits.new_tensor(-1e9))
    weights = (_USUAL_TARGETS / targets.sizes[targets.rows]).sqrt()
    return (excluded.log_softmax(1)[targets.rows, targets.columns] * weights).sum()


class HiddenChoices(Objective):
    """Hides some of each user's items at random, and learns to name the liked ones among them."""

    def __init__(self, model: ChoiceModel, taken: Matrix, is_liked: Tensor, shrinkage: float) -> None:
        super().__init__(model)
        self.choices, self.taken, self.is_liked = model, taken, is_liked
        counts = taken.columns.bincount(minlength=len(model.weight)).clamp(min=1)
        self.share = _CHOICE_PENALTY * shrinkage / counts

    def step(self, batch: Tensor, optimizer: Optimizer, progress: float, generator: Generator) -> None:
        model, taken = self.choices, self.taken.take(batch[:, 0])
        items, places, log_weights = draw_candidates(taken.columns, len(model.weight), generator)
        taken = replace(taken, columns=places)
        is_shown = torch.rand(len(places), generator=generator, device=places.device) < _SHOWN_SHARE
        shown, targets = taken.where(is_shown), taken.where(~is_shown & self.is_liked[taken.levels])
        weight, item_bias = (
            p.index_select(0, items).requires_grad_() for p in (model.weight, model.item_bias)
        )
        with torch.enable_grad():
            score = choice_score(model.logits(shown, weight, item_bias + log_weights), shown, targets)
            gradients = torch.autograd.grad(score, [weight, item_bias, model.hidden_bias, model.level_weight])
        share = places.bincount(minlength=len(items)) * self.share[items]
        ascend_rows(optimizer, model.weight, items, gradients[0] - share[:, None] * weight)
        ascend_rows(optimizer, model.item_bias, items, gradients[1])
        optimizer.ascend(model.hidden_bias, gradients[2])
        optimizer.ascend(model.level_weight, gradients[3])
