"""Finding the file that a list names, though the list was written on another machine."""

import os
import re
from unicodedata import normalize

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class Locator:
    """Paths as written come first. Then backslashes are slashes, and a folder that is not here is `root`."""

    def __init__(self, root: str, notes: list[str]) -> None:
        self._root = os.path.join(root, "")
        self._notes = notes
        self._foreign_root = ""

    def __call__(self, name: str) -> str:
        if name.isascii():
            return self._locate(name)
        # macOS stores an accent apart from its letter, and other systems with it.
        paths = [self._locate(form) for form in (name, normalize("NFC", name), normalize("NFD", name))]
        return next(filter(os.path.exists, paths), paths[0])

    def _locate(self, name: str) -> str:
        if "\\" not in name and not _ABSOLUTE.match(name):
            return self._root + name
        if os.path.exists(as_written := os.path.join(self._root, name)):
            return as_written
        name = name.replace("\\", "/")
        if _ABSOLUTE.match(name) and not self._foreign_root:
            self._find_foreign_root(name)
        # The whole list has one foreign root. Searched for alone, a missing file could match a namesake.
        if self._foreign_root and name.lower().startswith(self._foreign_root.lower()):
            name = name[len(self._foreign_root) :]
        return os.path.join(self._root, name)

    def _find_foreign_root(self, name: str) -> None:
        if os.path.isdir(os.path.dirname(name) + "/") and os.path.dirname(name) != "/":
            return
        for slash in re.finditer("/+", name):
            if os.path.isfile(self._root + name[slash.end() :]):
                self._foreign_root = name[: slash.end()]
                self._notes.append(f"Paths under {self._foreign_root} were read from {self._root}.")
                return
