"""The two kernels that Python calls: read the headers of a run of images, and render them."""

import numpy as np
from numba import from_dtype, types

from recordio.images.compiled import jobs
from recordio.images.compiled.jobs import DECLINED, JOB, JPEG, STYLE, read_job, read_strided
from recordio.images.compiled.jpeg.codebook import CODEBOOK, prepare
from recordio.images.compiled.jpeg.colour import convert
from recordio.images.compiled.jpeg.huffman import LANES, decode_alone, decode_together
from recordio.images.compiled.jpeg.lanes import LANE, QUEUE, begin, close_band, open_band
from recordio.images.compiled.jpeg.markers import UNSURE, read_header, read_orientation
from recordio.images.compiled.jpeg.stream import ends_well
from recordio.images.compiled.memory import address, record
from recordio.images.compiled.output import finish_writes
from recordio.images.compiled.planes import read_pixels
from recordio.images.compiled.stages import STAGING, WORK_AREAS, finish, next_area, spare_area, stored_region
from recordio.jit import Record, entry, kernel

# The memory of a fixed size that a call needs. It starts as zeros, and is kept for its Huffman tables.
STATE = record(codebook=CODEBOOK, lanes=(LANE, LANES), jobs=(JOB, LANES), queue=QUEUE, staging=STAGING)


def _read_headers(state: np.ndarray, data: np.ndarray, sources: np.ndarray, upright: bool) -> int:
    """Fill in the sources, given where in `data` they are. Returns how many are declined."""
    header, declined = state[0].lanes[0].header, 0
    for number in range(sources.shape[1]):
        source, orientation = sources[:, number], UNSURE
        offset, nbytes = source[jobs.OFFSET], source[jobs.NBYTES]
        if _read_header(header, data, offset, nbytes):
            orientation = read_orientation(header, data[offset : offset + nbytes]) if upright else 1
        width, height = (header.height, header.width) if orientation > 4 else (header.width, header.height)
        source[jobs.WIDTH], source[jobs.HEIGHT], source[jobs.ORIENTATION] = width, height, orientation
        source[jobs.COMPONENTS] = header.components
        source[jobs.KIND] = DECLINED if orientation == UNSURE else JPEG
        declined += orientation == UNSURE
    return declined


def _render_images(
    states: np.ndarray,
    scratch: np.ndarray,
    data: np.ndarray,
    sources: np.ndarray,
    table: np.ndarray,
    targets: np.ndarray,
    styles: np.ndarray,
    done: np.ndarray,
) -> int:
    """Set `done` for each image rendered. Returns the scratch memory needed; with less, does nothing."""
    state, style, count, area_size = states[0], styles[0], len(done), 0
    lanes, staging, entries = state.lanes, state.staging, address(state.codebook.entries)
    for number in range(count):
        area_size = max(area_size, read_job(state.jobs[0], number, sources, table, style.filter))
    if len(scratch) < (WORK_AREAS + LANES) * area_size:
        return (WORK_AREAS + LANES) * area_size
    staging.areas, staging.area_size = address(scratch), area_size
    prepare(state.codebook)

    # Between calls every lane is free, and a free lane has no Huffman tables.
    waiting = busy = 0
    while busy or waiting < count:
        starting = busy < LANES and waiting < count
        index = decode_together(entries, lanes) if busy == LANES else _first_lane(lanes, starting)
        lane, job = lanes[index], state.jobs[index]
        if starting:
            ready = read_job(job, waiting, sources, table, style.filter) > 0
            busy, waiting = busy + 1, waiting + 1
            if ready and job.kind == JPEG:
                area = staging.areas + (WORK_AREAS + index) * area_size
                ready = (
                    _read_header(lane.header, data, job.offset, job.nbytes)
                    and begin(lane, lanes, state.codebook, stored_region(job), area)
                    and open_band(lane)
                )
                if ready:
                    continue
        else:
            if busy < LANES:
                decode_alone(entries, lane)
            sound = close_band(lane, state.queue)
            if sound and lane.row < lane.stop_row and open_band(lane):
                continue
            ready = sound and lane.row == lane.stop_row and ends_well(lane.stream)
        if ready:
            if job.kind == JPEG:
                planes = convert(lane, style.channels, next_area(staging), spare_area(staging))
            else:
                read_strided(job.source, sources, jobs.PLACE, job.number)
                planes = read_pixels(job, style.channels, next_area(staging))
            column = min(job.number, targets.shape[1] - 1)
            read_strided(job.target, targets, 0, column)
            job.target.address += job.number * targets[4, column]
            finish(staging, planes, job, style)
        done[job.number] = ready
        lane.sets, busy = 0, busy - 1
    finish_writes(busy)
    return (WORK_AREAS + LANES) * area_size


@kernel
def _first_lane(lanes: Record, free: bool) -> int:
    index = 0
    while (lanes[index].sets == 0) != free:
        index += 1
    return index


@kernel
def _read_header(header: Record, data: np.ndarray, offset: int, nbytes: int) -> bool:
    return (
        0 <= offset <= len(data)
        and 0 <= nbytes <= len(data) - offset
        and read_header(header, data[offset : offset + nbytes])
    )


_STATE, _STYLE, _BYTES = from_dtype(STATE)[::1], from_dtype(STYLE)[::1], types.uint8[::1]
_DATA, _TABLE = _BYTES.copy(readonly=True), types.int64[:, :].copy(readonly=True)
read_headers = entry(_read_headers, (_STATE, _DATA, types.int64[:, :], types.boolean))
render_images = entry(_render_images, (_STATE, _BYTES, _DATA, _TABLE, _TABLE, _TABLE, _STYLE, _BYTES))
