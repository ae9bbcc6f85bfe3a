"""From stored pixels to the numbers that a model takes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from recordio.buffers import BufferPool
from recordio.fields.arrays import broadcast, exactly
from recordio.fields.base import Fields
from recordio.fields.images import ImageField
from recordio.fields.masks import PixelsField
from recordio.fields.rows import Rows, image_names
from recordio.images import bands
from recordio.images.levels import standardised
from recordio.randomness import Draws
from recordio.transforms import arguments
from recordio.transforms.base import Transform
from recordio.transforms.canvas import Canvas


class Conversion(Transform):
    """Gives float32 `(pixel - mean) / std`. A pipeline's first one is done as the pixels are stored."""

    on_values = True
    # Whether it brings white to 1, and whether it gives another type than the float32 that rendering does.
    scales, narrows = True, False

    def levels(self, white: int) -> tuple[Any, Any]:
        """The mean and std for pixels on which `white` stands for 1."""
        raise NotImplementedError

    def convert_again(self, values: np.ndarray, axis: int) -> np.ndarray:
        """For values that an earlier step has already made fractional."""
        return values

    def per_channel(self, channels: int, dtype: Any = np.uint8) -> tuple[np.ndarray, np.ndarray]:
        """Whole numbers are divided by their type's largest, up to 65,535. Floats stay as they are."""
        white = bands.white(np.dtype(dtype))
        mean, std = (np.array(values, np.float32, ndmin=1) for values in self.levels(white))
        if not {len(mean), len(std)} <= {1, channels}:
            raise ValueError(f"{self} does not fit images of {channels} channel{'s' * (channels > 1)}")
        return mean.repeat(channels // len(mean)), std.repeat(channels // len(std))

    def convert(self, values: np.ndarray, axis: int, pool: BufferPool | None) -> np.ndarray:
        return standardised(values, *self.per_channel(values.shape[axis], values.dtype), axis, pool)

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        for name in image_names(rows.fields):
            self.apply_column(rows, name)

    def apply_column(self, rows: Rows, name: str) -> None:
        column = rows.columns[name]
        rows.change(name, partial(self._convert_any, -3 if column.channels_first else -1, column.pool))

    def _convert_any(self, axis: int, pool: BufferPool | None, values: np.ndarray) -> np.ndarray:
        return (
            self.convert(values, axis, pool)
            if values.dtype.kind in "iu"
            else self.convert_again(values, axis)
        )


@dataclass
class ToTensor(Conversion):
    """float32 from 0 to 1. `Normalize` needs none before it, and scales only once if there is one."""

    def levels(self, white: int) -> tuple[Any, Any]:
        return 0, white


@dataclass
class Normalize(Conversion):
    """`mean` and `std` are on the 0 to 1 scale, in the order of the output's channels.

    For float images they are on the images' own scale, and `any_scale` allows values that look like bytes'.
    With `scale=False` they are on the scale that any image has by then, such as 0 to 255.
    """

    mean: Any
    std: Any
    inplace: bool = False
    any_scale: bool = False
    scale: bool = True

    def __post_init__(self) -> None:
        self.mean, self.std = (
            tuple(np.ravel(values).astype(float).tolist()) for values in (self.mean, self.std)
        )
        if len(self.mean) == 3 and 1 < max(self.mean) <= 255 and self.scale and not self.any_scale:
            raise self._off_scale("0 to 255", "255, or pass scale=False")
        if not all(value > 0 for value in self.std):
            raise ValueError(f"each std must be above 0, not {self.std}")

    def levels(self, white: int) -> tuple[Any, Any]:
        if not self.scale:
            return self.mean, self.std
        if white > 1 and not self.fits_unit_scale:
            raise self._off_scale(f"0 to {white}", str(white))
        return np.multiply(self.mean, white), np.multiply(self.std, white)

    @property
    def fits_unit_scale(self) -> bool:
        return max(map(abs, self.mean)) <= 1 and max(self.std) <= 10

    def _off_scale(self, scale: str, divisor: str) -> ValueError:
        return ValueError(f"{self} is on the {scale} scale; it takes 0 to 1, so divide both by {divisor}")

    def convert_again(self, values: np.ndarray, axis: int) -> np.ndarray:
        # By way of bytes' levels where it can, so that this rounds as the first conversion would.
        scale = 255 if self.scale and self.fits_unit_scale else 1
        mean, std = self.per_channel(values.shape[axis], np.uint8 if scale > 1 else np.float32)
        precision = np.float32 if values.dtype.kind in "biu" else values.dtype
        return standardised(values, mean / scale, std / scale, axis).astype(precision, copy=False)


@dataclass
class ToDtype(Conversion):
    """`dtype` is uint8 or a float type, NumPy's or PyTorch's. `scale` maps 0..255 to 0..1."""

    dtype: Any = "float32"
    scale: bool = False

    def __post_init__(self) -> None:
        self.dtype = arguments.dtype_of(self.dtype).name
        if self.dtype not in ("uint8", "bfloat16", "float16", "float32", "float64"):
            raise ValueError(f"an image's dtype is uint8, bfloat16, or float16, 32 or 64, not {self.dtype}")
        self.scales, self.narrows = bool(self.scale), self.dtype != "float32"

    def levels(self, white: int) -> tuple[Any, Any]:
        return 0, white if self.scale else 1

    def convert_again(self, values: np.ndarray, axis: int) -> np.ndarray:
        if self.dtype == "uint8":
            raise ValueError("converted values cannot go back to uint8: leave the conversion out instead")
        return values.astype(arguments.dtype_of(self.dtype), copy=False)

    def check(self, fields: Fields) -> None:
        for name, field in fields.items():
            if self.dtype == "uint8" and isinstance(field, ImageField) and field.dtype != "uint8":
                raise ValueError(f"{self} would not change the field {name!r}, a {field}; pass depth=8")

    def _convert_any(self, axis: int, pool: BufferPool | None, values: np.ndarray) -> np.ndarray:
        if self.dtype == "uint8" == values.dtype.name:
            return values
        return self.convert_again(super()._convert_any(axis, pool, values), axis)


@dataclass
class ConvertImageDtype(ToDtype):
    scale: bool = True


@dataclass
class MasksToDtype(Transform):
    """Casts every mask, such as to the int64 that a loss takes. A cast to integers must change no value."""

    dtype: Any
    on_values = beside_images = True
    needs_images = False

    def __post_init__(self) -> None:
        self.dtype = arguments.dtype_of(self.dtype).name

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        for name, field in rows.fields.items():
            if isinstance(field, PixelsField):
                rows.change(name, partial(self._cast, name))

    def _cast(self, name: str, masks: np.ndarray) -> np.ndarray:
        if np.dtype(self.dtype).kind not in "iu" or np.can_cast(masks.dtype, self.dtype):
            return masks.astype(self.dtype)
        try:
            return exactly(masks, self.dtype, "its value")
        except ValueError as error:
            raise ValueError(
                f"{self} would change the mask {name!r}: {error}. Leave the step out, and cast only the "
                "masks of classes once they are loaded"
            ) from None


@dataclass
class RGB(Transform):
    """Repeats the band of a gray image three times, and leaves any other as it is."""

    def output_channels(self, channels: int) -> int:
        return 3 if channels == 1 else channels

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        if canvas.channels == 1:
            canvas.map(lambda item: np.atleast_3d(np.asarray(canvas.picture(item))).repeat(3, axis=2))


@dataclass
class PILToTensor(Transform):
    """Leaves the pixels as they are. In a `Dataset`, it asks for channels first."""

    on_values = only_transposes = True

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        pass


class ToImage(PILToTensor):
    pass


class ToPureTensor(PILToTensor):
    pass


@dataclass
class BroadcastTo(Transform):
    """Give each sample's `field` (by default its first) this shape, by NumPy's rules."""

    shape: Any
    field: str | None = None
    on_values, needs_images = True, False

    def __post_init__(self) -> None:
        self.shape = arguments.whole_numbers(self.shape, "a shape", tuple(range(1, 9)))
        self.beside_images = self.field not in (None, "image")

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        name = self.field or next(iter(rows.columns))
        if name not in rows.columns:
            raise ValueError(f"{self} names no field of these samples, which have {list(rows.columns)}")
        rows.change(name, lambda values: broadcast(values, self.shape, f"the field {name!r}", 1).copy())
