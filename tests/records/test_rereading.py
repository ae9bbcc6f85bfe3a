"""One bad reply from a store fails nothing, and is not kept."""

import contextlib
import os

import numpy as np
import pytest

from recordio.errors import CorruptRecordError
from recordio.records.reader import Reader
from recordio.records.shards import Shards
from recordio.storage.files import open_file
from tests.records.support import flip, payloads, write
from tests.stores import WebServer

pytest.importorskip("obstore")

RECORDS = payloads(12_000)


@pytest.fixture
def site(tmp_path):
    write(tmp_path / "site" / "a.rec", RECORDS, [f"k{at}" for at in range(len(RECORDS))])
    with WebServer(tmp_path / "site") as server:
        yield server, f"{server.url}/a.rec", {"cache_dir": str(tmp_path / "cache")}


@contextlib.contextmanager
def flipped(path, offset, bit=0):
    """The server gives a wrong bit, under the same version."""
    status = path.stat()

    def change():
        flip(path, offset % status.st_size, bit)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    change()
    yield
    change()


@pytest.mark.parametrize(
    ("name", "offset", "absent"),
    [
        *(("a.manifest", offset, []) for offset in (1, 8, 30, 200_000, 300_000, -20)),
        ("a.rec", 9, []),
        ("a.rec", 0, ["a.manifest"]),
        ("a.rec", 0, ["a.manifest", "a.idx"]),
        ("a.idx", 1, []),
        ("a.idx", 2, ["a.manifest"]),
    ],
)
def test_a_cached_bad_reply_is_fetched_again(site, name, offset, absent):
    server, url, options = site
    for each in absent:
        (server.folder / each).unlink()
    with flipped(server.folder / name, offset):
        file = open_file(f"{server.url}/{name}", options)
        assert file.read(0, file.size) == (server.folder / name).read_bytes()
    reader = Reader(url, storage_options=options)
    assert Shards([reader]).read_block(np.arange(len(RECORDS))).payloads() == RECORDS
    assert reader.keys == Reader(server.folder / "a.rec").keys


def test_what_fails_twice_is_an_error_and_is_not_kept(site):
    server, url, options = site
    with flipped(server.folder / "a.rec", 9), pytest.raises(CorruptRecordError, match="checksum"):
        Reader(url, storage_options=options)[0]
    assert open_file(url, options).read(0, 16) == (server.folder / "a.rec").read_bytes()[:16]
