"""What an image is, and whether it is within the limits, without decoding it."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile

from recordio import limits, native, workers
from recordio.images import exif, jpeg, jpeg2000, png
from recordio.images.errors import ImageError, as_image_error, require_within

Bytes = bytes | bytearray | memoryview | np.ndarray

# Only these are ever tried: others that Pillow knows, such as EPS, run outside programs.
_SIGNATURES = re.compile(
    rb"""(?P<JPEG>\xff\xd8\xff)
    | (?P<PNG>\x89PNG\r\n\x1a\n)
    | (?P<WEBP>RIFF....WEBP)
    | (?P<GIF>GIF8[79]a)
    | (?P<BMP>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0)
    | (?P<TIFF>II[*+]\0|MM\0[*+])
    | (?P<AVIF>....ftyp(?:avi[fs]|mif1|msf1))
    | (?P<JPEG2000>\0\0\0\x0cjP\x20\x20\r\n\x87\n|\xff\x4f\xff\x51)
    | (?P<PPM>P[1-6]\s+[\#0-9])""",
    re.VERBOSE | re.DOTALL,
)
_PLUGIN_NAMES = {"WEBP": "WebP", "JPEG2000": "Jpeg2K"}
_PPM_LARGEST_VALUE = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*+)++(\d++)){3}")
_BOOL, _UINT8, _UINT16 = np.dtype(bool), np.dtype(np.uint8), np.dtype(np.uint16)

_changing_pillows_limit = workers.Lock()


class Header(NamedTuple):
    """`bands` and `dtype` are those of `codec.decode_stored`, which makes RGB of CMYK bytes."""

    format: str
    width: int  # When turned by `orientation`.
    height: int
    orientation: int  # EXIF's, from 1 to 8.
    bands: int
    dtype: np.dtype = _UINT8
    alpha: bool = False  # Whether the last band is alpha.
    palette: bool = False
    pages: int = 1  # Of a TIFF, not counting previews.
    whole: bool = False  # A JPEG or PNG with its end marker. Only decoding tells for the rest.
    progressive: bool = False  # Such a JPEG takes memory for all its coefficients.

    @property
    def colours(self) -> int:
        return self.bands - self.alpha

    @property
    def deep(self) -> bool:
        return self.dtype not in (_UINT8, _BOOL)

    @property
    def multiband(self) -> bool:
        """Whether gray or RGB, with or without alpha, cannot hold it."""
        return self.pages > 1 or self.colours not in (1, 3)


def is_image(head: Bytes) -> bool:
    """Whether these bytes, of which the first 32 are enough, begin as an image does."""
    return _SIGNATURES.match(bytes(head[:32])) is not None


def read(data: Bytes, upright: bool = True) -> Header:
    return parse(bytes(data), upright)[0]


def parse(data: bytes, upright: bool) -> tuple[Header, Any]:
    """The header, and what our parser of the format found or, if we have none, Pillow's open image."""
    if not (signature := _SIGNATURES.match(data)):
        raise ImageError(f"not an image in a supported format: it begins with {data[:12]!r}")
    format = str(signature.lastgroup)
    if format in ("JPEG", "PNG"):
        header, parsed = _jpeg(data, upright) if format == "JPEG" else _png(data, upright)
    else:
        with as_image_error("cannot read the image's header"):
            header, parsed = {"TIFF": _tiff, "JPEG2000": _jpeg2000}.get(format, _other)(data, format, upright)
    width, height = header.width, header.height
    if min(width, height, header.bands) < 1:
        raise ImageError(f"the image is empty: {width} x {height} x {header.bands}")
    if width * height > limits.MAX_PIXELS:
        raise ImageError(f"the image is {width} x {height}, over the limit of {limits.MAX_PIXELS:,} pixels")
    require_within(header.bands, limits.MAX_BANDS, "bands")
    require_within(width * height * header.bands * header.dtype.itemsize, limits.MAX_IMAGE_BYTES, "bytes")
    return header._replace(width=height, height=width) if header.orientation > 4 else header, parsed


def open_with_pillow(data: bytes, format: str, pixels: int = 0, page: int = 0) -> ImageFile.ImageFile:
    """Free of Pillow's own limit, as ours applies. `pixels` is the image's area, if that is known.

    `Image.open` checks that limit, and since version 13.1 so do some plugins as they read a header.
    """
    with _allowing(pixels):
        image = _plugin(format)(io.BytesIO(data))
        image.seek(page)
    return image


@contextmanager
def _allowing(pixels: int) -> Iterator[None]:
    """Pillow has one limit for the whole program, so it is raised only if need be, and no further."""
    with _changing_pillows_limit:
        if (limit := Image.MAX_IMAGE_PIXELS) is not None and pixels > limit:
            try:
                Image.MAX_IMAGE_PIXELS = pixels
                yield
            finally:
                Image.MAX_IMAGE_PIXELS = limit
            return
    yield


@cache
def _plugin(format: str) -> type[ImageFile.ImageFile]:
    name = _PLUGIN_NAMES.get(format, format.title())
    return getattr(native.imported(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")


def _jpeg(data: bytes, upright: bool) -> tuple[Header, Any]:
    file = jpeg.read(data)
    orientation = exif.orientation(*jpeg.metadata(data, file)) if upright and file.app1 else 1
    size, bands = (file.width, file.height), min(file.components, 3)
    return Header("JPEG", *size, orientation, bands, whole=file.whole, progressive=file.progressive), file


def _png(data: bytes, upright: bool) -> tuple[Header, Any]:
    file = png.read(data)
    orientation = exif.orientation(*png.metadata(data, file)) if upright else 1
    bands, palette = png.BANDS.get(file.colour, 0), file.colour == png.PALETTE
    dtype = _UINT16 if file.bits == 16 else _BOOL if file.bits == 1 and not palette else _UINT8
    size, whole = (file.width, file.height), data.endswith(png.END)
    return Header("PNG", *size, orientation, bands, dtype, bands in (2, 4), palette, whole=whole), file


def _tiff(data: bytes, format: str, upright: bool) -> tuple[Header, Any]:
    file = native.imported("recordio.images.tiff").read(data)
    size, orientation = (file.width, file.height), file.orientation if upright else 1
    header = Header(
        format, *size, orientation, file.bands, file.dtype, file.alpha, file.palette, len(file.pages)
    )
    return header, file


def _jpeg2000(data: bytes, format: str, upright: bool) -> tuple[Header, Any]:
    file = jpeg2000.read(data)
    # A last band of bytes is alpha to Pillow. A deep one is data, unless the file defines its channels.
    alpha = file.bands in (2, 4) and (file.dtype == _UINT8 or b"cdef" in file.boxes)
    palette = file.bands == 1 and b"pclr" in file.boxes
    return Header(format, file.width, file.height, 1, file.bands, file.dtype, alpha, palette), file


def _other(data: bytes, format: str, upright: bool) -> tuple[Header, Any]:
    try:
        image = open_with_pillow(data, format)
    except Image.DecompressionBombError:
        image = open_with_pillow(data, format, limits.MAX_PIXELS)
    orientation = exif.orientation(image.info.get("exif", b""), image.info.get("xmp", b"")) if upright else 1
    largest = _PPM_LARGEST_VALUE.match(data)
    dtype = _UINT16 if largest and int(largest[1]) > 255 else _BOOL if image.mode == "1" else _UINT8
    bands = image.getbands()
    return Header(format, *image.size, orientation, len(bands), dtype, "A" in bands, image.mode == "P"), image
