"""Copying the intact records of a damaged dataset to a new one."""

from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from recordio.errors import RecordIOError
from recordio.images import codec
from recordio.packing import faces
from recordio.records import framing
from recordio.records.keys import Key
from recordio.records.names import refuse_overlap
from recordio.records.writer import RecordWriter
from recordio.sources.rec.extras import split_extra
from recordio.sources.rec.faces import declared_property
from recordio.sources.rec.header import HEADER, split_header
from recordio.storage.files import File, Options, PathLike
from recordio.upkeep.claims import Claims, Fault
from recordio.upkeep.copying import image_size, inherited
from recordio.upkeep.reading import Progress
from recordio.upkeep.salvage import UNLISTED, Salvage, image_of, salvage

_RANGE_RECORD_BYTES = HEADER.size + 8


@dataclass
class Repair:
    path: str
    records: int = 0
    lost: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def repair(
    source: PathLike,
    output: PathLike,
    *,
    decode: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    storage_options: Options = None,
) -> Repair:
    """Copy every intact record, with its key, and leave `source` alone. `decode` drops bad images too."""
    claims = Claims(source, storage_options)
    refuse_overlap(output, claims.names[:3])
    with RecordWriter(output, overwrite=overwrite, storage_options=storage_options) as writer:
        found = salvage(claims, progress)
        result = Repair(writer.path, lost=list(found.losses(claims.rec.path)))
        result.notes += map(str, claims.faults)
        records = _Records(claims.rec, found, result, decode)
        writer.meta.update(inherited(claims.meta))
        if records.are_faces():
            labels = _write_faces(writer, records, result)
        else:
            labels = None
            _write_keyed(writer, records, result)
        if not result.records and claims.rec.size:
            raise RecordIOError(f"{source} has no intact record, so nothing was written.")
    if labels is not None:
        result.notes += faces.write_property(writer.path, labels, records.image_size())
    if found.doubtful:
        places = ", ".join(map(str, found.doubtful[:8]))
        result.notes.append(f"Records just before a hole were kept, and may be damaged: at offsets {places}.")
    if found.listed is None or found.listed.crcs is None:
        result.notes.append("There were no checksums, so damage inside a record cannot all be seen.")
    return result


class _Records:
    """The intact records in the index's order, and then those that it does not list."""

    def __init__(self, file: File, found: Salvage, result: Repair, decode: bool) -> None:
        self.found, self._file, self._result, self._decode = found, file, result, decode
        rows = np.asarray(found.rows)
        self.order = np.argsort(np.where(rows == UNLISTED, np.iinfo(np.int64).max, rows), kind="stable")

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        for at in self.order:
            payload = self.payload(at)
            try:
                image = image_of(payload) if self._decode else None
                if image is not None:
                    codec.decode(split_extra(image)[0], None)
            except (codec.ImageError, ValueError) as error:
                self._result.lost.append(
                    Fault(self._file.path, self.key(at), self.found.offsets[at], str(error))
                )
                continue
            yield at, payload

    def key(self, at: int) -> Key | None:
        listed, row = self.found.listed, self.found.rows[at]
        return None if listed is None or row == UNLISTED else listed.keys[row]

    def payload(self, at: int) -> bytes:
        stored = self._file.read(self.found.offsets[at], self.found.sizes[at])
        if framing.checksum(stored) != self.found.crcs[at]:
            raise RecordIOError(
                f"{self._file.path} changed during the repair. Copy it to a sound disk first."
            )
        return framing.unframe(stored)

    def are_faces(self) -> bool:
        """Whether these are images among InsightFace's range records, or were until those were lost."""
        count = len(self.order)
        if not any(image_of(self.payload(at)) for at in {count // 4, count // 2, min(1, count - 1)} if count):
            return False
        small = np.flatnonzero(np.asarray(self.found.sizes) == framing.stored_size(_RANGE_RECORD_BYTES))
        if any(_is_range(self.payload(at)) for at in small[:16]):
            return True
        declared = declared_property(self._file)
        listed = self.found.listed
        has_key_0 = listed is not None and 0 in listed.keys and listed.keys.position(0) in self.found.rows
        return declared is not None and sorted(declared[1:]) == sorted(self.image_size()) and not has_key_0

    def image_size(self) -> tuple[int, int]:
        return image_size([self.payload(at) for at in self.order[:8]])


def _write_keyed(writer: RecordWriter, records: _Records, result: Repair) -> None:
    listed = records.found.listed
    is_text = listed is not None and listed.keys.type is str
    # A new key is never that of a lost record, which would then seem to be there.
    spare = 0 if listed is None or is_text else max(listed.keys, default=-1) + 1
    renamed = 0
    for at, payload in records:
        key = records.key(at)
        try:
            if key is None:
                raise ValueError
            writer.write(payload, key)
        except ValueError:  # It has no key, or shares one.
            writer.write(payload, f"unlisted-{records.found.offsets[at]}" if is_text else spare + renamed)
            renamed += 1
        result.records += 1
    if renamed and listed is not None:
        where = "" if is_text else f", from {spare}"
        result.notes.append(
            f"Intact records with no key of their own were given new ones{where}: {renamed:,}."
        )


def _write_faces(writer: RecordWriter, records: _Records, result: Repair) -> np.ndarray:
    """InsightFace's loaders read every key from 1 to N, so the gaps are closed and the ranges made anew."""
    kept, labels = array("q"), array("f")
    for at, payload in records:
        with suppress(ValueError):
            if not _is_range(payload):
                labels.append(np.ravel(split_header(payload)[1])[0])
                kept.append(at)
    for at, key in zip(kept, faces.face_keys(np.asarray(labels)), strict=True):
        writer.write(records.payload(at), int(key))
    if not kept:
        raise RecordIOError(f"No image is intact, so {writer.path} was not written.")
    result.notes += faces.write_identities(writer, np.asarray(labels))
    result.notes.append(
        f"The {len(kept):,} faces have keys from 1, and their identity records were made anew."
    )
    result.records = len(writer)
    return np.asarray(labels)


def _is_range(payload: bytes) -> bool:
    return len(payload) == _RANGE_RECORD_BYTES and HEADER.unpack_from(payload)[0] == 2
