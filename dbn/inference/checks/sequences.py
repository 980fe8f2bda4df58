"""The statistics by which a model of aligned sequences is judged. Rows are one-hot, with NaN for a gap."""

import torch
from torch import Tensor

from dbn.randomness import subsample

_MOST_UNITS = 3000
_PSEUDOCOUNT = 0.5


def frequencies(rows: Tensor, weight: Tensor | None = None) -> Tensor:
    """Of each symbol at each site, among the rows that have the site."""
    weight = rows.new_ones(len(rows)) if weight is None else weight.to(rows)
    return (weight @ rows.nan_to_num() / (weight @ (~rows.isnan()).to(rows))).nan_to_num()


def pair_correlations(rows: Tensor, symbols: int, weight: Tensor | None = None) -> Tensor:
    """f(a, b) − f(a) f(b) for all symbols at all pairs of sites, or of a fixed choice among very many."""
    sites = subsample(rows.shape[1] // symbols, _MOST_UNITS // symbols).to(rows.device)
    rows = rows.unflatten(1, (-1, symbols))[:, sites].flatten(1)
    weight = rows.new_ones(len(rows)) if weight is None else weight.to(rows)
    centred = (rows - frequencies(rows, weight)).nan_to_num()
    site = torch.arange(rows.shape[1], device=rows.device) // symbols
    return (centred.T * (weight / weight.sum()) @ centred)[site[:, None] < site]


def agreement(first: Tensor, second: Tensor) -> float:
    """Pearson's r, or 0 if either does not vary."""
    return (
        float(torch.stack([first, second]).double().corrcoef()[0, 1].nan_to_num()) if len(first) > 1 else 0.0
    )


def independent_sites(learned: Tensor, count: float, rows: Tensor, symbols: int) -> Tensor:
    """Each row's log-likelihood under a profile with the frequencies `learned` from `count` sequences."""
    return rows.nan_to_num() @ ((learned * count + _PSEUDOCOUNT) / (count + symbols * _PSEUDOCOUNT)).log()
