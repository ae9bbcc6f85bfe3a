"""What a dataset holds. Large ones are sampled, and the result says which figures are."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from recordio.errors import CorruptRecordError
from recordio.fields.images import EncodedImage
from recordio.fields.payload import unpack_fields
from recordio.images import codec
from recordio.sources.opening import open_records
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
    source: PathLike, *, exact: bool = False, storage_options: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Plain data, fit for JSON. `sampled` maps each estimated figure to how many samples were read."""
    with open_records(source, storage_options=storage_options) as dataset:
        shards, count = dataset.shards, len(dataset)
        facts: dict[str, Any] = {
            "files": [reader.path for reader in shards.readers],
            "bytes": shards.nbytes,
            "layout": dataset.kind if len(shards) else "empty",
            "records": len(shards),
            "samples": count,
            "checksums": all(reader.manifest for reader in shards.readers),
            "indexed": all(reader.indexed for reader in shards.readers),
            "classes": dataset.classes,
            "schema": dataset.schema,
            "sampled": {},
        }
        if dataset.kind == "faces":
            facts["identities"] = getattr(dataset.format, "identities", None)

        affordable = max(8, min(_RECORDS_READ, _BYTES_READ * len(shards) // max(1, shards.nbytes)))
        looked_at = _sample_evenly(dataset, count if exact else affordable)
        tally = _Tally(dataset.kind)
        for payload in payloads(shards, looked_at):
            tally.add(payload)
        figures = tally.figures()
        labels, labels_read = np.array(tally.labels), len(looked_at)
        if dataset.kind == "faces" or (dataset.kind == "images" and set(tally.widths) == {1}):
            # A label needs only its record's header, so many more labels can be read than whole records.
            heads = _sample_evenly(dataset, count if exact else _HEADER_REQUEST_BYTES // shards.request_bytes)
            with suppress(CorruptRecordError):
                labels, labels_read = first_labels(shards, heads), len(heads)
        balance = _balance(labels, dataset.classes)
        for read, some in ((len(looked_at), figures), (labels_read, balance)):
            facts |= some
            facts["sampled"] |= dict.fromkeys(some if read < count else (), read)
        return facts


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
        label = fields.get("label")
        if isinstance(label, np.ndarray) and not label.ndim and label.dtype.kind in "iuf":
            self.labels.append(label.item())
        for value in fields.values():
            if isinstance(value, EncodedImage):
                self._add_image(value.data)

    def _add_image(self, data: bytes | memoryview) -> None:
        format, width, height = codec.describe(data)
        self._formats[format] += 1
        self._sizes[width, height] += 1


def _sample_evenly(dataset: RecordSamples, most: int) -> np.ndarray:
    """One sample from each of `most` equal stretches. Even steps would miss classes that take turns."""
    count = len(dataset)
    if most >= count:
        return dataset.in_whole(np.arange(count))
    edges = np.arange(most + 1) * count // most
    return dataset.in_whole(np.random.RandomState(0).randint(edges[:-1], edges[1:]))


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
