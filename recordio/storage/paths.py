"""Paths written with `/` on every system, so that a source treats folders, archives and URLs alike."""

import os
import posixpath
import re
import sys
from unicodedata import normalize

from recordio.storage.base import is_url

_BACKSLASH_SEPARATES = os.sep == "\\"

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^[.\s\u200b\ufeff]|[.\s\u200b\ufeff]$')
# On Windows these are devices, in every folder and with any extension.
_DEVICE = re.compile(r"^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³])(?= *(\.|$))", re.IGNORECASE)
_LONGEST_NAME_BYTES = 180

# The start of a path that is not relative: a slash, a URL's scheme or, where there are drives, a drive.
ROOTED = r"/|[A-Za-z][A-Za-z0-9+]+://" + (r"|\\|[A-Za-z]:" if _BACKSLASH_SEPARATES else "")
is_rooted = re.compile(ROOTED).match


def decode(path: bytes) -> str:
    """A name need not be UTF-8. On Windows, `os.fsdecode` would raise for one that is not."""
    return path.decode(sys.getfilesystemencoding(), "surrogateescape")


def slashed(path: str) -> str:
    """Only on Windows is a backslash a separator. Elsewhere it may be part of a name."""
    return path.replace("\\", "/") if _BACKSLASH_SEPARATES and not is_url(path) else path


def join(first: str, *parts: str) -> str:
    if _BACKSLASH_SEPARATES and not is_url(first):
        return slashed(os.path.join(first, *parts))
    return posixpath.join(first, *parts)


def absolute(path: str) -> str:
    """With no slash at its end."""
    return path.rstrip("/") if is_url(path) else slashed(os.path.abspath(path))


def real(path: str | os.PathLike[str]) -> str:
    """With every link followed."""
    return slashed(os.path.realpath(path))


def is_inside(path: str, folder: str) -> bool:
    """Of two absolute paths, by their names alone."""
    return os.path.normcase(join(path, "")).startswith(os.path.normcase(join(folder, "")))


def future_identity(path: str) -> str:
    """Equal for two names that may be one file once it is made: macOS and Windows ignore their case."""
    return path if is_url(path) else normalize("NFC", real(path)).casefold()


def safe_name(name: str) -> str:
    """One part of a path that is neither hidden nor special on any system, whatever `name` holds."""
    short = _UNSAFE.sub("_", name).encode()[:_LONGEST_NAME_BYTES].decode(errors="surrogateescape")
    return _DEVICE.sub(r"\1_", _UNSAFE.sub("_", short)) or "_"
