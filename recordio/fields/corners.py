"""Boxes as their corners, which is how they move with their images whatever their format."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from recordio.fields.motion import Annotation


def to_corners(boxes: np.ndarray, format: str) -> np.ndarray:
    if format == "xyxy":
        return boxes
    start = boxes[..., :2] - boxes[..., 2:] / 2 if format == "cxcywh" else boxes[..., :2]
    return np.concatenate([start, start + boxes[..., 2:]], axis=-1)


def from_corners(corners: np.ndarray, format: str) -> np.ndarray:
    if format == "xyxy":
        return corners
    low, high = corners[..., :2], corners[..., 2:]
    return np.concatenate([(low + high) / 2 if format == "cxcywh" else low, high - low], axis=-1)


class Corners(Annotation):
    """All the images' boxes as one float64 `table`, with the image of each row in `owners`.

    A row begins with the box's left, top, right and bottom. A box that is turned becomes its hull.
    """

    @property
    def parts(self) -> list[np.ndarray]:
        return self.split(self.table)

    @parts.setter
    def parts(self, parts: Sequence[np.ndarray]) -> None:
        self._images, self.table = len(parts), np.concatenate(parts, dtype=np.float64)
        self.owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Each image's share of an array that has a row for each of the table's."""
        ends = np.searchsorted(self.owners, np.arange(self._images + 1)).tolist()
        return [values[start:end] for start, end in pairwise(ends)]

    def project(self, matrices: np.ndarray) -> None:
        x, y = self.table[:, None, [0, 2, 0, 2]], self.table[:, None, [1, 1, 3, 3]]
        own = matrices[self.owners, :, :, None]
        moved = own[:, :, 0] * x + own[:, :, 1] * y + own[:, :, 2]
        x, y = moved[:, 0] / moved[:, 2], moved[:, 1] / moved[:, 2]
        self.table[:, :4] = np.stack([x.min(axis=1), y.min(axis=1), x.max(axis=1), y.max(axis=1)], axis=1)

    def limits(self, widths: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """For each row, its image's (width, height)."""
        return np.stack([widths, heights], axis=1)[self.owners]


class MovingBoxes(Corners):
    # After its corners, a row says whether the box has left the image, and whether it is to be dropped.
    _LOST, _DROPPED = 4, 5

    def __init__(
        self, column: Sequence[np.ndarray], format: str, dtype: str, drops_lost: bool, single: bool
    ) -> None:
        """With `single`, each image has one box, of shape [4]."""
        self.dtype, self._format, self._drops_lost, self._single = dtype, format, drops_lost, single
        super().__init__([boxes.reshape(-1, 4) for boxes in column])
        self.table = np.hstack([to_corners(self.table, format), np.zeros((len(self.table), 2))])

    def project(self, matrices: np.ndarray) -> None:
        super().project(matrices)
        if len(lost := np.flatnonzero(self.table[:, self._LOST])):
            # A lost box is a line along the image's edge, whose hull would have an area once it is turned.
            lost = lost[(self.table[lost, 2:4] > self.table[lost, :2]).all(axis=1)]
            self.table[lost, 2:4] = self.table[lost, :2]

    def clip(self, widths: np.ndarray, heights: np.ndarray) -> None:
        limits, low, high = self.limits(widths, heights), self.table[:, :2], self.table[:, 2:4]
        # A box stored with no area is kept, as long as it lies on the image.
        visible = np.where(low < high, (low < limits) & (high > 0), (low <= limits) & (high >= 0)).all(axis=1)
        self.table[~visible, self._LOST] = 1
        self.table[:, :4] = self.table[:, :4].clip(0, np.hstack([limits, limits]))

    def drop(self, which: np.ndarray) -> None:
        """Mark some rows of the table. They go, with all that belongs to them, once the images are made."""
        self.table[which, self._DROPPED] = 1

    def kept(self) -> list[np.ndarray]:
        """For each image, which of its boxes are not to be dropped."""
        flags = [self._DROPPED, *[self._LOST] * self._drops_lost]
        return self.split(self.table[:, flags].sum(axis=1) == 0)

    def column(self) -> list[np.ndarray]:
        column = self.split(from_corners(self.table[:, :4], self._format).astype(self.dtype))
        return [boxes.reshape(-1) for boxes in column] if self._single else column
