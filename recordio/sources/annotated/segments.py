"""COCO's outlines and run lengths, kept as text until a batch needs their masks."""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from recordio import native
from recordio.damage import each_row
from recordio.errors import RecordIOError
from recordio.fields.masks import Masks
from recordio.limits import MAX_RECORD_BYTES
from recordio.sources.columns import Texts

# Drawing an outline takes memory by its length, so its points may lie only so many sides beyond the image.
_FARTHEST = 4


class Segments:
    """A column of `Masks`. `texts` has each object's `segmentation` as JSON. `counts` are by image."""

    def __init__(self, texts: Sequence[str], counts: np.ndarray, sizes: np.ndarray) -> None:
        _library()
        ends = np.cumsum([0, *counts]).tolist()
        self._texts = Texts.of(f"[{','.join(texts[start:end])}]" for start, end in pairwise(ends))
        self._sizes = sizes

    def __len__(self) -> int:
        return len(self._sizes)

    def __getitem__(self, positions: np.ndarray) -> list[Masks]:
        texts, sizes = self._texts[positions], self._sizes[positions].tolist()
        return each_row(lambda row: _masks(json.loads(texts[row] or ""), *sizes[row]), range(len(positions)))


def _masks(segments: list[Any], width: int, height: int) -> Masks:
    if len(segments) * width * height > MAX_RECORD_BYTES:
        raise ValueError(f"its {len(segments)} masks would pass the limit of {MAX_RECORD_BYTES:,} bytes")
    masks = np.zeros((len(segments), height, width), np.uint8)
    for number, segment in enumerate(segments):
        try:
            if runs := _runs(segment, width, height):
                masks[number] = _library().decode(runs)
        except (TypeError, ValueError, KeyError, OverflowError) as error:
            raise ValueError(f"the segmentation of its object {number} is malformed: {error}") from None
    return Masks(masks)


def _runs(segment: Any, width: int, height: int) -> Any:
    """None for an outline that encloses nothing."""
    library = _library()
    if isinstance(segment, dict):
        if list(segment["size"]) != [height, width]:
            raise ValueError(f"its size is {segment['size']}, and the image's is {[height, width]}")
        if isinstance(segment["counts"], str):
            return segment
        if sum(segment["counts"]) != width * height or min(segment["counts"]) < 0:
            raise ValueError("its runs do not add up to the image")
        return library.frPyObjects(segment, height, width)
    if not segment:
        raise ValueError("it has none")
    # The library would take a list of four numbers for a box.
    outlines = [points for points in segment if len(points) >= 6]
    if not all(
        (np.abs(np.array(points, float)) <= _FARTHEST * max(width, height)).all() for points in outlines
    ):
        raise ValueError("its outline lies far outside the image")
    return library.merge(library.frPyObjects(outlines, height, width)) if outlines else None


def _library() -> Any:
    try:
        return native.imported("pycocotools.mask")
    except ImportError:
        raise RecordIOError("COCO's masks need the extra `coco`: run `pip install pycocotools`") from None
