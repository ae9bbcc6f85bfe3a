import io
import json
import pickle
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from recordio import (
    Boxes,
    Buckets,
    ClassBatches,
    CorruptRecordError,
    Dataset,
    EncodedImage,
    Keypoints,
    Mask,
    Mix,
    Reader,
    RecordIter,
    Repeat,
    Writer,
    gather,
)
from recordio import transforms as T
from tests.support import contents

SHAPES = [(20, 20), (16, 40), (45, 15), (30, 33)]
SIZES = [(8, 8), (4, 12), (12, 4)]


def encoded(height, width, format="JPEG", orientation=1, **options):
    exif, out = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(out, format, exif=exif, **options)
    return out.getvalue()


def labelled(path, labels, classes=None):
    images = [encoded(*shape) for shape in SHAPES]
    with Writer(path, classes=classes) as out:
        for number, label in enumerate(labels):
            out.write_image(images[number % 4], label)
    return path


def positions(batches):
    return [position for batch in batches for position in batch.unpadded().position.tolist()]


def spoil(path, position, at):
    data = bytearray(path.read_bytes())
    data[Reader(path).offsets[position] + at] ^= 0x10
    path.write_bytes(data)


@pytest.mark.parametrize("sorted_by_class", [True, False])
@pytest.mark.parametrize("per_batch", [1, 3, 4, 7])
def test_class_batches(tmp_path, sorted_by_class, per_batch):
    counts = [1, 2, 3, 4, 9, 30, 11]
    labels = np.repeat(np.arange(7) * 5, counts)
    labels = labels if sorted_by_class else np.random.default_rng(0).permutation(labels)
    with Writer(tmp_path / "a.rec") as out:
        for label in labels:
            out.write_sample({"label": label})
    loader, seen = RecordIter(tmp_path, 3 * per_batch, sampler=ClassBatches(3)), []
    for _ in range(5):
        batches = list(loader)
        assert 60 <= len(positions(batches)) < 60 + 3 * per_batch
        turns = Counter(labels[positions(batches)])
        assert max(turns.values()) - min(turns.values()) <= 3
        for batch in batches:
            assert list(Counter(batch.targets.tolist()).values()) == [3] * per_batch
            for own in batch.position.reshape(-1, 3):
                assert len(set(own)) == min(3, counts[labels[own[0]] // 5])
        seen.append(positions(batches))
    assert seen[0] != seen[1]
    assert len(set(np.concatenate(seen))) >= 56


def test_class_batches_of_equal_classes_give_each_sample_once_in_changing_company(tmp_path):
    path = labelled(tmp_path / "a.rec", list(range(50)) * 8)
    batches = list(RecordIter(path, 16, sampler=ClassBatches(2), data_shape=(3, 4, 4)))
    assert sorted(positions(batches)) == list(range(400))
    assert len({frozenset(batch.targets.tolist()) for batch in batches}) == len(batches)


def test_class_batches_take_text_and_pass_over_damaged_labels(tmp_path):
    with Writer(tmp_path / "text.rec") as out:
        for name in "abcabcabc":
            out.write_sample({"label": name})
    assert len(set(RecordIter(tmp_path / "text.rec", 3, sampler=ClassBatches(3)).next().targets)) == 1
    path = labelled(tmp_path / "a.rec", [0, 1] * 4)
    spoil(path, 3, 14)
    with pytest.raises(CorruptRecordError, match=r"a\.rec"):
        RecordIter(path, 4, sampler=ClassBatches(2))
    loader = RecordIter(path, 4, sampler=ClassBatches(2), on_error="skip")
    assert set(positions(loader) + positions(loader)) == {0, 1, 2, 4, 5, 6, 7}


@pytest.mark.parametrize("last_batch", ["pad", "spread", "even"])
@pytest.mark.parametrize("count", [33, 37, 40])
def test_copies_go_to_different_ranks_and_differ(forty, count, last_batch):
    options = {"sampler": Repeat(3), "num_parts": 4, "last_batch": last_batch}
    recipe = [T.Resize((9, 9)), T.RandomRotation(90), T.ColorJitter(0.9)]
    ranks = [list(RecordIter(Dataset(forty, recipe)[:count], 4, part_index=at, **options)) for at in range(4)]
    assert all(len(set(own)) == len(own) for own in map(positions, ranks))
    copies = Counter(position for own in ranks for position in positions(own))
    assert sorted(copies.values()) == [count % 3] * bool(count % 3) + [3] * (count // 3)
    first = [own[0] for own in ranks[:3]]
    assert len({batch.position[0] for batch in first}) == 1
    assert len({batch.data[0][0].tobytes() for batch in first}) == 3


def test_buckets_cover_and_crop_the_nearest_size(tmp_path):
    path = labelled(tmp_path / "a.rec", range(30))
    loader, dataset = RecordIter(path, 4, sampler=Buckets(SIZES), shuffle=True, layout="NHWC"), Dataset(path)
    covers = [((8, 8), 0), ((4, 12), 1), ((12, 4), 2), ((8, 8), 0)]
    epochs = [list(loader), list(loader)]
    for batch in epochs[0]:
        for image, position in zip(batch.unpadded().data[0], batch.position, strict=False):
            size, (height, width) = SIZES[covers[position % 4][1]], SHAPES[position % 4]
            cover = max(size[0], size[1] * height // width), max(size[1], size[0] * width // height)
            assert np.array_equal(
                image, T.Compose([T.Resize(cover), T.CenterCrop(size)])(dataset[position][0])
            )
    assert sorted(positions(epochs[0])) == list(range(30))
    assert sorted(batch.pad for batch in epochs[0] if batch.pad) == [1, 1]
    shapes = [[batch.data[0].shape for batch in epoch] for epoch in epochs]
    assert shapes[0] != shapes[1]
    unshuffled = RecordIter(path, 4, sampler=Buckets(SIZES))
    assert (
        positions(unshuffled) == positions(unshuffled) == sorted(range(30), key=lambda at: covers[at % 4][1])
    )


def test_buckets_of_one_aspect_go_by_area(tmp_path):
    loader = RecordIter(labelled(tmp_path / "a.rec", range(4)), 1, sampler=Buckets([(32, 32), (18, 18)]))
    assert {batch.position[0]: batch.data[0].shape[2] for batch in loader} == {0: 18, 1: 32, 2: 32, 3: 32}


def test_buckets_move_annotations(tmp_path):
    mask = np.zeros((20, 60), np.uint8)
    mask[4:12, 24:32] = 1
    with Writer(tmp_path / "a.rec") as out:
        out.write_sample(
            {
                "image": EncodedImage(np.dstack([mask * 255] * 3)),
                "mask": Mask(mask),
                "boxes": Boxes([[24, 4, 32, 12]]),
                "joints": Keypoints([[28, 8]]),
            }
        )
    batch = RecordIter(tmp_path, 1, sampler=Buckets([(10, 20), (20, 10)])).next()
    assert batch["boxes"].tolist() == [[[7, 2, 11, 6]]] and batch["joints"].tolist() == [[[9, 4]]]
    assert np.array_equal(batch["mask"][0].squeeze(), mask[::2, 10:50:2])
    assert np.array_equal(batch["image"][0, 0] > 127, mask[::2, 10:50:2] > 0)


def test_a_function_gives_each_epoch_its_order_and_length(forty):
    asked = []
    loader = RecordIter(forty, 4, sampler=lambda epoch: asked.append(epoch) or [7] * epoch + [1, 2], epoch=3)
    assert (len(loader), positions(loader)) == (2, [7, 7, 7, 1, 2])
    loader.set_epoch(7)
    assert (len(loader), positions(loader)) == (3, [7] * 7 + [1, 2])
    assert loader.state_dict()["epoch"] == 8 and asked == [3, 7]
    assert list(RecordIter(forty, 4, sampler=lambda epoch: [])) == []


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sampler": Repeat(), "weights": "balanced"}, ValueError, "weights or chunks"),
        ({"sampler": Repeat(), "shuffle": "chunks"}, ValueError, "weights or chunks"),
        ({"sampler": Repeat}, TypeError, r"Repeat\(\.\.\.\)"),
        ({"sampler": [1, 2]}, TypeError, "function from the epoch"),
        ({"sampler": ClassBatches(3)}, ValueError, "multiple"),
        ({"sampler": ClassBatches(1), "batch_size": 41}, ValueError, "needs 41 classes"),
        ({"sampler": lambda epoch: [40]}, ValueError, "position 40"),
        ({"sampler": lambda epoch: [-1]}, ValueError, "position -1"),
        ({"sampler": lambda epoch: np.ones(40, bool)}, TypeError, "whole numbers"),
        ({"sampler": lambda _: np.random.default_rng().permutation(40), "num_parts": 2}, ValueError, "seed"),
        ({"sampler": Buckets(SIZES), "data_shape": (3, 8, 8)}, ValueError, "data_shape"),
        ({"sampler": Buckets(SIZES), "transform": T.Resize(8)}, ValueError, "Resize.*changes the size"),
        ({"sampler": Buckets(SIZES), "transform": T.RandomCrop(4)}, ValueError, "changes the size"),
        ({"sampler": Buckets(SIZES), "transform": lambda im: im.resize((3, 3))}, ValueError, r"\(3, 3\)"),
        (
            {"sampler": Buckets(SIZES), "num_parts": 41, "last_batch": "even"},
            ValueError,
            "bucket.*padded=True",
        ),
    ],
)
def test_what_cannot_work_is_refused(forty, options, error, message):
    with pytest.raises(error, match=message):
        RecordIter(forty, **{"batch_size": 4} | options).next()


def test_a_state_of_another_order_is_refused(forty):
    samplers = [None, Repeat(2), Repeat(3), ClassBatches(1), Buckets(SIZES), Buckets(SIZES[:2])]
    samplers += [lambda epoch: range(40), lambda epoch: range(39, -1, -1)]
    loaders = [RecordIter(forty, 4, sampler=sampler) for sampler in samplers]
    for loader in loaders:
        loader.next()
        state = json.loads(json.dumps(loader.state_dict()))
        loader.load_state_dict(state)
        for other in set(loaders) - {loader}:
            with pytest.raises(ValueError, match="sampler"):
                other.load_state_dict(state)
    for loader in loaders[3:5]:
        with pytest.raises(ValueError, match="num_parts cannot change"):
            RecordIter(forty, **loader.options | {"num_parts": 2}).load_state_dict(loader.state_dict())


def test_gather_takes_only_orders_that_give_each_sample_once(forty, ten, tmp_path):
    def gathered(source, **options):
        return gather(RecordIter(source, 4, **options), lambda batch: batch.targets).tolist()

    varied = labelled(tmp_path / "a.rec", range(30))
    assert gathered(varied, sampler=Buckets(SIZES), shuffle=True) == list(range(30))
    assert gathered(ten, sampler=lambda epoch: range(9, -1, -1)) == list(range(10))
    assert gathered(Mix({ten: 1, forty: 4}), shuffle=True) == [*range(10), *range(40)]
    for source, options in (
        (forty, {"sampler": Repeat()}),
        (forty, {"sampler": ClassBatches(2)}),
        (ten, {"sampler": lambda epoch: [0] * 10}),
        (varied, {"sampler": Buckets(SIZES), "last_batch": "discard"}),
        (Mix({ten: 1, forty: 1}), {}),
    ):
        with pytest.raises(ValueError, match="each sample once"):
            gathered(source, **options)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_mix_keeps_its_shares_and_passes(ten, forty, shuffle):
    mix = Mix([(ten, 0.5), (forty, 0.3), (Dataset(ten)[:3], 0.2), (ten, 0)], length=150)
    loader = RecordIter(mix, 75, shuffle=shuffle)
    drawn = np.array([positions(loader) for _ in range(8)])
    for first, size, count in ((0, 10, 75), (10, 40, 45), (50, 3, 30)):
        own = (drawn >= first) & (drawn < first + size)
        assert own.sum(1).tolist() == [count] * 8
        assert abs(own[:, :128].sum(1) - count * 128 / 150).max() < 2
        passes = drawn[own].reshape(-1, size) - first
        assert (np.sort(passes) == np.arange(size)).all()
        assert (len(np.unique(passes, axis=0)) > 1) == shuffle


def test_a_mix_unites_classes_and_kinds_of_source(tmp_path):
    for name in ("dog", "emu"):
        (tmp_path / "folder" / name).mkdir(parents=True)
        (tmp_path / "folder" / name / "0.jpg").write_bytes(encoded(10, 30))
    with Writer(tmp_path / "fields.rec", classes=["emu", "ant"]) as out:
        for label in (0, 1, -1):
            out.write_sample({"label": label, "image": EncodedImage(encoded(12, 9))})
    sources = [
        labelled(tmp_path / "named.rec", [0, 1], ["cat", "dog"]),
        tmp_path / "folder",
        tmp_path / "fields.rec",
        labelled(tmp_path / "unnamed.rec", [9]),
    ]
    mix = Mix(dict(zip(sources, [2, 2, 3, 1], strict=True)))
    dataset, labels = Dataset(mix), [0, 1, 1, 2, 2, 3, -1, 9]
    assert dataset.classes == ["cat", "dog", "emu", "ant"] and dataset.labels.tolist() == labels
    assert dataset.sizes.tolist() == [[20, 20], [16, 40], *[[10, 30]] * 2, *[[12, 9]] * 3, [20, 20]]
    loader = RecordIter(mix, 8, data_shape=(3, 6, 6), shuffle=True)
    copy, batch = pickle.loads(pickle.dumps(loader)), loader.next()
    assert contents(copy.next()) == contents(batch)
    alone = [each for source in sources for each in RecordIter(source, 1, data_shape=(3, 6, 6))]
    for image, label, position in zip(*batch.data, batch.position, strict=True):
        assert label == labels[position] and np.array_equal(image, alone[position]["image"][0])


def test_a_mix_joins_boxes_in_fractions_and_in_pixels(tmp_path):
    for name, classes, label in (
        ("a", ["cat", "dog"], [2, 5, 1, 0.25, 0.5, 0.5, 1]),
        ("b", ["dog", "emu"], [2, 5, 0, 1, 2, 3, 4, 1, 5, 6, 7, 8]),
    ):
        with Writer(tmp_path / f"{name}.rec", classes=classes) as out:
            out.write_image(encoded(20, 40), label)
    mix = Mix({tmp_path / "a.rec": 1, Dataset(tmp_path / "b.rec", box_units="pixels"): 1})
    batch = RecordIter(mix, 2).next()
    assert batch["boxes"].tolist() == [[[10, 10, 20, 20], [-1] * 4], [[1, 2, 3, 4], [5, 6, 7, 8]]]
    assert batch["classes"].tolist() == [[1, -1], [1, 2]]


def test_a_mix_that_cannot_work_is_refused(ten, forty, tmp_path):
    with Writer(tmp_path / "text.rec") as out:
        out.write_sample({"text": "a"})
    mix = Mix({ten: 1, forty: 1})
    for source, options, message in (
        (Mix({ten: 1, tmp_path / "text.rec": 1}), {}, "text.rec.* cannot be mixed"),
        (Mix({ten: 1, Dataset(ten)[:0]: 1}), {}, "no samples"),
        (Mix({ten: 1, forty: 1e-4}), {}, "never be drawn"),
        (Mix({Dataset(ten, T.Resize(3)): 1}), {}, "give those to the loader"),
        (Dataset(mix)[:5], {}, "subset"),
        (mix, {"sampler": Repeat()}, "whole order"),
        (mix, {"shuffle": "chunks"}, "whole order"),
    ):
        with pytest.raises(ValueError, match=message):
            RecordIter(source, **options)
    with pytest.raises(ValueError, match="Mix"):
        RecordIter(Mix({ten: 2, forty: 1})).load_state_dict(RecordIter(mix).state_dict())
    with pytest.raises(ValueError, match="negative"):
        Mix({ten: -1, forty: 2})


def test_a_mix_leaves_open_what_it_did_not_open(ten):
    dataset = Dataset(ten)
    RecordIter(Mix({dataset: 1, ten: 1})).close()
    assert dataset[3][1] == 3


@pytest.mark.parametrize("structured", [False, True])
def test_sizes_are_upright_and_come_from_heads(tmp_path, monkeypatch, structured):
    files = [
        encoded(200, 300),
        encoded(200, 300, orientation=6),
        encoded(200, 300, orientation=8, progressive=True),
        encoded(200, 300, orientation=5, icc_profile=bytes(30_000)),
        encoded(20, 30, orientation=6, icc_profile=bytes(300_000)),
        encoded(20, 30, "PNG", 6),
        encoded(20, 30, "WEBP", 6),
    ]
    with Writer(tmp_path / "a.rec") as out:
        for file in files:
            if structured:
                out.write_sample({"caption": "x" * 40, "image": EncodedImage(file)})
            else:
                out.write_image(file, [1, 2])
    dataset, whole = Dataset(tmp_path), []
    expected = [list(sample["image" if structured else 0].shape[:2]) for sample in dataset]
    read = dataset.source.shards.read_block
    monkeypatch.setattr(dataset.source.shards, "read_block", lambda at, **how: whole.extend(at) or read(at))
    assert dataset.sizes.tolist() == expected == [[200, 300], *[[300, 200]] * 3, *[[30, 20]] * 3]
    assert whole == [4, 5, 6]
    assert dataset[::-2].sizes.tolist() == expected[::-2]
    assert Dataset(tmp_path, upright=False).sizes.tolist() == [[200, 300]] * 4 + [[20, 30]] * 3


def test_sizes_of_arrays_missing_images_and_damage(tmp_path):
    with Writer(tmp_path / "arrays.rec") as out:
        for side in (5, 6):
            out.write_sample({"image": np.zeros((side, 7, 3), np.uint8)})
    assert Dataset(tmp_path / "arrays.rec").sizes.tolist() == [[5, 7], [6, 7]]
    with Writer(tmp_path / "some.rec") as out:
        for image in (EncodedImage(encoded(5, 7)), None):
            out.write_sample({"image": image})
    assert Dataset(tmp_path / "some.rec").sizes.tolist() == [[5, 7], [0, 0]]
    with pytest.raises(ValueError, match="no images"):
        Dataset(tmp_path / "some.rec", kind="bytes").sizes  # noqa: B018
    path = labelled(tmp_path / "a.rec", range(8))
    spoil(path, 5, 32)
    with pytest.raises(CorruptRecordError) as raised:
        Dataset(path).sizes  # noqa: B018
    assert raised.value.key == 5
    loader = RecordIter(path, 3, sampler=Buckets(SIZES), on_error="skip")
    assert sorted(positions(loader)) == [0, 1, 2, 3, 4, 6, 7] and len(loader.skipped) == 1


@pytest.mark.parametrize("order", ["buckets", "function", "mix"])
def test_worker_processes_follow_the_order(tmp_path, order):
    torch = pytest.importorskip("recordio.torch")
    path, hardest = labelled(tmp_path / "a.rec", range(12)), [1, 2, 3]
    samplers = {"buckets": Buckets(SIZES), "function": lambda epoch: hardest}
    source = Mix({path: 1, Dataset(path)[:2]: 1}) if order == "mix" else path
    options = {"sampler": samplers.get(order), "shuffle": True}
    plain = RecordIter(source, 2, **options)
    with torch.Loader(source, 2, num_workers=2, persistent_workers=True, **options) as loader:
        for _ in range(2):
            expected = [batch.unpadded().targets.tolist() for batch in plain]
            assert [labels.tolist() for _, labels in loader] == expected
            hardest[:] = [9, 8, 7, 6, 5]
