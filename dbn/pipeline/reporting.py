"""Writes a finished run's samples and report."""

from dbn.pipeline.exports import write_values
from dbn.pipeline.folder import RunFolder
from dbn.pipeline.stages import Pipeline
from dbn.report.pictures import write_grid
from dbn.training.session import Record


def write_outputs(pipeline: Pipeline, history: list[Record], folder: RunFolder) -> None:
    if pipeline.samples is None:
        return
    encoder = pipeline.fitted.encoder
    samples = encoder.decode(pipeline.samples[0])
    if encoder.image_shape:
        write_grid(samples, encoder.image_shape, folder.path / "samples.png")
    write_values(samples, folder.path / ("samples.npy" if encoder.image_shape else "samples.csv"))
