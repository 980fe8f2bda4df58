"""Choosing one RBM's width, decay and length of training by its likelihood on the validation rows.

Each trial gets a fixed amount of work, not of time, so a seed gives the same model on a fast or slow machine.
"""

import copy
import math
import time
from dataclasses import dataclass, replace
from typing import Any

from dbn.data.batches import TrainingData
from dbn.errors import DBNError
from dbn.inference.density.likelihood import estimate_likelihood
from dbn.inference.density.settings import LikelihoodSettings
from dbn.models import RBM
from dbn.training.generative.greedy import PretrainSettings, pretrain
from dbn.training.generative.low_rank import has_far_groups
from dbn.training.plan import PRIOR, START_ROWS
from dbn.training.session import Session

_MOST_TRIALS, _UPDATES, _CHAINS, _MOST_SWEEPS = 12, 2500, 200, 30
_TRIAL_WORK = 8e6
"""In microseconds of one recent core, as `_work` estimates them."""
_LONGER = 3
_FIRST_WIDTH, _WIDTHS = 128, (4, 1000)
_VALIDATION_ROWS = 20_000
_ESTIMATE = LikelihoodSettings(temperatures=4000, reverse_rows=0)


@dataclass(frozen=True)
class _Trial:
    method: str
    hidden: int
    l1_decay: float
    weight_decay: float
    length: float = 1
    """A factor on the updates. Above 1, it is one on the sampling for each update too."""


def check_search(rbms: list[RBM], data: TrainingData, settings: PretrainSettings) -> None:
    if len(rbms) > 1 or rbms[0].bipartite().kernel_groups is None:
        raise DBNError("search is for one RBM with bernoulli hidden units, on binary or categorical columns.")
    if not data.valid:
        raise DBNError("search needs validation rows. Give `valid`, or set data.valid_fraction.")
    if settings.layers:
        raise DBNError("search trains one layer, so give its settings beside it and not under `layers`.")


def _work(trial: _Trial, visible: int, rows: int) -> tuple[float, float]:
    """That of an update on so many rows without its sweeps, and that of one sweep of one chain."""
    weights = visible * trial.hidden
    update = (700 + 4e-5 * weights * rows) * (4 if trial.method == "trajectory" else 1)
    return update, 1.5e-3 * (visible + trial.hidden) + 8e-6 * weights


def _settings(trial: _Trial, visible: int, rows: int, given: PretrainSettings) -> PretrainSettings:
    """Whatever the user has changed from its default stays."""
    more = max(trial.length, 1)
    batch_size, chains = min(max(rows // 40, 100), 400), round(_CHAINS * math.sqrt(more))
    update, sweep = _work(trial, visible, batch_size + chains)
    allowed = _TRIAL_WORK * more / _UPDATES
    sweeps = round(min(max((allowed - update) / (chains * sweep), 3), _MOST_SWEEPS * math.sqrt(more)))
    updates = _UPDATES * trial.length * min(1, allowed / (update + sweeps * chains * sweep))
    own = {name: getattr(trial, name) for name in ("method", "l1_decay", "weight_decay")}
    own |= {"epochs": max(1, round(updates / math.ceil(rows / batch_size))), "batch_size": batch_size}
    own |= {"learning_rate": min(0.02, 0.3 / math.sqrt(max(visible, trial.hidden)))}
    own |= {"chains": chains, "gibbs_steps": sweeps}
    return PretrainSettings(**own | _changed(given))


def _changed(settings: PretrainSettings) -> dict[str, Any]:
    return settings.model_dump(include=set(PretrainSettings.model_fields), exclude_defaults=True)


class _Search:
    def __init__(self, like: RBM, data: TrainingData, settings: PretrainSettings, session: Session) -> None:
        self.like, self.data, self.settings, self.session = like, data, settings, session
        self.scores: dict[_Trial, float] = {}
        self.best_rbm = like

    @property
    def best(self) -> _Trial:
        return max(self.scores, key=self.scores.__getitem__)

    def is_better(self, trial: _Trial) -> bool:
        if trial in self.scores:
            return False
        session, units, started = self.session, self.like.visible.units, time.monotonic()
        rbm = RBM(units.size, trial.hidden, visible=units, generator=session.shared_generator("weights"))
        own = _settings(trial, units.size, len(self.data.train), self.settings)
        phase, rbm = f"trial {len(self.scores) + 1}", rbm.to(self.like.weight)
        pretrain([rbm], self.data, own, replace(session, curve_points=0), title=phase)
        assert self.data.valid is not None
        session.reseed_data_noise("search")
        batch, stream = self.data.valid.for_labels(0).sample(_VALIDATION_ROWS), session.own_generator(phase)
        estimate = estimate_likelihood(rbm, batch.values, _ESTIMATE, stream, session.ranks, batch.weight)
        # AIS flatters the models that it is unsure of.
        self.scores[trial] = estimate.value - estimate.stderr
        record = {"stage": session.stage, "phase": phase, "seconds": round(time.monotonic() - started, 2)}
        record |= {"hidden": trial.hidden} | own.model_dump(include={*vars(trial), "epochs", "gibbs_steps"})
        session.record(record | {"valid_likelihood": self.scores[trial]})
        if self.best == trial:
            self.best_rbm = rbm
        return self.best == trial

    def walk(self, name: str, factor: float) -> None:
        """Scale one setting of the best trial for as long as that helps, first up and then down."""
        for step in factor, 1 / factor:
            start = self.best
            while len(self.scores) < _MOST_TRIALS:
                value: Any = getattr(self.best, name) * step
                value = min(max(round(value), _WIDTHS[0]), _WIDTHS[1]) if name == "hidden" else value
                if not self.is_better(replace(self.best, **{name: value})):
                    break
            if self.best != start:
                return


def search(
    like: RBM, data: TrainingData, settings: PretrainSettings, session: Session, *, keeps_width: bool
) -> RBM:
    """The best of several trained RBMs with the visible units of `like`. Each trial adds to the history."""
    fixed, rows = {*_changed(settings), *["hidden"] * keeps_width}, data.train.total
    width = like.hidden_units.size if keeps_width else min(_FIRST_WIDTH, 4 * like.visible.units.size)
    trials, first = _Search(like, data, settings, session), _Trial("pcd", width, 1 / rows, PRIOR / rows / 10)
    trials.is_better(first)
    sample, probe = data.train.sample(START_ROWS), copy.deepcopy(like)
    probe.start_from(sample.values, sample.weight)
    if "method" not in fixed and has_far_groups(probe, data.train.for_labels(0)):
        trials.is_better(replace(first, method="trajectory"))
    for name, factor in ("l1_decay", 3), ("hidden", 2), ("weight_decay", 25), ("l1_decay", 1.6):
        if name not in fixed:
            trials.walk(name, factor)
    if "epochs" not in fixed and not trials.is_better(replace(trials.best, length=_LONGER)):
        trials.is_better(replace(trials.best, length=1 / _LONGER))
    return trials.best_rbm
