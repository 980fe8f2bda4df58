"""The answers that only a model of aligned sequences gives."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.data import Dataset, Splits
from dbn.data.encoders.sequences import SequenceEncoder
from dbn.data.sequences.alignment import MISSING, NAME
from dbn.data.sequences.similarity import nearest_distances
from dbn.errors import DBNError
from dbn.inference.checks.sequences import agreement, frequencies, independent_sites, pair_correlations
from dbn.inference.density.scores import row_scores
from dbn.pipeline.fitted.parts import Parts
from dbn.randomness import subsample
from dbn.training.session import Record

_MOST_MUTANTS = 10**7
_MOST_VALUES = 2**24


def mutation_scores(fitted: Parts, data: Any) -> pd.DataFrame:
    encoder = fitted.encoder
    if not isinstance(encoder, SequenceEncoder):
        raise DBNError("Mutations can be scanned only in a model of aligned sequences.")
    alignment = encoder.alignment(fitted.dataset_of(data).inputs)
    codes, symbols = alignment.codes(encoder.alphabet), np.array([*encoder.symbols])
    if codes.size * len(symbols) > _MOST_MUTANTS:
        raise DBNError(f"At most {_MOST_MUTANTS // encoder.size:,} sequences can be scanned at a time.")
    parts = []
    for row, original in enumerate(codes):
        sites, others = np.nonzero(
            (original[:, None] != np.arange(len(symbols))) & (original != MISSING)[:, None]
        )
        mutants = np.tile(original, (len(sites) + 1, 1))
        mutants[np.arange(len(sites)), sites] = others
        rows = encoder.rows(mutants).to(fitted.model.reference.device)
        scores = fitted.over(rows, lambda chunk: row_scores(fitted.model, chunk)).numpy()
        own = {"site": sites + 1, "original": symbols[original[sites]], "mutant": symbols[others]}
        name = alignment.names[row] if alignment.names else row
        parts.append(
            pd.DataFrame({NAME: name} | own | {"score": scores[:-1], "change": scores[:-1] - scores[-1]})
        )
    return pd.concat(parts, ignore_index=True)


def weighted_rows(encoder: SequenceEncoder, dataset: Dataset) -> tuple[Tensor, Tensor]:
    """As many encoded rows as are quick to correlate, and their weights."""
    chosen = subsample(len(dataset), max(2000, _MOST_VALUES // encoder.size)).numpy()
    weights = np.ones(len(chosen)) if dataset.weights is None else dataset.weights[chosen]
    return encoder.rows(encoder.codes(dataset.inputs)[chosen]).tensor(), torch.tensor(weights).float()


def sequence_scores(
    encoder: SequenceEncoder, dataset: Dataset, drawn: Tensor, splits: Splits | None
) -> Record:
    """How like the family the samples are. With the training rows, each figure has its yardstick."""
    symbols, train = len(encoder.symbols), splits.train if splits else dataset
    learned, weights = weighted_rows(encoder, train)
    shares = frequencies(learned, weights)
    scores = {
        "frequency_r": agreement(shares, frequencies(drawn)),
        "pair_correlation_r": agreement(
            pair_correlations(learned, symbols, weights), pair_correlations(drawn, symbols)
        ),
    }
    if train is not dataset:
        (real, own), known = weighted_rows(encoder, dataset), encoder.codes(train.inputs)
        for name, rows, each in (("sample", drawn, None), ("held_out", real[:2000], own[:2000])):
            distances = nearest_distances(encoder.codes_of(rows), known)
            scores[f"{name}_distance"] = float(np.average(distances, weights=each))
        count = len(train) if train.weights is None else float(train.weights.sum())
        scores["independent_sites"] = float(own @ independent_sites(shares, count, real, symbols) / own.sum())
    return scores
