"""The `dbm` stage."""

from dbn.inference.inputs import as_deep
from dbn.pipeline.tasks.rows import RowsStage, RowsTask
from dbn.registry import register
from dbn.training.generative.joint import JointSettings, train_jointly
from dbn.training.session import Session


@register
class JointStage(JointSettings, RowsStage):
    """Make the stack a deep Boltzmann machine, and train its layers jointly."""

    name, repeats = "dbm", True

    def check(self, task: RowsTask, before: list[str]) -> None:
        self.check_model(task.fitted.model, task.data)

    def run(self, task: RowsTask, session: Session) -> None:
        train_jointly(as_deep(task.fitted.model), task.data, self, session)
        task.fitted.is_generative, task.fitted.has_new_labels = True, False
