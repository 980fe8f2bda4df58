"""The `pretrain` stage of a ratings run: the biases, the ratings RBM, the choice model, then the links."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from dbn.couplings.sparse import Matrix
from dbn.data.batches import Batch
from dbn.data.rows import take_rows
from dbn.inference.ratings import ranking_scores, rmse, wanted_items
from dbn.models.ratings.ranking import Ranker
from dbn.models.ratings.system import Coded, System
from dbn.settings import Auto, Count, NonNegative, Positive, Settings
from dbn.training.callbacks import NOTHING, Monitor
from dbn.training.loop import train
from dbn.training.plan import Plan, StepSchedule, or_auto
from dbn.training.ratings.biases import fit_biases
from dbn.training.ratings.linking import choose_links
from dbn.training.ratings.objectives import HiddenChoices, RatingsDivergence
from dbn.training.session import Session

_RBM_RATE, _CHOICE_RATE = 0.004, 0.01
_RATINGS_IN_A_BATCH, _FEWEST_BATCHES = 6000, 10
_FEWEST_EPOCHS, _FEWEST_UPDATES = 20, 400
# The choice model scores every user of a batch against every item of it.
_MOST_USERS_IN_A_BATCH = 64
_MONITORED_USERS, _MONITORED_K = 1000, 10


class RatingsPretrain(Settings):
    epochs: Count | Auto = "auto"
    """Passes over the ratings; `auto` is 20, or more on small data."""
    batch_size: Count | Auto = "auto"
    """Users or items in one update; `auto` aims at 6,000 ratings, or a tenth of them if that is fewer."""
    learning_rate: Positive | Auto = "auto"
    """Adam's rate at the start; `auto` is 0.004 for the ratings RBM and 0.01 for the choice model."""
    gibbs_steps: StepSchedule = 1
    """Gibbs sweeps for each update of the ratings RBM; the entries of a list share the epochs equally."""
    shrinkage: NonNegative = 1.0
    """Multiplies the L2 penalty, which pulls hardest on the weights that have the fewest ratings."""
    patience: Count | None = None
    """Stop after this many epochs without a better validation figure, and keep the best epoch."""


class _FilledRows:
    """Batches of the rows that have any rating. `batch` makes one from the numbers of its rows."""

    def __init__(self, matrix: Matrix, batch: Callable[[Tensor], Batch]) -> None:
        self.matrix, self.rows, self.batch = matrix, matrix.sizes.nonzero()[:, 0], batch

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Tensor) -> Batch:
        return self.batch(take_rows(self.rows, indices))


def _plan(filled: _FilledRows, settings: RatingsPretrain, rate: float, limit: int) -> Plan:
    batches = max(_FEWEST_BATCHES, len(filled.matrix.columns) / _RATINGS_IN_A_BATCH)
    size = or_auto(settings.batch_size, min(math.ceil(len(filled) / batches), limit))
    epochs = or_auto(settings.epochs, max(_FEWEST_EPOCHS, _FEWEST_UPDATES // math.ceil(len(filled) / size)))
    return Plan(epochs, size, or_auto(settings.learning_rate, rate), patience=settings.patience)


def _small_noise(like: Tensor, session: Session, purpose: str) -> Tensor:
    generator = session.shared_generator("weights", purpose)
    return 0.01 * torch.randn(like.shape, generator=generator, dtype=like.dtype)


def _train_rbm(
    system: System, known: Coded, valid: Coded | None, settings: RatingsPretrain, session: Session
) -> None:
    rbm, matrix = system.rbm, system.rbm_input
    assert rbm is not None
    scores, shape = system.scale.standardised(known.ratings), (len(system.history), system.item_count)
    row_bias, column_bias = system.oriented(*fit_biases(known.users.cpu(), known.items.cpu(), scores, shape))
    rbm.row_bias.copy_(row_bias)
    rbm.column_bias.copy_(column_bias)
    rbm.weight.copy_(_small_noise(rbm.weight, session, "ratings"))
    # Under normal noise around the baseline, these would be the exact values.
    variance = (scores - rbm.baseline(*system.oriented(known.users, known.items)).cpu()).square().mean()
    rbm.slope.fill_(1 / variance.clamp(min=0.3))
    counts = matrix.levels.bincount(minlength=len(rbm.scores)) + 0.5
    rbm.level_bias.copy_(counts.log() - (rbm.slope - 1) * rbm.scores.square().clamp(max=16) / 2)
    monitor = NOTHING
    if valid is not None:
        monitor = Monitor(lambda: {"valid_rmse": rmse(system, valid)}, "valid_rmse", higher_is_better=False)
    objective = RatingsDivergence(rbm, matrix, settings.gibbs_steps, settings.shrinkage)

    def batch(rows: Tensor) -> Batch:
        cases = rbm.cases(matrix, rows)
        return Batch(rbm.scores[cases.matrix.levels], context=cases)

    filled = _FilledRows(matrix, batch)
    train("ratings", objective, filled, _plan(filled, settings, _RBM_RATE, len(matrix)), session, monitor)


def _train_choices(system: System, valid: Coded | None, settings: RatingsPretrain, session: Session) -> None:
    model, monitor, name = system.choices, NOTHING, f"valid_ndcg@{_MONITORED_K}"
    model.weight.copy_(_small_noise(model.weight, session, "choices"))
    model.item_bias.copy_((system.popularity + 0.5).log())
    model.level_weight.copy_(1 + 2 * system.scale.scores.clamp(-2, 2))
    if valid is not None and len((judged := wanted_items(system, valid, _MONITORED_USERS))[0]):
        scores = partial(ranking_scores, system, Ranker(system).known, *judged, _MONITORED_K)
        monitor = Monitor(lambda: {name: scores()[1]}, name)
    objective = HiddenChoices(model, system.history, system.is_liked, settings.shrinkage)
    filled = _FilledRows(system.history, lambda rows: Batch(rows, context=system.history.take(rows)))
    plan = _plan(filled, settings, _CHOICE_RATE, _MOST_USERS_IN_A_BATCH)
    train("choices", objective, filled, plan, session, monitor)


@torch.no_grad()
def pretrain_ratings(
    system: System, known: Coded, valid: Coded | None, settings: RatingsPretrain, session: Session
) -> None:
    if system.rbm is not None:
        _train_rbm(system, known, valid, settings, session)
    _train_choices(system, valid, settings, session)
    system.links = links = choose_links(system, valid)
    session.record({"stage": session.stage, "link_penalty": links.penalty, "link_share": links.share})
