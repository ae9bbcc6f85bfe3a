"""Masks: a value for each pixel of the sample's image, moved with it and never blended."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from recordio.damage import each_row
from recordio.fields.arrays import Array, Marked, as_array, exactly, pack_array, spell, unpack_array
from recordio.fields.base import Bytes, Field, Padding, Sizes
from recordio.fields.images import EncodedImage, EncodedImages, ImageField
from recordio.fields.motion import Annotation
from recordio.images import codec
from recordio.images.geometry import HEIGHT, WIDTH, Geometry
from recordio.images.pictures import Pictures


class _Pixels(Marked):
    # Where the height is among its axes. The width follows it.
    height_axis: ClassVar[int]

    def __init__(self, values: Any) -> None:
        self.values = as_array(values)

    @property
    def size(self) -> tuple[int, ...]:
        return self.values.shape[self.height_axis :][:2]

    def pack(self) -> bytes:
        return pack_array(self.values, compress=True)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return cls(unpack_array(data, compressed=True))


class Mask(_Pixels):
    """Marks a field as `[height, width]` or `[height, width, n]` values, or an image file that holds them."""

    height_axis = 0

    def __init__(self, values: Any) -> None:
        if isinstance(values, str | os.PathLike):
            raise TypeError(f"a mask is an array or a file's bytes: write Path({str(values)!r}).read_bytes()")
        super().__init__(_decoded(values))
        if self.values.ndim not in (2, 3) or self.values.dtype.kind == "c":
            raise ValueError(
                f"a mask is numbers of shape [height, width] or [height, width, n], not {spell(self.values)}"
            )


class Masks(_Pixels):
    """Marks a field as one mask for each object: `[n, height, width]`."""

    height_axis = 1

    def __init__(self, values: Any) -> None:
        super().__init__(values)
        if self.values.ndim != 3 or self.values.dtype.kind == "c":
            raise ValueError(
                f"masks are numbers of shape [n, height, width], not {spell(self.values)}; "
                "for a sample with none, give np.zeros((0, height, width), np.uint8)"
            )


class PixelsField(Array):
    on_image = True

    def load(self, values: Any, sizes: Sizes) -> list[np.ndarray]:
        values = values.files() if isinstance(values, EncodedImages) else values

        def load(row: int) -> np.ndarray:
            value, (height, width) = values[row], (0, 0) if sizes is None else sizes[row].tolist()
            if value is None or (self.per_object() and not len(np.asarray(value))):
                return np.zeros(self.blank_shape(height, width), self.dtype or np.uint8)
            mask = self.marked(value)
            if height:
                check_size(mask.size, (height, width))
            return mask.values

        return each_row(load, range(len(values)))

    @property
    def height_axis(self) -> int:
        return self.stored_as.height_axis

    def blank_shape(self, height: int, width: int) -> tuple[int, ...]:
        return (0, height, width) if self.per_object() else (height, width, *self.blank().shape[2:])


@dataclass(frozen=True, kw_only=True)
class MaskField(PixelsField):
    type = "mask"
    stored_as: ClassVar[Any] = Mask
    # For a mask that is stored as an image file: whether its own EXIF turns it.
    upright: bool = True

    def marked(self, value: Any, *arguments: Any) -> Any:
        return super().marked(_decoded(value, self.upright))

    def declared_over(self, stored: Field) -> Self | None:
        if type(stored) in (ImageField, Bytes):
            return replace(self, optional=stored.optional)
        field = super().declared_over(stored)
        return field if field and (field.shape is None or len(field.shape) in (2, 3)) else None

    def follow(self, column: Any) -> Annotation:
        return _MovingMask(column)

    def stack(self, name: str, column: Any, padding: Padding) -> tuple[np.ndarray, np.ndarray | None]:
        if len(kinds := {mask.ndim: list(mask.shape) for mask in column}) > 1:
            raise ValueError(
                f"the masks in {name!r} have the shapes {' and '.join(map(str, kinds.values()))}, as when "
                "some files are gray and others colour. Save them alike, or make them so with T.OnSample"
            )
        if len({mask.shape for mask in column}) > 1:
            return self.pad(name, column, padding)
        return np.stack(column), None

    def padded_axes(self, shapes: np.ndarray) -> list[int]:
        return np.flatnonzero(np.ptp(shapes, axis=0)).tolist()


class MasksField(PixelsField):
    type = "masks"
    stored_as: ClassVar[Any] = Masks

    @classmethod
    def of(cls, value: Any) -> "MasksField":
        return cls(dtype=value.values.dtype.name, shape=(None, *value.values.shape[1:]))

    def declared_over(self, stored: Field) -> Self | None:
        field = super().declared_over(stored)
        return field if field and len(field.shape or ()) == 3 else None

    def follow(self, column: Any) -> Annotation:
        return _MovingMasks(column)

    def per_object(self) -> bool:
        return True

    def stack(self, name: str, column: Any, padding: Padding) -> tuple[np.ndarray, np.ndarray | None]:
        return self.pad(name, list(column), padding)

    def padded_axes(self, shapes: np.ndarray) -> list[int]:
        return [0]


class _MovingMask(Annotation):
    def render(self, geometry: Geometry) -> None:
        planes = [np.atleast_3d(mask) for mask in self.parts]
        if len({plane.shape[2] for plane in planes}) == 1:
            moved = _render(planes, geometry)
        else:
            each = (replace(geometry, table=geometry.table[:, [row]]) for row in range(len(planes)))
            moved = [_render([plane], own)[0] for plane, own in zip(planes, each, strict=True)]
        self.parts = [
            new[:, :, 0] if old.ndim == 2 else new for old, new in zip(self.parts, moved, strict=True)
        ]

    def remap(self, function: Callable[[np.ndarray, int], np.ndarray]) -> None:
        for row, mask in enumerate(self.parts):
            moved = function(np.atleast_3d(mask), row)
            self.parts[row] = moved[:, :, 0] if mask.ndim == 2 else moved


class _MovingMasks(Annotation):
    def render(self, geometry: Geometry) -> None:
        owners = np.repeat(np.arange(len(self.parts)), [len(masks) for masks in self.parts])
        planes = [mask[:, :, None] for masks in self.parts for mask in masks]
        moved = iter(_render(planes, replace(geometry, table=geometry.table[:, owners])))
        for row, size in enumerate(geometry.table[[HEIGHT, WIDTH]].T.tolist()):
            self.parts[row] = np.empty((len(self.parts[row]), *size), self.parts[row].dtype)
            for mask in self.parts[row]:
                mask[...] = next(moved)[:, :, 0]

    def remap(self, function: Callable[[np.ndarray, int], np.ndarray]) -> None:
        self.parts = [
            function(masks.transpose(1, 2, 0), row).transpose(2, 0, 1) for row, masks in enumerate(self.parts)
        ]


def check_size(own: tuple[int, ...], size: tuple[int, ...] | None) -> None:
    """`own` is a mask's (height, width) and `size` its image's, or None if it has no image."""
    if own != size:
        image = "it has no image" if size is None else f"its image is {size[1]} x {size[0]}"
        advice = "; if it fits the pixels as they are stored, before EXIF turns them, pass upright=False"
        raise ValueError(f"is {own[1]} x {own[0]}, but {image}" + advice * (own[::-1] == size))


def check_fill(fill: float, dtype: DTypeLike) -> None:
    """A mask of booleans takes any number but 0 as True."""
    if np.dtype(dtype) != bool:
        try:
            exactly(fill, dtype, "mask_fill")
        except ValueError as error:
            raise ValueError(
                f"{error}. Masks are moved before they are cast, so choose a value that the stored ones can "
                "hold, such as 255, and give that to the loss as ignore_index"
            ) from None


def _render(planes: list[np.ndarray], geometry: Geometry) -> list[np.ndarray]:
    for dtype in {plane.dtype for plane in planes} if any(geometry.fill) else ():
        check_fill(geometry.fill[0], dtype)
    if planes and all(plane.dtype == bool for plane in planes):  # As bytes, which the kernels take.
        as_bytes = replace(geometry, fill=(int(any(geometry.fill)),))
        return [plane.view(bool) for plane in _render([plane.view(np.uint8) for plane in planes], as_bytes)]
    return Pictures.decoded(planes).render(geometry) if planes else []


def _decoded(values: Any, upright: bool = True) -> Any:
    data = values.data if isinstance(values, EncodedImage) else values
    if not isinstance(data, bytes | bytearray | memoryview):
        return values
    try:
        pixels = codec.decode_stored(data, upright)
    except codec.ImageError as error:
        raise ValueError(f"it is not an image: {error}") from None
    if pixels.dtype == bool:  # A 1-bit file. As booleans, a border of mask_fill=255 would become class 1.
        pixels = pixels.astype(np.uint8)
    return pixels[:, :, 0] if pixels.shape[2] == 1 else pixels
