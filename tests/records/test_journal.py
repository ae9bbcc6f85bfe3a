"""Journals that a copy has left behind. tools/fuzz/copies.py has the general case."""

import gc
import json
import os
import shutil

import pytest

from recordio.errors import RecordIOError
from recordio.records.reader import Reader
from recordio.records.writer import RecordWriter
from recordio.storage.locks import Lock
from recordio.upkeep.index import index
from recordio.upkeep.verify import verify
from tests.records.support import fork, names, payloads, succeeds, write
from tests.stores import WebServer
from tools.fuzz import copies

OLD, NEW, LATER = payloads(30), payloads(20, seed=1), payloads(25, seed=2)


@pytest.mark.parametrize("first", copies.OPERATIONS)
@pytest.mark.parametrize("second", copies.OPERATIONS)
def test_a_second_copy_is_whole_whenever_the_first_was_made(first, second):
    assert copies.copy_twice([first, second]) > 10


def test_no_mix_of_moments_loses_a_whole_dataset():
    assert set(copies.mix_at_random(300)) == {"read", "refused"}


@pytest.mark.parametrize("lost", [None, "a.manifest", "a.idx"])
def test_either_sidecar_shows_that_an_append_was_committed(tmp_path, lost):
    source, copy = write(tmp_path / "source" / "a.rec", OLD), tmp_path / "copy" / "a.rec"
    with RecordWriter(source, append=True) as out:
        shutil.copytree(source.parent, copy.parent)
        out.write(b"added")
    shutil.copytree(source.parent, copy.parent, dirs_exist_ok=True)
    if lost:
        copy.with_name(lost).unlink()
    assert list(Reader(copy)) == [*OLD, b"added"] and not verify(copy).faults
    assert index(copy).records == 31 and copy.read_bytes() == source.read_bytes()
    gc.collect()  # On some of Windows' file systems, a replaced file is listed for as long as it is open.
    assert names(copy.parent) == ["a.idx", "a.manifest", "a.rec"]


@pytest.mark.parametrize("copies_made", [1, 2])
def test_a_folder_copied_to_a_server_reads_as_on_a_disk(tmp_path, copies_made):
    pytest.importorskip("obstore")
    source = write(tmp_path / "source" / "a.rec", OLD)
    with RecordWriter(source, append=True) as out:
        out.write(bytes(200_000))
        shutil.copytree(source.parent, tmp_path / "site")
    if copies_made == 2:
        shutil.copytree(source.parent, tmp_path / "site", dirs_exist_ok=True)
    with WebServer(tmp_path / "site") as server:
        assert list(Reader(f"{server.url}/a.rec")) == OLD + [bytes(200_000)] * (copies_made - 1)


def test_a_snapshot_of_hard_links_never_cuts_its_source(tmp_path):
    source = write(tmp_path / "source" / "a.rec", OLD)
    with RecordWriter(source, append=True) as out:
        shutil.copytree(source.parent, tmp_path / "snapshot", copy_function=os.link)
        out.write(b"added")
    assert list(Reader(tmp_path / "snapshot" / "a.rec")) == OLD
    with pytest.raises(RecordIOError, match="is a link"):
        index(tmp_path / "snapshot" / "a.rec")
    assert list(Reader(source)) == [*OLD, b"added"]


def test_a_writer_that_lost_its_lock_publishes_and_removes_nothing(tmp_path, monkeypatch):
    path = write(tmp_path / "a.rec", OLD)
    out = RecordWriter(path, overwrite=True)
    monkeypatch.setattr(Lock, "is_held", lambda lock: False)
    with pytest.raises(RecordIOError, match="another writer took the lock"):
        out.close()
    assert list(Reader(path)) == OLD and "a.rec.new" in names(tmp_path)


@pytest.mark.parametrize("stale", [False, True])
def test_an_overwrite_journal_of_release_01_is_judged_by_its_time(tmp_path, stale):
    path = write(tmp_path / "copy" / "a.rec", OLD)

    def die_after_the_commit():
        replace = os.replace
        os.replace = lambda old, new: replace(old, new) if new.endswith("journal") else os._exit(0)
        write(path, NEW, overwrite=True)

    assert succeeds(fork(die_after_the_commit))
    journal = path.with_name("a.rec.journal")
    fields = json.loads(journal.read_text())
    del fields["old_files"], fields["new_files"]
    journal.write_text(json.dumps(fields))
    if stale:
        os.utime(journal, (1e9, 1e9))
        shutil.copytree(write(tmp_path / "source" / "a.rec", LATER).parent, path.parent, dirs_exist_ok=True)
    assert list(Reader(path)) == (LATER if stale else NEW)
    assert list(Reader(write(path, [b"next"], append=True))) == [*(LATER if stale else NEW), b"next"]
