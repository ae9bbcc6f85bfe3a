"""The augmentations, inside a loader."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

from recordio import Dataset, EncodedImage, Mask, NoOpCollate, RecordIter, Writer
from recordio import transforms as T
from recordio.fields.coordinates import BoxesField
from recordio.loading.options import Options
from recordio.loading.requests import options_from_data, options_to_data
from recordio.randomness import Dice, Draws
from recordio.transforms.canvas import Canvas
from recordio.transforms.distributions import dirichlet, noise
from tests.support import contents, encoded, numbered, picture

NORMALIZE = T.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4])
MIXERS = [T.MixUp(num_classes=21), T.CutMix(num_classes=21)]
TIMM_OPS = [("Rotate", 0.5, 9), ("SolarizeAdd", 1, 5), ("GaussianBlurRand", 0.8, 7)]
EACH = [
    T.ColorJitter(0.4, 0.4, 0.4, 0.1),
    T.RandomGrayscale(0.5),
    T.Grayscale(3),
    T.GaussianBlur(5),
    T.RandomRotation(30, "bilinear"),
    T.AutoAugment(T.AutoAugmentPolicy.SVHN),
    T.RandAugment(fill=(1, 2, 3)),
    T.TrivialAugmentWide(interpolation=T.InterpolationMode.BICUBIC),
    T.AugMix(),
    T.GaussianBlur(None),
    T.RandomPhotometricDistort(),
    T.RandomChannelPermutation(),
    T.RandomSolarize(128),
    T.RandomPosterize(3),
    T.RandomAdjustSharpness(2),
    T.RandomEqualize(),
    T.TimmRandAugment(TIMM_OPS, weights=[1, 2, 3], magnitude_std=float("inf")),
    T.TimmAutoAugment([TIMM_OPS[:1], TIMM_OPS[1:]], magnitude_std=0.5),
    T.TimmAugMix(TIMM_OPS),
    T.TimmAugMix(TIMM_OPS, blended=True),
    T.RandomErasing(value="random"),
    T.RandomApply([T.ColorJitter(0.5), T.GaussianBlur(3)]),
    T.RandomChoice([T.RandomRotation(20), [T.RandAugment(), T.RandomVerticalFlip()]], p=[1, 3]),
    T.RandomOrder([T.RandomRotation(20), T.ColorJitter(0.5), T.RandomCrop((24, 32), padding=2)]),
    T.RandomApply([T.RandomErasing(1)]),
]


def named(step):
    return type(step).__name__


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("augmentation") / "a.rec", 21, (32, 24))


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    """Image `n` is all `10 * n`, so that a pixel shows where it came from."""
    path = tmp_path_factory.mktemp("augmentation") / "flat.rec"
    with Writer(path) as out:
        for number in range(21):
            out.write_image(encoded(np.full((16, 20, 3), 10 * number, np.uint8), "PNG"), label=number)
    return path


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    path = tmp_path_factory.mktemp("augmentation") / "masked.rec"
    with Writer(path) as out:
        for number in range(6):
            pixels = picture(number)
            image, mask = EncodedImage(encoded(pixels, "PNG")), Mask(pixels[..., 0].astype(np.int16) + 1000)
            out.write_sample({"image": image, "mask": mask, "label": 0})
    return path


def images(path, transform, batch_size=21, **options):
    batches = RecordIter(path, batch_size, transform=transform, **options)
    return np.concatenate([batch.unpadded().data[0] for batch in batches])


@pytest.mark.parametrize("step", EACH, ids=named)
def test_a_samples_pixels_depend_only_on_seed_epoch_and_slot(photos, step, monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", "pillow")
    expected = images(photos, step, threads=1)
    assert (expected != images(photos, None)).any()
    assert isinstance(step, T.Grayscale) or (expected != images(photos, step, seed=1)).any()
    np.testing.assert_array_equal(images(photos, step, 4, threads=3), expected)
    monkeypatch.setenv("RECORDIO_DECODER", "kernels")
    np.testing.assert_array_equal(images(photos, step, 5, layout="NHWC").transpose(0, 3, 1, 2), expected)


@pytest.mark.parametrize("step", [*EACH, *MIXERS, T.RandomChoice(MIXERS)], ids=named)
def test_a_transform_is_made_again_from_its_fields(photos, step):
    sent = json.dumps(options_to_data(Options(batch_size=1, transform=step), {}), allow_nan=False)
    (served,) = options_from_data(json.loads(sent)).transform
    for again in (dataclasses.replace(step), pickle.loads(pickle.dumps(step)), served):
        assert again == step
        np.testing.assert_array_equal(images(photos, again), images(photos, step))


@pytest.mark.parametrize("channels", ["gray", "RGBA"])
def test_other_channels(photos, channels):
    steps = [
        T.RandAugment(6),
        T.ColorJitter(0.3, 0.3, 0.3, 0.3),
        T.AugMix(),
        T.GaussianBlur(3),
        T.RandomErasing(),
    ]
    assert images(photos, steps, channels=channels).shape == (21, 1 if channels == "gray" else 4, 24, 32)


@pytest.mark.parametrize("decoder", ["pillow", "kernels"])
def test_images_of_different_sizes(tmp_path, monkeypatch, decoder):
    with Writer(tmp_path / "a.rec") as out:
        for number in range(9):
            out.write_image(encoded(picture(number, 20 + number, 30 - number), "PNG"))
    steps = [T.RandAugment(), T.RandomApply([T.GaussianBlur(5)]), T.AugMix(), T.Resize((8, 8))]
    monkeypatch.setenv("RECORDIO_DECODER", "pillow")
    expected = images(tmp_path / "a.rec", steps, 1)
    monkeypatch.setenv("RECORDIO_DECODER", decoder)
    np.testing.assert_array_equal(images(tmp_path / "a.rec", steps), expected)


def test_grayscale_changes_the_channels_before_a_crop(photos):
    assert images(photos, [T.Grayscale(), T.CenterCrop(8), T.Normalize([0.5], [0.5])]).shape == (21, 1, 8, 8)
    with pytest.raises(ValueError, match="RandomGrayscale"):
        images(photos, T.RandomApply([T.Grayscale()]))


@pytest.mark.parametrize(("expand", "decoder"), [(False, "pillow"), (False, "kernels"), (True, "auto")])
def test_masks_follow_a_rotation(masked, expand, decoder, monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", decoder)
    turn = T.RandomRotation(170, expand=expand, mask_fill=1000)
    for sample in Dataset(masked, [T.RandomHorizontalFlip(), turn, T.RandomVerticalFlip()]):
        np.testing.assert_array_equal(sample["mask"] - 1000, sample["image"][..., 0])


@pytest.mark.parametrize(
    "how", [{}, {"expand": True}, {"center": (70, 30)}, {"center": (70, 30), "expand": True}]
)
def test_boxes_follow_a_rotation(how):
    pixels = np.zeros((90, 120, 1), np.uint8)
    pixels[35:50, 50:80] = 255
    canvas = Canvas(
        [pixels] * 20, {"boxes": BoxesField(dtype="float64").follow([np.array([[50.0, 35, 80, 50]])] * 20)}
    )
    T.RandomRotation(180, **how).apply(canvas, Draws(np.arange(20, dtype=np.uint64)))
    for image, (box,) in zip(canvas.items(), canvas.annotations["boxes"].column(), strict=True):
        ys, xs = np.nonzero(np.atleast_3d(image))[:2]
        np.testing.assert_allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1.3)


@pytest.mark.parametrize(
    "step", [T.RandAugment(), T.AutoAugment(), T.TrivialAugmentWide(), T.AugMix(), *MIXERS], ids=named
)
def test_what_would_misalign_a_mask_is_refused(masked, step):
    with pytest.raises(ValueError, match="masks or boxes"):
        images(masked, step)


def test_colour_changes_keep_the_masks_geometry(masked, monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", "kernels")
    steps = [T.RandomCrop(20), T.RandomHorizontalFlip(), T.ColorJitter((1, 1.0001)), T.RandomCrop(10)]
    batch = RecordIter(masked, 6, transform=steps).next()
    np.testing.assert_array_equal(batch["mask"] - 1000, batch["image"][:, 0])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_erasing_writes_one_rectangle_after_normalizing(photos, layout):
    before, after = (
        images(photos, [NORMALIZE, *more], layout=layout)
        for more in ([], [T.RandomErasing(1, scale=(0.1, 0.3), value=(7, 8, 9))])
    )
    if layout == "NCHW":
        before, after = before.transpose(0, 2, 3, 1), after.transpose(0, 2, 3, 1)
    for old, new in zip(before, after, strict=True):
        ys, xs = np.nonzero((old != new).any(axis=2))
        assert (new[ys.min() : ys.max() + 1, xs.min() : xs.max() + 1] == (7, 8, 9)).all()
        assert 0.08 < len(ys) / (24 * 32) < 0.34


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("convert", [[], [T.ToDtype("float32")]])
@pytest.mark.parametrize("mixer", [*MIXERS, T.RandomChoice(MIXERS), T.RandomApply(MIXERS[1:])], ids=named)
def test_labels_say_what_was_mixed_and_filler_never_is(flat, mixer, convert, layout):
    loader, mixed = RecordIter(flat, 8, transform=[*convert, mixer], shuffle=True, layout=layout), 0
    for batch in [batch for _ in range(4) for batch in loader]:
        pixels, labels = batch.data
        assert labels.shape == (8, 21) and labels.dtype == np.float32
        np.testing.assert_allclose(labels.sum(axis=1), 1, atol=1e-6)
        np.testing.assert_allclose(
            pixels.mean(axis=(1, 2, 3)), labels @ np.arange(21) * 10, atol=0.01 if convert else 0.51
        )
        own = batch.position[: batch.size]
        for row, (position, partner) in enumerate(zip(own, np.roll(own, 1), strict=True)):
            assert set(np.flatnonzero(labels[row])) <= {position, partner}
        assert (labels[batch.size :].max(axis=1) == 1).all()
        mixed += labels[0].max() < 1
    assert mixed >= 2


def test_mixing_large_images_uses_the_rows_as_they_were(tmp_path):
    path = numbered(tmp_path / "a.rec", 5, (160, 130), "JPEG")
    plain = images(path, NORMALIZE, 5)
    pixels, labels = RecordIter(path, 5, transform=[NORMALIZE, T.MixUp(num_classes=5)]).next().data
    np.testing.assert_allclose(pixels, np.tensordot(labels, plain, 1), atol=1e-5)


def test_a_choice_of_mixers_is_made_for_each_batch(flat):
    def kinds(**options):
        loader = RecordIter(flat, 7, transform=T.RandomChoice(MIXERS), **options)
        return [batch for _ in range(10) for batch in loader]

    batches = kinds(threads=1)
    uneven = [{bool(np.ptp(image)) for image in batch.data[0]} for batch in batches]
    assert {True} in uneven and {False} in uneven and {True, False} not in uneven
    assert list(map(contents, batches)) == list(map(contents, kinds(threads=3)))


def test_choices_follow_their_probabilities(flat):
    def shares(transform):
        loader = RecordIter(Dataset(flat).subset([0] * 600), 100, transform=transform)
        found, counts = np.unique([batch.data[0][:, 0, 0, 0] for batch in loader], return_counts=True)
        return dict(zip(found.tolist(), counts / 600, strict=True))

    def add(amount):
        return lambda image: np.asarray(image) + np.uint8(amount)

    assert shares(T.RandomApply([add(1), add(2)], 0.2)) == pytest.approx({0: 0.8, 3: 0.2}, abs=0.05)
    assert shares(T.RandomChoice([add(1), add(2), add(3)], [3, 0, 1])) == pytest.approx(
        {1: 0.75, 3: 0.25}, abs=0.05
    )
    order = T.RandomOrder([add(1), lambda image: np.asarray(image) * np.uint8(5)])
    assert shares(order) == pytest.approx({1: 0.5, 5: 0.5}, abs=0.06)
    on_floats = [T.ToTensor(), T.RandomApply([lambda values: values + 0.5], 0.3)]
    assert shares(on_floats) == pytest.approx({0: 0.7, 0.5: 0.3}, abs=0.05)


@pytest.mark.parametrize("alpha", [0.001, 0.2, 1, 8])
def test_beta_has_the_right_moments(alpha):
    dice = Dice(1)
    shares = np.array([dirichlet(dice, alpha, 2)[0] for _ in range(4000)])
    assert shares.mean() == pytest.approx(0.5, abs=0.025)
    assert shares.var() == pytest.approx(1 / (8 * alpha + 4), rel=0.06)


def test_dice_for_all_rows_are_each_rows_dice():
    draws, done = Draws(np.arange(50, dtype=np.uint64)), np.arange(150).reshape(3, 50) % 7 > 2
    together, limits = draws[:].row_dice(), [2**32 - 1, 14, 2]
    shares, picks = together.uniform(2), together.below(limits, done)
    for row, dice in enumerate(draws.dice()):
        assert shares[:, row].tolist() == [dice.uniform(), dice.uniform()]
        assert picks[done[:, row], row].tolist() == [
            dice.below(limits[at]) for at in np.flatnonzero(done[:, row])
        ]


def test_a_threshold_after_a_conversion_is_on_its_scale(photos):
    expected = images(photos, [T.RandomSolarize(128, 1), T.ToTensor()])
    for step in T.RandomSolarize(0.5, 1), T.RandomApply([[T.RandomSolarize(0.5, 1), T.RandomInvert(0)]], 1):
        np.testing.assert_array_equal(images(photos, [T.ToTensor(), step]), expected)
    unscaled = images(photos, [T.ToDtype("float32"), T.RandomSolarize(128, 1)])
    np.testing.assert_array_equal(unscaled, images(photos, T.RandomSolarize(128, 1)))
    with pytest.raises(ValueError, match="divide the threshold by 255"):
        images(photos, [T.ToTensor(), T.RandomSolarize(128)])


def test_noise_is_standard_normal():
    values = noise(Dice(0), (3, 201, 199), np.dtype(np.float32))
    assert (values.mean(), values.std(), (values**4).mean()) == pytest.approx((0, 1, 3), abs=0.05)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.ColorJitter(hue=0.6), "hue lies between"),
        (lambda: T.ColorJitter(-1), "at least 0"),
        (lambda: T.GaussianBlur(4), "odd"),
        (lambda: T.GaussianBlur(None, 1e9), "at most"),
        (lambda: T.RandomPosterize(9), "from 0 to 8"),
        (lambda: T.RandomSolarize(float("nan")), "from 0 up"),
        (lambda: T.RandomAdjustSharpness(-1), "from 0 up"),
        (lambda: T.RandomRotation(-5), "low <= high"),
        (lambda: T.RandomRotation(5, "lanczos"), "nearest, bilinear, bicubic, not"),
        (lambda: T.RandAugment(magnitude=31), "from 0 to 30"),
        (lambda: T.AutoAugment("mnist"), "imagenet"),
        (lambda: T.RandomErasing(value="noise"), "random"),
        (lambda: T.MixUp(alpha=0), "above 0"),
        (lambda: T.RandomChoice(MIXERS, [1]), "2 weights"),
        (lambda: T.RandomApply([]), "at least one"),
        (lambda: T.RandomApply([T.RandAugment(), T.RandomErasing()]), "one for each kind"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": T.MixUp()}, "needs num_classes"),
        ({"transform": T.CutMix(num_classes=20)}, "label 20.0 is not one of"),
        ({"transform": MIXERS[0], "collate": NoOpCollate}, "stacked batches"),
        ({"transform": T.RandomErasing(value=-1)}, "after Normalize"),
        ({"transform": T.RandomErasing(value=(1, 2))}, "3 channels"),
        ({"transform": T.RandomApply([NORMALIZE])}, "convert them all"),
        ({"transform": T.RandAugment(fill=(1, 2, 3)), "channels": "gray"}, "does not fit"),
    ],
)
def test_misuse_in_a_loader(photos, options, message):
    with pytest.raises(ValueError, match=message):
        RecordIter(photos, 21, **options).next()
