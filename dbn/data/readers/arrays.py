"""Reads NumPy files, IDX files and folders of images."""

import gzip
import struct
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dbn.data.cells import listed
from dbn.data.readers.tables import reading
from dbn.errors import DBNError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_BYTES = 8 * 2**30
_INPUT_KEYS = ("x", "inputs", "data", "images", "features", "arr_0")
_LABEL_KEYS = ("y", "labels", "label", "target", "targets", "arr_1")
_SPLIT_WORDS = {"train": ("train",), "valid": ("valid", "val"), "test": ("test",)}


def read_npy(path: Path) -> np.ndarray:
    with reading(path, "a .npy file of numbers or text; pickled objects are never loaded"):
        return np.lib.format.open_memmap(path, mode="r")


def read_npz(path: Path) -> dict[str, tuple[Any, np.ndarray | None]]:
    """The inputs and labels of each split in the archive. One without splits is all `train`."""
    what = "a .npz file of numbers or text; pickled objects are never loaded"
    with reading(path, what), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        assert archive.zip is not None
        _check_size(path, sum(member.file_size for member in archive.zip.infolist()))
        if {"format", "shape", "data"} <= set(archive.files):
            matrix = sparse.load_npz(path)
            if hasattr(matrix, "check_format"):
                matrix.check_format()
            return {"train": (matrix, None)}
        if len(archive.files) == 1:
            return {"train": (archive[archive.files[0]], None)}
        keys = {key.lower(): key for key in archive.files}

        def find(stems: tuple[str, ...], words: tuple[str, ...]) -> np.ndarray | None:
            names = [name for s in stems for w in words for name in (f"{s}_{w}", f"{w}_{s}")] or stems
            return next((archive[keys[name]] for name in names if name in keys), None)

        for layout in (_SPLIT_WORDS, {"train": ()}):
            found = {split: (find(_INPUT_KEYS, w), find(_LABEL_KEYS, w)) for split, w in layout.items()}
            if found["train"][0] is not None:
                return {split: pair for split, pair in found.items() if pair[0] is not None}
        raise DBNError(
            f"{path} holds the arrays {listed(archive.files)}. Name the inputs x and the labels y."
        )


def read_idx(path: Path) -> np.ndarray:
    """The format of MNIST: two zero bytes, a type, a rank, the sizes, and big-endian values."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path, "an IDX file"), opener(path, "rb") as file:
        zeros, code, rank = struct.unpack(">HBB", file.read(4))
        if zeros or code not in _IDX_TYPES or rank == 0:
            raise ValueError("it has no IDX header")
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        dtype = np.dtype(_IDX_TYPES[code])
        size = prod(shape) * dtype.itemsize
        _check_size(path, size)
        content = file.read(size + 1)
        if len(content) != size:
            raise ValueError(f"its header promises {size:,} bytes of values")
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="))


def image_files(folder: Path) -> list[Path]:
    def is_image(path: Path) -> bool:
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        return path.suffix.lower() in IMAGE_SUFFIXES and not hidden

    return sorted(filter(is_image, folder.rglob("*")))


def read_images(paths: list[Path]) -> np.ndarray:
    """uint8 of shape (images, height, width), with a last axis of 3 if any image has colour."""
    images = [_read_image(paths[0])]
    _check_size(paths[0].parent, images[0].size * len(paths))
    for path in paths[1:]:
        images.append(_read_image(path))
        (height, width), (first_height, first_width) = images[-1].shape[:2], images[0].shape[:2]
        if (height, width) != (first_height, first_width):
            raise DBNError(
                f"{path} is {width}×{height} pixels, but {paths[0]} is {first_width}×{first_height}. "
                "Resize the images to one size."
            )
    if any(image.ndim == 3 for image in images):
        images = [image if image.ndim == 3 else np.stack([image] * 3, axis=-1) for image in images]
    return np.stack(images)


def _read_image(path: Path) -> np.ndarray:
    from PIL import Image, ImageOps

    with reading(path, "an image"), Image.open(path, formats=_IMAGE_FORMATS) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I") or image.mode == "F":
            raise DBNError(f"{path} has more than 8 bits a pixel. Save such images as one .npy array.")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        pixels = np.asarray(image.convert("RGB"))
    return pixels[..., 0].copy() if (pixels == pixels[..., :1]).all() else pixels


def _check_size(path: Path, size: int) -> None:
    if size > _MAX_BYTES:
        raise DBNError(
            f"{path} would take {size / 2**30:,.0f} GB of memory; the limit is {_MAX_BYTES // 2**30} GB. "
            "Save the data as a .npy file, which is read a batch at a time."
        )
