"""Convolution with a Gaussian, in the floats and the order of OpenCV's `sepFilter2D`."""

import math
from collections.abc import Iterator

import numpy as np

from recordio.images.compiled.memory import address, f64, put, set_f64, set_i64
from recordio.images.compiled.vectors import Vector, inline, load, store
from recordio.jit import entry, kernel
from recordio.transforms.compiled import calling
from recordio.transforms.compiled.emitting import Variable, constant, copy, floats, loop, multiply_add
from recordio.transforms.operations import LEAST_WEIGHT, Kind

_RUN = 32  # Pixels at a time, in each of two rows.
# OpenCV takes a row's values in whole vectors with fused multiply-adds, and the rest perhaps without. These
# are the vectors' lengths across and down: with AVX2, with NEON, and where its compiler fuses the rest too.
_GROUPINGS = (32, 8), (16, 4), (1, 1)
_grouping = _GROUPINGS[0]  # The installed OpenCV's, once `self_check` has found it.


def _runs(width: Vector, fused_width: Vector) -> Iterator[tuple[Vector, bool]]:
    """Where each run starts, and whether it is fused. The one that is not writes over the others' end."""
    for x in loop(fused_width, _RUN):
        yield x, True
    for x in loop(width - fused_width, _RUN):
        yield fused_width + x, False


def _add(total: Variable, values: Vector, weight: Vector, fused: bool) -> None:
    total.set(multiply_add(values, weight, total.get()) if fused else values * weight + total.get())


def _run_at(place: Vector) -> Vector:
    return load(place, np.float32, _RUN)


@inline
def _widen(line: Vector, row: Vector, width: Vector, radius: Vector, mirrors: Vector) -> None:
    """A row as floats, with `radius` more on each side."""
    for x in loop(width, _RUN):
        store(line + x * 4, floats(load(row + x, np.uint8, _RUN)))
    for at in loop(radius):
        mirror = load(mirrors + at * 8, np.int64)
        store(line - 4 - at * 4, load(line + mirror * 4, np.float32))
        store(line + (width + at) * 4, load(line + (width - 1 - mirror) * 4, np.float32))


@inline
def _across(
    out: Vector,
    pitch: Vector,
    line: Vector,
    next_line: Vector,
    width: Vector,
    fused_width: Vector,
    weights: Vector,
    radius: Vector,
) -> None:
    for x, fused in _runs(width, fused_width):
        totals = [Variable(constant(x, 0, np.float32, _RUN)) for _ in range(2)]
        for tap in loop(radius * 2 + 1):
            weight = load(weights + (tap - radius) * 4, np.float32)
            for total, start in zip(totals, (line, line + next_line), strict=True):
                _add(total, _run_at(start + (x + tap - radius) * 4), weight, fused)
        for y, total in enumerate(totals):
            store(out + pitch * y + x * 4, total.get())


@inline
def _down(
    out: Vector,
    out_pitch: Vector,
    line: Vector,
    pitch: Vector,
    width: Vector,
    fused_width: Vector,
    weights: Vector,
    radius: Vector,
) -> None:
    for x, fused in _runs(width, fused_width):
        upper, lower = line + x * 4, line + pitch + x * 4
        totals = [Variable(_run_at(place) * load(weights, np.float32)) for place in (upper, lower)]
        # Each row that is loaded serves one output now, and the other on the next turn.
        above, below = Variable(_run_at(upper)), Variable(_run_at(lower))
        for tap in loop(radius):
            weight, far = load(weights + 4 + tap * 4, np.float32), pitch * (tap + 1)
            higher, deeper = _run_at(upper - far), _run_at(lower + far)
            _add(totals[0], higher + below.get(), weight, fused)
            _add(totals[1], above.get() + deeper, weight, fused)
            above.set(higher)
            below.set(deeper)
        for y, total in enumerate(totals):
            # Adding 2**23 rounds to a whole number, and leaves it in the lowest bits.
            store(out + out_pitch * y + x, (total.get() + 2.0**23).view(np.int32).astype(np.uint8))


_copy = inline(copy)


@kernel
def _weigh(weights: int, sigma: float, radius: int, spare: int) -> int:
    """Write floats on both sides of `weights`. Returns the radius of those that count."""
    total, kept = 1.0, 0
    for at in range(1, radius + 1):
        set_f64(spare + 8 * at, math.exp(at * at * (-0.5 / (sigma * sigma))))
        total += 2 * f64(spare + 8 * at)
    set_f64(spare, 1.0)
    for at in range(radius + 1):
        weight = np.float32(f64(spare + 8 * at) * (1 / total))
        put(weights + 4 * at, weight)
        put(weights - 4 * at, weight)
        kept = at if weight >= LEAST_WEIGHT else kept
    return kept


@kernel
def _mirror(distance: int, size: int) -> int:
    """The pixel that shows so far before the first, which is not itself repeated."""
    turn = distance % max(2 * size - 2, 1)
    return turn if turn < size else 2 * size - 2 - turn


@kernel
def _blur(plane: int, step: int, channels: int, height: int, width: int, numbers: int, scratch: int) -> None:
    """`numbers` is the address of five floats: sigma, the taps each way, and a grouping."""
    sigma, reach_x, reach_y = f64(numbers), int(f64(numbers + 8)) // 2, int(f64(numbers + 16)) // 2
    group_x, group_y = int(f64(numbers + 24)), int(f64(numbers + 32))
    margin, pitch = 4 * max(reach_x, reach_y) + 64 & -64, 4 * (width + 2 * _RUN - 1 & -_RUN) + 64
    across, down, mirrors = scratch + margin, scratch + 3 * margin, scratch + 4 * margin
    radius_x, radius_y = _weigh(across, sigma, reach_x, mirrors), _weigh(down, sigma, reach_y, mirrors)
    for at in range(radius_x):
        set_i64(mirrors + 8 * at, _mirror(at + 1, width))
    lines, line_size = scratch + 7 * margin, pitch + 2 * margin
    rows = lines + 4 * line_size + radius_y * pitch
    for channel in range(channels):
        first, values = plane + channel * step, width * channels
        fused_x = ((values & -group_x) - channel + channels - 1) // channels
        fused_y = ((values & -group_y) - channel + channels - 1) // channels
        # Rows are widened a turn early, since reading across values just written would stall.
        for y in range(0, height + 2, 2):
            for ahead in range(y, min(y + 2, height)):
                _widen(lines + (ahead & 3) * line_size, first + ahead * width, width, radius_x, mirrors)
            if y:
                line = lines + (y - 2 & 3) * line_size
                _across(rows + (y - 2) * pitch, pitch, line, line_size, width, fused_x, across, radius_x)
        for at in range(radius_y):
            mirror = _mirror(at + 1, height)
            _copy(rows - (at + 1) * pitch, rows + mirror * pitch, pitch)
            _copy(rows + (height + at) * pitch, rows + (height - 1 - mirror) * pitch, pitch)
        for y in range(0, height, 2):
            _down(lines, line_size, rows + y * pitch, pitch, width, fused_y, down, radius_y)
            for done in range(y, min(y + 2, height)):
                _copy(first + done * width, lines + (done - y) * line_size, width)


def _run(images: np.ndarray, table: np.ndarray, fill: int, scratch: int) -> None:
    count, channels, height, width = images.shape
    for row in range(count):
        plane, step = address(images) + row * images.strides[0], images.strides[1]
        for turn in range(table.shape[1]):
            if int(table[row, turn, 0]) == Kind.BLUR:
                numbers = address(table) + row * table.strides[0] + turn * table.strides[1] + 8
                _blur(plane, step, channels, height, width, numbers, scratch)


_kernel = entry(_run, calling.SIGNATURE)


def run(images: np.ndarray, table: np.ndarray, colour: tuple[int, ...]) -> None:
    height, width = images.shape[2:]
    taps = int(table[table[:, :, 0] == Kind.BLUR, 2:4].max(initial=1))
    margin, pitch = 2 * taps + 64, 4 * (width + 2 * _RUN) + 64
    table = table.copy()
    table[:, :, 4:6] = _grouping
    calling.call(_kernel, images, table, colour, 15 * margin + (height + taps + 5) * pitch)


def self_check() -> bool:
    """On stripes that blur to halfway between two bytes, where any other order of sums would show."""
    global _grouping
    y, x, channel = np.ogrid[:40, :47, :3]
    swing = (y * y + 7 * channel) % 40
    stripes = (3 * y + 50 + channel + np.where(x % 2, swing + 1, -swing)).astype(np.uint8)
    checked = [
        (Kind.BLUR, 0.3, 23, 23),
        (Kind.BLUR, 1.9, 23, 9),
        (Kind.BLUR, 2, 23, 23),
        (Kind.BLUR, 1, 3, 5),
    ]
    for grouping in _GROUPINGS:
        _grouping = grouping
        if calling.agrees_with_pillow(run, checked, stripes):
            return True
    return False
