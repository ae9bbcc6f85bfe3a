"""The kernels' decoder. `left_to_pillow` shows that it, and not the fallback, made the pixels."""

import itertools
import os
import re

import cv2
import numpy as np
import pytest
from PIL import Image

from recordio.images.geometry import Geometry
from tests.images.support import assert_renders_as_pillow, opened, pictures_of, random_geometry, whole
from tests.support import IMAGES, PHOTOS, decoded, encoded, needs_images, needs_photos, picture

pytestmark = pytest.mark.usefixtures("with_kernels")

RESTARTING = encoded(picture(0, 64, 96), restart_marker_blocks=3)
PLAIN = encoded(picture(1, 64, 96))
PROGRESSIVE = encoded(picture(2, 64, 96), progressive=True)
SCANS = [found.start() for found in re.finditer(b"\xff\xda", PROGRESSIVE)]


def assert_kernels_give_pillows_pixels(files, mode="RGB"):
    pictures, images = pictures_of(files, mode), [opened(file, mode) for file in files]
    assert_renders_as_pillow(pictures, images, Geometry.whole(pictures.widths, pictures.heights))
    assert pictures.left_to_pillow == []
    assert_renders_as_pillow(pictures, images, random_geometry(pictures, 0))


@needs_photos
def test_every_photograph():
    paths = sorted(PHOTOS.glob("*.JPEG"))
    usual = []
    for path in paths:
        with Image.open(path) as image:
            if image.format == "JPEG" and image.mode in ("L", "RGB"):
                usual.append(path.read_bytes())
    assert len(usual) > 0.9 * len(paths)
    for first in range(0, len(usual), 50):
        assert_kernels_give_pillows_pixels(usual[first : first + 50])


@needs_images
def test_the_usual_fixtures():
    names = (
        "baseline_4[24]*",
        "progressive*",
        "restart*",
        "sampling*",
        "gray*",
        "quant*",
        "*gain_map*",
        "stereo*",
        "icc_exif*",
    )
    assert_kernels_give_pillows_pixels(
        [path.read_bytes() for name in names for path in IMAGES.glob(f"jpeg/{name}")]
    )


@pytest.mark.parametrize(("mode", "progressive"), [("RGB", 0), ("L", 0), ("RGB", 1)])
@pytest.mark.parametrize("sampling", ["444", "422", "420", "440"])
def test_samplings_sizes_qualities_tables_and_restarts(sampling, mode, progressive):
    files = []
    for seed, size in enumerate(itertools.product([5, 8, 15, 16, 17, 33, 250], [1, 2, 7, 16, 17, 49])):
        options = {
            cv2.IMWRITE_JPEG_SAMPLING_FACTOR: getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}"),
            cv2.IMWRITE_JPEG_QUALITY: [1, 50, 90, 100][seed % 4],
            cv2.IMWRITE_JPEG_OPTIMIZE: int(seed % 5 > 0),
            cv2.IMWRITE_JPEG_RST_INTERVAL: [0, 1, 7][seed % 3],
            cv2.IMWRITE_JPEG_PROGRESSIVE: progressive,
        }
        files.append(
            cv2.imencode(".jpg", picture(seed, *size), [*itertools.chain(*options.items())])[1].tobytes()
        )
    assert_kernels_give_pillows_pixels(files, mode)


@pytest.mark.parametrize(("count", "progressive"), [(1, 0), (5, 0), (1, 1)])
def test_the_harshest_pixels_that_an_encoder_is_given(count, progressive):
    noise = np.random.default_rng(0).integers(0, 2, (900, 900, 3), np.uint8) * 255  # Outgrows any buffer.
    stripes = np.uint8(np.indices((64, 64)).sum(0) % 2 * 255)
    for pixels, quality in itertools.product(
        [noise, stripes, stripes[:8].repeat(8, 0).repeat(8, 1)], [5, 100]
    ):
        options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_PROGRESSIVE, progressive]
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
        assert_kernels_give_pillows_pixels([cv2.imencode(".jpg", pixels, options)[1].tobytes()] * count)


@pytest.mark.parametrize("count", [1, 2, 3, 6])
@pytest.mark.parametrize("interval", [1, 4, 25, 37, 400])
def test_regions_of_images_that_are_dealt_over_the_lanes(interval, count):
    files = [
        encoded(picture(seed, 400, 330), subsampling=seed % 3, restart_marker_blocks=interval)
        for seed in range(count)
    ]
    assert_kernels_give_pillows_pixels(files)
    pictures, images = pictures_of(files), list(map(opened, files))
    for seed in range(1, 8):
        assert_renders_as_pillow(pictures, images, random_geometry(pictures, seed))
        assert pictures.left_to_pillow == []


@pytest.mark.parametrize("interval", [0, 4, 7, 31], ids=["above", "left", "right", "below"])
def test_an_interval_outside_the_region_is_not_decoded(interval):
    data = encoded(picture(0, 256, 128), subsampling=2, restart_marker_blocks=4)  # Four to a row.
    starts = [data.index(b"\xff\xda") + 14, *(found.end() for found in re.finditer(b"\xff[\xd0-\xd7]", data))]
    data = data[: starts[interval]] + b"\xff\0" * 4 + data[starts[interval] :]  # No code is all ones.
    pictures, region = pictures_of([data]), np.array([[70, 20, 100, 60, 100, 60, 0, 0, 100, 60, 0, 0]]).T
    assert_renders_as_pillow(pictures, [opened(data)], Geometry(region))
    assert pictures.left_to_pillow == []
    assert np.array_equal(whole(pictures)[0], opened(data)) and pictures.left_to_pillow == [0]


@pytest.mark.parametrize("scans", range(1, len(SCANS)))
def test_a_progressive_file_that_lacks_scans_gets_libjpegs_smoothing(scans):
    data = PROGRESSIVE[: SCANS[scans]] + b"\xff\xd9"
    pictures = pictures_of([data])
    assert np.array_equal(whole(pictures)[0], opened(data)) and pictures.left_to_pillow == [0]


def test_each_orientation():
    files = []
    for orientation, endian in itertools.product(range(1, 9), "<>"):
        exif = Image.Exif()
        exif.endian, exif[0x0112] = endian, orientation
        files.append(encoded(picture(orientation, 75, 50), exif=exif, progressive=endian == "<"))
    assert_kernels_give_pillows_pixels(files)
    assert all(map(np.array_equal, whole(pictures_of(files, upright=False)), map(decoded, files)))


def test_an_orientation_in_xmp_alone_is_obeyed():
    data = encoded(picture(0), xmp=b'<rdf:Description tiff:Orientation="6"/>')
    assert np.array_equal(whole(pictures_of([data]))[0], np.rot90(decoded(data), -1))


def test_of_two_orientations_pillows_choice_stands():
    tags = b"".join(b"\x01\x12\0\3\0\0\0\1\0%c\0\0" % value for value in (6, 2))
    data = encoded(picture(0), exif=b"Exif\0\0MM\0*\0\0\0\x08\0\2" + tags + bytes(4))
    assert np.array_equal(whole(pictures_of([data]))[0], opened(data))


def inserted(data, extra, before_end=100):
    return data[:-before_end] + extra + data[-before_end:]


DAMAGED = {
    "cut off": PLAIN[:-100],
    "cut off, then ended": PLAIN[:-100] + b"\xff\xd9",
    "no end marker": PLAIN[:-2],
    "a second frame in the scan": inserted(PLAIN, b"\xff\xc0"),
    "a second start after the scan": inserted(PLAIN, b"\xff\xd8", 2),
    "a bad table after the scan": inserted(PLAIN, b"\xff\xc4\0\x03\0", 2),
    "a stray restart": inserted(PLAIN, b"\xff\xd0"),
    "a restart out of turn": RESTARTING.replace(b"\xff\xd5", b"\xff\xd2"),
    "a restart lost": RESTARTING.replace(b"\xff\xd5", b""),
    "fill before a restart": RESTARTING.replace(b"\xff\xd5", b"\xff\xff\xd5"),
    "no such code": inserted(PLAIN, b"\xff\0" * 4),
    "huge coefficients": PLAIN[:25] + b"\xff" * 64 + PLAIN[89:],
    "progressive, cut off": PROGRESSIVE[:-20],
    "progressive, cut off, then ended": PROGRESSIVE[:-20] + b"\xff\xd9",
    "progressive, with a short scan": PROGRESSIVE[: SCANS[5] + 20] + PROGRESSIVE[SCANS[5] + 40 :],
    "progressive, with a scan twice": PROGRESSIVE[:-2] + PROGRESSIVE[SCANS[-1] :],
    "progressive, with a band past the block": (
        PROGRESSIVE[: SCANS[-1] + 8] + b"\x40" + PROGRESSIVE[SCANS[-1] + 9 :]
    ),
    "progressive, with a second frame": inserted(PROGRESSIVE, b"\xff\xc2", 2),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_whether_a_file_is_bad_depends_on_neither_the_decoder_nor_the_crop(damage):
    data = DAMAGED[damage]
    try:
        wanted = decoded(data)
    except OSError:
        wanted = None
    for top, height in (0, 4), (0, 96), (90, 6):
        pictures = pictures_of([data, PLAIN] * 3)
        column = [0, top, 64, height, 64, height, 0, 0, 64, height, 0, 0]
        rendered = pictures.render(Geometry(np.array([column] * 6).T))
        assert sorted(pictures.errors) == ([0, 2, 4] if wanted is None else [])
        assert wanted is None or all(
            np.array_equal(pixels, wanted[top:][:height]) for pixels in rendered[::2]
        )
        assert all(np.array_equal(pixels, decoded(PLAIN)[top:][:height]) for pixels in rendered[1::2])


@pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")
def test_fuzzing():
    from tools.fuzz.jpeg import fuzz

    tally = fuzz(8000)
    assert tally["wrong"] == 0
    assert 0.2 * tally["inputs"] < tally["whole accepted"] < 0.8 * tally["inputs"]
    assert tally["whole progressive accepted"] > 0.05 * tally["inputs"]
