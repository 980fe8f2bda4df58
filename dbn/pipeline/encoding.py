"""From the splits of raw data to the encoded rows that the stages learn from."""

import hashlib
import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from dbn.data import Dataset, Encoder, Rows, Splits, TargetEncoder
from dbn.errors import DBNError
from dbn.randomness import uniform_like
from dbn.training.examples import Examples, Study
from dbn.training.session import Session
from dbn.units import Bernoulli, build_units


def _cut(rows: Rows, encoder: Encoder, level: Callable[[Tensor], Tensor | float]) -> Rows:
    """Set each Bernoulli unit to whether it exceeds `level`."""
    spans = [span for span, block in build_units(encoder.units).blocks if isinstance(block, Bernoulli)]
    if not spans:
        raise DBNError("data.binarize needs values from 0 to 1, but no column has them. Set it to none.")

    def binarized(values: Tensor) -> Tensor:
        values = values.clone()
        for span in spans:
            part = values[:, span]
            states = (part > level(part)).to(part.dtype)
            part.copy_(states.masked_fill_(part.isnan(), math.nan) if rows.has_gaps else states)
        return values

    return rows.map(binarized, rows.width, has_gaps=rows.has_gaps)


def encoded_rows(dataset: Dataset, encoder: Encoder, binarize: str, device: torch.device) -> Rows:
    """Deterministic rows: `binarize: sample` leaves them grey."""
    rows = encoder.encode(dataset.inputs).to(device)
    return _cut(rows, encoder, lambda _: 0.5) if binarize == "threshold" else rows


def _sampled(rows: Rows, encoder: Encoder, generator: Generator) -> Rows:
    return _cut(rows, encoder, lambda values: uniform_like(values, generator))


def build_study(
    splits: Splits, encoder: Encoder, target: TargetEncoder | None, binarize: str, session: Session
) -> tuple[Study, str]:
    """The study, and a fingerprint of its training rows."""

    def examples(*datasets: Dataset | None) -> Examples:
        present = [dataset for dataset in datasets if dataset is not None]
        first, *others = (encoded_rows(dataset, encoder, binarize, session.device) for dataset in present)
        rows = first.followed_by(others[0]) if others else first
        if target is None:
            return Examples(rows)
        targets = [
            torch.full((len(part), target.size), math.nan)
            if part.targets is None
            else target.encode(part.targets)
            for part in present
        ]
        return Examples(rows, torch.cat(targets).to(session.device))

    study = Study(examples(splits.train, splits.unlabeled), examples(splits.valid) if splits.valid else None)
    # Half precision, so that the last bit of another machine's scaling does not count as a change.
    probe = (study.train.with_targets() if target else study.train.inputs).spread(500).half().nan_to_num()
    fingerprint = f"{len(study.train)}:{hashlib.sha256(probe.cpu().numpy().tobytes()).hexdigest()}"
    if binarize == "sample":
        study = study.map(
            lambda part: Examples(_sampled(part.inputs, encoder, session.data_noise), part.targets)
        )
    return study, fingerprint
