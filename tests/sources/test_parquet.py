"""Parquet files, from Hugging Face's `datasets` and from pyarrow."""

import datetime
import random
import warnings
from pathlib import Path

import numpy as np
import pytest

from recordio import Boxes, CorruptRecordError, Dataset, Mask, RecordIOError, RecordIter
from recordio import transforms as T
from recordio.storage.local import LocalFile
from tests.sources.containers import CLASSES, IMAGES, LABELS, batches, hugging_face, labelled, library, rec
from tests.support import decoded, encoded, picture

pa, pq = library("pyarrow"), library("pyarrow.parquet")

from recordio.sources.parquet import files, groups, rows  # noqa: E402


def table(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return str(path)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [False, True])
def test_uncompressed_bytes_are_found_in_any_pages(tmp_path, version, dictionary):
    rng = random.Random(0)
    values = [
        None if rng.random() < 0.2 or 300 < n < 350 else rng.randbytes(rng.randrange(9)) * 9
        for n in range(900)
    ]
    options = {
        "data_page_size": 300,
        "write_batch_size": 20,
        "dictionary_pagesize_limit": 4000,
        "row_group_size": 400,
    }
    schema = pa.schema([("a", pa.binary()), pa.field("b", pa.large_binary(), nullable=False)])
    columns = pa.table({"a": values, "b": [b"%d" % (n % 70 // 9) for n in range(900)]}, schema)
    path = table(
        tmp_path / "a.parquet",
        columns,
        compression="none",
        data_page_version=version,
        use_dictionary=dictionary,
        **options,
    )
    data = Dataset(path)
    assert list(data.source.whole.places) == ["a", "b"] and list(data) == columns.to_pylist()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip"])
def test_compressed_pages_of_any_kind(tmp_path, monkeypatch, version, compression):
    images = [image + bytes(999) for image in IMAGES]
    options = {"data_page_version": version, "write_batch_size": 3, "dictionary_pagesize_limit": 5000}
    columns = {"image": images, "label": LABELS}
    path = table(
        tmp_path / "a.parquet", columns, compression=compression, write_page_checksum=True, **options
    )
    data = Dataset(path)
    if compression != "gzip":  # The others' images are not copied by pyarrow.
        monkeypatch.setattr(files.ParquetShard, "read", None)
    assert data.source.read(np.arange(len(images))).payloads() == images


@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_images_that_repeat_count_in_full(tmp_path, compression):
    path = table(
        tmp_path / "a.parquet", {"image": IMAGES[:1] * 500, "label": [0] * 500}, compression=compression
    )
    assert Dataset(path).source.mean_bytes == len(IMAGES[0])


def test_an_encoding_that_has_no_ranges_is_left_to_pyarrow(tmp_path):
    options = {
        "compression": "none",
        "use_dictionary": False,
        "column_encoding": {"image": "DELTA_BYTE_ARRAY"},
    }
    path = table(tmp_path / "a.parquet", {"image": IMAGES, "label": LABELS}, **options)
    assert batches(path) == batches(rec(tmp_path / "same.rec"))


def test_the_samples_are_those_that_datasets_reads(tmp_path):
    ds = library("datasets")
    objects = {"bbox": ds.List(ds.List(ds.Value("float32"), length=4)), "name": ds.List(ds.Value("string"))}
    features = ds.Features(
        img=ds.Image(),
        views=ds.List(ds.Image()),
        label=ds.ClassLabel(names=CLASSES),
        text=ds.Value("string"),
        grid=ds.Array2D((2, 2), "int16"),
        objects=objects,
        parts=ds.List({"area": ds.Value("int32")}),
    )
    samples = [
        {
            "img": IMAGES[n],
            "views": IMAGES[:n],
            "label": n,
            "text": f"é{n}" if n else None,
            "grid": [[n, 1], [2, 3]],
            "objects": {"bbox": [[1, 2, 3, 4.5]] * n, "name": ["a"] * n},
            "parts": [{"area": 7}] * n,
        }
        for n in range(3)
    ]
    ds.Dataset.from_list(samples, features).to_parquet(path := str(tmp_path / "a.parquet"))
    data = Dataset(path, fields={"objects.bbox": Boxes.spec(format="xywh")})
    assert (data.classes, data.labels.tolist()) == (CLASSES, [0, 1, 2])
    for n, their in enumerate(ds.Dataset(pq.read_table(path))):
        ours = data[n]
        assert np.array_equal(ours["img"], their["img"]) and len(ours["views"]) == n
        assert all(map(np.array_equal, ours["views"], their["views"]))
        assert (ours["label"], ours["text"], ours["grid"].tolist()) == (
            their["label"],
            their["text"],
            their["grid"],
        )
        assert (
            ours["objects.bbox"].shape == (n, 4) and ours["objects.bbox"].tolist() == their["objects"]["bbox"]
        )
        assert (ours["objects.name"], ours["parts.area"].tolist()) == (their["objects"]["name"], [7] * n)
    assert batches(Dataset(path, label="label")) == batches(rec(tmp_path / "a.rec", IMAGES[:3], range(3)))


def test_plain_columns(tmp_path):
    columns = {
        "day": [datetime.date(2020, 1, 2), None],
        "polygons": [[[1, 2], [3]], []],
        "flag": [True, False],
        "kind": pa.array(["007", "x"]).dictionary_encode(),
        "nothing": [None, None],
        "a.b": pa.array([[1, 2], [3, 4]], pa.list_(pa.uint8(), 2)),
    }
    first, second = Dataset(table(tmp_path / "a.parquet", columns))
    assert first.pop("a.b").tolist() == [1, 2] and (second["day"], second["polygons"]) == (None, "[]")
    assert first == {
        "day": "2020-01-02",
        "polygons": "[[1, 2], [3]]",
        "flag": True,
        "kind": "007",
        "nothing": None,
    }


def test_boxes_of_no_stated_length_and_masks_move_with_the_image(tmp_path):
    mask, image = picture(1)[..., 0] // 64, encoded(picture(0))
    columns = {"image": [image] * 2, "seg": [encoded(mask, "PNG")] * 2, "bbox": [[], [[1.0, 2, 11, 12]]]}
    declared = {"seg": Mask, "bbox": Boxes.spec(format="xyxy")}
    data = Dataset(table(tmp_path / "a.parquet", columns), T.RandomHorizontalFlip(1), fields=declared)
    assert data[1]["bbox"].tolist() == [[29, 2, 39, 12]] and data[0]["bbox"].shape == (0, 4)
    assert np.array_equal(data[1]["seg"], mask[:, ::-1]) and np.array_equal(
        data[1]["image"], decoded(image)[:, ::-1]
    )


def test_text_labels_are_numbered_over_all_the_files(tmp_path):
    table(tmp_path / "train-0.parquet", {"jpg": IMAGES[:2], "label": ["fox", "cat"]})
    table(tmp_path / "train-1.parquet", {"jpg": IMAGES[:1], "label": ["dog"]})
    data = Dataset(tmp_path / "*.parquet")
    assert (data.classes, data.labels.tolist()) == (CLASSES, [2, 0, 1])
    with pytest.raises(RecordIOError, match="'fox' would be label 0"):
        Dataset(table(tmp_path / "test.parquet", {"jpg": IMAGES[:1], "label": ["fox"]}))


@pytest.mark.parametrize("container", ["parquet", "old.parquet"])
def test_null_images_and_labels_are_named(tmp_path, container):
    path = labelled(tmp_path, container, [IMAGES[0], None, *IMAGES[2:4]], [0, 1, None, -1])
    for position, reason in (1, "only a path"), (2, "label is null"):
        with pytest.raises(CorruptRecordError, match=f"key {position}: .*{reason}"):
            Dataset(path)[position]
    fields = Dataset(path, kind="fields")
    assert (Dataset(path)[3][1], fields[1]["image"], fields[2]["label"]) == (-1, None, None)


def test_files_that_number_their_classes_differently_are_refused(tmp_path):
    ds = library("datasets")
    hugging_face().cast_column("label", ds.ClassLabel(names=CLASSES[::-1])).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(RecordIOError, match="differ in their columns or classes"):
        Dataset([labelled(tmp_path, "parquet"), tmp_path / "b.parquet"])


@pytest.fixture
def bytes_read(monkeypatch):
    """With room for only two row groups, as if the files were large."""
    sizes, read_into = [], LocalFile.read_into
    for module in (rows, groups):
        monkeypatch.setattr(module, "CACHE_BYTES", 1)
    monkeypatch.setattr(
        LocalFile, "read_into", lambda *given: sizes.append(len(given[2])) or read_into(*given)
    )
    return sizes


def test_compressed_row_groups_name_chunks_which_read_them_once(tmp_path, bytes_read):
    images = [image + random.Random(n).randbytes(30_000) for n, image in enumerate(IMAGES * 20)]
    path = table(tmp_path / "a.parquet", {"image": images, "label": LABELS * 20}, row_group_size=23)
    with pytest.warns(UserWarning, match='a.parquet.* 23 times the data. Pass shuffle="chunks"'):
        RecordIter(path, 4, shuffle=True)
    loader = RecordIter(path, 4, data_shape=(3, 8, 8), shuffle="chunks")
    bytes_read.clear()
    assert sorted(at for batch in loader for at in batch.position.tolist()) == list(range(len(images)))
    assert sum(bytes_read) < 1.2 * Path(path).stat().st_size


def test_uncompressed_images_are_shuffled_without_their_row_groups(tmp_path, bytes_read, monkeypatch):
    data = Dataset(labelled(tmp_path, "parquet"))
    monkeypatch.setattr(files.ParquetShard, "read", None)
    with warnings.catch_warnings(action="error"):
        assert len(batches(data, shuffle=True)) == 6


def test_a_damaged_row_group_is_skipped(tmp_path):
    path = Path(labelled(tmp_path, "old.parquet"))
    at, data = pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset, path.read_bytes()
    path.write_bytes(data[:at] + b"\xff" * 40 + data[at + 40 :])
    with pytest.raises(CorruptRecordError, match=r"key 5: .* in row group 1"):
        batches(path)
    assert sum(4 - pad for *_, pad in batches(path, on_error="skip")) == len(IMAGES) - 5


@pytest.mark.parametrize("container", ["parquet", "old.parquet"])
def test_any_damage_is_our_own_error_with_the_files_name(tmp_path, container):
    path = Path(labelled(tmp_path, container, IMAGES[:2], LABELS[:2]))
    whole, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(150):
        at = rng.choice([rng.randrange(4, 60), rng.randrange(len(IMAGES[0] + IMAGES[1]) // 2, len(whole))])
        path.write_bytes(whole[:at] + bytes([rng.randrange(256)]) + whole[at + 1 :])
        try:
            list(Dataset(path))
        except RecordIOError as error:
            refused += 1
            assert path.name in str(error)
    assert refused


def test_a_footer_that_would_abort_pyarrow_is_refused(tmp_path):
    """The column is made a required one, which its statistics contradict."""
    path = Path(table(tmp_path / "a.parquet", {"image": [IMAGES[0], None]}))
    optional = b"\x25\x02\x18\x05image"
    assert path.read_bytes().count(optional) == 1
    path.write_bytes(path.read_bytes().replace(optional, b"\x25\x00\x18\x05image"))
    with pytest.raises(CorruptRecordError, match=r"a\.parquet"):
        list(Dataset(path))


def test_claims_past_the_limits_are_refused(tmp_path, monkeypatch):
    with pq.ParquetWriter(tmp_path / "a.parquet", pa.schema([("a", pa.null())])) as out:
        out.write_table(pa.table({"a": pa.nulls(2**26)}), 2**26)
    monkeypatch.setattr("recordio.sources.sharded.streams.MAX_ARCHIVE_RATIO", 2)
    with pytest.raises(RecordIOError, match=r"a\.parquet: with its 67,108,864 rows"):
        Dataset(tmp_path / "a.parquet")
    monkeypatch.setattr(files, "MAX_ROW_GROUP_BYTES", 1000)
    with pytest.raises(RecordIOError, match=r"row group \d unpacks to .* smaller row groups"):
        Dataset(labelled(tmp_path, "old.parquet"))
