"""One writer at a time, also where the file system has no locks."""

import errno
import os
import signal
import threading
import time

import pytest

from recordio import Reader, RecordIOError, Writer
from recordio.storage import locks, system
from recordio.storage.locks import Lock
from recordio.workers import ordered_map
from tests.records.support import fork, names, succeeds, write
from tests.storage.support import wait_for


@pytest.fixture(autouse=True, params=[errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def no_flock(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr("fcntl.flock" if os.name == "posix" else "msvcrt.locking", refuse)


def test_writing_works_and_a_second_writer_is_refused(tmp_path):
    with Writer(path := tmp_path / "a.rec") as out:
        out.write(b"first")
        with pytest.raises(RecordIOError, match="another writer"):
            Writer(path)
    write(path, [b"second"], append=True)
    assert list(Reader(path)) == [b"first", b"second"]
    assert names(tmp_path) == ["a.idx", "a.manifest", "a.rec"]


def test_a_killed_writer_holds_nothing(tmp_path):
    assert not succeeds(fork(lambda: [Writer(tmp_path / "a.rec"), os.kill(os.getpid(), signal.SIGKILL)]))
    write(tmp_path / "a.rec", [b"x"])
    assert names(tmp_path) == ["a.idx", "a.manifest", "a.rec"]


def test_a_fork_does_not_release_its_parents_lock(tmp_path):
    lock = Lock(str(tmp_path / "lock"), "a")
    assert succeeds(fork(lambda: lock.release() is None))
    assert lock.is_held()
    lock.release()


@pytest.mark.parametrize("renewed", [True, False])
def test_another_machines_lock_holds_while_it_is_renewed(tmp_path, monkeypatch, renewed):
    monkeypatch.setattr(locks, "_RENEW_SECONDS", 0.01 if renewed else 1000)
    theirs = Lock(path := str(tmp_path / "lock"), "a")
    monkeypatch.setattr(system, "machine", lambda: "another")
    [claim] = (tmp_path / "lock.d").iterdir()
    os.utime(claim, (long_ago := time.time() - 200, long_ago))
    if renewed:
        wait_for(lambda: claim.stat().st_mtime > long_ago + 100)
        with pytest.raises(RecordIOError, match="another writer"):
            Lock(path, "a")
    else:
        Lock(path, "a").release()
    assert theirs.is_held() == renewed
    theirs.release()


def test_a_claim_that_is_open_for_a_moment_is_still_given_up(tmp_path):
    lock = Lock(path := str(tmp_path / "lock"), "a")
    [claim] = (tmp_path / "lock.d").iterdir()
    with claim.open() as scanning:  # Windows deletes no file that is opened so.
        threading.Timer(0.1, scanning.close).start()
        lock.release()
    Lock(path, "a").release()


def test_a_claim_that_cannot_be_examined_still_counts(tmp_path, monkeypatch):
    def missing(path):
        raise FileNotFoundError(path)

    theirs = Lock(path := str(tmp_path / "lock"), "a")
    with monkeypatch.context() as patch, pytest.raises(RecordIOError, match="another writer"):
        patch.setattr(os, "stat", missing)
        Lock(path, "a")
    theirs.release()


def test_a_full_disk_is_not_taken_for_another_writer(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "mkdir", full)
    with pytest.raises(OSError, match="No space"):
        Lock(str(tmp_path / "lock"), "a")


def test_racing_writers_are_never_inside_together(tmp_path):
    inside = []

    def enter(_):
        try:
            lock = Lock(str(tmp_path / "lock"), "a")
        except RecordIOError:
            return 0
        inside.append(lock)
        time.sleep(0.002)
        together = len(inside)
        inside.pop()
        lock.release()
        return together

    assert max(ordered_map(enter, range(100), 8)) == 1
