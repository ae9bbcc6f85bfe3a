"""Annotations in the forms that users have them, and the usual mistakes with them."""

import numpy as np
import pytest
from PIL import Image

from recordio import Boxes, Dataset, EncodedImage, Mask
from recordio import transforms as T
from tests.fields.support import written
from tests.support import picture


def test_a_width_and_a_height_are_not_written_as_corners(path):
    image, box = EncodedImage(picture(0)), [[20, 10, 5, 15]]
    with pytest.raises(ValueError, match=r"'boxes'.*\[20.0, 10.0, 5.0, 15.0\].*format='xywh'"):
        written(path, [{"image": image, "boxes": Boxes(box)}])
    written(path, [{"image": image, "boxes": Boxes(box, "xywh")}])
    assert Dataset(path)[0]["boxes"].tolist() == box


def test_a_path_is_not_taken_for_a_mask():
    with pytest.raises(TypeError, match=r"Path\('a.png'\).read_bytes"):
        Mask("a.png")


def test_the_border_of_a_one_bit_mask_file_is_not_taken_for_a_class(tmp_path):
    for folder, image in ("images", Image.new("RGB", (2, 1))), ("masks", Image.fromarray(np.eye(1, 2) > 0)):
        (tmp_path / folder).mkdir()
        image.save(tmp_path / folder / "a.png")
    assert Dataset(tmp_path, T.Pad((1, 0), mask_fill=255))[0]["mask"].tolist() == [[255, 1, 0, 255]]
