"""The public writer: raw bytes, images with labels, or structured samples."""

import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from recordio.fields import schema
from recordio.fields.base import Fields
from recordio.fields.images import EncodedImage
from recordio.fields.payload import PlainPacker, pack_fields
from recordio.images import codec
from recordio.records.writer import RecordWriter
from recordio.sources.rec.extras import pack_extra
from recordio.sources.rec.header import HEADER, pack_header
from recordio.sources.rec.summary import extend_summary

_METHODS = {"bytes": "write", "images": "write_image", "fields": "write_sample"}


class Writer(RecordWriter):
    """Writes NAME.rec, NAME.idx and NAME.manifest, which appear together when it is closed.

    `append=True` adds to a dataset and `overwrite=True` replaces one. `classes` names the labels 0, 1, ...
    A file holds one kind of record, so use one of `write`, `write_image` and `write_sample`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        append: bool = False,
        overwrite: bool = False,
        classes: Iterable[str] | None = None,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self._schema: schema.Schema | None = None
        self._fields: Fields = {}
        self._packer = PlainPacker({})
        names = None if classes is None else [str(name) for name in classes]
        super().__init__(path, append=append, overwrite=overwrite, storage_options=storage_options)
        # A summary of the labels is true only if it has seen every record.
        if len(self) == 0:
            self.meta.pop("kind", None)
            self.meta.pop("labels", None)
        if names is not None:
            try:
                self.name_classes(names)
            except ValueError:
                self.abort()
                raise

    def name_classes(self, names: list[str]) -> None:
        """Name the labels 0, 1, ... The names that the dataset has already must come first."""
        known = self.meta.get("classes") or []
        if names[: len(known)] != known:
            raise ValueError(f"{self.path} numbers its classes otherwise; new names must follow its own")
        self.meta["classes"] = names

    def write(self, payload: Any, key: Any = None) -> Any:
        """Store any bytes and return their key, by default the largest so far plus one."""
        return self._write_as("bytes", payload, key)

    def write_image(
        self, image: Any, label: Any = 0, *, extra: Any = None, key: Any = None, id: int | None = None
    ) -> Any:
        """Store encoded bytes unchanged, or RGB pixels as lossless PNG, and return the key.

        `label` is a number or several. `extra` is anything that msgpack holds. `id` defaults to the key.
        """
        data = (image if isinstance(image, EncodedImage) else EncodedImage(image)).data
        if not codec.is_image(data[:32]):
            raise ValueError(
                f"{self.path}: record {len(self)} is not an encoded image; `write` stores any bytes"
            )
        if id is None:
            id = self.next_key if key is None else key
            id = len(self) if isinstance(id, str) or not 0 <= id < 2**64 else int(id)
        header = pack_header(label, id)
        if len(header) == HEADER.size and not isinstance(label, Real):
            raise ValueError(
                f"{self.path}: record {len(self)} has no labels, which would read back as the label 0; "
                "give -1, or use write_sample"
            )
        return self.write_packed(b"".join((header, data, pack_extra(extra))), key)

    def write_packed(self, payload: bytes, key: Any = None) -> Any:
        """Store an image record that has its header already, as from `mx.recordio.pack`."""
        flag = int.from_bytes(payload[:4], "little")
        if len(payload) < (end := HEADER.size + 4 * flag):
            raise ValueError(f"{self.path}: record {len(self)} is too short for its header")
        key, width = self._write_as("images", payload, key), flag or 1
        extend_summary(self.meta, len(self) - 1, 1, payload[HEADER.size : end] or payload[4:8], width, width)
        return key

    def write_sample(self, fields: Mapping[str, Any], key: Any = None) -> Any:
        """Store named fields and return the key. All samples have the same names, dtypes and ranks."""
        if self._schema is not (described := self.meta.get("schema")):
            self._schema, self._fields = described, schema.parse(described or {})
            self._packer = PlainPacker(self._fields)
        if (payload := self._packer.pack(fields)) is not None:
            return self._write_as("fields", payload, key)
        known = self._fields
        try:
            values = schema.conform(fields, known)
            widened = known if schema.fit(known, values) else schema.widen(known, schema.fields_of(values))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self.path}: sample {len(self)} is refused: {error}") from None
        key = self._write_as("fields", pack_fields(values), key)
        if widened is not known:
            self.meta["schema"] = schema.describe(widened)
        return key

    def _write_as(self, kind: str, payload: Any, key: Any) -> Any:
        held = self.meta.get("kind", kind)
        if held != kind:
            raise ValueError(f"{self.path} holds records from `{_METHODS[held]}`; a file holds one kind")
        key = super().write(payload, key)
        self.meta["kind"] = kind
        return key
