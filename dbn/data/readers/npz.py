"""NumPy archives, and SciPy's sparse matrices."""

from pathlib import Path

import numpy as np

from dbn.data.readers.parsing.archives import Parts, splits_of
from dbn.data.readers.parsing.files import check_size, opened
from dbn.data.settings import DataSettings

SUFFIXES = (".npz",)


def read(path: Path, settings: DataSettings) -> Parts:
    from scipy import sparse

    what = "a .npz file of numbers or text; pickled objects are never loaded"
    with opened(path, what) as file, np.lib.npyio.NpzFile(file) as archive:
        assert archive.zip is not None
        check_size(path, sum(member.file_size for member in archive.zip.infolist()))
        if not {"format", "shape", "data"} <= set(archive.files):
            return splits_of(archive, path)
        matrix = sparse.load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format()
        return {"train": (matrix, None)}
