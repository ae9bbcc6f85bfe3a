"""What the page shows, as plain data. Pictures are data URLs, so that they need no request of their own."""

import base64
import math
import reprlib
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from recordio import serial
from recordio.damage import DamagedRows
from recordio.errors import RecordIOError
from recordio.fields.rows import Rows, image_names
from recordio.images import codec
from recordio.loading.dataset import Dataset
from recordio.order import draws_for
from recordio.service.folder import Folder, Opened
from recordio.service.jobs import Jobs
from recordio.transforms.pipeline import Pipeline

PAGE_SIZE = 24

_MOST_DATASETS, _MOST_CLASSES, _MOST_BOXES, _MOST_CHARACTERS = 5000, 2000, 200, 300
_THUMBNAIL = 224
_FLIP = {"transform": "RandomHorizontalFlip"}
RECIPES: dict[str, list[dict[str, Any]]] = {
    "RandomResizedCrop(224), flip": [{"transform": "RandomResizedCrop", "size": 224}, _FLIP],
    "Resize(256), CenterCrop(224)": [
        {"transform": "Resize", "size": 256},
        {"transform": "CenterCrop", "size": 224},
    ],
    "Flip only": [_FLIP],
}

_short = reprlib.Repr()
_short.maxstring = _short.maxother = _MOST_CHARACTERS
_short.maxdict = _short.maxlist = 12

Query = Mapping[str, str]


@dataclass
class _Classes:
    """Each label that occurs, with the sample that has it. Both are empty if the labels are no classes."""

    labels: np.ndarray
    owners: np.ndarray


class Views:
    def __init__(self, folder: Folder, jobs: Jobs) -> None:
        self._folder, self._jobs = folder, jobs
        self._classes: weakref.WeakKeyDictionary[Opened, _Classes] = weakref.WeakKeyDictionary()

    def datasets(self, query: Query) -> dict[str, Any]:
        return {"names": list(islice(self._folder.listing(), _MOST_DATASETS)), "recipes": list(RECIPES)}

    def summary(self, query: Query) -> dict[str, Any]:
        opened, note = self._open(query), None
        dataset = opened.dataset
        try:
            labels, counts = np.unique(self._classes_of(opened).labels, return_counts=True)
        except RecordIOError as error:
            labels = counts = np.empty(0, int)
            note = self._folder.hide(f"The classes cannot be counted: {error}")
        shown = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])
        return {
            "samples": len(dataset),
            "kind": dataset.kind,
            "bytes": dataset.source.mean_bytes * len(dataset),
            "has_images": bool(image_names(dataset.source.fields or {})),
            "note": note,
            "class_count": len(labels),
            "classes": [
                {"label": label, "name": _name(dataset, label), "count": count}
                for label, count in zip(labels[shown].tolist(), counts[shown].tolist(), strict=True)
            ],
        }

    def samples(self, query: Query) -> dict[str, Any]:
        opened = self._open(query)
        positions: Any = range(len(opened.dataset))
        if query.get("label"):
            classes = self._classes_of(opened)
            positions = np.unique(classes.owners[classes.labels == float(query["label"])])
        pages = max(1, math.ceil(len(positions) / PAGE_SIZE))
        page = min(max(1, int(query.get("page", 1))), pages)
        shown = positions[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        cards = [self._stored(opened.dataset, int(position)) for position in shown]
        return {"total": len(positions), "page": page, "pages": pages, "cards": cards}

    def preview(self, query: Query) -> dict[str, Any]:
        """One real batch, from the same builder that clients get theirs from."""
        if query.get("recipe") not in RECIPES:
            raise ValueError(f"recipe is one of {list(RECIPES)}")
        options = {"batch_size": PAGE_SIZE, "shuffle": True, "layout": "NHWC", "on_error": "skip"}
        options["transform"] = RECIPES[query["recipe"]]
        job = self._jobs.find({"dataset": [query.get("dataset", "")], "options": options})
        dataset, epoch = job.opened.dataset, int(query.get("epoch", 0))
        if not len(dataset):
            return {"cards": []}
        job.check(epoch, [0])
        (draft,) = job.render(epoch, [0])
        real = draft.positions[: len(draft.rows) - draft.rows.filler].tolist()
        return {"cards": [_card(dataset, draft.rows, row, position) for row, position in enumerate(real)]}

    def _open(self, query: Query) -> Opened:
        return self._folder.open([query.get("dataset", "")], {})

    def _classes_of(self, opened: Opened) -> _Classes:
        if opened not in self._classes:
            self._classes[opened] = _find_classes(opened.dataset)
        return self._classes[opened]

    def _stored(self, dataset: Dataset, position: int) -> dict[str, Any]:
        at = np.array([position])
        try:
            rows = dataset.plan(Pipeline(None)).render(dataset.source.read(at), at, draws_for(0, 0, at))
        except DamagedRows as damage:
            reason = str(dataset.source.damage(position, damage.reasons[0]))
        except ValueError as error:
            reason = str(error)
        else:
            return _card(dataset, rows, 0, position)
        return {"position": position, "error": self._folder.hide(reason)}


def _find_classes(dataset: Dataset) -> _Classes:
    labels: Any = dataset.labels if len(dataset) else None
    if dataset.kind == "detection" and labels is not None:
        return _Classes(np.concatenate(labels), np.repeat(np.arange(len(labels)), [*map(len, labels)]))
    if isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            if (labels % 1 == 0).all():
                return _Classes(labels, np.arange(len(labels)))
    return _Classes(np.empty(0), np.empty(0, int))


def _card(dataset: Dataset, rows: Rows, row: int, position: int) -> dict[str, Any]:
    values = {name: rows[row : row + 1].values(name)[0] for name in rows.columns}
    card: dict[str, Any] = {"position": position, "pictures": []}
    card["pictures"] = [_picture(np.asarray(values.pop(name))) for name in image_names(rows.fields)]
    if dataset.kind == "detection":
        boxes = zip(np.nan_to_num(values.pop("boxes")).tolist(), values.pop("classes").tolist(), strict=True)
        card["pictures"][0]["boxes"] = [
            [*box, _name(dataset, own)] for box, own in islice(boxes, _MOST_BOXES)
        ]
        card["title"] = f"{values['count']} object{'s' * int(values.pop('count') != 1)}"
    elif np.ndim(values.get("label", ())) == 0 and not isinstance(values["label"], str | bytes):
        card["title"] = _name(dataset, np.asarray(values.pop("label")).item())
    card["fields"] = [[str(name), _text(value)] for name, value in values.items()]
    if rows.extras and rows.extras[row]:
        card["fields"] += _extra_fields(rows.extras[row])
    return card


def _picture(pixels: np.ndarray) -> dict[str, Any]:
    image: Image.Image = codec.to_image(np.ascontiguousarray(pixels))
    width, height = image.size
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    data = base64.b64encode(codec.encode(image, "JPEG", 88)).decode()
    return {"url": f"data:image/jpeg;base64,{data}", "width": width, "height": height, "boxes": []}


def _extra_fields(packed: bytes) -> list[list[str]]:
    try:
        extra = serial.loads(packed)
    except ValueError as error:
        extra = f"unreadable: {error}"
    named = extra.items() if isinstance(extra, dict) else [("extra", extra)]
    return [[_text(name), _text(value)] for name, value in islice(named, _short.maxdict)]


def _name(dataset: Dataset, label: Any) -> str:
    if isinstance(label, complex) or label % 1 != 0:
        return f"{label:g}"
    names = dataset.classes or ()
    return _text(names[int(label)]) if 0 <= label < len(names) else str(int(label))


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value[:_MOST_CHARACTERS] + "…" * (len(value) > _MOST_CHARACTERS)
    if isinstance(value, np.ndarray | np.generic):
        values = np.array2string(np.ravel(value), threshold=8, edgeitems=3, precision=4, separator=", ")
        return f"{value.dtype}{list(value.shape)} {values}" if value.ndim else values[1:-1]
    return _short.repr(value)
