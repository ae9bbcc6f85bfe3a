"""Served batches are the local ones."""

import copy
import multiprocessing
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import MISSING, fields
from pathlib import Path

import numpy as np
import pytest

from recordio import (
    Buckets,
    Chunks,
    ClassBatches,
    CorruptRecordError,
    Dataset,
    Mix,
    NoOpCollate,
    Reader,
    RecordIOError,
    RecordIter,
    Repeat,
    Stack,
    Writer,
)
from recordio import transforms as T
from recordio.loading import requests
from recordio.loading.options import Options
from tests.service.support import CLASSES, by_value, epoch_of, metric, serving
from tests.support import GOLDEN, ROOT, encoded, needs_posix, numbered, picture

NORMALIZE = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
TRAIN = [T.RandomResizedCrop(48), T.RandomHorizontalFlip(), NORMALIZE]
BUCKETS = Buckets([(16, 16), (12, 20), (20, 12)])
NAMES = ("square", "circle")

CASES = [
    ("photos.rec", {}),
    ("photos.rec", {"transform": TRAIN, "shuffle": True, "seed": 2**64 - 1}),
    ("photos.rec", {"transform": TRAIN, "layout": "NHWC", "channels": "BGR", "last_batch": "partial"}),
    ("photos.rec", {"transform": T.ToTensor(), "data_shape": (1, 31, 17), "label_dtype": np.int64}),
    ("photos.rec", {"transform": [T.Resize(20), NORMALIZE], "collate": NoOpCollate}),
    ("photos.rec", {"transform": [*TRAIN, T.ToDtype("float16")], "pad_value": [0.5, -1]}),
    (
        "photos.rec",
        {"transform": [*TRAIN, T.RandomChoice([T.MixUp(num_classes=9000), T.CutMix(num_classes=9000)])]},
    ),
    ("photos.rec", {"data_shape": (4, 9, 9), "num_parts": 3, "part_index": 2, "pad_value": 0}),
    ("photos.rec", {"shuffle": "chunks", "num_parts": 2, "part_index": 1, "last_batch": "spread"}),
    ("photos.rec", {"shuffle": Chunks(4, 2), "last_batch": "discard"}),
    ("photos.rec", {"weights": "balanced"}),
    ("photos.rec", {"weights": np.arange(53)}),
    ("photos.rec", {"sampler": ClassBatches(4), "transform": TRAIN}),
    ("photos.rec", {"sampler": Repeat(), "num_parts": 3, "part_index": 1, "last_batch": "even"}),
    ("photos.rec", {"sampler": BUCKETS, "shuffle": True, "transform": TRAIN[1:], "num_parts": 2}),
    ("boxes.rec", {"sampler": BUCKETS, "shuffle": True, "last_batch": "partial"}),
    ("photos.rec", {"shuffle": "chunks", "num_parts": 6, "part_index": 5, "last_batch": "even"}),
    ("photos.rec", {"kind": "bytes", "manifest": False}),
    ("boxes.rec", {"transform": TRAIN, "shuffle": True, "pad_value": -1}),
    ("boxes.rec", {"collate": NoOpCollate}),
    ("fields.rec", {"shuffle": True, "num_parts": 4, "part_index": 3}),
    ("fields.rec", {"collate": Stack({"tokens": 4}, fill=9, truncate=True)}),
    ("fields.rec", {"collate": NoOpCollate}),
    ("masks.rec", {"transform": [T.RandomCrop(32, padding=4, mask_fill=255), NORMALIZE]}),
    ("bytes.rec", {}),
    ("ph*.rec", {"data_shape": (3, 8, 8)}),
]


@pytest.mark.parametrize("decoder", ["pillow", "kernels"])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_equal_byte_for_byte(folder, url, name, options, decoder, monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", decoder)
    local = epoch_of(folder / name, batch_size=8, **options)
    assert local and epoch_of(name, batch_size=8, service=url, **options) == local


def test_a_served_mix(folder, url):
    options = {"batch_size": 8, "shuffle": True, "transform": TRAIN}
    shares = {"photos.rec": 1, ("photos.rec", "ph*.rec"): 2}
    local = Mix({folder / "photos.rec": 1, (folder / "photos.rec",) * 2: 2}, 21)
    assert epoch_of(Mix(shares, 21), service=url, **options) == epoch_of(local, **options)
    served, resumed = RecordIter(Mix(shares, 21), service=url, **options), RecordIter(local, **options)
    served.next()
    resumed.load_state_dict(served.state_dict())
    assert resumed.next().position.tolist() == served.next().position.tolist()


def test_samplers_and_mixes_keep_to_a_servers_limits(url):
    for source, sampler, error, message in (
        (Mix({"photos.rec": 1, "../photos.rec": 1}), None, PermissionError, "refused"),
        (Mix([("photos.rec", 1)] * 17), None, ValueError, "sources in a Mix"),
        ("photos.rec", Buckets([(8, 8), (8, 10_000)]), ValueError, "sizes"),
        ("photos.rec", Buckets([(8, 8), (8000, 8000)]), ValueError, "a batch's size"),
        ("photos.rec", Buckets([(8, side) for side in range(1, 300)]), ValueError, "number of buckets"),
        ("photos.rec", lambda epoch: [0], TypeError, "runs no code"),
    ):
        with pytest.raises(error, match=message):
            RecordIter(source, 8, sampler=sampler, service=url)


def test_empty_views_count_as_transforms(url):
    with pytest.raises(ValueError, match="number of transforms"):
        RecordIter("photos.rec", 1, transform=[T.CenterCrop(2), T.Views([[]] * 1000)], service=url)


def test_files_that_mxnet_wrote():
    names = [
        path.relative_to(GOLDEN)
        for kind in ("face", "det", "labels")
        for path in (GOLDEN / kind).glob("*.rec")
    ]
    assert len(names) >= 3

    def outcome(source, **options):
        try:
            return epoch_of(source, batch_size=4, **options)
        except (RecordIOError, ValueError) as error:
            return type(error)

    with serving(GOLDEN) as url:
        for name in names:
            assert outcome(name, service=url) == outcome(GOLDEN / name), name


ARGUMENTS = {
    "size": 24,
    "padding": (1, 2),
    "mean": (0.5,),
    "std": (0.25,),
    "shape": (3, 24, 24),
    "degrees": 30,
    "kernel_size": 3,
    "transforms": [T.ColorJitter(0.4, 0.4, 0.4, 0.1), [T.RandomVerticalFlip(), T.RandomGrayscale(0.5)]],
    "num_classes": 3,
    "sharpness_factor": 2,
    "bits": 3,
    "border_size": 2,
    "min_size": 24,
    "max_size": 25,
    "target_size": (24, 24),
    "recipes": [[T.RandomResizedCrop(8)], [T.RandomCrop(16), T.RandomHorizontalFlip()]],
    "format": "xywh",
    "dtype": "int64",
    "threshold": 100,
    "ops": [("Rotate", 0.5, 9), ("Equalize", 1, 5)],
    "policy": [[("Rotate", 0.5, 9), ("Equalize", 1, 5)]],
}


@pytest.mark.parametrize("kind", requests.TRANSFORMS.values(), ids=requests.TRANSFORMS)
def test_every_transform_travels(folder, url, kind):
    needed = [field.name for field in fields(kind) if field.default is MISSING or field.name == "num_classes"]
    transform = [T.CenterCrop(24), kind(**{name: ARGUMENTS[name] for name in needed})]
    if kind in (T.RandomIoUCrop, T.RandomZoomOut, T.ScaleJitter):
        transform.append(T.Resize((24, 24)))
    name = "boxes.rec" if kind in (T.SanitizeBoundingBoxes, T.RandomIoUCrop) else "photos.rec"
    assert epoch_of(name, service=url, transform=transform) == epoch_of(folder / name, transform=transform)


def test_no_transform_is_left_behind():
    assert set(T.__all__) - set(requests.TRANSFORMS) == {
        "Albumentations",
        "Lambda",
        "OnImage",
        "OnSample",
        "InterpolationMode",
        "AutoAugmentPolicy",
    }


def test_a_state_moves_between_local_and_served(folder, url):
    options = {"batch_size": 5, "shuffle": True, "transform": TRAIN}
    local, served = (
        RecordIter(folder / "photos.rec", **options),
        RecordIter("photos.rec", service=url, **options),
    )
    local.set_epoch(3)
    for _ in range(4):
        local.next()
    served.load_state_dict(local.state_dict())
    assert served.state_dict() == local.state_dict()
    assert [by_value(batch) for batch in served] == [by_value(local.next()) for _ in range(7)]
    assert [by_value(batch) for batch in served] == [by_value(batch) for batch in local]
    assert served.epoch == 4


def test_it_is_the_same_iterator(folder, url):
    with RecordIter("photos.rec", 16, service=url, transform=TRAIN) as served:
        assert (len(served), len(served.dataset), served.dataset.classes) == (4, 53, CLASSES)
        assert served.provide_data == [("data", (16, 3, 48, 48))]
        twins = [
            pickle.loads(pickle.dumps(served)),
            copy.deepcopy(served),
            RecordIter("photos.rec", **served.options),
        ]
        kept = list(served)
        for twin in twins:
            assert [*map(by_value, twin)] == [*map(by_value, kept)]
        assert served.stats.samples == 53
        assert all(array.flags.writeable for array in kept[0].data)


@pytest.mark.parametrize("classes", [Path("lists", "names.txt"), os.path.join("lists", "names.txt"), NAMES])
def test_root_and_classes_are_given_as_they_are_locally(tmp_path, classes):
    shutil.copytree(ROOT / "data" / "val" / "circle", pictures := tmp_path / "all" / "pictures")
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists" / "names.txt").write_text("\n".join(NAMES))
    (tmp_path / "a.csv").write_text(f"path,label\n{min(os.listdir(pictures))},circle\n")
    with serving(tmp_path) as url:
        served = RecordIter("a.csv", 1, service=url, root=Path("all", "pictures"), classes=classes)
        assert served.dataset.classes == list(NAMES) and served.next().data[1].tolist() == [1]
    # The server may run on another system.
    sent = requests.options_to_data(Options(), {"root": Path("all", "pictures")})
    assert sent["root"] == "all/pictures"


def test_batches_stay_valid_while_held(folder, url):
    options = {"batch_size": 4, "data_shape": (3, 200, 200)}
    held = list(RecordIter("photos.rec", service=url, threads=1, **options))
    assert [*map(by_value, held)] == epoch_of(folder / "photos.rec", **options)


@needs_posix
def test_a_fork_leaves_the_parent_its_connections(folder, url):
    options = {"batch_size": 1, "data_shape": (3, 8, 8)}
    expected = epoch_of(folder / "photos.rec", **options)
    served = RecordIter("photos.rec", service=url, **options)
    served.next()

    def rest():
        assert [by_value(served.next()) for _ in range(52)] == expected[1:]

    child = multiprocessing.get_context("fork").Process(target=rest)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    rest()


def test_torch_loader(folder, url):
    torch = pytest.importorskip("torch")
    from recordio.torch import Loader

    pairs = zip(Loader("photos.rec", 16, service=url), Loader(folder / "photos.rec", 16), strict=True)
    for served, local in pairs:
        assert served[1].dtype == torch.int64 and all(map(torch.equal, served, local))


def test_damage_is_raised_or_skipped_alike(tmp_path):
    path = numbered(tmp_path / "a.rec", 20)
    with Reader(path) as records, open(path, "r+b") as file:
        file.seek(int(records.offsets[13]) + 50)
        file.write(b"damage")
    with serving(tmp_path) as url:
        local, served = (
            RecordIter(at, 4, service=how, on_error="skip") for at, how in ((path, None), ("a.rec", url))
        )
        assert [*map(by_value, served)] == [*map(by_value, local)]
        (ours,), (theirs,) = local.skipped, served.skipped
        assert vars(theirs) == vars(ours) | {"path": "a.rec"}
        served = RecordIter("a.rec", 4, service=url)
        assert [served.next().size for _ in range(3)] == [4, 4, 4]
        with pytest.raises(CorruptRecordError) as raised:
            served.next()
        assert vars(raised.value) == vars(theirs)


def test_bad_options_raise_as_they_do_locally(url):
    with pytest.raises(ValueError, match=r"RandomCrop.* is larger than an image"):
        RecordIter("photos.rec", service=url, transform=T.RandomCrop(500)).next()
    with pytest.raises(ValueError, match="2 weights for the 53 samples"):
        RecordIter("photos.rec", service=url, weights=[1, 2])
    with pytest.raises(FileNotFoundError, match=r"no 'absent\.rec'"):
        RecordIter("absent.rec", service=url)


class Mine(T.Resize):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {"transform": lambda image: image},
        {"transform": [T.RandomApply([T.Lambda(abs)])]},
        {"transform": Mine(8)},
        {"decode": len},
        {"collate": list},
    ],
)
def test_a_callable_is_refused_with_the_reason(url, options):
    with pytest.raises(TypeError, match=r"Python callable.*runs no code"):
        RecordIter("photos.rec", service=url, **options)


def test_what_names_no_served_file_is_refused(folder, url):
    with pytest.raises(TypeError, match="names files under the server's folder"):
        RecordIter(Dataset(folder / "photos.rec"), service=url)
    with pytest.raises(ValueError, match="storage_options"):
        RecordIter("photos.rec", service=url, storage_options={"key": "x"})


def test_jobs_share_one_decode(folder):
    with serving(folder) as url, ThreadPoolExecutor(4) as pool:
        epochs = list(pool.map(lambda _: epoch_of("photos.rec", service=url, transform=TRAIN), range(4)))
        assert epochs == [epochs[0]] * 4
        assert metric(url, "recordio_samples_made_total") == 53
        assert metric(url, "recordio_samples_sent_total") == 4 * 53


def test_images_travel_in_eight_bits(folder):
    with serving(folder) as url:
        epoch_of("photos.rec", batch_size=53, service=url, transform=TRAIN)
        assert 1 < metric(url, "recordio_sent_bytes_total") / (53 * 3 * 48 * 48) < 1.02


def test_a_server_that_has_not_seen_the_weights_asks_for_them(folder, url):
    weights = np.random.default_rng(0).random(53)
    with serving(folder) as first, serving(folder) as second:
        served = RecordIter("photos.rec", 8, service=first, weights=weights)
        moved = pickle.loads(pickle.dumps(served).replace(first.encode(), second.encode()))
        assert [*map(by_value, moved)] == epoch_of(folder / "photos.rec", batch_size=8, weights=weights)
        assert metric(second, 'recordio_requests_total{status="428"}') >= 1


@pytest.mark.parametrize("how", ["append", "overwrite", "copy"])
def test_a_change_while_served_is_noticed(tmp_path, how):
    (served := tmp_path / "served").mkdir()
    path = numbered(served / "a.rec", 6)
    with serving(served) as url:
        before = RecordIter("a.rec", 2, service=url)
        assert len(list(before)) == 3
        target = tmp_path / "a.rec" if how == "copy" else path
        with Writer(target, append=how == "append", overwrite=how == "overwrite") as out:
            for n in range(6):
                out.write_image(encoded(picture(50 + n, 6, 4), "PNG"), n)
        for new in tmp_path.glob("a.*"):
            shutil.copy(new, served)
        before.set_epoch(0)
        with pytest.raises(RecordIOError, match="has changed since"):
            before.next()
        assert epoch_of("a.rec", batch_size=2, service=url) == epoch_of(path, batch_size=2)


def test_a_new_shard_and_an_empty_file(tmp_path):
    numbered(tmp_path / "a.rec", 0)
    with serving(tmp_path) as url:
        assert epoch_of(".", service=url) == []
        numbered(tmp_path / "b.rec", 3)
        assert epoch_of(".", service=url) == epoch_of(["a.rec", "b.rec"], service=url) == epoch_of(tmp_path)
