"""Fields that may be None, lists of text and of images, and several images of one sample."""

import numpy as np
import pytest

from recordio import Boxes, Dataset, EncodedImage, Keypoints, Mask, Masks, NoOpCollate, RecordIter, Stack
from recordio import transforms as T
from tests.fields.support import first_batch, written
from tests.support import picture

FLIP = T.RandomHorizontalFlip(1)


def full(seed=0):
    pixels = picture(seed)
    return {
        "image": EncodedImage(pixels),
        "other": EncodedImage(pixels),
        "frames": [EncodedImage(pixels)] * 2,
        "boxes": Boxes([[1, 2, 3, 4]], "xywh"),
        "points": Keypoints([[[1, 2, 1], [3, 4, 1]]], [(0, 1)]),
        "instances": Masks(pixels[None, :, :, 0] > 99),
        "mask": Mask(pixels[:, :, 0]),
        "label": 3,
        "vector": np.ones(3, np.float16),
        "tokens": [1, 2],
        "caption": "é",
        "captions": ["a", "b"],
        "raw": b"\0",
    }


BARE = dict.fromkeys(full()) | {"image": EncodedImage(picture(1))}
OPTIONAL = list(BARE)[1:]


def as_lists(value):
    if isinstance(value, dict):
        return {name: as_lists(each) for name, each in value.items()}
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype.hasobject):
        return [*map(as_lists, value)]
    return (value.dtype.str, value.tolist()) if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("made", ["whole", "appended", "merged", "without a manifest", "two files"])
@pytest.mark.parametrize("missing_first", [False, True])
def test_any_field_may_be_missing(tmp_path, path, made, missing_first):
    from recordio.upkeep.merge import merge

    samples, source = [full(), BARE][:: -1 if missing_first else 1], path
    if made == "appended":
        written(written(path, samples[:1]), samples[1:], append=True)
    elif made in ("merged", "two files"):
        source = [written(tmp_path / f"{n}.rec", [sample]) for n, sample in enumerate(samples)]
        source = merge(path, source).path if made == "merged" else source
    else:
        written(path, samples)
    if made == "without a manifest":
        path.with_suffix(".manifest").unlink()
    there, absent = int(missing_first), int(not missing_first)
    dataset = Dataset(source, FLIP)
    assert [dataset[absent][name] for name in OPTIONAL] == [None] * len(OPTIONAL)
    assert dataset[there]["boxes"].tolist() == [[36, 2, 3, 4]] and dataset[there]["captions"] == ["a", "b"]
    batch = first_batch(source, transform=FLIP, layout="NHWC")
    assert list(batch.present) == OPTIONAL
    for name in OPTIONAL:
        assert (batch.present[name][there], batch.present[name][absent]) == (True, False)
        assert np.array_equal(batch[name][there], dataset[there][name])
        assert not np.any(batch[name][absent]) and not batch.lengths.get(name, [0, 0])[absent]


@pytest.mark.parametrize(
    "recipe", [[], [T.RandomResizedCrop(8), T.ToTensor()], [T.OnSample(dict), T.CenterCrop(9)]]
)
def test_a_batch_of_only_missing_values_has_the_usual_axes_and_dtypes(path, recipe):
    with RecordIter(written(path, [full(), BARE]), 1, transform=recipe) as batches:
        there, absent = batches
    for name in OPTIONAL:
        varies = name in ("frames", "boxes", "instances")
        assert there[name].dtype == absent[name].dtype and not absent.present[name].any(), name
        assert there[name].shape[1 + varies :] == absent[name].shape[1 + varies :], name


@pytest.mark.parametrize("collate", [NoOpCollate, lambda samples: list(samples)])
def test_a_collate_function_gets_none(path, collate):
    written(path, [full(), BARE, full(2)])
    assert as_lists(first_batch(path, 3, collate=collate).data) == as_lists(list(Dataset(path)))


@pytest.mark.parametrize("collate", [None, NoOpCollate])
def test_filler_is_absent_and_has_no_length(path, collate):
    batch = first_batch(written(path, [full(), BARE]), 4, pad_value=0, collate=collate)
    assert all(flags.tolist() == [True, False, False, False] for flags in batch.present.values())
    assert not any(lengths[2:].any() for lengths in batch.lengths.values())
    filler = batch.data[2] if collate else {name: batch[name][2] for name in batch.names}
    assert not any(np.any(value) for value in filler.values())
    assert [len(flags) for flags in batch.unpadded().present.values()] == [2] * len(OPTIONAL)


def test_the_fill_shows_in_missing_numbers(path):
    batch = first_batch(
        written(path, [full(), BARE]), collate=Stack(fill={"label": -1}, length={"tokens": 3})
    )
    assert batch["label"].tolist() == [3, -1] and batch["tokens"].tolist() == [[1, 2, 0], [0, 0, 0]]


@pytest.mark.parametrize("collate", [None, NoOpCollate])
@pytest.mark.parametrize("size", [1, 3])
def test_served_batches_are_the_local_ones(path, service, collate, size):
    written(path, [full(), BARE, full(2) | {"frames": [], "captions": []}])
    options = {"transform": [T.RandomResizedCrop(8), FLIP, T.ToTensor()], "collate": collate}
    with (
        RecordIter(path, size, **options) as local,
        RecordIter(path.name, size, service=service, **options) as far,
    ):
        for ours, theirs in zip(local, far, strict=True):
            assert as_lists(vars(ours)) == as_lists(vars(theirs))


def test_the_torch_loader_takes_lists_and_missing_values(path):
    loader = pytest.importorskip("recordio.torch").Loader(written(path, [full(), BARE]), 2)
    batch = next(iter(loader))
    assert batch["frames"].shape == (2, 2, 3, 30, 40) and list(batch["captions"]) == [["a", "b"], None]


@pytest.mark.parametrize("counts", [(0, 2, 1), (3, 0, 0)])
def test_lists_may_be_empty_even_in_the_first_sample(path, counts):
    written(
        path, ({"words": ["a"] * n, "frames": [EncodedImage(picture(k)) for k in range(n)]} for n in counts)
    )
    assert [(sample["words"], len(sample["frames"])) for sample in Dataset(path)] == [
        (["a"] * n, n) for n in counts
    ]
    batch = first_batch(path, 3, layout="NHWC", transform=FLIP)
    assert batch.lengths["words"].tolist() == batch.lengths["frames"].tolist() == list(counts)
    for frames, count in zip(batch["frames"], counts, strict=True):
        assert all(np.array_equal(frames[k], picture(k)[:, ::-1]) for k in range(count))
        assert not frames[count:].any()


@pytest.mark.parametrize("mixed", [["a", 1], ["a", None], [EncodedImage(picture(0)), "a"], [b"a"]])
def test_a_list_of_unlike_values_is_refused(path, mixed):
    with pytest.raises((TypeError, ValueError), match="'things'"):
        written(path, [{"things": mixed}])


def test_decode_may_give_marked_and_missing_values(path):
    from recordio import Writer

    with Writer(path) as out:
        out.write(b"full")
        out.write(b"")
    batch = first_batch(path, decode=lambda payload: full() if payload else BARE, transform=FLIP)
    stored = first_batch(written(path.with_name("stored.rec"), [full(), BARE]), transform=FLIP)
    for name in ("other", "frames", "boxes", "points", "instances", "mask", "label", "vector", "tokens"):
        assert np.array_equal(batch[name], stored[name]), name
        assert batch.present[name].tolist() == [True, False]


def test_the_annotations_of_a_list_of_images_lie_on_its_first(path):
    small, large = picture(0), picture(0, 80, 60)
    sample = {"frames": [EncodedImage(small), EncodedImage(large)], "parts": Mask(small[:, :, 0])}
    written(path, [sample | {"boxes": Boxes([[0, 0, 10, 10]])}] * 2)
    for made in Dataset(path, [FLIP, T.Resize((60, 80), "nearest")]):
        assert np.array_equal(made["parts"], made["frames"][0][:, :, 0])
        assert made["boxes"].tolist() == [[60, 0, 80, 20]]


def ramps(width, height):
    """Red says how far across a pixel is, and green how far down."""
    x, y = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
    return EncodedImage((np.dstack([x, y, x * 0]) * 255).round().astype(np.uint8))


@pytest.mark.parametrize("size", [(30, 20), (200, 50), (121, 80)])
@pytest.mark.parametrize(
    "options",
    [
        {"transform": [T.RandomResizedCrop(16), T.RandomHorizontalFlip()]},
        {"transform": T.RandomChoice([T.RandomResizedCrop(16), T.Resize((16, 16))])},
        {"transform": [T.Resize((40, 40)), T.RandomCrop(16)]},
        {"data_shape": (3, 16, 16)},
    ],
)
def test_the_images_of_a_sample_show_one_region(path, size, options):
    written(
        path, [{"image": ramps(120, 80), "other": ramps(*size), "frames": [ramps(*size), ramps(60, 40)]}] * 8
    )
    batch = first_batch(path, 8, **options)
    for other in batch["other"], *batch["frames"].swapaxes(0, 1):
        assert np.abs(other.astype(int) - batch["image"]).max() <= 7


@pytest.mark.parametrize("step", [T.RandomCrop(8), T.CenterCrop(8), T.Pad(2), T.RandomRotation(20)])
def test_a_step_in_pixels_is_refused_for_images_of_several_sizes(path, step):
    written(path, [{"image": ramps(120, 80), "other": ramps(30, 20)}])
    with pytest.raises(ValueError, match=r"30 x 20 and 120 x 80.*put T.Resize\(\(height, width\)\)"):
        Dataset(path, step)[0]
