"""Finding the file that a table names, though the table was written on another machine."""

import codecs
import locale
import os
import re
from unicodedata import normalize

from recordio.sources.options import Opening
from recordio.sources.trees import IMAGE_SUFFIXES, has_suffix, stem
from recordio.storage.files import is_url
from recordio.storage.paths import absolute, is_rooted, join, real, slashed

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_PROBES = 256  # Names that are looked for to tell a table's encoding.


class Locator:
    """Paths as written come first. Then backslashes are slashes, and a folder that is not here is `root`.

    It gives paths from the root, unless they lie outside it. Those raise ValueError if they are not allowed.
    """

    def __init__(self, root: str, opening: Opening) -> None:
        self.root, self._opening = join(root, ""), opening
        self._whole_root = join(absolute(root), "")
        self._foreign_root = ""
        self._stems: dict[str, dict[str, list[str]]] = {}
        # Windows' own encoding, until a name shows whether the table is in it. Elsewhere it is UTF-8.
        self._code_page = codecs.lookup(locale.getencoding()).name
        self._probes_left = 0 if self._code_page == "utf-8" or is_url(root) else _PROBES
        self._is_in_code_page = False
        self.outside = 0  # How many paths so far.

    def __call__(self, name: str) -> str:
        if "\0" in name or "\n" in name:
            raise ValueError("the path has a line break or a NUL in it, perhaps from a stray quote")
        name = slashed(name if name.isascii() else self._recoded(name))
        if name.isascii() or len(forms := {normalize("NFC", name), normalize("NFD", name)} - {name}) == 0:
            path = self._locate(name)
        else:
            # macOS stores an accent apart from its letter, and other systems with it.
            paths = [self._locate(form) for form in (name, *sorted(forms))]
            path = paths[0] if is_url(self.root) else next(filter(self._is_found, paths), paths[0])
        if ".." in path or ":" in path or path[:1] == "/":
            self._opening.check_inside(path, self.root)
            self.outside += bool(is_rooted(path) or path.startswith("../"))
        return path

    def of_id(self, name: str) -> str:
        """As a call, for a name that may lack its extension. One that is not there stays as it is."""
        path = self(name)
        if has_suffix(path, IMAGE_SUFFIXES):
            return path
        folder, slash, own = path.rpartition("/")
        found = self._images_in(folder + slash).get(normalize("NFC", own), [own])
        if len(found) > 1:
            raise ValueError(f"{name!r} could be {' or '.join(found)}; give it with its extension")
        return folder + slash + found[0]

    def whole(self, path: str) -> str:
        return path if is_url(path) else join(self.root, path)

    def exists(self, path: str) -> bool:
        path, boundary = self.whole(path), self._opening.boundary
        if is_url(path):
            return self._opening.optional(path) is not None
        return os.path.isfile(path) and (not boundary or boundary.holds(path))

    def _is_found(self, path: str) -> bool:
        """Even asking about a path that is not allowed could make Windows log in to another host."""
        return (self._opening.allow_outside or not is_rooted(path)) and self.exists(path)

    def _recoded(self, name: str) -> str:
        """On Windows, Excel and MXNet's im2rec save in the system's encoding, which can pass for UTF-8."""
        if not (self._probes_left or self._is_in_code_page):
            return name
        recoded = name.encode(errors="surrogateescape").decode(self._code_page, "replace")
        if self._probes_left:
            self._probes_left -= 1
            if self._is_found(self._locate(slashed(name))):
                self._probes_left = 0
            elif self._is_found(self._locate(slashed(recoded))):
                self._probes_left, self._is_in_code_page = 0, True
        return recoded if self._is_in_code_page else name

    def _images_in(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._stems:
            stems = self._stems[folder] = dict[str, list[str]]()
            if self._opening.is_folder(whole := self.whole(folder)):
                for name in self._opening.top(whole).files:
                    if has_suffix(name, IMAGE_SUFFIXES):
                        stems.setdefault(normalize("NFC", stem(name)), []).append(name)
        return self._stems[folder]

    def _locate(self, name: str) -> str:
        if "\\" not in name and name[:1] != "/" and ":" not in name:
            return name
        if name.startswith(self._whole_root):
            return name[len(self._whole_root) :].lstrip("/")
        if is_url(name) or (not is_url(self.root) and self._is_found(name)):
            return name
        name = name.replace("\\", "/")
        if _ABSOLUTE.match(name) and not self._foreign_root:
            self._find_foreign_root(name)
        # The whole list has one foreign root. Searched for alone, a missing file could match a namesake.
        if self._foreign_root and name.lower().startswith(self._foreign_root.lower()):
            return name[len(self._foreign_root) :]
        return name

    def _find_foreign_root(self, name: str) -> None:
        folder, real_root = os.path.dirname(name), join(real(self.root), "")
        # A folder that is here is meant, unless it is the root reached through a link.
        # Asking about `//host/share` would have Windows log in to that host.
        is_local = folder != "/" and not (folder.startswith("//") and not self._opening.allow_outside)
        is_here = not self._opening.boundary and is_local and os.path.isdir(folder)
        if is_here and not join(real(folder), "").startswith(real_root):
            return
        for slash in re.finditer("/+", name):
            if ".." not in (rest := name[slash.end() :]).split("/") and self.exists(rest):
                self._foreign_root = name[: slash.end()]
                self._opening.notes.append(f"Paths under {self._foreign_root} were read from {self.root}.")
                return
