import multiprocessing
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from recordio import Dataset, RecordIter
from recordio.errors import CorruptRecordError, RecordIOError
from recordio.sources import progress
from recordio.sources.options import AmbiguousSource
from recordio.storage.braces import expand_braces
from recordio.storage.stores import Object
from recordio.storage.whole_files import WholeFiles
from tests.storage.conftest import no_cloud  # noqa: F401
from tests.stores import BUCKET, seaweed
from tests.support import ROOT, contents, decoded, encoded, needs_posix, numbered, picture


def put(root, files):
    """`files` maps each path to its bytes, its text, or the seed of a picture."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            content = encoded(picture(content, 8, 6), "PNG" if name.endswith("png") else "JPEG")
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def classed(root, **counts):
    names = [f"{name}/{number:03}.png" for name, count in counts.items() for number in range(count)]
    return put(root, {name: seed for seed, name in enumerate(names)})


def mask(value):
    return encoded(np.full((6, 8), value, np.uint8), "PNG")


def test_class_folders_are_numbered_and_ordered_as_torchvision_does():
    datasets = pytest.importorskip("torchvision.datasets")
    before = sorted(ROOT.glob("data/**/*"))
    ours, theirs = Dataset(ROOT / "data/val"), datasets.ImageFolder(ROOT / "data/val")
    assert (ours.kind, ours.classes, ours.labels.tolist()) == ("images", theirs.classes, theirs.targets)
    assert all(np.array_equal(own[0], other[0]) for own, other in zip(ours, theirs, strict=True))
    assert sorted(ROOT.glob("data/**/*")) == before


def test_hidden_files_links_and_loose_images(tmp_path):
    put(tmp_path, {"b/0.png": 0, "b/in/1.PNG": 1, "a/2.png": 2, "3.png": 3, "a/._2.png": b"", ".x/4.png": 4})
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "b/self").symlink_to("self")
    with pytest.warns(UserWarning, match="outside any class folder have label 2"):
        data = Dataset(tmp_path)
    assert (data.classes, data.labels.tolist()) == (["a", "b", "."], [0, 1, 1, 2])


def test_a_folder_of_records_opens_as_records(tmp_path):
    numbered(classed(tmp_path, a=1, b=1) / "x.rec", 5)
    assert (len(Dataset(tmp_path)), len(Dataset(tmp_path, format="folder"))) == (5, 2)


def test_images_with_no_labels_are_given_none(tmp_path):
    put(tmp_path, {"0.png": 0, "1.png": 1, "README.txt": "words"})
    for data in (Dataset(tmp_path), Dataset(tmp_path / "*.png")):
        assert (data.labels, data.classes, list(data[1])) == (None, None, ["image"])
        assert np.array_equal(data[1]["image"], picture(1, 8, 6))


def test_a_validation_folder_that_lacks_a_class_is_not_renumbered(tmp_path):
    train, val = classed(tmp_path / "train", ant=1, bee=1, cow=1), classed(tmp_path / "val", ant=1, cow=1)
    (train / "aardvark").mkdir()
    with pytest.raises(AmbiguousSource, match=r"'cow' would be label 1.*classes="):
        Dataset(val)
    (tmp_path / "names.txt").write_text("ant\nbee\ncow\n")
    for classes in (train, Dataset(train).classes, tmp_path / "names.txt"):
        assert Dataset(val, classes=classes).labels.tolist() == [0, 2]
    assert Dataset(val, classes=val).labels.tolist() == [0, 1]
    with pytest.raises(RecordIOError, match="'bee' not among"):
        Dataset(train, classes=val)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train/a/0.png": 0, "val/a/0.png": 1}, "its folders are train, val"),
        ({"images/0.png": 0, "labels.csv": "file,label\n0.png,a\n"}, "labels.csv"),
        ({"train2017/0.png": 0, "annotations/a.json": '{"images": [], "annotations": []}'}, "COCO"),
        ({"images/0.png": 0, "masks/other.png": 1}, "not named after"),
        ({"banner.png": 0, "data/a.parquet": b"PAR1"}, "format='parquet'"),
    ],
)
def test_a_folder_that_may_be_something_else_names_the_cause_and_the_option(tmp_path, files, message):
    with pytest.raises(AmbiguousSource, match=message) as error:
        Dataset(put(tmp_path, files))
    assert "format='folder'" in str(error.value)
    assert len(Dataset(tmp_path, format="folder")) == sum(name.endswith("png") for name in files)


def test_an_option_of_another_format_is_refused(tmp_path):
    for source, options in [
        (classed(tmp_path / "in", a=1), {"label": "a"}),
        (tmp_path / "in", {"box_units": "pixels"}),
        (numbered(tmp_path / "a.rec", 1), {"root": tmp_path}),
    ]:
        with pytest.raises(TypeError, match=f"{next(iter(options))}=.* does not apply"):
            Dataset(source, **options)
    with pytest.raises(ValueError, match="format is one of"):
        Dataset(tmp_path, format="zarr")


@pytest.mark.parametrize(("inner", "ending"), [("", ""), ("", "_mask"), ("train/", "")])
def test_images_beside_masks(tmp_path, inner, ending):
    put(tmp_path, {f"images/{inner}{n}.jpg": n for n in range(3)})
    put(tmp_path, {f"masks/{inner}{n}{ending}.png": mask(n + 5) for n in (0, 2)})
    data = Dataset(tmp_path / "images" / inner if inner else tmp_path)
    assert np.array_equal(data[2]["image"], decoded((tmp_path / f"images/{inner}2.jpg").read_bytes()))
    assert (data[2]["mask"].shape, set(data[2]["mask"].flat)) == ((6, 8), {7})
    with pytest.raises(CorruptRecordError, match=r"1\.jpg: .*1\.png: No such file"):
        data[1]


@pytest.mark.parametrize("masks", ["Masks", "GT"])
def test_the_masks_of_a_split_are_found_in_capitals(tmp_path, masks):
    put(tmp_path, {"Images/train/0.jpg": 0, f"{masks}/train/0.png": mask(5)})
    assert set(Dataset(tmp_path / "Images" / "train")[0]["mask"].flat) == {5}


def test_captions_come_from_metadata_or_else_from_text_files(tmp_path):
    put(tmp_path, {"0.png": 0, "0.txt": "\ufeffun café\r\n", "1.png": 1, "2.png": 2, "2.txt": ""})
    assert [sample["caption"] for sample in Dataset(tmp_path)] == ["un café", None, ""]
    put(tmp_path, {"metadata.jsonl": '{"file_name": "2.png", "text": "two", "score": 0.5}\n'})
    [sample] = Dataset(tmp_path)
    assert (sample["text"], sample["score"]) == ("two", 0.5)
    assert np.array_equal(sample["image"], picture(2, 8, 6))


def test_missing_and_damaged_files_are_named_or_skipped(tmp_path):
    data = Dataset(classed(tmp_path, a=4, b=4))
    (tmp_path / "a/001.png").unlink()
    (tmp_path / "b/002.png").write_bytes(b"")
    with pytest.raises(CorruptRecordError, match=r"a/001\.png: No such file"):
        list(RecordIter(data, 4))
    batches = list(RecordIter(data, 4, on_error="skip"))
    seen = [at for batch in batches for at in batch.position[: 4 - batch.num_batch_padd].tolist()]
    assert seen == [0, 2, 3, 4, 5, 7]


@pytest.mark.parametrize("change", [{"a/new.png": 9}, {"a/000.png": 9}])
def test_resuming_works_on_a_copy_and_is_refused_after_a_change(tmp_path, change):
    batches = RecordIter(classed(tmp_path / "one", a=5, b=4), 2, shuffle=True, seed=1)
    batches.next()
    state, wanted = batches.state_dict(), contents(batches.next())
    copy = RecordIter(classed(tmp_path / "two", a=5, b=4), 2, shuffle=True, seed=1)
    copy.load_state_dict(state)
    assert contents(copy.next()) == wanted
    with pytest.raises((ValueError, RecordIOError), match="dataset"):
        RecordIter(put(tmp_path / "two", change), 2, shuffle=True, seed=1).load_state_dict(state)


def total_of(data):
    return int(data[3][0].sum())


def test_a_pickle_or_a_fork_reads_from_any_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(classed(tmp_path / "in", a=2, b=2).parent)
    data = Dataset("in")
    monkeypatch.chdir("/")
    with multiprocessing.Pool(1) as pool:
        assert pool.apply(total_of, [data]) == total_of(pickle.loads(pickle.dumps(data)))
    assert total_of(data) == picture(3, 8, 6).sum()


@needs_posix
def test_an_epoch_needs_few_descriptors(tmp_path):
    script = """
import resource, sys, recordio
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
print(sum(len(b.index) for b in recordio.RecordIter(sys.argv[1], 300, shuffle=True, threads=8)))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, classed(tmp_path, a=300, b=300)]) == b"600\n"
    )


@needs_posix
@pytest.mark.parametrize("expected_bytes", [0, 10**6])
def test_compiled_reads_equal_plain_ones(tmp_path, monkeypatch, expected_bytes):
    monkeypatch.setenv("RECORDIO_DECODER", "kernels")
    files = {str(size): np.random.default_rng(size).bytes(size) for size in (0, 1, 6, 8, 5000, 300_001)}
    put(tmp_path, files)
    os.mkfifo(tmp_path / "pipe")
    names = [*files, "pipe", "absent", ".", "1/below", *files]
    paths = [b"", *(bytes(tmp_path / name) for name in names)]
    for compiled in (False, True):
        data, starts, sizes, reasons = WholeFiles().read(paths, expected_bytes, compiled)
        read = [data[start : start + size].tobytes() for start, size in zip(starts, sizes, strict=True)]
        assert read == [b"", *(files.get(name, b"") for name in names)]
        assert list(reasons) == [7, 8, 9, 10] and not (starts % 4).any()
        assert len(data) >= starts[-1] + sizes[-1] + 64


def test_a_folder_in_a_store_is_the_same_dataset(tmp_path):
    local = classed(tmp_path / "set", a=3, b=2)
    (tmp_path / "store").mkdir()
    with seaweed(tmp_path / "store") as options:
        for path in local.glob("*/*"):
            Object(f"{BUCKET}/{path.relative_to(tmp_path)}", options).put(path.read_bytes())
        remote = Dataset(f"{BUCKET}/set", storage_options=options)
        assert (remote.classes, remote.fingerprint) == (["a", "b"], Dataset(local).fingerprint)
        assert list(map(contents, RecordIter(remote, 2))) == list(map(contents, RecordIter(local, 2)))
        Object(f"{BUCKET}/set/a/001.png", options).delete()
        with pytest.raises(CorruptRecordError, match=r"s3://data/set/a/001\.png"):
            remote[1]


def test_only_a_long_scan_shows_progress(tmp_path, monkeypatch, capsys):
    Dataset(classed(tmp_path, a=2))
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    Dataset(tmp_path)
    assert f"listing {tmp_path}: 2.00 files" in capsys.readouterr().err


def test_braces(tmp_path):
    assert expand_braces("{a,b}-{08..10}") == ["a-08", "a-09", "a-10", "b-08", "b-09", "b-10"]
    assert expand_braces("{9..10}{x}") == ["9{x}", "10{x}"]
    with pytest.raises(ValueError, match="limit"):
        expand_braces("{0..99999}{0..99999}")
    for name in ("0.rec", "1.rec", "{1,1}.rec"):
        numbered(tmp_path / name, len(name))
    assert (len(Dataset(f"{tmp_path}/{{0..1}}.rec")), len(Dataset(tmp_path / "{1,1}.rec"))) == (10, 9)
    with pytest.raises(FileNotFoundError, match=r"2\.rec"):
        Dataset(f"{tmp_path}/{{0..2}}.rec")


def test_sizes_are_read_from_the_start_of_each_file(tmp_path):
    put(tmp_path, {"a/0.jpg": encoded(picture(0, 700, 500)), "b/1.png": 1})
    assert np.asarray(Dataset(tmp_path).sizes).tolist() == [[500, 700], [6, 8]]


@pytest.mark.parametrize(
    "text",
    ["dog\ncafé\n", '```csv\nsep=,\ndog\n""\ncafé\n```\n', "dog\n\ufeffcafé\n\x1a", "dog\ncafe\u0301\n"],
    ids=["typed", "pasted", "joined", "with its accent apart"],
)
@pytest.mark.parametrize("folder", ["café", "cafe\u0301"], ids=["Linux", "macOS"])
def test_a_list_of_classes_as_people_save_it(tmp_path, text, folder):
    put(tmp_path, {"names.txt": text, f"pets/{folder}/a.png": 0, "pets/dog/b.png": 1})
    data = Dataset(tmp_path / "pets", classes=tmp_path / "names.txt")
    assert (len(data.classes), data.labels.tolist()) == (2, [1, 0])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode in names")
def test_a_class_name_that_is_not_utf8_can_be_stored(tmp_path):
    put(tmp_path, {"names.txt": "café\ndog\n".encode("cp1252"), "pets/dog/b.png": 1})
    assert Dataset(tmp_path / "pets", classes=tmp_path / "names.txt").classes == ["caf\\xe9", "dog"]


def test_a_mask_in_a_file_is_described_without_a_dtype(tmp_path):
    put(tmp_path, {"images/a.png": 0, "masks/a.png": mask(1)})
    assert str(Dataset(tmp_path).source.fields["mask"]) == "mask"
