"""Keeping two writers from one dataset."""

import contextlib
import os
import secrets
import time
import weakref

from recordio import workers
from recordio.errors import RecordIOError
from recordio.storage import system

# A lease is renewed this often, and has lapsed after this long.
_RENEW_SECONDS, _LEASE_SECONDS = 10, 120
_LEASE_ATTEMPTS = 4


class Lock:
    """One writer for a dataset. The kernel lets go when the process dies."""

    def __init__(self, path: str, guarded: str) -> None:
        self._path = path
        self._lease: _Lease | None = None
        try:
            is_ours = self._lock_file()
        except NotImplementedError:
            self._unlock_file()
            self._lease = _Lease(path + ".d")
            is_ours = self._lease.take()
        if not is_ours:
            lapse = f" (a dead one's lock lapses after {_LEASE_SECONDS} s)" if self._lease else ""
            raise RecordIOError(f"{guarded} is being written by another writer; wait for it{lapse}")

    def is_held(self) -> bool:
        """False once released, or if a process that was suspended has lost its lease to another."""
        return self._lease.is_held() if self._lease else not self._file.closed

    def release(self) -> None:
        if self._lease:
            self._lease.release()
        self._unlock_file()

    def _lock_file(self) -> bool:
        while True:
            self._file = system.open_lock(self._path)
            _locks.add(self)
            if not system.try_lock(self._file):
                self._file.close()
                return False
            # The holder before us may have removed the file that we opened.
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._file.fileno()), os.stat(self._path)):
                    return True
            self._file.close()

    def _unlock_file(self) -> None:
        if not self._file.closed:
            system.remove_lock(self._file, self._path)


class _Lease:
    """A lock for a file system that has none: to be the only living claim in a folder.

    Each claim is a file with a name of its own, so removing a dead one can never remove a new one.
    """

    def __init__(self, folder: str) -> None:
        self._folder, self._pid = folder, os.getpid()
        self._claim = os.path.join(folder, f"{system.machine()} {self._pid} {secrets.token_hex(8)}")
        self._renewer = workers.Pool(1)

    def take(self) -> bool:
        errors = []
        for _ in range(_LEASE_ATTEMPTS):
            try:
                # The last holder has just removed the folder, or on Windows is removing it.
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    if self._claim_alone():
                        self._renewer.submit(_renew, self._claim)
                        self._stop_renewing = workers.when_dropped(self._renewer.close)
                        return True
            except OSError as error:  # That race shows in other ways too, but not every time.
                errors.append(error)
            self._withdraw()
            time.sleep(secrets.randbelow(50) / 1000)  # Two that come together both withdraw.
        if len(errors) == _LEASE_ATTEMPTS:
            raise errors[-1]
        return False

    def is_held(self) -> bool:
        return os.path.exists(self._claim)

    def release(self) -> None:
        if self._pid == os.getpid():
            self._renewer.close()
            self._withdraw()

    def _claim_alone(self) -> bool:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._folder)
        open(self._claim, "wb").close()
        own = os.path.basename(self._claim)
        for name in set(os.listdir(self._folder)) - {own}:
            with contextlib.suppress(FileNotFoundError):
                self._remove_if_dead(os.path.join(self._folder, name))
        # Only a listing decides, since a `stat` that fails in a race proves nothing about a claim.
        return os.listdir(self._folder) == [own]

    def _withdraw(self) -> None:
        with contextlib.suppress(OSError):
            system.unlink(self._claim)
            os.rmdir(self._folder)

    def _remove_if_dead(self, claim: str) -> None:
        machine, _, pid = os.path.basename(claim).rpartition(" ")[0].rpartition(" ")
        has_died = machine == system.machine() and not system.is_running(int(pid))
        # Both times are the file system's, as the clocks of machines differ.
        if has_died or os.stat(self._claim).st_mtime - os.stat(claim).st_mtime >= _LEASE_SECONDS:
            os.unlink(claim)


def _renew(claim: str) -> None:
    while True:
        workers.pause(_RENEW_SECONDS)
        with contextlib.suppress(OSError):
            os.utime(claim)


_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


def _drop_inherited_locks() -> None:
    for lock in list(_locks):
        lock._file.close()


workers.at_fork(after_in_child=_drop_inherited_locks)
