import numpy as np
import pytest
from PIL import Image

from recordio.images.codec import ImageError
from recordio.images.geometry import FILTERS, LEFT, Geometry
from recordio.images.pictures import Pictures, decode_one
from tests.images.support import (
    assert_renders_as_pillow,
    expected,
    opened,
    pictures_of,
    random_geometry,
    whole,
)
from tests.support import IMAGES, encoded, needs_images, picture

pytestmark = pytest.mark.usefixtures("decoder")

MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
FILES = [
    encoded(picture(seed, 20 + 13 * seed, 170 - 11 * seed), **options)
    for seed, options in enumerate([{}, {"subsampling": 0}, {"format": "PNG"}, {"progressive": True}] * 3)
] + [encoded(picture(12, 90, 70)[..., 0])]


@needs_images
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_the_fixtures_render_as_pillow_does():
    files = [path.read_bytes() for path in sorted(IMAGES.glob("*/*")) if path.name != "12bit.jpg"]
    pictures, images = pictures_of(files), [opened(file) for file in files]
    assert_renders_as_pillow(pictures, images, Geometry.whole(pictures.widths, pictures.heights))
    assert_renders_as_pillow(pictures, images, random_geometry(pictures, 0))


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize(("mode", "fill"), [("RGB", (1, 2, 3)), ("L", (9,)), ("RGBA", (7,))])
def test_any_geometry_renders_as_pillow_does(filter, mode, fill):
    images = [opened(file, mode) for file in FILES]
    for seed in range(6):
        pictures = Pictures.decoded(images) if seed % 3 == 0 else pictures_of(FILES, mode)
        assert_renders_as_pillow(pictures, images, random_geometry(pictures, seed, filter=filter, fill=fill))


@pytest.mark.parametrize(("size", "resized"), [((3, 900), (2, 40)), ((900, 3), (7, 9)), ((1, 1), (300, 200))])
def test_extreme_shapes(size, resized):
    image = Image.fromarray(picture(0, *size))
    geometry = Geometry(np.array([0, 0, *size, *resized, 0, 0, *resized, 0, 0])[:, None], "lanczos")
    assert_renders_as_pillow(Pictures.decoded([image]), [image], geometry)


def test_a_window_wholly_outside_shows_the_fill():
    pictures = pictures_of(FILES)
    geometry = random_geometry(pictures, 0, fill=(5,))
    geometry.table[LEFT] = -200
    assert all((pixels == 5).all() for pixels in pictures.render(geometry))


LAYOUTS = {
    "NCHW": lambda n, h, w, dtype: np.zeros((n, 3, h + 1, w), dtype)[:, :, :h],
    "NHWC": lambda n, h, w, dtype: np.zeros((n, h, w + 1, 3), dtype)[:, :, :w].transpose(0, 3, 1, 2),
    "BGR NCHW": lambda n, h, w, dtype: np.zeros((n, 3, h, w + 1), dtype)[:, ::-1, :, :w],
    "BGR NHWC": lambda n, h, w, dtype: np.zeros((n, h, w, 3), dtype).transpose(0, 3, 1, 2)[:, ::-1],
    "scattered": lambda n, h, w, dtype: np.zeros((3, 2 * w, h, n), dtype).transpose(3, 0, 2, 1)[
        ::-1, ..., ::2
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("width", [5, 16, 37, 64])
def test_a_batch_of_any_strides_is_filled_and_nothing_else(layout, dtype, width):
    pictures, out = pictures_of(FILES), LAYOUTS[layout](len(FILES), 9, width, dtype)
    geometry = random_geometry(pictures, width, (width, 9))
    wanted = np.stack(
        [expected(opened(file), column) for file, column in zip(FILES, geometry.table.T, strict=True)]
    )
    levels = (MEAN, STD) if dtype == np.float32 else ()
    pictures.render_into(out, geometry, *levels)
    assert np.array_equal(out.transpose(0, 2, 3, 1), (np.float32(wanted) - MEAN) / STD if levels else wanted)
    out[...] = 0
    assert not out.base.any()


def test_arrays_of_any_strides_are_read():
    pixels = picture(0, 90, 70)
    views = [
        pixels[::-1, ::-2],
        pixels[..., ::-1],
        pixels.transpose(1, 0, 2),
        np.broadcast_to(pixels[:1], (5, 90, 3)),
    ]
    pictures = Pictures.decoded(views)
    assert_renders_as_pillow(
        pictures, [Image.fromarray(view) for view in views], random_geometry(pictures, 1)
    )


def test_masks_keep_their_type():
    mask = np.random.default_rng(0).integers(0, 1 << 20, (50, 70), np.int32)
    pictures = Pictures.decoded([mask] * 8)
    geometry = random_geometry(pictures, 2, filter="nearest")
    assert_renders_as_pillow(pictures, [Image.fromarray(mask)] * 8, geometry)


def test_bad_rows_are_named_and_render_as_zeros():
    pictures = pictures_of([FILES[0], b"no image", FILES[1][:-200], b"", FILES[2]])
    assert set(pictures.errors) == {1, 3}
    assert pictures.widths[1] == pictures.heights[1] == 1
    out = np.ones((5, 3, 8, 8), np.float32)
    pictures.render_into(out, random_geometry(pictures, 0, (8, 8)), MEAN, STD)
    assert "truncated" in pictures.errors[2]
    assert out.any(axis=(1, 2, 3)).tolist() == [True, False, False, False, True]


def test_taken_rows_keep_their_pixels_and_errors():
    files = [*FILES[:4], b"no image"]
    pictures = pictures_of(files)
    taken = pictures.take(np.array([4, 2, 0, 2]))
    assert list(taken.errors) == [0]
    for pixels, row in zip(whole(taken)[1:] + whole(pictures)[:4], [2, 0, 2, 0, 1, 2, 3], strict=True):
        assert np.array_equal(pixels, opened(files[row]))


def test_no_images():
    for pictures in pictures_of([]), Pictures.decoded([]):
        assert whole(pictures) == []
        pictures.render_into(
            np.empty((0, 3, 4, 4), np.uint8), Geometry.whole(pictures.widths, pictures.heights)
        )


def test_a_batch_of_the_wrong_shape_or_read_only_is_refused():
    pictures = pictures_of(FILES[:2])
    geometry = random_geometry(pictures, 0, (8, 8))
    for shape in (1, 3, 8, 8), (2, 1, 8, 8), (2, 3, 7, 8), (2, 3, 8, 9):
        with pytest.raises(ValueError, match="cannot hold"):
            pictures.render_into(np.empty(shape, np.uint8), geometry)
    with pytest.raises(ValueError, match="read-only"):
        pictures.render_into(np.frombuffer(bytes(384), np.uint8).reshape(2, 3, 8, 8), geometry)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_decoding_one(mode):
    for file in FILES:
        pixels = decode_one(memoryview(file), mode)
        assert pixels.flags.writeable
        assert np.array_equal(pixels, np.atleast_3d(opened(file, mode)))
    for bad in b"", FILES[0][:-100]:
        with pytest.raises(ImageError):
            decode_one(bad, mode)
