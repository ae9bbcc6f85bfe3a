"""What tar, Parquet and TFRecord files all have, as a `.rec` does."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from recordio import CorruptRecordError, Dataset, RecordIter
from recordio import transforms as T
from recordio.packing import pack
from recordio.sources.options import Opening
from recordio.sources.sharded import indexing
from tests.sources.containers import CONTAINERS, IMAGES, LABELS, batches, labelled, rec, shards
from tests.stores import WebServer
from tests.support import ROOT, contents

every = pytest.mark.parametrize("container", CONTAINERS)
indexed = pytest.mark.parametrize("container", ["tar", "tfrecord", "parquet"])
CROP = [T.RandomResizedCrop(16), T.RandomHorizontalFlip()]


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("RECORDIO_INDEX_DIR", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture
def scans(monkeypatch):
    """The paths that are scanned."""
    seen, scan = [], indexing._scan
    monkeypatch.setattr(indexing, "_scan", lambda file, *rest: seen.append(file.path) or scan(file, *rest))
    return seen


def write_index(path, container, **options):
    return import_module(f"recordio.sources.{container}.opening").write_index(path, Opening(**options))


def overwrite(path, old, new):
    """In place, keeping the file's size and its time."""
    status, data = os.stat(path), Path(path).read_bytes()
    assert data.count(old) == 1 and len(old) == len(new)
    with open(path, "r+b") as file:
        file.write(data.replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@every
def test_the_batches_are_those_of_a_rec(tmp_path, container):
    pattern, same = shards(tmp_path, container), rec(tmp_path / "same.rec")
    for options in (
        {},
        {"shuffle": True, "seed": 3, "transform": CROP},
        {"shuffle": True, "seed": 3, "num_parts": 3, "part_index": 2},
        {"weights": "balanced", "seed": 1},
    ):
        assert batches(pattern, **options) == batches(same, **options)
    assert Dataset(pattern).labels.tobytes() == Dataset(same).labels.tobytes()


@every
def test_chunks_give_each_sample_once_over_the_parts(tmp_path, container):
    pattern, whole = shards(tmp_path, container), batches(rec(tmp_path / "same.rec"), 1)
    parts = [batches(pattern, 1, shuffle="chunks", seed=0, num_parts=2, part_index=part) for part in range(2)]
    assert (
        sorted((each for part in parts for each in part if not each[-1]), key=lambda each: each[2]) == whole
    )


@every
def test_empty_files_and_empty_reads(tmp_path, container):
    paths = [labelled(tmp_path, container, [], [], "empty"), labelled(tmp_path, container)]
    data = Dataset([*paths, paths[0]])
    assert batches(data) == batches(paths[1]) and len(Dataset(paths[0])) == 0
    assert len(data.source.read(np.arange(0))) == len(data.subset([]).labels) == 0


@every
def test_sizes_and_a_packed_copy(tmp_path, container):
    pattern, same = shards(tmp_path, container), rec(tmp_path / "same.rec")
    assert np.array_equal(Dataset(pattern).sizes, Dataset(same).sizes)
    pack(pattern, tmp_path / "packed.rec")
    assert batches(tmp_path / "packed.rec") == batches(same)


@every
def test_opening_writes_nothing_beside_the_data(tmp_path, container):
    batches(path := labelled(tmp_path, container))
    assert list(tmp_path.iterdir()) == [Path(path)]


@every
def test_a_state_fits_a_copy_and_no_other_data(tmp_path, container):
    first = RecordIter(path := labelled(tmp_path, container), 4, shuffle=True, seed=1)
    next(reading := iter(first))
    state, rest = first.state_dict(), list(map(contents, reading))
    copy = RecordIter(shutil.copy(path, tmp_path / f"copy.{container}"), 4, shuffle=True, seed=1)
    copy.load_state_dict(state)
    assert list(map(contents, copy)) == rest
    for images, labels in (IMAGES, LABELS[1:] + LABELS[:1]), (IMAGES[::-1], LABELS):
        changed = RecordIter(labelled(tmp_path, container, images, labels), 4, shuffle=True, seed=1)
        with pytest.raises(ValueError, match="another dataset"):
            changed.load_state_dict(state)


@every
def test_a_damaged_image_is_named_or_skipped(tmp_path, container):
    path = labelled(tmp_path, container, [*IMAGES[:6], b"no image", *IMAGES[7:]])
    with pytest.raises(CorruptRecordError, match=rf"data.{container}, key ('0006'|6)"):
        batches(path)
    kept = [at for *_, at, _, pad in batches(path, on_error="skip") for at in at[: 4 - pad]]
    assert kept == [n for n in range(len(IMAGES)) if n != 6]


@every
def test_pickled_and_forked_datasets_read_on(tmp_path, container):
    data = Dataset(shards(tmp_path, container))
    image, label = data[11]
    assert np.array_equal(pickle.loads(pickle.dumps(data))[11][0], image) and label == LABELS[11]
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(int(data[20][1]) + 5))
    child.start()
    child.join()
    assert child.exitcode == LABELS[20] + 5


@every
def test_more_files_than_descriptors(tmp_path, container):
    path = labelled(tmp_path, container, IMAGES[:1] * 2, LABELS[:2])
    for number in range(399):
        os.link(path, tmp_path / f"{number}.{container}")
    script = (
        "import resource, sys, recordio; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256));"
        "print(sum(len(batch) for batch in recordio.RecordIter(sys.argv[1], 400, shuffle=True)))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path / f"*.{container}"], cwd=ROOT)
        == b"800\n"
    )


@every
def test_over_http(tmp_path, container):
    local = batches(pattern := shards(tmp_path, container), shuffle=True, seed=0)
    with WebServer(tmp_path) as server:
        url = f"{server.url}/{os.path.basename(pattern)}"
        assert batches(url, shuffle=True, seed=0) == local
        assert Dataset(url).fingerprint == Dataset(pattern).fingerprint


@indexed
def test_a_file_is_scanned_once_and_again_after_any_change(tmp_path, container, scans):
    path = labelled(tmp_path, container)
    assert batches(path) == batches(path) and scans == [path]
    status, fingerprint = os.stat(path), Dataset(path).fingerprint
    other = Path(
        labelled(tmp_path, container, [IMAGES[1], IMAGES[0], *IMAGES[2:]], name="other")
    ).read_bytes()
    overwrite(path, Path(path).read_bytes(), other)
    assert (os.stat(path).st_ino, os.stat(path).st_mtime_ns) == (status.st_ino, status.st_mtime_ns)
    assert Dataset(path)[0][0].shape == (44, 31, 3) and Dataset(path).fingerprint != fingerprint


@indexed
def test_a_damaged_or_unwritable_cache_only_costs_a_scan(tmp_path, container, cache, monkeypatch):
    wanted = batches(path := labelled(tmp_path, container))
    [entry] = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
    assert batches(path) == wanted
    monkeypatch.setenv("RECORDIO_INDEX_DIR", str(entry / "under a file"))
    assert batches(path) == wanted


@indexed
def test_a_sidecar_serves_a_copy_and_a_store(tmp_path, container, scans):
    (tmp_path / "here").mkdir()
    path = labelled(tmp_path / "here", container)
    assert write_index(path, container) == (path + ".recordio.idx", len(IMAGES))
    wanted = batches(rec(tmp_path / "same.rec"))
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copyfile)
    with WebServer(tmp_path) as server:
        assert batches(f"{server.url}/there/data.{container}") == wanted
    assert batches(str(tmp_path / "there" / "data*")) == wanted and scans == [path]


@indexed
def test_a_sidecar_can_be_written_to_a_bucket(tmp_path, container):
    pytest.importorskip("obstore")
    (tmp_path / "bucket").mkdir()
    path, url = labelled(tmp_path / "bucket", container), f"s3://bucket/data.{container}"
    with WebServer(tmp_path) as server:
        write_index(url, container, storage_options=server.options)
        assert batches(url, storage_options=server.options) == batches(path)
    assert os.path.exists(path + ".recordio.idx")


@indexed
@pytest.mark.parametrize("fault", ["file", "sidecar"])
def test_a_stale_or_damaged_sidecar_is_not_used(tmp_path, container, cache, fault):
    sidecar = Path(write_index(path := labelled(tmp_path, container), container)[0])
    shutil.rmtree(cache)
    images = IMAGES[::-1] if fault == "file" else IMAGES
    labelled(tmp_path, container, images)
    if fault == "sidecar":
        sidecar.write_bytes(sidecar.read_bytes()[:-1])
    assert batches(path) == batches(rec(tmp_path / "same.rec", images))


@pytest.mark.parametrize("container", ["tar", "tfrecord"])
def test_damage_after_indexing_fails_a_checksum(tmp_path, container):
    data = Dataset(path := labelled(tmp_path, container))
    overwrite(path, IMAGES[12][-30:], IMAGES[12][-30:-9] + b"\0\1\2" + IMAGES[12][-6:])
    with pytest.raises(CorruptRecordError, match=r"0012\.jpg differs|key 12, .*checksum"):
        data[12]
    assert len(data.__getitems__([11, 13, 13, 0])) == 4
    assert sum(4 - pad for *_, pad in batches(data, on_error="skip")) == len(IMAGES) - 1


@every
def test_classes_names_or_renumbers_the_labels(tmp_path, container):
    data = Dataset(labelled(tmp_path, container), classes=["fox", "emu", "cat", "dog"])
    by_name = [[2, 3, 0][label] for label in LABELS]
    assert data.classes == ["fox", "emu", "cat", "dog"]
    assert data.labels.tolist() == (by_name if "parquet" in container else LABELS)


@every
def test_the_service_gives_the_same_batches(tmp_path, container):
    from tests.service.support import serving

    pattern = shards(tmp_path, container)
    with serving(tmp_path, token="") as url:
        served = batches(os.path.basename(pattern), service=url, shuffle=True, seed=2)
    assert served == batches(pattern, shuffle=True, seed=2)
