"""Images, alone or in folders."""

from pathlib import Path

import numpy as np

from dbn.data.readers.parsing.files import check_size, opened
from dbn.data.settings import DataSettings
from dbn.errors import DBNError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


def read(path: Path, settings: DataSettings) -> np.ndarray:
    return read_images([path])


def image_files(folder: Path) -> list[Path]:
    def is_image(path: Path) -> bool:
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        return path.suffix.lower() in SUFFIXES and not hidden

    return sorted(filter(is_image, folder.rglob("*")))


def read_images(paths: list[Path]) -> np.ndarray:
    """uint8 of shape (images, height, width), with a last axis of 3 if any image has colour."""
    images = [_read_image(paths[0])]
    check_size(paths[0].parent, images[0].size * len(paths))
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

    with opened(path, "an image") as file, Image.open(file, formats=_FORMATS) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I") or image.mode == "F":
            raise DBNError(f"{path} has more than 8 bits a pixel. Save such images as one .npy array.")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        pixels = np.asarray(image.convert("RGB"))
    return pixels[..., 0].copy() if (pixels == pixels[..., :1]).all() else pixels
