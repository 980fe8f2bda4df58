"""NumPy arrays, which stay on disk."""

from pathlib import Path

import numpy as np

from dbn.data.readers.parsing.files import opened
from dbn.data.settings import DataSettings

SUFFIXES = (".npy",)


def read(path: Path, settings: DataSettings) -> np.ndarray:
    with opened(path, "a .npy file of numbers or text; pickled objects are never loaded"):
        return np.lib.format.open_memmap(path, mode="r")
