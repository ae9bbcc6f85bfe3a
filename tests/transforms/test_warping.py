"""Warps and the detection transforms beside torchvision's, with the draws that ours made."""

import random

import numpy as np
import pytest
from PIL import Image

from recordio import Boxes, Dataset, EncodedImage, Keypoints, Mask, NoOpCollate, RecordIter
from recordio import transforms as T
from recordio.randomness import Draws
from recordio.transforms.canvas import Canvas
from tests.fields.support import painted, written
from tests.support import picture
from tests.transforms.support import IMAGES, batch_of, same_distribution

torch = pytest.importorskip("torch")
v2, tv = (pytest.importorskip(f"torchvision.{name}") for name in ("transforms.v2", "tv_tensors"))
every_filter = pytest.mark.parametrize("filter", ["nearest", "bilinear", "bicubic"])


def draws():
    return Draws(np.arange(len(IMAGES), dtype=np.uint64))


def applied(step):
    step.apply(canvas := Canvas(list(IMAGES)), draws())
    return canvas.items()


@every_filter
def test_affine_gives_torchvisions_pixels(filter):
    step = T.RandomAffine(180, (0.2, 0.3), (0.5, 2), (-20, 20, -10, 10), filter, (1, 2, 3))
    chosen = step.choose(Canvas(list(IMAGES)), draws()).T.tolist()
    for ours, image, (angle, right, down, scale, *shear) in zip(applied(step), IMAGES, chosen, strict=True):
        mode = v2.InterpolationMode(filter)
        assert np.array_equal(
            ours, v2.functional.affine(image, angle, [right, down], scale, shear, mode, [1, 2, 3])
        )


@every_filter
def test_perspective_gives_torchvisions_pixels(filter):
    step, own = T.RandomPerspective(0.6, 1, filter, 200), draws()
    own.chance(1)
    for ours, image, *corners in zip(
        applied(step), IMAGES, *step.choose(Canvas(list(IMAGES)), own), strict=True
    ):
        points = (each.tolist() for each in corners)
        theirs = v2.functional.perspective(image, *points, v2.InterpolationMode(filter), 200)
        # A point that falls exactly between two pixels may go either way.
        assert np.mean(np.abs(np.asarray(ours, int) - theirs) > (filter != "nearest")) < 0.002


def test_perspective_moves_coordinates_as_torchvision_does(tmp_path):
    corners = np.float32([[0, 0], [60, 0], [60, 43], [0, 43]])
    boxes = np.float32([[5, 6, 30, 40], [20, 1, 58, 12]])
    sample = {"image": EncodedImage(picture(0, 61, 44)), "boxes": Boxes(boxes), "corners": Keypoints(corners)}
    ours = batch_of(written(tmp_path / "a.rec", [sample]), T.RandomPerspective(p=1), 1)
    moved = ours["corners"][0]
    assert np.abs(moved - moved.round()).max() < 1e-3 < np.abs(moved - corners).max()
    given = tv.BoundingBoxes(boxes, format="XYXY", canvas_size=(44, 61))
    theirs = v2.functional.perspective(given, corners.tolist(), moved.round().tolist())
    np.testing.assert_allclose(ours["boxes"][0], theirs, atol=1e-3)


@pytest.mark.parametrize("side", [1, 2, 3])
def test_perspective_copes_with_corners_that_meet(side):
    for seed in range(20):
        warped = T.RandomPerspective(1, 1)(picture(seed, side, 4), np.random.default_rng(seed))
        assert np.shape(warped) == (4, side, 3)


@pytest.mark.parametrize(
    "step",
    [
        T.RandomAffine(30, (0.2, 0.2), (0.8, 1.2), 10),
        T.RandomPerspective(p=1, interpolation="nearest"),
        T.RandomZoomOut(p=1),
        T.ScaleJitter((50, 50), interpolation="nearest"),
        T.RandomShortestSize([20, 50], interpolation="nearest"),
        T.RandomCropOrPad(35, padding_mode="reflect"),
    ],
    ids=lambda step: type(step).__name__,
)
def test_deep_images_move_as_bytes_do(tmp_path, step):
    pixels = picture(0)
    five = np.dstack([pixels, pixels[:, :, :2]]).astype(np.float32)
    sample = {"bytes": pixels, "words": pixels[:, :, 0].astype(np.uint16) * 257, "floats": five}
    path = written(tmp_path / "a.rec", [{name: EncodedImage(each) for name, each in sample.items()}] * 4)
    for own in batch_of(path, step, 4, collate=NoOpCollate).data:
        assert np.array_equal(own["words"], own["bytes"][:, :, :1].astype(np.uint16) * 257)
        assert np.array_equal(own["floats"][:, :, :3], own["bytes"])


def test_a_mask_shows_its_own_fill(tmp_path):
    sample = {
        "image": EncodedImage(np.full((20, 30, 3), 9, np.uint8)),
        "mask": Mask(np.ones((20, 30), np.uint8)),
    }
    path = written(tmp_path / "a.rec", [sample])
    fills = {"fill": 50, "mask_fill": 255}
    for step in (
        T.RandomAffine((40, 40), **fills),
        T.RandomPerspective(1, 1, "nearest", **fills),
        T.RandomZoomOut(side_range=(2, 2), p=1, **fills),
    ):
        own = Dataset(path, step)[0]
        assert own["mask"].max() == 255 and np.array_equal(own["image"][:, :, 0] == 50, own["mask"] == 255)


@pytest.mark.parametrize(
    "options", [{}, {"min_scale": 0.5, "sampler_options": [0.2, 0.9], "trials": 3}], ids=str
)
def test_iou_crops_have_torchvisions_distribution(tmp_path, options):
    boxes, count = np.float32([[2, 3, 30, 28], [25, 10, 58, 40], [40, 2, 46, 8]]), 600
    down, across = np.mgrid[:44, :61].astype(np.uint8)
    ramp = np.dstack([across, down, down])
    path = written(tmp_path / "a.rec", [{"image": EncodedImage(ramp), "boxes": Boxes(boxes)}])

    def features(image, boxes):
        return [*np.shape(image), *np.asarray(image)[0, 0], *np.ravel(boxes.tolist())]

    random.seed(0), torch.manual_seed(0)
    samples = Dataset(path, T.RandomIoUCrop(**options)).__getitems__([0] * count)
    given = Image.fromarray(ramp), tv.BoundingBoxes(boxes, format="XYXY", canvas_size=(44, 61))
    theirs = [features(*v2.RandomIoUCrop(**options)(*given)) for _ in range(count)]
    ours = [features(**sample) for sample in samples]
    assert all(map(same_distribution, np.transpose(ours), np.transpose(theirs)))


def test_an_iou_crop_depends_on_its_own_sample_alone(tmp_path):
    path, step = (
        written(tmp_path / "a.rec", map(painted, range(10))),
        T.RandomIoUCrop(sampler_options=[0.1, 0.99]),
    )
    together = batch_of(path, step, 10, collate=NoOpCollate).data
    assert together[0]["image"].shape == Dataset(path)[0]["image"].shape  # It has no box.
    for sample, batch in zip(together, RecordIter(path, 1, transform=step, collate=NoOpCollate), strict=True):
        assert all(np.array_equal(sample[name], batch.data[0][name]) for name in sample)


def test_refusals(assorted_path, assorted_url):
    with pytest.raises(ValueError, match="needs one field of Boxes"):
        Dataset(assorted_path, T.RandomIoUCrop())
    huge = [T.RandomZoomOut(side_range=(200, 200), p=1), T.Resize((9, 9))]
    with pytest.raises(ValueError, match="enlarges an image"):
        batch_of("assorted.rec", huge, 64, service=assorted_url)
    for make in [
        lambda: T.RandomAffine(5, translate=(2, 0)),
        lambda: T.RandomAffine(5, shear=(1, 2, 3)),
        lambda: T.RandomPerspective(2),
        lambda: T.RandomZoomOut(side_range=(0.5, 2)),
        lambda: T.RandomIoUCrop(max_scale=2),
        lambda: T.RandomShortestSize([]),
        lambda: T.Resize(None),
    ]:
        with pytest.raises(ValueError):
            make()
