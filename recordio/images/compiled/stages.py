"""From an image's needed pixels to its place in the output: upright, resized, padded, mirrored."""

from recordio.images.compiled.jobs import STRIDED, STYLE
from recordio.images.compiled.jpeg.colour import convert, extend_chroma
from recordio.images.compiled.memory import record, set_u8
from recordio.images.compiled.output import write
from recordio.images.compiled.planes import Planes, new_planes, transposed
from recordio.images.compiled.resize import STRIP, prepare_axis, resize_across, resize_down
from recordio.jit import Record, inlined_kernel, kernel

# Three areas of one size: two that the stages write to in turn, and a spare for their own use.
WORK_AREAS = 3
STAGING = record("areas", "area_size", "turn", style=STYLE, target=STRIDED)

# Writing floats waits on memory, so the last stage takes turns with it, and works during those waits.
_ROWS_A_WRITE = 2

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
def is_only_cropped(job: Record) -> bool:
    """Whether the needed pixels are the output's, but for mirroring."""
    unscaled = job.x.resized == job.x.crop_size and job.y.resized == job.y.crop_size
    return unscaled and job.orientation == 1 and not _is_padded(job)


@kernel
def _is_padded(job: Record) -> bool:
    return job.x.seen_size < job.x.size or job.y.seen_size < job.y.size


@kernel
def write_frame(staging: Record, frame: Record, job: Record, style: Record) -> None:
    """Colour and write a frame that `is_only_cropped`."""
    channels, area = min(style.channels, frame.header.components), next_area(staging)
    extend_chroma(frame)
    for row in range(0, frame.height, _ROWS_A_WRITE):
        strip = convert(frame, row, min(_ROWS_A_WRITE, frame.height - row), channels, area)
        _write_strip(strip, row, job, style)


@inlined_kernel
def _write_strip(strip: Planes, row: int, job: Record, style: Record) -> None:
    """`row` is where it starts in the window, before any mirroring."""
    top = job.y.size - row - strip.height if job.y.flip else row
    write(strip, job.target, top, style, job.x.flip != 0, job.y.flip != 0)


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
        write(planes, staging.target, 0, staging.style, flip_x > 0, flip_y > 0)
        planes = flipped

    spare = spare_area(staging)
    if x.resized != x.crop_size:
        if _starts_vertically(job, style):
            taps = prepare_axis(y, style.filter, spare)
            planes, _ = resize_down(planes, y.seen_size, next_area(staging), taps)
            y.crop_size = y.resized  # So that it is not resized again.
        taps = prepare_axis(x, style.filter, spare)
        planes = resize_across(planes, x.seen_size, next_area(staging), taps, spare)
    if y.resized != y.crop_size:
        taps, area = prepare_axis(y, style.filter, spare), next_area(staging)
        if not _is_padded(job):
            for row in range(0, y.size, _ROWS_A_WRITE):
                strip, taps = resize_down(planes, min(_ROWS_A_WRITE, y.size - row), area, taps)
                _write_strip(strip, row, job, style)
            return
        planes, _ = resize_down(planes, y.seen_size, area, taps)

    if _is_padded(job):
        canvas = new_planes(next_area(staging), x.size, y.size, style.channels)
        for line in range(y.size * style.channels):
            fill = style.fill[line % style.channels]
            for at in range(canvas.pitch):
                set_u8(canvas.address + line * canvas.pitch + at, fill)
        _target(staging, canvas, x.seen_start - x.start, y.seen_start - y.start)
        write(planes, staging.target, 0, staging.style, False, False)
        planes = canvas
    _write_strip(planes, 0, job, style)


@kernel
def _target(staging: Record, canvas: Planes, left: int, top: int) -> None:
    """Make the staging record's own target and style those of a place in `canvas`."""
    target = staging.target
    target.channel, target.row, target.column = canvas.pitch, canvas.channels * canvas.pitch, 1
    target.address = canvas.address + top * target.row + left
    staging.style.channels, staging.style.itemsize = canvas.channels, 1
