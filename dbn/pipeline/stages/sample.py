"""The `sample` stage."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from dbn.data.encoders.sequences import SequenceEncoder
from dbn.errors import caught_warnings
from dbn.files import write_bytes
from dbn.inference.inputs import at_most
from dbn.pipeline.config.stage import Section
from dbn.pipeline.exports import write_values
from dbn.pipeline.fitted.sampling import SampleSettings
from dbn.pipeline.tasks.rows import RowsStage, RowsTask
from dbn.registry import register
from dbn.report import pictures
from dbn.report.display import as_table
from dbn.report.samples import drawn
from dbn.training.session import Session

_MOST_PICTURES = 400
_MOST_CSV_COLUMNS = 10_000


@register
class Sample(SampleSettings, RowsStage):
    """Draw samples into the run folder and the report."""

    name, trains, repeats, needs_density = "sample", False, True, True

    def check(self, task: RowsTask, before: list[str]) -> None:
        task.fitted.model.check_sample_size(self.n * self.temperatures, self.steps)
        self.check_temperature(task.fitted)

    def run(self, task: RowsTask, session: Session) -> None:
        """The samples come in order of label. Nothing reads them in a run without a folder."""
        if task.folder is None:
            return
        fitted, model = task.fitted, task.fitted.model
        if fitted.table and self.method == "auto" and self.temperature == 1:
            rows = fitted.sample(self.n, method="auto", seed=session.own_generator().initial_seed())
            with caught_warnings(silent=True):
                task.samples = fitted.rows_of(rows).tensor(), None
            write_values(as_table(rows), task.folder / "samples.csv")
            return
        means = (bool(fitted.encoder.image_shape) or model.bottom.saw_grey()) and self.temperature == 1
        labels = (torch.arange(self.n) % model.classes).sort().values if model.classes else None
        counts: Any = [(None, self.n)] if labels is None else enumerate(labels.bincount().tolist())
        generator = session.own_generator()
        draw = partial(model.sample, means=means, generator=generator, **self.chain)
        encoded = self.cooled(fitted, torch.cat([draw(n=n, label=label) for label, n in counts]), generator)
        names = None if labels is None or fitted.classes is None else fitted.classes[labels.numpy()]
        task.samples, rows = (encoded, names), fitted.encoder.decode(encoded, drawn=True)
        if task.display.is_image:
            tiles = task.display.tiles(at_most(encoded, _MOST_PICTURES))
            write_bytes(pictures.grid(tiles), task.folder / "samples.png")
        if task.display.is_image or (isinstance(rows, np.ndarray) and rows.shape[1] > _MOST_CSV_COLUMNS):
            write_values(rows, task.folder / "samples.npy")
            return
        kind = "fasta" if isinstance(fitted.encoder, SequenceEncoder) else "csv"
        column = None if names is None else pd.Series(names, name=fitted.target and fitted.target.names[0])
        write_values(pd.concat([as_table(rows), column], axis=1), task.folder / f"samples.{kind}")

    def report(self, task: RowsTask) -> Iterator[Section]:
        if task.samples:
            yield "Samples", drawn(task.display, *task.samples)
