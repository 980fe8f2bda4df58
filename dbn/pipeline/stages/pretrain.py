"""The `pretrain` stage."""

from typing import Any

from dbn.inference.inputs import as_deep
from dbn.pipeline.config.schema import Config
from dbn.pipeline.tasks.rows import RowsStage, RowsTask
from dbn.registry import register
from dbn.training.generative.greedy import PretrainSettings, check_pretraining, pretrain
from dbn.training.generative.joint import compose, remember_activity
from dbn.training.session import Session


@register
class Pretrain(PretrainSettings, RowsStage):
    """Train the RBMs greedily, bottom first."""

    name = "pretrain"

    def order_problem(self, before: list[str], config: Config) -> str | None:
        is_late = any(stage.trains for stage in config.stages[: len(before)])
        return "must come before every other stage that trains" if is_late else None

    def check(self, task: RowsTask, before: list[str]) -> None:
        check_pretraining(task.stack, task.data, self, task.classes, for_dbm="dbm" in task.config.stage_names)

    def run(self, task: RowsTask, session: Session) -> None:
        names, fitted = set(task.config.stage_names), task.fitted
        # With no new layer to train, the inherited ones are trained further.
        task.kept %= len(task.stack)
        # Up-down makes a density of whatever it is given, and does best from sharp features.
        is_unrolled = not names.isdisjoint({"finetune", "autoencoder"})
        for_features = "updown" in names or (is_unrolled and "sample" not in names)
        roles: Any = {"classes": task.classes, "for_dbm": "dbm" in names, "for_features": for_features}
        pretrain(task.stack, task.data, self, session, kept=task.kept, **roles)
        if "dbm" in names:
            compose(as_deep(fitted.model), task.stack)
            remember_activity(as_deep(fitted.model), task.data.train)
        else:
            fitted.model = task.assembled()
        fitted.is_generative = True
