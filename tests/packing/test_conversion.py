"""What is written when an image is encoded anew."""

import re

import numpy as np

from recordio.packing.conversion import AsMXNet, Reencoded
from tests.support import decoded, encoded, picture


def test_restart_markers_change_no_pixel_and_im2rec_writes_none():
    original = encoded(picture(0, 160, 96))  # 60 MCUs.
    (ours,), (mxnets,) = Reencoded()([original], 1), AsMXNet()([original], 1)
    assert [len(re.findall(b"\xff[\xd0-\xd7]", data)) for data in (ours, mxnets)] == [14, 0]
    assert np.array_equal(decoded(ours), decoded(mxnets))
