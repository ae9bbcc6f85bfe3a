"""Images of one size that lie in one array, a channel at a time, to be changed in place."""

import numpy as np

from recordio.buffers import BufferPool
from recordio.images.pictures import Pictures

_MARGIN = 64  # Bytes after each channel, so that a kernel may read and write whole vectors.


def empty_planes(count: int, channels: int, height: int, width: int) -> np.ndarray:
    """NCHW bytes, in which each channel is contiguous and has a margin."""
    size = height * width
    memory = BufferPool().empty((count, channels, size + -size % _MARGIN + _MARGIN))
    return np.ndarray((count, channels, height, width), np.uint8, memory, 0, (*memory.strides[:2], width, 1))


def has_margins(images: np.ndarray) -> bool:
    """Whether these are laid out as `empty_planes` lays them."""
    _, _, height, width = images.shape
    return images.strides[2:] == (width, 1) and images.strides[1] >= height * width + _MARGIN


class StackedPictures(Pictures):
    """The images of an NCHW array of bytes. Rendering them takes no Python for each."""

    def __init__(self, planes: np.ndarray) -> None:
        count, channels, height, width = planes.shape
        super().__init__(count, channels)
        self.planes, self.widths, self.heights = planes, np.full(count, width), np.full(count, height)

    def take(self, rows: np.ndarray) -> Pictures:
        return Pictures.decoded(list(map(self._image, rows)))

    def _kernel_sources(self) -> tuple[np.ndarray, ...]:
        # The images differ only in their addresses, which are evenly spaced.
        ends = self._driver.pixel_sources({0: self._image(0), 1: self._image(1 % len(self))}, 2)
        return (ends[:, :1] + (ends[:, 1:] - ends[:, :1]) * np.arange(len(self)),)

    def _image(self, row: int) -> np.ndarray:
        return self.planes[row].transpose(1, 2, 0)
