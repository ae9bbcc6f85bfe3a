"""Values that users give, which must be kept exactly or refused."""

import numpy as np
import pytest
from PIL import Image

from recordio import Dataset, EncodedImage, Reader, RecordIter, Writer
from recordio import transforms as T
from tests.support import foreign, numbered, picture


def stored(path, *samples):
    with Writer(path) as out:
        for sample in samples:
            out.write_sample(sample)
    return path


@pytest.mark.parametrize("image", [picture(0) / 255, picture(0).transpose(2, 0, 1), "cat.jpg", None])
def test_what_is_no_image_is_refused_with_what_is(tmp_path, image):
    with pytest.raises(TypeError, match="uint8 pixels of shape"), Writer(tmp_path / "a.rec") as out:
        out.write_image(image)


def test_no_labels_do_not_become_class_0(tmp_path):
    with pytest.raises(ValueError, match="no labels"), Writer(tmp_path / "a.rec") as out:
        out.write_image(picture(0), [])


def test_an_empty_first_list_does_not_make_tokens_floats(tmp_path):
    tokens = RecordIter(stored(tmp_path / "a.rec", {"t": []}, {"t": [1, 2]}), 2).next()["t"]
    assert tokens.dtype == np.int64 and tokens.tolist() == [[0, 0], [1, 2]]


@pytest.mark.parametrize("numbers", [[2**63 + 1, -1], [2**53 + 1, 0.5]])
def test_integers_in_a_list_are_never_rounded(tmp_path, numbers):
    with pytest.raises(ValueError, match=f"no dtype holds {numbers[0]}"):
        stored(tmp_path / "a.rec", {"x": numbers})


def test_an_attention_mask_may_stand_beside_an_image(tmp_path):
    path = stored(tmp_path / "a.rec", {"image": EncodedImage(picture(0)), "mask": [1, 1, 0]})
    assert RecordIter(path, 1, transform=T.RandomHorizontalFlip(1)).next()["mask"].tolist() == [[1, 1, 0]]


def test_a_decoded_mask_moves_with_its_image(tmp_path):
    pixels = picture(0)
    sample = {"image": Image.fromarray(pixels), "mask": pixels[..., 0]}
    samples = Dataset(foreign(tmp_path / "a.rec", [b"x"]), T.RandomHorizontalFlip(1), decode=lambda _: sample)
    assert np.array_equal(samples[0]["mask"], pixels[:, ::-1, 0])


def test_a_decoded_image_of_16_bits_is_scaled_not_clipped(tmp_path):
    image = Image.fromarray(np.full((4, 4), 0x8000, np.uint16))
    assert (Dataset(foreign(tmp_path / "a.rec", [b"x"]), decode=lambda _: image, depth=8)[0] == 0x80).all()
    assert (Dataset(tmp_path / "a.rec", decode=lambda _: image)[0] == 0x8000).all()


def test_a_decoded_mask_of_another_size_is_refused(tmp_path):
    sample = {"image": Image.fromarray(picture(0, 8, 6)), "mask": np.zeros((12, 16))}
    with pytest.raises(ValueError, match="its mask 'mask' is 16 x 12, but its image is 8 x 6"):
        Dataset(foreign(tmp_path / "a.rec", [b"x"]), T.CenterCrop(4), decode=lambda _: sample)[0]


def test_a_mask_that_comes_first_is_not_taken_for_the_image(tmp_path):
    pixels = picture(0)
    path = stored(tmp_path / "a.rec", {"mask": pixels[..., 0], "image": pixels})
    sample = Dataset(path, T.RandomHorizontalFlip(1))[0]
    assert np.array_equal(sample["image"], pixels[:, ::-1])
    assert np.array_equal(sample["mask"], pixels[:, ::-1, 0])


def test_a_source_that_is_no_path_is_named(tmp_path):
    path = numbered(tmp_path / "a.rec", 2)
    for source in (None, Reader(path), [Dataset(path)]):
        with pytest.raises(TypeError, match="expected a path"):
            RecordIter(source)
