"""A lane decodes some rows of a sequential JPEG, a band of blocks at a time.

Decoding can start at any restart marker. So a lane skips the intervals that lie outside the region, and
when a lane is free it takes over the lower half of another's rows.
"""

import numpy as np

from recordio.images.compiled.jpeg.codebook import DC_MARK, MAX_COEFFICIENT, STOP, find_set, write_blank
from recordio.images.compiled.jpeg.frame import BLOCK, queue_pair
from recordio.images.compiled.jpeg.idct import PAIR, transform_pairs
from recordio.images.compiled.jpeg.stream import BAND_BLOCKS, STREAM, open_stream, overran, seek, top_up
from recordio.images.compiled.memory import address, put, record, set_u16, u16
from recordio.images.compiled.vectors import inline, load
from recordio.jit import Record, inlined_kernel, kernel

LANE = record(
    "frame",  # Which of the frames it works on.
    *("first_row", "stop_row"),  # Its share of the region, in MCUs.
    *("column", "row"),  # Where the band starts.
    *("blocks", "blocks_end", "slot"),  # Where the band is, a multiple of BLOCK; the last slot decoded.
    dc=(np.int64, 3),
    band=(np.uint8, (BAND_BLOCKS + 2) * BLOCK),  # With room to align it, and for a block of STOP.
    stream=STREAM,
)

QUEUE = PAIR, BAND_BLOCKS  # At worst, each block is paired with itself.

_FEWEST_MCUS_TO_SHARE = 32

_load_block = inline(lambda at: load(at, np.uint16, 64))
_stop_block = inline(lambda at: load(at, np.uint16, 64).like(STOP))


@kernel
def choose_tables(frame: Record, codebook: Record, others: int) -> bool:
    """`others` has a bit for each set of Huffman tables that other frames use."""
    for index in range(frame.header.components):
        coding = frame.header.codings[index]
        number = find_set(codebook, coding.dc_codes, coding.ac_codes, others | frame.sets)
        if number < 0:
            return False
        frame.sets |= 1 << number
        write_blank(frame.components[index].blank, number)
    return True


@kernel
def begin(lane: Record, frame: Record, first_row: int, stop_row: int) -> None:
    """Put a free lane at the start of the frame's scan."""
    lane.first_row, lane.stop_row = first_row, stop_row
    lane.column = lane.row = lane.dc[0] = lane.dc[1] = lane.dc[2] = 0
    lane.blocks = (address(lane.band) + BLOCK - 1) & -BLOCK
    open_stream(lane.stream, frame.header.scan, frame.header.end)


@kernel
def rows_to_share(lane: Record, frame: Record) -> int:
    """How many of the lane's last rows another could take. They start past the lane's restart interval."""
    rows, interval = (lane.stop_row - max(lane.row + 1, lane.first_row)) // 2, frame.header.restart_interval
    worthwhile = rows * (frame.stop_column - frame.first_column) >= _FEWEST_MCUS_TO_SHARE
    return rows if worthwhile and 0 < interval <= rows * frame.columns else 0


@kernel
def take_over(lane: Record, busy: Record, frame: Record, rows: int) -> None:
    """Give a free lane the last `rows` of a busy one. It will seek them from where that one has read to."""
    begin(lane, frame, busy.stop_row - rows, busy.stop_row)
    lane.frame, busy.stop_row = busy.frame, lane.first_row
    stream, known = lane.stream, busy.stream
    stream.source, stream.marker, stream.restarts = known.source, known.marker, known.restarts


@inlined_kernel
def has_more(lane: Record, frame: Record) -> bool:
    return lane.row + (lane.column >= frame.stop_column) < lane.stop_row


@kernel
def open_band(lane: Record, frame: Record) -> bool:
    """Lay out blank blocks for the next MCUs that must be decoded, with STOP after them."""
    stream, columns, interval = lane.stream, frame.columns, frame.header.restart_interval
    # MCUs are numbered through the whole image.
    start, stop = lane.row * columns + lane.column, (lane.stop_row - 1) * columns + frame.stop_column
    if interval:
        row = max(lane.first_row, lane.row + (lane.column >= frame.stop_column))
        wanted = max(start, row * columns + frame.first_column)
        if wanted >= (stream.restarts + 1) * interval:
            if not seek(stream, wanted // interval):
                return False
            start = stream.restarts * interval
            lane.row, lane.column = start // columns, start % columns
            lane.dc[0] = lane.dc[1] = lane.dc[2] = 0
        interval_stop = (stream.restarts + 1) * interval
        last_row = (interval_stop - 1 - frame.first_column) // columns  # With an MCU of both.
        stop = min(stop, interval_stop, last_row * columns + frame.stop_column)
    top_up(stream)
    first, mcu_bytes = lane.blocks, frame.mcu_bytes
    end = first + min(BAND_BLOCKS * BLOCK // mcu_bytes, stop - start) * mcu_bytes
    lane.slot, lane.blocks_end = first - 2, end
    for index in range(frame.header.components):
        component = frame.components[index]
        blank = _load_block(component.blank)
        for _ in range(component.across * component.down):
            block = first
            while block < end:
                put(block, blank)
                block += mcu_bytes
            first += BLOCK
    put(end, _stop_block(end))
    return True


@kernel
def close_band(lane: Record, frame: Record, queue: np.ndarray) -> bool:
    """Turn the band's blocks into samples, where they are in the region. False if the band is damaged."""
    mcu, end, mcu_bytes = lane.blocks, lane.blocks_end, frame.mcu_bytes
    if lane.slot + 2 != end or overran(lane.stream):
        return False
    for index in range(frame.header.components):
        if not _sum_dc(lane, index, frame.components[index], mcu_bytes):
            return False
    queued, too_large = 0, False
    while mcu < end:  # The band may run over several rows of MCUs.
        column, row = lane.column, lane.row
        stop = min(frame.columns, column + (end - mcu) // mcu_bytes)
        left, right = max(column, frame.first_column), min(stop, frame.stop_column)
        for index in range(frame.header.components if lane.first_row <= row < lane.stop_row else 0):
            component = frame.components[index]
            across, down = component.across, component.down
            beside, stride = (BLOCK, mcu_bytes) if across == 2 else (mcu_bytes, 2 * mcu_bytes)
            for level in range(down):
                block = mcu + (left - column) * mcu_bytes + component.offset + level * across * BLOCK
                for x in range(across * left, across * right, 2):
                    second = block + beside if x + 1 < across * right else block
                    too_large |= queue_pair(queue[queued], component, x, row * down + level, block, second)
                    queued, block = queued + 1, block + stride
        lane.column, lane.row = (0, row + 1) if stop == frame.columns else (stop, row)
        mcu += (stop - column) * mcu_bytes
    return not (too_large or transform_pairs(queue[:queued]))


@kernel
def _sum_dc(lane: Record, index: int, component: Record, mcu_bytes: int) -> bool:
    """Add up the DC differences. False if one is missing, since a run of zeros overshot the block before."""
    dc, blocks, marks = lane.dc[index], component.across * component.down, 0
    block, end = lane.blocks + component.offset, lane.blocks_end
    while block < end:
        dc, marks = _add_difference(block, dc, marks)
        if blocks > 1:
            dc, marks = _add_difference(block + BLOCK, dc, marks)
        if blocks > 2:
            dc, marks = _add_difference(block + 2 * BLOCK, dc, marks)
            dc, marks = _add_difference(block + 3 * BLOCK, dc, marks)
        block += mcu_bytes
    lane.dc[index] = dc
    return 0 <= marks <= 2 * MAX_COEFFICIENT + 1


@inlined_kernel
def _add_difference(block: int, dc: int, marks: int) -> tuple[int, int]:
    difference = u16(block) - DC_MARK
    set_u16(block, dc + difference)
    return dc + difference, marks | difference + MAX_COEFFICIENT
