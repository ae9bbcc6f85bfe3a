"""Annotations stay on their objects, and their coordinates are torchvision's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordio import Boxes, Dataset, EncodedImage, Keypoints, NoOpCollate
from recordio import transforms as T
from recordio.fields.coordinates import BOX_FORMATS
from recordio.fields.corners import from_corners
from tests.fields.support import STEP, first_batch, painted, written
from tests.support import picture

COUNT = 10
NEAREST = {"interpolation": "nearest"}
# Each keeps the objects' shapes, and enlarges at least twice: a pixel that it makes is half of one given.
ENLARGING = [
    T.Resize((200, 190), **NEAREST),
    T.Resize(185, **NEAREST),
    T.RandomResizedCrop((180, 210), (0.3, 1), **NEAREST),
    T.Resize(None, max_size=520, **NEAREST),
    T.ScaleJitter((260, 260), (2, 2.2), **NEAREST),
    T.RandomShortestSize([290, 300], **NEAREST),
]
EXACT = [
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
    T.RandomCrop(44, pad_if_needed=True),
    T.RandomCrop((150, 120), padding=9, pad_if_needed=True),
    T.CenterCrop((101, 160)),
    T.Pad((3, 5, 0, 8)),
    T.RandomRotation((90, 90), expand=True),
    T.RandomRotation((180, 180)),
    T.SanitizeBoundingBoxes(),
    T.RandomAffine(0, (0.2, 0.3)),
    T.RandomZoomOut(side_range=(1, 1.2)),
    T.Compose([T.RandomIoUCrop(0.6), T.SanitizeBoundingBoxes()]),
]
COPYING = [T.Pad((7, 2), padding_mode=mode) for mode in ("edge", "reflect", "symmetric")]
TURNING = [
    T.RandomRotation(180),
    T.RandomRotation(40, expand=True),
    T.RandomRotation(30, center=(70, 90)),
    T.RandomAffine(40, (0.1, 0.2), (0.6, 1), (-15, 15, -10, 10)),
    T.RandomPerspective(0.4, 0.8, **NEAREST),
]
FUNCTIONS = [T.OnSample(dict), T.OnImage(lambda image: image.copy())]


def chosen(steps):
    some = st.lists(st.sampled_from(steps), min_size=1, max_size=2)
    choosers = st.sampled_from([T.RandomApply, T.RandomChoice, T.RandomOrder])
    return st.lists(st.sampled_from(steps) | st.builds(lambda c, s: c(s), choosers, some), max_size=3)


@st.composite
def recipes(draw, functions):
    """A recipe, and whether its objects stay single upright rectangles."""
    last = draw(st.lists(st.sampled_from(COPYING + TURNING), max_size=1))
    middle = draw(st.lists(st.sampled_from(FUNCTIONS), max_size=functions))
    steps = [*draw(chosen(EXACT[:2] + EXACT[5:])), draw(st.sampled_from(ENLARGING)), *middle]
    return [*steps, *draw(chosen(EXACT)), *last], last[0] if last else None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("painted")
    written(folder / "painted.rec", map(painted, range(COUNT)))
    return folder


@pytest.fixture(scope="module")
def url(folder):
    from tests.service.support import serving

    with serving(folder, token="") as url:
        yield url


def check_on_objects(sample, last):
    """A pixel here is at most half a pixel of the source, so each tolerance is within that."""
    mask, (height, width) = sample["mask"], sample["mask"].shape
    assert np.array_equal(sample["image"][:, :, 0], mask * STEP)
    objects = zip(*(sample[name] for name in ("labels", "boxes", "points", "instances")), strict=True)
    for label, box, points, instance in objects:
        assert np.array_equal(instance, mask == label)
        assert (box >= 0).all() and (box <= [width, height] * 2).all()
        rows, columns = np.nonzero(instance)
        if last not in COPYING and len(rows):
            extent = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            assert ((extent - box) * [1, 1, -1, -1] >= -1).all()
            # A turned box is the hull of what it was, though some of that may have left the image.
            assert last is not None or np.abs(extent - box).max() <= 0.5 + 1e-3
        if last not in TURNING:
            (left, top), (right, bottom) = np.ceil(box[:2]).astype(int), np.floor(box[2:]).astype(int)
            assert instance[top:bottom, left:right].all()
        for x, y, visible in points:
            if visible:
                near = instance[max(0, int(y) - 2) : int(y) + 3, max(0, int(x) - 2) : int(x) + 3]
                assert near.any()


def check_epoch(source, recipe, seed, **options):
    steps, last = recipe
    for sample in first_batch(source, COUNT, transform=steps, collate=NoOpCollate, seed=seed, **options).data:
        check_on_objects(sample, last)


@given(recipes(functions=2), st.integers(0, 1000))
def test_annotations_stay_on_their_objects(folder, recipe, seed):
    check_epoch(folder / "painted.rec", recipe, seed)


@given(recipes(functions=0), st.integers(0, 1000))
def test_served_annotations_stay_on_their_objects(url, recipe, seed):
    check_epoch("painted.rec", recipe, seed, service=url)


@given(recipes(functions=0))
def test_stacked_batches_hold_the_same_samples_locally_and_served(folder, url, recipe):
    options = {"transform": [*recipe[0], T.CenterCrop(150)], "layout": "NHWC"}
    samples = first_batch(folder / "painted.rec", COUNT, collate=NoOpCollate, **options).data
    for source, service in [(folder / "painted.rec", None), ("painted.rec", url)]:
        batch = first_batch(source, COUNT, service=service, **options)
        for row, sample in enumerate(samples):
            for name, value in sample.items():
                assert np.array_equal(batch[name][row][: len(value)], value)
                assert name in ("image", "mask") or batch.lengths[name][row] == len(value)


# torchvision's coordinates stray up to a pixel from its own images under a CenterCrop with an odd border,
# and under a slanted rotation that expands. There ours follow the pixels, as the tests above show.
ORACLE = [
    lambda T: T.Resize((31, 77)),
    lambda T: T.Resize(90),
    lambda T: T.CenterCrop((21, 33)),
    lambda T: T.CenterCrop((70, 20)),
    lambda T: T.Pad((1, 2, 3, 4)),
    lambda T: T.RandomHorizontalFlip(1),
    lambda T: T.RandomVerticalFlip(1),
    lambda T: T.RandomRotation((25, 25)),
    lambda T: T.RandomRotation((-70, -70), center=[10, 30]),
    lambda T: T.RandomRotation((90, 90), expand=True),
    lambda T: T.Resize(None, max_size=40),
    lambda T: T.RandomAffine((25, 25), None, (1.25, 1.25), (10, 10, -5, -5)),
    lambda T: T.RandomAffine((-100, -100), shear=(20, 20), center=[10, 30]),
    lambda T: T.ScaleJitter((50, 90), (0.75, 0.75)),
    lambda T: T.RandomShortestSize(80, 100),
    lambda T: T.Compose([T.Resize(70), T.RandomHorizontalFlip(1), T.CenterCrop(40), T.Pad(3)]),
]


@pytest.mark.parametrize("format", BOX_FORMATS)
@pytest.mark.parametrize("make", ORACLE, ids=lambda make: type(make(T)).__name__)
def test_coordinates_are_torchvisions(tmp_path, make, format):
    v2, tv = (pytest.importorskip(f"torchvision.{name}") for name in ("transforms.v2", "tv_tensors"))
    pixels, rng = picture(0, 61, 44), np.random.default_rng(0)
    corners = np.sort(rng.uniform(0, [61, 44], (30, 2, 2)), axis=1).reshape(-1, 4).astype(np.float32)
    boxes, points = from_corners(corners, format), corners.reshape(-1, 2, 2)
    sample = {"image": EncodedImage(pixels), "boxes": Boxes(boxes, format), "points": Keypoints(points)}
    ours = Dataset(written(tmp_path / "a.rec", [sample]), make(T))[0]
    image, boxes, points = make(v2)(
        tv.Image(pixels.transpose(2, 0, 1)),
        tv.BoundingBoxes(boxes, format=format.upper(), canvas_size=(44, 61)),
        tv.KeyPoints(points, canvas_size=(44, 61)),
    )
    assert ours["image"].shape[:2] == image.shape[1:]
    np.testing.assert_allclose(ours["boxes"], boxes, atol=1e-3)
    np.testing.assert_allclose(ours["points"], points, atol=1e-3)


def test_a_keypoint_just_outside_a_crop_is_hidden_after_a_turn(path):
    ring = [[x, y, 1] for x in (14, 25) for y in range(10, 20)]
    written(path, [{"image": EncodedImage(picture(0)), "points": Keypoints(ring)}])
    points = Dataset(path, [T.RandomRotation((180, 180)), T.CenterCrop((10, 12)), T.CenterCrop(8)])[0][
        "points"
    ]
    assert set(points[:, 0].round().tolist()) == {-1, 10} and not points[:, 2].any()


def test_torchvisions_boxes_are_not_given_another_format():
    tv = pytest.importorskip("torchvision.tv_tensors")
    theirs = tv.BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=(9, 9))
    assert Boxes(theirs, theirs.format).format == "xywh"
    with pytest.raises(ValueError, match="pass format='xywh'"):
        Boxes(theirs)
