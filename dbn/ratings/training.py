"""The `pretrain` stage of a ratings run: the biases, the ratings RBM, then the choice model."""

import math

import torch
from torch import Tensor

from dbn.data.rows import Rows
from dbn.errors import DBNError
from dbn.ratings.biases import fit_biases
from dbn.ratings.config import RatingsPretrain
from dbn.ratings.evaluation import ranking_scores, rmse, wanted_items
from dbn.ratings.matrix import Matrix
from dbn.ratings.objectives import HiddenChoices, RatingsDivergence
from dbn.ratings.ranking import Ranker
from dbn.ratings.system import Coded, System
from dbn.training.loop import Monitor, train
from dbn.training.plan import Plan
from dbn.training.session import Session

_RBM_RATE, _CHOICE_RATE = 0.004, 0.01
_RATINGS_IN_A_BATCH, _FEWEST_BATCHES = 6000, 10
_FEWEST_EPOCHS, _FEWEST_UPDATES = 20, 400
# The choice model scores every user of a batch against every item of it.
_MOST_USERS_IN_A_BATCH = 64
_MONITORED_USERS, _MONITORED_K = 1000, 10


def _rows_and_plan(matrix: Matrix, settings: RatingsPretrain, rate: float, limit: int) -> tuple[Rows, Plan]:
    filled = matrix.sizes.nonzero()
    batches = max(_FEWEST_BATCHES, len(matrix.columns) / _RATINGS_IN_A_BATCH)
    size = (
        min(math.ceil(len(filled) / batches), limit) if settings.batch_size == "auto" else settings.batch_size
    )
    epochs = max(_FEWEST_EPOCHS, _FEWEST_UPDATES // math.ceil(len(filled) / size))
    return Rows.of(filled), Plan(
        epochs=epochs if settings.epochs == "auto" else settings.epochs,
        batch_size=size,
        learning_rate=rate if settings.learning_rate == "auto" else settings.learning_rate,
        patience=settings.patience,
    )


def _small_noise(like: Tensor, session: Session, purpose: str) -> Tensor:
    return 0.01 * torch.randn(like.shape, generator=session.shared_generator("weights", purpose))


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
    monitor = None
    if valid is not None:
        monitor = Monitor(lambda: {"valid_rmse": rmse(system, valid)}, "valid_rmse", higher_is_better=False)
    objective = RatingsDivergence(rbm, matrix, settings.gibbs_steps, settings.shrinkage)
    train("ratings", objective, *_rows_and_plan(matrix, settings, _RBM_RATE, len(matrix)), session, monitor)


def _train_choices(system: System, valid: Coded | None, settings: RatingsPretrain, session: Session) -> None:
    model, monitor, name = system.choices, None, f"valid_ndcg@{_MONITORED_K}"
    model.weight.copy_(_small_noise(model.weight, session, "choices"))
    model.item_bias.copy_((system.popularity + 0.5).log())
    model.level_weight.copy_(1 + 2 * system.scale.scores.clamp(-2, 2))
    if valid is not None:
        users, wanted = wanted_items(system, valid, _MONITORED_USERS)
        if len(users):
            score = Ranker(system).known
            monitor = Monitor(
                lambda: {name: ranking_scores(system, score, users, wanted, _MONITORED_K)[1]}, name
            )
    objective = HiddenChoices(model, system.history, system.is_liked, settings.shrinkage)
    rows, plan = _rows_and_plan(system.history, settings, _CHOICE_RATE, _MOST_USERS_IN_A_BATCH)
    train("choices", objective, rows, plan, session, monitor)


def check_pretraining(valid: Coded | None, settings: RatingsPretrain) -> None:
    if settings.patience and valid is None:
        raise DBNError("pretrain.patience needs validation ratings. Set data.valid or data.valid_fraction.")


@torch.no_grad()
def pretrain(
    system: System, known: Coded, valid: Coded | None, settings: RatingsPretrain, session: Session
) -> None:
    if system.rbm is not None:
        _train_rbm(system, known, valid, settings, session)
    _train_choices(system, valid, settings, session)
