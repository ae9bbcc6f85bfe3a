"""What a store's replies mean, whichever library brought them."""

import errno
from typing import NamedTuple

from recordio.errors import RecordIOError

NO_RANGES = "the server does not answer range requests; download the file instead"


class Version(NamedTuple):
    """What tells one content of an object from the next."""

    size: int
    etag: str | None
    modified: str | None  # Only where there is no ETag, as a copy may keep the tag and not the time.

    @classmethod
    def of(cls, size: int, etag: str | None, modified: object) -> "Version":
        return cls(size, etag, None if etag else str(modified))

    @property
    def if_match(self) -> str | None:
        """A weak tag never satisfies If-Match."""
        return self.etag if self.etag and not self.etag.startswith("W/") else None


class Transient(Exception):
    """A failure that may pass. `wait` is the seconds that the server asked for."""

    def __init__(self, reason: str, wait: float = 0) -> None:
        super().__init__(reason)
        self.wait = wait


class Unreachable(Transient):
    """No connection could be made."""


def error_for(url: str, status: int, reason: str, wait: float = 0) -> Exception:
    if status in (404, 410):
        return FileNotFoundError(errno.ENOENT, "No such object", url)
    if status in (401, 403):
        return PermissionError(errno.EACCES, "The store refuses; check the credentials", url)
    if status in (412, 416):
        return changed(url)
    if status in (408, 429) or (status >= 500 and status not in (501, 505)):
        return Transient(reason, wait)
    return RecordIOError(f"{url}: {reason}")


def changed(url: str) -> RecordIOError:
    return RecordIOError(f"{url} changed while it was open; open it again")
