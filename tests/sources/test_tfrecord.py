"""TFRecord files of `tf.train.Example`."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordio import CorruptRecordError, Dataset, RecordIOError
from recordio.sources.opening import open_with
from recordio.sources.options import Opening
from recordio.sources.tfrecord import example, framing
from tests.sources.containers import CLASSES, IMAGES, LABELS, batches, labelled, library, rec, tfrecord
from tests.support import decoded


def framed(payload, size=None):
    length = struct.pack("<Q", len(payload) if size is None else size)
    masked = library("tfrecord").TFRecordWriter.masked_crc
    return length + masked(length) + payload + masked(payload)


def imagenet(path):
    samples = [
        {
            "image/encoded": (image, "byte"),
            "image/class/label": (label + 1, "int"),
            "image/class/synset": (CLASSES[label].encode(), "byte"),
            "image/height": (44, "int"),
            "image/format": (b"JPEG", "byte"),
            "image/object/bbox/xmin": ([0.25] * label, "float"),
        }
        for image, label in zip(IMAGES, LABELS, strict=True)
    ]
    return tfrecord(path, samples)


def test_imagenets_labels_stay_from_one_unless_classes_renumbers_them(tmp_path, caplog):
    path = imagenet(tmp_path / "train-00000-of-00001")
    data = Dataset(tmp_path / "train-*-of-00001")
    assert "numbers the classes from 1" in caplog.text
    assert (data.classes, data.labels.tolist()) == (["background", *CLASSES], [label + 1 for label in LABELS])
    assert batches(Dataset(path, classes=CLASSES)) == batches(rec(tmp_path / "same.rec"))
    assert Dataset(path, kind="fields")[2]["image/object/bbox/xmin"].tolist() == [0.25] * LABELS[2]


def test_tfds_names_its_classes_beside_the_records(tmp_path):
    pairs = zip(IMAGES, LABELS, strict=True)
    samples = [
        {"image": (image, "byte"), "label": (n, "int"), "file_name": (b"x", "byte")} for image, n in pairs
    ]
    path = tfrecord(tmp_path / "set-train.tfrecord-00000-of-00001", samples)
    (tmp_path / "label.labels.txt").write_text("\n".join(CLASSES) + "\n")
    assert Dataset(path).classes == CLASSES and batches(path) == batches(rec(tmp_path / "same.rec"))


def test_the_samples_are_those_that_tfrecord_reads(tmp_path):
    samples = [
        {
            "photo": (IMAGES[n], "byte"),
            "kind": (n, "int"),
            "tokens": ([-(2**63), 2**63 - 1, -1, 300, 0][: n + 2], "int"),
            "vector": ([n / 3, 1e30], "float"),
            "raw": (bytes([255, n]), "byte"),
        }
        | ({"words": ([b"a", "é".encode()], "byte")} if n else {})
        for n in range(4)
    ]
    data = Dataset(path := tfrecord(tmp_path / "a.tfrecord", samples))
    theirs = list(library("tfrecord").tfrecord_loader(path, None))
    for n, (ours, their) in enumerate(zip(data, theirs, strict=True)):
        assert np.array_equal(ours["photo"], decoded(their["photo"])) and ours["raw"] == their["raw"]
        for name in ("kind", "tokens", "vector"):
            assert np.ravel(ours[name]).tobytes() == their[name].tobytes()
        assert ours["words"] == (["a", "é"] if n else None)
    assert batches(Dataset(path, image="photo", label="kind")) == batches(
        rec(tmp_path / "a.rec", IMAGES[:4], range(4))
    )
    with pytest.raises(ValueError, match=r"label='knd' is not in .*'kind'"):
        Dataset(path, image="photo", label="knd")


def test_numbers_that_are_not_packed():
    integers, floats = b"\x1a\x05\x08\x01\x08\xac\x02", b"\x12\x05\x0d" + struct.pack("<f", 1.5)
    entries = b"".join(
        b"\x0a\x0c\x12\x07" + own + b"\x0a\x01" + key for key, own in ((b"i", integers), (b"f", floats))
    )
    data = b"\x0a\x1c" + entries
    theirs = library("tfrecord.example_pb2").Example.FromString(data).features.feature
    ours = example.features(data, len(data))
    assert ours["i"].numbers(data).tolist() == list(theirs["i"].int64_list.value) == [1, 300]
    assert ours["f"].numbers(data).tolist() == list(theirs["f"].float_list.value) == [1.5]


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1), st.integers(0, 99), st.integers(0, 255))
def test_any_integers_and_any_damage_to_them(values, at, byte):
    data = library("tfrecord").TFRecordWriter.serialize_tf_example({"n": (values, "int")})
    assert example.features(data, len(data))["n"].numbers(data).tolist() == values
    data = data[:at] + bytes([byte]) + data[at + 1 :]
    try:
        spans = [span for own in example.features(data, len(data)).values() for span in own.spans]
    except ValueError:
        spans = []
    assert all(0 <= start <= end <= len(data) for _, start, end in spans)


def test_an_example_over_the_limits_is_not_unpacked(monkeypatch):
    monkeypatch.setattr(example, "MAX_EXAMPLE_VALUES", 5)
    monkeypatch.setattr(example, "MAX_EXAMPLE_INTEGER_BYTES", 15)
    for value in ([b""] * 3, "byte"), ([1] * 9, "int"):
        data = library("tfrecord").TFRecordWriter.serialize_tf_example({"a": value, "b": value})
        with pytest.raises(ValueError, match="over the limit"):
            example.features(data, len(data))


def test_one_pass_of_the_checksum_finds_any_flipped_bit():
    records = [framed(payload) for payload in (b"", b"abc", b"12345")]
    data, sizes = np.frombuffer(bytearray().join(records), np.uint8), np.array(list(map(len, records)))
    assert framing.all_intact(data, sizes.cumsum() - sizes, sizes)
    for at in range(len(data)):
        data[at] ^= 4
        assert not framing.all_intact(data, sizes.cumsum() - sizes, sizes)
        data[at] ^= 4


def test_a_record_that_fails_its_checksum_is_skipped(tmp_path):
    path = Path(labelled(tmp_path, "tfrecord"))
    path.write_bytes(path.read_bytes().replace(IMAGES[0][-20:], bytes(20)))
    with pytest.raises(CorruptRecordError, match="key 0, offset 0: it fails its checksum"):
        _ = Dataset(path).labels
    assert sum(4 - pad for *_, pad in batches(path, on_error="skip")) == len(IMAGES) - 1


@pytest.mark.parametrize(
    ("tail", "reason"),
    [
        (lambda: framed(b"x", 2**62), "over the limit"),
        (lambda: framed(b"x", 2**28), "cut off"),
        (lambda: framed(b"x")[:5], "cut off"),
        (lambda: bytes(40), "no TFRecord starts here"),
    ],
)
def test_a_broken_frame_is_refused_with_its_place(tmp_path, tail, reason):
    (tmp_path / "a.tfrecord").write_bytes(framed(b"abcd") + tail())
    with pytest.raises(CorruptRecordError, match=f"a.tfrecord, offset 20: .*{reason}"):
        Dataset(tmp_path / "a.tfrecord")


def test_other_payloads(tmp_path):
    (path := tmp_path / "a.tfrecord").write_bytes(framed(b"12") + framed(b"345"))
    with pytest.raises(RecordIOError, match="kind='bytes' or decode="):
        Dataset(path)
    assert (list(Dataset(path, kind="bytes")), list(Dataset(path, decode=int))) == (
        [b"12", b"345"],
        [12, 345],
    )


def test_gzip_is_only_for_packing(tmp_path):
    plain = labelled(tmp_path, "tfrecord")
    (path := tmp_path / "a.tfrecord.gz").write_bytes(gzip.compress(Path(plain).read_bytes()))
    with pytest.raises(RecordIOError, match="recordio pack"):
        Dataset(path)
    assert batches(Dataset(open_with(path, Opening(packing=True)))) == batches(plain)
