"""Writes a finished run's samples, plots and report."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from dbn.errors import DBNWarning, warn
from dbn.inference import diagnose
from dbn.models import DBM
from dbn.pipeline import generative_findings, predictive_findings
from dbn.pipeline.exports import write_values
from dbn.pipeline.fitted import Fitted
from dbn.pipeline.folder import RunFolder
from dbn.pipeline.stages import Pipeline
from dbn.report import pictures
from dbn.report.findings import Findings, Images
from dbn.report.page import write_report
from dbn.training.session import Record

_DIAGNOSED_ROWS = 2000
_MOST_PICTURES = 400
_MOST_CSV_COLUMNS = 10_000


def write_outputs(
    pipeline: Pipeline, history: list[Record], folder: RunFolder, warned: Sequence[str] = ()
) -> None:
    """Only the first process comes here, so nothing in it may wait for the others."""
    fitted = pipeline.fitted
    findings = _outline(pipeline, history, folder.path.resolve().name)
    findings.warnings = list(dict.fromkeys([*warned, *findings.warnings]))
    if pipeline.samples is not None:
        _write_samples(pipeline, findings.images, folder)
    with torch.no_grad(), warnings.catch_warnings():
        # Rows are encoded again here, and the stages have already said what is odd about them.
        warnings.simplefilter("ignore", DBNWarning)
        predictive_findings.add_to(findings, pipeline)
        generative_findings.add_to(findings, pipeline)
    findings.diagnostics = _diagnostics(pipeline) if fitted.is_generative else None
    fresh = findings.diagnostics["warnings"] if findings.diagnostics else []
    findings.warnings += fresh
    write_report(findings, folder.report, folder.plots)
    for warning in fresh:
        warn(warning)


def _kind_of(fitted: Fitted) -> str:
    if not fitted.is_generative:
        return "A feed-forward network, trained from random weights"
    if isinstance(fitted.model, DBM):
        kind = "A deep Boltzmann machine"
    else:
        kind = (
            "A deep belief network" if len(fitted.model.layer_units) > 2 else "A restricted Boltzmann machine"
        )
    labels = f" with {fitted.model.classes} label units" if fitted.model.classes else ""
    uses = (("a fine-tuned network", fitted.network), ("an autoencoder", fitted.autoencoder))
    unrolled = " and ".join(name for name, part in uses if part is not None)
    return kind + labels + (f", unrolled into {unrolled}" if unrolled else "")


def _outline(pipeline: Pipeline, history: list[Record], name: str) -> Findings:
    fitted, encoder = pipeline.fitted, pipeline.fitted.encoder
    estimates = [
        one for results in fitted.results.values() for one in results.values() if isinstance(one, dict)
    ]
    doubts = [doubt for estimate in estimates if "kind" in estimate for doubt in estimate.get("doubts", ())]
    images = None
    if shape := encoder.image_shape:
        images = Images(shape, pictures.limits_of(encoder.decode(pipeline.study.train.inputs.spread(200))))
    return Findings(
        name=name,
        model=_kind_of(fitted),
        layers=[str(units) for units in fitted.model.layer_units],
        row_counts={split: len(rows) for split, rows in vars(pipeline.splits).items() if rows is not None},
        settings=fitted.config,
        encodings=encoder.describe(),
        notices=list(encoder.notices),
        results=fitted.results,
        history=history,
        warnings=list(dict.fromkeys(doubts)),
        images=images,
    )


def _diagnostics(pipeline: Pipeline) -> dict[str, Any]:
    study, generator = pipeline.study, pipeline.session.own_generator("report", "diagnostics")
    valid = study.valid.inputs.spread(_DIAGNOSED_ROWS) if study.valid else None
    return diagnose(
        pipeline.fitted.model, study.train.inputs.spread(_DIAGNOSED_ROWS), valid, generator
    ).to_dict()


def _write_samples(pipeline: Pipeline, images: Images | None, folder: RunFolder) -> None:
    assert pipeline.samples is not None
    (encoded, labels), fitted = pipeline.samples, pipeline.fitted
    rows = fitted.encoder.decode(encoded, drawn=True)
    if images:
        count = min(len(rows), _MOST_PICTURES)
        shown = images.tiles(rows[np.arange(count) * len(rows) // count])
        pictures.write_bytes(pictures.grid(shown), folder.path / "samples.png")
    if images or (isinstance(rows, np.ndarray) and rows.shape[1] > _MOST_CSV_COLUMNS):
        write_values(rows, folder.path / "samples.npy")
        return
    table = generative_findings.as_table(rows)
    if labels is not None and fitted.target and fitted.classes is not None:
        column = pd.Series(fitted.classes[labels.cpu().numpy()], name=fitted.target.names[0])
        table = pd.concat([table, column], axis=1)
    write_values(table, folder.path / "samples.csv")
