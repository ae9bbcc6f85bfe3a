"""Opening a path or a URL, and the names that go with that."""

import os

from recordio.storage.base import File, PathLike, ends_checksum, identity, is_url, is_web, stamp
from recordio.storage.local import LocalFile
from recordio.storage.options import Options
from recordio.storage.remote import RemoteFile

__all__ = [
    "File",
    "LocalFile",
    "Options",
    "PathLike",
    "ends_checksum",
    "identity",
    "is_url",
    "is_web",
    "open_file",
    "open_optional",
    "stamp",
]


def open_file(path: PathLike, storage_options: Options = None) -> File:
    """Open a path or URL for reading. A missing one raises FileNotFoundError."""
    path = os.fsdecode(path)
    return RemoteFile(path, storage_options) if is_url(path) else LocalFile(path)


def open_optional(path: str, storage_options: Options = None) -> File | None:
    if is_url(path):
        return RemoteFile.optional(path, storage_options)
    try:
        return LocalFile(path)
    except FileNotFoundError:
        return None
