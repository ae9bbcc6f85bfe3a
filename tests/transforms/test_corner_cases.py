"""Typed recipes, functions within functions, and casts of masks."""

import numpy as np
import pytest

from recordio import EncodedImage, Mask, RecordIter, Writer
from recordio import transforms as T
from recordio.upkeep.recipe_text import parse_transform
from tests.support import picture


def test_a_typed_recipe_may_name_any_interpolation_mode():
    assert parse_transform("Resize(8, InterpolationMode.NEAREST_EXACT)") == [T.Resize(8, "nearest")]


def test_on_sample_within_a_function_is_seeded_by_the_sample(tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        for _ in range(4):
            out.write_sample({"x": 0.0})
    inner = T.OnSample(lambda sample, rng: {"x": rng.random()})
    outer = T.OnSample(lambda sample: inner(sample))
    first, again = (RecordIter(tmp_path / "a.rec", 4, transform=outer).next()["x"].tolist() for _ in range(2))
    assert first == again and len(set(first)) == 4


@pytest.mark.parametrize(("value", "dtype"), [(np.float32(2.5), "int64"), (np.int16(300), "uint8")])
def test_a_cast_of_masks_changes_no_value(tmp_path, value, dtype):
    with Writer(tmp_path / "a.rec") as out:
        for each in (value.dtype.type(2), value):
            out.write_sample({"image": EncodedImage(picture(0, 8, 6)), "depth": Mask(np.full((6, 8), each))})
    batches = RecordIter(tmp_path / "a.rec", 1, transform=T.MasksToDtype(dtype))
    whole = batches.next()["depth"]
    assert whole.dtype == dtype and (whole == 2).all()
    with pytest.raises(ValueError, match=f"would change the mask 'depth': its value {value} would become"):
        batches.next()
