"""merge, split and extract."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from recordio import CorruptRecordError, Dataset, Reader, Writer
from recordio.errors import RecordIOError
from recordio.packing import pack
from recordio.records.names import Names
from recordio.sources.rec.header import split_header
from recordio.upkeep.extract import extract
from recordio.upkeep.merge import merge
from recordio.upkeep.split import split, split_into_shards
from recordio.upkeep.verify import verify
from tests.support import EXPECTED, GOLDEN, encoded, picture
from tests.upkeep.makers import as_insightface_loads, foreign, images, keyed, patch

FACES = [GOLDEN / "face/array_labels/train.rec", GOLDEN / "face/scalar_labels/train.rec"]


def bodies(*paths):
    return [bytes(split_header(payload)[-1]) for path in paths for payload in Reader(path)]


@pytest.mark.parametrize(
    ("names", "rule", "labels", "classes"),
    [
        (("ab", "cba"), None, [0, 1, 2, 1, 0], "abc"),
        (("ab", "cba"), "shift", [0, 1, 2, 3, 4], ["a", "b", "c", "b (3)", "a (4)"]),
        (("ab", None), "shift", [0, 1, 2, 3, 4], "ab234"),
        ((None, None), None, [0, 1, 0, 1, 2], None),
        ((None, None), "shift", [0, 1, 2, 3, 4], None),
    ],
)
def test_merge_numbers_the_classes(tmp_path, names, rule, labels, classes):
    parts = [images(tmp_path / "a.rec", [0, 1], names[0]), images(tmp_path / "b.rec", [0, 1, 2], names[1], 5)]
    merge(tmp_path / "out.rec", parts, labels=rule)
    merged = Dataset(tmp_path / "out.rec")
    assert (merged.labels.tolist(), merged.classes) == (labels, classes and list(classes))
    assert bodies(tmp_path / "out.rec") == bodies(*parts)
    assert list(Reader(tmp_path / "out.rec").keys) == list(range(5))
    assert (
        Reader(tmp_path / "out.rec").meta["labels"]
        == Reader(images(tmp_path / "c.rec", labels)).meta["labels"]
    )


def test_merge_refuses_what_it_cannot_do_rightly(tmp_path):
    named, unnamed = images(tmp_path / "a.rec", [0], "x"), images(tmp_path / "b.rec", [2**24])
    out = tmp_path / "out.rec"
    for paths, rule, message in [
        ([named, unnamed], None, "no class names"),
        ([named, unnamed], "shift", "cannot hold"),
        ([named, images(tmp_path / "c.rec", [0], "y")], "keep", "otherwise"),
        ([named, GOLDEN / "plain/magic.rec"], None, "cannot be one dataset"),
        ([named, GOLDEN / "iter/wide.rec"], "shift", "several labels"),
    ]:
        with pytest.raises(RecordIOError, match=message):
            merge(out, paths, labels=rule)
    with pytest.raises(ValueError, match="would replace"):
        merge(named, [named, unnamed], overwrite=True)
    patch(unnamed, 300, b"edit")
    with pytest.raises(CorruptRecordError, match="checksum"):
        merge(out, [named, unnamed], labels="keep")
    assert not list(tmp_path.glob("out*"))


def test_merge_copies_split_records_and_text_keys(tmp_path):
    paths = [GOLDEN / "plain" / name for name in ("magic.rec", "no_records.rec", "string_keys.rec")]
    merge(tmp_path / "a.rec", paths)
    assert (tmp_path / "a.rec").read_bytes() == b"".join(path.read_bytes() for path in paths)
    merge(tmp_path / "b.rec", paths[1:])
    assert keyed(tmp_path / "b.rec") == keyed(paths[2])


def test_merge_shifts_the_classes_of_boxes_and_of_fields(tmp_path):
    boxes = GOLDEN / "det/extended/data.rec"
    merge(tmp_path / "boxes.rec", [boxes, boxes], labels="shift")
    old = np.concatenate(Dataset(boxes).labels)
    assert np.concatenate(Dataset(tmp_path / "boxes.rec").labels).tolist() == [*old, *old + old.max() + 1]
    for name, length in (("a.rec", 2), ("b.rec", 3)):
        with Writer(tmp_path / name) as out:
            out.write_sample({"tokens": np.arange(length), "label": 4})
    merge(tmp_path / "fields.rec", [tmp_path / "a.rec", tmp_path / "b.rec"], labels="shift")
    merged = Dataset(tmp_path / "fields.rec")
    assert [(len(sample["tokens"]), sample["label"]) for sample in merged] == [(2, 4), (3, 9)]


def test_merged_face_sets_keep_their_people_apart(tmp_path):
    first, second = map(as_insightface_loads, FACES)
    plain = images(tmp_path / "plain.rec", [1, 0, 1])
    merge(tmp_path / "train.rec", [*FACES, plain])
    third = [(12, bodies(plain)[0]), (11, bodies(plain)[1]), (12, bodies(plain)[2])]
    wanted = first + [(label + 5, body) for label, body in second] + sorted(third, key=lambda row: row[0])
    assert as_insightface_loads(tmp_path / "train.rec") == wanted
    assert (tmp_path / "property").read_text() == "13,112,112"


def test_shards_that_share_a_property_file_share_their_people(tmp_path):
    parts = [images(tmp_path / "a.rec", [0, 1]), images(tmp_path / "b.rec", [1, 2])]
    (tmp_path / "property").write_text("3,30,40")
    merge(tmp_path / "out/train.rec", parts)
    assert [label for label, _ in as_insightface_loads(tmp_path / "out/train.rec")] == [0, 1, 1, 2]


def test_a_face_set_splits_and_merges_back(tmp_path):
    faces = as_insightface_loads(FACES[1])
    split(FACES[1], {tmp_path / "a.rec": 0.7, tmp_path / "b.rec": 0.3}, stratify=True)
    parts = as_insightface_loads(tmp_path / "a.rec") + as_insightface_loads(tmp_path / "b.rec")
    merge(tmp_path / "all.rec", [tmp_path / "a.rec", tmp_path / "b.rec"])
    assert sorted(parts) == sorted(as_insightface_loads(tmp_path / "all.rec")) == sorted(faces)


@pytest.mark.skipif("RECORDIO_MXNET_PYTHON" not in os.environ, reason="RECORDIO_MXNET_PYTHON is not set")
def test_real_mxnet_reads_a_merged_face_set(tmp_path):
    merge(tmp_path / "train.rec", FACES)
    script = """
import mxnet as mx
records = mx.recordio.MXIndexedRecordIO("train.idx", "train.rec", "r")
end = int(mx.recordio.unpack(records.read_idx(0))[0].label[0])
print([mx.image.imdecode(mx.recordio.unpack(records.read_idx(key))[1]).shape for key in range(1, end)])
"""
    out = subprocess.check_output(
        [os.environ["RECORDIO_MXNET_PYTHON"], "-c", script], cwd=tmp_path, text=True
    )
    assert out.strip() == str([(112, 112, 3)] * 25)


def test_a_stratified_split_gives_each_part_its_share_of_each_class(tmp_path):
    source = images(tmp_path / "all.rec", [0] * 60 + [1] * 30 + [2] * 10, "abc")
    ratios = {tmp_path / "a.rec": 0.7, tmp_path / "b.rec": 0.2, tmp_path / "c.rec": 0.1}
    split(source, ratios, stratify=True)
    assert [list(Counter(Dataset(path).labels.tolist()).values()) for path in ratios] == [
        [42, 21, 7],
        [12, 6, 2],
        [6, 3, 1],
    ]
    assert sorted(row for path in ratios for row in keyed(path)) == keyed(source)
    assert Dataset(tmp_path / "c.rec").classes == list("abc")
    dealt = keyed(tmp_path / "b.rec")
    for seed in (0, 1):
        split(source, ratios, stratify=True, seed=seed, overwrite=True)
        assert (keyed(tmp_path / "b.rec") == dealt) == (seed == 0)


def test_shards_merge_back_to_the_same_files(tmp_path):
    source = GOLDEN / "im2rec/packed/pass_through/data.rec"
    assert [part.records for part in split_into_shards(source, tmp_path / "s/x", 4)] == [3, 4, 4, 4]
    merge(tmp_path / "data.rec", tmp_path / "s")
    for suffix in (".rec", ".idx"):
        assert (tmp_path / f"data{suffix}").read_bytes() == source.with_suffix(suffix).read_bytes()


@pytest.mark.parametrize("published", [1, 2])
def test_a_killed_split_is_evident_and_is_finished_by_running_it_again(tmp_path, published):
    source = images(tmp_path / "all.rec", range(9))
    script = f"""
import os
from recordio.records.writer import RecordWriter
from recordio.upkeep.split import split_into_shards

close, closed = RecordWriter.close, []
def close_and_die(writer):
    closed.append(close(writer))
    if len(closed) == {published}:
        os._exit(9)
RecordWriter.close = close_and_die
split_into_shards("all.rec", "s/part", 3)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    assert ["run it again" in fault.reason for fault in verify(tmp_path / "s").faults] == [True] * published

    last = tmp_path / "s/part-00002-of-00003.rec"
    files = {path: path.read_bytes() for path in map(Path, Names.of(last)[:3])}
    with Writer(last, append=True) as out:
        out.write_image(encoded(picture(99)))
    with pytest.raises(FileExistsError):
        split_into_shards(source, tmp_path / "s/part", 3)
    for path, content in files.items():
        path.write_bytes(content)

    split_into_shards(source, tmp_path / "s/part", 3)
    assert len(os.listdir(tmp_path / "s")) == 9 and not verify(tmp_path / "s").faults
    assert bodies(*sorted(tmp_path.glob("s/*.rec"))) == bodies(source)
    with pytest.raises(FileExistsError):
        split_into_shards(source, tmp_path / "s/part", 3)


@pytest.mark.parametrize("name", ["all.idx", "all.manifest"])
def test_no_output_replaces_a_file_beside_an_input(tmp_path, name):
    source = images(tmp_path / "all.rec", range(4))
    with pytest.raises(ValueError, match="would replace the input"):
        merge(tmp_path / name, [source], overwrite=True)
    with pytest.raises(ValueError, match="would replace the input"):
        split(source, {tmp_path / name: 0.5, tmp_path / "b.rec": 0.5}, overwrite=True)
    assert not verify(source).faults


def test_a_split_that_meets_damage_publishes_no_part(tmp_path):
    source = images(tmp_path / "all.rec", range(9))
    patch(source, int(Reader(source).offsets[8]) + 300, b"edit")
    with pytest.raises(CorruptRecordError):
        split_into_shards(source, tmp_path / "part", 3)
    assert not list(tmp_path.glob("part*"))


@pytest.mark.parametrize(
    "name", [name for name in EXPECTED["files"] if name.startswith(("im", "iter", "det", "face"))]
)
def test_what_is_extracted_packs_back_to_the_same_records(tmp_path, name):
    extract(GOLDEN / name, tmp_path / "out")
    (listed,) = (tmp_path / "out").glob("*.lst")
    pack(listed, tmp_path / "back.rec")
    if name.startswith("face"):
        assert as_insightface_loads(tmp_path / "back.rec") == as_insightface_loads(GOLDEN / name)
    else:
        assert keyed(tmp_path / "back.rec") == keyed(GOLDEN / name)


def test_names_in_records_stay_inside_the_folder_and_replace_nothing(tmp_path):
    names = ["../../up.jpg", "/etc/up.jpg", "C:\\x\\up.jpg", "..", "a\tb\n.jpg", "\0", "é" * 300, " .jpg", ""]
    classes = ["../..", "a/b", "a_b", "a.lst"]
    with Writer(tmp_path / "a.rec", classes=classes) as out:
        for at, name in enumerate(names * 2):
            label = [0.1] if at == 17 else at % 4
            out.write_image(encoded(picture(at)), label, extra={"name": name}, key=f"../{at}", id=2**63 + at)
    folder = tmp_path / "deep/out"
    extract(tmp_path / "a.rec", folder)
    written = [path for path in (tmp_path / "deep").rglob("*") if path.is_file() and path.parent != folder]
    assert all(path.parent.parent == folder for path in written)
    assert sorted(path.read_bytes() for path in written) == sorted(encoded(picture(at)) for at in range(18))
    pack(folder / "a.lst", tmp_path / "back.rec")
    assert keyed(tmp_path / "back.rec") == keyed(tmp_path / "a.rec")
    assert Dataset(tmp_path / "back.rec").classes == classes
    with pytest.raises(OSError, match="empty folder"):
        extract(tmp_path / "a.rec", folder)


def test_extract_stops_at_damage_or_names_it(tmp_path):
    path = foreign("iter/seq.rec", tmp_path / "in")
    patch(path, int(Reader(path).offsets[3]), b"\0")
    with pytest.raises(CorruptRecordError, match="--skip-bad"):
        extract(path, tmp_path / "a")
    assert not list((tmp_path / "a").glob("*.lst"))
    summary = extract(path, tmp_path / "b", skip_bad=True)
    assert (summary.records, len(summary.skipped)) == (22, 1)


def test_extract_of_bytes_and_fields(tmp_path):
    extract(GOLDEN / "plain/sparse_keys.rec", tmp_path / "raw")
    found = {int(path.stem): path.read_bytes() for path in (tmp_path / "raw").iterdir()}
    assert found == dict(keyed(GOLDEN / "plain/sparse_keys.rec"))
    with Writer(tmp_path / "a.rec") as out:
        out.write_sample({"../x": np.arange(3), "text": "é"})
    extract(tmp_path / "a.rec", tmp_path / "fields")
    assert (tmp_path / "fields/0.text.txt").read_text("utf-8") == "é"
    assert np.load(tmp_path / "fields/0..._x.npy").tolist() == [0, 1, 2]


def test_shards_of_two_counts_never_share_a_name(tmp_path):
    source = images(tmp_path / "all.rec", range(6))
    split_into_shards(source, tmp_path / "s/part", 3)
    with pytest.raises(RecordIOError, match="another number of shards"):
        split_into_shards(source, tmp_path / "s/part", 2, overwrite=True)
    split_into_shards(source, tmp_path / "s/part", 3, overwrite=True)
    assert len(Dataset(tmp_path / "s")) == 6


def test_an_extracted_list_keeps_its_extras_and_the_meaning_of_its_labels(tmp_path):
    with Writer(tmp_path / "a.rec", classes=["b", "c"]) as out:
        for key in (1, 0, 7):
            out.write_image(encoded(picture(key)), key % 2, extra={"was": key}, key=key)
    extract(tmp_path / "a.rec", tmp_path / "out")
    listed = tmp_path / "out/a.lst"
    pack(listed, tmp_path / "b.rec", renumber=True, classes=["b", "c", "d"])
    assert list(Reader(tmp_path / "b.rec").keys) == [0, 1, 2]
    assert bodies(tmp_path / "b.rec") == bodies(tmp_path / "a.rec")
    with pytest.raises(RecordIOError, match="'b' would be label 1"):
        pack(listed, tmp_path / "c.rec", classes=["a", "b", "c"])
    listed.write_text(listed.read_text() + "7\t0\tb/0.jpg\n")
    with pytest.raises(RecordIOError, match="both have the index 7"):
        pack(listed, tmp_path / "c.rec", renumber=True)
