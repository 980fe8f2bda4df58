"""What users hand to `dbn.fit`, as examples. Nothing is scaled or encoded."""

import math
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, SequentialSampler, default_collate

from dbn.data import Dataset, Rows, as_dataset
from dbn.data.batches import Examples
from dbn.data.dataset import dense_chunks, dense_rows, is_lazy
from dbn.errors import DBNError
from dbn.inference.inputs import checked_rows
from dbn.models import Generative
from dbn.models.checks import as_rows


def given_rows(data: Any, labels: Any = None, weights: Any = None) -> Dataset:
    """A plain loader's Dataset is read a batch at a time. Any other loader is run through once."""
    if not isinstance(data, DataLoader):
        return as_dataset(data, labels, weights)
    if _only_batches(data):
        return as_dataset(data.dataset, labels, weights)
    batcher = data.batch_sampler
    order = batcher.sampler if type(batcher) is BatchSampler else data.sampler if batcher is None else batcher
    if type(order) is not SequentialSampler and not (labels is None and weights is None):
        raise DBNError("labels and sample_weight cannot follow this DataLoader's order. Give its Dataset.")
    batches = [batch if isinstance(batch, list | tuple) else [batch] for batch in data]
    if not batches:
        raise DBNError("The DataLoader is empty. Give it more rows, or turn drop_last off.")
    try:
        rows, *own = [torch.cat([*map(torch.as_tensor, part)]) for part in zip(*batches, strict=True)]
    except (RuntimeError, TypeError, ValueError) as error:
        raise DBNError(f"Each batch of a DataLoader should be rows, or (rows, labels): {error}") from None
    return as_dataset(rows, own[0] if own and labels is None else labels, weights)


def _only_batches(loader: Any) -> bool:
    """Whether it gives each item of its Dataset once, unchanged."""
    sampler, kind = loader.sampler, type(loader.sampler)
    is_whole = kind is SequentialSampler or (kind is RandomSampler and not sampler.replacement)
    is_plain = is_whole and loader.batch_size and loader.collate_fn is default_collate
    return bool(is_plain) and len(sampler) == len(loader.dataset) and len(loader) > 0


def examples_for(model: Generative, dataset: Dataset) -> Examples:
    """Checked rows in the model's dtype and on its device. Images are flattened."""
    if dataset.weights is not None:
        dataset = dataset.subset(dataset.weights > 0)
    inputs, like, size = dataset.inputs, model.reference, model.layer_units[0].size
    inputs = inputs.to_numpy() if isinstance(inputs, pd.DataFrame) else inputs
    gaps = [bool(checked_rows(model, chunk).isnan().any()) for _, chunk in dense_chunks(inputs)]
    rows = Rows(len(dataset), size, lambda at: as_rows(dense_rows(inputs, at.numpy()), size, like), any(gaps))
    given = pd.DataFrame([math.nan] * len(dataset)) if dataset.targets is None else dataset.targets
    labels = _one_hot(given, model.classes).to(like) if model.classes else None
    weights = None if dataset.weights is None else torch.tensor(dataset.weights).to(like)
    return Examples(rows if is_lazy(inputs) else rows.cached(), labels, weights)


def _one_hot(labels: pd.DataFrame, classes: int) -> Tensor:
    given = torch.tensor(labels.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=math.nan))
    rows = given if given.shape[1] > 1 else (given == torch.arange(classes)).double()
    is_known = torch.tensor(labels.notna().to_numpy().any(1))
    if rows.shape[1] != classes or not (rows[is_known].sum(1) == 1).all():
        raise DBNError(f"Labels must be indices from 0 to {classes - 1} or one-hot rows, and NaN if unknown.")
    return rows.masked_fill(~is_known[:, None], math.nan)
