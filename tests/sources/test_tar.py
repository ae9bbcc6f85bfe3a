"""WebDataset, and archives of class folders."""

import io
import os
import random
import tarfile
import zipfile

import numpy as np
import pytest

from recordio import CorruptRecordError, Dataset, RecordIOError, RecordIter, packing
from recordio.sources.opening import open_with
from recordio.sources.options import Opening
from recordio.sources.sharded import streams
from tests.sources.containers import IMAGES, LABELS, batches, library, rec, tar, webdataset
from tests.support import decoded, encoded, picture

A, B = IMAGES[:2]
PAIRS = [
    member
    for n, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True))
    for member in ((f"{n}.jpg", image), (f"{n}.cls", b"%d" % label))
]


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


def for_packing(paths, **options):
    return Dataset(open_with(paths, Opening(packing=True, **options)))


def test_the_samples_are_those_that_webdataset_reads(tmp_path):
    samples = [
        {"png" if n % 2 else "jpg": picture(n), "npy": np.arange(n, dtype=np.int16), "cls": n, "id": -n}
        | ({"txt": f"é {n}"} if n else {})
        for n in range(5)
    ]
    data = Dataset(path := webdataset(tmp_path / "a.tar", samples))
    theirs = list(library("webdataset").WebDataset(path, shardshuffle=False).decode("rgb8"))
    assert len(data) == len(theirs) == 5 and data.labels.tolist() == list(range(5))
    for ours, their in zip(data, theirs, strict=True):
        assert list(ours) == ["label", "id", "image", "npy", "txt"]
        assert (ours["label"], ours["id"], ours["txt"]) == (their["cls"], their["id"], their.get("txt"))
        assert np.array_equal(ours["image"], their["jpg"] if "jpg" in their else their["png"])
        assert ours["npy"].dtype == np.int16 and np.array_equal(ours["npy"], their["npy"])


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_names_and_contents_are_tarfiles_in_each_form(tmp_path, form):
    names = ["a", "b", "é" * 40, "c" * 96, "folder/" * 15 + "d", "e", "f"]
    with tarfile.open(tmp_path / "a.tar", "w", format=form) as archive:
        for number, name in enumerate(names):
            info = tarfile.TarInfo(name + ".bin")
            info.size, info.mtime = 256 * number, 1.5 * number
            archive.addfile(info, io.BytesIO(bytes([number]) * info.size))
    data = Dataset(tmp_path / "a.tar")
    assert [data.source.locate(number)[1] for number in range(len(data))] == names
    assert list(data) == [{"bin": bytes([number]) * 256 * number} for number in range(len(names))]


def test_members_in_any_order(tmp_path):
    wanted = batches(rec(tmp_path / "same.rec"), shuffle=True, seed=0)
    labels_last = PAIRS[::2] + random.Random(0).sample(PAIRS[1::2], len(LABELS))
    assert batches(tar(tmp_path / "a.tar", labels_last), shuffle=True, seed=0) == wanted


def test_a_key_that_comes_again_is_another_sample(tmp_path):
    data = Dataset(tar(tmp_path / "a.tar", PAIRS[:4] + PAIRS[:4]))
    assert data.labels.tolist() == LABELS[:2] * 2


def test_other_files_beside_a_label_are_its_extra_or_fields(tmp_path):
    path = tar(tmp_path / "a.tar", [*PAIRS[:2], ("0.json", b'{"w": 1}'), ("0.txt", b"x"), *PAIRS[2:4]])
    assert next(iter(RecordIter(path, 2))).extras == [{"json": {"w": 1}, "txt": "x"}, None]
    assert [(each["json"], each["label"]) for each in Dataset(path, kind="fields")] == [
        ('{"w": 1}', 0),
        (None, 1),
    ]


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        ([("x.jpg", A)], 'it has jpg, where most .* kind="fields"'),
        ([("x.cls", b"1")], "it has cls, where most"),
        ([("x.jpg", A), ("x.cls", b"cat")], "its cls is not an integer"),
        ([("x.jpg", A), ("x.cls", b"16777217")], "too large for float32"),
        ([("x.jpg", A), ("x.cls", b"1"), ("x.json", b"{")], "its json is malformed"),
    ],
)
def test_an_odd_first_sample_is_the_one_that_is_skipped(tmp_path, odd, reason):
    path = tar(tmp_path / "a.tar", odd + PAIRS)
    with pytest.raises(CorruptRecordError, match=f"a.tar, key 'x', offset 0: .*{reason}"):
        batches(path)
    assert sum(4 - pad for *_, pad in batches(path, on_error="skip")) == len(IMAGES)


def test_odd_samples_do_not_shape_the_fields(tmp_path):
    members = [(f"{n}.npy", npy(np.ones(3, "f4" if n else "i8"))) for n in range(3)]
    data = Dataset(tar(tmp_path / "a.tar", [("README.md", b"words"), *members]))
    assert data.schema == {"npy": {"type": "array", "dtype": "float32", "shape": [3]}}
    for position, reason in enumerate(["it has only md", r"its npy is int64\[3\], where most"]):
        with pytest.raises(CorruptRecordError, match=reason):
            data[position]


def test_masks_and_deep_images_keep_their_values(tmp_path):
    mask, depth = picture(1)[..., 0] // 64, picture(2)[..., 0].astype(np.uint16) * 200
    files = {"left.jpg": encoded(picture(0)), "seg.png": encoded(mask, "PNG"), "z.png": encoded(depth, "PNG")}
    sample = Dataset(tar(tmp_path / "a.tar", [(f"a.{own}", data) for own, data in files.items()]))[0]
    assert list(sample) == ["left", "seg", "z"]
    assert np.array_equal(sample["seg"], mask) and np.array_equal(sample["z"].squeeze(), depth)


def test_two_images_with_no_names_are_named_by_format(tmp_path):
    data = Dataset(tar(tmp_path / "a.tar", [("a.jpg", A), ("a.png", IMAGES[4])]))
    assert list(data[0]) == ["jpg", "png"]


def test_hard_links_are_followed_and_symbolic_ones_are_not(tmp_path):
    (folder := tmp_path / "d").mkdir()
    for name, data in PAIRS[2:4]:
        (folder / name).write_bytes(data)
        os.link(folder / name, folder / name.replace("1", "2"))
    (folder / "3.jpg").symlink_to(tmp_path / "outside.jpg")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(folder, ".")
    data = Dataset(open_with(tmp_path / "a.tar", opening := Opening()))
    assert [(image.tobytes(), label) for image, label in data] == [(decoded(B).tobytes(), 1)] * 2
    assert opening.notes == ["Files left out as hidden or not samples: 1 (./3.jpg)."]


@pytest.mark.parametrize(
    "names",
    [
        ["dog/1.jpg", "cat/1.jpg", "cat/deeper/2.png"],
        ["./data/train/dog/1.jpg", "./data/train/cat/1.jpg", "./data/train/cat/2.jpg"],
        ["dog/dog.0.jpg", "cat/cat.0.jpg", "cat/cat.1.jpg"],
        ["dog/a_jpg.rf.1f.jpg", "cat/b_jpg.rf.2e.jpg", "cat/b_jpg.rf.3d.jpg"],
    ],
)
def test_class_folders(tmp_path, names):
    litter = [("README.txt", b"x"), ("__MACOSX/cat/._1.jpg", b"x"), ("cat/.old/1.jpg", b"x")]
    data = Dataset(tar(tmp_path / "a.tar", [*zip(names, IMAGES, strict=False), *litter]))
    assert (data.classes, data.labels.tolist()) == (["cat", "dog"], [1, 0, 0])
    assert batches(data) == batches(rec(tmp_path / "same.rec", IMAGES[:3], [1, 0, 0]))


def test_classes_are_numbered_over_all_the_files(tmp_path):
    both = tar(tmp_path / "0.tar", [("train/fox/1.jpg", A), ("train/cat/1.jpg", B)])
    one = tar(tmp_path / "1.tar", [("train/dog/1.jpg", A)])
    assert Dataset([both, one]).labels.tolist() == [2, 0, 1]
    assert Dataset(one, classes=["cat", "dog"]).labels.tolist() == [1]
    assert list(Dataset(one)[0]) == ["image"]


@pytest.mark.parametrize(
    "names",
    [
        ["images/1.jpg", "masks/1.png"],
        ["1.jpg", "2.jpg", "metadata.jsonl"],
        ["images/a/1.jpg", "labels/a/1.txt"],
        ["train/a/1.jpg", "val/a/1.jpg"],
    ],
)
def test_folders_that_are_no_classes_are_refused(tmp_path, names):
    with pytest.raises(RecordIOError, match=r"a\.tar: .*format='folder'"):
        Dataset(tar(tmp_path / "a.tar", [(name, A) for name in names]))


def test_a_validation_set_that_lacks_a_class_is_refused(tmp_path):
    train = tar(tmp_path / "train.tar", [(f"{name}/1.jpg", A) for name in ("cat", "dog", "fox")])
    val = tar(tmp_path / "val.tar", [("cat/1.jpg", A), ("fox/1.jpg", B)])
    with pytest.raises(RecordIOError, match=r"'fox' would be label 1 in .*val\.tar, but is 2 .*classes="):
        Dataset(val)
    assert Dataset(val, classes=Dataset(train).classes).labels.tolist() == [0, 2]


def test_a_wrapper_for_each_file_needs_the_classes(tmp_path):
    paths = [
        tar(tmp_path / f"{n}.tar", [(f"part{n}/dog/1.jpg", A), (f"part{n}/cat/1.jpg", B)]) for n in range(2)
    ]
    with pytest.raises(RecordIOError, match=r"such as 'part0', or such as 'dog'.*classes="):
        Dataset(paths)
    assert Dataset(paths, classes=["cat", "dog"]).labels.tolist() == [1, 0, 1, 0]


def test_keys_with_folders_are_no_classes(tmp_path, caplog):
    names = [f"{folder}/1.{side}.jpg" for folder in "ab" for side in ("left", "right")]
    data = Dataset(path := tar(tmp_path / "a.tar", [(name, A) for name in names]))
    assert "format='folder'" in caplog.text and Dataset(path, format="folder").labels.tolist() == [0, 0, 1, 1]
    assert (len(data), list(data[0]), data.classes) == (2, ["left", "right"], None)


@pytest.mark.parametrize("suffix", ["tar.gz", "tar.bz2", "tar.xz", "zip"])
def test_compressed_archives_are_only_for_packing(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(streams, "_UNPACKED_FILES", 2)
    paths = [str(tmp_path / f"{number}.{suffix}") for number in range(3)]
    for number, path in enumerate(paths):
        members = PAIRS[16 * number :][:16]
        if suffix != "zip":
            tar(path, members, f"w:{suffix[4:]}")
            continue
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members:
                archive.writestr(name, data)
    with pytest.raises(RecordIOError, match=f"0.{suffix} is compressed.*recordio pack"):
        Dataset(paths)
    with for_packing(paths, scratch=str(tmp_path)) as source:
        assert batches(source) == batches(rec(tmp_path / "same.rec"))
    assert len(os.listdir(tmp_path)) == 6


def test_a_cut_or_joined_archive_is_refused(tmp_path):
    path = tmp_path / "a.tar"
    whole = open(tar(path, PAIRS), "rb").read()  # noqa: SIM115
    for content in (
        whole[:700],
        whole[:5000],
        whole.rstrip(b"\0").ljust(len(whole.rstrip(b"\0")) + 511, b"\0"),
        whole * 2,
        whole.replace(b"7.cls", b"7.clz"),
    ):
        path.write_bytes(content)
        with pytest.raises(RecordIOError, match=r"a\.tar: not a whole tar file, in or after \d+"):
            Dataset(path)


def test_a_sample_that_is_too_large_stops_the_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr("recordio.sources.tar.index.MAX_RECORD_BYTES", 100)
    members = [(name, bytes(60)) for name in ("a.x", "b.x", "b.y", "b.z")]
    with pytest.raises(RecordIOError, match=r"with b\.y, sample b is too large"):
        packing.pack(tar(tmp_path / "a.tar.gz", members, "w:gz"), tmp_path / "a.rec")
