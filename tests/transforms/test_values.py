"""Label smoothing, and conversions that NumPy or torchvision's defaults do not cover."""

import numpy as np
import pytest

from recordio import transforms as T
from tests.transforms.support import LEVELS, batch_of

CROP = T.CenterCrop(20)


@pytest.mark.parametrize(
    "mixing",
    [
        lambda **given: T.MixUp(**given),
        lambda **given: [T.CutMix(**given), T.MixUp(**given)],
        lambda **given: T.RandomChoice([T.MixUp(**given), T.CutMix(**given)]),
        lambda **given: T.RandomApply([T.MixUp(**given)], 0),
    ],
)
def test_labels_are_smoothed_once(assorted_path, mixing):
    images, labels = batch_of(assorted_path, [CROP, mixing(num_classes=10)]).data
    same, smooth = batch_of(assorted_path, [CROP, mixing(num_classes=10, label_smoothing=0.1)]).data
    assert np.array_equal(images, same) and smooth.dtype == np.float32
    np.testing.assert_allclose(smooth, 0.9 * labels + 0.01, atol=1e-6)


def test_mixers_to_choose_from_smooth_alike():
    with pytest.raises(ValueError, match="one label_smoothing"):
        T.RandomChoice([T.MixUp(label_smoothing=0.1), T.CutMix()])


def test_bfloat16_is_float32_rounded_once_and_later_steps_keep_it(assorted_path):
    torch = pytest.importorskip("torch")
    exact = batch_of(assorted_path, [CROP, T.Normalize(**LEVELS)])["image"]
    steps = [CROP, T.ToDtype(torch.bfloat16, scale=True), T.Normalize(**LEVELS)]
    narrow = batch_of(assorted_path, steps)["image"]
    assert np.array_equal(narrow.astype(np.float32), torch.from_numpy(exact).bfloat16().float())

    later = [T.RandomErasing(1, value="random"), T.MixUp(num_classes=8)]
    narrow = batch_of(assorted_path, [*steps, *later], 10, pad_value=-1)["image"]
    exact = batch_of(assorted_path, [CROP, steps[2], T.ToDtype("float32"), *later], 10, pad_value=-1)["image"]
    assert narrow.dtype.name == "bfloat16"
    np.testing.assert_allclose(narrow.astype(np.float32), exact, atol=0.04)
