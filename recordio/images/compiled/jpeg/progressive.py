"""Progressive JPEG: each scan down to the bottom of the region, and then the inverse DCT.

Only a file whose scans give every bit of every coefficient, in order, is taken. libjpeg smooths the blocks of
any other.
"""

import numpy as np

from recordio import limits
from recordio.images.compiled.jpeg.frame import BLOCK, queue_pair
from recordio.images.compiled.jpeg.idct import PAIR, transform_pairs
from recordio.images.compiled.jpeg.markers import read_selectors, read_tables
from recordio.images.compiled.jpeg.scans import (
    FAILED,
    SCAN,
    build_table,
    first_ac,
    first_dc,
    list_places,
    refine_ac,
    refine_dc,
)
from recordio.images.compiled.jpeg.stream import (
    BAND_BLOCKS,
    STREAM,
    closing_marker,
    open_stream,
    overran,
    seek,
    top_up,
)
from recordio.images.compiled.memory import address, big_u16, record, set_i64, set_u16, u8
from recordio.images.jpeg import DHT, DRI, EOI, SOS
from recordio.jit import Record, kernel

_UNSEEN = -1
_MAX_SHIFT = 10  # A coefficient has eleven bits.
_MAX_BLOCKS = 1 << 20  # Of one component. The sum of more DC differences might overflow in libjpeg.
_PAIRS = 32

# One component's blocks, row by row.
_PLANE = record(
    *("left", "right", "top", "bottom"),  # Those in the region.
    *("blocks", "pitch"),  # Where the coefficients of block (0, 0) would be, and the bytes in a row.
    *("histories", "columns"),  # Likewise, but they are there for all the blocks down to `bottom`.
    "dc",
    shifts=(np.int64, 64),  # The lowest bit of each coefficient that is known, or _UNSEEN.
)
PROGRESS = record(
    "count",
    members=(np.int64, 3),  # The scan has `count` components, which are these.
    planes=(_PLANE, 3),
    unwanted=(np.int16, 64),  # Stands for every block outside the region.
    scan=SCAN,
    queue=(PAIR, _PAIRS),
    stream=STREAM,
)


def decode_progressive(frame: Record, progress: Record, blocks: int, histories: int) -> int:
    """Fill the frame's planes, using two areas for the region's blocks and the histories. 0 to decline."""
    header, stream = frame.header, progress.stream
    if not _lay_out(frame, progress, blocks, histories):
        return 0
    list_places(progress.scan)
    scans = min(limits.MAX_JPEG_SCANS, limits.MAX_SCANNED_PIXELS // (header.width * header.height))
    marker, at = SOS, header.scan_header
    for _ in range(4 * limits.MAX_JPEG_SCANS):
        if at + 2 > header.end:
            break
        body, end = at + 2, at + big_u16(at)
        if not body < end <= header.end - 2:
            break
        if marker == SOS:
            scans -= 1
            open_stream(stream, end, header.end)
            if scans < 0 or not (_read_scan(header, progress, body, end) and _decode_scan(frame, progress)):
                break
            marker, at = closing_marker(stream), stream.source
            if marker == EOI:
                return int(_transform(frame, progress))
            continue
        if marker == DRI and end == body + 2:
            header.restart_interval = big_u16(body)
        elif marker != DHT or not read_tables(header, True, body, end):
            break
        marker, at = big_u16(end) - 0xFF00, end + 2
    return 0


@kernel
def _lay_out(frame: Record, progress: Record, blocks: int, histories: int) -> bool:
    for index in range(frame.header.components):
        component, plane = frame.components[index], progress.planes[index]
        plane.left, plane.right = component.across * frame.first_column, component.across * frame.stop_column
        plane.top, plane.bottom = component.down * frame.first_row, component.down * frame.stop_row
        plane.pitch, plane.columns = BLOCK * (plane.right - plane.left), component.across * frame.columns
        if plane.columns * (component.height // 8 + 2) > _MAX_BLOCKS:
            return False
        plane.blocks, plane.histories = blocks - plane.top * plane.pitch - BLOCK * plane.left, histories
        blocks = _zero(blocks, (plane.bottom - plane.top) * plane.pitch)
        histories = _zero(histories, 8 * plane.columns * plane.bottom)
        for at in range(64):
            plane.shifts[at] = _UNSEEN
    return True


@kernel
def _zero(start: int, nbytes: int) -> int:
    for index in range(nbytes >> 3):
        set_i64(start + 8 * index, 0)
    return start + nbytes


@kernel
def _read_scan(header: Record, progress: Record, body: int, end: int) -> bool:
    """Read a scan's header, and build its tables. False unless it gives the bits that are due."""
    scan, count = progress.scan, u8(body)
    if not 1 <= count <= header.components or end != body + 4 + 2 * count:
        return False
    first, last, known, shift = u8(end - 3), u8(end - 2), u8(end - 1) >> 4, u8(end - 1) & 15
    if not (last == 0 if first == 0 else first <= last < 64 and count == 1):
        return False
    if shift > _MAX_SHIFT or (known and known != shift + 1):
        return False
    progress.count, scan.first, scan.last, scan.shift, scan.refining = count, first, last, shift, known
    index = -1
    for member in range(count):
        spec = body + 1 + 2 * member
        index += 1  # Components come in the frame's order.
        while index < header.components and header.codings[index].name != u8(spec):
            index += 1
        if index == header.components or not read_selectors(header, header.codings[index], u8(spec + 1)):
            return False
        progress.members[member], shifts = index, progress.planes[index].shifts
        if first and shifts[0] == _UNSEEN:
            return False
        for at in range(first, last + 1):
            if shifts[at] != (known or _UNSEEN):
                return False
            shifts[at] = shift
        if first or not known:  # Further bits of DC are not coded.
            codes = header.codings[index].ac_codes if first else header.codings[index].dc_codes
            if codes == 0 or not build_table(scan.tables[member], codes, scan):
                return False
    return True


@kernel
def _decode_scan(frame: Record, progress: Record) -> bool:
    scan, stream, interval = progress.scan, progress.stream, frame.header.restart_interval
    columns, rows = frame.columns, frame.stop_row
    if progress.count == 1:  # Then an MCU is one block, and blocks that only pad the image are left out.
        component, plane = frame.components[progress.members[0]], progress.planes[progress.members[0]]
        columns, rows = (component.width + 7) >> 3, min(plane.bottom, (component.height + 7) >> 3)
    until_restart = 0
    for row in range(rows):
        column = 0
        while column < columns:
            if until_restart == 0:
                if (row or column) and not seek(stream, stream.restarts + 1):
                    return False
                until_restart, scan.empty = interval or -1, 0
                for index in range(3):
                    progress.planes[index].dc = 0
            stop = min(columns, column + (min(BAND_BLOCKS, until_restart) if interval else BAND_BLOCKS))
            top_up(stream)
            if scan.first:
                stream.bit = _decode_ac(progress, row, column, stop)
            else:
                stream.bit = _decode_dc(frame, progress, row, column, stop)
            if stream.bit == FAILED or overran(stream):
                return False
            column, until_restart = stop, until_restart - (stop - column)
    return True


@kernel
def _decode_ac(progress: Record, y: int, start: int, stop: int) -> int:
    """Some blocks of one row. Returns the next bit."""
    scan, plane, bit = progress.scan, progress.planes[progress.members[0]], progress.stream.bit
    left, right = plane.left, plane.right if y >= plane.top else 0
    blocks, histories = plane.blocks + y * plane.pitch, plane.histories + 8 * y * plane.columns
    for x in range(start, stop):
        wanted = left <= x < right
        block = blocks + BLOCK * x if wanted else address(progress.unwanted)
        if scan.refining:
            bit = refine_ac(scan, bit, block, histories + 8 * x, wanted)
        else:
            bit = first_ac(scan, bit, block, histories + 8 * x)
        if bit == FAILED:
            break
    return bit


@kernel
def _decode_dc(frame: Record, progress: Record, row: int, start: int, stop: int) -> int:
    """Some MCUs of one row. Their ten values at most take fewer bits than one block's 63 may."""
    scan, bit = progress.scan, progress.stream.bit
    for column in range(start, stop):
        for member in range(progress.count):
            index = progress.members[member]
            component, plane = frame.components[index], progress.planes[index]
            across, down = (component.across, component.down) if progress.count > 1 else (1, 1)
            for y in range(down * row, down * row + down):
                for x in range(across * column, across * column + across):
                    wanted = plane.left <= x < plane.right and y >= plane.top
                    block = (
                        plane.blocks + y * plane.pitch + BLOCK * x if wanted else address(progress.unwanted)
                    )
                    if scan.refining:
                        bit = refine_dc(scan, bit, block)
                        continue
                    bit, difference = first_dc(scan.tables[member], bit)
                    if bit == FAILED:
                        return bit
                    plane.dc += difference
                    set_u16(block, plane.dc << scan.shift)
    return bit


@kernel
def _transform(frame: Record, progress: Record) -> bool:
    """Turn the region's blocks into samples. False if a coefficient lacks bits, or is too large."""
    queue, too_large = progress.queue, False
    for index in range(frame.header.components):
        component, plane = frame.components[index], progress.planes[index]
        for at in range(64):
            if plane.shifts[at]:
                return False
        for y in range(plane.top, plane.bottom):
            queued = 0
            for x in range(plane.left, plane.right, 2):
                block = plane.blocks + y * plane.pitch + BLOCK * x
                second = block + BLOCK if x + 1 < plane.right else block
                too_large |= queue_pair(queue[queued], component, x, y, block, second)
                queued += 1
                if queued == _PAIRS or x + 2 >= plane.right:
                    too_large |= transform_pairs(queue[:queued])
                    queued = 0
    return not too_large
