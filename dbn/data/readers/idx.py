"""The format of MNIST: two zero bytes, a type, a rank, the sizes, and big-endian values."""

import struct
from math import prod
from pathlib import Path

import numpy as np

from dbn.data.readers.parsing.files import check_size, opened
from dbn.data.settings import DataSettings

SUFFIXES = (".idx",)
SIGNATURE = rb"\0\0[\x08-\x0e]"
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read(path: Path, settings: DataSettings) -> np.ndarray:
    with opened(path, "an IDX file") as file:
        zeros, code, rank = struct.unpack(">HBB", file.read(4))
        if zeros or code not in _TYPES or rank == 0:
            raise ValueError("it has no IDX header")
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        dtype = np.dtype(_TYPES[code])
        size = prod(shape) * dtype.itemsize
        check_size(path, size)
        content = file.read(size + 1)
        if len(content) != size:
            raise ValueError(f"its header promises {size:,} bytes of values")
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="))
