"""Small files that would keep a decoder busy are refused, and valid ones that Pillow guards against load."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from recordio import limits, mx
from recordio.images import codec, headers
from recordio.images.codec import ImageError
from recordio.images.pictures import decode_one
from tests.images.support import jpeg_segment, pictures_of, png_chunk, tiff_of, turned, whole
from tests.mx.support import write
from tests.support import decoded, encoded, picture


def with_scans(count, side=64, between=b""):
    data = encoded(np.zeros((side, side), np.uint8), progressive=True)
    last = data[data.rindex(b"\xff\xc4") : -2]
    return data[:-2] + (between + last) * (count - data.count(b"\xff\xda")) + data[-2:]


def tiff_with(*more, width=64, height=64, filler=b""):
    """A gray TIFF's tags, each as code, type, count and value, with `filler` at offset 8."""
    tags = [(256, 4, 1, width), (257, 4, 1, height), (258, 3, 1, 8), (262, 3, 1, 1), *more]
    directory = b"".join(struct.pack("<HHII", *tag) for tag in sorted(tags))
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(filler))
        + filler
        + struct.pack("<H", len(tags))
        + directory
        + bytes(4)
    )


def j2k_with(side, tile=None, precinct=0xFF, layers=1):
    size = struct.pack(">H8IH3B", 0, side, side, 0, 0, tile or side, tile or side, 0, 0, 1, 7, 1, 1)
    style = struct.pack(">BBHB6B", 1, 0, layers, 0, 0, 4, 4, 0, 1, precinct)
    return b"\xff\x4f" + jpeg_segment(0x51, size) + jpeg_segment(0x52, style) + b"\xff\xd9"


ONE_STRIP = (273, 4, 1, 8), (279, 4, 1, 4096)
PNG = encoded(picture(0), "PNG")
BOMBS = {
    "many scans": lambda: with_scans(20000),
    "fewer scans of a large image": lambda: with_scans(300, 4000),
    "scans behind a false segment": lambda: with_scans(2000, between=b"\xff\x02\x7f\x7f"),
    "scans after a set of tables": lambda: b"\xff\xd8\xff\xd9" + with_scans(2000),
    "segments": lambda: b"\xff\xd8" + jpeg_segment(0xFE, b"") * 2**20 + encoded(picture(0))[2:],
    "chunks": lambda: PNG[:33] + png_chunk(b"abCd", b"") * 2**20 + PNG[33:],
    "pages": lambda: tiff_of(*[np.zeros((1, 1, 1), np.uint8)] * (limits.MAX_BANDS + 1)),
    "bands": lambda: tiff_with(*ONE_STRIP, (277, 3, 1, 4000), width=2000, height=2000),
    "a tile larger than its image": lambda: tiff_with(
        (322, 4, 1, 40000), (323, 4, 1, 40000), (324, 4, 1, 8), (325, 4, 1, 10)
    ),
    "surplus strips": lambda: tiff_with(
        (273, 4, 50000, 8),
        (278, 4, 1, 500),
        (279, 4, 50000, 8),
        width=1000,
        height=1000,
        filler=struct.pack("<I", 8) * 200000,
    ),
    "tags that share a value": lambda: tiff_with(
        *ONE_STRIP, *((50000 + tag, 7, 1 << 20, 8) for tag in range(200)), filler=bytes(1 << 20)
    ),
    "tiny tiles": lambda: j2k_with(1000, tile=2),
    "tiny precincts": lambda: j2k_with(8000, precinct=0x11),
    "layers": lambda: j2k_with(8000, layers=65535),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_the_header_alone_shows_a_bomb(bomb):
    with pytest.raises(ImageError, match="over the limit"):
        headers.read(BOMBS[bomb]())


def test_every_path_that_decodes_reads_the_header(decoder, tmp_path):
    data = with_scans(limits.MAX_JPEG_SCANS + 1)
    whole(pictures := pictures_of([data]))
    assert "scans" in pictures.errors[0]
    for function in (
        codec.check,
        codec.decode,
        codec.decode_stored,
        decode_one,
        mx.image.imdecode,
        lambda data: mx.image.imdecode(data, 0),
        lambda data: mx.recordio.unpack_img(bytes(24) + data),
    ):
        with pytest.raises(ImageError, match="scans"):
            function(data)
    for channels in 1, 3, 4:
        path = write(tmp_path / "a.rec", [data])
        with pytest.raises(mx.MXNetError, match="scans"):
            mx.io.ImageRecordIter(path_imgrec=path, data_shape=(channels, 8, 8), batch_size=1).next()


def test_only_the_first_images_real_scans_count():
    markers = jpeg_segment(0xDA, b"\1") * 2000
    data = with_scans(limits.MAX_JPEG_SCANS, between=jpeg_segment(0xFE, markers[:50])) + markers
    assert not decode_one(data).any()
    assert headers.read(j2k_with(8000)).width == 8000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("after_the_pixels", [False, True])
def test_a_png_loads_whatever_its_metadata(decoder, after_the_pixels):
    large = zlib.compress(b'<a tiff:Orientation="3"/>' + b" " * (3 << 20))
    for chunks, wanted in [
        (png_chunk(b"zTXt", b"Comment\0\0" + large) * 30, picture(0)),
        (png_chunk(b"iCCP", b"ICC\0\0" + large), picture(0)),
        (png_chunk(b"acTL", bytes(8)), picture(0)),
        (png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + large), picture(0)[::-1, ::-1]),
    ]:
        at = -12 if after_the_pixels else 33
        data = PNG[:at] + chunks + PNG[at:]
        assert np.array_equal(whole(pictures_of([data]))[0], wanted)
        assert np.array_equal(mx.image.imdecode(data), picture(0))


@pytest.mark.filterwarnings("error")
def test_a_jpeg_loads_whatever_its_exif(decoder):
    plain, exif = encoded(picture(0)), turned(3)
    exif[0x011A], exif[0x0128] = 72, 2
    odd = exif.tobytes().replace(b"\x01\x1a\0\5", b"\x01\x1a\0\2")  # A resolution that is text.
    for segments in jpeg_segment(0xE1, odd), jpeg_segment(0xE1, exif.tobytes()) * 50000:
        assert np.array_equal(decode_one(plain[:2] + segments + plain[2:]), decoded(plain)[::-1, ::-1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "WEBP"])
def test_pillows_own_pixel_limit_does_not_apply(decoder, monkeypatch, format):
    data = encoded(picture(0), format)
    wanted = decoded(data)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert np.array_equal(whole(pictures_of([data]))[0], wanted)
    assert Image.MAX_IMAGE_PIXELS == 10
