"""The one error of this package, and two ways to raise it."""

from collections.abc import Iterator
from contextlib import contextmanager

from recordio.errors import RecordIOError


class ImageError(RecordIOError):
    """Bytes that cannot be decoded. Callers add the file and the key."""


@contextmanager
def as_image_error(what: str) -> Iterator[None]:
    """On bad data, the libraries raise errors of any type."""
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except Exception as error:
        raise ImageError(f"{what}: {error}") from error


def require_within(count: int, limit: int, what: str) -> None:
    """Without such limits, a small file can take minutes or gigabytes to decode."""
    if count > limit:
        raise ImageError(f"the image is over the limit of {limit:,} {what}")
