"""The `finetune` stage."""

from collections.abc import Iterator
from dataclasses import replace

from dbn.data.batches import Examples
from dbn.pipeline.config.stage import Section
from dbn.pipeline.tasks.rows import RowsStage, RowsTask
from dbn.registry import register
from dbn.report.blocks import Text
from dbn.report.predictions import PRETRAINING
from dbn.training.intervals.calibration import calibrate
from dbn.training.intervals.twins import Recording
from dbn.training.networks.supervised import FinetuneSettings, check_finetuning, finetune
from dbn.training.session import Session


@register
class Finetune(FinetuneSettings, RowsStage):
    """Unroll the model into a feed-forward network, and train it on the target."""

    name = "finetune"

    intervals: bool = True
    """For quantities, also calibrate [prediction intervals](finetuning.md#prediction-intervals)."""

    def check(self, task: RowsTask, before: list[str]) -> None:
        assert task.fitted.target is not None
        self.check_data(task.data.map(Examples.labelled))
        check_finetuning(len(task.fitted.model.layer_units) - 1, task.fitted.target, self)

    def run(self, task: RowsTask, session: Session) -> None:
        fitted = task.fitted
        assert fitted.target is not None
        settings = self if fitted.is_generative else self.model_copy(update={"pretrained": False})
        calibrates = self.intervals and fitted.classes is None
        # An inherited network may have learned these training rows, so no twin of it can hold them out.
        # Twins run as one batched product, which filters are not.
        recording = Recording() if calibrates and not (fitted.network or fitted.model.geometries[0]) else None
        heard = replace(session, callbacks=[recording, *session.callbacks]) if recording else session
        networks = finetune(fitted.model, task.data, fitted.target, settings, heard, fitted.network)
        fitted.network, fitted.scratch_network, fitted.intervals = *networks, None
        if calibrates:
            in_order = task.config.data.window is not None
            fitted.intervals = calibrate(fitted.model, networks[0], task.data, recording, session, in_order)

    def report(self, task: RowsTask) -> Iterator[Section]:
        if task.fitted.is_generative and self.pretrained and not self.compare:
            caption = (
                "This run did not measure it. With compare: true under finetune, the same network is also "
                "trained from random weights."
            )
            yield "Predictions", Text(PRETRAINING, caption)
