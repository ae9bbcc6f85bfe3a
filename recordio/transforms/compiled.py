"""The operations on planar uint8 images, with Pillow's arithmetic."""

import math

import numpy as np
from numba import types
from numpy import float32, float64, int32, uint8, uint32, uint64

from recordio.images import codec, reference
from recordio.jit import entry, kernel
from recordio.transforms import operations
from recordio.transforms.operations import Kind, Operation, Plans

# Unsigned indices spare Numba's test for negative ones, which would keep the loops from being vectorised.
_ONE, _TWO = uint64(1), uint64(2)
_TONES = [*list(Kind)[Kind.BRIGHTNESS : Kind.SOLARIZE_ADD], Kind.AUTOCONTRAST, Kind.EQUALIZE]
KINDS = {Kind.NOTHING, Kind.WARP, *_TONES}
_BORDER = 2  # How far outside the image a filter reaches.


@kernel
def _blend(base: int, pixel: int, factor: float32) -> uint8:
    value = float32(base) + factor * (float32(pixel) - float32(base))
    return uint8(int32(min(max(value, float32(0)), float32(255))))


@kernel
def _gray(red: int, green: int, blue: int) -> int32:
    return int32(int32(red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16)


@kernel
def _towards(values: np.ndarray, base: int, factor: float32) -> None:
    for at in range(len(values)):
        values[at] = _blend(base, values[at], factor)


@kernel
def _mean_gray(planes: np.ndarray) -> int:
    red, green, blue = planes[0], planes[len(planes) // 2], planes[len(planes) - 1]
    total = 0
    for at in range(len(red)):
        total += _gray(red[at], green[at], blue[at])
    return int(total / len(red) + 0.5)


@kernel
def _saturate(planes: np.ndarray, factor: float32) -> None:
    red, green, blue = planes[0], planes[1], planes[2]
    for at in range(len(red)):
        r, g, b = red[at], green[at], blue[at]
        gray = _gray(r, g, b)
        red[at], green[at], blue[at] = (
            _blend(gray, r, factor),
            _blend(gray, g, factor),
            _blend(gray, b, factor),
        )


@kernel
def _turn_hues(planes: np.ndarray, steps: int) -> None:
    red, green, blue = planes[0], planes[1], planes[2]
    for at in range(len(red)):
        r, g, b = float32(red[at]), float32(green[at]), float32(blue[at])
        top = max(r, g, b)
        chroma = top - min(r, g, b)
        divisor = max(chroma, float32(1))
        start = 0.0 if r == top else 2.0 if g == top else 4.0
        rising = b if r == top else r if g == top else g
        falling = g if r == top else b if g == top else r
        turn = float32(start + (top - rising) / divisor - (top - falling) / divisor) / 6.0 + 1.0
        hue = (int32(float32(turn - np.floor(turn)) * 255.0) + steps) & 255
        saturation = float32(np.floor(chroma / max(top, float32(1)) * 255.0) / 255.0)
        sixths = float64(int32(hue)) * 6.0 / 255.0
        sector = np.floor(sixths)
        part = float32(sixths - sector)
        low = float32(np.floor(top * (1.0 - saturation) + 0.5))
        down = float32(np.floor(top * (1.0 - saturation * part) + 0.5))
        up = float32(np.floor(top * (1.0 - saturation * (1.0 - part)) + 0.5))
        sector = 0.0 if sector == 6 else sector
        red[at] = int32(down if sector == 1 else up if sector == 4 else low if abs(sector - 2.5) < 1 else top)
        green[at] = int32(up if sector == 0 else top if sector < 3 else down if sector == 3 else low)
        blue[at] = int32(low if sector < 2 else up if sector == 2 else top if sector < 5 else down)


@kernel
def _sharpen(plane: np.ndarray, factor: float32, spare: np.ndarray) -> None:
    height, width = plane.shape
    before = spare.view(uint8)
    for y in range(height):
        row, kept = plane[y], before[y]
        for x in range(width):
            kept[x] = row[x]
    for y in range(1, height - 1):
        above, row, below, out = before[y - 1], before[y], before[y + 1], plane[y]
        for start in range(width - 2):
            left, middle, right = uint64(start), uint64(start) + _ONE, uint64(start) + _TWO
            total = above[left] + above[middle] + above[right] + below[left] + below[middle] + below[right]
            total += row[left] + row[right] + uint8(5) * row[middle]
            # A rounded division by 13.
            out[middle] = _blend(int32(int32((int32(total) + 6) * 20165) >> 18), row[middle], factor)


@kernel
def _stretch(plane: np.ndarray) -> None:
    low, high = uint8(255), uint8(0)
    for at in range(len(plane)):
        low, high = min(low, plane[at]), max(high, plane[at])
    if low < high:
        scale = 255.0 / (int32(high) - int32(low))
        offset = -float64(low) * scale
        for at in range(len(plane)):
            plane[at] = int32(min(max(float64(plane[at]) * scale + offset, 0.0), 255.0))


@kernel
def _equalize(plane: np.ndarray, counts: np.ndarray) -> None:
    # Four histograms, since neighbours are often equal and would wait on one counter.
    counts[: 4 * 256] = 0
    for at in range(len(plane)):
        counts[uint64((at & 3) * 256 + plane[at])] += 1
    last = 0
    for value in range(256):
        counts[value] += counts[256 + value] + counts[512 + value] + counts[768 + value]
        last = int(counts[value]) or last
    step = (len(plane) - last) // 255
    if step:
        passed = step // 2
        for value in range(256):
            passed, counts[value] = passed + int(counts[value]), min(255, passed // step)
        for at in range(len(plane)):
            plane[at] = counts[plane[at]]


@kernel
def _pack(image: np.ndarray, fill: int, words: np.ndarray) -> None:
    """A word for each pixel, with the edges repeated around them, and below that a block of the fill."""
    channels, height, width = image.shape
    for y in range(height + 2 * _BORDER):
        row = min(max(y - _BORDER, 0), height - 1)
        red, green, blue = image[0, row], image[channels // 2, row], image[channels - 1, row]
        line = words[y, _BORDER:]
        for x in range(width):
            line[x] = red[x] | green[x] << 8 | blue[x] << 16
        words[y, 0] = words[y, 1] = line[0]
        line[width] = line[width + 1] = line[width - 1]
    words[height + 2 * _BORDER :, :4] = fill


@kernel
def _fixed(value: float) -> int:
    return math.floor(value * 65536 + 0.5)


@kernel
def _aim_nearest(matrix: np.ndarray, y: int, height: int, width: int, firsts: np.ndarray) -> None:
    a, b, c, d, e, f = matrix
    from_x, step_x = _fixed(c + a * 0.5 + b * 0.5) + y * _fixed(b), _fixed(a)
    from_y, step_y = _fixed(f + d * 0.5 + e * 0.5) + y * _fixed(e), _fixed(d)
    pitch = width + 2 * _BORDER
    for x in range(width):
        column, row = (from_x + x * step_x) >> 16, (from_y + x * step_y) >> 16
        inside = (uint64(column) < uint64(width)) & (uint64(row) < uint64(height))
        firsts[x] = (row + _BORDER) * pitch + column + _BORDER if inside else (height + 2 * _BORDER) * pitch


@kernel
def _aim(matrix: np.ndarray, y: int, height: int, count: int, firsts: np.ndarray, parts: np.ndarray) -> None:
    a, b, c, d, e, f = matrix
    across, down = parts[0], parts[1]
    width, inset = len(across), _BORDER + 1 - count // 2
    pitch = float64(width + 2 * _BORDER)
    for x in range(width):
        centre = float64(int32(x)) + 0.5
        from_x, from_y = a * centre + b * (y + 0.5) + c, d * centre + e * (y + 0.5) + f
        inside = (from_x >= 0) & (from_x < width) & (from_y >= 0) & (from_y < height)
        column, row = np.floor(from_x - 0.5), np.floor(from_y - 0.5)
        across[x], down[x] = from_x - 0.5 - column, from_y - 0.5 - row
        firsts[x] = int32(
            (row + inset) * pitch + column + inset if inside else (height + 2 * _BORDER) * pitch
        )


@kernel
def _tap(taps: np.ndarray, number: int, x: int, shift: int) -> float:
    return float64(int32(uint32(taps[number, x] >> uint32(shift)) & 255))


@kernel
def _line(first: float, second: float, part: float) -> float:
    return first + (second - first) * part


@kernel
def _curve(first: float, second: float, third: float, fourth: float, part: float) -> float:
    square, cube = 2 * (first - second) + third - fourth, -first + second - third + fourth
    return second + part * (third - first + part * (square + part * cube))


@kernel
def _curve_across(taps: np.ndarray, number: int, x: int, shift: int, part: float) -> float:
    first, second = _tap(taps, number, x, shift), _tap(taps, number + 1, x, shift)
    return _curve(first, second, _tap(taps, number + 2, x, shift), _tap(taps, number + 3, x, shift), part)


@kernel
def _interpolate(out: np.ndarray, count: int, shift: int, taps: np.ndarray, parts: np.ndarray) -> None:
    across, down = parts[0], parts[1]
    if count == 1:
        for x in range(len(out)):
            out[x] = taps[0, x] >> uint32(shift)
    elif count == 2:
        for x in range(len(out)):
            upper = _line(_tap(taps, 0, x, shift), _tap(taps, 1, x, shift), across[x])
            lower = _line(_tap(taps, 2, x, shift), _tap(taps, 3, x, shift), across[x])
            out[x] = int32(_line(upper, lower, down[x]))
    else:
        for x in range(len(out)):
            first, second = (
                _curve_across(taps, 0, x, shift, across[x]),
                _curve_across(taps, 4, x, shift, across[x]),
            )
            third, fourth = (
                _curve_across(taps, 8, x, shift, across[x]),
                _curve_across(taps, 12, x, shift, across[x]),
            )
            out[x] = int32(min(max(_curve(first, second, third, fourth, down[x]), 0.0), 255.0))


@kernel
def _warp(
    image: np.ndarray,
    count: int,
    matrix: np.ndarray,
    fill: int,
    words: np.ndarray,
    taps: np.ndarray,
    parts: np.ndarray,
) -> None:
    """Each pixel comes from `count` by `count` others. A row is done in passes, most of which vectorise."""
    channels, height, width = image.shape
    _pack(image, fill, words)
    flat, firsts = words.reshape(words.size), taps[len(taps) - 1]
    for y in range(height):
        if count == 1:
            _aim_nearest(matrix, y, height, width, firsts)
        else:
            _aim(matrix, y, height, count, firsts, parts)
        for number in range(count * count):
            source, gathered = flat[number // count * words.shape[1] + number % count :], taps[number]
            for x in range(width):
                gathered[x] = source[firsts[x]]
        for channel in range(channels):
            _interpolate(image[channel, y], count, 8 * channel, taps, parts)


def _run_plans(
    images: np.ndarray, table: np.ndarray, fill: int, words: np.ndarray, taps: np.ndarray, parts: np.ndarray
) -> None:
    channels = images.shape[1]
    for row in range(len(images)):
        image = images[row]
        values, planes = image.reshape(image.size), image.reshape(channels, image.size // channels)
        for operation in table[row]:
            kind, amount = int(operation[0]), operation[1]
            factor = float32(amount)
            if kind == Kind.WARP:
                _warp(image, 1 << int(amount), operation[2:8], fill, words, taps, parts)
            elif kind == Kind.BRIGHTNESS or kind == Kind.CONTRAST:
                _towards(values, _mean_gray(planes) if kind == Kind.CONTRAST else 0, factor)
            elif kind == Kind.SATURATION and channels == 3:
                _saturate(planes, factor)
            elif kind == Kind.HUE and channels == 3:
                _turn_hues(planes, int(amount))
            elif kind == Kind.POSTERIZE:
                kept = uint8(0xFF00 >> int(amount))
                for at in range(len(values)):
                    values[at] &= kept
            elif kind == Kind.SOLARIZE:
                threshold = math.ceil(amount)
                for at in range(len(values)):
                    values[at] ^= uint8(0 if values[at] < threshold else 255)
            for channel in range(channels):
                if kind == Kind.SHARPNESS:
                    _sharpen(image[channel], factor, words)
                elif kind == Kind.AUTOCONTRAST:
                    _stretch(planes[channel])
                elif kind == Kind.EQUALIZE:
                    _equalize(planes[channel], taps.reshape(taps.size))


_WORDS, _FLOATS = types.uint32[:, ::1], types.float64[:, ::1]
_kernel = entry(
    _run_plans, (types.uint8[:, :, :, ::1], types.float64[:, :, ::1], types.int64, _WORDS, _WORDS, _FLOATS)
)


def run_plans(images: np.ndarray, plans: Plans, colour: tuple[int, ...]) -> None:
    """Change contiguous NCHW `images`, of 1 or 3 channels, in place."""
    table = operations.as_table(plans)
    height, width = images.shape[2:]
    words = np.empty((height + 4 * _BORDER, width + 2 * _BORDER), np.uint32)
    taps, parts = np.empty((4 * 4 + 1, max(width, 64)), np.uint32), np.empty((2, width))
    _kernel(images, table, int.from_bytes(bytes(colour), "little"), words, taps, parts)


def self_check() -> bool:
    """False beside a Pillow that rounds otherwise, as one built with fused multiply-adds does."""
    pixels = reference.check_pattern()
    plans: list[list[Operation]] = [[(kind, amount)] for kind in _TONES for amount in (0.7, 1.1, 5)]
    for filter in operations.WARPING_FILTERS:
        plans += [[operations.rotation(30, (24, 20), filter)], [operations.shear(0.1, False, filter)]]
    images = np.stack([pixels] * len(plans)).transpose(0, 3, 1, 2).copy()
    run_plans(images, plans, (0, 0, 0))
    expected = [np.asarray(operations.with_pillow(codec.to_image(pixels), plan, (0,))) for plan in plans]
    return np.array_equal(images.transpose(0, 2, 3, 1), expected)
