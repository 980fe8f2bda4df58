"""The `finetune` stage."""

from collections.abc import Iterator

from dbn.data.batches import Examples
from dbn.pipeline.config.stage import Section
from dbn.pipeline.tasks.rows import RowsStage, RowsTask
from dbn.registry import register
from dbn.report.blocks import Text
from dbn.report.predictions import PRETRAINING
from dbn.training.networks.supervised import FinetuneSettings, check_finetuning, finetune
from dbn.training.session import Session


@register
class Finetune(FinetuneSettings, RowsStage):
    """Unroll the model into a feed-forward network, and train it on the target."""

    name = "finetune"

    def check(self, task: RowsTask, before: list[str]) -> None:
        assert task.fitted.target is not None
        self.check_data(task.data.map(Examples.labelled))
        check_finetuning(len(task.fitted.model.layer_units) - 1, task.fitted.target, self)

    def run(self, task: RowsTask, session: Session) -> None:
        fitted = task.fitted
        assert fitted.target is not None
        settings = self if fitted.is_generative else self.model_copy(update={"pretrained": False})
        networks = finetune(fitted.model, task.data, fitted.target, settings, session, fitted.network)
        fitted.network, fitted.scratch_network = networks

    def report(self, task: RowsTask) -> Iterator[Section]:
        if task.fitted.is_generative and self.pretrained and not self.compare:
            caption = (
                "This run did not measure it. With compare: true under finetune, the same network is also "
                "trained from random weights."
            )
            yield "Predictions", Text(PRETRAINING, caption)
