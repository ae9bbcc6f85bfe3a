import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from recordio.images import codec, png
from tests.images.support import (
    assert_renders_as_pillow,
    opened,
    pictures_of,
    png_chunk,
    random_geometry,
    whole,
)

pytestmark = pytest.mark.usefixtures("with_kernels")

CHANNELS = {0: 1, 4: 2, 2: 3, 6: 4}  # By colour type.


def made(rng, colour, spoil=lambda part, data: data):
    """Random lines under every filter, in two chunks. `spoil` may change a part before its checksum."""
    width, height = rng.randint(1, 40), rng.randint(1, 40)
    values = rng.choice([range(256), [0, 1, 255]])
    lines = [[rng.randrange(5), *rng.choices(values, k=width * CHANNELS[colour])] for _ in range(height)]
    stream = zlib.compress(spoil("lines", b"".join(map(bytes, lines))), rng.choice([0, 1, 9]))
    stream = spoil("stream", stream)
    cut = rng.randint(0, len(stream))
    header = spoil("header", struct.pack(">IIBBBBB", width, height, 8, colour, 0, 0, 0))
    profile = spoil("profile", b"ICC\0\0" + zlib.compress(bytes(100)))
    chunks = [(b"IHDR", header), (b"gAMA", b"\0\0\xb1\x8f"), (b"iCCP", profile), (b"tEXt", b"Title\0A")]
    chunks += [(b"IDAT", stream[:cut]), (b"IDAT", stream[cut:])]
    return spoil("file", png.START[:8] + b"".join(png_chunk(*parts) for parts in chunks) + png.END)


@pytest.mark.parametrize(("mode", "colours"), [("RGB", [0, 2, 4, 6]), ("L", [0, 4])])
def test_plain_pngs_have_pillows_pixels_without_pillow(mode, colours):
    rng = random.Random(0)
    files = [made(rng, colour) for colour in colours * 20]
    pictures, images = pictures_of(files, mode), [opened(file, mode) for file in files]
    assert all(map(np.array_equal, whole(pictures), map(np.atleast_3d, images)))
    assert pictures.left_to_pillow == []
    taken = pictures.take(np.arange(len(files))[::-3])
    assert_renders_as_pillow(taken, images[::-3], random_geometry(taken, 0))


def test_other_pngs_are_left_to_pillow():
    image, exif = opened(made(random.Random(1), 2)), Image.Exif()
    exif[0x0112] = 6
    files = []
    for mode, options in [
        ("P", {}),
        ("1", {}),
        ("RGB", {"exif": exif}),
        ("RGB", {"transparency": (0, 0, 0)}),
    ]:
        image.convert(mode).save(out := io.BytesIO(), "PNG", **options)
        files.append(out.getvalue())
    for mode, some in ("RGB", files), ("L", [codec.encode(image, "PNG")]):
        pictures = pictures_of(some, mode)
        assert all(map(np.array_equal, whole(pictures), [np.atleast_3d(opened(file, mode)) for file in some]))
        assert pictures.left_to_pillow == list(range(len(some)))


@pytest.mark.parametrize("damaged", ["lines", "stream", "header", "profile", "file"])
def test_damage_gets_pillows_verdict(damaged, seed=0):
    rng = random.Random(seed)

    def spoil(part, data):
        if part != damaged:
            return data
        at = rng.randrange(len(data) if rng.random() < 0.5 else min(len(data), 60))
        flipped = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        return rng.choice([flipped] * 5 + [data[:at], data + b"\0", data[:at] + data[at + 1 :]])

    files = [made(rng, rng.choice(list(CHANNELS)), spoil) for _ in range(200)]
    for file in files:
        pictures = pictures_of([file])
        if pictures.widths[0] * pictures.heights[0] > 10**5:
            continue
        (pixels,) = whole(pictures)
        try:
            assert np.array_equal(pixels, codec.decode(file)) and not pictures.errors
        except codec.ImageError as error:
            assert pictures.errors == {0: str(error)}
