"""Warns of training cells and rows that are probably no data."""

import re

import numpy as np
import pandas as pd

from dbn.data.cells import GAPS, distinct, holds_numbers, is_numeric, listed, spelling
from dbn.data.checks.totals import summary_row
from dbn.data.dataset import Dataset, default_names, dense_rows
from dbn.data.settings import DataSettings
from dbn.errors import warn
from dbn.randomness import subsample

_PLACEHOLDER = re.compile(
    r"[(\[<{_]*(missing|unknown|unk|undefined|unspecified|blank|empty|no[ _](data|value|answer|response)"
    r"|not[ _](available|applicable|known|recorded|reported|stated|specified|given|provided|set)"
    r"|n[./][ad]\.?|na[nt]?|null|nil|\\n|[-–—?.*_]+|-9{2,}(\.9*)?|9{3,}|#[a-z/0]+[!?])[)\]>}_]*",
    re.IGNORECASE,
)
_ARRAY_ROWS, _ARRAY_COLUMNS, _NEIGHBOURS = 20_000, 255, 5


def review(dataset: Dataset, settings: DataSettings) -> None:
    inputs, targets = dataset.inputs, dataset.targets
    if not isinstance(inputs, pd.DataFrame):
        if not (isinstance(inputs, np.ndarray) and inputs.ndim == 2 and inputs.shape[1] <= _ARRAY_COLUMNS):
            return
        rows = subsample(len(inputs), _ARRAY_ROWS).numpy()
        values = dense_rows(inputs, rows)
        if targets is None and values.dtype.kind in "biuf" and ((values == 0) | (values == 1)).all():
            return  # Zeros and ones hold no placeholders or summaries.
        inputs = pd.DataFrame(values, columns=default_names(inputs.shape[1]))
        targets = None if targets is None else targets.iloc[rows]
    parts = [part.reset_index(drop=True) for part in (inputs, targets) if part is not None]
    table = pd.concat(parts, axis=1).infer_objects()
    used = [(name, cells) for name, cells in table.items() if settings.columns.get(str(name)) != "ignore"]
    if settings.gaps is None and (found := {n: cell for n, cells in used if (cell := _placeholder(cells))}):
        warn(
            f"The cells {listed(dict.fromkeys(found.values()))} in {listed(found)} are read as values. "
            "If they mark missing ones, make them NaN, or list them in data.gaps with any others such as NA."
        )
    if len(table) == len(dataset) and (row := summary_row(table)) is not None:
        warn(f"Data row {row + 1:,} looks like a summary row of sums or means. If it is one, remove it.")


def _placeholder(column: pd.Series) -> str | None:
    if not is_numeric(column):
        texts = (spelling(value) for value in distinct(column)[1])
        words = (text for text in texts if text not in GAPS and _PLACEHOLDER.fullmatch(text))
        # Among numbers, the usual marks are gaps, and any other word is an error.
        return next((word for word in words if not holds_numbers(column)), None)
    values = column.to_numpy(dtype=float, na_value=np.nan)
    values = values[np.isfinite(values)]
    levels = np.sort(pd.unique(values))
    for end, rest in ((levels[0], levels[1:]), (levels[-1], levels[-2::-1])) if len(levels) > 2 else ():
        gap, text = abs(end - rest[0]), f"{end:.15g}"
        if re.fullmatch(r"-?9{2,}(\.9+)?|-9", text) and (end < 0 <= rest.min() or gap > np.ptp(rest)):
            return text
        # Any other number must repeat, apart from its neighbours and far from the middle. Zero is a value.
        if end and len(rest) > _NEIGHBOURS and gap > 2 * abs(rest[0] - rest[_NEIGHBOURS]):
            low, middle, high = np.quantile(values[values != end], [0.25, 0.5, 0.75])
            is_foreign = end < 0 or end > 5 * np.abs(rest).max()
            if is_foreign and (values == end).sum() > 1 and abs(end - middle) > 3.5 * (high - low) > 0:
                return text
    return None
