"""Images, alone or in folders."""

import tempfile
from pathlib import Path

import numpy as np

from dbn.data.readers.parsing.files import check_size, opened
from dbn.data.settings import DataSettings
from dbn.errors import DBNError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


def read(path: Path, settings: DataSettings) -> np.ndarray:
    return np.array(read_images([path], settings.image_shape))


def image_files(folder: Path) -> list[Path]:
    def is_image(path: Path) -> bool:
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        return path.suffix.lower() in SUFFIXES and not hidden

    return sorted(filter(is_image, folder.rglob("*")))


def read_images(paths: list[Path], shape: list[int] | None = None) -> np.ndarray:
    """uint8 of shape (images, height, width), with a last axis of 3 if any image has colour or `shape` says.

    Each is decoded once, into a temporary file from which batches are read.
    """
    if (shape and shape[2:] not in ([], [1], [3])) or len(shape or ()) == 1:
        raise DBNError(
            f"For image files, data.image_shape is [height, width], then 1 or 3 if any, not {shape}."
        )
    first = _read_image(paths[0], shape)
    check_size(paths[0].parent, first.size * len(paths))
    has_colour = bool(shape and shape[2:] == [3])
    with tempfile.TemporaryFile() as file:
        for path in paths:
            if (pixels := _read_image(path, shape)).shape != first.shape:
                raise DBNError(
                    f"{path} is {pixels.shape[1]}×{pixels.shape[0]} pixels, but {paths[0]} is "
                    f"{first.shape[1]}×{first.shape[0]}. To resize them all, set data.image_shape, such as "
                    "[64, 64]."
                )
            has_colour = has_colour or bool((pixels != pixels[..., :1]).any())
            file.write(pixels.tobytes())
        file.flush()
        images = np.memmap(file, np.uint8, "r", shape=(len(paths), *first.shape))
    return images if has_colour else images[..., 0]


def _read_image(path: Path, shape: list[int] | None) -> np.ndarray:
    """As RGB. To reach `shape` without distortion, it is scaled and then cropped around its middle."""
    from PIL import Image, ImageOps

    with opened(path, "an image") as file, Image.open(file, formats=_FORMATS) as stored:
        if shape:
            stored.draft(
                None, (2 * max(shape[:2]),) * 2
            )  # A JPEG is far quicker to decode at a part of its size.
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I") or image.mode == "F":
            raise DBNError(f"{path} has more than 8 bits a pixel. Save such images as one .npy array.")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if shape and shape[2:] == [1] else "RGB")
        if shape:
            image = ImageOps.fit(image, (shape[1], shape[0]), Image.Resampling.LANCZOS)
        return np.asarray(image.convert("RGB"))
