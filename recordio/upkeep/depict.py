"""A sample as a person looks at it, by its fields' types: pictures with what lies on them, and the rest."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from recordio import draw
from recordio.damage import DamagedRows
from recordio.errors import RecordIOError
from recordio.fields.base import Fields
from recordio.fields.coordinates import BoxCount, BoxesField, KeypointsField, are_pixels, to_corners
from recordio.fields.images import ImageField
from recordio.fields.masks import MaskField, MasksField
from recordio.fields.rows import Rows, image_names
from recordio.loading.dataset import Dataset
from recordio.loading.plan import Plan
from recordio.order import draws_for
from recordio.transforms.pipeline import Pipeline
from recordio.transforms.rendering import Output
from recordio.upkeep.census import label_field, labels_in, name_of

# RGBA for each value of a mask. The background is clear.
_TINTS = np.insert(np.random.RandomState(1).randint(40, 256, (256, 3)), 3, 128, axis=1).astype(np.uint8)
_TINTS[0] = 0
_LABELS_IN_A_TITLE = 16


@dataclass
class Picture:
    """`pixels` are RGB bytes and `tint` is RGBA over them. They may be smaller than the image's `size`."""

    name: str
    size: tuple[int, int]  # Width and height, in which boxes and points are.
    pixels: np.ndarray
    tint: np.ndarray | None = None
    boxes: list[draw.Box] = field(default_factory=list)
    points: list[draw.Point] = field(default_factory=list)


@dataclass
class Depiction:
    position: int
    path: str
    key: int | str | None
    title: str = ""
    pictures: list[Picture] = field(default_factory=list)
    # Every field but the images, and the names of those that the title and the pictures show.
    values: dict[str, Any] = field(default_factory=dict)
    shown: set[str] = field(default_factory=set)
    extra: bytes = b""
    error: str | None = None


class Viewer:
    """Raises ValueError if the transform cannot be right for the dataset."""

    def __init__(self, dataset: Dataset, transform: Any = None) -> None:
        self._source, reading, stored = dataset.source, dataset.reading, dataset.source.fields or {}
        try:  # A plain array is shown if a transform would take it for the image.
            arrays = set(image_names(reading.declare(stored, wants_images=True))) - set(image_names(stored))
        except ValueError:
            arrays = set()
        reading = replace(reading, declared=dict.fromkeys(arrays, ImageField()) | reading.declared)
        self._plan = Plan.of(self._source, reading, dataset.survey, Pipeline(transform, Output(False)))
        self.has_images = bool(image_names(self._plan.fields or {}))

    def depict(self, position: int, side: int, seed: int = 0) -> Depiction:
        """With pictures of at most `side` pixels each way. Damage is told in `error`, and not raised."""
        at, source, pipeline = np.array([position]), self._source, self._plan.pipeline
        made, draws = Depiction(position, *source.locate(position)[:2]), draws_for(seed, 0, at)
        try:
            rows = self._plan.render(source.read(at), at, draws)
            pipeline.arrange(rows, stack=False)
            pipeline.finish(rows, draws)
        except DamagedRows as damage:
            return replace(made, error=str(source.damage(position, damage.reasons[0])))
        except (ValueError, RecordIOError) as error:
            return replace(made, error=str(error))
        made.values = {name: rows.values(name)[0] for name in rows.columns}
        made.extra = rows.extras[0] if rows.extras else b""
        for name in image_names(rows.fields):
            images = made.values.pop(name)
            for image in images if isinstance(images, list) else [images] * (images is not None):
                made.pictures.append(_picture(name, np.asarray(image), side))
        self._annotate(made, rows, side)
        return made

    def _annotate(self, made: Depiction, rows: Rows, side: int) -> None:
        values, classes, label = made.values, self._source.classes, label_field(rows.fields)
        if count := next((name for name, own in rows.fields.items() if isinstance(own, BoxCount)), None):
            objects = int(values.pop(count))  # The rest is padding.
            values |= {name: values[name][:objects] for name in ("boxes", "classes") if name in values}
        if label:
            names = [name_of(each, classes) for each in labels_in(values[label], classes)]
            made.title = ", ".join(names[:_LABELS_IN_A_TITLE]) + ", …" * (len(names) > _LABELS_IN_A_TITLE)
            made.shown.add(label)
        for name, value in values.items() if made.pictures else ():
            own, main = rows.fields[name], made.pictures[0]
            if value is None or not own.on_image:
                continue
            made.shown.add(name)
            if isinstance(own, BoxesField):
                corners = np.nan_to_num(to_corners(np.reshape(value, (-1, 4)), own.format)).tolist()
                tags = np.ravel(values[label]).tolist() if label and values[label] is not None else []
                tags = [name_of(tag, classes) for tag in tags] if len(tags) == len(corners) else []
                tagged = zip(corners, tags or [""] * len(corners), strict=True)
                main.boxes += [(*box, tag) for box, tag in tagged]
                if label != "label":
                    made.title = f"{len(main.boxes):,} object{'s' * (len(main.boxes) != 1)}"
            elif isinstance(own, KeypointsField):
                main.points += _points(np.asarray(value))
            elif isinstance(own, MasksField):
                for number, mask in enumerate(value):
                    _tint(main, (_nearest(mask, main) != 0) * (1 + number % 255))
            elif isinstance(own, MaskField) and value.ndim == 2 and value.dtype.kind in "biu" and _few(value):
                _tint(main, _nearest(value, main).astype(np.int64))
            elif isinstance(own, MaskField):  # Measurements, such as depth or flow.
                made.pictures.append(_picture(name, value, side))


def boxes_are_pixels(dataset: Dataset) -> bool:
    """Whether boxes that are read as fractions of their images cannot be that."""
    fields: Fields = dataset.source.fields or {}
    names = [name for name, own in fields.items() if isinstance(own, BoxesField) and own.fractions]
    rows = dataset.source.spread()[1] if names else None
    return rows is not None and any(
        are_pixels(np.reshape(boxes, (-1, 4))).any() for name in names for boxes in rows.columns[name]
    )


def _picture(name: str, image: np.ndarray, side: int) -> Picture:
    height, width = image.shape[:2]
    # Every few pixels first, as scaling a deep image to bytes takes several copies of it.
    step = max(1, max(height, width) // (4 * side))
    small = Image.fromarray(draw.as_rgb([image[::step, ::step]])[0])
    scale = min(1, side / max(1, height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return Picture(name, (width, height), np.asarray(small.resize(size, Image.Resampling.BILINEAR)))


def _few(mask: np.ndarray) -> bool:
    """Whether a mask's values are classes, and not a depth in millimetres."""
    return mask.itemsize == 1 or len(np.unique(mask[::4, ::4])) <= 256


def _nearest(mask: np.ndarray, picture: Picture) -> np.ndarray:
    sides = zip(mask.shape, picture.pixels.shape, strict=False)
    return mask[np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for old, new in sides))]


def _tint(picture: Picture, values: np.ndarray) -> None:
    if picture.tint is None:
        picture.tint = np.zeros((*values.shape, 4), np.uint8)
    marked = values != 0
    picture.tint[marked] = _TINTS[1 + (values[marked] - 1) % 255]


def _points(points: np.ndarray) -> list[draw.Point]:
    """Those that are visible, each with its number within its object."""
    numbers = np.broadcast_to(np.arange(points.shape[-2]), points.shape[:-1])
    seen = np.isfinite(points).all(axis=-1) & (points[..., 2:] > 0).all(axis=-1)
    return [(x, y, n) for (x, y), n in zip(points[seen][:, :2].tolist(), numbers[seen].tolist(), strict=True)]
