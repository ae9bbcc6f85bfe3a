"""Decoding and encoding. Pillow defines the bytes and the errors that every other path must reproduce."""

import io
from functools import cache

import numpy as np
from PIL import ExifTags, Image

from recordio import native
from recordio.images import bands, exif, headers, jpeg, opencv, png
from recordio.images.errors import ImageError as ImageError
from recordio.images.errors import as_image_error
from recordio.images.headers import Bytes as Bytes
from recordio.images.headers import is_image as is_image

MODES = {"L": 1, "RGB": 3, "RGBA": 4}  # The channels of each.

MODE_OF_BANDS = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Opened:
    """An image whose header has been read and is within the limits. One thread may decode it, once."""

    __slots__ = ("data", "header", "parsed")

    def __init__(self, data: Bytes, upright: bool = True) -> None:
        self.data = bytes(data)
        self.header, self.parsed = headers.parse(self.data, upright)

    @property
    def size(self) -> tuple[int, int]:
        return self.header.width, self.header.height

    def turn_by(self, orientation: int) -> None:
        """Overrule the file's own orientation."""
        header = self.header
        if (orientation > 4) != (header.orientation > 4):
            header = header._replace(width=header.height, height=header.width)
        self.header = header._replace(orientation=orientation)

    def decode(self, mode: str | None) -> Image.Image:
        """The first frame or page, as bytes in `mode`, or with None in whichever mode Pillow gives."""
        header = self.header
        with as_image_error(f"cannot decode the {header.format} image"):
            try:
                image, turned_by = self._open()
            except SyntaxError:  # Pillow has no mode for it.
                if not (mode and (header.deep or header.multiband)):
                    raise
                pixels = bands.fitted(bands.to_bytes(self.stored()), header.alpha, MODES[mode])
                return to_image(pixels)
            image.load()
            image = convert(image, mode) if mode else image
        if turned_by != header.orientation:
            image = _turned(_turned(image, exif.inverse(turned_by)), header.orientation)
        self._check_size(*image.size)
        return image

    def stored(self) -> np.ndarray:
        """HWC values of the header's `dtype` and `bands`, which may be read-only."""
        header = self.header
        if not (header.deep or header.multiband):
            as_it_is = header.palette or header.dtype == bool
            values = to_array(self.decode(None if as_it_is else MODE_OF_BANDS[header.bands]))[
                :, :, : header.bands
            ]
            return values != 0 if header.dtype == bool else values  # Pillow's True is not NumPy's 1.
        if header.format in ("PNG", "PPM"):
            values = self.by_opencv(opencv.AS_STORED)
            return values[:, :, {1: [0], 2: [0, -1], 3: [2, 1, 0], 4: [2, 1, 0, -1]}[header.bands]]
        with as_image_error(f"cannot decode the {header.format} image"):
            if header.format == "TIFF":
                values = native.imported("recordio.images.tiff").decode(self.parsed)
            else:
                jpeg2k_decode = native.imported("imagecodecs").jpeg2k_decode
                values = np.atleast_3d(jpeg2k_decode(self.data, planar=False, numthreads=1))
        values = exif.turned(values, header.orientation)
        self._check_size(values.shape[1], values.shape[0])
        if (values.shape[2], values.dtype) != (header.bands, header.dtype):
            raise ImageError(f"the image has {values.shape[2]} bands of {values.dtype}, unlike its header")
        return values

    def by_opencv(self, flag: int) -> np.ndarray:
        """The HWC pixels of `cv2.imdecode`, in BGR order, but turned as the header says."""
        header = self.header
        if header.format == "JPEG" and not header.whole:
            self.decode(None)  # OpenCV may fill a cut-off image with gray, and say nothing.
        pixels = opencv.decode(self._without_metadata(), flag)
        # OpenCV turns a TIFF by its orientation tag, whatever its flags say.
        turned_by = self.parsed.tagged_orientation if header.format == "TIFF" else 1
        if turned_by != header.orientation:
            pixels = exif.turned(exif.turned(pixels, exif.inverse(turned_by)), header.orientation).copy()
        self._check_size(pixels.shape[1], pixels.shape[0])
        return pixels

    def _without_metadata(self) -> bytes:
        if self.header.format == "JPEG":
            return jpeg.without_metadata(self.data, self.parsed)
        return png.without_metadata(self.data, self.parsed) if self.header.format == "PNG" else self.data

    def _open(self) -> tuple[Image.Image, int]:
        """The image, and the orientation by which Pillow will turn it unasked."""
        header = self.header
        if isinstance(self.parsed, Image.Image):
            return self.parsed, 1
        page = self.parsed.pages[0].index if header.format == "TIFF" else 0
        pixels = header.width * header.height
        image = headers.open_with_pillow(self._without_metadata(), header.format, pixels, page)
        if sorted(image.size) != sorted(self.size):  # The limits were applied to the header's size only.
            self._check_size(*image.size)
        if header.format != "TIFF":
            return image, 1
        # Pillow would apply its own pixel limit as it allocated, and read every directory of metadata.
        image.im = Image.new(image.mode, (self.parsed.width, self.parsed.height)).im
        tags = image.getexif()
        for directory in ExifTags.IFD:
            tags.pop(directory, None)
        return image, exif.valid(tags.get(ExifTags.Base.Orientation))

    def _check_size(self, width: int, height: int) -> None:
        if (width, height) != self.size:
            raise ImageError(f"the image's size is {width, height}, where its header says {self.size}")


def describe(data: Bytes) -> tuple[str, int, int]:
    """The format, and the width and height when upright, from the header."""
    return headers.read(data)[:3]


def check(data: Bytes) -> None:
    """Raise `ImageError` unless this is an image with its header and its end. Doubtful ones are decoded."""
    opened = Opened(data, upright=False)
    if opened.header.pages > 1 and not opened.header.deep:
        opened.decode(None)  # Pages that cannot be bands may still be wanted for the first.
    elif not opened.header.whole:
        opened.stored()


def decode(data: Bytes, mode: str | None = "RGB", upright: bool = True) -> Image.Image:
    return Opened(data, upright).decode(mode)


def decode_stored(data: Bytes, upright: bool = True) -> np.ndarray:
    """The values in the file, as a new HWC array: all their bits and bands, or a palette's indices."""
    return np.require(Opened(data, upright).stored(), requirements=["C", "W"])


def encode(pixels: np.ndarray | Image.Image, format: str = "JPEG", quality: int = 95) -> bytes:
    """Pixels that are more than gray, RGB or RGBA bytes are stored exactly, or refused."""
    format = "JPEG" if format.upper() == "JPG" else format.upper()
    if isinstance(pixels, np.ndarray) or pixels.mode.startswith(("I", "F")):
        values = to_array(pixels)
        ordinary = (1, 3, 4) if values.dtype == np.uint8 else (1,) if values.dtype == bool else ()
        if values.shape[2] not in ordinary:
            return _encode_deep(values, format)
        pixels = to_image(values)
    if format == "JPEG" and pixels.mode != "L":
        pixels = convert(pixels, "RGB")
    _import_encoder(format)
    out = io.BytesIO()
    pixels.save(out, format, **({"quality": quality} if format in ("JPEG", "WEBP", "AVIF") else {}))
    return out.getvalue()


def _encode_deep(values: np.ndarray, format: str) -> bytes:
    count = values.shape[2]
    if format not in ("PNG", "TIFF") or values.dtype == bool:
        raise ValueError(
            f"{format} cannot hold {count} band{'s' * (count > 1)} of {values.dtype}; leave the format out "
            "to keep numbers exactly, or convert them to 8-bit gray or RGB"
        )
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    # In a PNG, a second or fourth band would be alpha, which loaders drop.
    if format == "PNG" and values.dtype == np.uint16 and count in (1, 3):
        return bytes(native.imported("imagecodecs").png_encode(values if count > 1 else values[:, :, 0]))
    return native.imported("recordio.images.tiff").encode(values)


def convert(image: Image.Image, mode: str) -> Image.Image:
    """Pillow's `convert`, except that 16 bits and floats are scaled where it would clip them."""
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(bands.to_bytes(np.asarray(image)))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # The same colours, without a warning about the lost alpha.
    return image if image.mode == mode else image.convert(mode)


def to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] == 1 else pixels)


def to_array(image: np.ndarray | Image.Image) -> np.ndarray:
    """HWC pixels, which may be read-only."""
    pixels = np.asarray(image)
    return pixels[..., None] if pixels.ndim == 2 else pixels


@cache
def _import_encoder(format: str) -> None:
    native.uninterrupted(Image.preinit if format in ("JPEG", "PNG") else Image.init)


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_UPRIGHT[orientation]) if orientation > 1 else image
