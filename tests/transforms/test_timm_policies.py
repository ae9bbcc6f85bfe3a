"""Our forms of timm's policies, against timm itself."""

import dataclasses
import json
import random

import numpy as np
import pytest
from PIL import Image

from recordio import Mask, RecordIter, Writer
from recordio.randomness import Draws
from recordio.transforms import timm_policies
from recordio.transforms.canvas import Canvas
from recordio.transforms.timm_operations import OPERATIONS
from recordio.transforms.timm_policies import TimmAugMix, TimmAutoAugment, TimmRandAugment, from_timm
from tests.support import picture

timm = pytest.importorskip("timm.data.auto_augment")

HPARAMS = {"translate_const": 10, "img_mean": (124, 116, 104)}


@pytest.fixture(params=["pillow", "kernels"])
def decoder(request, monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", request.param)


def results(step, pixels, count):
    canvas = Canvas([pixels] * count)
    step.apply(canvas, Draws(np.arange(count, dtype=np.uint64)))
    return np.array([np.asarray(item).reshape(pixels.shape) for item in canvas.items()])


def policy(config):
    makers = {"rand": timm.rand_augment_transform, "augmix": timm.augment_and_mix_transform}
    return makers.get(config.split("-")[0], timm.auto_augment_transform)(config, dict(HPARAMS))


def test_we_have_all_of_timms_operations():
    assert set(OPERATIONS) == set(timm.NAME_TO_OP)


@pytest.mark.parametrize("name", sorted(set(OPERATIONS) - {"GaussianBlurRand"}))
@pytest.mark.parametrize("gray", [False, True])
def test_each_operation_has_timms_outcomes(decoder, name, gray):
    """With no noise, what is left to chance is the direction and the filter."""
    pixels = picture(3, 45, 31)[..., 0].copy() if gray else picture(3, 45, 31)
    random.seed(0)
    for magnitude, filters in (0, 2), (3.7, (2, 3)), (9, (0, 3)), (10, 3), (30, 2):
        hparams = HPARAMS | {"magnitude_max": 30, "interpolation": filters}
        op = timm.AugmentOp(name, 1, magnitude, hparams | ({"img_mean": (77,)} if gray else {}))
        theirs = {op(Image.fromarray(pixels)).tobytes() for _ in range(40)}
        assert {each.tobytes() for each in results(from_timm(op), pixels, 40)} == theirs


@pytest.mark.parametrize("blended", [False, True])
def test_augmix_mixes_as_timm_does(decoder, monkeypatch, blended):
    pixels, shares = picture(1), {3: [0.21, 0.33, 0.46], 2: [0.63, 0.37]}
    monkeypatch.setattr(timm_policies, "dirichlet", lambda dice, alpha, count: shares[count])
    monkeypatch.setattr(np.random, "dirichlet", lambda alphas: shares[3])
    monkeypatch.setattr(np.random, "beta", lambda *alphas: shares[2][0])
    theirs = timm.AugMixAugment([timm.AugmentOp("Solarize", 1, 4)], depth=2, blended=blended)
    np.testing.assert_array_equal(results(from_timm(theirs), pixels, 1)[0], theirs(Image.fromarray(pixels)))


def assert_alike(ours, theirs, count=1200):
    """In how far they move the pixels, and how bright they leave them."""
    random.seed(0)
    np.random.seed(0)
    pixels = picture(7, 24, 24)
    both = results(ours, pixels, count), np.array([theirs(Image.fromarray(pixels)) for _ in range(count)])
    for measure in (lambda changes: abs(changes), lambda changes: changes):
        first, second = (np.sort(measure(each - pixels.astype(int)).mean(axis=(1, 2, 3))) for each in both)
        points = np.concatenate([first, second])
        # Kolmogorov and Smirnov's distance, against its critical value for one chance in a thousand.
        distance = abs(np.searchsorted(first, points) - np.searchsorted(second, points)).max() / count
        assert distance < 1.95 * (2 / count) ** 0.5


@pytest.mark.parametrize(
    "config",
    [
        "rand-m9-mstd0.5-inc1",
        "rand-m15-n3-mstd101-mmax20-p0.8",
        "rand-m7-n4-mstd3-tweights",
        "rand-t3aw",
        "v0",
        "originalr-mstd0.5",
        "3a",
        "augmix-m5-w4-d2",
        "augmix-m9-a0.4-b1",
    ],
)
def test_a_policy_has_timms_distribution(config):
    theirs = policy(config)
    ours = from_timm(theirs)
    assert_alike(ours, theirs)
    as_data = json.loads(json.dumps(dataclasses.asdict(ours), allow_nan=False))
    assert type(ours)(**as_data) == ours


@pytest.mark.parametrize(
    ("name", "deviation"),
    [("Brightness", 2), ("Brightness", 9), ("Solarize", np.inf), ("GaussianBlurRand", 0)],
)
def test_magnitudes_stray_as_in_timm(name, deviation):
    op = timm.AugmentOp(name, 0.8, 7, {"magnitude_std": deviation})
    assert_alike(from_timm(op), op)


def test_a_fill_of_three_matters_to_gray_images_only_if_they_move(decoder):
    assert results(from_timm(policy("3a")), picture(0)[..., 0].copy(), 9).shape[0] == 9
    with pytest.raises(ValueError, match="does not fit"):
        results(from_timm(policy("v0")), picture(0)[..., 0].copy(), 50)


def test_weighted_operations_are_not_drawn_twice():
    step = TimmRandAugment(
        [(name, 1, 5) for name in ("Invert", "Color", "Equalize", "Rotate")], 2, [6, 3, 0, 1]
    )
    first, second = step.choose(Draws(np.arange(4000, dtype=np.uint64)).row_dice())
    assert (first != second).all()
    assert np.bincount(first) / 4000 == pytest.approx([0.6, 0.3, 0, 0.1], abs=0.02)
    assert np.bincount(second[first == 0]) / sum(first == 0) == pytest.approx([0, 0.75, 0, 0.25], abs=0.03)


def test_what_was_customised_is_not_translated(monkeypatch):
    class Mine(timm.RandAugment):
        pass

    ops = timm.rand_augment_ops()
    assert from_timm(timm.RandAugment(ops)) and from_timm(Mine(ops)) is None and from_timm(print) is None
    assert from_timm(timm.RandAugment([*ops, lambda image: image])) is None
    assert from_timm(timm.RandAugment([*ops, timm.AugmentOp("Rotate", hparams=HPARAMS)])) is None
    assert from_timm(timm.AugmentOp("Rotate", hparams={"img_mean": "red"})) is None
    ops[0].aug_fn = timm.invert
    assert from_timm(timm.RandAugment(ops)) is None
    monkeypatch.setitem(timm.NAME_TO_OP, "Invert", lambda image, **_: image)
    assert from_timm(timm.AugmentOp("Invert")) is None


def test_only_a_policy_that_moves_pixels_refuses_masks(tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        out.write_sample({"image": picture(0), "mask": Mask(picture(0)[..., 0].copy())})
    RecordIter(tmp_path / "a.rec", 1, transform=from_timm(policy("3a"))).next()
    with pytest.raises(ValueError, match="masks or boxes"):
        RecordIter(tmp_path / "a.rec", 1, transform=from_timm(policy("v0"))).next()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TimmRandAugment(["Rotate"]), "name, probability, magnitude"),
        (lambda: TimmRandAugment([("Cutout", 1, 1)]), "a name among"),
        (lambda: TimmRandAugment([("Rotate", 1, 1)], 2, [1]), "at least 2 of them"),
        (lambda: TimmAugMix([]), "at least one"),
        (lambda: TimmAugMix([("Rotate", 1, 1)], magnitude_std=-1), "from 0 up"),
        (lambda: TimmAugMix([("Rotate", 1, 1)], interpolation="lanczos"), "bicubic, not"),
        (lambda: TimmAutoAugment([[("Rotate", 1, 1)] * 17]), "up to 16"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
