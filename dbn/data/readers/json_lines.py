"""JSON lines, with one object for each row, and JSON arrays of such objects."""

import json
import re
from pathlib import Path

import pandas as pd

from dbn.data.readers.parsing.files import opened
from dbn.data.readers.parsing.notation import TextTable
from dbn.data.settings import DataSettings
from dbn.errors import DBNError

SUFFIXES = (".jsonl", ".ndjson")
SIGNATURE = rb'\s*(\[\s*)?\{\s*"'
# Numbers are kept as they were typed.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def read(path: Path, settings: DataSettings) -> TextTable:
    with opened(path, "JSON lines", settings.encoding) as file:
        text, records = file.read(), []
        for number, line in enumerate(
            [text] if re.match(r"\s*\[\s*\{", text) else re.split("\r\n?|\n", text)
        ):
            try:
                value = _DECODER.decode(line) if line.strip() else []
            except json.JSONDecodeError as error:
                place = f"{path}, line {number + error.lineno},"
                raise DBNError(f"{place} is not JSON ({error.msg}). Correct or remove the line.") from None
            records += value if isinstance(value, list) else [value]
        table = pd.json_normalize(records) if all(isinstance(one, dict) for one in records) else None
    if table is None or table.map(lambda cell: isinstance(cell, list)).any(axis=None):
        raise DBNError(
            f"{path} should hold an object for each row, with no lists in it. Give each value a key."
        )
    if len(records) == 1 and "[" not in text.lstrip()[:1] and {*map(type, records[0].values())} == {dict}:
        raise DBNError(
            f"{path} is one object of objects, whose rows could run either way. Save an array of rows, "
            'as to_json(orient="records") does in pandas.'
        )
    cells = table.astype(object).fillna("").map(str).to_numpy(dtype=object)
    return TextTable(path, list(table.columns), cells)
