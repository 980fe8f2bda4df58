"""One row that is given as a dict or a Series, or a sequence as text."""

import os
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from dbn.data.cells import Lookup
from dbn.data.dataset import issparse
from dbn.data.encoders.base import Encoder
from dbn.data.encoders.sequences import SequenceEncoder
from dbn.data.sequences.alignment import SEQUENCE
from dbn.data.series.windows import series_name
from dbn.errors import DBNError


def _is_row(series: pd.Series, encoder: Encoder) -> bool:
    """For a model of one column, a Series is that column, unless its labels name the model's inputs."""
    names = list(encoder.spans)
    if encoder.width > 1 and len(set(map(series_name, names))) > 1:
        return True
    if series.index.dtype.kind != "O":
        return False
    labels = Lookup.of(label for label in series.index if isinstance(label, str))
    return all(labels.find(name) >= 0 for name in names)


def row_as_table(data: Any, encoder: Encoder, dtype: Any = None) -> Any:
    """A table of one row if `data` is a single row, and else `data` itself."""
    is_text = isinstance(encoder, SequenceEncoder) and isinstance(data, str)
    if is_text and re.fullmatch(r"[A-Za-z-]+", data) and not os.path.exists(data):  # noqa: PTH110
        return pd.DataFrame({SEQUENCE: [data]})
    # One of SciPy's sparse formats is a dict too.
    is_dict = isinstance(data, Mapping) and not issparse(data)
    if not (is_dict or (isinstance(data, pd.Series) and _is_row(data, encoder))):
        return data
    cells = list(data.items())
    for name, cell in cells:
        if pd.api.types.is_list_like(cell):
            raise DBNError(
                f"A dict or a Series is one row, but {name!r} holds several values. Give one value for each "
                "column, or a DataFrame for several rows."
            )
    return pd.DataFrame([[cell for _, cell in cells]], columns=[name for name, _ in cells], dtype=dtype)
