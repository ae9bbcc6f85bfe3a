"""Users' functions and Albumentations beside annotations, and dropping boxes."""

import pickle

import numpy as np
import pytest

from recordio import Boxes, Dataset, EncodedImage, Keypoints, Mask, NoOpCollate, RecordIter, Writer
from recordio import transforms as T
from recordio.fields.corners import from_corners, to_corners
from tests.fields.support import STEP, first_batch, painted, written
from tests.support import contents, encoded, picture

FLIP = T.RandomHorizontalFlip(1)


@pytest.fixture
def A():
    return pytest.importorskip("albumentations")


def two_boxes(**more):
    """On a 40 x 30 image, of which a central crop of 10 keeps only the second."""
    return {"image": EncodedImage(picture(0)), "boxes": Boxes([[0, 0, 5, 5], [16, 11, 22, 19]]), **more}


def detection(path):
    with Writer(path) as out:
        out.write_image(encoded(picture(0)), [2, 5, 3, 0, 0, 0.1, 0.1, 7, 0.4, 0.4, 0.6, 0.6])
    return path


@pytest.mark.parametrize("function", [np.fliplr, T.Lambda(np.fliplr), T.RandomApply([np.fliplr])])
def test_a_bare_function_beside_annotations_is_refused(path, function):
    written(path, [two_boxes()])
    for make in RecordIter, Dataset:
        with pytest.raises(ValueError, match=r"'boxes' would be left behind.*T.OnImage.*T.OnSample"):
            make(path, transform=function)


@pytest.mark.parametrize("function", [lambda image: image.resize((9, 9)), lambda image: np.zeros((3, 9, 9))])
def test_on_image_must_keep_the_size(path, function):
    with pytest.raises(ValueError, match="changed an image's size"):
        Dataset(written(path, [two_boxes()]), T.OnImage(function))[0]


def test_on_image_gets_an_image_that_is_stored_as_an_array(path):
    written(path, [{"image": picture(0), "label": 1}])
    assert np.array_equal(
        Dataset(path, T.OnImage(lambda image: 255 - np.array(image)))[0]["image"], 255 - picture(0)
    )


def test_on_sample_keeps_types_and_may_add_fields(path):
    written(path, [two_boxes(label=4, words=["a"], weight=None), two_boxes(label=5, words=[], weight=1)])

    def change(sample):
        corner = Keypoints(sample["boxes"][:, :2])
        weight = sample["weight"] and sample["weight"] / 2
        return sample | {"boxes": sample["boxes"][1:], "corner": corner, "weight": weight}

    batch = first_batch(path, transform=[T.OnSample(change), FLIP, T.SanitizeBoundingBoxes()])
    assert batch["boxes"].tolist() == [[[18, 11, 24, 19]]] * 2
    assert batch["corner"][0].tolist() == [[39, 0], [23, 11]]
    assert batch["weight"].tolist() == [0, 0.5] and batch.present["weight"].tolist() == [False, True]
    assert batch.lengths["words"].tolist() == [1, 0] and batch["label"].tolist() == [4, 5]


def test_on_sample_must_keep_a_mask_on_its_image(path):
    written(path, [painted(1)])
    with pytest.raises(ValueError, match=r"a function gave a sample, and its masks? "):
        Dataset(path, T.OnSample(lambda sample: sample | {"image": sample["image"][2:]}))[0]


def test_a_new_plain_array_of_boxes_is_not_left_behind(path):
    written(path, [{"image": EncodedImage(picture(0))}])
    with pytest.raises(ValueError, match="'boxes' would be left behind"):
        Dataset(path, [T.OnSample(lambda sample: sample | {"boxes": np.ones((2, 4))}), FLIP])[0]


def test_the_count_of_detection_records_follows_a_function(path):
    drop_first = T.OnSample(lambda sample: (sample[0], sample[1][1:], sample[2][1:], sample[3]))
    _, _, classes, count = first_batch(detection(path), 1, transform=drop_first).data
    assert (classes[0, 0], count[0]) == (7, 1)


def test_a_lost_box_keeps_its_row_until_it_is_sanitized(path):
    written(path, [two_boxes(labels=[3, 7], label_names=["a", "b"], area=[25, 48], scene_label=9)])
    crop = T.CenterCrop(10)
    assert Dataset(path, crop)[0]["boxes"].tolist() == [[0, 0, 0, 0], [1, 1, 7, 9]]
    sample = Dataset(path, [crop, T.SanitizeBoundingBoxes()])[0]
    assert (sample["boxes"].tolist(), sample["labels"].tolist()) == ([[1, 1, 7, 9]], [7])
    assert (sample["label_names"], len(sample["area"]), sample["scene_label"]) == (["b"], 2, 9)
    batch = first_batch(path, 1, transform=[crop, T.SanitizeBoundingBoxes(labels_getter=["labels", "area"])])
    assert batch["area"].tolist() == [[48]] and batch.lengths["boxes"].tolist() == [1]
    assert len(Dataset(path, T.SanitizeBoundingBoxes(min_size=6))[0]["boxes"]) == 1
    assert len(Dataset(path, T.SanitizeBoundingBoxes(min_area=49))[0]["boxes"]) == 0


@pytest.mark.parametrize(
    ("getter", "message"), [("tag", r"names \['tag'\]"), ("label", "no row for each box")]
)
def test_sanitizing_refuses_labels_that_cannot_follow(path, getter, message):
    with pytest.raises(ValueError, match=message):
        RecordIter(
            written(path, [two_boxes(label=1)]), transform=T.SanitizeBoundingBoxes(labels_getter=getter)
        )


def test_mirrored_keypoints_change_places_and_lost_ones_are_hidden(path, A):
    eyes = Keypoints([[17, 12, 2], [22, 12, 2], [1, 1, 2]], flip_pairs=[(0, 1)])
    written(path, [{"image": EncodedImage(picture(0)), "eyes": eyes}])
    theirs = T.Albumentations(A.Compose([A.HorizontalFlip(p=1), A.CenterCrop(10, 10)]))
    for recipe in [FLIP, T.CenterCrop(10)], theirs:
        assert Dataset(path, recipe)[0]["eyes"].tolist() == [[2, 2, 2], [7, 2, 2], [23, -9, 0]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("given", [None, "coco", "yolo"])
def test_albumentations_moves_everything_and_keeps_rows_in_step(path, A, format, given):
    samples = [painted(seed) for seed in range(10)]
    for sample in samples:
        sample["boxes"] = Boxes(from_corners(sample["boxes"].values, format), format)
        sample |= {"twin": sample["image"], "wide": Mask(sample["mask"].values.astype(np.int64) << 40)}
    steps = [A.HorizontalFlip(), A.RandomRotate90(), A.RandomCrop(30, 34), A.Resize(60, 68, interpolation=0)]
    pipeline = A.Compose(steps, given and A.BboxParams(given, label_fields=["labels"]))
    made = first_batch(
        written(path, samples), 10, transform=T.Albumentations(pipeline), collate=NoOpCollate
    ).data
    lost = 0
    for sample, before in zip(made, samples, strict=True):
        mask = sample["mask"]
        assert mask.shape == (60, 68) and np.array_equal(sample["image"][:, :, 0], mask * STEP)
        assert np.array_equal(sample["twin"], sample["image"]) and np.array_equal(sample["wide"] >> 40, mask)
        assert np.array_equal(sample["instances"], mask == before["labels"][:, None, None])
        boxes = to_corners(sample["boxes"], format)
        for box, instance, points in zip(boxes, sample["instances"], sample["points"], strict=True):
            rows, columns = np.nonzero(instance)
            extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if len(rows) else 0
            np.testing.assert_allclose(box, extent, atol=1e-3)
            assert all(instance[int(y), int(x)] for x, y, visible in points if visible)
            lost += not len(rows)
    assert lost


def test_albumentations_is_seeded_by_the_sample_in_any_thread_or_process(path, A):
    written(path, [painted(1, 50, 50)] * 64)
    step = T.Albumentations(A.Compose([A.HorizontalFlip(), A.VerticalFlip(), A.GaussNoise(p=1)], seed=1))

    def epoch(step, **options):
        with RecordIter(path, 4, transform=step, **options) as batches:
            return list(batches)

    batches = epoch(step, threads=1)
    assert len({box.tobytes() for batch in batches for box in batch["boxes"]}) == 4
    assert [*map(contents, epoch(pickle.loads(pickle.dumps(step)), threads=4))] == [*map(contents, batches)]
    assert contents(epoch(step, seed=1)[0]) != contents(batches[0])


def test_albumentations_keeps_the_original_of_a_reflected_box(path, A):
    pad = T.Albumentations(A.PadIfNeeded(90, 120, border_mode=2))
    np.testing.assert_allclose(
        Dataset(written(path, [two_boxes()]), pad)[0]["boxes"][0], [40, 30, 45, 35], atol=1e-3
    )


def test_albumentations_drops_the_lost_boxes_of_detection_records(path, A):
    _, boxes, classes, count = Dataset(detection(path), T.Albumentations(A.CenterCrop(10, 10)))[0]
    assert (len(boxes), classes.tolist(), count) == (1, [7], 1)


@pytest.mark.filterwarnings("error")
def test_albumentations_may_convert_or_be_followed_by_our_steps(path, A):
    to_tensor = pytest.importorskip("albumentations.pytorch").ToTensorV2()
    written(path, [painted(2, 50, 60)])
    expected = first_batch(path, 1, transform=[FLIP, T.Normalize(0.5, 0.5)])
    normalize = A.Normalize(0.5, 0.5)
    for recipe in (
        [T.Albumentations(normalize), FLIP],
        [FLIP, T.Albumentations(A.Compose([normalize, to_tensor]))],
    ):
        for made, wanted in zip(first_batch(path, 1, transform=recipe).data, expected.data, strict=True):
            np.testing.assert_allclose(made, wanted, atol=1e-4)


def test_albumentations_refuses_to_leave_a_plain_array_behind(path, A):
    written(path, [two_boxes(boxes=np.ones((2, 4)))])
    with pytest.raises(ValueError, match=r"recordio\.Boxes\.spec"):
        RecordIter(path, transform=T.Albumentations(A.HorizontalFlip()))


def test_an_albumentations_pipeline_needs_no_wrapper(path, A):
    written(path, [painted(seed, 50, 60) for seed in range(4)])
    pipeline = A.Compose([A.HorizontalFlip(), A.RandomCrop(30, 34)])
    bare, wrapped = (
        first_batch(path, 4, transform=[step, FLIP]) for step in (pipeline, T.Albumentations(pipeline))
    )
    assert contents(bare) == contents(wrapped) and bare["mask"].shape == (4, 30, 34)


def test_a_transform_with_its_brackets_forgotten_is_refused_at_once(path):
    torchvision = pytest.importorskip("torchvision")
    written(path, [{"image": EncodedImage(picture(0))}])
    for step, advice in (
        (T.ToTensor, r"write ToTensor\("),
        (torchvision.transforms.ToTensor, r"write ToTensor\("),
        (torchvision.models.ResNet18_Weights.DEFAULT.transforms, r"weights.transforms\(\)"),
    ):
        with pytest.raises(TypeError, match=advice):
            Dataset(path, [step])


def test_gray_and_colour_masks_in_one_batch_are_explained(path):
    def varying(sample):
        return sample | {"mask": np.dstack([sample["mask"]] * 3)} if sample["mask"].any() else sample

    written(
        path, [{"image": EncodedImage(picture(0)), "mask": np.full((30, 40), n, np.uint8)} for n in (0, 1)]
    )
    with pytest.raises(ValueError, match=r"'mask'.*\[30, 40\].*\[30, 40, 3\].*T.OnSample"):
        first_batch(path, transform=T.OnSample(varying))
