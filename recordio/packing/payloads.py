"""How a source's samples become records: image records as MXNet lays them out, or structured samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from recordio import serial
from recordio.errors import RecordIOError
from recordio.fields import schema
from recordio.fields.arrays import Array
from recordio.fields.images import EncodedImage, ImageField
from recordio.fields.masks import MaskField, MasksField
from recordio.fields.rows import Rows, image_names
from recordio.images import codec
from recordio.sources.base import Source
from recordio.sources.intact import image_files, stored_values
from recordio.sources.loose import LooseFiles
from recordio.sources.rec.extras import pack_extra
from recordio.sources.rec.header import pack_header
from recordio.sources.rec.writer import Writer
from recordio.sources.tables.source import ListedImages
from recordio.sources.trees import as_text

_DETECTION_HEAD = 2  # Its own length, and that of each object.
_IMAGE = object()  # Stands for a sample's image while that is converted.


class Payloads(ABC):
    """`take_apart` and `check` run on several threads, and `write` in order on one."""

    def __init__(self, source: Source, writer: Writer, with_names: bool = False) -> None:
        self.source, self.writer, self.with_names = source, writer, with_names
        self.fields = source.fields or {}
        self.has_masks = any(isinstance(own, MaskField | MasksField) for own in self.fields.values())
        # The new number of each class, where they differ from the source's.
        self.renumbering: np.ndarray | None = None

    @abstractmethod
    def take_apart(self, rows: Rows, positions: np.ndarray) -> list[tuple[bytes | None, Any]]:
        """Each sample's image, which may be converted, and the rest of it."""

    def check(self, rest: Any) -> int:
        """About how many bytes the rest of a sample holds. Raises ImageError."""
        return 0

    @abstractmethod
    def write(self, position: int, image: bytes, rest: Any) -> str | None:
        """Returns why the sample cannot be stored, if it cannot."""

    def ordered(self, positions: np.ndarray) -> np.ndarray:
        """Before the first sample: the order to write them in."""
        return positions

    def finish(self) -> list[str]:
        """After the last sample. Returns notes."""
        return []

    def name(self, position: int) -> str:
        if isinstance(self.source, LooseFiles):
            return str(self.source.names.at(position))
        _, key, _ = self.source.locate(position)
        return key if isinstance(key, str) else str(position)

    def describe(self, position: int) -> str:
        """For a message."""
        if isinstance(self.source, ListedImages):
            return f"{self.name(position)} ({self.source.path}, line {self.source.lines[position]})"
        if isinstance(self.source, LooseFiles):
            return self.name(position)
        return f"{self.source.locate(position)[0]}, sample {self.name(position)}"

    def renumbered(self, labels: Any) -> Any:
        """A label that names no class, such as -1, stays."""
        if self.renumbering is None or labels is None:
            return labels
        labels = np.asarray(labels)
        named = (labels >= 0) & (labels < len(self.renumbering))
        return np.where(named, self.renumbering[labels.astype(np.int64) * named], labels).astype(labels.dtype)


class ImageRecords(Payloads):
    """Of images with labels, with boxes, or with nothing, whose label is then 0."""

    def __init__(self, source: Source, writer: Writer, with_names: bool = False) -> None:
        super().__init__(source, writer, with_names)
        self.first_key = int(writer.next_key)
        self._own_ids = source.ids if isinstance(source, LooseFiles) else None  # Such as COCO's.

    def take_apart(self, rows: Rows, positions: np.ndarray) -> list[tuple[bytes | None, Any]]:
        images = (files[0] for files in image_files(rows.columns["image"]))
        extras = rows.extras or [b""] * len(rows)
        rests = map(self.frame, positions.tolist(), self.labels(rows, positions), extras)
        return list(zip(images, rests, strict=True))

    def labels(self, rows: Rows, positions: np.ndarray) -> list[Any]:
        """A number, or an array, for each header."""
        if self.source.kind == "detection":
            return self._objects(rows, positions)
        column = rows.columns.get("label", np.zeros(len(rows)))
        if isinstance(column, np.ndarray):
            return self.renumbered(column).tolist()
        return [label if len(label) > 1 else label.item() for label in map(self.renumbered, column)]

    def frame(self, position: int, label: Any, extra: bytes) -> tuple[int | str, bytes, bytes]:
        """A record's key, and what goes before and after its image."""
        key = self.first_key + position
        id = key if self._own_ids is None else int(self._own_ids[position])
        return key, pack_header(label, id), self.trailer(position, extra)

    def trailer(self, position: int, extra: bytes = b"") -> bytes:
        if not extra and not self.with_names:
            return b""
        value = serial.loads(extra) if extra else None
        return pack_extra(
            {"name": as_text(self.name(position)), **(value or {})} if self.with_names else value
        )

    def check(self, rest: Any) -> int:
        return len(rest[1]) + len(rest[2])

    def write(self, position: int, image: bytes, rest: Any) -> str | None:
        key, header, trailer = rest
        try:
            self.writer.write_packed(b"".join((header, image, trailer)), key)
        except ValueError as error:
            hint = " --renumber gives new keys to a list's rows." if "key" in str(error) else ""
            raise RecordIOError(f"{self.describe(position)}: {str(error).rstrip('.')}.{hint}") from None
        return None

    def _objects(self, rows: Rows, positions: np.ndarray) -> list[np.ndarray]:
        """Each object is its class, its corners, and any flags such as crowd or difficult."""
        flags_of: Callable[[np.ndarray], list[np.ndarray]] | None = getattr(self.source, "box_flags", None)
        parts = [map(self.renumbered, rows.columns["classes"]), rows.columns["boxes"]]
        tables = map(np.column_stack, zip(*parts, *([flags_of(positions)] if flags_of else []), strict=True))
        return [np.append([_DETECTION_HEAD, table.shape[1]], table) for table in tables]


class StructuredSamples(Payloads):
    def __init__(self, source: Source, writer: Writer, with_names: bool = False) -> None:
        super().__init__(source, writer, with_names)
        self._was_empty = not len(writer)
        self.image = next((name for name, own in self.fields.items() if type(own) is ImageField), None)

    @property
    def may_be_converted(self) -> bool:
        """Whether each sample has one image, and nothing that may lie on it."""
        on_image = (
            own.follows or (isinstance(own, Array) and len(own.shape or ()) > 1)
            for own in self.fields.values()
        )
        return image_names(self.fields) == [self.image] and not any(on_image)

    def take_apart(self, rows: Rows, positions: np.ndarray) -> list[tuple[bytes | None, Any]]:
        columns = {name: stored_values(column) for name, column in rows.columns.items()}
        for name in columns.keys() & {"label", "classes"}:
            columns[name] = list(map(self.renumbered, columns[name]))
        if self.with_names:
            columns["name"] = [as_text(self.name(position)) for position in positions.tolist()]
        parts: list[tuple[bytes | None, Any]] = []
        for values in zip(*columns.values(), strict=True):
            sample = dict(zip(columns, values, strict=True))
            if image := sample.get(self.image or ""):
                sample[self.image or ""] = _IMAGE
            parts.append((image.data if image else None, sample))
        return parts

    def check(self, rest: Any) -> int:
        size = 0
        for value in rest.values():
            for file in image_files([value])[0]:
                codec.check(file)
                size += len(file)
            size += (
                len(value)
                if isinstance(value, str | bytes)
                else getattr(getattr(value, "values", value), "nbytes", 0)
            )
        return size

    def write(self, position: int, image: bytes, rest: Any) -> str | None:
        if rest.get(self.image) is _IMAGE:
            rest[self.image] = EncodedImage(image)
        try:
            self.writer.write_sample(rest)
        except (codec.ImageError, ValueError, TypeError) as error:
            return str(error)
        return None

    def finish(self) -> list[str]:
        """Keep what samples alone do not show, such as what pads a field, so that batches are the same."""
        if not self._was_empty:
            return []
        written = schema.parse(self.writer.meta["schema"])
        for name, own in self.fields.items():
            if not isinstance(own, Array) or (own.dtype and own.shape is not None):
                written[name] = own
            else:
                written[name] = replace(written[name], optional=own.optional)
        self.writer.meta["schema"] = schema.describe(written)
        return []
