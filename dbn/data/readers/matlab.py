"""MATLAB files, whose variables are named as the arrays of an .npz file are."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dbn.data.readers.parsing.archives import Parts, splits_of, whole_if_possible
from dbn.data.readers.parsing.files import opened
from dbn.data.settings import DataSettings
from dbn.errors import warn

SUFFIXES = (".mat",)


def read(path: Path, settings: DataSettings) -> Parts:
    from scipy.io import loadmat

    with opened(path, "a MATLAB file of version 7 or older, as `save -v7` writes") as file:
        # MATLAB packs small whole numbers into bytes, which would pass for pixels without mat_dtype.
        variables = loadmat(file, mat_dtype=True)
    matrices = dict(_matrices({name: one for name, one in variables.items() if name[0] != "_"}, path))
    return {split: (x, whole_if_possible(y)) for split, (x, y) in splits_of(matrices, path).items()}


def _matrices(variables: dict[str, Any], path: Path) -> Iterator[tuple[str, Any]]:
    """The fields of a struct count as variables, and a cell array of single words or numbers as a matrix."""
    for name, one in variables.items():
        if one.dtype.names and one.size == 1:
            fields = {
                f"{name}.{key}" if key in variables else key: one[key].item() for key in one.dtype.names
            }
            yield from _matrices(fields, path)
        elif one.dtype.kind == "O" and all(c.size <= 1 and c.dtype.kind in "biufU" for c in one.flat):
            yield (
                name,
                np.reshape(np.array([c.item() if c.size else None for c in one.flat], object), one.shape),
            )
        elif one.dtype.kind in "biufU":
            # A matrix of characters pads its shorter words.
            yield name, np.char.rstrip(one) if one.dtype.kind == "U" else one
        else:
            warn(f"{name!r} in {path} is not read, since it is no matrix of numbers or words.")
