"""Rows shown as images: grids, filters and animations."""

import math
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dbn.files import write_bytes

Shape = tuple[int, ...]
Limits = tuple[float, float]
"""The values that are drawn black and white."""

_SHEET_SIDE, _TILE_SIDE, _GAP = 840, 56, 2
_GAP_SHADE = 200
_FRAME_MILLISECONDS = 150
_NEGATIVE, _NEUTRAL, _POSITIVE = (33, 102, 172), (250, 250, 250), (178, 24, 43)
_MISSING = (240, 170, 40)


def as_pixels(images: np.ndarray, shape: Shape) -> np.ndarray:
    """(images, height, width, 1 or 3). Alpha is dropped; other stacks of planes lie side by side."""
    sides = [side for side in shape if side != 1]
    values = np.asarray(images, dtype=np.float32).reshape(-1, *[1] * (2 - len(sides)), *sides)
    if len(sides) == 3 and sides[2] in (3, 4):
        return values[..., :3]
    if len(sides) == 3 and sides[0] in (3, 4):
        return np.moveaxis(values[:, :3], 1, -1)
    if len(sides) == 3 and sides[2] < min(sides[:2]):
        values = np.moveaxis(values, -1, 1)
    return np.moveaxis(values, -2, 1).reshape(len(values), values.shape[-2], -1, 1)


def has_color(shape: Shape) -> bool:
    return as_pixels(np.zeros(shape), shape).shape[-1] == 3


def limits_of(images: np.ndarray) -> Limits:
    """0 to 1 or 0 to 255 if the values look like that, and otherwise their own range."""
    values = np.asarray(images)
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0, 1.0
    low, high = float(values.min()), float(values.max())
    for white in (1.0, 255.0):
        if low >= 0 and white / 2 < high <= white:
            return 0.0, white
    return (low, high) if low < high else (min(low, 0.0), max(high, 1.0))


def image_tiles(images: np.ndarray, shape: Shape, limits: Limits) -> np.ndarray:
    """RGB bytes, (images, height, width, 3). Missing pixels are orange."""
    pixels, (black, white) = as_pixels(images, shape), limits
    shades = np.nan_to_num((pixels - black) / (white - black)).clip(0, 1) * 255
    gaps = np.isnan(pixels).any(-1, keepdims=True)
    return np.where(gaps, _MISSING, shades.round()).astype(np.uint8)


def signed_tiles(values: np.ndarray, shape: Shape) -> np.ndarray:
    """Like `image_tiles`, each on its own scale: blue to red, or around grey in colour. NaN is black."""
    pixels = as_pixels(values, shape)
    signed = np.nan_to_num(pixels, posinf=0, neginf=0)
    signed /= np.abs(signed).max(axis=(1, 2, 3), keepdims=True).clip(1e-30)
    if pixels.shape[-1] == 3:
        tiles = 127.5 * (1 + signed)
    else:
        tiles = _NEUTRAL + np.abs(signed) * (np.where(signed > 0, _POSITIVE, _NEGATIVE) - _NEUTRAL)
    return np.where(np.isnan(pixels).any(-1, keepdims=True), 0, tiles.round()).astype(np.uint8)


def _in_rows(tiles: np.ndarray, columns: int | None = None) -> list[np.ndarray]:
    count, height, width, _ = tiles.shape
    columns = columns or math.ceil(math.sqrt(count * height / width))
    return [tiles[start : start + columns] for start in range(0, count, columns)]


def _sheet(rows: Sequence[np.ndarray]) -> Image.Image:
    (_, height, width, _), columns = rows[0].shape, max(map(len, rows))
    zoom = max(1, min(_TILE_SIDE // min(height, width), _SHEET_SIDE // max(columns * width, height)))
    across, down = width * zoom + _GAP, height * zoom + _GAP
    sheet = np.full((len(rows) * down + _GAP, columns * across + _GAP, 3), _GAP_SHADE, np.uint8)
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles.repeat(zoom, 1).repeat(zoom, 2)):
            top, left = _GAP + row * down, _GAP + column * across
            sheet[top : top + height * zoom, left : left + width * zoom] = tile
    return Image.fromarray(sheet)


def saved(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def sheet(rows: Sequence[np.ndarray]) -> bytes:
    """A PNG of rows of tiles, which may differ in length. Small tiles are enlarged without blur."""
    return saved(_sheet(rows), "PNG")


def grid(tiles: np.ndarray, columns: int | None = None) -> bytes:
    """A PNG of the tiles, row by row; by default about square."""
    return sheet(_in_rows(tiles, columns))


def animation(
    frames: Sequence[np.ndarray], shape: Shape, columns: int | None = None, limits: Limits | None = None
) -> bytes:
    """A looping GIF with one grid for each frame, all on one scale."""
    limits = limits or limits_of(np.array([limits_of(frame) for frame in frames]))
    sheets = [_sheet(_in_rows(image_tiles(frame, shape, limits), columns)) for frame in frames]
    if not has_color(shape):
        # Grey frames need no palette, which is slow to choose.
        sheets = [one.convert("L") for one in sheets]
    options = {"save_all": True, "duration": _FRAME_MILLISECONDS, "loop": 0, "optimize": False}
    return saved(sheets[0], "GIF", append_images=sheets[1:], **options)


def write_grid(images: np.ndarray, shape: Shape, path: str | Path) -> None:
    """`images` has any range, and is grey or colour with the channels first or last."""
    write_bytes(grid(image_tiles(images, shape, limits_of(images))), path)


def write_animation(frames: Sequence[np.ndarray], shape: Shape, path: str | Path) -> None:
    write_bytes(animation(frames, shape), path)
