"""Decoding with MXNet's pixels and orientation: by OpenCV, or by the kernels wherever they give the same."""

import numpy as np
from PIL import Image

from recordio.images import bands, codec, exif, jpeg, kernels, opencv
from recordio.images.errors import ImageError
from recordio.images.opencv import AS_STORED, COLOUR, GRAY
from recordio.images.pictures import EncodedPictures, Pictures

_FLAG_OF_CHANNELS = {1: GRAY, 3: COLOUR, 4: AS_STORED}


def imdecode(data: bytes, flag: int, upright: bool | None, rgb: bool) -> np.ndarray:
    """MXNet turns only an image whose size it cannot find beforehand: a TIFF, or a JPEG that is not JFIF."""
    if upright is None:
        return _decode(data, flag, rgb, () if data.startswith(b"JFIF\0", 6) else ("JPEG", "TIFF"))
    return _decode(data, flag, rgb, None if upright else ())


def unpack_img(data: bytes, flag: int, upright: bool | None) -> np.ndarray:
    """MXNet calls the `cv2` package here, which unlike the OpenCV built into it also turns PNGs."""
    if flag not in (AS_STORED, GRAY, COLOUR):
        raise ValueError(f"the colour flag is 1 (colour), 0 (gray) or -1 (as stored), not {flag!r}")
    if upright is None:
        return _decode(data, flag, False, ("TIFF",) if flag == AS_STORED else ("JPEG", "PNG", "TIFF"))
    return _decode(data, flag, False, None if upright else ())


def pictures(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, mode: str, upright: bool) -> Pictures:
    """As `Pictures.encoded`, for the record iterators."""
    return _IteratorPictures(data, starts, sizes, codec.MODES[mode], upright)


class _IteratorPictures(EncodedPictures):
    gray_of_colour_by_kernels = False

    def open(self, data: bytes) -> codec.Opened:
        return _open(data, ("JPEG", "TIFF") if self.upright else ())

    def decode(self, opened: codec.Opened) -> np.ndarray | Image.Image:
        flag, format = _FLAG_OF_CHANNELS[self.channels], opened.header.format
        # MXNet's iterators read only these four formats.
        if _same_as_pillow(opened, flag) or (flag != GRAY and format not in ("JPEG", "PNG", "TIFF", "BMP")):
            return super().decode(opened)
        try:
            pixels = opencv.swap_red_and_blue(bands.to_bytes(opened.by_opencv(flag)))
        except ImageError:
            return super().decode(opened)
        return bands.fitted(pixels, pixels.shape[2] in (2, 4), self.channels)


def _decode(data: bytes, flag: int, rgb: bool, formats: tuple[str, ...] | None) -> np.ndarray:
    """Only `formats` are turned upright, as OpenCV does it; with None, all are, as Pillow does."""
    pixels = None
    if driver := kernels.serving(1):
        turn = formats is None or "JPEG" in formats
        pixels = driver.decode(
            np.frombuffer(data, np.uint8), 3 if flag == COLOUR else None, turn, flag == GRAY
        )
    if pixels is None:
        opened = codec.Opened(data) if formats is None else _open(data, formats)
        if not _same_as_pillow(opened, flag):
            pixels = opened.by_opencv(flag)
            return opencv.swap_red_and_blue(pixels) if rgb else pixels
        gray = flag != COLOUR and opened.header.bands == 1
        pixels = codec.to_array(opened.decode("L" if gray else "RGB")).copy()
    return pixels if rgb else opencv.swap_red_and_blue(pixels)


def _same_as_pillow(opened: codec.Opened, flag: int) -> bool:
    """OpenCV's gray of a colour JPEG is its luma plane, which no conversion from RGB reproduces."""
    return opened.header.format == "JPEG" and opened.parsed.components in ((1,) if flag == GRAY else (1, 3))


def _open(data: bytes, formats: tuple[str, ...]) -> codec.Opened:
    """OpenCV reads no XMP, and in a JPEG looks for EXIF in the first APP1 segment alone."""
    opened = codec.Opened(data, upright=False)
    format, file = opened.header.format, opened.parsed
    if format not in formats:
        return opened
    if format == "TIFF":
        opened.turn_by(file.tagged_orientation)
        return opened
    if format == "JPEG":
        skip = len(jpeg.EXIF)
        places = [(at + skip, end) for at, end in file.app1[:1] if data.startswith(jpeg.EXIF, at, end)]
    else:
        places = [(at, end) for name, at, end in file.chunks if name == b"eXIf"]
    if places:
        opened.turn_by(exif.valid(exif.find_orientation(data, *places[0])[0]))
    return opened
