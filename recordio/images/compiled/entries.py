"""The two kernels that Python calls: read the headers of a run of images, and render them."""

import numpy as np
from numba import from_dtype, types

from recordio.images.compiled import jobs
from recordio.images.compiled.jobs import (
    DECLINED,
    JOB,
    PIXELS,
    PROGRESSIVE,
    SEQUENTIAL,
    STYLE,
    read_job,
    read_strided,
)
from recordio.images.compiled.jpeg.frame import FRAME, lay_out
from recordio.images.compiled.jpeg.huffman import LANES
from recordio.images.compiled.jpeg.markers import UNSURE, read_header, read_orientation
from recordio.images.compiled.jpeg.sequential import DECODER, advance, reset, start
from recordio.images.compiled.memory import address, call, record
from recordio.images.compiled.output import finish_writes
from recordio.images.compiled.planes import read_pixels
from recordio.images.compiled.stages import (
    STAGING,
    WORK_AREAS,
    coloured,
    finish,
    is_only_cropped,
    next_area,
    spare_area,
    stored_region,
    write_frame,
)
from recordio.images.compiled.vectors import Vector, inline, prefetch
from recordio.jit import Record, entry, kernel

# The memory of a fixed size that a call needs. It starts as zeros, and is kept for its Huffman tables.
STATE = record(decoder=DECODER, frames=(FRAME, LANES), jobs=(JOB, LANES), staging=STAGING)
AREAS = WORK_AREAS + LANES  # The equal parts of the scratch memory. Each frame has one.


def _read_headers(state: np.ndarray, data: np.ndarray, sources: np.ndarray, upright: bool) -> int:
    """Fill in the sources, given where in `data` they are. Returns how many are not sequential JPEG."""
    header, others = state[0].frames[0].header, 0
    for number in range(sources.shape[1]):
        source, orientation = sources[:, number], UNSURE
        offset, nbytes = source[jobs.OFFSET], source[jobs.NBYTES]
        _prefetch_header(address(data) + sources[jobs.OFFSET, min(number + 1, sources.shape[1] - 1)])
        if _read_header(header, data, offset, nbytes):
            orientation = read_orientation(header, data[offset : offset + nbytes]) if upright else 1
        width, height = (header.height, header.width) if orientation > 4 else (header.width, header.height)
        source[jobs.WIDTH], source[jobs.HEIGHT], source[jobs.ORIENTATION] = width, height, orientation
        source[jobs.COMPONENTS] = header.components
        source[jobs.KIND] = (
            DECLINED if orientation == UNSURE else PROGRESSIVE if header.progressive else SEQUENTIAL
        )
        others += source[jobs.KIND] != SEQUENTIAL
    return others


def _render_images(
    states: np.ndarray,
    scratch: np.ndarray,
    data: np.ndarray,
    sources: np.ndarray,
    table: np.ndarray,
    targets: np.ndarray,
    styles: np.ndarray,
    progressive: int,
    done: np.ndarray,
) -> int:
    """Set `done` for each image rendered. Returns the scratch memory needed; with less, does nothing.

    `progressive` is the address of the decoder of progressive JPEG, or 0.
    """
    state, style, count, area_size = states[0], styles[0], len(done), 0
    frames, staging = state.frames, state.staging
    for number in range(count):
        area_size = max(area_size, read_job(state.jobs[0], number, sources, table, style.filter))
    if len(scratch) < AREAS * area_size:
        return AREAS * area_size
    # The areas stay in their places from call to call, so that the same pages are used again.
    staging.areas, staging.area_size = address(scratch), len(scratch) // AREAS & -64
    reset(state.decoder)

    waiting = 0
    while state.decoder.busy or waiting < count:
        if state.decoder.busy < LANES and waiting < count:
            index = 0
            while frames[index].lanes:
                index += 1
            frame, job = frames[index], state.jobs[index]
            frame.sound = read_job(job, waiting, sources, table, style.filter) > 0
            waiting += 1
            _prefetch_header(address(data) + sources[jobs.OFFSET, min(waiting, count - 1)])
            if frame.sound and job.kind != PIXELS:
                frame.sound = _read_header(frame.header, data, job.offset, job.nbytes) and lay_out(
                    frame, stored_region(job), staging.areas + (WORK_AREAS + index) * staging.area_size
                )
                if frame.sound and frame.header.progressive:
                    # It is decoded whole before anything else happens, so the work areas are free.
                    frame.sound = (job.kind == PROGRESSIVE and progressive != 0) and call(
                        progressive, frame, spare_area(staging), next_area(staging), next_area(staging)
                    )
                elif frame.sound:
                    start(state.decoder, frames, index)
            if frame.lanes:
                continue
        else:
            index = advance(state.decoder, frames)
        frame, job = frames[index], state.jobs[index]
        if frame.sound:
            column = min(job.number, targets.shape[1] - 1)
            read_strided(job.target, targets, 0, column)
            job.target.address += job.number * targets[jobs.TARGET_STEP, column]
            if job.kind == PIXELS:
                read_strided(job.source, sources, jobs.PLACE, job.number)
                finish(staging, read_pixels(job, style.channels, next_area(staging)), job, style)
            elif is_only_cropped(job):
                write_frame(staging, frame, job, style)
            else:
                finish(staging, coloured(staging, frame, job, style), job, style)
        done[job.number], frame.sets = frame.sound, 0
    finish_writes(waiting)
    return AREAS * area_size


@inline
def _prefetch_header(file: Vector) -> None:
    """The next file lies anywhere in a buffer that is larger than the core's cache."""
    for at in range(0, 1024, 64):
        prefetch(file + at)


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
render_images = entry(
    _render_images, (_STATE, _BYTES, _DATA, _TABLE, _TABLE, _TABLE, _STYLE, types.int64, _BYTES)
)
