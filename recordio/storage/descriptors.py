"""The process's one budget of descriptors, and how files and sockets share it.

Up to half goes to files and a quarter to sockets. The rest is the program's, and one for each reading thread.
"""

import os
import weakref
from functools import partial

from recordio.storage import system

_FEWEST_FILES = 8
_SPARE_FILES = 32  # Past those that are kept open, all threads together may hold this many for their reads.
_RESERVE = 96
_MOST_REQUESTS = 64
_MOST_CLIENTS = 32
_open: dict[int, "weakref.ref[Descriptor]"] = {}


class Descriptor:
    """Closed when the last user lets go, so that no thread reads from a number that was given out again."""

    __slots__ = ("__weakref__", "fd", "handle")

    def __init__(self, fd: int) -> None:
        self.fd, self.handle = fd, system.native_handle(fd)
        # `_open.pop(fd)`, then `os.close(fd)`, all in C: a finaliser in Python would swallow a Ctrl-C.
        closing = zip(map(_open.pop, [fd]), map(os.close, [fd]), strict=True)
        _open[fd] = weakref.ref(self, partial(next, closing))


def count() -> int:
    """The files that are open now, whether kept for later or being read."""
    return len(_open)


def most_files() -> int:
    """How many files may be kept open between reads."""
    return max(_FEWEST_FILES, system.descriptor_limit() // 2 - 2 * _SPARE_FILES)


def files_to_keep(newest: Descriptor) -> int:
    """`most_files`, or fewer if the program has used most of the limit itself."""
    return max(_FEWEST_FILES, count() // 2) if _is_near_limit(newest) else most_files()


def may_hold_more(newest: Descriptor) -> bool:
    """Whether a thread that has opened some files for one read may open another."""
    return count() < most_files() + _SPARE_FILES and not _is_near_limit(newest)


def _is_near_limit(newest: Descriptor) -> bool:
    """The system gives out the lowest free number, so that tells how many are in use."""
    limit = system.descriptor_limit()
    return newest.fd >= max(limit // 2, limit - _RESERVE)


def most_requests() -> int:
    """How many requests may be under way, which is also how many sockets one client keeps."""
    return max(2, min(_MOST_REQUESTS, system.descriptor_limit() // 8))


def most_clients() -> int:
    """How many buckets and web servers may have sockets kept open."""
    return max(2, min(_MOST_CLIENTS, system.descriptor_limit() // 4 // most_requests()))
