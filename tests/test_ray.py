"""Ray Data, Ray Serve and packing, on a cluster of two nodes on loopback that loses one in each test."""

import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from recordio import (
    Buckets,
    ClassBatches,
    Dataset,
    Mix,
    NoOpCollate,
    Reader,
    RecordIOError,
    RecordIter,
    packing,
)
from recordio import transforms as T
from recordio.storage.locks import Lock
from tests.clusters import local_cluster, serve_proxy
from tests.records.support import names, write
from tests.service.support import by_value, epoch_of, fill
from tests.sources.every import SOURCES
from tests.stores import WebServer
from tests.support import ROOT, encoded, picture

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the `ray` extra"),
    pytest.mark.filterwarnings("ignore:::ray"),
    pytest.mark.filterwarnings("ignore:Using extra keyword arguments on `Field`"),
]


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as cluster:
        yield cluster


@pytest.fixture
def lose_node(cluster):
    node = cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")

    def lose():
        cluster.remove_node(node, allow_graceful=False)

    lose.node_id = node.node_id
    yield lose
    if node in cluster.worker_nodes:
        lose()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("data"))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def stall_on(node_id, mark):
    """A function that never returns on one node, so that the node is lost with work in hand."""
    driver = os.getpid()

    def stall(value):
        import ray

        if os.getpid() != driver:
            if ray.get_runtime_context().get_node_id() == node_id:
                mark.touch()
                time.sleep(600)
            while not mark.exists():  # Or the other node might do everything.
                time.sleep(0.05)
        return value

    return stall


def test_rows_survive_the_loss_of_a_node(lose_node, folder, tmp_path):
    from recordio import ray as cluster

    stall = stall_on(lose_node.node_id, mark := tmp_path / "stalled")
    options = {"batch_size": 4, "shuffle": True, "transform": [T.RandomResizedCrop(16), stall]}
    rows = cluster.read(folder / "photos.rec", epoch=2, blocks=6, **options)
    assert rows.count() == 53
    with ThreadPoolExecutor(1) as pool:
        taking = pool.submit(rows.take_all)
        wait_for(lambda: mark.exists() or taking.done())
        lose_node()
        taken = sorted(taking.result(), key=lambda row: row["position"])
    assert mark.exists() and [row["position"] for row in taken] == list(range(53))
    for batch in RecordIter(folder / "photos.rec", collate=NoOpCollate, **options).batches(2):
        for position, (image, label) in zip(batch.position, batch.unpadded().data, strict=False):
            row = taken[position]
            assert np.array_equal(row["image"], image) and (row["label"], row["index"]) == (
                label,
                500 + position,
            )


@pytest.mark.parametrize("name", ["photos.rec", "boxes.rec", "fields.rec", "bytes.rec"])
def test_rows_are_the_datasets_samples(cluster, folder, name):
    from recordio.ray import read

    assert_same_samples(read(folder / name, batch_size=4, blocks=2), Dataset(folder / name))


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_is_read(cluster, name, tmp_path, monkeypatch):
    from recordio.ray import read

    monkeypatch.chdir(tmp_path)  # Workers have another working folder.
    source, options = SOURCES[name](Path("data"))
    assert_same_samples(read(source, batch_size=3, blocks=2, **options), Dataset(source, **options))


@pytest.mark.parametrize("sampler", [None, Buckets([(16, 32), (32, 16)]), ClassBatches(2)], ids=str)
def test_the_count_is_that_of_the_rows(cluster, folder, sampler):
    from recordio.ray import read

    source = folder / "photos.rec" if sampler else Mix({folder / "photos.rec": 1}, length=70)
    options = {"batch_size": 4, "sampler": sampler, "shuffle": True, "epoch": 1}
    expected = [
        at for batch in RecordIter(source, collate=NoOpCollate, **options) for at in batch.unpadded().position
    ]
    rows = read(source, blocks=3, **options)
    assert rows.count() == len(expected)
    assert sorted(row["position"] for row in rows.take_all()) == sorted(expected)


def assert_same_samples(rows, dataset):
    rows = sorted(rows.take_all(), key=lambda row: row["position"])
    for row, sample in zip(rows, dataset, strict=True):
        values = (
            sample.values() if isinstance(sample, dict) else sample if isinstance(sample, tuple) else [sample]
        )
        theirs = [value for key, value in row.items() if key not in ("position", "index")]
        assert all(np.array_equal(one, other) for one, other in zip(theirs, values, strict=True))


def test_a_task_does_not_carry_the_index(cluster, tmp_path):
    import ray

    from recordio.ray import Datasource

    write(tmp_path / "a.rec", [b"1234"] * 50_000)
    (tmp_path / "a.manifest").unlink()
    source = Datasource(tmp_path / "a.rec", batch_size=1000)
    tasks = source.get_read_tasks(10)
    assert len(pickle.dumps(Reader(tmp_path / "a.rec"))) > 400_000
    assert max(len(ray.cloudpickle.dumps(task)) for task in tasks) < 10_000
    assert ray.data.read_datasource(source, override_num_blocks=3).sum("position") == sum(range(50_000))


def test_tasks_get_the_keys_and_need_no_right_to_list(cluster, images, tmp_path):
    from recordio.ray import pack, read

    pytest.importorskip("obstore")
    with WebServer(tmp_path / "site") as store:
        store.missing = 403
        urls = [each.path for each in pack(images, "s3://data/a", 2, storage_options=store.options)]
        with pytest.raises(RecordIOError, match="exists already"):
            pack(images, "s3://data/a", 2, storage_options=store.options)
        for source, more in [
            (urls, {"storage_options": store.options}),
            (Dataset(urls, storage_options=store.options), {}),
        ]:
            assert sorted(row["position"] for row in read(source, **more).take_all()) == list(range(18))
        assert all("made-up/" in request.headers["Authorization"] for request in store.requests)


@pytest.fixture
def images(tmp_path):
    for n in range(18):
        (tmp_path / "images" / f"class{n % 3}").mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / f"class{n % 3}" / f"{n}.jpg").write_bytes(encoded(picture(n)))
    return tmp_path / "images"


def test_shards_survive_the_loss_of_a_node(lose_node, images, tmp_path, monkeypatch):
    import recordio.ray

    stall = stall_on(lose_node.node_id, mark := tmp_path / "stalled")
    # The node is lost after a task of its own has packed a shard, and before it has said so.
    monkeypatch.setattr(
        recordio.ray, "_pack_shard", lambda *given: stall(packing.pack(*given[:2], **given[2]))
    )
    with ThreadPoolExecutor(1) as pool:
        shards = pool.submit(recordio.ray.pack, images, tmp_path / "out" / "train.rec", 9, shuffle=True)
        wait_for(lambda: mark.exists() or shards.done())
        lose_node()
        assert [summary.records for summary in shards.result()] == [2] * 9 and mark.exists()
    packing.pack(images, tmp_path / "whole.rec", shuffle=True)
    assert epoch_of(tmp_path / "out" / "train-*.rec") == epoch_of(tmp_path / "whole.rec")


def test_packing_replaces_nothing_unasked_and_leaves_no_partial_set(cluster, images, tmp_path, monkeypatch):
    from recordio.ray import pack

    monkeypatch.chdir(tmp_path)
    pack("images", "out/a", 2)
    with pytest.raises(RecordIOError, match="overwrite=True"):
        pack("images", "out/a", 2)
    with pytest.raises(RecordIOError, match=r"of-00002\.rec exists already; remove it"):
        pack("images", "out/a", 3, overwrite=True)
    pack("images", "out/a", 2, overwrite=True)
    (images / "class2" / "8.jpg").write_bytes(b"no image")
    with pytest.raises(RecordIOError, match=r"8\.jpg"):
        pack("images", "other/a", 3)
    assert not list((tmp_path / "other").iterdir())


def test_a_lock_that_outlives_its_worker_stops_no_retry(cluster, images, tmp_path, monkeypatch):
    import recordio.ray

    def die_once_in_mid_write(sources, path, options):
        if options["part_index"] == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            # As an NFS server does for a lost node, another process keeps the lock.
            hold = (
                f"import recordio, time; out = recordio.Writer({path!r}); print(flush=True); time.sleep(200)"
            )
            holder = subprocess.Popen(
                [sys.executable, "-c", hold], stdout=subprocess.PIPE, start_new_session=True
            )
            (tmp_path / "died").write_text(str(holder.pid))
            holder.stdout.readline()
            os.kill(os.getpid(), signal.SIGKILL)
        return packing.pack(sources, path, **options)

    monkeypatch.setattr(recordio.ray, "_pack_shard", die_once_in_mid_write)
    try:
        summaries = recordio.ray.pack(images, tmp_path / "out" / "a", 3)
    finally:
        os.kill(int((tmp_path / "died").read_text()), signal.SIGKILL)
    assert [each.path for each in summaries] == sorted(map(str, (tmp_path / "out").glob("*.rec")))
    assert len(names(tmp_path / "out")) == 9 and len(Dataset(tmp_path / "out")) == 18


def test_finished_shards_outlast_a_failure_of_the_cluster(cluster, images, tmp_path, monkeypatch):
    import recordio.ray

    def fail_last(sources, path, options):
        if options["part_index"] == 2:
            raise OSError("the mount is gone")
        return packing.pack(sources, path, **options)

    recordio.ray.pack(images, tmp_path / "old" / "a", 3, shuffle=True)
    old = epoch_of(tmp_path / "old")
    with monkeypatch.context() as patch:
        patch.setattr(recordio.ray, "_pack_shard", fail_last)
        for folder in ("old", "new"):
            with pytest.raises(OSError, match="mount is gone"):
                recordio.ray.pack(images, tmp_path / folder / "a", 3, overwrite=True)
    assert epoch_of(tmp_path / "old") == old and len(names(tmp_path / "old")) == 9
    with pytest.raises(RecordIOError, match="missing"):
        Dataset(tmp_path / "new")
    packing.pack(images, tmp_path / "new" / "a-00002-of-00003.rec", num_parts=3, part_index=2)
    assert len(Dataset(tmp_path / "new")) == 18


def test_a_set_that_is_half_replaced_is_refused(cluster, images, tmp_path):
    from recordio.ray import pack

    first = pack(images, tmp_path / "out" / "a", 2)[0].path
    lock = Lock(first + ".lock", first)
    with pytest.raises(RecordIOError, match="another writer"):
        pack(images, tmp_path / "out" / "a", 2, shuffle=True, overwrite=True)
    lock.release()
    with pytest.raises(RecordIOError, match="not finished"):
        Dataset(tmp_path / "out")
    pack(images, tmp_path / "out" / "a", 2, shuffle=True, overwrite=True)
    assert len(Dataset(tmp_path / "out")) == 18 and len(names(tmp_path / "out")) == 6


@pytest.fixture
def proxy(lose_node):
    with serve_proxy() as url:
        yield url


def test_the_loss_of_a_replica(lose_node, proxy, tmp_path, monkeypatch):
    from ray import serve

    from recordio.ray import deployment, pack

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECORDIO_TOKEN", "sesame")
    pack(ROOT / "data" / "train", "shards/train", shards=2, shuffle=True)
    # Each node has one core, and so one of the two replicas.
    serve.run(deployment("shards", replicas=2), route_prefix="/data")
    with pytest.raises(PermissionError):
        RecordIter("train-*.rec", service=f"{proxy}/data", token="guess")
    options = {"batch_size": 1, "shuffle": True, "transform": T.RandomResizedCrop(1100)}
    served = RecordIter("train-*.rec", service=f"{proxy}/data", **options)
    for step, (theirs, ours) in enumerate(zip(served, RecordIter("shards", **options), strict=True)):
        assert by_value(theirs) == by_value(ours)
        if step == 0:
            lose_node()
