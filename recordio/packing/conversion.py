"""What becomes of an image's bytes on the way in: nothing, or decoding, cropping, resizing and encoding."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from recordio import limits
from recordio.images import codec, geometry, headers, kernels, opencv, reference
from recordio.images.codec import ImageError
from recordio.images.pictures import Pictures

# Bytes for each pixel, at the peak: to decode a baseline JPEG, or anything else; and to hold and encode.
_BASELINE_JPEG_BYTES, _DECODING_BYTES, _ENCODING_BYTES = 8, 12, 4

Outcome = bytes | ImageError


class Memory(NamedTuple):
    """The bytes that converting an image takes."""

    held: int  # Until its batch is done.
    scratch: int  # Only while it is decoded.


class Unchanged:
    """The original bytes, once they are seen to be a whole image."""

    decodes = False

    def memory(self, data: bytes) -> Memory | None:
        """None if there is nothing to do. Raises ImageError if the header is unreadable."""
        header = headers.read(data, upright=False)
        return None if header.whole else Memory(2 * len(data), _decoding_bytes(header))

    def __call__(self, images: Sequence[bytes], total: int) -> list[Outcome]:
        return [self._one(data) for data in images]

    def _one(self, data: bytes) -> Outcome:
        try:
            codec.check(data)
        except ImageError as error:
            return error
        return data


@dataclass(frozen=True)
class Reencoded:
    """Upright pixels, resized as Pillow does it, with antialiasing."""

    resize: int = 0  # The shorter side.
    center_crop: bool = False
    encoding: str = ".jpg"
    quality: int = 95  # For a PNG, the zlib level.
    mode: str = "RGB"
    # For an image with more than 8 bits or with further bands. One that is kept becomes a PNG or a TIFF.
    deep: Literal["keep", "refuse", "convert"] = "convert"

    decodes = True
    # The MCUs between restart markers, at which a loader may start to decode. They cost under 1% in size.
    restart_interval = 4

    def memory(self, data: bytes) -> Memory:
        header = headers.read(data, upright=False)
        pixels = min(self._rendered_pixels(header.width, header.height), limits.MAX_PIXELS)
        each = 3 * header.bands * header.dtype.itemsize if self._is_deep(header) else 0
        return Memory(3 * len(data) + max(each, _ENCODING_BYTES) * pixels, _decoding_bytes(header))

    def _rendered_pixels(self, width: int, height: int) -> int:
        width, height = self._resized(*(2 * [min(width, height)] if self.center_crop else (width, height)))
        return width * height

    def __call__(self, images: Sequence[bytes], total: int) -> list[Outcome]:
        deep = [self._is_deep(headers.read(data, upright=False)) for data in images]
        return self._split(images, total, deep, self._as_stored)

    def _is_deep(self, header: headers.Header) -> bool:
        return self.deep != "convert" and (header.deep or header.multiband)

    def _split(
        self, images: Sequence[bytes], total: int, apart: list[bool], convert: Callable[[bytes], Outcome]
    ) -> list[Outcome]:
        """Each image that is `apart` goes to `convert`, and the others go through the kernels together."""
        usual = self._convert([data for data, odd in zip(images, apart, strict=True) if not odd], total)
        return [convert(data) if odd else next(usual) for data, odd in zip(images, apart, strict=True)]

    def _as_stored(self, data: bytes) -> Outcome:
        """With all its bits, and all its bands but alpha."""
        header = headers.read(data, upright=False)
        try:
            values = codec.Opened(data).stored()[:, :, : header.colours]
        except ImageError as error:
            # Pages that cannot be bands may still be wanted for the first.
            return next(self._convert([data], 1)) if header.pages > 1 and not header.deep else error
        if self.deep == "refuse":
            return ImageError(
                f"JPEG cannot hold its {header.colours} x {header.dtype} values a pixel; pass "
                "--encoding png to keep them, or --channels RGB or gray to make them bytes"
            )
        plan = self._plan(np.array([values.shape[1]]), np.array([values.shape[0]]))
        pixels = int(plan.table[geometry.WIDTH, 0]) * int(plan.table[geometry.HEIGHT, 0])
        if pixels > (most := min(limits.MAX_PIXELS, limits.MAX_IMAGE_BYTES // values[0, 0].nbytes)):
            return _too_large(most)
        resized = reference.render(values, plan.table[:, 0].tolist(), plan.filter, plan.fill, alpha=False)
        return codec.encode(resized, "TIFF" if header.multiband else "PNG")

    def _convert(self, images: Sequence[bytes], total: int) -> Iterator[Outcome]:
        """`total` counts the whole job's images, which decides whether the kernels are worth loading."""
        if not images:
            return
        sizes = np.array([len(data) for data in images], np.int64)
        kernels.expect(total, total * int(sizes.mean()))
        joined = np.frombuffer(b"".join(images), np.uint8)
        pictures = Pictures.encoded(joined, np.cumsum(sizes) - sizes, sizes, self.mode)
        plan = self._plan(pictures.widths, pictures.heights)
        too_large = plan.table[geometry.WIDTH] * plan.table[geometry.HEIGHT] > limits.MAX_PIXELS
        plan.table[geometry.RESIZED_WIDTH : geometry.RESIZED_HEIGHT + 1, too_large] = 1
        plan.table[geometry.WIDTH : geometry.HEIGHT + 1, too_large] = 1
        for row, pixels in enumerate(pictures.render(plan, reverse=self.mode == "RGB")):
            if row in pictures.errors:
                yield ImageError(pictures.errors[row])
            elif too_large[row]:
                yield _too_large()
            else:
                yield self._finish(pixels[:, :, [2, 1, 0, 3]] if self.mode == "RGBA" else pixels)

    def _plan(self, widths: np.ndarray, heights: np.ndarray, resize: bool = True) -> geometry.Geometry:
        crop = (np.minimum(widths, heights),) * 2 if self.center_crop else (widths, heights)
        plan = geometry.Geometry.whole(*(self._resized(*crop) if resize else crop))
        plan.table[geometry.CROP_LEFT] = (widths - crop[0]) // 2
        plan.table[geometry.CROP_TOP] = (heights - crop[1]) // 2
        plan.table[geometry.CROP_WIDTH], plan.table[geometry.CROP_HEIGHT] = crop
        return plan

    def _resized(self, widths: Any, heights: Any) -> tuple[Any, Any]:
        """Of one image, or of arrays of them."""
        if not self.resize:
            return widths, heights
        shorter = np.minimum(widths, heights) if isinstance(widths, np.ndarray) else min(widths, heights)
        return widths * self.resize // shorter, heights * self.resize // shorter

    def _finish(self, pixels: np.ndarray) -> Outcome:
        """`pixels` are in OpenCV's order, with blue first."""
        # OpenCV's encoder, for it lets go of the GIL and Pillow's does not. Both are libjpeg-turbo.
        cv2 = opencv.cv2()
        if self.encoding == ".png":
            options = [cv2.IMWRITE_PNG_COMPRESSION, min(self.quality, 9)]
        else:
            options = [
                cv2.IMWRITE_JPEG_QUALITY,
                self.quality,
                cv2.IMWRITE_JPEG_RST_INTERVAL,
                self.restart_interval,
            ]
            if pixels.dtype == np.uint16:  # OpenCV would clip it to white.
                pixels = (pixels >> 8).astype(np.uint8)
        try:
            encoded, data = cv2.imencode(self.encoding, pixels, options)
        except cv2.error:
            encoded = False
        return data.tobytes() if encoded else ImageError(f"{self.encoding} cannot hold {pixels.shape} pixels")


@dataclass(frozen=True)
class AsMXNet(Reencoded):
    """The pixels of MXNet's im2rec, which are OpenCV's."""

    color: int = 1  # As `cv2.imread` takes it.
    interpolation: int = 1

    restart_interval = 0

    def __call__(self, images: Sequence[bytes], total: int) -> list[Outcome]:
        # On gray and YCbCr JPEGs our decoder gives OpenCV's pixels, and is faster.
        same = [self.color == opencv.COLOUR and _is_gray_or_colour_jpeg(data) for data in images]
        return self._split(images, total, [not fast for fast in same], self._by_opencv)

    def _rendered_pixels(self, width: int, height: int) -> int:
        """OpenCV resizes the whole decoded image, so both are held."""
        return super()._rendered_pixels(width, height) + (width * height if self.resize else 0)

    def _plan(self, widths: np.ndarray, heights: np.ndarray, resize: bool = False) -> geometry.Geometry:
        return super()._plan(widths, heights, resize)

    def _by_opencv(self, data: bytes) -> Outcome:
        cv2 = opencv.cv2()
        try:
            codec.check(data)  # OpenCV fills a cut-off image with gray, and says nothing.
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), self.color)
            if pixels is None:
                image = codec.decode(data, "RGB" if self.color else "L", upright=self.color >= 0)
                pixels = np.ascontiguousarray(codec.to_array(image)[..., ::-1])
        except ImageError as error:
            return error
        except cv2.error as error:
            return ImageError(f"cannot decode the image: {error}")
        if self.center_crop:
            side = min(pixels.shape[:2])
            top, left = ((length - side) // 2 for length in pixels.shape[:2])
            pixels = pixels[top : top + side, left : left + side]
        return self._finish(pixels)

    def _finish(self, pixels: np.ndarray) -> Outcome:
        if self.resize:
            height, width = np.array(pixels.shape[:2])
            size = tuple(map(int, self._resized(width, height)))
            if size[0] * size[1] > limits.MAX_PIXELS:
                return _too_large()
            method = self.interpolation
            if method == opencv.RANDOM:  # Chosen by content, so that threads change nothing.
                method = int(pixels[0].sum()) % 5
            pixels = opencv.resize(pixels, size[0], size[1], method)
        return super()._finish(pixels)


Conversion = Unchanged | Reencoded


def _is_gray_or_colour_jpeg(data: bytes) -> bool:
    header, parsed = headers.parse(data, upright=False)
    return header.format == "JPEG" and header.whole and parsed.components < 4


def _decoding_bytes(header: headers.Header) -> int:
    if header.format == "JPEG" and not header.progressive:
        return header.width * header.height * _BASELINE_JPEG_BYTES
    stored = header.bands * header.dtype.itemsize
    return header.width * header.height * max(_DECODING_BYTES, 3 * stored)


def _too_large(most: int = limits.MAX_PIXELS) -> ImageError:
    return ImageError(f"resized, it would be over the limit of {most:,} pixels")
