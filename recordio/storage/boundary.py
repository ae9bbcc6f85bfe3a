"""A folder that reading must not leave, through `..` or through a link."""

import errno
import os

from recordio.storage.base import is_url
from recordio.storage.paths import join, real

# A missing file and a link that leads outside get one message, or it would reveal what exists there.
ABSENT = "it is not under the served folder, or it has a link that leads outside"


class Boundary:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = real(folder)
        self.prefix = join(self.folder, "")

    def holds(self, path: str) -> bool:
        if is_url(path) or "\0" in path:
            return False
        return join(real(path), "").startswith(self.prefix)

    def check(self, path: str) -> None:
        """Raise FileNotFoundError unless the path is there and inside."""
        if not (self.holds(path) and os.path.exists(path)):
            raise FileNotFoundError(errno.ENOENT, ABSENT, path)
