"""Turning hues, with the results of Pillow's conversions to 8-bit HSV and back."""

import numpy as np

from recordio.images.compiled.vectors import Vector, where
from recordio.transforms.compiled.emitting import compare, floats, maximum, minimum, multiply_add

# Where a colour's hue is exactly one of these, Pillow's floats fall just short, and it gives the hue below.
_ROUNDED_DOWN = [*range(1, 32), *range(88, 105, 4), *range(129, 150, 2), *range(153, 210, 4), 176, 184]


def turned(red: Vector, green: Vector, blue: Vector, steps: Vector) -> list[Vector]:
    """For int32 lanes. Every product is under 2**24, and so exact in float32."""
    top = maximum(maximum(red, green), blue)
    chroma = top - minimum(minimum(red, green), blue)
    # The way round the circle, of 6 * chroma.
    way = where(green.equals(top), chroma * 2 + blue - red, chroma * 4 + red - green)
    way = where(red.equals(top), where(green < blue, chroma * 6 + green - blue, green - blue), way)
    exact = floats(way) * 42.5 / floats(maximum(chroma, 1))
    hue = exact.astype(np.int32)
    hue = where(compare(exact, "==", floats(hue)), hue - _is_among(hue, _ROUNDED_DOWN), hue) + steps & 255
    value = floats(top)
    saturation = floats((floats(chroma) * 255 / floats(maximum(top, 1))).astype(np.int32))

    def level(fall: Vector) -> Vector:
        """A channel that has fallen by so many 255ths of the saturation."""
        kept = multiply_add(saturation, floats(fall.clip(0, 255)) * -1, 255 * 255)
        return (value * kept * float(np.float32(1 / 255**2)) + 0.5).astype(np.int32)

    # A channel is at the top within 255 of its peak, and at the bottom from 510 away, of 1530.
    around = hue * 6
    return [
        level(around.like(510) - abs(around - 765)),
        level(abs(around - 510) - 255),
        level(abs(around - 1020) - 255),
    ]


def _is_among(values: Vector, wanted: list[int]) -> Vector:
    """1 or 0, for values under 256: a bit of one of eight words."""
    words = np.packbits(np.isin(np.arange(256), wanted), bitorder="little").view("<i4").tolist()
    choices = list(map(values.like, words))
    for weight in (32, 64, 128):
        low = (values & weight).equals(0)
        choices = [where(low, *choices[at : at + 2]) for at in range(0, len(choices), 2)]
    return choices[0] >> (values & 31) & 1
