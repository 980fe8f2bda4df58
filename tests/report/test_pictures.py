from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageSequence

from dbn.report import pictures


def pixels_of(source):
    return np.asarray(Image.open(source).convert("RGB"))


@pytest.mark.parametrize(("black", "white"), [(0, 1), (0, 255), (0, 16), (-3, 5), (1000, 1001)])
def test_any_range_spans_black_to_white_without_blur(tmp_path, black, white):
    board = np.where(np.indices((4, 4)).sum(0) % 2, white, black)[None]
    pictures.write_grid(board, (4, 4), tmp_path / "new" / "grid.png")
    inner = pixels_of(tmp_path / "new" / "grid.png")[2:-2, 2:-2, 0]
    zoom = len(inner) // 4
    assert zoom > 1
    assert np.array_equal(inner, np.kron(board[0] == white, np.full((zoom, zoom), 255)))


@pytest.mark.parametrize("white", [1, 255])
def test_dim_images_are_not_stretched(white):
    assert pictures.limits_of(np.array([0.1, 0.8]) * white) == (0, white)


@pytest.mark.parametrize("value", [0.0, 0.3, 7.0, -2.0, np.nan, np.inf])
def test_flat_images_still_have_a_range(value):
    black, white = pictures.limits_of(np.full((2, 3, 3), value))
    assert np.isfinite([black, white]).all()
    assert black < white


def test_channels_may_come_first_or_last():
    last = np.random.default_rng(0).integers(0, 256, (5, 6, 7, 4))
    for images in (last, last[..., :3], np.moveaxis(last, -1, 1), np.moveaxis(last[..., :3], -1, 1)):
        assert np.array_equal(pictures.image_tiles(images, images.shape[1:], (0, 255)), last[..., :3])


@pytest.mark.parametrize("shape", [(1, 6, 7), (6, 7, 1), (1, 9), (1, 1), (2, 6, 7), (6, 7, 2), (2, 2, 5, 5)])
def test_other_shapes_lose_no_value(shape):
    images = np.arange(3 * np.prod(shape)).reshape(3, *shape)
    pixels = pictures.as_pixels(images, shape)
    assert pixels.shape[-1] == 1
    assert np.array_equal(np.sort(pixels.reshape(3, -1)), images.reshape(3, -1))


def test_a_missing_pixel_is_no_shade_of_grey():
    red, _, blue = pictures.image_tiles(np.array([[[np.nan, 0.5]]]), (1, 2), (0, 1))[0, 0].T
    assert red[0] > blue[0]
    assert red[1] == blue[1]


def test_signs_are_red_and_blue_on_each_tiles_own_scale():
    weights = np.array([[1, -1, 0, 0], [100, -100, 0, 0], [0, 0, 0, 0]])
    small, large, zero = pictures.signed_tiles(weights, (2, 2))
    assert np.array_equal(small, large)
    assert (small[0, 0].argmax(), small[0, 1].argmax()) == (0, 2)
    assert (zero == small[1, 1]).all()


def test_rows_of_a_sheet_may_differ_in_length():
    white = np.full((3, 60, 60, 3), 255, np.uint8)
    sheet = pixels_of(BytesIO(pictures.sheet([white, white[:1]])))
    assert (sheet == 255).all(-1).sum() == 4 * 60 * 60


@pytest.mark.parametrize("shape", [(4, 4), (3, 5, 5)])
def test_the_frames_of_an_animation_share_one_scale(tmp_path, shape):
    frames = [np.full((2, *shape), value) for value in (0.0, 0.2, 0.6, 1.0)]
    pictures.write_animation(frames, shape, tmp_path / "chain.gif")
    with Image.open(tmp_path / "chain.gif") as gif:
        shades = [frame.convert("L").getpixel((5, 5)) for frame in ImageSequence.Iterator(gif)]
        assert gif.info["loop"] == 0
    assert shades == [0, 51, 153, 255]
