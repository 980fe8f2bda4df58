"""What users hand to `dbn.fit`, as examples. Nothing is scaled or encoded."""

import math
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler, default_collate

from dbn.data import Dataset, Rows, as_dataset
from dbn.data.batches import Examples
from dbn.data.dataset import dense_chunks, dense_rows, is_lazy
from dbn.errors import DBNError
from dbn.inference.inputs import checked_rows
from dbn.models import Generative
from dbn.models.checks import as_rows


def given_rows(data: Any, labels: Any = None, weights: Any = None) -> Dataset:
    if isinstance(data, DataLoader):
        data, own_labels = _unloaded(data)
        labels = own_labels if labels is None else labels
    return as_dataset(data, labels, weights)


def _unloaded(loader: Any) -> tuple[Any, Any]:
    """A plain loader's Dataset, which is read a batch at a time. Any other loader is run through once."""
    sampler = loader.sampler
    is_whole = type(sampler) in (SequentialSampler, RandomSampler) and not getattr(
        sampler, "replacement", False
    )
    if (
        is_whole
        and loader.batch_size
        and loader.collate_fn is default_collate
        and len(sampler) == len(loader.dataset) > 0
    ):
        return loader.dataset, None
    batches = [batch if isinstance(batch, list | tuple) else [batch] for batch in loader]
    if not batches:
        raise DBNError("The DataLoader is empty. Give it a Dataset with at least one row.")
    rows, *labels = (
        torch.cat([torch.as_tensor(part) for part in parts]) for parts in zip(*batches, strict=True)
    )
    return rows, labels[0] if labels else None


def examples_for(model: Generative, dataset: Dataset) -> Examples:
    """Checked rows in the model's dtype and on its device. Images are flattened."""
    if dataset.weights is not None:
        dataset = dataset.subset(dataset.weights > 0)
    inputs, like = dataset.inputs, model.reference
    inputs = inputs.to_numpy() if isinstance(inputs, pd.DataFrame) else inputs
    gaps = [bool(checked_rows(model, chunk).isnan().any()) for _, chunk in dense_chunks(inputs)]
    size = model.layer_units[0].size
    rows = Rows(
        len(dataset), size, lambda chosen: as_rows(dense_rows(inputs, chosen.numpy()), size, like), any(gaps)
    )
    labels = (
        _one_hot(dataset.targets, model.classes).to(like)
        if model.classes and dataset.targets is not None
        else None
    )
    weights = None if dataset.weights is None else torch.tensor(dataset.weights).to(like)
    return Examples(rows if is_lazy(inputs) else rows.cached(), labels, weights)


def _one_hot(labels: pd.DataFrame, classes: int) -> Tensor:
    given = torch.tensor(labels.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=math.nan))
    rows = given if given.shape[1] > 1 else (given == torch.arange(classes)).double()
    is_known = torch.tensor(labels.notna().to_numpy().any(1))
    if rows.shape[1] != classes or not (rows[is_known].sum(1) == 1).all():
        raise DBNError(
            f"Labels must be indices from 0 to {classes - 1}, or one-hot rows, with NaN for a row that has none."
        )
    return rows.masked_fill(~is_known[:, None], math.nan)
