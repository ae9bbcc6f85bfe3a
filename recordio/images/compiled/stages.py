"""From an image's needed pixels to its place in the output: upright, resized, padded, mirrored."""

from recordio.images.compiled.jobs import STRIDED, STYLE
from recordio.images.compiled.jpeg.colour import convert, extend_chroma
from recordio.images.compiled.memory import record, set_u8
from recordio.images.compiled.output import write
from recordio.images.compiled.planes import Planes, new_planes, transposed
from recordio.images.compiled.resize import STRIP, prepare_axis, resize_across, resize_down
from recordio.jit import Record, kernel

# Three areas of one size: two that the stages write to in turn, and a spare for their own use.
WORK_AREAS = 3
STAGING = record("areas", "area_size", "turn", style=STYLE, target=STRIDED)

# A bit for each EXIF orientation whose upright x or y runs backwards in the stored image.
_BACKWARDS_X, _BACKWARDS_Y = 0b0_1100_1100, 0b1_1001_1000


@kernel
def next_area(staging: Record) -> int:
    staging.turn ^= 1
    return staging.areas + staging.turn * staging.area_size


@kernel
def spare_area(staging: Record) -> int:
    return staging.areas + 2 * staging.area_size


@kernel
def stored_region(job: Record) -> tuple[int, int, int, int]:
    """The left, top, width and height of the needed part, before the image is turned upright."""
    left, top, width, height = job.x.needed_start, job.y.needed_start, job.x.needed_size, job.y.needed_size
    if _BACKWARDS_X >> job.orientation & 1:
        left = job.width - left - width
    if _BACKWARDS_Y >> job.orientation & 1:
        top = job.height - top - height
    return (top, left, height, width) if job.orientation > 4 else (left, top, width, height)


@kernel
def _starts_vertically(job: Record, style: Record) -> bool:
    """Each pass of a resize rounds to bytes, so their order shows in the result."""
    shrink_x, shrink_y = job.x.crop_size - job.x.resized, job.y.crop_size - job.y.resized
    return style.may_start_vertically > 0 and shrink_y > 0 and shrink_y > 2 * shrink_x


@kernel
def coloured(staging: Record, frame: Record, job: Record, style: Record) -> Planes:
    """A decoded frame's region, for `finish`.

    If its width is to be resized first, that is done here a strip at a time, while each is in the cache.
    """
    x, channels = job.x, min(style.channels, frame.header.components)
    area, spare, rows = next_area(staging), spare_area(staging), STRIP // channels
    extend_chroma(frame)
    if job.orientation > 1 or x.resized == x.crop_size or _starts_vertically(job, style):
        return convert(frame, 0, frame.height, channels, area)
    out = new_planes(next_area(staging), x.seen_size, frame.height, channels)
    taps = prepare_axis(x, style.filter, spare)
    for row in range(0, frame.height, rows):
        strip = convert(frame, row, min(rows, frame.height - row), channels, area)
        resize_across(strip, out.width, out.address + row * channels * out.pitch, taps, spare)
    x.crop_size = x.resized  # So that it is not resized again.
    return out


@kernel
def finish(staging: Record, planes: Planes, job: Record, style: Record) -> None:
    x, y = job.x, job.y
    if job.orientation > 4:
        planes = transposed(planes, next_area(staging))
    flip_x, flip_y = _BACKWARDS_X >> job.orientation & 1, _BACKWARDS_Y >> job.orientation & 1
    if flip_x or flip_y:
        flipped = new_planes(next_area(staging), planes.width, planes.height, planes.channels)
        _target(staging, flipped, 0, 0)
        write(planes, staging.target, staging.style, flip_x > 0, flip_y > 0)
        planes = flipped

    vertical, spare = _starts_vertically(job, style), spare_area(staging)
    for _ in range(2):
        axis = y if vertical else x
        if axis.resized != axis.crop_size:
            taps = prepare_axis(axis, style.filter, spare)
            if vertical:
                planes = resize_down(planes, y.seen_size, next_area(staging), taps)
            else:
                planes = resize_across(planes, x.seen_size, next_area(staging), taps, spare)
        vertical = not vertical

    if planes.width < x.size or planes.height < y.size:
        canvas = new_planes(next_area(staging), x.size, y.size, style.channels)
        for line in range(y.size * style.channels):
            fill = style.fill[line % style.channels]
            for at in range(canvas.pitch):
                set_u8(canvas.address + line * canvas.pitch + at, fill)
        _target(staging, canvas, x.seen_start - x.start, y.seen_start - y.start)
        write(planes, staging.target, staging.style, False, False)
        planes = canvas
    write(planes, job.target, style, x.flip != 0, y.flip != 0)


@kernel
def _target(staging: Record, canvas: Planes, left: int, top: int) -> None:
    """Make the staging record's own target and style those of a place in `canvas`."""
    target = staging.target
    target.channel, target.row, target.column = canvas.pitch, canvas.channels * canvas.pitch, 1
    target.address = canvas.address + top * target.row + left
    staging.style.channels, staging.style.itemsize = canvas.channels, 1
