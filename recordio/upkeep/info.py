"""What a dataset holds. Large ones are sampled, and the result says which figures are."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from recordio.damage import DamagedRows
from recordio.errors import CorruptRecordError
from recordio.fields.images import EncodedImage
from recordio.fields.payload import unpack_fields
from recordio.fields.rows import image_names
from recordio.images import codec
from recordio.sources.base import Source, runs_by_size
from recordio.sources.intact import image_files, parse_intact, true_sizes
from recordio.sources.loose import LooseFiles
from recordio.sources.opening import open_as, recognise
from recordio.sources.options import Opening
from recordio.sources.rec import detection
from recordio.sources.rec.extras import split_extra
from recordio.sources.rec.header import split_header
from recordio.sources.rec.source import RecordSamples
from recordio.storage.files import PathLike
from recordio.upkeep.reading import IMAGE_KINDS, are_classes, first_labels, payloads

# Each header is a request of its own: this is 20,000 of them on a disk, and 625 in an object store.
_HEADER_REQUEST_BYTES = 20_000 << 15
_RECORDS_READ, _BYTES_READ = 500, 64 << 20


def info(
    source: PathLike | Sequence[PathLike],
    *,
    exact: bool = False,
    storage_options: dict[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Plain data, fit for JSON. `sampled` maps each estimated figure to how many samples were read.

    `options` are those with which `Dataset` opens a source.
    """
    opening = Opening(storage_options=storage_options, **options)
    format, paths = recognise(source, opening)
    with open_as(format, paths, opening) as dataset:
        count = len(dataset)
        facts: dict[str, Any] = {
            "format": format,
            "files": paths,
            "layout": dataset.kind,
            "records": count,
            "samples": count,
            "classes": dataset.classes,
            "schema": dataset.schema,
            "sampled": {},
            "notes": opening.notes,
        }
        looked_at = _sample_evenly(count, count if exact else _affordable(dataset))
        tally = _Tally(dataset.kind)
        if isinstance(dataset, RecordSamples):
            facts |= _of_records(dataset)
            for payload in payloads(dataset.shards, dataset.in_whole(looked_at)):
                tally.add(payload)
        else:
            tally.add_samples(dataset, looked_at)
            facts["bytes"] = round(count * tally.mean_length)
            facts["sampled"] |= {"bytes": len(looked_at)} if len(looked_at) < count else {}
        labels, labels_read = np.array(tally.labels), len(looked_at)
        with suppress(CorruptRecordError, DamagedRows):
            labels, labels_read = _more_labels(dataset, tally, exact) or (labels, labels_read)
        for read, some in (
            (len(looked_at), tally.figures()),
            (labels_read, _balance(labels, dataset.classes)),
        ):
            facts |= some
            facts["sampled"] |= dict.fromkeys(some if read < count else (), read)
        return facts


def image_spread(source: Source) -> dict[str, Any] | None:
    """The `images` of `info`, for a source that is open, with how many `samples` they are judged by."""
    tally, looked_at = _Tally(source.kind), _sample_evenly(len(source), _affordable(source))
    tally.add_samples(source, looked_at)
    images = tally.figures().get("images")
    return images and images | {"samples": len(looked_at)}


def _affordable(source: Source) -> int:
    return max(8, min(_RECORDS_READ, _BYTES_READ // max(1, source.mean_bytes)))


def _of_records(dataset: RecordSamples) -> dict[str, Any]:
    shards = dataset.shards
    facts: dict[str, Any] = {
        "bytes": shards.nbytes,
        "layout": dataset.kind if len(shards) else "empty",
        "records": len(shards),
        "checksums": all(reader.manifest for reader in shards.readers),
        "indexed": all(reader.indexed for reader in shards.readers),
    }
    if dataset.kind == "faces":
        facts["identities"] = getattr(dataset.format, "identities", None)
    return facts


def _more_labels(dataset: Source, tally: "_Tally", exact: bool) -> tuple[np.ndarray, int] | None:
    """Labels, and of how many samples, where they cost less to read than whole samples."""
    count = len(dataset)
    if isinstance(dataset, RecordSamples):
        if dataset.kind != "faces" and (dataset.kind != "images" or set(tally.widths) != {1}):
            return None
        heads = _sample_evenly(
            count, count if exact else _HEADER_REQUEST_BYTES // dataset.shards.request_bytes
        )
        return first_labels(dataset.shards, dataset.in_whole(heads)), len(heads)
    if not count or not (tally.labels or dataset.classes):
        return None
    if not dataset.classes and set(tally.widths) - {1}:
        return None
    if dataset.kind == "fields" and not isinstance(dataset, LooseFiles):
        return None
    if (labels := dataset.labels(np.arange(count))) is None:
        return None
    every = np.concatenate(labels) if isinstance(labels, list) else labels.ravel()
    # With names, -1 pads a list of classes.
    return (every[every >= 0] if dataset.classes and np.ndim(labels[0]) else every), count


class _Tally:
    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._lengths: list[int] = []
        self._sizes: Counter[tuple[int, int]] = Counter()
        self._formats: Counter[str] = Counter()
        self._boxes: Counter[int] = Counter()
        self._extras = self._unreadable = 0
        self.widths: Counter[int] = Counter()
        self.labels: list[float] = []

    def add(self, payload: bytes | None) -> None:
        try:
            if payload is None:
                raise ValueError
            self._lengths.append(len(payload))
            if self._kind in IMAGE_KINDS:
                self._add_image_record(payload)
            elif self._kind == "fields":
                self._add_fields(unpack_fields(payload))
        except (ValueError, codec.ImageError):
            self._unreadable += 1

    def add_samples(self, source: Source, positions: np.ndarray) -> None:
        names = image_names(source.fields or {})
        for run in runs_by_size(partial(true_sizes, source), positions):
            block = source.read(positions[run])
            _, rows, faults = parse_intact(source, block, positions[run])
            self._lengths += np.delete(block.sizes, list(block.errors)).tolist()
            self._unreadable += len(faults)
            if rows is None:
                continue
            self._extras += sum(map(bool, rows.extras or ()))
            if self._kind == "images":
                self.widths.update(map(np.size, rows.columns["label"]))
            elif self._kind == "detection":
                self._boxes.update(map(len, rows.columns["classes"]))
            for label in rows.columns.get("label", ()):
                self._add_label(np.asarray(label))
            for files in zip(*(image_files(rows.columns[name]) for name in names), strict=True):
                try:
                    for file in chain.from_iterable(files):
                        self._add_image(file)
                except codec.ImageError:
                    self._unreadable += 1

    @property
    def mean_length(self) -> float:
        return sum(self._lengths) / max(1, len(self._lengths))

    def figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        if self._lengths:
            figures["record_bytes"] = _span(self._lengths)
        if self._sizes:
            widths, heights = zip(*self._sizes.elements(), strict=True)
            formats = dict(self._formats.most_common())
            figures["images"] = {"formats": formats, "width": _span(widths), "height": _span(heights)}
        if self._boxes:
            figures["boxes"] = _span(list(self._boxes.elements()))
        elif self.widths:
            figures["label_width"] = _span(list(self.widths.elements()))
        return figures | {
            name: n for name, n in (("extras", self._extras), ("unreadable", self._unreadable)) if n
        }

    def _add_image_record(self, payload: bytes) -> None:
        _, label, _, _, body = split_header(payload)
        labels = np.atleast_1d(label)
        self.widths[len(labels)] += 1
        if self._kind == "detection":
            classes = [value for value in detection.object_rows(labels)[:, 0].tolist() if value >= 0]
            self._boxes[len(classes)] += 1
            self.labels += classes
        elif len(labels) == 1:
            self.labels.append(labels[0])
        image, extra = split_extra(body)
        self._extras += bool(extra)
        self._add_image(image)

    def _add_fields(self, fields: dict[str, Any]) -> None:
        self._add_label(fields.get("label"))
        for value in fields.values():
            if isinstance(value, EncodedImage):
                self._add_image(value.data)

    def _add_label(self, label: Any) -> None:
        if isinstance(label, np.ndarray) and not label.ndim and label.dtype.kind in "iuf":
            self.labels.append(label.item())

    def _add_image(self, data: bytes | memoryview) -> None:
        format, width, height = codec.describe(data)
        self._formats[format] += 1
        self._sizes[width, height] += 1


def _sample_evenly(count: int, most: int) -> np.ndarray:
    """One sample from each of `most` equal stretches. Even steps would miss classes that take turns."""
    if most >= count:
        return np.arange(count)
    edges = np.arange(most + 1) * count // most
    return np.random.RandomState(0).randint(edges[:-1], edges[1:])


def _balance(labels: np.ndarray, names: list[str] | None) -> dict[str, Any]:
    if not len(labels):
        return {}
    if not are_classes(labels):
        finite = labels[np.isfinite(labels)]
        return {"label_range": _span(finite)} if len(finite) else {}
    counts = dict.fromkeys(names or [], 0)
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        counts[names[int(label)] if names and 0 <= label < len(names) else str(int(label))] = int(count)
    return {"class_counts": counts}


def _span(values: Any) -> dict[str, float]:
    ordered = np.sort(values)
    return {"min": ordered[0].item(), "median": ordered[len(ordered) // 2].item(), "max": ordered[-1].item()}
