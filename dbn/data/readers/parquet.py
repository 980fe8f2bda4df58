"""Parquet tables."""

from pathlib import Path

import pandas as pd

from dbn.data.readers.parsing.files import opened, require_extra
from dbn.data.settings import DataSettings

SUFFIXES = (".parquet",)


def read(path: Path, settings: DataSettings) -> pd.DataFrame:
    require_extra("parquet", "pyarrow")
    with opened(path, "a Parquet file"):
        table = pd.read_parquet(path)
    return table.reset_index(drop=all(name is None for name in table.index.names))
