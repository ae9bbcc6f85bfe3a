"""The Python side of the kernels: their arguments and their memory.

NumPy releases the GIL to zero or copy more than a few hundred numbers, so that is avoided here.
"""

import io
import mmap
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np
import PIL

from recordio.images import codec, geometry, kernels, reference
from recordio.images.compiled import jobs
from recordio.images.compiled.entries import STATE, read_headers, render_images

_MAY_START_VERTICALLY = int(PIL.__version__.split(".")[0]) >= 13
_MODEST_SCRATCH = 20 << 20
_MOST_SPARE_SCRATCH = 256 << 20  # Room for a larger crop in a later call. Until it is used it costs nothing.
_NOTHING = np.empty(0, np.uint8)

_progressive = 0  # The address of its decoder, which is compiled apart, as few jobs need it.


def allocate(nbytes: int) -> np.ndarray:
    """Aligned zeros. Unlike with malloc, pages never used cost nothing, and all go back with the array."""
    return np.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), np.uint8)


class _Workspace:
    """One call's memory. It is pooled, not kept by a thread, since threads end with each epoch."""

    def __init__(self) -> None:
        self.state = allocate(STATE.itemsize).view(STATE)
        self.scratch = allocate(_MODEST_SCRATCH)
        self.small_calls = 0  # Calls in a row that needed little of the scratch.


_idle: deque[_Workspace] = deque()  # No lock, which a fork could leave held: its ends are atomic.


def _workspace() -> _Workspace:
    try:
        return _idle.pop()
    except IndexError:
        return _Workspace()


def release_memory() -> None:
    _idle.clear()


def probe(
    data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, upright: bool, only_gray: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[int]]:
    """The sources for these byte ranges, their widths and heights, and the rows that are declined."""
    sources = np.empty((jobs.SOURCE_FIELDS, len(starts)), np.int64)
    sources[jobs.OFFSET], sources[jobs.NBYTES] = starts, sizes
    declined = _probe(data, sources, upright)
    if only_gray and 3 in sources[jobs.COMPONENTS].tolist():
        sources[jobs.KIND, sources[jobs.COMPONENTS] == 3], declined = jobs.DECLINED, True
    kinds = sources[jobs.KIND].tolist() if declined else []
    rows = [row for row, kind in enumerate(kinds) if kind == jobs.DECLINED]
    return sources, sources[jobs.WIDTH], sources[jobs.HEIGHT], rows


def _read_headers(data: np.ndarray, sources: np.ndarray, upright: bool) -> int:
    workspace = _workspace()
    others = read_headers(workspace.state, data, sources, upright)
    _idle.append(workspace)
    return others


def _probe(data: np.ndarray, sources: np.ndarray, upright: bool) -> bool:
    """Fill in the sources. Returns whether any is declined."""
    global _progressive
    if not _read_headers(data, sources, upright):
        return False
    kinds = sources[jobs.KIND].tolist()
    if jobs.PROGRESSIVE in kinds and not _progressive:
        rows = sources[jobs.KIND] == jobs.PROGRESSIVE
        module = kernels.serving_progressive(int(rows.sum()), int(sources[jobs.NBYTES, rows].sum()))
        if module is None:
            sources[jobs.KIND, rows] = jobs.DECLINED
            return True
        _progressive = module.address()
    return jobs.DECLINED in kinds


def pixel_sources(images: Mapping[int, np.ndarray], count: int) -> np.ndarray:
    """Sources that point into these rows' HWC uint8 arrays, which must outlive them."""
    columns: list[tuple[int, ...]] = [(jobs.DECLINED,) * jobs.SOURCE_FIELDS] * count
    for row, image in images.items():
        columns[row] = (jobs.PIXELS, image.shape[1], image.shape[0], 1, *_place(image))
    return np.array(columns, np.int64).T


def image_targets(images: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([(*_place(image), 0) for image in images], np.int64).T


def batch_targets(out: np.ndarray) -> np.ndarray:
    return np.array([(out.ctypes.data, *out.strides[1:], out.strides[0])], np.int64).T


def _place(image: np.ndarray) -> tuple[int, int, int, int]:
    row, column, channel = image.strides
    return image.ctypes.data, channel, row, column


def style(
    channels: int,
    itemsize: int = 1,
    filter: str = "bilinear",
    fill: tuple[int, ...] = (0,),
    mean: np.ndarray | None = None,
    std: np.ndarray | None = None,
) -> np.ndarray:
    made = np.zeros(1, jobs.STYLE)
    made["channels"], made["itemsize"], made["filter"] = channels, itemsize, geometry.FILTERS.index(filter)
    made["may_start_vertically"] = _MAY_START_VERTICALLY
    made["fill"][0, :channels] = fill
    made["mean"][0, :channels] = 0 if mean is None else mean
    made["std"][0, :channels] = 1 if std is None else std
    return made


def render(
    sources: np.ndarray,
    table: np.ndarray,
    targets: np.ndarray,
    style: np.ndarray,
    data: np.ndarray = _NOTHING,
    progressive: int = 0,
) -> bytes:
    """Render each source through its column of a geometry's `table`. Returns 1 for each, or 0 if declined."""
    if table.shape != (geometry.FIELDS, sources.shape[1]):
        raise ValueError(f"a geometry of shape {table.shape} does not fit {sources.shape[1]} images")
    workspace, done = _workspace(), np.empty(sources.shape[1], np.uint8)
    arguments = data, sources, table, targets, style, progressive or _progressive, done
    needed = render_images(workspace.state, workspace.scratch, *arguments)
    oversized = len(workspace.scratch) > max(_MODEST_SCRATCH, 8 * needed)
    workspace.small_calls = workspace.small_calls + 1 if oversized else 0
    if needed > len(workspace.scratch):
        workspace.scratch = allocate(needed + min(needed, _MOST_SPARE_SCRATCH))
        render_images(workspace.state, workspace.scratch, *arguments)
    elif workspace.small_calls > 8:  # An outsize image has passed, and was not one of many.
        workspace.scratch = allocate(_MODEST_SCRATCH)
    _idle.append(workspace)
    return done.tobytes()


_PLAIN = {channels: style(channels) for channels in (1, 3)}


def decode(
    data: np.ndarray, channels: int | None, upright: bool, only_gray: bool = False
) -> np.ndarray | None:
    """One whole JPEG as HWC pixels, or None if it is declined. With no `channels`, it keeps its own."""
    sources = np.zeros((jobs.SOURCE_FIELDS, 1), np.int64)
    sources[jobs.NBYTES, 0] = len(data)
    if _probe(data, sources, upright) or (only_gray and sources.item(jobs.COMPONENTS) > 1):
        return None
    channels = channels or sources.item(jobs.COMPONENTS)
    width, height = sources.item(jobs.WIDTH), sources.item(jobs.HEIGHT)
    out = np.empty((height, width, channels), np.uint8)
    whole = np.array((0, 0, width, height, width, height, 0, 0, width, height, 0, 0), np.int64)[:, None]
    target = np.array((*_place(out), 0), np.int64)[:, None]
    return out if render(sources, whole, target, _PLAIN[channels], data)[0] else None


def self_check() -> bool:
    return agrees_with_pillow(geometry.FILTERS)


def agrees_with_pillow(filters: Sequence[str], progressive: int = 0) -> bool:
    """Whether each sampling, these filters and both orders of resizing give the installed Pillow's bytes.

    With the address of a decoder of progressive JPEG, the files are progressive.
    """
    image, files = codec.to_image(reference.check_pattern()), []
    for mode, subsampling, restart in ("RGB", 0, 1), ("RGB", 1, 0), ("RGB", 2, 0), ("L", 0, 3):
        options = {
            "subsampling": subsampling,
            "restart_marker_blocks": restart,
            "progressive": progressive > 0,
        }
        image.convert(mode).save(file := io.BytesIO(), "JPEG", quality=90, **options)
        files.append(file.getvalue())
    data, sizes = np.frombuffer(b"".join(files), np.uint8), np.array([len(file) for file in files])
    sources = np.empty((jobs.SOURCE_FIELDS, len(files)), np.int64)
    sources[jobs.OFFSET], sources[jobs.NBYTES] = sizes.cumsum() - sizes, sizes
    _read_headers(data, sources, True)
    table = geometry.Geometry.whole(sources[jobs.WIDTH], sources[jobs.HEIGHT]).table
    for width, height in (geometry.RESIZED_WIDTH, geometry.RESIZED_HEIGHT), (geometry.WIDTH, geometry.HEIGHT):
        table[width, 1:], table[height, 1:] = (19, 45, 61), (37, 11, 53)
    for mode, filter in [("L", "bilinear"), *(("RGB", filter) for filter in filters)]:
        wanted = [
            reference.render(codec.decode(file, mode), plan, filter, (0,))
            for file, plan in zip(files, table.T.tolist(), strict=True)
        ]
        found = [np.zeros(pixels.shape, np.uint8) for pixels in wanted]
        render(
            sources, table, image_targets(found), style(codec.MODES[mode], filter=filter), data, progressive
        )
        if not all(map(np.array_equal, found, wanted)):
            return False
    return True
