"""Exact, fast data loading from RecordIO files."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recordio import transforms
    from recordio.batch import DataBatch
    from recordio.errors import CorruptRecordError, RecordIOError
    from recordio.fields.coordinates import Boxes, Keypoints
    from recordio.fields.images import EncodedImage
    from recordio.fields.masks import Mask, Masks
    from recordio.loading.collate import NoOpCollate, Stack
    from recordio.loading.dataset import Dataset
    from recordio.loading.gathering import gather
    from recordio.loading.iterator import RecordIter
    from recordio.loading.targets import DetectionCollate
    from recordio.order import Buckets, Chunks, ClassBatches, Repeat
    from recordio.records.reader import Reader
    from recordio.sources.mix import Mix
    from recordio.sources.rec.writer import Writer

__all__ = [
    "Boxes",
    "Buckets",
    "Chunks",
    "ClassBatches",
    "CorruptRecordError",
    "DataBatch",
    "Dataset",
    "DetectionCollate",
    "EncodedImage",
    "Keypoints",
    "Mask",
    "Masks",
    "Mix",
    "NoOpCollate",
    "Reader",
    "RecordIOError",
    "RecordIter",
    "Repeat",
    "Stack",
    "Writer",
    "gather",
    "transforms",
]

_HOMES = {
    "Boxes": "fields.coordinates",
    "Buckets": "order",
    "Chunks": "order",
    "ClassBatches": "order",
    "CorruptRecordError": "errors",
    "DataBatch": "batch",
    "Dataset": "loading.dataset",
    "DetectionCollate": "loading.targets",
    "EncodedImage": "fields.images",
    "Keypoints": "fields.coordinates",
    "Mask": "fields.masks",
    "Masks": "fields.masks",
    "Mix": "sources.mix",
    "NoOpCollate": "loading.collate",
    "Reader": "records.reader",
    "RecordIOError": "errors",
    "RecordIter": "loading.iterator",
    "Repeat": "order",
    "Stack": "loading.collate",
    "Writer": "sources.rec.writer",
    "gather": "loading.gathering",
}


def __getattr__(name: str) -> Any:
    """All loads on first use, so that a command pays for its own parts only, and an extra may be absent."""
    if name in ("accelerate", "jax", "mx", "ray", "torch", "transforms"):
        return importlib.import_module(f"recordio.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'recordio' has no attribute {name!r}")
    return globals().setdefault(name, getattr(importlib.import_module(f"recordio.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
