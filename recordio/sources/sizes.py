"""The sizes of a source's images, from their headers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from recordio.damage import DamagedRows
from recordio.fields.images import EncodedImage, EncodedImages
from recordio.images.pictures import Pictures
from recordio.sources.base import Source, runs_by_size
from recordio.workers import check_cancelled

# Most JPEGs' headers end within the first. A camera's EXIF and colour profile may need the second.
_HEADS = (2 << 10, 128 << 10)
_BYTES_A_READ = 16 << 20
_SAMPLES_A_RUN = 1 << 16
_JPEG, _PNG = b"\xff\xd8", b"\x89P"


def image_sizes(source: Source, name: str, upright: bool) -> tuple[np.ndarray, dict[int, str]]:
    """Each sample's (height, width) as int32, and why for those that are damaged. With no image it is 0."""
    sizes, damaged = np.zeros((len(source), 2), np.int32), dict[int, str]()
    for first in range(0, len(source), _SAMPLES_A_RUN):
        run = left = np.arange(first, min(len(source), first + _SAMPLES_A_RUN))
        for head in _HEADS:
            left = _from_heads(source, left, name, upright, head, sizes)
        left = run[sizes[run, 0] == 0]
        for some in runs_by_size(source.stored_sizes, left):
            check_cancelled()
            block, positions = source.read(left[some]), left[some]
            intact, rows = source.intact_rows(block, positions, damaged)
            if rows is not None:
                sizes[intact], reasons = sizes_of(rows.columns[name], upright)
                damaged |= DamagedRows(reasons).within(intact).reasons
    return sizes, damaged


def sizes_of(column: Any, upright: bool) -> tuple[np.ndarray, dict[int, str]]:
    """As `image_sizes`, of the first image in each of a field's stored values."""
    if isinstance(column, EncodedImages):
        pictures = Pictures.encoded(*column, upright=upright)
        sizes = np.stack([pictures.heights, pictures.widths], axis=1)
        sizes[list(pictures.errors)] = 0
        return sizes, pictures.errors
    sizes, files = np.zeros((len(column), 2), np.int64), {}
    for row, image in enumerate(_first_images(column)):
        if isinstance(image, EncodedImage | bytes):
            files[row] = image if isinstance(image, bytes) else image.data
        elif image is not None:
            sizes[row] = image.size[::-1] if isinstance(image, Image.Image) else np.shape(image)[:2]
    if not files:
        return sizes, {}
    sizes[list(files)], reasons = sizes_of(EncodedImages.joining(list(files.values())), upright)
    return sizes, DamagedRows(reasons).within(list(files)).reasons


def _first_images(column: Any) -> Iterator[Any]:
    for value in column:
        is_list = isinstance(value, list) or getattr(value, "shape", None) == (0,)
        yield next(iter(value), None) if is_list else value


def _from_heads(
    source: Source, positions: np.ndarray, name: str, upright: bool, head: int, sizes: np.ndarray
) -> np.ndarray:
    """Fill in the sizes that `head` bytes settle. Returns the positions for which more bytes may."""
    longer, step = [positions[:0]], _BYTES_A_READ // head
    for first in range(0, len(positions), step):
        check_cancelled()
        some = positions[first : first + step]
        if (heads := source.image_heads(some, name, head)) is None:
            break
        marks = heads.data[heads.starts].astype(np.int64) << 8 | heads.data[heads.starts + 1]
        # Only a JPEG is sure to give its orientation before its pixels.
        formats = [int.from_bytes(mark) for mark in ([_JPEG] if upright else [_JPEG, _PNG])]
        rows = np.flatnonzero(np.isin(marks, formats) & (heads.sizes > 2))
        if len(rows):
            own = EncodedImages(heads.data, heads.starts[rows], heads.sizes[rows])
            sizes[some[rows]], failed = sizes_of(own, upright)
            longer.append(some[rows[sorted(failed)]])
    return np.concatenate(longer)
