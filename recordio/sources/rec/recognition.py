"""Tells what a set of files holds, from their manifests and a spread of their records."""

import contextlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from recordio.errors import CorruptRecordError, RecordIOError
from recordio.fields import payload as structured
from recordio.fields import schema
from recordio.fields.base import Fields
from recordio.images import codec
from recordio.records import sagemaker
from recordio.records.shards import Shards
from recordio.sources.base import spread_of
from recordio.sources.rec import detection, faces, protobuf
from recordio.sources.rec.formats import PayloadFormat, StructuredFormat, blocks
from recordio.sources.rec.header import split_header
from recordio.sources.rec.labelled import ImageFormat, extremes
from recordio.sources.rec.source import keep_for_spread, mean_bytes

KINDS = ("images", "faces", "detection", "fields", "protobuf", "bytes")

# Up to this much is quick to read, so then every header is looked at and not only a sample of them.
_AFFORDABLE_BYTES = 20_000 << 15
_SCHEMA_ALL_READ = 1000
_MOST_CANDIDATES = 16


def recognise(
    shards: Shards,
    kind: str | None,
    label_width: int | None,
    boxes_in_pixels: bool,
) -> tuple[PayloadFormat, np.ndarray | range]:
    """The format, and the positions of the records that are samples."""
    everything = range(len(shards))
    if kind == "bytes":
        return PayloadFormat(), everything
    ranges = [faces.range_records(reader) if kind in (None, "faces") else () for reader in shards.readers]
    records = _without(
        everything, [first + np.array(own, int) for first, own in zip(shards.first, ranges, strict=False)]
    )
    payloads = _look_at(shards, records)
    asked, kind = kind, kind or _kind_of(shards, payloads)
    if kind == "bytes":
        return PayloadFormat(), everything
    if kind in ("fields", "protobuf"):
        return _structured(shards, kind), everything
    headers = list(_headers(payloads).values())
    if any(map(len, ranges)):
        return faces.FaceFormat(sum(len(own) - 1 for own in ranges if len(own))), records
    people = _people_declared(shards, [header[-1] for header in headers])
    if kind == "faces" or (people and label_width is None and not _is_detection(headers)):
        return faces.FaceFormat(people), records
    # The spread may have met only images with no boxes, as most of some sets are.
    perhaps = not asked and headers and len(_objects(headers)) == len(headers)
    if kind == "detection" or perhaps:
        most = extremes(shards, np.arange(len(shards)), detection.box_capacity)[1] if len(shards) else 0
        if kind == "detection" or most:
            return detection.DetectionFormat(most, boxes_in_pixels), records
    narrowest, widest = _label_widths(shards, {max(1, header[0]) for header in headers} or {1})
    widest = label_width or widest
    return ImageFormat(widest, narrowest < widest), records


def class_names(shards: Shards) -> list[str] | None:
    """The longest list of names, of which every other file's must be the start."""
    named = [(reader.meta["classes"], reader.path) for reader in shards.readers if reader.meta.get("classes")]
    longest, owner = max(named, key=lambda pair: len(pair[0]), default=(None, None))
    for names, path in named:
        for label, (name, other) in enumerate(zip(names, longest or (), strict=False)):
            if name != other:
                raise RecordIOError(
                    f"label {label} is {name!r} in {path} but {other!r} in {owner}; "
                    "join them with `recordio merge`, which matches classes by name"
                )
    return longest


def _without(records: range, dropped: list[np.ndarray]) -> np.ndarray | range:
    positions = np.concatenate(dropped)
    if not len(positions):
        return records
    kept = np.ones(len(records), bool)
    kept[positions] = False
    # Most sets keep their images together, and then no array of millions is needed.
    first, count = int(kept.argmax()), len(records) - len(positions)
    return range(first, first + count) if kept[first : first + count].all() else np.flatnonzero(kept)


def _look_at(shards: Shards, records: np.ndarray | range) -> dict[int, bytes]:
    """Some intact payloads by position: a spread of them all, and the middle one of several files."""
    chosen = {int(records[at]) for at in spread_of(len(records), mean_bytes(shards))}
    filled = [(first, end) for first, end in zip(shards.first, shards.first[1:], strict=False) if first < end]
    if len(filled) > 1 and len(records) == len(shards):
        chosen |= {int(sum(filled[at]) // 2) for at in spread_of(len(filled), mean_bytes(shards))}
    positions = sorted(chosen)
    block = shards.read_block(np.array(positions, np.int64))
    keep_for_spread(shards, np.array(positions, np.int64), block)
    return {position: block[row] for row, position in enumerate(positions) if row not in block.errors}


def _kind_of(shards: Shards, payloads: dict[int, bytes]) -> str:
    seen: dict[str, Counter[str]] = {}
    for position, payload in payloads.items():
        seen.setdefault(shards.locate(position)[0], Counter())[_kind_of_payload(payload)] += 1
    declared = {r.path: r.meta["kind"] for r in shards.readers if r.meta.get("kind") in ("images", "fields")}
    # A damaged record looks like mere bytes, so anything else that a file shows wins.
    kinds = {
        path: max(counts, key=lambda kind: (kind != "bytes", counts[kind])) for path, counts in seen.items()
    }
    files = {kind: path for path, kind in (kinds | declared).items()}
    if len(files) > 1:
        listing = " and ".join(f"{path} holds {kind}" for kind, path in files.items())
        raise RecordIOError(f"these files cannot be one dataset: {listing}")
    # An empty file takes the options of any kind, and images have the most.
    kind = next(iter(files), "images")
    if kind != "images":
        return kind
    by_file: dict[str, list[tuple[Any, ...]]] = {}
    for position, header in _headers(payloads).items():
        by_file.setdefault(shards.locate(position)[0], []).append(header)
    boxed = [path for path, own in by_file.items() if _is_detection(own)]
    plain = [path for path, own in by_file.items() if all(header[0] <= 1 for header in own)]
    if boxed and plain:
        raise RecordIOError(
            f"these files cannot be one dataset: {boxed[0]} holds detection and {plain[0]} holds images"
        )
    return "detection" if _is_detection([header for own in by_file.values() for header in own]) else kind


def _headers(payloads: dict[int, bytes]) -> dict[int, tuple[Any, ...]]:
    return {at: split_header(each) for at, each in payloads.items() if _kind_of_payload(each) == "images"}


def _kind_of_payload(payload: bytes) -> str:
    if payload.startswith(structured.SIGNATURE):
        return "fields"
    with contextlib.suppress(ValueError):
        if codec.is_image(bytes(split_header(payload)[-1][:32])):
            return "images"
    return "protobuf" if sagemaker.begins_as_record(payload) else "bytes"


def _is_detection(headers: list[tuple[Any, ...]]) -> bool:
    """One malformed label must not change what a file is. It is reported when it is loaded."""
    objects = _objects(headers)
    return 4 * len(objects) >= 3 * len(headers) and any(map(len, objects))


def _objects(headers: list[tuple[Any, ...]]) -> list[np.ndarray]:
    """The objects of each label that is laid out for detection."""
    objects = []
    for header in headers:
        with contextlib.suppress(ValueError):
            objects.append(detection.object_rows(np.atleast_1d(header[1])))
    return objects


def _people_declared(shards: Shards, bodies: list[memoryview]) -> int | None:
    """The count in a `property` file, if that describes these images and not a neighbour's."""
    declared = faces.declared_property(shards.readers[0].file) if bodies else None
    with contextlib.suppress(codec.ImageError):
        if declared and sorted(codec.describe(bodies[0])[1:]) == sorted(declared[1:]):
            return declared[0]
    return None


def _label_widths(shards: Shards, seen: set[int]) -> tuple[int, int]:
    filled = [reader for reader in shards.readers if len(reader)]
    summaries = [reader.meta.get("labels") or {} for reader in filled]
    if filled and all(summary.get("count") == len(r) for summary, r in zip(summaries, filled, strict=True)):
        return min(s["narrowest"] for s in summaries), max(s["widest"] for s in summaries)
    cheap = 0 < len(shards) * shards.request_bytes <= _AFFORDABLE_BYTES
    if cheap or len(seen) > 1:
        return extremes(shards, np.arange(len(shards)), lambda headers: headers.widths)
    return min(seen), max(seen)


def _structured(shards: Shards, kind: str) -> StructuredFormat:
    format = StructuredFormat if kind == "fields" else protobuf.ProtobufFormat
    fields: Fields = {}
    for reader in shards.readers:
        try:
            own = schema.parse(reader.meta.get("schema") or {})
            if not own and len(reader):
                own = _infer_fields(Shards([reader]), format({}).unpack, thorough=kind == "fields")
            fields = schema.widen(fields, own)
        except (ValueError, RecordIOError) as error:
            if isinstance(error, CorruptRecordError):
                raise
            problem = "cannot join the files before it" if isinstance(error, ValueError) else "cannot be read"
            raise RecordIOError(f"{reader.path} {problem}: {error}") from None
    if len(shards) and not fields:
        raise RecordIOError(f"{shards.readers[0].path} has no record of the kind {kind!r}")
    return format(fields)


def _infer_fields(shards: Shards, unpack: Callable[[bytes], dict[str, Any]], thorough: bool) -> Fields:
    """The types that most records agree on. The others are reported when they are loaded."""
    count = len(shards)
    records = (
        np.arange(count) if thorough or count <= _SCHEMA_ALL_READ else spread_of(count, mean_bytes(shards))
    )
    candidates: list[Fields] = []
    votes: Counter[int] = Counter()

    def vote(values: dict[str, Any]) -> None:
        for number, known in enumerate(candidates):
            with contextlib.suppress(ValueError):
                if not schema.fit(known, values):
                    candidates[number] = schema.widen(known, schema.fields_of(values))
                votes[number] += 1
                return
        if len(candidates) < _MOST_CANDIDATES:
            candidates.append(schema.fields_of(values))
            votes[len(candidates) - 1] += 1

    for block in blocks(shards, records):
        for payload in block.payloads():  # A damaged record's is empty.
            with contextlib.suppress(ValueError):
                if values := unpack(payload):
                    vote(values)
    return candidates[votes.most_common(1)[0][0]] if votes else {}
