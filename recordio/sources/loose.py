"""Samples that are loose files, named in a table with whatever else is known of them."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import numpy as np

from recordio.damage import each_row
from recordio.fields.base import Field, Fields, Text
from recordio.fields.images import EncodedImages, ImageField
from recordio.fields.rows import Rows
from recordio.lazy import cached_property
from recordio.records.blocks import Block
from recordio.sources.base import Source, spread_of
from recordio.sources.columns import Column, Texts, digest, encode
from recordio.sources.options import Opening
from recordio.storage.files import is_url, is_web
from recordio.storage.paths import ROOTED, absolute, decode, join
from recordio.storage.whole_files import GAP, WholeFiles
from recordio.tables import decoded

_WHOLE = re.compile(ROOTED.encode()).match
# Asking for the size of every file would take minutes on a network's disk.
_SIZES_IN_FINGERPRINT = 1024
_MANY_REQUESTS = 10_000


class LooseFiles(Source):
    """Each field is in `files`, as paths from `root`, or in `columns`, as stored values.

    The first of `files` names the sample. A path of None is a missing value. Whoever makes the paths has
    passed them through `Opening.check_inside`; a server's boundary is checked here, at each read.
    """

    fields: Fields

    def __init__(
        self,
        name: str,
        kind: str,
        fields: Fields,
        root: str,
        files: Mapping[str, Texts],
        columns: Mapping[str, Column],
        opening: Opening,
        classes: list[str] | None = None,
        ids: np.ndarray | None = None,
    ) -> None:
        self.name, self.kind, self.fields, self.classes = name, kind, fields, classes
        self.root = join(absolute(root), "")
        self.files, self.columns, self.ids = dict(files), dict(columns), ids
        self.names = next(iter(self.files.values()))
        self._reader, self._closed = WholeFiles(opening.storage_options, opening.boundary), False
        if is_url(root) and len(self) > _MANY_REQUESTS and not opening.packing:
            opening.warn(
                f"Each file of {name} takes two requests. `recordio pack` makes a copy that is read faster."
            )
        sizes = self.file_sizes(spread_of(len(self), 0))
        self.mean_bytes = int(sizes.sum()) // max(1, int(np.count_nonzero(sizes)))

    def __len__(self) -> int:
        return len(self.names)

    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        """A sample of several files holds each after four bytes of its size, and padded to four."""
        if self._closed:
            raise ValueError(f"{self.name} is closed")
        paths, each = self._paths(positions), len(self.files)
        data, starts, sizes, reasons = self._reader.read(paths, self.mean_bytes * len(positions), compiled)
        if each > 1:
            data.view("<u4")[(starts - GAP) >> 2] = sizes
            starts, ends = starts[::each] - GAP, (starts + sizes)[each - 1 :: each]
            sizes = ends - starts
        errors = {}
        for at, why in reasons.items():
            which = f"{decode(paths[at])}: " if at % each else ""
            errors[at // each] = self.damage(positions[at // each], which + why)
        sizes[list(errors)] = 0
        return Block(data, starts, sizes, errors)

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        columns = {name: column[positions] for name, column in self.columns.items()}
        for name, contents in self.contents(block).items():
            columns[name] = _stored(self.fields[name], contents, self.files[name], positions)
        ordered = {name: columns[name] for name in self.fields}
        ids = None if self.ids is None else self.ids[positions].astype(np.uint64)
        return Rows(self.fields, ordered, len(block), "dict" if self.kind == "fields" else "tuple", ids)

    def contents(self, block: Block) -> dict[str, EncodedImages]:
        """Where each field's files lie in a block."""
        if len(self.files) == 1:
            return dict.fromkeys(self.files, EncodedImages(block.data, block.starts, block.sizes))
        found, at = {}, block.starts
        for name in self.files:
            sizes = block.data.view("<u4")[at >> 2].astype(np.int64)
            found[name] = EncodedImages(block.data, at + GAP, sizes)
            at = at + GAP + (sizes + 3 & ~3)
        return found

    def image_heads(self, positions: np.ndarray, name: str, size: int) -> EncodedImages | None:
        # A subclass that parses for itself may change how an image is turned.
        if is_url(self.root) or name not in self.files or type(self).parse is not LooseFiles.parse:
            return None
        paths = self._paths(positions)[list(self.files).index(name) :: len(self.files)]
        return EncodedImages(*self._reader.read(paths, size * len(paths), most=size)[:3])

    def stored_sizes(self, positions: np.ndarray) -> np.ndarray:
        return np.full(len(positions), self.mean_bytes, np.int64)

    def file_sizes(self, positions: np.ndarray) -> np.ndarray:
        """The true bytes of each sample's files, for which each must be asked."""
        return self._reader.sizes(self._paths(positions)).reshape(-1, len(self.files)).sum(axis=1)

    def labels(self, positions: np.ndarray) -> Any:
        column = self.columns.get("classes" if self.kind == "detection" else "label")
        return None if column is None else column[positions]

    def locate(self, position: int) -> tuple[str, int | str | None, int | None]:
        return decode(self._paths(np.array([position]))[0]), None, None

    @cached_property
    def fingerprint(self) -> str:
        """Of the whole table, the sizes of a thousand files, and the contents of a few."""
        hasher = hashlib.blake2b(repr((self.kind, list(self.fields), self.classes)).encode(), digest_size=16)
        for column in (*self.files.values(), *self.columns.values(), self.ids):
            digest(hasher, column)
        spaced = np.linspace(0, len(self) - 1, min(len(self), _SIZES_IN_FINGERPRINT)).astype(np.int64)
        digest(hasher, self.file_sizes(spaced))
        for position in spread_of(len(self), self.mean_bytes):
            if not (block := self.read(position[None])).errors:
                hasher.update(b"".join(each.files()[0] for each in self.contents(block).values()))
        return hasher.hexdigest()

    def close(self) -> None:
        self._closed = True

    def _paths(self, positions: np.ndarray) -> list[bytes]:
        """Each sample's files in turn."""
        root, paths = encode(self.root), [b""] * (len(positions) * len(self.files))
        for at, column in enumerate(self.files.values()):
            names = column.encoded(positions)
            if is_web(self.root):
                names = [
                    name if not name or _WHOLE(name) else quote(name[:-1]).encode() + b"\0" for name in names
                ]
            paths[at :: len(self.files)] = [
                (name if not name or _WHOLE(name) else root + name)[:-1] for name in names
            ]
        return paths


def _stored(field: Field, contents: EncodedImages, names: Texts, positions: np.ndarray) -> Any:
    """Files as a field's stored values."""
    if type(field) is ImageField and not field.optional:
        return contents
    files, present = contents.files(), names.bounds[positions + 1] > names.bounds[positions]

    def value(row: int) -> Any:
        if not present[row]:
            return None
        if isinstance(field, Text):
            return _text(bytes(files[row]))
        return field.stored_as(bytes(files[row]))

    return each_row(value, range(len(files)))


def _text(data: bytes) -> str:
    """Without the line break that editors end a file with."""
    try:
        return decoded(data).rstrip("\r\n")
    except UnicodeError as error:
        raise ValueError(f"its text is not UTF-8 ({error})") from None
