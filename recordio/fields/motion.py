"""How a geometric step reaches what lies on an image."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np

from recordio.images.geometry import Geometry

Numbers = np.ndarray | float


class Annotation:
    """One field's values for a run of images, while the images move.

    Each step is told twice: as a map of points, for coordinates, and as a change of pixels, for masks.
    A type heeds the one that concerns it.
    """

    def __init__(self, parts: Sequence[Any]) -> None:
        """`parts` has the state of each image's values, in any form that the type likes."""
        self.parts = list(parts)

    def with_parts(self, parts: Sequence[Any]) -> "Annotation":
        """The same field for other images."""
        other = copy(self)
        other.parts = list(parts)
        return other

    def column(self) -> Any:
        """The field's column, once the images have stopped moving."""
        return self.parts

    def project(self, matrices: np.ndarray) -> None:
        """Each image's points `(x, y, 1)` went through its own 3 x 3 matrix."""

    def mirror(self, which: np.ndarray, sides: np.ndarray, axis: int) -> None:
        """Some images, `sides` long, were mirrored along x (0) or y (1)."""
        matrices = scaling(len(which), (1, 1), (0, 0))
        matrices[which, axis, axis], matrices[:, axis, 2] = -1, sides * which
        self.project(matrices)

    def clip(self, widths: np.ndarray, heights: np.ndarray) -> None:
        """Nothing of the images is left outside these sizes."""

    def render(self, geometry: Geometry) -> None:
        """The images' pixels went through this geometry, whose filter and fill are those for masks."""

    def remap(self, function: Callable[[np.ndarray, int], np.ndarray]) -> None:
        """`function(pixels, row)` does to an HWC array what was done to that row's image."""


def scaling(count: int, scales: Sequence[Numbers], shifts: Sequence[Numbers]) -> np.ndarray:
    """Matrices that scale x and y, and then shift them."""
    matrices = np.zeros((count, 3, 3))
    matrices[:, 0, 0], matrices[:, 1, 1], matrices[:, 2, 2] = *scales, 1
    matrices[:, 0, 2], matrices[:, 1, 2] = shifts
    return matrices
