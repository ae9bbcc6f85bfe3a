"""Images that are rendered once and kept in one buffer, to be rendered from many times."""

from itertools import accumulate

import numpy as np

from recordio.buffers import BufferPool
from recordio.images.geometry import HEIGHT, WIDTH, Geometry
from recordio.images.pictures import Pictures


class KeptPictures(Pictures):
    """The bytes of `source` through `geometry`. Rendering them takes no Python for each.

    A new array for each image would cost more in page faults than decoding it does.
    """

    def __init__(self, source: Pictures, geometry: Geometry) -> None:
        super().__init__(0, source.channels, alpha=source.alpha)
        self.widths, self.heights = geometry.table[WIDTH].copy(), geometry.table[HEIGHT].copy()
        sizes = (self.widths * self.heights * self.channels).tolist()
        # A power of two, so that the pool usually has such a buffer. Pages never written cost nothing.
        memory = BufferPool().empty((1 << sum(sizes).bit_length(),))
        places = zip(self.heights.tolist(), self.widths.tolist(), accumulate([0, *sizes[:-1]]), strict=True)
        # Each row of an image has one channel after another, as the kernels hold them.
        self._arrays = [
            np.ndarray((height, self.channels, width), np.uint8, memory, start).transpose(0, 2, 1)
            for height, width, start in places
        ]
        source.render_each(self._arrays, geometry)
        if self._driver:
            self._sources = self._driver.pixel_sources(dict(enumerate(self._arrays)), len(self))

    def take(self, rows: np.ndarray) -> Pictures:
        return Pictures.decoded(list(map(self._image, rows)), alpha=self.alpha)

    def _kernel_sources(self) -> tuple[np.ndarray, ...]:
        return (self._sources,)

    def _image(self, row: int) -> np.ndarray:
        return self._arrays[row]
