"""Several views of each image, from one decoding."""

import numpy as np
import pytest
from PIL import ImageOps

from recordio import Dataset, EncodedImage, NoOpCollate, RecordIter, Writer
from recordio import transforms as T
from recordio.images import pictures
from tests.fields.support import painted, written
from tests.support import contents, encoded, picture
from tests.transforms.support import IMAGES, LEVELS, batch_of

NORMALIZE = T.Normalize(**LEVELS)
FIXED = [
    [T.Resize((20, 30), "bicubic"), NORMALIZE],
    [T.CenterCrop(12), T.Grayscale(), T.RandomInvert(1)],
    [T.Resize(16), T.CenterCrop(16), T.ToDtype("float16", scale=True)],
]
RANDOM = [T.RandomResizedCrop(16), T.RandomApply([T.ColorJitter(0.4)]), NORMALIZE, T.RandomErasing()]


@pytest.mark.parametrize("options", [{}, {"layout": "NHWC"}, {"channels": "BGR"}], ids=str)
def test_each_view_is_its_recipe_after_the_shared_steps(assorted_path, options):
    shared = [T.RandomCrop(32), T.RandomHorizontalFlip()]
    batch = batch_of(assorted_path, [*shared, T.Views(FIXED)], **options)
    assert batch.names == ("image[0]", "image[1]", "image[2]", "label")
    assert batch["label"].tolist() == list(range(8))
    for view, recipe in zip(batch.data, FIXED, strict=False):
        alone = batch_of(assorted_path, [*shared, *recipe], **options)["image"]
        np.testing.assert_array_equal(view, alone, strict=True)


def test_each_view_has_its_own_draws_unless_told_otherwise(assorted_path):
    first, second, third, _ = batch_of(assorted_path, T.Views([RANDOM] * 3)).data
    assert all((a != b).any(axis=(1, 2, 3)).all() for a, b in [(first, second), (second, third)])
    assert np.array_equal(second, batch_of(assorted_path, T.Views([RANDOM] * 2), threads=3).data[1])
    assert np.array_equal(*batch_of(assorted_path, T.Views([RANDOM] * 2, same_draws=True)).data[:2])


def test_steps_after_the_views_and_a_conversion_before_them_reach_each(assorted_path):
    crops = [[T.RandomCrop(9)], [T.RandomCrop(14)]]
    later = [T.RandomHorizontalFlip(), NORMALIZE, T.RandomErasing()]
    expected = contents(batch_of(assorted_path, T.Views([[*crop, *later] for crop in crops])))
    assert contents(batch_of(assorted_path, [T.ToTensor(), T.Views(crops), *later])) == expected


def test_mixing_after_the_views_mixes_them_all_alike(assorted_path):
    views = T.Views([[T.CenterCrop(20)], [T.CenterCrop(10)]])
    plain = batch_of(assorted_path, [views, NORMALIZE])
    *mixed, labels = batch_of(assorted_path, [views, NORMALIZE, T.MixUp(num_classes=8)]).data
    for view, before in zip(mixed, plain.data, strict=False):
        np.testing.assert_allclose(view, np.tensordot(labels, before, 1), atol=1e-5)


def test_the_kernels_and_pillow_give_the_same_views(tmp_path, monkeypatch):
    with Writer(tmp_path / "a.rec") as out:
        for number in range(6):
            out.write_image(encoded(picture(number, 70 + number, 50), "JPEG" if number else "PNG"), 0)
    steps = [T.RandomHorizontalFlip(), T.Views([RANDOM, T.RandomCrop(60, pad_if_needed=True)])]
    made = []
    for decoder in ("kernels", "pillow"):
        monkeypatch.setenv("RECORDIO_DECODER", decoder)
        made.append(contents(batch_of(tmp_path / "a.rec", steps, 6)))
    assert made[0] == made[1]


def test_each_image_is_decoded_once(assorted_path, monkeypatch):
    decoded, render = [], pictures.Pictures._render

    def counting(self, *arguments):
        decoded.append(len(self) * isinstance(self, pictures.EncodedPictures))
        return render(self, *arguments)

    monkeypatch.setattr(pictures.Pictures, "_render", counting)
    Dataset(assorted_path, T.Views([RANDOM] * 5)).__getitems__(range(8))
    assert sum(decoded) == 8


def test_a_view_that_sets_no_size_is_fitted_and_the_others_see_the_whole_image(assorted_path):
    whole, resized, _ = batch_of(assorted_path, T.Views([[], T.Resize((9, 9))])).data
    assert np.array_equal(whole, batch_of(assorted_path, None)["image"])
    assert np.array_equal(resized, batch_of(assorted_path, T.Resize((9, 9)))["image"])


def test_a_function_that_changes_its_image_spoils_no_other_view(assorted_path):
    def blank(image):
        image.paste(0, (0, 0, *image.size))
        return image.resize((5, 5))

    views = T.Views([blank, lambda image: image.resize((7, 7))])
    blanked, kept, _ = batch_of(assorted_path, [ImageOps.mirror, views], layout="NHWC").data
    assert not blanked.any()
    assert np.array_equal(kept, [ImageOps.mirror(image).resize((7, 7)) for image in IMAGES])


def test_unstacked_samples_hold_a_list_of_views(assorted_path):
    views = T.Views([[T.Resize(10)], FIXED[1]])
    samples = batch_of(assorted_path, views, 10, collate=NoOpCollate, pad_value=-1).data
    for (own, label), (expected, _), image in zip(
        samples, Dataset(assorted_path, views), IMAGES, strict=False
    ):
        assert type(own) is type(expected) is list and label >= 0
        for view, same, called in zip(own, expected, views(image), strict=True):
            assert np.array_equal(view, same) and np.array_equal(view, np.atleast_3d(called))
    assert [(view.any(), label) for own, label in samples[8:] for view in own] == [(False, -1)] * 4


@pytest.mark.parametrize("value", [(3, -1), {"image": 3, "label": -1}, (3, 3, 3, -1)], ids=str)
def test_a_pad_value_for_the_image_is_for_all_its_views(assorted_path, value):
    *views, labels = batch_of(assorted_path, T.Views(FIXED), 9, pad_value=value).data
    assert labels[8] == -1 and all((view[8] == 3).all() for view in views)


def test_filler_and_damage_reach_every_view(tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        for number in range(3):
            data = encoded(picture(number), "PNG")
            out.write_image(data[:200] if number == 1 else data, number)
    batch = batch_of(tmp_path / "a.rec", T.Views(FIXED), 4, pad_value=7, on_error="skip")
    assert batch["label"].tolist() == [0, 2, 7, 7]
    assert all((view[2:] == 7).all() and (view[:2] != 7).any() for view in batch.data[:3])
    assert [len(array) for array in batch.unpadded().data] == [2] * 4


@pytest.mark.parametrize("options", [{}, {"pad_value": 0, "layout": "NHWC"}], ids=str)
def test_a_server_gives_the_same_views(assorted_path, assorted_url, options):
    steps = [T.RandomHorizontalFlip(), T.Views([*FIXED, RANDOM, []]), T.CutMix(num_classes=8)]
    served = batch_of("assorted.rec", steps, 10, service=assorted_url, **options)
    assert contents(served) == contents(batch_of(assorted_path, steps, 10, **options))
    unstacked = {"transform": T.Views([T.Resize(9), RANDOM]), "collate": NoOpCollate}
    served, local = (
        batch_of("assorted.rec", service=assorted_url, **unstacked),
        batch_of(assorted_path, **unstacked),
    )
    for (ours, _), (expected, _) in zip(served.data, local.data, strict=True):
        assert all(map(np.array_equal, ours, expected))


def test_a_server_counts_every_view_against_its_limit(assorted_url):
    with pytest.raises(ValueError, match="a batch's size in bytes"):
        batch_of("assorted.rec", T.Views([T.CenterCrop(4000)] * 4), service=assorted_url)


def test_views_of_structured_samples_with_two_images(tmp_path):
    pytest.importorskip("torch")
    from recordio.torch import Loader

    deep = picture(0).astype(np.uint16) * 257
    sample = {"text": "a", "left": EncodedImage(picture(0)), "right": EncodedImage(deep)}
    path, views = written(tmp_path / "a.rec", [sample] * 2), T.Views([T.RandomCrop(9), T.RandomCrop(5)])
    assert batch_of(path, views, 2).names == ("left[0]", "left[1]", "right[0]", "right[1]", "text")
    batch = next(iter(Loader(path, 2, transform=[views, T.ToTensor()])))
    assert batch["text"] == ["a", "a"] and [view.shape[-1] for view in batch["left"]] == [9, 5]
    for left, right in zip(batch["left"], batch["right"], strict=True):
        np.testing.assert_allclose(left, right, atol=1e-6)


def test_pytorch_gets_a_list_of_views_and_the_labels(assorted_path):
    torch, v2 = pytest.importorskip("torch"), pytest.importorskip("torchvision.transforms.v2")
    from recordio.torch import Loader

    views = T.Views(
        [v2.Compose([v2.CenterCrop(side), v2.ToImage(), v2.ToDtype(torch.bfloat16)]) for side in (9, 5)]
    )
    ours, labels = next(iter(Loader(assorted_path, 8, transform=views)))
    theirs, same_labels = next(iter(torch.utils.data.DataLoader(Dataset(assorted_path, views), 8)))
    assert type(ours) is list and [view.shape for view in ours] == [(8, 3, 9, 9), (8, 3, 5, 5)]
    assert ours[0].dtype == torch.bfloat16 and all(map(torch.equal, ours, theirs))
    assert labels.tolist() == same_labels.tolist()


@pytest.mark.parametrize(
    "make",
    [lambda L: L.FiveCrop((20, 31)), lambda L: L.TenCrop(22), lambda L: L.TenCrop(21, vertical_flip=True)],
)
def test_five_and_ten_crops_are_torchvisions(assorted_path, make):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    expected = np.array([make(v2)(image) for image in IMAGES])
    for library in (T, v2):
        crops = batch_of(assorted_path, make(library), layout="NHWC").data[:-1]
        assert np.array_equal(np.stack(crops, axis=1), expected)
    stacked = batch_of(assorted_path, [make(T), T.Lambda(lambda crops: np.stack(crops))])["image"]
    assert np.array_equal(stacked, expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Views([T.Views([[]])]), "cannot have views"),
        (lambda: [T.Views([[]]), T.FiveCrop(3)], "cannot have views"),
        (lambda: T.RandomApply([T.FiveCrop(3)]), "choose inside each view"),
        (lambda: T.Views([T.MixUp(num_classes=8)]), "put it after the views"),
        (lambda: T.Views([T.OnSample(dict)]), "put it before the views"),
        (lambda: [T.RandomErasing(), T.Views([[]])], "cannot share"),
        (lambda: T.Views([[], T.Normalize([0] * 2, [1] * 2)]), "does not fit images of 3"),
        (lambda: T.FiveCrop(40), "larger than an image"),
        (lambda: T.Views([]), "list of recipes"),
    ],
)
def test_refusals(assorted_path, make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        batch_of(assorted_path, make())


def test_views_need_images_and_nothing_on_them(tmp_path):
    with pytest.raises(ValueError, match="have 'boxes' on theirs"):
        RecordIter(written(tmp_path / "a.rec", [painted(1)]), 1, transform=T.Views([[], []]))
    with pytest.raises(ValueError, match="have none"):
        RecordIter(written(tmp_path / "b.rec", [{"text": "a"}]), 1, transform=T.Views([[], []]))
