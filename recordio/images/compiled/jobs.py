"""What Python asks of the kernels: three tables of int64, with a column for each image, and a style."""

import numpy as np

from recordio.images import geometry
from recordio.images.compiled.filters import reach
from recordio.images.compiled.memory import record
from recordio.jit import Record, kernel

# The rows of the table of sources. KIND is one of the four below it. The size is upright.
KIND, WIDTH, HEIGHT, ORIENTATION, OFFSET, NBYTES, COMPONENTS = range(7)
DECLINED, SEQUENTIAL, PROGRESSIVE, PIXELS = range(4)
# Decoded pixels have, in place of the last three, an address and three strides.
PLACE = OFFSET
SOURCE_FIELDS = PLACE + 4

# The second table is a geometry's. The table of targets has an address, three strides, and a step to add
# to the address for each image, so that one column can describe a whole batch.
TARGET_STEP = 4

STYLE = record(
    *("channels", "itemsize", "filter"),
    "may_start_vertically",  # Since version 13, Pillow chooses the order of its two passes.
    fill=(np.int64, 3),
    mean=(np.float32, 3),
    std=(np.float32, 3),
)

STRIDED = record("address", "channel", "row", "column")  # Pixels in memory. The strides are in bytes.
AXIS = record(
    *("crop_size", "crop_start", "resized", "start", "size", "flip"),  # From the geometry.
    *("seen_start", "seen_size"),  # The part of the resized image that is in the window.
    *("needed_start", "needed_size"),  # The part of the upright image that it is made from.
)
JOB = record(
    *("number", "kind", "width", "height", "orientation", "offset", "nbytes"),
    x=AXIS,
    y=AXIS,
    source=STRIDED,
    target=STRIDED,
)

_MARGIN = 160  # Pixels: more than any stage adds to a side, by rounding to MCUs, tiles and vectors.
PROGRESSIVE_AREA = 1 << 19  # The least that a progressive JPEG is given, as one area holds its decoder.
_MAX_AREA = 1 << 27
_MAX_SIDE = 1 << 20


@kernel
def read_job(job: Record, number: int, sources: np.ndarray, table: np.ndarray, filter: int) -> int:
    """Returns a size of scratch area in which any stage of the job fits, or 0 to leave it to Pillow."""
    source, x, y = sources[:, number], job.x, job.y
    job.number, job.kind, job.orientation = number, source[KIND], source[ORIENTATION]
    job.width, job.height, job.offset, job.nbytes = (
        source[WIDTH],
        source[HEIGHT],
        source[OFFSET],
        source[NBYTES],
    )
    if job.kind == DECLINED:
        return 0
    for vertical in range(2):  # A geometry's rows come in pairs, x first.
        axis, column = y if vertical else x, table[vertical:, number]
        axis.crop_start, axis.crop_size = column[geometry.CROP_LEFT], column[geometry.CROP_WIDTH]
        axis.resized, axis.flip = column[geometry.RESIZED_WIDTH], column[geometry.FLIP_X]
        axis.start, axis.size = column[geometry.LEFT], column[geometry.WIDTH]
        if not _plan(axis, job.height if vertical else job.width, filter):
            return 0
    if y.crop_size > 100 * x.crop_size and y.resized < y.crop_size:
        return 0  # Pillow's versions differ on the order in which they resize a very tall image.
    size = 3 * (max(x.needed_size, x.size) + _MARGIN) * (max(y.needed_size, y.size) + _MARGIN)
    if job.kind == PROGRESSIVE:
        # A coefficient takes two bytes, and each block of the image, even outside the region, takes eight.
        size = max(2 * size, 3 * (job.width + _MARGIN) * (job.height + _MARGIN) // 8, PROGRESSIVE_AREA)
    return (size + 63) & -64 if size <= _MAX_AREA else 0


@kernel
def read_strided(strided: Record, table: np.ndarray, first: int, number: int) -> None:
    strided.address, strided.channel = table[first, number], table[first + 1, number]
    strided.row, strided.column = table[first + 2, number], table[first + 3, number]


@kernel
def _plan(axis: Record, length: int, filter: int) -> bool:
    """Work out what is seen and what is needed. False unless both exist, and lie in the image."""
    if not (0 <= axis.crop_start < length < _MAX_SIDE and 0 < axis.crop_size <= length - axis.crop_start):
        return False
    if not (0 < axis.resized < _MAX_SIDE and 0 < axis.size < _MAX_SIDE):
        return False
    if not -axis.size < axis.start < axis.resized:
        return False
    first, stop = max(axis.start, 0), min(axis.start + axis.size, axis.resized)
    axis.seen_start, axis.seen_size = first, stop - first
    if axis.resized != axis.crop_size:
        scale = axis.crop_size / axis.resized
        first = reach(filter, scale, axis.crop_size, first)[0]
        stop = reach(filter, scale, axis.crop_size, stop - 1)[1]
    axis.needed_start, axis.needed_size = axis.crop_start + first, stop - first
    return first < stop
