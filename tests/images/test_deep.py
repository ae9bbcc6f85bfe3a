"""Images that are more than RGB bytes: their headers, their values, and geometry on them."""

import imagecodecs
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from recordio.images import codec, headers
from recordio.images.codec import ImageError
from recordio.images.deep import DeepPictures, OrdinaryPictures
from recordio.images.geometry import FILTERS, Geometry
from recordio.images.pictures import Pictures, decode_one
from tests.images.support import (
    expected,
    opened,
    pictures_of,
    png_chunk,
    random_geometry,
    ranges_of,
    tiff_of,
    turned,
    whole,
)
from tests.support import IMAGES, encoded, needs_images, picture


def values(dtype, bands, height=20, width=36, top=None):
    rng, shape = np.random.default_rng(bands), (height, width, bands)
    if np.dtype(dtype).kind == "f":
        return rng.normal(0, 1000, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, top or np.iinfo(dtype).max, shape, dtype)


def png_of(array):
    return imagecodecs.png_encode(array)


def ppm_of(array, largest=4095):
    head = f"P{5 + array.shape[2] // 3} # Comment.\n{array.shape[1]} {array.shape[0]}\n{largest}\n"
    return head.encode() + array.astype(">u2").tobytes()


def jp2_of(array, **options):
    return imagecodecs.jpeg2k_encode(array, reversible=True, planar=False, **options)


def plain_pgm_of(array):
    return f"P2 {array.shape[1]} {array.shape[0]} 4095 {' '.join(map(str, array.flat))}\n".encode()


DEEP = [
    *((png_of, values("u2", bands), {}) for bands in (1, 2, 3, 4)),
    *((ppm_of, values("u2", bands, top=4096), {}) for bands in (1, 3)),
    (plain_pgm_of, values("u2", 1, top=4096), {}),
    *((jp2_of, values("u2", bands), {}) for bands in (1, 3, 6)),
    (jp2_of, values("u2", 1, top=4096), {"bitspersample": 12, "codecformat": "j2k"}),
    (jp2_of, values("i2", 1), {}),
    (jp2_of, values("u1", 5), {}),
    *((tiff_of, values(dtype, 1), {}) for dtype in ("i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8")),
    (tiff_of, values("u1", 2), {}),
    (tiff_of, values("u1", 4), {"photometric": "rgb", "extrasamples": [0]}),
    (tiff_of, values("u2", 3), {"photometric": "rgb", "byteorder": ">"}),
    (tiff_of, values("u2", 13), {"compression": "lzw", "predictor": True}),
    (tiff_of, values("f4", 7), {"compression": "zlib", "predictor": True, "tile": (16, 16)}),
    (tiff_of, values("i2", 200), {"compression": "zstd", "planarconfig": "separate", "rowsperstrip": 3}),
]
deep_files = pytest.mark.parametrize(("write", "array", "options"), DEEP)


@deep_files
def test_stored_values_are_kept_and_the_header_foretells_them(write, array, options):
    data = write(array, **options)
    header, found = headers.read(data), codec.decode_stored(data)
    assert (header.height, header.width, header.bands, header.dtype) == (*array.shape, array.dtype)
    assert found.dtype == array.dtype and found.flags.writeable and np.array_equal(found, array)
    pictures = DeepPictures(*ranges_of([data]), header.bands, header.dtype)
    assert np.array_equal(whole(pictures)[0], array) and not pictures.errors
    codec.check(data)


@deep_files
def test_a_cut_off_file_is_an_error(write, array, options):
    data = write(array, **options)
    for function in codec.decode_stored, codec.check:
        with pytest.raises(ImageError):
            function(data[: len(data) * 3 // 4])


@needs_images
@pytest.mark.filterwarnings("error")
def test_each_fixtures_header_agrees_with_its_values():
    for path in sorted(IMAGES.glob("*/*")):
        if path.name not in ("12bit.jpg", "multipage.tiff"):
            header, found = headers.read(path.read_bytes()), codec.decode_stored(path.read_bytes())
            assert (header.height, header.width, header.bands, header.dtype) == (*found.shape, found.dtype), (
                path
            )


@pytest.mark.parametrize("format", ["PNG", "TIFF", "GIF", "BMP"])
def test_a_palette_gives_its_indices(format):
    image = Image.fromarray(picture(1)).quantize(7)
    data = codec.encode(image, format)
    assert headers.read(data).palette and not headers.read(encoded(picture(1), "PNG")).palette
    assert np.array_equal(codec.decode_stored(data)[:, :, 0], image)


def test_full_size_pages_are_bands_and_previews_are_dropped():
    array = values("u1", 5)
    bands, small = np.dsplit(array, 5), array[::4, ::4, :1]
    data = tiff_of((small, {"subfiletype": 1}), *bands[:2], small, *bands[2:])
    assert (headers.read(data).pages, headers.read(data).multiband) == (5, True)
    assert np.array_equal(codec.decode_stored(data), array)
    assert np.array_equal(decode_one(data, "L"), bands[0])
    strict = OrdinaryPictures(*ranges_of([data, tiff_of(bands[0], small)]), 3, True)
    assert list(strict.errors) == [0] and "5 full-size pages" in strict.errors[0]
    for other in values("u1", 1, 40, 40), values("u2", 1):
        with pytest.raises(ImageError, match="pages cannot be the bands"):
            codec.decode_stored(tiff_of(bands[0], other))


def test_bands_are_fitted_to_the_channels_or_refused():
    gray, rgb, rgba = (values("u2", bands) for bands in (1, 3, 4))
    files = [png_of(gray), png_of(rgb), png_of(rgba), tiff_of(values("u2", 5))]
    luma = np.rint(rgb @ [0.299, 0.587, 0.114])[:, :, None]
    opaque = np.full_like(gray, 65535)
    for channels, wanted in [
        (1, [gray, luma]),
        (3, [gray.repeat(3, 2), rgb, rgba[:, :, :3]]),
        (4, [np.dstack([gray] * 3 + [opaque]), np.dstack([rgb, opaque]), rgba]),
    ]:
        pictures = DeepPictures(*ranges_of(files), channels, np.uint16)
        assert all(map(np.array_equal, whole(pictures), wanted))
        assert list(pictures.errors) == [3] and "it has 5 bands" in pictures.errors[3]


def test_another_depth_among_deep_images_is_refused_or_widened(decoder):
    files = ranges_of([encoded(picture(0), "PNG"), encoded(picture(0)), tiff_of(values("f4", 3))])
    errors = DeepPictures(*files, 3, np.uint16).errors
    assert len(errors) == 3 and all("depth=8" in error for error in errors.values())
    assert np.array_equal(
        whole(DeepPictures(*files, 3, np.uint16, scale=True))[0], picture(0) * np.uint16(257)
    )
    assert np.allclose(whole(DeepPictures(*files, 3, np.float32, scale=True))[0], picture(0) / 255)


@pytest.mark.parametrize(("bands", "photometric"), [(1, "minisblack"), (3, "rgb")])
def test_as_bytes_floats_run_from_0_to_1(bands, photometric):
    pixels = picture(0)[:, :, :bands]
    data = tiff_of(np.float32(pixels / 255), photometric=photometric)
    assert np.array_equal(decode_one(data), np.broadcast_to(pixels, picture(0).shape))
    for bad in np.float32(pixels), np.full(pixels.shape, np.nan, np.float32):
        with pytest.raises(ImageError, match="only 0 to 1"):
            decode_one(tiff_of(bad, photometric=photometric))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_format_is_turned_or_left_as_stored(decoder, orientation):
    xmp, text = b'<a tiff:Orientation="%d"/>' % orientation, PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode(), zip=True)
    raw = PngImagePlugin.PngInfo()
    raw.add_text("Raw profile type exif", f"\nexif\n1\n{turned(orientation).tobytes().hex()}\n", zip=True)
    ways = [(format, {"exif": turned(orientation)}) for format in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF")]
    ways += [("JPEG", {"xmp": xmp}), ("PNG", {"pnginfo": text}), ("PNG", {"pnginfo": raw})]
    ways += [
        ("TIFF", {"tiffinfo": {700: xmp}}),
        ("TIFF", {"exif": turned(orientation), "compression": "tiff_lzw"}),
    ]
    for format, options in ways:
        data = encoded(picture(0), format, **options)
        for upright, wanted in (True, opened(data)), (False, opened(encoded(picture(0), format))):
            assert headers.read(data, upright)[1:4] == (*wanted.size, orientation if upright else 1)
            assert np.array_equal(whole(pictures_of([data], upright=upright))[0], wanted), (format, options)
            assert np.array_equal(decode_one(data, upright=upright), wanted)
            assert np.array_equal(codec.decode_stored(data, upright), wanted)

    deep, upright = picture(0) * np.uint16(257), opened(encoded(picture(0), "PNG", exif=turned(orientation)))
    exif = png_chunk(b"eXIf", turned(orientation).tobytes()[6:])
    for data in (
        tiff_of(deep, extratags=[(274, "H", 1, orientation)]),
        png_of(deep)[:33] + exif + png_of(deep)[33:],
    ):
        assert np.array_equal(codec.decode_stored(data), np.asarray(upright) * np.uint16(257))
        assert np.array_equal(codec.decode_stored(data, upright=False), deep)


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize(
    ("dtype", "bands"), [("u2", 1), ("u2", 3), ("i2", 2), ("f4", 5), ("u1", 4), ("u1", 6)]
)
def test_geometry_treats_each_band_as_pillow_treats_one(decoder, filter, dtype, bands):
    array = values(dtype, bands)
    pictures = Pictures.decoded([array] * 6, alpha=False)
    geometry = random_geometry(pictures, bands, filter=filter, fill=(7,))
    planes = [
        Image.fromarray(band if dtype == "u1" else np.float32(band)) for band in array.transpose(2, 0, 1)
    ]
    for found, column in zip(pictures.render(geometry), geometry.table.T, strict=True):
        wanted = np.dstack([expected(plane, column, filter, (7,)) for plane in planes])
        if dtype != "f4":
            wanted = np.rint(np.float32(wanted)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        assert found.dtype == dtype and np.array_equal(found, wanted)


@pytest.mark.parametrize("dtype", ["i4", "i8", "f8"])
def test_values_wider_than_float32_survive_a_resize(dtype):
    ramp = (2**30 + 1 + 2 * np.arange(40)).astype(dtype)
    geometry = Geometry(np.array([0, 0, 40, 2, 20, 1, 0, 0, 20, 1, 0, 0])[:, None], "box")
    (found,) = Pictures.decoded([np.tile(ramp, (2, 1))]).render(geometry)
    assert found.dtype == dtype and np.array_equal(found.ravel(), ramp[::2] + 1)


def test_a_batch_of_deep_images_is_filled_and_normalised():
    array, mean, std = values("u2", 5), np.arange(5, dtype=np.float32), np.full(5, 65535, np.float32)
    pictures = DeepPictures(*ranges_of([tiff_of(array)] * 2), 5, np.uint16)
    geometry = Geometry.whole(pictures.widths, pictures.heights)
    pictures.render_into(kept := np.empty((2, 5, 20, 36), np.uint16), geometry)
    pictures.render_into(floats := np.empty((2, 5, 20, 36), np.float32), geometry, mean, std)
    assert np.array_equal(kept[1].transpose(1, 2, 0), array)
    assert np.array_equal(floats[1].transpose(1, 2, 0), (array - mean) / std)
