"""Each operation against torchvision."""

import zlib

import numpy as np
import PIL
import pytest
from PIL import Image, ImageFilter

from recordio import transforms as T
from recordio.transforms import operating, operations, policies
from recordio.transforms.autoaugment_tables import LEARNED
from recordio.transforms.canvas import Canvas
from recordio.transforms.operations import Kind
from tests.support import picture


def test_alpha_is_left_alone():
    pixels = np.dstack([picture(0) // 2, picture(1)[..., 0]])
    for kind in list(Kind)[Kind.BRIGHTNESS : Kind.BLUR]:
        changed = np.asarray(operations.with_pillow(Image.fromarray(pixels), [(kind, 2)], (0,)))
        np.testing.assert_array_equal(changed[..., 3], pixels[..., 3])
        assert (changed[..., :3] != pixels[..., :3]).any()


@pytest.fixture(params=["pillow", "kernels"])
def decoder(request, monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", request.param)


def operated(image, plan, fill=(0,)):
    canvas = Canvas([image])
    operating.operate(canvas, [plan], fill)
    return np.asarray(canvas.items()[0]).reshape(np.shape(image))


@pytest.mark.parametrize("filter", operations.WARPING_FILTERS)
@pytest.mark.parametrize("name", ["AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix"])
@pytest.mark.parametrize(("mode", "width", "height"), [("RGB", 331, 9), ("L", 40, 40)])
def test_every_operation_at_every_level_is_torchvisions(decoder, name, filter, mode, width, height):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    how = {"interpolation": v2.InterpolationMode(filter), "fill": 77}
    ours, theirs = getattr(T, name)(**how), getattr(v2, name)(**how)
    image = Image.fromarray(picture(3, width, height)).convert(mode)
    for operation, (grade, signed) in theirs._AUGMENTATION_SPACE.items():
        magnitudes = grade(ours.num_magnitude_bins, height, width)
        for level, magnitude in enumerate([0.0] if magnitudes is None else magnitudes.tolist()):
            if operation == "Posterize" and magnitude == 0:
                continue  # Pillow refuses.
            for sign in (1, -1)[: 1 + signed]:
                expected = theirs._apply_image_or_video_transform(
                    image, operation, sign * magnitude, theirs.interpolation, theirs._fill
                )
                graded = ours._reach, ours.num_magnitude_bins, filter, operation, level, sign, (height, width)
                found = operated(image, [policies._operation(*graded)], ours.fill)
                assert np.array_equal(found, expected), (operation, level, sign)


def test_a_blur_with_no_kernel_size_is_pillows(decoder):
    image = Image.fromarray(picture(2))
    for sigma in (0.3, 1.7, 16, 40):
        assert T.GaussianBlur(None, sigma)(image) == image.filter(ImageFilter.GaussianBlur(sigma))


def test_photometric_distortion_has_torchvisions_outcomes(decoder):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    pytest.importorskip("torch").manual_seed(0)
    image, rng = Image.fromarray(picture(2, 16, 16)), np.random.default_rng(0)
    fixed = {
        "brightness": (0.75, 0.75),
        "contrast": (1.5, 1.5),
        "saturation": (2, 2),
        "hue": (0.25, 0.25),
        "p": 1,
    }
    ours, theirs = T.RandomPhotometricDistort(**fixed), v2.RandomPhotometricDistort(**fixed)
    outcomes = {ours(image, rng).tobytes() for _ in range(150)}
    assert len(outcomes) == 2 * 6 and outcomes == {theirs(image).tobytes() for _ in range(150)}


@pytest.mark.parametrize(
    ("step", "before_13_1", "since_13_1"),
    [
        (T.ColorJitter(0.4, 0.4, 0.4, 0.1), 273675005, 2346657228),
        (T.ColorJitter(contrast=0.5, hue=0.5), 350031470, 2582363522),
        (T.AutoAugment(), 1416727786, 2869074664),
        (T.RandAugment(3), 2053640247, 3196479703),
        (T.TrivialAugmentWide(), 713917211, 3680897393),
        (T.AugMix(), 1304437582, 2344277958),
        (T.RandomApply([T.RandomGrayscale(0.5), T.GaussianBlur(5)]), 1213353832, 1213353832),
    ],
)
def test_a_seed_gives_the_pixels_of_the_first_release(decoder, step, before_13_1, since_13_1):
    """The checksums are those of release 0.1, under Pillow before and after it changed its rounding."""
    checksum = since_13_1 if tuple(map(int, PIL.__version__.split(".")[:2])) >= (13, 1) else before_13_1
    pixels = (np.arange(24 * 32 * 3) ** 2 % 251).astype(np.uint8).reshape(24, 32, 3)
    results = [step(pixels, np.random.default_rng(seed)) for seed in range(20)]
    assert zlib.crc32(np.array(results).tobytes()) == checksum


def test_the_policies_choose_among_torchvisions_operations():
    v2 = pytest.importorskip("torchvision.transforms.v2")
    assert set(policies._USUAL) == set(v2.RandAugment._AUGMENTATION_SPACE)
    for policy in v2.AutoAugmentPolicy:
        pairs = [
            [(name, p, level or 0) for name, p, level in pair] for pair in v2.AutoAugment(policy)._policies
        ]
        assert LEARNED[T.AutoAugment(policy).policy] == pairs


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("name", "arguments", "tolerance"),
    [
        *[
            ("ColorJitter", {what: (at, at)}, 0)
            for what in ("brightness", "contrast", "saturation")
            for at in (0.25, 1.5)
        ],
        *[("ColorJitter", {"hue": (at, at)}, 0) for at in (-0.5, -0.125, 0.25)],
        ("Grayscale", {}, 0),
        ("Grayscale", {"num_output_channels": 3}, 0),
        *[(f"Random{name}", {"p": 1}, 0) for name in ("Grayscale", "Invert", "Autocontrast", "Equalize")],
        *[("RandomSolarize", {"threshold": at, "p": 1}, 0) for at in (0.5, 128, 191.5, 300)],
        *[("RandomPosterize", {"bits": bits, "p": 1}, 0) for bits in (1, 5, 8)],
        *[("RandomAdjustSharpness", {"sharpness_factor": at, "p": 1}, 0) for at in (0, 0.3, 2)],
        ("GaussianBlur", {"kernel_size": (3, 9), "sigma": 1.5}, 1),
        ("GaussianBlur", {"kernel_size": 23, "sigma": (0.5, 0.5)}, 1),
        ("RandomRotation", {"degrees": (33, 33), "fill": 9}, 0),
        ("RandomRotation", {"degrees": (-100, -100), "interpolation": 2, "expand": True}, 0),
        ("RandomRotation", {"degrees": (12, 12), "interpolation": 3, "center": (5, 7)}, 0),
    ],
)
def test_fixed_amounts_give_torchvisions_pixels(decoder, name, arguments, tolerance, mode):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    image = Image.fromarray(picture(5)).convert(mode)
    ours, theirs = getattr(T, name)(**arguments)(image), getattr(v2, name)(**arguments)(image)
    assert (ours.mode, ours.size) == (theirs.mode, theirs.size)
    differences = np.abs(np.asarray(ours, int) - np.asarray(theirs, int))
    assert differences.max() <= tolerance and differences.mean() < 0.002


@pytest.mark.parametrize(
    "make",
    [
        lambda T: T.RandAugment(3, 20),
        lambda T: T.TrivialAugmentWide(),
        lambda T: T.AutoAugment(),
        lambda T: T.AugMix(severity=8),
        lambda T: T.ColorJitter(0.4, 0.8, 0.4, 0.1),
        lambda T: T.RandomPhotometricDistort(),
        lambda T: T.RandomPhotometricDistort(contrast=(2, 4), saturation=(0, 0.2), p=0.8),
        lambda T: T.RandomChannelPermutation(),
        lambda T: T.RandomSolarize(100, 0.3),
        lambda T: T.Compose([T.PILToTensor(), T.RandomErasing(0.7)]),
    ],
)
def test_random_changes_are_as_strong_as_torchvisions(make):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    image, rng = Image.fromarray(picture(7, 24, 24)), np.random.default_rng(0)
    ours, theirs = make(T), make(v2)

    def strengths(results):
        arrays = np.array([np.asarray(result) for result in results], float)
        arrays = arrays.transpose(0, 2, 3, 1) if arrays.shape[1] == 3 else arrays
        return np.sort(np.abs(arrays - np.asarray(image)).mean(axis=(1, 2, 3)))

    first, second = (
        strengths(ours(image, rng) for _ in range(800)),
        strengths(theirs(image) for _ in range(800)),
    )
    both = np.concatenate([first, second])
    # Kolmogorov and Smirnov's distance, against its critical value for one chance in a thousand.
    assert np.abs(np.searchsorted(first, both) - np.searchsorted(second, both)).max() / 800 < 0.098
