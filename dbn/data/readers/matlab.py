"""MATLAB files, whose variables are named as the arrays of an .npz file are."""

from pathlib import Path

from scipy.io import loadmat

from dbn.data.readers.parsing.archives import Parts, splits_of, whole_if_possible
from dbn.data.readers.parsing.files import opened
from dbn.data.settings import DataSettings

SUFFIXES = (".mat",)


def read(path: Path, settings: DataSettings) -> Parts:
    with opened(path, "a MATLAB file of version 7 or older, as `save -v7` writes") as file:
        # MATLAB packs small whole numbers into bytes, which would pass for pixels without mat_dtype.
        variables = loadmat(file, mat_dtype=True)
    matrices = {name: one for name, one in variables.items() if name[0] != "_" and one.dtype.kind in "biufU"}
    return {split: (x, whole_if_possible(y)) for split, (x, y) in splits_of(matrices, path).items()}
