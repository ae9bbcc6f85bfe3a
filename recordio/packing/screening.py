"""Telling a whole image from a cut-off one, or from something else, without decoding it where possible."""

from typing import NamedTuple

from recordio.images import codec, png
from recordio.limits import MAX_PIXELS

_PROGRESSIVE = 0xC2
_FRAME_MARKERS = (0xC0, 0xC1, _PROGRESSIVE)
_START_OF_SCAN, _END_OF_IMAGE = 0xDA, b"\xff\xd9"


class JpegFrame(NamedTuple):
    width: int
    height: int
    channels: int
    progressive: bool


def screen(data: bytes) -> None:
    """Raise ImageError unless this is an image with its header and its end. Doubtful ones are decoded."""
    if not looks_whole(data):
        codec.decode(data, None, upright=False)


def looks_whole(data: bytes) -> bool:
    return bool(whole_jpeg(data) or _whole_png_size(data))


def stored_size(data: bytes) -> tuple[int, int]:
    """The width and height that an image's header gives. Raises ImageError."""
    return _whole_png_size(data) or codec.Opened(data, upright=False).size


def whole_jpeg(data: bytes) -> JpegFrame | None:
    """The frame of an ordinary JPEG that runs to its end marker."""
    if not data.startswith(b"\xff\xd8"):
        return None
    at, frame = 2, None
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker = data[at + 1]
        if marker == _START_OF_SCAN:
            # Searched from here, since a thumbnail in the header has an end marker of its own.
            return frame if data.rfind(_END_OF_IMAGE, at) > 0 else None
        if marker in _FRAME_MARKERS:
            height, width = data[at + 5] << 8 | data[at + 6], data[at + 7] << 8 | data[at + 8]
            if data[at + 4] != 8 or not 0 < width * height <= MAX_PIXELS or data[at + 9] not in (1, 3, 4):
                return None
            frame = JpegFrame(width, height, data[at + 9], marker == _PROGRESSIVE)
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return None


def _whole_png_size(data: bytes) -> tuple[int, int] | None:
    width, height = int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
    whole = data.startswith(png.START) and data.endswith(png.END) and 0 < width * height <= MAX_PIXELS
    return (width, height) if whole else None
