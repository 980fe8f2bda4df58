"""Weka's ARFF tables, dense or sparse."""

import re
from pathlib import Path

import arff
import numpy as np

from dbn.data.readers.parsing.files import opened
from dbn.data.readers.parsing.notation import TextTable
from dbn.data.settings import DataSettings

SUFFIXES = (".arff",)
SIGNATURE = rb"(?i)(%.*\n|\s)*+@relation\s"
_NOT_NOMINAL = re.compile(r"""(?im)^(\s*@attribute\s+('.*?'|".*?"|\S+)\s+)(numeric|real|integer|date)\b.*""")


def read(path: Path, settings: DataSettings) -> TextTable:
    with opened(path, "an ARFF file", settings.encoding) as file:
        # The library takes only a space after a keyword.
        text = re.sub(r"(?m)^(@\w+)\t", r"\1 ", "\n".join(map(str.strip, file)))
        # Declared as strings, numbers arrive as they were typed, and dates, which the library lacks, too.
        content = arff.loads(_NOT_NOMINAL.sub(r"\1string", text))
    kinds = dict(content["attributes"])
    cells = np.array([[cell or "" for cell in row] for row in content["data"]], dtype=object)
    nominal = [name for name, kind in kinds.items() if isinstance(kind, list)]
    return TextTable(path, list(kinds), cells, categorical=nominal)
