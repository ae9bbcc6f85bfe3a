"""The calls of `posix`, on Windows. Use them through `recordio.storage.system`.

Python has no read at an offset here, and opens a file so that nobody can replace it. Both take kernel32.
"""

import _winapi
import contextlib
import ctypes
import errno
import glob
import itertools
import msvcrt
import os
import socket
import stat
import sys
import time
from collections.abc import Callable, Sequence
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID
from typing import IO, Any, TypeVar

assert sys.platform == "win32"

Result = TypeVar("Result")

# The names and values are those of Microsoft's headers.
_GENERIC_READ, _GENERIC_WRITE, _DELETE = 0x80000000, 0x40000000, 0x10000
_SHARE_READ_WRITE_DELETE = 7
_OPEN_EXISTING, _OPEN_ALWAYS = 3, 4
_BACKUP_SEMANTICS, _OPEN_REPARSE_POINT = 0x02000000, 0x00200000  # To open a folder, and a link, itself.
_FSCTL_SET_SPARSE = 0x900C4
_FILE_RENAME_INFO_EX, _REPLACE_WITH_POSIX_SEMANTICS = 22, 3
_DACL_SECURITY_INFORMATION = 4
_ERROR_SHARING_VIOLATION, _ERROR_HANDLE_EOF = 32, 38
# The file or its folder is missing, its name has a `*` or the like, or it is deleted and still open.
_NO_SUCH_FILE = (2, 3, 123, 303)

_MOST_DESCRIPTORS = 8192  # The size of the C runtime's table.
_LONGEST_PATH = 32768
_LARGEST_TRANSFER = 1 << 30
_LOCKED_BYTE = 1 << 30  # A lock bars reading too, so it lies far past the end.
# Virus scanners and indexers hold a new file open for a moment.
_WAITS_FOR_OTHERS = (0.001, 0.01, 0.05, 0.1, 0.3, 0.5, 1.0)
_ASIDE_DIGITS = 18
_moves = itertools.count()


class _Overlapped(ctypes.Structure):
    _fields_ = (("status", LPVOID * 2), ("offset", ctypes.c_int64), ("event", HANDLE))


def _function(library: str, name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.WINFUNCTYPE(result, *arguments, use_last_error=True)((name, ctypes.WinDLL(library)))


_CreateFile = _function(
    "kernel32", "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
)
_ReadFile = _function("kernel32", "ReadFile", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID)
_WriteFile = _function("kernel32", "WriteFile", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID)
_Control = _function("kernel32", "DeviceIoControl", BOOL, HANDLE, DWORD, *[LPVOID, DWORD] * 2, LPVOID, LPVOID)
_SetInformation = _function("kernel32", "SetFileInformationByHandle", BOOL, HANDLE, DWORD, LPVOID, DWORD)
_GetLongPathName = _function("kernel32", "GetLongPathNameW", DWORD, LPCWSTR, LPVOID, DWORD)
_GetFileSecurity = _function("advapi32", "GetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID, DWORD, LPVOID)
_SetFileSecurity = _function("advapi32", "SetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID)

native_handle = msvcrt.get_osfhandle


def pread(fd: int, size: int, offset: int) -> bytes:
    buffer = ctypes.create_string_buffer(min(size, _LARGEST_TRANSFER))
    return ctypes.string_at(buffer, _transfer(_ReadFile, fd, buffer, len(buffer), offset))


def pread_into(fd: int, out: memoryview, offset: int) -> int:
    if not out.nbytes:
        return 0
    return _transfer(_ReadFile, fd, ctypes.byref(ctypes.c_char.from_buffer(out)), out.nbytes, offset)


def pwrite(fd: int, data: bytes | memoryview, offset: int) -> int:
    return _transfer(_WriteFile, fd, bytes(data), len(data), offset)


def _transfer(function: Any, fd: int, buffer: Any, size: int, offset: int) -> int:
    count, place = DWORD(), _Overlapped(offset=offset)
    size = min(size, _LARGEST_TRANSFER)
    done = function(native_handle(fd), buffer, size, ctypes.byref(count), ctypes.byref(place))
    if not done and (code := ctypes.get_last_error()) != _ERROR_HANDLE_EOF:
        raise ctypes.WinError(code)
    return count.value


def open_to_read(path: str | bytes) -> int:
    name = path.decode(errors="surrogateescape") if isinstance(path, bytes) else path
    return _open(name, _GENERIC_READ, _OPEN_EXISTING, _BACKUP_SEMANTICS)


def open_private(path: str) -> int:
    fd = _open(path, _GENERIC_READ | _GENERIC_WRITE, _OPEN_ALWAYS, _OPEN_REPARSE_POINT)
    # Else a write far into the file fills all before it with zeros. FAT has no sparse files.
    _Control(native_handle(fd), _FSCTL_SET_SPARSE, None, 0, None, 0, ctypes.byref(DWORD()), None)
    return fd


def _open(path: str, access: int, disposition: int, flags: int) -> int:
    """A binary descriptor, which leaves others free to write, rename and delete the file."""
    if "\0" in (path := os.fspath(path)):
        raise ValueError("embedded null character")
    handle = _CreateFile(path, access, _SHARE_READ_WRITE_DELETE, None, disposition, flags, None)
    if handle == HANDLE(-1).value:
        if (code := ctypes.get_last_error()) in _NO_SUCH_FILE:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        raise OSError(None, ctypes.FormatError(code).rstrip("."), path, code)  # The code sets the class.
    try:
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)
    except OSError:
        _winapi.CloseHandle(handle)
        raise


def will_need(fd: int, offset: int, size: int) -> None:
    pass


def write_back(fd: int, offset: int) -> None:
    pass


def sync(fd: int) -> None:
    os.fsync(fd)


def sync_folder(path: str) -> None:
    with contextlib.suppress(OSError):  # Only some file systems can flush a folder.
        folder = _open(path, _GENERIC_WRITE, _OPEN_EXISTING, _BACKUP_SEMANTICS)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def replace(source: str, target: str) -> None:
    _patiently(_replace, os.fspath(source), os.fspath(target))


def _replace(source: str, target: str) -> None:
    try:
        os.replace(source, target)
    except PermissionError:  # The target is open or read-only.
        if not os.path.isfile(target):
            raise
        if _rename_over_open_file(source, target):
            return
        aside = _move_aside(target)
        try:
            os.rename(source, target)
        except BaseException:
            if not os.path.lexists(target):
                os.rename(aside, target)
            raise
        _delete(aside)


def _rename_over_open_file(source: str, target: str) -> bool:
    """In one step, which NTFS can do since Windows 10. FAT and most network drives cannot."""
    name = os.path.abspath(target).encode("utf-16-le", "surrogatepass")
    with_nul = ctypes.c_ubyte * (len(name) + 2)

    class Rename(ctypes.Structure):
        _fields_ = (("flags", DWORD), ("root", HANDLE), ("size", DWORD), ("name", with_nul))

    rename = Rename(_REPLACE_WITH_POSIX_SEMANTICS, None, len(name), tuple(name))
    fd = _open(source, _DELETE, _OPEN_EXISTING, _OPEN_REPARSE_POINT)
    try:
        arguments = _FILE_RENAME_INFO_EX, ctypes.byref(rename), ctypes.sizeof(rename)
        return bool(_SetInformation(native_handle(fd), *arguments))
    finally:
        os.close(fd)


def check_replaceable(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.close(_patiently(lambda name: _open(name, _DELETE, _OPEN_EXISTING, _OPEN_REPARSE_POINT), path))


def displaced(target: str) -> str:
    return target if os.path.lexists(target) else max(_asides([target]), default=target)


def remove_displaced(targets: Sequence[str]) -> None:
    for aside in _asides(targets):
        _delete(aside)


def _asides(targets: Sequence[str]) -> list[str]:
    folder, names = os.path.dirname(targets[0]), set(map(os.path.basename, targets))
    found = glob.glob(
        f"*.{'[0-9a-f]' * _ASIDE_DIGITS}.replaced", root_dir=folder or None, include_hidden=True
    )
    return [os.path.join(folder, name) for name in found if name.rsplit(".", 2)[0] in names]


def unlink(path: str | os.PathLike[str]) -> None:
    _patiently(os.unlink, os.fspath(path))


def remove(path: str) -> None:
    # Except on NTFS, a deleted file keeps its name for as long as it is open.
    _delete(_patiently(_move_aside, path))


def _move_aside(path: str) -> str:
    # Later names sort last. The count tells apart those within one tick of the clock.
    number = time.time_ns() << 8 | next(_moves) % 256
    os.rename(path, aside := f"{path}.{number:0{_ASIDE_DIGITS}x}.replaced")
    return aside


def _delete(aside: str) -> None:
    """If this fails, the next writer tries again."""
    with contextlib.suppress(OSError):
        if not os.access(aside, os.W_OK):
            os.chmod(aside, stat.S_IWRITE)
        os.unlink(aside)


def _patiently(function: Callable[..., Result], *paths: str) -> Result:
    for seconds in _WAITS_FOR_OTHERS:
        with contextlib.suppress(PermissionError):
            return function(*paths)
        time.sleep(seconds)
    try:
        return function(*paths)
    except PermissionError as error:
        if error.winerror != _ERROR_SHARING_VIOLATION:
            raise
        reason = "Another program has this file open; close it there, and try again"
        raise PermissionError(errno.EACCES, reason, paths[-1]) from None


def copy_permissions(source: str, target: str) -> None:
    rights, size = ctypes.create_string_buffer(1 << 17), DWORD()  # A list has at most 64 KB.
    if _GetFileSecurity(source, _DACL_SECURITY_INFORMATION, rights, len(rights), ctypes.byref(size)):
        _SetFileSecurity(target, _DACL_SECURITY_INFORMATION, rights)


def changed_ns(status: os.stat_result) -> int:
    return status.st_mtime_ns  # Python gives the time of creation as `st_ctime`.


def long_name(path: str) -> str:
    spelled = ctypes.create_unicode_buffer(_LONGEST_PATH)
    return spelled.value if _GetLongPathName(path, spelled, len(spelled)) else path


def descriptor_limit() -> int:
    return _MOST_DESCRIPTORS


def open_lock(path: str) -> IO[bytes]:
    # For an instant, the last holder's removal bars the name.
    return _patiently(lambda name: open(name, "ab", buffering=0), path)


def try_lock(file: IO[Any]) -> bool:
    file.seek(_LOCKED_BYTE)
    try:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    except PermissionError:
        return False
    except OSError as error:
        raise NotImplementedError("this file system has no locks") from error
    return True


def remove_lock(file: IO[Any], path: str) -> None:
    with contextlib.suppress(OSError):  # Closing alone lets go only "as resources allow".
        msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)
    file.close()
    with contextlib.suppress(OSError):  # It fails once the next holder has opened the file.
        os.unlink(path)


def machine() -> str:
    return f"{socket.gethostname()}-windows"


def is_running(pid: int) -> bool:
    """`os.kill(pid, 0)` would send a Ctrl-C."""
    try:
        process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
    except OSError as error:
        return isinstance(error, PermissionError)
    try:
        return _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_TIMEOUT
    finally:
        _winapi.CloseHandle(process)


def was_forked() -> bool:
    return False


def glibc(function: str) -> Callable[..., object]:
    return lambda *_: None


def socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:  # They are TCP, which would hold back the end of each message.
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return pair
