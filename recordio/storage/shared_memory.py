"""Memory that one process lends to others through a descriptor, and learns when they have all let go.

The descriptor that is lent holds a shared lock. The system frees that lock once no process has the
descriptor or a mapping of it. Only Linux has the calls for this.
"""

import mmap
import os
import weakref
from typing import IO

AVAILABLE = hasattr(os, "memfd_create")
if AVAILABLE:
    import fcntl


class SharedMemory:
    def __init__(self, size: int) -> None:
        self._fd = os.memfd_create("recordio-batch")
        weakref.finalize(self, os.close, self._fd)
        os.posix_fallocate(self._fd, 0, size)
        self.buffer = mmap.mmap(self._fd, size)

    def lend(self) -> IO[bytes]:
        """A file to map, or to send to another process. Close it once that is done."""
        # Opened anew, as a duplicate would share the lock with the descriptor that tests it.
        lent = open(f"/proc/self/fd/{self._fd}", "r+b", buffering=0)  # noqa: SIM115
        fcntl.flock(lent, fcntl.LOCK_SH)
        return lent

    def is_lent(self) -> bool:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self._fd, fcntl.LOCK_UN)
        return False
