"""What is written when an image is encoded anew."""

import re

import numpy as np
import pytest

from recordio.images import codec
from recordio.packing.conversion import AsMXNet, Reencoded
from tests.images.support import tiff_of
from tests.support import decoded, encoded, picture


def test_restart_markers_change_no_pixel_and_im2rec_writes_none():
    original = encoded(picture(0, 160, 96))  # 60 MCUs.
    (ours,), (mxnets,) = Reencoded()([original], 1), AsMXNet()([original], 1)
    assert [len(re.findall(b"\xff[\xd0-\xd7]", data)) for data in (ours, mxnets)] == [14, 0]
    assert np.array_equal(decoded(ours), decoded(mxnets))


@pytest.mark.parametrize(
    ("dtype", "bands"),
    [("uint16", 1), ("uint16", 3), ("int16", 1), ("float32", 1), ("uint8", 5), ("uint16", 13)],
)
def test_a_deep_image_keeps_its_values(dtype, bands):
    levels = (np.arange(bands) * 7 + (200 if dtype == "uint8" else 20_001.25)).astype(dtype)
    values = np.tile(levels, (20, 40, 1))
    values[:, :10] = values[:, 30:] = 0
    plain = encoded(picture(0))
    deep, usual = Reencoded(10, center_crop=True, deep="keep")([codec.encode(values, "PNG"), plain], 2)
    found = codec.decode_stored(deep)
    assert found.dtype == dtype and np.array_equal(found, np.tile(levels, (10, 10, 1)))
    assert [usual] == Reencoded(10, center_crop=True)([plain], 1)


def test_a_deep_image_becomes_a_jpeg_only_when_asked():
    data = codec.encode(np.full((8, 8, 1), 0x8000, np.uint16), "PNG")
    (refused,), (converted,) = Reencoded(deep="refuse")([data], 1), Reencoded(deep="convert")([data], 1)
    assert isinstance(refused, codec.ImageError) and "--encoding png" in str(refused)
    assert (decoded(converted) == 128).all()


def test_of_pages_that_cannot_be_bands_the_first_is_kept():
    data = tiff_of(np.full((8, 8, 1), 50, np.uint8), np.zeros((16, 16, 1), np.uint8))
    (packed,) = Reencoded(4, deep="keep")([data], 1)
    assert np.array_equal(decoded(packed), np.full((4, 4, 3), 50))
