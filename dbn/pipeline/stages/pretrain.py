"""The `pretrain` stage."""

from collections.abc import Iterator
from typing import Any

from dbn.errors import DBNError
from dbn.inference.inputs import as_deep
from dbn.pipeline.config.schema import Config
from dbn.pipeline.config.stage import Section
from dbn.pipeline.fitted.evaluation import check_samples
from dbn.pipeline.fitted.table import train_table, unsuitable
from dbn.pipeline.tasks.rows import RowsStage, RowsTask
from dbn.registry import register
from dbn.report.learning import trials
from dbn.training.generative.greedy import PretrainSettings, check_pretraining, pretrain
from dbn.training.generative.joint import compose, remember_activity
from dbn.training.generative.search import check_search, search
from dbn.training.session import Session


@register
class Pretrain(PretrainSettings, RowsStage):
    """Train the RBMs greedily, bottom first."""

    name = "pretrain"

    search: bool = False
    """For one RBM as a density model: [choose](likelihood.md#searching-for-the-best-density) on validation
    rows whatever is left at its default, among the width, both decays and the length of training."""

    def order_problem(self, before: list[str], config: Config) -> str | None:
        is_late = any(stage.trains for stage in config.stages[: len(before)])
        return "must come before every other stage that trains" if is_late else None

    def check(self, task: RowsTask, before: list[str]) -> None:
        check_pretraining(task.stack, task.data, self, task.classes, for_dbm="dbm" in task.config.stage_names)
        if self.search:
            if task.start or task.classes or "dbm" in task.config.stage_names:
                raise DBNError("search cannot go with model.start_from, model.labels or a dbm stage.")
            check_search(task.stack, task.data, self)
        if task.config.model.table is True and (reason := unsuitable(task.fitted.encoder)):
            raise DBNError(f"model.table cannot be true, because {reason}.")

    def _wants_table(self, task: RowsTask) -> bool:
        """Whoever names a learner or a deeper generative model wants the answers of that model."""
        model, names = task.config.model, set(task.config.stage_names)
        if model.table != "auto":
            return model.table
        is_chosen = (
            self.search or model.labels or model.visible != "auto" or self.for_layer(0).method != "auto"
        )
        is_current = task.session.format_version > 1
        return is_current and not (is_chosen or names & {"updown", "dbm"} or unsuitable(task.fitted.encoder))

    def run(self, task: RowsTask, session: Session) -> None:
        names, fitted = set(task.config.stage_names), task.fitted
        # With no new layer to train, the inherited ones are trained further.
        task.kept %= len(task.stack)
        # Up-down makes a density of whatever it is given, and does best from sharp features.
        is_unrolled = not names.isdisjoint({"finetune", "autoencoder"})
        for_features = "updown" in names or (is_unrolled and "sample" not in names)
        roles: Any = {"classes": task.classes, "for_dbm": "dbm" in names, "for_features": for_features}
        if self.search:
            keeps_width = task.config.model.hidden != "auto"
            task.stack = [search(task.stack[0], task.data, self, session, keeps_width=keeps_width)]
        else:
            pretrain(task.stack, task.data, self, session, kept=task.kept, **roles)
        if "dbm" in names:
            compose(as_deep(fitted.model), task.stack)
            remember_activity(as_deep(fitted.model), task.data.train)
        else:
            fitted.model = task.assembled()
        fitted.is_generative = True
        if self._wants_table(task):
            epochs, kind = self.for_layer(0).epochs, task.config.data.task
            fitted.table = train_table(task.splits, fitted.encoder, kind, epochs, session)
            check_samples(fitted, task.splits)

    def report(self, task: RowsTask) -> Iterator[Section]:
        if self.search:
            yield "Learning", trials(task.session.history)
