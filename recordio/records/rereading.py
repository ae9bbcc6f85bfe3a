"""Telling a damaged file from one bad reply of its store."""

from collections.abc import Callable
from typing import TypeVar

from recordio.errors import CorruptRecordError
from recordio.storage.files import File

Result = TypeVar("Result")


def read_checked(file: File, offset: int, size: int, read: Callable[[], Result]) -> Result:
    """`read()`, which checks these bytes. If they fail, no cache keeps them, and a store is asked again."""
    try:
        return read()
    except CorruptRecordError:
        if not file.forget(offset, size):
            raise
    try:
        return read()
    except CorruptRecordError:
        file.forget(offset, size)
        raise
