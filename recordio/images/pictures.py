"""A run of images, encoded or not, to be rendered through a `Geometry`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from recordio.images import codec, kernels, plain_png, reference
from recordio.images.geometry import HEIGHT, WIDTH, Geometry

# Images that Pillow decodes are handed to the compiled resize in groups of about this many pixels.
_PIXELS_A_CALL = 1 << 20


class Pictures(ABC):
    """Images of one channel count, with upright sizes. A row in `errors` is undecodable and renders as 0."""

    widths: np.ndarray
    heights: np.ndarray

    def __init__(self, count: int, channels: int, dtype: DTypeLike = np.uint8, alpha: bool = True) -> None:
        self.channels, self.dtype, self.alpha = channels, np.dtype(dtype), alpha
        self.errors: dict[int, str] = {}
        self.left_to_pillow: list[int] = []  # The rows that Pillow decoded or rendered in the last render.
        self._driver: Any = kernels.serving(count) if channels in (1, 3) and self.dtype == np.uint8 else None

    @staticmethod
    def encoded(
        data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, mode: str = "RGB", upright: bool = True
    ) -> "Pictures":
        """Byte ranges of one uint8 buffer, to become 8-bit pixels. Only their headers are read."""
        return EncodedPictures(data, starts, sizes, codec.MODES[mode], upright)

    @staticmethod
    def decoded(images: Sequence[np.ndarray | Image.Image], *, alpha: bool = True) -> "Pictures":
        """HWC arrays or Pillow images. `alpha` says whether the last of two or four bands of bytes is."""
        return _Decoded([codec.to_array(image) for image in images], alpha)

    def __len__(self) -> int:
        return len(self.widths)

    @abstractmethod
    def take(self, rows: np.ndarray) -> "Pictures": ...

    def render(self, geometry: Geometry, reverse: bool = False) -> list[np.ndarray]:
        """A new HWC array for each image. With `reverse`, RGB becomes BGR."""
        sizes = zip(geometry.table[HEIGHT].tolist(), geometry.table[WIDTH].tolist(), strict=True)
        outs = [np.empty((*size, self.channels), self._dtype(row)) for row, size in enumerate(sizes)]
        self.render_each([out[:, :, ::-1] for out in outs] if reverse else outs, geometry)
        return outs

    def render_each(self, outs: Sequence[np.ndarray], geometry: Geometry) -> None:
        """Fill an HWC array of any strides for each image. Each must have its window's size and dtype."""
        targets = self._driver.image_targets(outs) if self._driver and outs else None
        for row, pixels in self._render(geometry, targets, 1, None, None):
            outs[row][...] = 0 if pixels is None else pixels

    def render_into(
        self,
        out: np.ndarray,
        geometry: Geometry,
        mean: np.ndarray | None = None,
        std: np.ndarray | None = None,
    ) -> None:
        """Fill an NCHW array of any strides. Floats are `(pixel - mean) / std`, on the scale of 0 to 255."""
        count, channels, height, width = out.shape
        heights, widths = geometry.table[HEIGHT].tolist(), geometry.table[WIDTH].tolist()
        if (count, channels, heights, widths) != (
            len(self),
            self.channels,
            [height] * count,
            [width] * count,
        ):
            raise ValueError(
                f"an array of shape {out.shape} cannot hold {len(self)} images of {self.channels} channels "
                f"and sizes {sorted(set(zip(heights, widths, strict=True)))}"
            )
        known = out.dtype == np.float32 or (out.dtype == np.uint8 and mean is None and std is None)
        targets = self._driver.batch_targets(out) if self._driver and known and out.flags.writeable else None
        for row, pixels in self._render(geometry, targets, out.itemsize, mean, std):
            if pixels is None:
                out[row] = 0
            else:
                reference.store(out[row], pixels, mean, std)

    def _render(
        self, geometry: Geometry, targets: np.ndarray | None, itemsize: int, mean: Any, std: Any
    ) -> Iterator[tuple[int, np.ndarray | None]]:
        """Have the kernels write what they can to `targets`, and yield the pixels of every other row."""
        driver, table = self._driver if targets is not None else None, geometry.table
        style = driver and driver.style(self.channels, itemsize, geometry.filter, geometry.fill, mean, std)
        undecoded: Sequence[int] = range(len(self))
        if driver and (known := self._kernel_sources()):
            done = driver.render(known[0], table, targets, style, *known[1:])
            undecoded = [row for row, rendered in enumerate(done) if not rendered] if 0 in done else []
        left = []
        for images in map(self._images, self._groups(undecoded)):
            done = bytes(len(self))
            if driver:
                arrays = {row: codec.to_array(image) for row, image in images.items() if image is not None}
                arrays = {row: pixels for row, pixels in arrays.items() if pixels.dtype == np.uint8}
                done = driver.render(driver.pixel_sources(arrays, len(self)), table, targets, style)
            for row, image in images.items():
                if not done[row] or isinstance(image, Image.Image):
                    left.append(row)
                if not done[row]:
                    plan = table[:, row].tolist(), geometry.filter, geometry.fill, self.alpha
                    yield row, None if image is None else reference.render(image, *plan)
        self.left_to_pillow = sorted(left)

    def _groups(self, rows: Sequence[int]) -> Iterator[list[int]]:
        group, pixels = [], 0
        for row in rows:
            group.append(row)
            pixels += self.widths.item(row) * self.heights.item(row)
            if pixels > _PIXELS_A_CALL or row == rows[-1]:
                yield group
                group, pixels = [], 0

    def _images(self, rows: list[int]) -> dict[int, np.ndarray | Image.Image | None]:
        return {row: self._image(row) for row in rows}

    def _kernel_sources(self) -> tuple[np.ndarray, ...]:
        """The kernels' table of sources, if no image must be decoded first, and any buffer it refers to."""
        return ()

    def _dtype(self, row: int) -> Any:
        return self.dtype

    @abstractmethod
    def _image(self, row: int) -> np.ndarray | Image.Image | None: ...


class _Decoded(Pictures):
    def __init__(self, images: list[np.ndarray], alpha: bool) -> None:
        channels = {image.shape[2] for image in images} or {3}
        if len(channels) > 1:
            raise ValueError(f"the images differ in their channels: {sorted(channels)}")
        super().__init__(len(images), channels.pop(), images[0].dtype if images else np.uint8, alpha)
        self.widths = np.array([image.shape[1] for image in images], np.int64)
        self.heights = np.array([image.shape[0] for image in images], np.int64)
        self._arrays = images

    def take(self, rows: np.ndarray) -> Pictures:
        return _Decoded([self._arrays[row] for row in rows], self.alpha)

    def _dtype(self, row: int) -> Any:
        return self._arrays[row].dtype

    def _image(self, row: int) -> np.ndarray:
        return self._arrays[row]


class EncodedPictures(Pictures):
    """A subclass may `open` and `decode` in its own way those that the kernels do not take."""

    gray_of_colour_by_kernels = True

    def __init__(
        self,
        data: np.ndarray,
        starts: np.ndarray,
        sizes: np.ndarray,
        channels: int,
        upright: bool,
        dtype: DTypeLike = np.uint8,
        alpha: bool = True,
    ) -> None:
        super().__init__(len(starts), channels, dtype, alpha)
        data, starts, sizes = np.ascontiguousarray(data), np.asarray(starts), np.asarray(sizes)
        self._data, self._starts, self._sizes, self.upright = data, starts, sizes, upright
        self._opened: dict[int, codec.Opened] = {}
        self._pngs: dict[int, plain_png.PlainPng] = {}
        if self._driver:
            self._sources, self.widths, self.heights, unknown = self._driver.probe(
                data, starts, sizes, upright, channels == 1 and not self.gray_of_colour_by_kernels
            )
        else:
            (self.widths, self.heights), unknown = np.empty((2, len(starts)), np.int64), range(len(starts))
        for row in unknown:
            if self._driver and (plain := plain_png.read(self._bytes(row), self.channels)):
                self._pngs[row], self.widths[row], self.heights[row] = plain, plain.width, plain.height
                continue
            try:
                opened = self._opened[row] = self.open(self._bytes(row))
                self.widths[row], self.heights[row] = opened.size
            except codec.ImageError as error:
                self.widths[row] = self.heights[row] = 1
                self.errors[row] = str(error)

    def open(self, data: bytes) -> codec.Opened:
        return codec.Opened(data, self.upright)

    def decode(self, opened: codec.Opened) -> np.ndarray | Image.Image:
        return opened.decode(codec.MODE_OF_BANDS[self.channels])

    def take(self, rows: np.ndarray) -> Pictures:
        taken = copy(self)
        taken.widths, taken.heights = self.widths[rows], self.heights[rows]
        taken._starts, taken._sizes = self._starts[rows], self._sizes[rows]
        if self._driver:
            taken._sources = self._sources[:, rows]
        by_row = self.errors or self._opened or self._pngs
        moves = list(enumerate(np.arange(len(self))[rows].tolist())) if by_row else []
        taken._pngs = {at: self._pngs[row] for at, row in moves if row in self._pngs}
        taken.errors = {at: self.errors[row] for at, row in moves if row in self.errors}
        # An open image can be decoded once, by one thread, so it is handed over.
        taken._opened = {at: opened for at, row in moves if (opened := self._opened.pop(row, None))}
        return taken

    def _kernel_sources(self) -> tuple[np.ndarray, ...]:
        return self._sources, self._data

    def _bytes(self, row: int) -> bytes:
        start = self._starts.item(row)
        return self._data.data[start : start + self._sizes.item(row)].tobytes()

    def _images(self, rows: list[int]) -> dict[int, np.ndarray | Image.Image | None]:
        plain = {row: self._pngs[row] for row in rows if row in self._pngs}
        decoded = plain_png.decode(plain, self.channels) if plain else {}
        return {row: decoded[row] if row in decoded else self._image(row) for row in rows}

    def _image(self, row: int) -> np.ndarray | Image.Image | None:
        if row not in self.errors:
            try:
                opened = self._opened.pop(row, None)
                return self.decode(opened or self.open(self._bytes(row)))
            except codec.ImageError as error:
                self.errors[row] = str(error)
        return None


def decode_one(data: codec.Bytes, mode: str = "RGB", upright: bool = True) -> np.ndarray:
    """The whole image as a new HWC array, with less overhead than `Pictures` has. Raises `ImageError`."""
    driver = kernels.serving(1) if mode != "RGBA" else None
    pixels = driver.decode(np.frombuffer(data, np.uint8), codec.MODES[mode], upright) if driver else None
    return codec.to_array(codec.decode(data, mode, upright)).copy() if pixels is None else pixels
