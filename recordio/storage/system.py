"""The calls that differ between operating systems."""

import errno
import fcntl
import multiprocessing
import os
import resource
import socket
from typing import IO, Any

pread = os.pread
pwrite = os.pwrite

_MOST_DESCRIPTORS = 1 << 17
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC.


def open_to_read(path: str | bytes) -> int:
    # O_NONBLOCK, so that a named pipe is refused and not waited for.
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def open_private(path: str) -> int:
    """To read and write, made for this user alone if it is not there. A link is refused."""
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def pread_into(fd: int, out: memoryview, offset: int) -> int:
    return os.preadv(fd, (out,), offset)


def will_need(fd: int, offset: int, size: int) -> None:
    """Ask the system to begin reading these bytes."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(fd, offset, size, os.POSIX_FADV_WILLNEED)


def write_back(fd: int, offset: int) -> None:
    """Ask the system to begin writing what lies past `offset`, so that a later sync has less to wait for."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(fd, offset, 0, os.POSIX_FADV_DONTNEED)


def sync_folder(path: str) -> None:
    """Make the folder's renames and removals outlast a loss of power."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems cannot.
            raise
    finally:
        os.close(folder)


def descriptor_limit() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST_DESCRIPTORS if limit == resource.RLIM_INFINITY else min(limit, _MOST_DESCRIPTORS)


def try_lock(file: IO[Any]) -> bool:
    """Lock a file until it is closed. False if another holds it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        # Lustre mounted without `flock`, and NFS with no lock daemon.
        if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP):
            raise NotImplementedError("this file system has no locks") from error
        raise
    return True


def machine() -> str:
    """Equal for processes that see each other's ids, which containers of one host do not."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()}-{os.stat(namespace).st_ino if os.path.exists(namespace) else 0}"


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return error.errno != errno.ESRCH
    return True


def was_forked() -> bool:
    """Whether this process began as a copy of another, perhaps before this package was imported."""
    try:
        with open("/proc/self/stat", "rb") as file:
            flags = file.read().rpartition(b")")[2].split()[6]
    except FileNotFoundError:
        return multiprocessing.parent_process() is not None
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)
