"""A sample as a person looks at it, by its fields' types: pictures with what lies on them, and the rest.

`recordio view`, the service's page and notebooks all draw with this.
"""

import colorsys
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from recordio import draw
from recordio.fields.arrays import Array
from recordio.fields.base import Fields, Text, TextList
from recordio.fields.coordinates import BoxCount, BoxesField, KeypointsField
from recordio.fields.corners import to_corners
from recordio.fields.images import ImageField
from recordio.fields.masks import MaskField, MasksField
from recordio.fields.rows import image_names

# RGBA for each value of a mask: pure hues, far apart for near values. The background is clear.
_TINTS = np.array([(*colorsys.hsv_to_rgb(n * 0.382 % 1, 1, 255), 128) for n in range(256)]).astype(np.uint8)
_TINTS[0] = 0
_LABELS_IN_A_TITLE = 16
_MOST_PICTURES_OF_A_SAMPLE = 12
# The side of a picture on a contact sheet.
CELL = 160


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

    def fill(self, values: dict[str, Any], fields: Fields, classes: Sequence[str] | None, side: int) -> None:
        """From a sample's values, whose images are HWC. Pictures are at most `side` pixels each way."""
        self.values = dict(values)
        for name in image_names(fields):
            images = self.values.pop(name)
            for image in images if isinstance(images, list) else [images] * (images is not None):
                self.pictures.append(_picture(name, np.asarray(image), side))
        self._annotate(fields, classes, side)

    def _annotate(self, fields: Fields, classes: Sequence[str] | None, side: int) -> None:
        values, label = self.values, label_field(fields)
        if count := next((name for name, own in fields.items() if isinstance(own, BoxCount)), None):
            objects = int(values.pop(count))  # The rest is padding.
            values |= {name: values[name][:objects] for name in ("boxes", "classes") if name in values}
        if label:
            names = _label_names(values[label], classes)
            self.title = ", ".join(names[:_LABELS_IN_A_TITLE]) + ", …" * (len(names) > _LABELS_IN_A_TITLE)
            self.shown.add(label)
        for name, value in values.items() if self.pictures else ():
            own, main = fields[name], self.pictures[0]
            if value is None or not own.on_image:
                continue
            self.shown.add(name)
            if isinstance(own, BoxesField):
                corners = np.nan_to_num(to_corners(np.reshape(value, (-1, 4)), own.format)).tolist()
                tags = np.ravel(values[label]).tolist() if label and values[label] is not None else []
                tags = [name_of(tag, classes) for tag in tags] if len(tags) == len(corners) else []
                tagged = zip(corners, tags or [""] * len(corners), strict=True)
                main.boxes += [(*box, tag) for box, tag in tagged]
                if label != "label":
                    self.title = f"{len(main.boxes):,} object{'s' * (len(main.boxes) != 1)}"
            elif isinstance(own, KeypointsField):
                main.points += _points(np.asarray(value))
            elif isinstance(own, MasksField):
                for number, mask in enumerate(value):
                    _tint(main, (_nearest(mask, main) != 0) * (1 + number % 255))
            elif isinstance(own, MaskField) and value.ndim == 2 and value.dtype.kind in "biu" and _few(value):
                _tint(main, _nearest(value, main).astype(np.int64))
            elif isinstance(own, MaskField):  # Measurements, such as depth or flow.
                self.pictures.append(_picture(name, value, side))


def sheet(samples: Sequence[Depiction], cell: int = CELL, filler: int = 0) -> Image.Image:
    """A contact sheet, on which the last `filler` samples are marked as that."""
    tiles = list(map(_tiles, samples))
    images, captions, boxes, points = zip(*(tile for own in tiles for tile in own), strict=True)
    marked = sum(map(len, tiles[max(0, len(tiles) - filler) :]))
    return draw.contact_sheet(images, captions, boxes=boxes, points=points, filler=marked, cell=cell)


def as_png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG", compress_level=3)
    return file.getvalue()


def with_image(values: dict[str, Any], fields: Fields) -> Fields:
    """If no field is an image, the first plain array that looks like pixels is taken for one."""
    if image_names(fields):
        return fields
    for name, value in values.items():
        if isinstance(value, np.ndarray) and value.dtype.kind not in "OSUc" and not fields[name].on_image:
            is_gray = value.ndim == 2 and value.dtype == np.uint8 and min(value.shape) > 4
            if is_gray or (value.ndim == 3 and value.size and min(value.shape[::2]) <= 4):
                return fields | {name: ImageField()}
    return fields


def label_field(fields: Fields) -> str | None:
    """The field that says what a sample, or each of its objects, is."""
    named = (name for name in ("label", "classes", "labels") if name in fields)
    return next((name for name in named if isinstance(fields[name], Array | Text | TextList)), None)


def labels_in(value: Any, names: Sequence[str] | None) -> list[Any]:
    """One sample's labels. With `names`, -1 pads a list, and a 0 or 1 for each name picks some."""
    if value is None or isinstance(value, str | list):
        return [] if value is None else [value] if isinstance(value, str) else value
    array = np.asarray(value)
    if not (names and array.ndim):
        return array.ravel().tolist()
    if array.shape == (len(names),) and len(names) > 2 and np.isin(array, (0, 1)).all():
        return np.flatnonzero(array).tolist()
    return array[array != -1].tolist()


def name_of(label: Any, names: Sequence[str] | None) -> str:
    if isinstance(label, str):
        return label
    if isinstance(label, complex) or label % 1 != 0:
        return f"{label:.7g}"
    return names[int(label)] if names and 0 <= label < len(names) else str(int(label))


def _label_names(value: Any, classes: Sequence[str] | None) -> list[str]:
    """Probabilities of the classes, as MixUp makes, are told as the two largest."""
    is_vector = (
        isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.shape == (len(classes or ()),)
    )
    if classes and is_vector and 0 <= value.min() <= value.max() < 1 and abs(value.sum() - 1) < 0.01:
        return [f"{classes[at]} {value[at]:.0%}" for at in np.argsort(-value)[:2]]
    return [name_of(each, classes) for each in labels_in(value, classes)]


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


def _tiles(sample: Depiction) -> list[tuple[np.ndarray, str, list[draw.Box], list[draw.Point]]]:
    """One for each of its pictures."""
    name = os.path.basename(sample.path) if sample.key is None else f"key {sample.key}"
    text = next((value for value in sample.values.values() if isinstance(value, str)), "")
    title = "UNREADABLE" if sample.error else " ".join((sample.title or text)[:200].split())
    if not sample.pictures:
        return [(np.zeros((1, 1), np.uint8), f"{title}\n{name}", [], [])]
    tiles = []
    for number, picture in enumerate(sample.pictures[:_MOST_PICTURES_OF_A_SAMPLE]):
        first = f"{picture.name}, {number + 1} of {len(sample.pictures)}" if number else title
        scale = max(picture.pixels.shape[:2]) / max(picture.size)
        boxes = [
            (x0 * scale, y0 * scale, x1 * scale, y1 * scale, tag) for x0, y0, x1, y1, tag in picture.boxes
        ]
        points = [((x + 0.5) * scale, (y + 0.5) * scale, number) for x, y, number in picture.points]
        tiles.append((_tinted(picture), "{}\n{}, {} x {}".format(first, name, *picture.size), boxes, points))
    return tiles


def _tinted(picture: Picture) -> np.ndarray:
    if picture.tint is None:
        return picture.pixels
    image, tint = Image.fromarray(picture.pixels), Image.fromarray(picture.tint)
    image.paste(tint, mask=tint)
    return np.asarray(image)
