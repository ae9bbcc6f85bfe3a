"""Reading over HTTP from a server that is slow, drops connections and changes its files."""

import os
import pickle
import signal
import time
from datetime import timedelta

import numpy as np
import pytest

from recordio.errors import CorruptRecordError, RecordIOError
from recordio.records.reader import Reader
from recordio.records.shards import Shards, find_files
from recordio.records.writer import RecordWriter
from tests.records.support import flip, fork, payloads, succeeds, write
from tests.stores import WebServer

pytest.importorskip("obstore")

QUICK = {"retry_config": {"max_retries": 3, "backoff": {"init_backoff": timedelta(milliseconds=2)}}}
RECORDS = payloads(300, longest=40_000)


@pytest.fixture
def server(tmp_path):
    write(tmp_path / "site" / "a.rec", RECORDS)
    with WebServer(tmp_path / "site") as server:
        yield server


def open_reader(server, **options):
    reader = Reader(f"{server.url}/a.rec", storage_options=QUICK | options)
    server.served.clear()
    return reader


@pytest.mark.parametrize("absent", [[], ["manifest"], ["manifest", "idx"]])
@pytest.mark.parametrize("missing", [404, 403])
def test_a_url_reads_like_the_file(server, absent, missing):
    server.missing = missing
    for suffix in absent:
        (server.folder / f"a.{suffix}").unlink()
    reader = open_reader(server)
    assert list(reader) == RECORDS
    assert reader.get(3) == RECORDS[3]
    assert reader.read_many([7, 3, 7, -1]) == [RECORDS[at] for at in (7, 3, 7, -1)]
    assert reader.fingerprint == Reader(server.folder / "a.rec").fingerprint
    assert pickle.loads(pickle.dumps(reader))[5] == RECORDS[5]


def test_local_and_remote_files_mix(server):
    shards = Shards([Reader(server.folder / "a.rec"), open_reader(server)])
    positions = np.random.default_rng(0).integers(0, 600, 200)
    assert list(shards.read_block(positions, compiled=True)) == [RECORDS[at % 300] for at in positions]
    assert list(shards.read_heads(positions, 9)) == [RECORDS[at % 300][:9] for at in positions]


def test_a_name_is_unquoted_and_a_query_kept(server):
    write(server.folder / "b c.rec", RECORDS[:3], keys=[5, 9, 2])
    [url] = find_files(f"{server.url}/b%20c.rec?download=true")
    assert Reader(url).keys == [5, 9, 2]


def test_near_records_are_one_request_and_far_ones_are_parallel(server):
    reader = open_reader(server)
    assert reader.read_many(range(20, 80, 2)) == RECORDS[20:80:2]
    assert len(server.served) == 1
    server.delay, server.most_at_once = 0.2, 0
    assert reader.read_many(range(0, 300, 28)) == RECORDS[::28]
    assert server.most_at_once > 4


def test_a_long_record_comes_in_pieces(server):
    record = os.urandom(9_000_000)
    write(server.folder / "a.rec", [b"first", record, b"last"], overwrite=True)
    reader = open_reader(server)
    assert reader[1] == record
    assert list(reader) == [b"first", record, b"last"]
    assert max(size for _, size in server.served) < 5_000_000


@pytest.mark.parametrize("etags", [True, False])
@pytest.mark.parametrize("fault", ["drop", "cut", "busy"])
def test_a_failed_request_is_tried_again(server, fault, etags):
    server.etags = etags
    reader = open_reader(server)
    server.faults = [fault] * 2
    assert reader[8] == RECORDS[8]
    assert not server.faults


@pytest.mark.parametrize("fault", ["drop", "cut", "busy", "stall"])
def test_a_lasting_failure_is_an_error_that_names_the_url(server, fault):
    reader = open_reader(server, client_options={"timeout": "500ms"} if fault == "stall" else {})
    server.faults = [fault] * 100
    with pytest.raises(RecordIOError, match=f"{server.url}/a.rec") as caught:
        Shards([reader]).read_block(np.arange(4))
    assert not isinstance(caught.value, CorruptRecordError)


@pytest.mark.parametrize("etags", [True, False])
def test_an_object_that_changes_or_vanishes_is_an_error(server, etags):
    server.etags = etags
    reader = open_reader(server)
    os.utime(server.folder / "a.rec", (0, 0))
    with pytest.raises(RecordIOError, match="changed while it was open"):
        reader[0]
    (server.folder / "a.rec").unlink()
    with pytest.raises(RecordIOError, match="vanished"):
        reader[0]


def test_what_cannot_work_is_explained(server):
    with pytest.raises(FileNotFoundError, match=r"none\.rec"):
        Reader(f"{server.url}/none.rec")
    with pytest.raises(ValueError, match="read only"):
        RecordWriter(f"{server.url}/b.rec")
    with pytest.raises(ValueError, match="only s3://"):
        Reader("hdfs://127.0.0.1/a.rec")
    server.ranges = False
    with pytest.raises(RecordIOError, match="range requests"):
        open_reader(server)


def test_a_fork_reads_on(server):
    reader = open_reader(server)
    assert reader[0] == RECORDS[0]
    assert all(map(succeeds, [fork(lambda: list(reader) == RECORDS) for _ in range(2)]))
    assert reader[1] == RECORDS[1]


def test_the_cache_serves_the_second_epoch_and_never_an_old_version(server, tmp_path):
    assert list(open_reader(server, cache_dir=tmp_path / "cache")) == RECORDS
    assert open_reader(server, cache_dir=tmp_path / "cache").read_many(range(299, -1, -1)) == RECORDS[::-1]
    assert server.served == []
    write(server.folder / "a.rec", RECORDS[::-1], overwrite=True, manifest=False)
    assert list(open_reader(server, cache_dir=tmp_path / "cache")) == RECORDS[::-1]


def test_a_damaged_cache_only_misses(server, tmp_path):
    (server.folder / "a.manifest").unlink()
    reader = open_reader(server, cache_dir=tmp_path / "cache", cache_bytes=9_000_000)
    assert list(reader) == RECORDS
    [file] = (tmp_path / "cache").iterdir()
    for offset in range(5000, file.stat().st_size, 50_000):
        flip(file, offset)
    assert list(reader) == RECORDS


def test_a_small_cache_stays_bounded_and_right_when_shared_and_killed(server, tmp_path):
    (server.folder / "a.manifest").unlink()
    reader = open_reader(server, cache_dir=tmp_path / "cache", cache_bytes=1_000_000)
    doomed = fork(lambda: any(list(reader) != RECORDS for _ in range(1000)))
    others = [fork(lambda: all(list(reader) == RECORDS for _ in range(3))) for _ in range(2)]
    while len(server.served) < 10:
        time.sleep(0.01)
    os.kill(doomed, signal.SIGKILL)
    assert not succeeds(doomed)
    assert all(map(succeeds, others))
    assert list(reader) == RECORDS
    assert 0 < sum(file.stat().st_size for file in (tmp_path / "cache").iterdir()) <= 1_000_000
