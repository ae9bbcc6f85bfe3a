"""The options that a source is opened with, and the one door through which it reaches its files."""

import errno
import io
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from recordio.errors import RecordIOError
from recordio.records.journal import STAGED
from recordio.records.names import Names
from recordio.sources.progress import scanning
from recordio.storage.boundary import ABSENT, Boundary
from recordio.storage.files import File, Options, is_url, is_web, open_file, stamp
from recordio.storage.folders import Listed, walk, walk_store
from recordio.storage.paths import absolute, is_inside, is_rooted, join
from recordio.storage.streams import FileStream

OF_RECORDS = ("decode", "kind", "label_width", "box_units", "manifest")
# Those of `Dataset`'s options that only some formats take.
FORMAT_OPTIONS = ("root", "image", "label", "classes", "annotations", "allow_outside", *OF_RECORDS)


@dataclass
class Opening:
    """It lasts while a source is opened. A source keeps only what it needs of it."""

    format: str | None = None  # As the user gave it, so None if the format was recognised.
    root: str | None = None
    image: str | None = None
    label: str | Sequence[str] | None = None
    classes: Any = None
    annotations: Sequence[str] | None = None
    allow_outside: bool = False
    decode: Callable[[bytes], Any] | None = None
    kind: str | None = None
    label_width: int | None = None
    box_units: str = "fractions"
    manifest: bool = True
    storage_options: Options = None
    # On a server: nothing outside this is opened or listed.
    boundary: Boundary | None = None
    # Whether the samples are read once, in order, by `recordio pack`.
    packing: bool = False
    # Whether a `.rec` that is cut off gives what is left of it. Only for looking, never for loading.
    salvage: bool = False
    scratch: str | None = None  # Where `pack` has room for temporary files. None is the system's folder.
    # What the user should know. The commands print these.
    notes: list[str] = field(default_factory=list)
    # What has been worked out of a folder's listing, by its path.
    found: dict[str, Any] = field(default_factory=dict)
    _stamps: dict[str, tuple[int, ...]] = field(default_factory=dict)
    _trees: dict[str, tuple[list[Listed], Iterator[Listed]]] = field(default_factory=dict)

    def admit(self, path: str) -> str:
        """Call this before reading a file or folder: it confines the path, and watches it for changes."""
        if self.boundary:
            self.watch(path)
            self.boundary.check(path)
        return path

    def open(self, path: str) -> File:
        return open_file(self.admit(path), self.storage_options)

    def stream(self, path: str) -> "io.BufferedReader[Any]":
        """A file to read from its start, such as a table or JSON."""
        if not is_url(path):
            return open(self.admit(path), "rb")
        return io.BufferedReader(FileStream(self.open(path)), 1 << 22)

    def admit_records(self, path: str) -> None:
        """As `admit`. A linked `.rec` may be read with the index or manifest beside any link on its way."""
        if self.boundary:
            self.admit(path)
            for names in Names.along_links(path):
                own, folder = names[:4], os.path.dirname(names.rec)
                nearby = [*own, *(name + STAGED for name in own), join(folder, "property")]
                if not all(map(self.boundary.holds, [folder, *filter(os.path.islink, nearby)])):
                    raise FileNotFoundError(errno.ENOENT, ABSENT, path)
                for name in own:
                    self.watch(name)

    def optional(self, path: str) -> File | None:
        """A file that need not be there. Its arrival counts as a change."""
        try:
            return self.open(path)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        except PermissionError:
            if is_url(path):  # S3 says 403 to whoever may not list the bucket.
                return None
            raise

    def walk(self, folder: str) -> Iterator[Listed]:
        """The folder and all those in it, depth first. Each is listed once, and only when it is reached."""
        key = join(folder, "")
        if key not in self._trees:
            self._trees[key] = [], self._listings(folder)
        known, rest = self._trees[key]
        for at in itertools.count():
            if at == len(known):
                known += itertools.islice(rest, 1)
            if at == len(known):
                return
            yield known[at]

    def is_folder(self, path: str) -> bool:
        if is_url(path):
            return not is_web(path) and any(self.walk(path))
        self.watch(path)
        return os.path.isdir(path) and (not self.boundary or self.boundary.holds(path))

    def top(self, folder: str) -> Listed:
        """The folder's own files and folders."""
        return next(self.walk(folder), Listed.of(""))

    def given(self) -> list[str]:
        """Those of the `FORMAT_OPTIONS` that are not at their defaults."""
        values = ((name, getattr(self, name), getattr(Opening, name)) for name in FORMAT_OPTIONS)
        return [
            name for name, own, default in values if own is not None and (default is None or own != default)
        ]

    def watch(self, path: str) -> None:
        if self.boundary:
            self._stamps.setdefault(path, _stamp(path))

    def changed(self) -> bool:
        """On a server: whether any file or folder that was admitted has changed since."""
        return any(_stamp(path) != known for path, known in self._stamps.items())

    def finish(self) -> None:
        """Let go of the listings."""
        self._trees.clear()
        self.found.clear()

    def warn(self, text: str) -> None:
        """A note that a user of the library must see too, as it bears on the samples."""
        self.notes.append(text)
        if not (self.packing or self.boundary):
            warnings.warn(text, stacklevel=2)

    def check_inside(self, name: str, root: str) -> None:
        """Raise ValueError if a path from a table, an archive or annotations leads out of `root` unasked."""
        if self.allow_outside or not (".." in name or is_rooted(name)):
            return
        if is_url(root) or is_url(name):
            inside = ".." not in name.split("/") and name.startswith(join(root, ""))
        else:
            inside = is_inside(absolute(join(root, name)), absolute(root))
        if not inside:
            advice = "" if self.boundary else "; give a root= that holds it, or pass allow_outside=True"
            raise ValueError(f"the path {name[:200]!r} leads outside the root, {root}{advice}")

    def _listings(self, folder: str) -> Iterator[Listed]:
        if is_url(folder):
            yield from walk_store(folder, self.storage_options)
            return
        with scanning(f"listing {folder}") as advance:
            yield from walk(folder, lambda path: bool(self.admit(path)), advance)


class AmbiguousSource(RecordIOError, ValueError):
    """The input could be read in more than one way. The message names the option that says which."""


def _stamp(path: str) -> tuple[int, ...]:
    try:
        return stamp(os.stat(path))
    except (OSError, ValueError):
        return ()
