"""Keeping two writers from one dataset."""

import contextlib
import fcntl
import os
import weakref

from recordio.errors import RecordIOError


class Lock:
    """One writer for a dataset. The kernel lets go when the process dies."""

    def __init__(self, path: str, guarded: str) -> None:
        self._path = path
        while True:
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115
            _locks.add(self)
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._file.close()
                raise RecordIOError(f"{guarded} is being written by another writer; wait for it") from None
            # The holder before us may have removed the file that we opened.
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._file.fileno()), os.stat(path)):
                    return
            self._file.close()

    def release(self) -> None:
        if not self._file.closed:
            with contextlib.suppress(OSError):
                os.unlink(self._path)
            self._file.close()


_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


def _drop_inherited_locks() -> None:
    for lock in list(_locks):
        lock._file.close()


os.register_at_fork(after_in_child=_drop_inherited_locks)
