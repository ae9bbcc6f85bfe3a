"""Boxes and keypoints, which move as those of torchvision's `tv_tensors` do."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from recordio.damage import each_row
from recordio.fields.arrays import Array, Marked, as_array, pack_array, spell, unpack_array
from recordio.fields.base import Field, Padding, Sizes
from recordio.fields.corners import MovingBoxes
from recordio.fields.motion import Annotation

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
# Fractions stray a little outside 0 to 1, but never this far.
_SURELY_PIXELS = 4

Pairs = tuple[tuple[int, int], ...] | None


class Boxes(Marked):
    """Marks a field as boxes on the sample's upright image: `[n, 4]`, in pixels."""

    def __init__(self, values: Any, format: Any = "xyxy") -> None:
        self.format, array = _box_format(format), _coordinates(values)
        if (
            own := _box_format(values.format if hasattr(values, "canvas_size") else format)
        ) != self.format:  # As torchvision's have.
            raise ValueError(f"these boxes say that they are {own}; pass format={own!r}")
        self.values = array.reshape(0, 4) if array.shape == (0,) else array
        if self.values.ndim not in (1, 2) or self.values.shape[-1] != 4:
            raise ValueError(f"boxes have the shape [n, 4], not {spell(array)}")

    @staticmethod
    def spec(format: Any = "xyxy", units: str = "pixels") -> "BoxesField":
        """For `fields=`: the type of boxes that are stored as a plain array. `units` may be "fractions"."""
        if units not in ("pixels", "fractions"):
            raise ValueError(f"units is 'pixels' or 'fractions', not {units!r}")
        # With a dtype it differs from the bare class, which leaves stored boxes their own format.
        return BoxesField(dtype="float32", format=_box_format(format), fractions=units == "fractions")

    def check_corners(self) -> None:
        """For writing. A box that is inside out has no area, so training would drop it unnoticed."""
        boxes = self.values.reshape(-1, 4)
        if self.format == "xyxy" and (inverted := (boxes[:, 2:] < boxes[:, :2]).any(axis=1)).any():
            raise ValueError(
                f"the box {boxes[inverted][0].tolist()} is not [left, top, right, bottom]. If its last two "
                "numbers are a width and a height, pass format='xywh' or 'cxcywh'"
            )

    def pack(self) -> bytes:
        return struct.pack("<I", BOX_FORMATS.index(self.format)) + pack_array(self.values)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        number = int.from_bytes(data[:4], "little")
        return cls(unpack_array(data[4:]), BOX_FORMATS[number] if number < len(BOX_FORMATS) else number)


class Keypoints(Marked):
    """Marks a field as points on the sample's upright image: `[..., k, 2]`, or 3 with a visibility.

    `flip_pairs` lists the points that change places in a mirror, such as the left and right eye.
    """

    def __init__(self, values: Any, flip_pairs: Any = None) -> None:
        self.values, self.flip_pairs = _coordinates(values), _pairs(flip_pairs)
        if self.values.ndim < 2 or self.values.shape[-1] not in (2, 3):
            raise ValueError(
                f"keypoints have the shape [..., k, 2] or [..., k, 3], not {spell(self.values)}; "
                "for a sample with none, give np.zeros((0, k, 2))"
            )
        if self.values.size and np.max(self.flip_pairs or -1) >= self.values.shape[-2]:
            raise ValueError(f"flip_pairs={self.flip_pairs} does not fit {self.values.shape[-2]} keypoints")

    @staticmethod
    def spec(flip_pairs: Any = None) -> "KeypointsField":
        """For `fields=`: the type of keypoints that are stored as a plain array."""
        return KeypointsField(flip_pairs=_pairs(flip_pairs))

    def pack(self) -> bytes:
        pairs = np.array(self.flip_pairs or (), "<u4")
        return struct.pack("<I", len(pairs)) + pairs.tobytes() + pack_array(self.values)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        count = int.from_bytes(data[:4], "little")
        pairs = np.frombuffer(data, "<u4", 2 * count, 4).reshape(-1, 2)
        return cls(unpack_array(data[4 + 8 * count :]), pairs)


class _CoordinatesField(Array):
    on_image = True

    def declared_over(self, stored: Field) -> Self | None:
        field = super().declared_over(stored)
        if field is None or not field.allows(field.shape or ()):
            return None
        return replace(field, dtype="float64" if field.dtype == "float64" else "float32")

    def allows(self, shape: tuple[int | None, ...]) -> bool:
        raise NotImplementedError

    def load(self, values: Any, sizes: Sizes) -> list[np.ndarray]:
        def load(row: int) -> np.ndarray:
            value = np.asarray([] if values[row] is None else values[row])
            # An empty list says nothing of its other axes.
            value = self.checked(value) if value.size or value.shape[-1:] > (0,) else self.blank()
            return value.astype(self.dtype or np.float32, copy=False)

        return each_row(load, range(len(values)))

    def checked(self, array: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def stack(self, name: str, column: Any, padding: Padding) -> tuple[np.ndarray, np.ndarray | None]:
        return self.pad(name, list(column), padding)

    def padded_axes(self, shapes: np.ndarray) -> list[int]:
        return [0]


@dataclass(frozen=True, kw_only=True)
class BoxesField(_CoordinatesField):
    type = "boxes"
    stored_as: ClassVar[Any] = Boxes
    format: str = "xyxy"
    # Whether the stored numbers are fractions of the image. Loaded boxes are always in pixels.
    fractions: bool = False
    # Whether boxes are cut to the image from the start, and dropped when nothing is left of them.
    drops_lost: bool = False

    @classmethod
    def of(cls, value: Any) -> "BoxesField":
        shape = (None,) * (value.values.ndim - 1) + (4,)
        return cls(dtype=value.values.dtype.name, shape=shape, format=value.format)

    def fits(self, value: Any) -> bool:
        return super().fits(value) and value.format == self.format

    def spell(self) -> str:
        return f"{self.format} {super().spell()}"

    def allows(self, shape: tuple[int | None, ...]) -> bool:
        return shape == (0,) or (len(shape) in (1, 2) and shape[-1] in (4, None))

    def blank(self) -> np.ndarray:
        return np.zeros(4 if self.shape == (4,) else (0, 4), self.dtype)

    def checked(self, array: np.ndarray) -> np.ndarray:
        return array if array.shape[1:] == (4,) else self.marked(array).values

    def load(self, values: Any, sizes: Sizes) -> list[np.ndarray]:
        column = super().load(values, sizes)
        if sizes is None or not (self.fractions or self.drops_lost):
            return column
        ends = np.cumsum([0, *(boxes.size // 4 for boxes in column)])
        scales = np.repeat(sizes[:, [1, 0, 1, 0]], np.diff(ends), axis=0)
        table = np.concatenate([boxes.reshape(-1, 4) for boxes in column], dtype=np.float64)
        if self.fractions:
            if len(far := table[are_pixels(table)]):
                raise ValueError(
                    f"a box has the corners {far[0].tolist()}, which are no fractions of its image; if the "
                    f"file stores pixels, pass {'box_' * self.drops_lost}units='pixels'"
                )
            table *= scales
        if self.drops_lost:
            table.clip(0, scales, out=table)
        # In float64 until they have moved, so that they are rounded once.
        return [table[a:b].reshape(own.shape) for own, (a, b) in zip(column, pairwise(ends), strict=True)]

    def follow(self, column: Any) -> MovingBoxes:
        return MovingBoxes(column, self.format, self.dtype or "float32", self.drops_lost, self.shape == (4,))


@dataclass(frozen=True, kw_only=True)
class KeypointsField(_CoordinatesField):
    type = "keypoints"
    stored_as: ClassVar[Any] = Keypoints
    flip_pairs: Pairs = None

    @classmethod
    def of(cls, value: Any) -> "KeypointsField":
        return cls(dtype=value.values.dtype.name, shape=value.values.shape, flip_pairs=value.flip_pairs)

    def fits(self, value: Any) -> bool:
        return super().fits(value) and value.flip_pairs == self.flip_pairs

    def widen(self, other: Field) -> Field | None:
        """Either all points have a visibility or none has."""
        both = super().widen(other)
        return (
            both if isinstance(both, Array) and (both.shape or ())[-1:] == (self.shape or ())[-1:] else None
        )

    def spell(self) -> str:
        return super().spell() + f" with flip_pairs={self.flip_pairs}" * bool(self.flip_pairs)

    def allows(self, shape: tuple[int | None, ...]) -> bool:
        return len(shape) >= 2 and shape[-1] in (2, 3, None)

    def blank(self) -> np.ndarray:
        *others, last = self.shape or (0, 2)
        return np.zeros([*(side or 0 for side in others), last or 2], self.dtype)

    def checked(self, array: np.ndarray) -> np.ndarray:
        return self.marked(array, self.flip_pairs).values

    def follow(self, column: Any) -> "MovingKeypoints":
        return MovingKeypoints(self, column)

    def per_object(self) -> bool:
        return len(self.shape or ()) > 2

    def swap_pairs(self, points: np.ndarray) -> None:
        """In place, for points that have been mirrored."""
        if self.flip_pairs and points.size:
            pairs = np.array(self.flip_pairs)
            points[..., pairs, :] = points[..., pairs[:, ::-1], :]

    def hide_outside(self, points: np.ndarray, size: np.ndarray) -> None:
        """In place, for an image of this (width, height)."""
        if points.shape[-1] == 3:
            # A mirror takes the last pixel's fractions down to -1. A turn may be a hair off a whole number.
            places = points[..., :2].round(6)
            points[..., 2] *= ((places > -1) & (places < size)).all(axis=-1)


class BoxCount(Array):
    """How many boxes a sample has, which follows when some are dropped."""

    type = "count"

    def filler(self, name: str, sample: Any, value: Any) -> Any:
        return np.zeros_like(sample)


class MovingKeypoints(Annotation):
    """A point that leaves the image keeps its coordinates, and its visibility becomes 0."""

    def __init__(self, field: KeypointsField, column: Sequence[np.ndarray]) -> None:
        self._field = field
        super().__init__([points.astype(np.float64) for points in column])

    def project(self, matrices: np.ndarray) -> None:
        for points, matrix in zip(self.parts, matrices, strict=True):
            moved = points[..., :2] @ matrix[:, :2].T + matrix[:, 2]
            points[..., :2] = moved[..., :2] / moved[..., 2:]

    def mirror(self, which: np.ndarray, sides: np.ndarray, axis: int) -> None:
        for row in np.flatnonzero(which).tolist():
            if (points := self.parts[row]).size:
                # As in torchvision, a point is a pixel's number, where a box's corner is a pixel's edge.
                points[..., axis] = sides[row] - 1 - points[..., axis]
                self._field.swap_pairs(points)

    def clip(self, widths: np.ndarray, heights: np.ndarray) -> None:
        for points, size in zip(self.parts, np.stack([widths, heights], axis=1), strict=True):
            self._field.hide_outside(points, size)

    def column(self) -> list[np.ndarray]:
        return [points.astype(self._field.dtype or np.float32) for points in self.parts]


def are_pixels(corners: np.ndarray) -> np.ndarray:
    """Which boxes reach so far that they cannot be fractions of an image."""
    return corners[:, 2:].min(axis=1) > _SURELY_PIXELS


def _coordinates(values: Any) -> np.ndarray:
    """As floats, since a resize makes fractions of whole numbers."""
    array = as_array(values)
    if array.dtype.kind == "c":
        raise ValueError(f"coordinates are real numbers, not {spell(array)}")
    return array if isinstance(values, np.ndarray) and array.dtype == np.float64 else array.astype(np.float32)


def _box_format(format: Any) -> str:
    """From its name, or from torchvision's enum."""
    if (name := str(getattr(format, "value", format)).lower()) not in BOX_FORMATS:
        raise ValueError(f"the format of boxes is one of {', '.join(map(repr, BOX_FORMATS))}, not {format!r}")
    return name


def _pairs(flip_pairs: Any) -> Pairs:
    pairs = np.array(() if flip_pairs is None else flip_pairs)
    if not pairs.size:
        return None
    if pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu" or pairs.min() < 0:
        raise ValueError(
            f"flip_pairs lists pairs of keypoints' numbers, such as [(1, 2)], not {flip_pairs!r}"
        )
    if len(set(pairs.ravel().tolist())) < pairs.size:
        raise ValueError(f"flip_pairs names a keypoint twice: {pairs.tolist()}")
    return tuple((first, second) for first, second in pairs.tolist())
