"""The system's calls on Linux and macOS. Use them through `recordio.storage.system`."""

import contextlib
import ctypes
import errno
import fcntl
import multiprocessing
import os
import resource
import socket
import sys
from collections.abc import Callable, Sequence
from typing import IO, Any

assert sys.platform != "win32"

_MOST_DESCRIPTORS = 1 << 17
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC.
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)  # What some network file systems answer.

pwrite = os.pwrite
socket_pair = socket.socketpair

if sys.platform == "darwin":
    _LARGEST_READ = 2**31 - 1  # Linux cuts a larger one short, and macOS refuses it.

    def pread(fd: int, size: int, offset: int, /) -> bytes:
        return os.pread(fd, min(size, _LARGEST_READ), offset)

    def pread_into(fd: int, out: memoryview, offset: int) -> int:
        return os.preadv(fd, (out[:_LARGEST_READ],), offset)

else:
    pread = os.pread

    def pread_into(fd: int, out: memoryview, offset: int) -> int:
        return os.preadv(fd, (out,), offset)


def open_to_read(path: str | bytes) -> int:
    # O_NONBLOCK, so that a named pipe is refused and not waited for.
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def open_private(path: str) -> int:
    """A sparse file to read and write, made for this user alone if it is not there. A link is refused."""
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def native_handle(fd: int) -> int:
    """What compiled code knows the open file by."""
    return fd


def will_need(fd: int, offset: int, size: int) -> None:
    """Ask the system to begin reading these bytes."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(fd, offset, size, os.POSIX_FADV_WILLNEED)


def write_back(fd: int, offset: int) -> None:
    """Ask the system to begin writing what lies past `offset`, so that a later sync has less to wait for."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(fd, offset, 0, os.POSIX_FADV_DONTNEED)


def sync(fd: int) -> None:
    """Make the file's bytes outlast a loss of power."""
    if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, `fsync` leaves them in the drive's own cache.
        try:
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _CANNOT_SYNC:
                raise
    os.fsync(fd)


def sync_folder(path: str) -> None:
    """Make the folder's renames and removals outlast a loss of power."""
    folder = os.open(path, os.O_RDONLY)
    try:
        sync(folder)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise
    finally:
        os.close(folder)


def replace(source: str, target: str) -> None:
    """Rename over `target`. Whoever has that open goes on reading the old file."""
    os.replace(source, target)


def check_replaceable(path: str) -> None:
    """Raise if another program holds the file in a way that bars `replace`. Here none can."""


def displaced(target: str) -> str:
    """Where the old file is, if `replace` has moved it aside and not yet put the new one in its place.

    Here `replace` is one step, so that is never so.
    """
    return target


def remove_displaced(targets: Sequence[str]) -> None:
    """Remove what a `replace` or `remove` of these files, all in one folder, left when it was cut short."""


def unlink(path: str | os.PathLike[str]) -> None:
    """Of a small file that nobody keeps open, though another program may be looking at it just now."""
    os.unlink(path)


def remove(path: str) -> None:
    """Free the name at once. Whoever has the file open goes on reading it."""
    os.unlink(path)


def copy_permissions(source: str, target: str) -> None:
    """Let those read and write `target` who may do so with `source`. Its owner can always write."""
    os.chmod(target, os.stat(source).st_mode & 0o666 | 0o200)


def changed_ns(status: os.stat_result) -> int:
    """The time that every write to the file moves."""
    return status.st_ctime_ns


def long_name(path: str) -> str:
    """The path as a listing spells it, where a file has a short name too."""
    return path


def descriptor_limit() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST_DESCRIPTORS if limit == resource.RLIM_INFINITY else min(limit, _MOST_DESCRIPTORS)


def open_lock(path: str) -> IO[bytes]:
    return open(path, "ab", buffering=0)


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


def remove_lock(file: IO[Any], path: str) -> None:
    """Close a locked file and remove it, but never one that another has locked since."""
    with contextlib.suppress(OSError):
        os.unlink(path)
    file.close()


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
        # A process that was spawned, as on macOS by default, has a parent too.
        return multiprocessing.parent_process() is not None and multiprocessing.get_start_method() != "spawn"
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def glibc(function: str) -> Callable[..., object]:
    """One of glibc's own functions. With another C library it does nothing."""
    return getattr(ctypes.CDLL(None), function, lambda *_: None)
