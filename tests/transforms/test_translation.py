"""Pasted recipes give what their libraries give: the pixels for fixed draws, and the same distributions."""

import pickle
import random
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image, ImageOps

from recordio import Dataset, NoOpCollate, RecordIter, Writer
from recordio import transforms as T
from recordio.transforms.pipeline import Pipeline
from tests.fields.support import painted, written
from tests.support import contents, encoded
from tests.transforms.support import IMAGES, LEVELS, batch_of, same_distribution

torch = pytest.importorskip("torch")
v1, v2, tv, models = (
    pytest.importorskip(f"torchvision.{name}")
    for name in ("transforms", "transforms.v2", "tv_tensors", "models")
)
timm, timms, erasing = (
    pytest.importorskip(f"timm.data{name}") for name in ("", ".transforms", ".random_erasing")
)

BICUBIC, BILINEAR = v1.InterpolationMode.BICUBIC, v1.InterpolationMode.BILINEAR
both_versions = pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])


def to_floats(library):
    return (
        v1.ToTensor() if library is v1 else v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    )


def assert_as_original(path, recipe, fused=True, atol=2e-6):
    assert Pipeline(recipe).has_functions != fused
    for (ours, _), image in zip(Dataset(path, recipe), IMAGES, strict=True):
        theirs = recipe(image.copy())
        if isinstance(theirs, torch.Tensor):
            assert isinstance(ours, torch.Tensor) and ours.dtype == theirs.dtype
            np.testing.assert_allclose(ours.double(), theirs.double(), atol=atol, strict=True)
        else:
            np.testing.assert_allclose(
                ours.astype(int), np.atleast_3d(theirs).astype(int), atol=atol, strict=True
            )


FIXED = {
    "resize": lambda L: L.Resize(30),
    "resize both": lambda L: L.Resize((20, 31), BICUBIC, antialias=False),
    "resize up to": lambda L: L.Resize(30, max_size=40),
    "centre": lambda L: L.CenterCrop((45, 20)),
    "resized crop": lambda L: L.RandomResizedCrop(24, (2, 3), (0.9, 1.1)),
    "pad": lambda L: L.Pad((1, 2, 3, 4), fill=(9, 8, 7)),
    "pad reflecting": lambda L: L.Pad(3, padding_mode="reflect"),
    "crop with padding": lambda L: L.Compose(
        [L.Resize((20, 20)), L.RandomCrop((26, 24), (1, 2, 3, 4), fill=5)]
    ),
    "flips": lambda L: L.Compose([L.RandomHorizontalFlip(1), L.RandomVerticalFlip(1)]),
    "rotation": lambda L: L.RandomRotation((30, 30), BILINEAR, expand=True, fill=77),
    "affine": lambda L: L.RandomAffine((20, 20), None, (0.75, 0.75), (8, 8, -4, -4), BILINEAR, 9, (7, 9)),
    "brightness": lambda L: L.ColorJitter(brightness=(1.5, 1.5)),
    "hue": lambda L: L.ColorJitter(hue=(0.25, 0.25)),
    "gray": lambda L: L.Grayscale(),
    "random gray": lambda L: L.RandomGrayscale(1),
    "solarize": lambda L: L.RandomSolarize(100, 1),
    "posterize": lambda L: L.RandomPosterize(3, 1),
    "autocontrast": lambda L: L.RandomAutocontrast(1),
    "equalize": lambda L: L.RandomEqualize(1),
    "invert": lambda L: L.RandomInvert(1),
    "sharpness": lambda L: L.RandomAdjustSharpness(2, 1),
    "apply": lambda L: L.RandomApply(torch.nn.ModuleList([L.CenterCrop(20), L.Pad(2)]), 1),
    "choice": lambda L: L.RandomChoice(
        [torch.nn.Identity(), torch.nn.Sequential(L.Pad(2), L.Resize(9))], [0, 1]
    ),
    "order": lambda L: L.RandomOrder([L.RandomInvert(1), L.RandomHorizontalFlip(1)]),
    "bytes": lambda L: L.Compose([L.PILToTensor(), L.CenterCrop(20)]),
    "back to Pillow": lambda L: L.Compose([L.PILToTensor(), L.ToPILImage(), L.Resize(20)]),
    "normalize": lambda L: L.Compose([to_floats(L), L.Normalize(**LEVELS), L.RandomHorizontalFlip(1)]),
    "twice": lambda L: L.Compose([to_floats(L), L.Normalize(**LEVELS), L.Normalize([-2] * 3, [4] * 3)]),
    "threshold of floats": lambda L: L.Compose([to_floats(L), L.RandomSolarize(0.4, 1)]),
    "doubles": lambda L: L.Compose([L.PILToTensor(), L.ConvertImageDtype(torch.float64)]),
}


@both_versions
@pytest.mark.filterwarnings("ignore:Anti-alias")
@pytest.mark.parametrize("name", FIXED)
def test_fixed_draws_give_torchvisions_pixels(assorted_path, library, name):
    assert_as_original(assorted_path, FIXED[name](library))


OTHERS = {
    "longer side": v2.Resize(None, max_size=32),
    "scale jitter": v2.ScaleJitter((40, 30), (1.5, 1.5)),
    "shortest size": v2.RandomShortestSize(30, 50),
    "random resize": v2.RandomResize(25, 26),
    "rgb": v2.Compose([v2.Grayscale(), v2.RGB()]),
    "unscaled": v2.Compose(
        [v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([123, 116, 103], [58] * 3)]
    ),
    "unscaled by a half": v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([0.5], [256])]),
    "still bytes": v2.Compose([v2.ToImage(), v2.ToDtype(torch.uint8, scale=True), v2.ToPureTensor()]),
    "weights": models.ResNet50_Weights.IMAGENET1K_V2.transforms(crop_size=24, resize_size=28),
    "segmentation weights": models.segmentation.FCN_ResNet50_Weights.DEFAULT.transforms(resize_size=30),
    "detection weights": models.detection.SSD300_VGG16_Weights.DEFAULT.transforms(),
    "timm": timm.create_transform(24, interpolation="bicubic"),
    "timm oblong": timm.create_transform((3, 20, 30)),
    "timm squash": timm.create_transform(24, crop_mode="squash", crop_border_pixels=3),
    "timm border": timm.create_transform(24, crop_mode="border", crop_pct=1),
    "timm bytes": timm.create_transform(24, normalize=False),
    "timm no_aug": timm.create_transform(24, is_training=True, no_aug=True),
    "timm fallback crop": timms.RandomResizedCropAndInterpolation(24, (2, 3), interpolation="bicubic"),
    "timm reflecting": timms.CenterCropOrPad((45, 52), padding_mode="reflect"),
    "timm straying": timms.ResizeKeepRatio(30, 0.5, "lanczos", 1, (0.8, 0.8), True, 1, (1.2, 1.2)),
    "timm unscaled": timms.ToTensor(),
}


@pytest.mark.parametrize("name", OTHERS)
def test_presets_and_other_steps_give_their_pixels(assorted_path, name):
    assert_as_original(assorted_path, OTHERS[name])


@both_versions
def test_blur_and_bfloat16_are_within_their_rounding(assorted_path, library):
    assert_as_original(assorted_path, library.GaussianBlur((5, 3), 1.5), atol=1)
    narrow = library.Compose([library.PILToTensor(), library.ConvertImageDtype(torch.bfloat16)])
    assert_as_original(assorted_path, narrow, atol=2**-8)


class Doubling(torch.nn.Module):
    def forward(self, image):
        assert isinstance(image, torch.Tensor) and len(image) == 3
        return image * 2


class Mirroring(v1.CenterCrop):
    def forward(self, image):
        return ImageOps.mirror(super().forward(image))


def patched():
    crop = v2.CenterCrop(20)
    crop.register_forward_hook(lambda module, given, image: ImageOps.flip(image))
    return crop


UNTRANSLATED = {
    "subclass": lambda L: [Mirroring(20), L.RandomVerticalFlip(1), to_floats(L), L.Normalize(**LEVELS)],
    "hook": lambda L: [patched()],
    "no antialias": lambda L: [to_floats(L), L.Resize((20, 20), antialias=False), L.Normalize(**LEVELS)],
    "no antialias on bytes": lambda L: [L.PILToTensor(), L.Resize(20, antialias=False), L.CenterCrop(9)],
    "after floats": lambda L: [
        L.CenterCrop(30),
        to_floats(L),
        Doubling(),
        L.Resize(20),
        L.Normalize(**LEVELS),
    ],
    "after bytes": lambda L: [
        L.PILToTensor(),
        Doubling(),
        L.RandomInvert(1),
        L.ConvertImageDtype(torch.float32),
    ],
    "after normalize": lambda L: [to_floats(L), L.Normalize(**LEVELS), L.Lambda(lambda x: x.flatten())],
    "large levels": lambda L: [to_floats(L), L.Normalize([100] * 3, [50] * 3)],
    "border of zeros": lambda L: [to_floats(L), L.Normalize(**LEVELS), L.CenterCrop(55), L.Pad(2)],
    "fill of floats": lambda L: [to_floats(L), L.Pad(2, fill=1)],
    "negative padding": lambda L: [L.Pad(-2), L.Resize(20)],
    "makes a tensor": lambda L: [v1.functional.to_tensor, L.RandomHorizontalFlip(1), L.Normalize(**LEVELS)],
    "makes an array": lambda L: [np.array, lambda array: array[2:], to_floats(L)],
    "another mode": lambda L: [lambda image: image.convert("HSV"), L.CenterCrop(20), to_floats(L)],
    "back to Pillow": lambda L: [to_floats(L), L.ToPILImage(), L.Resize(20), to_floats(L)],
    "back to bytes": lambda L: [to_floats(L), L.ConvertImageDtype(torch.uint8)],
    "in a chooser": lambda L: [L.RandomApply([ImageOps.flip, L.CenterCrop(20)], 1), to_floats(L)],
    "converts in a chooser": lambda L: [L.RandomApply([to_floats(L)], 1), Doubling()],
    "stacked crops": lambda L: [
        L.TenCrop(20),
        lambda crops: torch.stack([to_floats(L)(crop) for crop in crops]),
        L.Normalize(**LEVELS),
    ],
}


@both_versions
@pytest.mark.parametrize("name", UNTRANSLATED)
def test_what_stays_a_function_is_given_what_it_expects(assorted_path, library, name):
    assert_as_original(assorted_path, library.Compose(UNTRANSLATED[name](library)), fused=False, atol=2e-5)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("first", [v1.ToTensor(), T.ToTensor()], ids=["theirs", "ours"])
def test_a_function_of_tensors_may_set_a_batchs_size(assorted_path, first, layout):
    steps = [v1.Resize((20, 24), antialias=False), v1.Normalize(**LEVELS)]
    images = batch_of(assorted_path, [first, *steps], layout=layout)["image"]
    expected = np.stack([v1.Compose([v1.ToTensor(), *steps])(image) for image in IMAGES])
    np.testing.assert_allclose(
        images if layout == "NCHW" else images.transpose(0, 3, 1, 2), expected, atol=2e-6
    )


def test_a_function_in_a_list_gets_the_tensor_of_a_pasted_conversion(assorted_path):
    image, _ = Dataset(assorted_path, [v1.ToTensor(), lambda tensor: tensor.flip(0)])[0]
    assert torch.equal(image, v1.ToTensor()(IMAGES[0]).flip(0))


def test_lambda_keeps_a_recipe_untranslated():
    assert Pipeline(T.Lambda(v1.Resize(9))).function_seconds.keys() == {"Resize"}


def test_steps_round_a_function_are_still_seeded(assorted_path):
    recipe = v2.Compose(
        [
            v2.RandomResizedCrop(30),
            v2.RandomApply([ImageOps.flip]),
            v2.ColorJitter(0.4),
            v2.ToImage(),
            Doubling(),
            v2.RandomCrop(24),
            v2.ToDtype(torch.float32, scale=True),
            v2.RandomErasing(),
            Doubling(),
            v2.RandomHorizontalFlip(),
        ]
    )
    once, again, other = (batch_of(assorted_path, recipe, seed=seed)["image"] for seed in (0, 0, 1))
    assert np.array_equal(once, again) and not np.array_equal(once, other)


def test_stats_name_the_function_that_is_the_limit(assorted_path):
    class Dawdling(v2.Identity):
        def forward(self, image):
            time.sleep(0.05)
            return image

    with RecordIter(
        assorted_path, 4, transform=v2.Compose([v2.CenterCrop(9), Dawdling(), v2.Pad(1)])
    ) as batches:
        list(batches)
        assert batches.stats.limit == "Dawdling" and str(batches.stats).endswith("The limit is Dawdling.")


def test_what_cannot_work_is_refused(assorted_path, assorted_url, tmp_path):
    with pytest.raises(TypeError, match=r"Mirroring.*service="):
        batch_of("assorted.rec", v1.Compose([Mirroring(9), v1.ToTensor()]), service=assorted_url)
    with pytest.raises(ValueError, match="labels_getter"):
        Pipeline(v2.MixUp(labels_getter=lambda batch: batch[1]))
    with pytest.raises(ValueError, match="mixes whole batches"):
        Pipeline([v2.MixUp(num_classes=8), Doubling()])
    with pytest.raises(ValueError, match=r"ElasticTransform.*left behind"):
        Dataset(written(tmp_path / "painted.rec", [painted(1)]), v2.ElasticTransform())
    with Writer(tmp_path / "deep.rec") as out:
        out.write_image(encoded(np.full((9, 9), 999, np.uint16), "PNG"), 0)
    with pytest.raises(ValueError, match="ElasticTransform takes a Pillow image or a tensor"):
        Dataset(tmp_path / "deep.rec", v2.ElasticTransform())


def training(L):
    colour = L.RandomChoice([L.RandAugment(), L.TrivialAugmentWide(), L.AutoAugment(), L.AugMix()])
    warps = L.RandomOrder([L.RandomAffine(10, (0.1, 0.1)), L.RandomPerspective()])
    steps = [L.RandomResizedCrop(24), L.RandomHorizontalFlip(), colour, warps, L.PILToTensor()]
    return L.Compose(
        [*steps, L.ConvertImageDtype(torch.float32), L.Normalize(**LEVELS), L.RandomErasing(value="random")]
    )


@both_versions
def test_a_pasted_recipe_is_the_same_recipe_in_ours(assorted_path, library):
    assert contents(batch_of(assorted_path, training(library))) == contents(
        batch_of(assorted_path, training(T))
    )


def test_pasted_mixing_is_ours(assorted_path):
    def mixing(L, chooser):
        return [T.CenterCrop(20), chooser.RandomChoice([L.MixUp(num_classes=8), L.CutMix(num_classes=8)])]

    ours = contents(batch_of(assorted_path, mixing(T, T)))
    assert (
        ours
        == contents(batch_of(assorted_path, mixing(v2, v2)))
        == contents(batch_of(assorted_path, mixing(v2, T)))
    )


SERVED = [
    training(v2),
    timm.create_transform(24, True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.5, re_mode="pixel"),
    timm.create_transform(
        24, True, interpolation="random", gaussian_blur_prob=0.5, re_prob=1, re_mode="rand"
    ),
    timm.create_transform(24, True, train_crop_mode="rkrr", color_jitter_prob=0.5, re_prob=1, re_count=3),
    timm.create_transform(24, True, train_crop_mode="rkrc", auto_augment="augmix-m3-w2"),
    v2.Compose([v2.RandomZoomOut(), v2.ScaleJitter((40, 40)), v2.RandomCrop(24, pad_if_needed=True)]),
    v2.Compose([v2.RandomShortestSize([30, 40]), v2.FiveCrop(24), v2.ToImage(), v2.ToDtype(torch.bfloat16)]),
    OTHERS["timm squash"],
    OTHERS["weights"],
]


@pytest.mark.parametrize("recipe", SERVED)
def test_translated_recipes_are_seeded_picklable_and_served(assorted_path, assorted_url, recipe):
    with RecordIter(assorted_path, 8, transform=recipe, threads=1) as batches:
        copied = pickle.loads(pickle.dumps(batches))
        expected = contents(batches.next())
    with copied:
        assert contents(copied.next()) == expected
    assert contents(batch_of("assorted.rec", recipe, service=assorted_url)) == expected


def test_unstacked_samples_of_a_pasted_recipe_are_tensors_and_so_is_filler(assorted_path):
    batch = batch_of(assorted_path, OTHERS["weights"], 10, collate=NoOpCollate, pad_value=0)
    assert torch.stack([image for image, _ in batch.data]).shape == (10, 3, 24, 24)


def extent(flags):
    rows, columns = np.nonzero(flags)
    return [len(rows), *([rows.min(), rows.max(), columns.min(), columns.max()] if len(rows) else [0] * 4)]


def features(image):
    """Numbers that tell how a ramp was changed: its size, where it is blank, and a few of its values."""
    pixels = image.numpy().transpose(1, 2, 0) if isinstance(image, torch.Tensor) else np.asarray(image)
    spots = [pixels[len(pixels) * at // 7, pixels.shape[1] * at // 7] for at in (1, 3, 6)]
    blank = (pixels == 0).all(axis=2)
    levels = np.round([*np.ravel(spots), pixels.mean(), pixels.std()], 4)
    return [*pixels.shape[:2], *extent(blank), *extent(~blank), *levels]


RANDOM = {
    "resized crop": v1.RandomResizedCrop(12),
    "crop": v2.RandomCrop((36, 20), (1, 2, 3, 4), pad_if_needed=True),
    "affine v1": v1.RandomAffine(30, (0.3, 0.1), (0.5, 1.2), 20),
    "affine v2": v2.RandomAffine((0, 20), shear=(0, 5, 10, 30), center=(3, 4)),
    "perspective v1": v1.RandomPerspective(0.8, 0.7),
    "perspective v2": v2.RandomPerspective(0.3),
    "zoom out": v2.RandomZoomOut(side_range=(1.2, 3), p=0.7),
    "scale jitter": v2.ScaleJitter((20, 50), (0.3, 2)),
    "shortest size": v2.RandomShortestSize([10, 20, 30], 35),
    "random resize": v2.RandomResize(10, 14),
    "choice": v2.RandomChoice([v2.RandomInvert(0.7), v2.CenterCrop(9), v2.Identity()], [3, 1, 2]),
    "photometric": v2.RandomPhotometricDistort(),
    "erasing": v2.Compose([to_floats(v2), v2.RandomErasing(0.7, (0.1, 0.5), (0.5, 4))]),
    "timm crop": timms.RandomResizedCropAndInterpolation(12, (0.5, 1.5), interpolation="random"),
    "timm filter": timms.RandomResizedCropAndInterpolation(9, (2, 2), interpolation="random"),
    "timm ratio": timms.ResizeKeepRatio(20, 0, "random", 0.6, (0.5, 1), True, 0.4, (0.5, 3)),
    "timm crop or pad": timms.RandomCropOrPad((38, 25)),
    **{
        f"timm erasing {mode}": v1.Compose(
            [v1.ToTensor(), erasing.RandomErasing(0.8, mode=mode, max_count=3, device="cpu")]
        )
        for mode in ("const", "rand", "pixel")
    },
}


@pytest.mark.parametrize("name", RANDOM)
def test_random_draws_have_the_originals_distributions(tmp_path, name):
    down, across = np.mgrid[:30, :40]
    ramp = np.dstack([10 + 6 * across, 10 + 8 * down, 40 + 200 * ((down // 3 + across // 3) % 2)]).astype(
        np.uint8
    )
    with Writer(tmp_path / "ramp.rec") as out:
        out.write_image(encoded(ramp, "PNG"), 0)
    recipe, count = RANDOM[name], 800
    assert not Pipeline(recipe).has_functions
    random.seed(0), torch.manual_seed(0)
    ours = [features(image) for image, _ in Dataset(tmp_path / "ramp.rec", recipe).__getitems__([0] * count)]
    theirs = [features(recipe(Image.fromarray(ramp))) for _ in range(count)]
    assert len(set(map(tuple, ours))) > 1
    for number, pair in enumerate(zip(np.transpose(ours), np.transpose(theirs), strict=True)):
        assert same_distribution(*pair), number


def test_a_pasted_recipe_moves_masks_and_boxes_as_torchvision_does(tmp_path):
    sample = painted(4, 64, 56)
    recipe = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomHorizontalFlip(1),
            v2.Pad((2, 4, 6, 8), fill={tv.Image: (1, 2, 3), tv.Mask: 255, "others": 0}),
            v2.Pad((0, 0, 60, 0)),
            v2.CenterCrop((68, 40)),
            v2.ClampBoundingBoxes(),
            v2.ToDtype({tv.Image: torch.float32, tv.Mask: torch.int64, "others": None}, scale=True),
            v2.Normalize(**LEVELS),
            v2.ConvertBoundingBoxFormat("CXCYWH"),
            v2.SanitizeBoundingBoxes(),
        ]
    )
    path = written(
        tmp_path / "a.rec", [{name: sample[name] for name in ("image", "boxes", "mask", "labels")}]
    )
    stored, ours = Dataset(path)[0], Dataset(path, recipe)[0]
    theirs = recipe(
        {
            "image": Image.fromarray(stored["image"]),
            "boxes": tv.BoundingBoxes(stored["boxes"], format="XYXY", canvas_size=(56, 64)),
            "mask": tv.Mask(stored["mask"]),
            "labels": torch.tensor(stored["labels"]),
        }
    )
    assert 0 < len(ours["labels"]) < 4
    for name, value in theirs.items():
        np.testing.assert_allclose(np.asarray(ours[name]), value.numpy(), atol=2e-6, strict=True)


def test_neither_library_is_imported_for_our_own_recipes(assorted_path):
    script = (
        "import sys, recordio; from recordio import transforms as T; "
        "recordio.RecordIter(sys.argv[1], 2, transform=[lambda x: x, T.CenterCrop(9)]).next(); "
        "sys.exit(bool({'torch', 'torchvision', 'timm'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script, assorted_path], check=True)
