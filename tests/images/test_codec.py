import io
import struct
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from recordio import limits
from recordio.images import codec
from tests.images.support import opened, png_chunk, turned
from tests.support import IMAGES, decoded, encoded, needs_images, picture


def png_claiming(width, height):
    data = encoded(picture(0), "PNG")
    return data[:8] + png_chunk(b"IHDR", struct.pack(">II", width, height) + data[24:29]) + data[33:]


@needs_images
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_every_fixture_gives_pillows_pixels_or_an_error():
    paths = sorted(IMAGES.glob("*/*"))
    assert len(paths) == 100
    for path in paths:
        data = path.read_bytes()
        assert codec.is_image(data[:32]), path
        if path.name == "12bit.jpg":
            with pytest.raises(codec.ImageError, match="12-bit"):
                codec.decode(data)
        else:
            assert np.array_equal(codec.decode(data), opened(data)), path
            assert codec.describe(data)[1:] == opened(data).size, path


def test_sixteen_bits_are_scaled_unless_asked_for_as_stored():
    values = np.array([[0, 255, 256, 0x8000, 0xFFFF]], np.uint16)
    data = encoded(values, "PNG")
    assert np.asarray(codec.decode(data, "L")).tolist() == [[0, 0, 1, 128, 255]]
    assert np.array_equal(codec.decode(data, None), values)


def test_a_palette_stays_indices_when_asked_for_as_stored():
    image = Image.fromarray(picture(1)).quantize(7)
    assert np.array_equal(codec.decode(codec.encode(image, "PNG"), None), image)


@pytest.mark.filterwarnings("error")
def test_the_pixel_limit_is_ours_and_is_applied_to_the_header():
    assert codec.describe(png_claiming(limits.MAX_PIXELS >> 13, 1 << 13)) == ("PNG", 1 << 14, 1 << 13)
    with pytest.raises(codec.ImageError, match="over the limit"):
        codec.describe(png_claiming((limits.MAX_PIXELS >> 13) + 1, 1 << 13))


@pytest.mark.parametrize(
    "data", [b"", b"BMW sells cars" * 4, b"P1 is a label", b"%!PS-Adobe-3.0 EPSF-3.0\n" * 2]
)
def test_what_is_no_image_or_needs_another_program_is_refused(data):
    assert not codec.is_image(data)
    with pytest.raises(codec.ImageError, match="not an image"):
        codec.decode(data)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM"])
def test_a_cut_off_file_is_an_error(format):
    data = encoded(picture(2, 80, 80), format)
    with pytest.raises(codec.ImageError):
        codec.decode(data[: len(data) * 2 // 3])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_orientation_is_applied_unless_turned_off(format):
    data = encoded(picture(3), format, exif=turned(6))
    assert codec.describe(data) == (format, 30, 40)
    assert np.array_equal(codec.decode(data), np.rot90(decoded(data), -1))
    assert np.array_equal(codec.decode(data, upright=False), decoded(data))


def test_a_pngs_orientation_may_follow_its_pixels():
    data = encoded(picture(4), "PNG")
    data = data[:-12] + png_chunk(b"eXIf", turned(8).tobytes()[6:]) + data[-12:]
    assert np.array_equal(codec.decode(data), np.rot90(picture(4)))


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0MM\0*", turned(9).tobytes()])
def test_malformed_exif_means_upright(format, exif):
    data = encoded(picture(5), format, exif=exif)
    assert np.array_equal(codec.decode(data), decoded(encoded(picture(5), format)))


def test_encoding():
    pixels = picture(6)
    assert codec.encode(pixels, "jpg", 80) == encoded(pixels, quality=80)
    assert np.array_equal(decoded(codec.encode(pixels[..., :1], "PNG"), "L"), pixels[..., 0])
    assert Image.open(io.BytesIO(codec.encode(np.dstack([pixels, pixels[..., 0]])))).mode == "RGB"


def test_pillow_warns_for_its_other_users_but_not_for_us():
    script = """
import io
from PIL import Image
from recordio.images import codec

Image.MAX_IMAGE_PIXELS = 60
for format, more in (("JPEG", {"exif": b"Exif\\0\\0II*\\0\\x08\\0\\0\\0\\x05\\0cut"}), ("TIFF", {})):
    file = io.BytesIO()
    Image.new("RGB", (10, 10) if format == "TIFF" else (7, 7)).save(file, format, **more)
    print(codec.decode(file.getvalue()).width)
    try:
        Image.open(file).getexif()
    except Warning as warning:
        print(type(warning).__name__)
"""
    printed = subprocess.check_output([sys.executable, "-W", "error", "-c", script], text=True)
    assert printed.split() == ["7", "UserWarning", "10", "DecompressionBombWarning"]


def test_importing_installs_no_hook_and_no_filter():
    script = """
import sys, warnings, numpy, PIL.Image
before = list(sys.meta_path), list(warnings.filters), PIL.Image.MAX_IMAGE_PIXELS
import recordio.mx, recordio.images.codec
assert before == (sys.meta_path, warnings.filters, PIL.Image.MAX_IMAGE_PIXELS)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
