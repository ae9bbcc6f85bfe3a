"""Turning hues, with the results of Pillow's conversions to 8-bit HSV and back."""

import operator
from functools import reduce

import numpy as np

from recordio.images.compiled.vectors import Vector, where
from recordio.transforms.compiled.emitting import compare, floats, maximum, minimum

# Where a colour's hue is exactly one of these, Pillow's floats fall just short, and it gives the hue below.
_ROUNDED_DOWN = range(1, 32), range(88, 105, 4), range(129, 150, 2), range(153, 210, 4), range(176, 185, 8)


def turned(red: Vector, green: Vector, blue: Vector, steps: Vector) -> list[Vector]:
    """For lanes of bytes."""
    top = maximum(maximum(red, green), blue)
    chroma = top - minimum(minimum(red, green), blue)
    hue = _hue(red, green, blue, top, chroma) + steps
    saturation = (floats(chroma) * 255 / floats(maximum(top, 1))).astype(np.int32).astype(np.uint16)

    # One channel stays at the top, one falls by the whole saturation, and one by so many 255ths of it.
    within_third = where(hue < 85, hue, where(hue < 170, hue - 85, hue - 170))
    fall = abs(within_third.astype(np.int16) * 6 - 255)
    kept = floats(saturation.like(255 * 255) - saturation * fall)
    middle = (floats(top) * kept * float(np.float32(1 / 255**2)) + 0.5).astype(np.int32).astype(np.uint8)
    scaled = (saturation.like(255) - saturation) * top + 128
    bottom = ((scaled.astype(np.uint32) * 257 >> 16).astype(np.uint16)).astype(np.uint8)  # Divided by 255.

    def by_sixths(*levels: Vector) -> Vector:
        level = levels[-1]
        for end, earlier in zip((213, 170, 128, 85, 43), levels[-2::-1], strict=True):
            level = where(hue < end, earlier, level)
        return level

    return [
        by_sixths(top, middle, bottom, bottom, middle, top),
        by_sixths(middle, top, top, middle, bottom, bottom),
        by_sixths(bottom, bottom, middle, top, top, middle),
    ]


def _hue(red: Vector, green: Vector, blue: Vector, top: Vector, chroma: Vector) -> Vector:
    """From 0 to 254."""
    is_red, is_green = red.equals(top), green.equals(top)
    sixths = where(is_red, where(green < blue, top.like(6), 0), where(is_green, top.like(2), 4))
    rising = where(is_red, green, where(is_green, blue, red))
    falling = where(is_red, blue, where(is_green, red, green))
    around = sixths.astype(np.uint16) * chroma + rising - falling  # Of 6 * chroma.
    exact = floats(around) * (255 / 6) / floats(maximum(chroma, 1))
    hue = exact.astype(np.int32).astype(np.uint8)
    # Each step is a power of two.
    among = (
        (hue - r.start < r.stop - r.start) & (hue - r.start & r.step - 1).equals(0) for r in _ROUNDED_DOWN
    )
    whole = compare(exact, "==", floats(exact.astype(np.int32)))
    return where(whole & reduce(operator.or_, among), hue - 1, hue)
