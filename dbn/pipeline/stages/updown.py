"""The `updown` stage."""

from dbn.pipeline.tasks.rows import RowsStage, RowsTask
from dbn.registry import register
from dbn.training.generative.updown import UpDownSettings, up_down
from dbn.training.session import Session


@register
class UpDownStage(UpDownSettings, RowsStage):
    """Tune the whole deep belief network by contrastive wake-sleep."""

    name, repeats, needs_density, needs_dbn = "updown", True, True, True

    def check(self, task: RowsTask, before: list[str]) -> None:
        self.check_model(task.fitted.model, task.data)

    def run(self, task: RowsTask, session: Session) -> None:
        up_down(task.dbn, task.data, self, session)
