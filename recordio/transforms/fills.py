"""What a step shows where the image ends: `fill` in images, and `mask_fill` in masks."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from recordio.fields.base import Fields
from recordio.fields.images import ImageField
from recordio.fields.masks import PixelsField, check_fill

Fill = tuple[Any, ...]


def values_of(fill: Any) -> Fill:
    """One number, or one for each band. Whether they fit is known only with the images."""
    values = np.ravel(0 if fill is None else fill).tolist()
    if not values or not all(isinstance(value, Real) for value in values):
        raise ValueError(f"a fill is a number, or one for each channel, not {fill!r}")
    return tuple(int(value) if math.isfinite(value) and value % 1 == 0 else value for value in values)


def for_channels(fill: Fill, channels: int) -> Fill:
    if len(fill) not in (1, channels):
        raise ValueError(f"the fill {fill} does not fit images of {channels} channel{'s' * (channels > 1)}")
    return fill * (channels // len(fill))


def for_bands(fill: Fill, bands: int, dtype: DTypeLike) -> Fill:
    """As `for_channels`, and raises ValueError unless such images can hold them."""
    repeated = for_channels(fill, bands)
    if np.dtype(dtype).kind in "iu":
        held = np.iinfo(np.dtype(dtype).name)
        if not all(type(value) is int and held.min <= value <= held.max for value in fill):
            raise ValueError(
                f"a fill is whole numbers from {held.min} to {held.max} for {held.dtype} images, not {fill}"
            )
    return repeated


def check(fields: Fields, fill: Fill, mask_fill: float) -> None:
    """For the `check` of a transform that fills."""
    for name, field in fields.items():
        try:
            if isinstance(field, ImageField) and field.channels:
                for_bands(fill, len(fill), field.dtype)  # Steps before this one may change the channels.
            elif isinstance(field, PixelsField) and field.dtype:
                check_fill(mask_fill, field.dtype)
        except ValueError as error:
            raise ValueError(f"the field {name!r} cannot be filled: {error}") from None
