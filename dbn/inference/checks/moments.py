"""Correlations of rows that may have gaps, and samples from a model at a bounded cost."""

import torch
from torch import Generator, Tensor

from dbn.models import Generative


def unit_columns(rows: Tensor) -> Tensor:
    """Each column centred and of length 1; gaps and constant columns are 0."""
    centred = (rows.double() - rows.double().nanmean(0)).nan_to_num()
    lengths = centred.norm(dim=0)
    varies = lengths > 1e-9 * rows.double().nan_to_num().norm(dim=0)
    return torch.where(varies, centred / lengths, 0)


def correlations(rows: Tensor) -> Tensor:
    """(columns, columns), each pair over the rows in which both are observed; 0 for a constant column."""
    columns, seen = unit_columns(rows), (~rows.isnan()).double()
    # [i, j] is the power of column i in the rows that have column j.
    power = columns.square().T @ seen
    return (columns.T @ columns / (power * power.T).sqrt()).nan_to_num().clamp(-1, 1)


def liveliest(rows: Tensor, count: int) -> Tensor:
    """The indices, in order, of the `count` columns that vary most."""
    variance = (rows - rows.nanmean(0)).square().nanmean(0).nan_to_num()
    return variance.topk(min(count, len(variance))).indices.sort().values


def affordable_samples(model: Generative, products: float, most: int, generator: Generator) -> Tensor:
    """Between 100 and `most` independent rows, for about this many multiplications."""
    sweeps = products / (2 * model.undirected().coupling.products + 20_000)
    steps = int(min(max(sweeps / most, 50), 500))
    return model.sample(int(min(max(sweeps / steps, 100), most)), steps=steps, generator=generator)
