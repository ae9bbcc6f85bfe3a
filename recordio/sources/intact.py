"""Reading past damaged samples, for the commands that copy, check or describe a source."""

from typing import Any, NamedTuple

import numpy as np

from recordio.fields.images import EncodedImage, EncodedImages
from recordio.fields.rows import Rows
from recordio.records.blocks import Block
from recordio.sources.base import Source, Subset
from recordio.sources.loose import LooseFiles
from recordio.storage.files import is_url


class Intact(NamedTuple):
    positions: np.ndarray
    rows: Rows | None  # Of `positions`, unless there are none.
    faults: dict[int, str]  # By position.


def parse_intact(source: Source, block: Block, positions: np.ndarray) -> Intact:
    faults: dict[int, str] = {}
    return Intact(*source.intact_rows(block, positions, faults), faults)


def true_sizes(source: Source, positions: np.ndarray) -> np.ndarray:
    """As `stored_sizes`, but loose files on a disk are each asked, so that a run can be bounded by bytes."""
    if isinstance(source, Subset):
        return true_sizes(source.whole, source.in_whole(positions))
    if isinstance(source, LooseFiles) and not is_url(source.root):
        return source.file_sizes(positions)
    return source.stored_sizes(positions)


def stored_values(column: Any) -> list[Any]:
    """Each row's value in a column of stored values."""
    return list(map(EncodedImage, column.files())) if isinstance(column, EncodedImages) else list(column)


def image_files(column: Any) -> list[list[bytes]]:
    """Each row's encoded images in a column of stored values."""
    if isinstance(column, EncodedImages):
        return [[file.tobytes()] for file in column.files()]
    each = (value if isinstance(value, list) else [value] for value in column)
    return [[image.data for image in images if isinstance(image, EncodedImage)] for images in each]
