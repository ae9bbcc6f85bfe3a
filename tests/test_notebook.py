"""Datasets and batches under IPython's own display formatter."""

import gc
import pickle
import random
import sys
import weakref

import numpy as np
import pytest

import recordio
from recordio import Boxes, Dataset, EncodedImage, Keypoints, Mask, RecordIter, Writer, draw
from recordio import transforms as T
from recordio.loading import notebook
from tests.sources.every import SOURCES
from tests.support import ROOT, decoded, numbered

interactiveshell = pytest.importorskip("IPython.core.interactiveshell")
Config = pytest.importorskip("traitlets.config").Config

VAL = ROOT / "data/val"
RED, BLUE = (200, 0, 0), (0, 0, 200)


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    # Starting a shell takes this over.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    yield interactiveshell.InteractiveShell.instance(config=Config(HistoryManager=Config(enabled=False)))
    interactiveshell.InteractiveShell.clear_instance()


@pytest.fixture
def show(shell, monkeypatch, capsys):
    """Gives what was drawn for a value, or None: the arguments of `contact_sheet`, and its `pixels`."""
    drawn, contact_sheet = {}, draw.contact_sheet

    def noting(images, captions, **options):
        drawn.update(options, images=images, titles=[each.partition("\n")[0] for each in captions])
        return contact_sheet(images, captions, **options)

    monkeypatch.setattr(draw, "contact_sheet", noting)

    def show(value):
        capsys.readouterr()
        bundle, _ = shell.display_formatter.format(value)
        assert capsys.readouterr() == ("", ""), "IPython prints a formatter's error"
        assert set(bundle) <= {"text/plain", "image/png"}
        if "image/png" not in bundle:
            return None
        return drawn | {"pixels": decoded(bundle["image/png"])}

    return show


@pytest.fixture
def loader():
    return pytest.importorskip("recordio.torch").Loader


@pytest.fixture
def annotated(tmp_path):
    """Red above blue, with a mask on the left, and one more box and point in each sample than in the last."""
    pixels = np.repeat(np.array([RED, BLUE], np.uint8)[:, None], 40, axis=1).repeat(15, axis=0)
    with Writer(tmp_path / "annotated.rec") as out:
        for count in (1, 2, 3):
            sample = {
                "text": "<script>",
                "image": EncodedImage(pixels),
                "boxes": Boxes([[4, 5, 10, 20]] * count, format="xywh"),
                "labels": np.arange(count),
                "points": Keypoints([[[30, 8, 2]]] * count),
                "mask": Mask(np.tile(np.arange(40) < 10, (30, 1)).astype(np.uint8)),
            }
            out.write_sample(sample)
    return tmp_path / "annotated.rec"


def check_annotated(sheet):
    assert [[box[:4] for box in own] for own in sheet["boxes"][:3]] == [
        [(4, 5, 14, 25)] * n for n in (1, 2, 3)
    ]
    assert list(map(len, sheet["points"][:3])) == [1, 2, 3]
    for image in sheet["images"]:
        assert (image[0, -1].argmax(), image[-1, -1].argmax()) == (0, 2)
        assert image[0, 0].tolist() != image[0, -1].tolist()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@pytest.mark.parametrize("name", SOURCES)
def test_a_dataset_of_any_source(show, tmp_path, name):
    source, options = SOURCES[name](tmp_path / "data")
    dataset = Dataset(source, **options)
    assert len(show(dataset)["images"]) == min(24, len(dataset))


def test_a_subset_shows_its_own_samples_as_transformed(show):
    dataset = Dataset(VAL, [T.RandomResizedCrop((20, 30)), T.ToTensor()])
    state = random.getstate()
    sheet = show(dataset[9:11])
    assert sheet["titles"] == ["circle", "square"]
    assert [image.shape for image in sheet["images"]] == [(20, 30, 3)] * 2
    assert random.getstate() == state
    assert show(dataset[:0]) is None


@pytest.mark.parametrize(
    "options", [{}, {"channels": "BGR"}, {"transform": T.Normalize([0.5] * 3, [0.2] * 3)}]
)
def test_a_datasets_annotations(show, annotated, options):
    check_annotated(show(Dataset(annotated, **options)))


def test_damage_is_marked(show, tmp_path):
    data = bytearray((path := numbered(tmp_path / "a.rec", 3)).read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert show(Dataset(path))["titles"] == ["0", "UNREADABLE", "2"]


def test_without_images_there_is_only_text(show, loader, tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        out.write_sample({"features": np.zeros((8, 8), np.float32), "text": "a"})
    for value in Dataset(out.path), RecordIter(out.path).next(), next(iter(loader(out.path))):
        assert show(value) is None


def test_a_data_batch_has_annotations_and_filler(show, annotated):
    sheet = show(RecordIter(annotated, 4).next())
    check_annotated(sheet)
    assert sheet["filler"] == 1


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"padded": True, "lengths": True},
        {"layout": "NHWC", "channels": "BGR"},
        {"collate": recordio.NoOpCollate},
        {"collate": recordio.NoOpCollate, "padded": True},
        {"collate": recordio.DetectionCollate()},
        {"transform": [T.Normalize([0.5] * 3, [0.2] * 3), T.ToDtype("bfloat16")]},
        {"num_workers": 1},
    ],
    ids=str,
)
def test_a_loaders_batch_in_each_form(show, loader, annotated, options):
    with loader(annotated, 4, **options) as batches:
        sheet = show(next(iter(batches)))
    check_annotated(sheet)
    assert sheet["filler"] == ("padded" in options)


@pytest.mark.parametrize("collate", [None, recordio.NoOpCollate])
def test_views_are_side_by_side(show, loader, collate):
    views = T.Views([[T.RandomResizedCrop(32)], [T.RandomResizedCrop(16)]])
    sheet = show(next(iter(loader(VAL, 2, transform=views, collate=collate))))
    assert [len(image) for image in sheet["images"]] == [32, 16, 32, 16]
    assert sheet["titles"][::2] == ["circle"] * 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@pytest.mark.parametrize("name", ["voc", "coco"])
def test_detection_names_its_classes_despite_the_background(show, loader, tmp_path, name):
    source, options = SOURCES[name](tmp_path)
    stored = show(source := Dataset(source, **options))["boxes"]
    for collate in None, recordio.DetectionCollate():
        boxes = show(next(iter(loader(source, collate=collate))))["boxes"]
        assert [[box[4] for box in own] for own in boxes] == [[box[4] for box in own] for own in stored]


def test_mixed_labels_are_told_as_shares(show, loader):
    mixing = [T.ToTensor(), T.MixUp(alpha=5.0, num_classes=4)]
    batch = next(iter(loader(Dataset(VAL)[9:11], 2, transform=mixing)))
    assert f"circle {batch[1][0, 0]:.0%}" in show(batch)["titles"][0]


def test_a_batch_is_as_plain_as_ever_and_nothing_keeps_it(show, loader):
    batches = loader(VAL, 4)
    batch, later = next(batches), next(batches)
    assert type(batch) is tuple and not vars(batch[0]) and b"recordio" not in pickle.dumps(batch)
    images, labels = batch
    assert show((images, labels))["titles"] == ["circle"] * 4
    # These only look like it.
    assert show((images, labels + 1)) is show([batch, later]) is show((images,)) is None
    alive = [weakref.ref(images), weakref.ref(batches)]
    batches.close()
    del batch, images, batches
    gc.collect()
    assert [each() for each in alive] == [None, None]
    assert show(later) is not None
    del later
    gc.collect()
    assert not notebook._given


def test_outside_ipython_nothing_is_noted(loader):
    batch = next(iter(loader(VAL, 4)))
    assert id(batch[0]) not in notebook._given


def test_other_containers_show_as_before(shell, loader):
    class Own(tuple):
        def _repr_png_(self):
            return b"own"

    png = shell.display_formatter.formatters["image/png"]
    png.for_type(list, lambda value: b"earlier")
    next(iter(loader(VAL))), next(iter(loader(VAL, collate=recordio.NoOpCollate)))
    (endless := []).append(endless)
    assert (png(Own()), png([1]), png((1, 2)), png((endless,))) == (b"own", b"earlier", None, None)


def test_a_jax_batch(show, annotated):
    jax = pytest.importorskip("jax")
    rows = 4 * jax.device_count()
    batch = next(iter(recordio.jax.Loader(annotated, rows)))
    check_annotated(show(batch))
    assert show(batch)["filler"] == rows - 3
    images, labels, mask = batch = next(iter(recordio.jax.Loader(VAL, rows)))
    assert list(map(id, jax.tree.leaves(batch))) == [id(images), id(labels), id(mask)]
    assert show(batch)["titles"][0] == "circle"
