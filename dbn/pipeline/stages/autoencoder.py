"""The `autoencoder` stage."""

from collections.abc import Iterator

from dbn.pipeline.config.stage import Section
from dbn.pipeline.tasks.overview import shown_rows
from dbn.pipeline.tasks.rows import RowsStage, RowsTask
from dbn.registry import register
from dbn.report.codes import codes, target_colors
from dbn.training.networks.autoencoding import train_autoencoder
from dbn.training.plan import LoopSettings
from dbn.training.session import Session


@register
class AutoencoderStage(LoopSettings, RowsStage):
    """Unroll the stack into an encoder and a decoder, and train them to reconstruct."""

    name, needs_dbn = "autoencoder", True

    def check(self, task: RowsTask, before: list[str]) -> None:
        self.check_data(task.data)

    def run(self, task: RowsTask, session: Session) -> None:
        task.fitted.autoencoder = train_autoencoder(task.dbn, task.data, self, session)

    def report(self, task: RowsTask) -> Iterator[Section]:
        fitted, (split, dataset) = task.fitted, shown_rows(task.fitted, task.splits)
        assert fitted.autoencoder is not None
        seed = task.session.shared_generator("report", "pca").initial_seed() % 2**32
        rows, colors = fitted.rows_of(dataset), target_colors(dataset.targets, task.config.data.task)
        blocks = codes(fitted.autoencoder, fitted.model, task.data.train.inputs, rows, split, colors, seed)
        return (("Codes", block) for block in blocks)
