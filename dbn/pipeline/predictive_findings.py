"""Gathers for the report a run's predictions, and its autoencoder's codes beside PCA's."""

import numpy as np
import torch
from torch import Tensor

from dbn.data import Dataset
from dbn.data.encoders.targets import choose_task
from dbn.errors import caught_warnings
from dbn.inference.inputs import at_most
from dbn.pipeline.evaluation import squared_error
from dbn.pipeline.fitted import Fitted
from dbn.pipeline.stages import Pipeline
from dbn.report.findings import Codes, Findings, Predictions

_MOST_ROWS = 10_000


def add_to(findings: Findings, pipeline: Pipeline) -> None:
    fitted = pipeline.fitted
    split, dataset = _evaluated(pipeline)
    if fitted.can_predict:
        findings.predictions = _predictions(fitted, split, dataset)
        is_pretrained = fitted.is_generative and fitted.stage_settings("finetune").get("pretrained", False)
        findings.could_compare = is_pretrained and fitted.scratch_network is None
    if fitted.autoencoder is not None:
        findings.codes = _codes(pipeline, split, _few(dataset, np.arange(len(dataset))))


def _evaluated(pipeline: Pipeline) -> tuple[str, Dataset]:
    """The rows of the last `evaluate` stage. Without one, the test rows stay unseen."""
    splits, results = pipeline.splits, list(pipeline.fitted.results.values())
    split = results[-1]["split"] if results else "valid" if splits.valid else "train"
    return split, getattr(splits, split)


def _few(dataset: Dataset, places: np.ndarray) -> Dataset:
    return dataset.subset(at_most(torch.as_tensor(places), _MOST_ROWS).numpy())


def _predictions(fitted: Fitted, split: str, dataset: Dataset) -> Predictions | None:
    target = fitted.target
    if target is None or dataset.targets is None:
        return None
    labelled = np.flatnonzero(dataset.targets.notna().all(axis=1))
    if not len(labelled):
        return None
    with caught_warnings(silent=True):
        target = target.with_unseen(dataset.targets)
    dataset = _few(dataset, labelled)
    rows = fitted.rows_of(dataset)

    def plain(outputs: Tensor) -> np.ndarray:
        return target.decode(outputs) if target.classes is None else outputs.argmax(1).numpy()

    return Predictions(
        split=split,
        names=target.names if target.classes is None else [str(label) for label in target.classes],
        truth=plain(target.encode(dataset.targets)),
        predicted=plain(fitted.outputs(rows)),
        from_scratch=None
        if fitted.scratch_network is None
        else plain(fitted.outputs(rows, "scratch_network")),
    )


def _principal_axes(rows: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """The mean, and (axes, columns). There are fewer than `count` axes if the rows do not have that many."""
    # Imported late, because it is slow to load and only an autoencoder needs it.
    from sklearn.utils.extmath import randomized_svd

    mean = rows.mean(0)
    axes = randomized_svd((rows - mean).cpu().numpy(), min(count, *rows.shape), n_iter=7, random_state=seed)[
        2
    ]
    return mean, torch.from_numpy(axes.copy()).to(rows)


def _colors(dataset: Dataset, task: str) -> tuple[np.ndarray | None, list[str] | None]:
    """A run without labels in its model may still have them in its data."""
    if dataset.targets is None or dataset.targets.iloc[:, 0].isna().all():
        return None, None
    column = dataset.targets.iloc[:, 0]
    if column.dtype.kind in "iuf" and choose_task(column.to_frame(), task) == "regression":
        return column.to_numpy(dtype=float, na_value=np.nan), None
    indices, classes = column.astype("string").factorize(sort=True)
    return np.where(indices < 0, np.nan, indices), classes.tolist()


def _codes(pipeline: Pipeline, split: str, dataset: Dataset) -> Codes:
    fitted, model, coder = pipeline.fitted, pipeline.fitted.model, pipeline.fitted.autoencoder
    assert coder is not None
    rows = fitted.rows_of(dataset)
    codes = np.concatenate(list(fitted.feature_chunks(rows)))
    # Both methods get the same inputs, with any gaps filled by the model.
    train = model.fill(pipeline.study.train.inputs.spread(_MOST_ROWS))
    seed = pipeline.session.shared_generator("report", "pca").initial_seed() % 2**32
    mean, axes = _principal_axes(train, codes.shape[1], seed)

    def projected(chunk: Tensor) -> Tensor:
        return (model.fill(chunk) - mean) @ axes.T

    colors, classes = _colors(dataset, pipeline.config.data.task)
    return Codes(
        split=split,
        codes=codes,
        error=squared_error(rows, lambda chunk: coder.decode(coder.encode(model, chunk))),
        pca_codes=torch.cat([projected(chunk).cpu() for chunk in rows.chunks()]).numpy(),
        pca_error=squared_error(rows, lambda chunk: projected(chunk) @ axes + mean),
        pca_rows=len(train),
        colors=colors,
        classes=classes,
    )
