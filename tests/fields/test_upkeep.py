"""The toolbox keeps every type of field."""

import json

import numpy as np
import pytest

from recordio import Boxes, Dataset, EncodedImage, RecordIOError
from recordio.upkeep.extract import extract
from recordio.upkeep.merge import merge
from recordio.upkeep.split import split
from recordio.upkeep.verify import verify
from tests.fields.support import painted, written
from tests.fields.test_missing_and_lists import BARE, as_lists, full


def test_split_and_merge_keep_the_samples_and_their_types(tmp_path, path):
    written(path, [full(seed) if seed % 2 else BARE for seed in range(6)])
    parts = split(path, {tmp_path / "a.rec": 0.5, tmp_path / "b.rec": 0.5})
    merged = Dataset(merge(tmp_path / "c.rec", [part.path for part in parts]).path)
    assert merged.schema == Dataset(path).schema
    assert sorted(map(repr, as_lists(list(merged)))) == sorted(map(repr, as_lists(list(Dataset(path)))))


def test_merge_refuses_boxes_of_two_formats(tmp_path, path):
    sources = [
        written(tmp_path / f"{kind}.rec", [{"x": Boxes([[1, 2, 3, 4]], kind)}]) for kind in ("xyxy", "xywh")
    ]
    with pytest.raises(RecordIOError, match=r"xywh boxes.*not xyxy boxes"):
        merge(path, sources)


def test_merge_matches_the_classes_of_objects_by_name(tmp_path, path):
    first = written(tmp_path / "a.rec", [painted(2) | {"label": None}], classes="-ab")
    second = written(tmp_path / "b.rec", [painted(n) | {"label": 1} for n in (2, 0)], classes="-ca")
    merged = Dataset(merge(path, [first, second]).path)
    assert [[merged.classes[n] for n in sample["labels"]] for sample in merged] == [
        ["a", "b"],
        ["c", "a"],
        [],
    ]
    assert [sample["label"] for sample in merged] == [None, 3, 3]


def test_extract_writes_each_value_as_it_is(tmp_path, path):
    sample, folder = full(), tmp_path / "out"
    extract(written(path, [sample, BARE | {"captions": [], "frames": []}]), folder)
    for name in ("boxes", "points", "instances", "mask"):
        stored = np.load(folder / f"0.{name}.npy")
        assert stored.dtype == sample[name].values.dtype and np.array_equal(stored, sample[name].values)
    assert (folder / "0.frames.1.png").read_bytes() == sample["frames"][1].data
    assert [json.loads((folder / f"{n}.captions.json").read_bytes()) for n in (0, 1)] == [["a", "b"], []]
    assert sorted(file.name for file in folder.glob("1.*")) == ["1.captions.json", "1.image.png"]
    schema = json.loads((folder / "schema.json").read_bytes())
    assert (schema["boxes"]["format"], schema["points"]["flip_pairs"]) == ("xywh", [[0, 1]])


def test_verify_decodes_lists_and_deep_images(path):
    deep = EncodedImage(np.arange(3000, dtype=np.float32).reshape(20, 30, 5))
    cut = EncodedImage(full()["image"].data[:-200])
    written(
        path, [each | {"deep": deep} for each in (full(), BARE, full() | {"frames": [BARE["image"], cut]})]
    )
    assert [fault.key for fault in verify(path, decode=True).faults] == [2]


def test_info_spells_each_type(path):
    from click.testing import CliRunner

    from recordio.cli.main import main

    printed = CliRunner().invoke(main, ["info", str(written(path, [full(), BARE]))]).output
    for spelt in ("xywh boxes of float32[?, 4] or None", "a list of images", "masks of bool[?, 30, 40]"):
        assert spelt in printed
