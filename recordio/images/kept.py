"""Images that are rendered once and kept in one buffer, to be rendered from many times."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from recordio.buffers import BufferPool
from recordio.images.geometry import HEIGHT, WIDTH, Geometry
from recordio.images.pictures import Pictures


class KeptPictures(Pictures):
    """The bytes of `source` through `geometry`. Rendering them takes no Python for each.

    A new array for each image would cost more in page faults than decoding it does.
    """

    def __init__(self, source: Pictures, geometry: Geometry) -> None:
        super().__init__(0, source.channels, alpha=source._alpha)
        self.widths, self.heights = geometry.table[WIDTH].copy(), geometry.table[HEIGHT].copy()
        sizes = (self.widths * self.heights * self.channels).tolist()
        # Few sizes, so that every batch finds one to use again. Pages that are never written cost nothing.
        memory = BufferPool().empty((1 << sum(sizes).bit_length(),))
        places = zip(self.heights.tolist(), self.widths.tolist(), accumulate([0, *sizes[:-1]]), strict=True)
        # Each row of an image has one channel after another, as the kernels hold them.
        self._arrays = [
            np.ndarray((height, self.channels, width), np.uint8, memory, start).transpose(0, 2, 1)
            for height, width, start in places
        ]
        self._driver, targets = source._driver, None
        if self._driver:
            targets = self._driver.image_targets(self._arrays)
            self._sources = self._driver.pixel_sources(dict(enumerate(self._arrays)), len(self))
        for row, pixels in source._render(geometry, targets, 1, None, None):
            self._arrays[row][...] = 0 if pixels is None else pixels

    def take(self, rows: np.ndarray) -> Pictures:
        return Pictures.decoded(list(map(self._image, rows)), alpha=self._alpha)

    def _decode_compiled(self, table: np.ndarray, targets: Any, style: Any) -> Sequence[int]:
        done = self._driver.render(self._sources, table, targets, style)
        return [row for row, rendered in enumerate(done) if not rendered] if 0 in done else []

    def _image(self, row: int) -> np.ndarray:
        return self._arrays[row]
