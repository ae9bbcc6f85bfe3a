"""A PNG's header and chunks."""

import struct
import zlib
from typing import NamedTuple

from recordio import limits
from recordio.images.errors import ImageError, require_within

START, END = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\0\0\0\0IEND\xaeB`\x82"
PALETTE = 3
BANDS = {0: 1, 2: 3, PALETTE: 1, 4: 2, 6: 4}  # By colour type.
TEXT = {b"tEXt", b"zTXt", b"iTXt"}
# What no decoder is shown: metadata, which it would inflate or refuse as too large, and later frames.
DROPPED = TEXT | {b"eXIf", b"iCCP", b"acTL", b"fcTL", b"fdAT"}

_HEADER, _CHUNK = struct.Struct(">16xIIBB3s4x"), struct.Struct(">I4s")
_RAW_EXIF, _XMP = b"Raw profile type exif", b"XML:com.adobe.xmp"
ORIENTING_KEYWORDS = (b"exif\0", _RAW_EXIF + b"\0", _XMP + b"\0")


class Png(NamedTuple):
    width: int
    height: int
    bits: int
    colour: int
    methods: bytes  # Of compression, filtering and interlacing.
    chunks: list[tuple[bytes, int, int]]  # After the header: each name, and where its body starts and ends.


def read(data: bytes) -> Png:
    """The chunks stop before the end marker, or at one that is cut off."""
    at, size, chunks = _HEADER.size, len(data), []
    if size < at or not data.startswith(START):
        raise ImageError("cannot read the image's header: the PNG's is truncated or missing")
    while at + 12 <= size:
        length, name = _CHUNK.unpack_from(data, at)
        at += 12 + length
        if at > size or name == b"IEND":
            break
        chunks.append((name, at - 4 - length, at - 4))
        if len(chunks) > limits.MAX_IMAGE_PIECES:
            require_within(len(chunks), limits.MAX_IMAGE_PIECES, "chunks")
    return tuple.__new__(Png, (*_HEADER.unpack_from(data), chunks))


def without_metadata(data: bytes, png: Png) -> bytes:
    pieces, at = [], 0
    for name, start, end in png.chunks:
        if name in DROPPED:
            pieces.append(data[at : start - 8])
            at = end + 4
    return b"".join([*pieces, data[at:]])


def metadata(data: bytes, png: Png) -> tuple[bytes, bytes]:
    """The EXIF and the XMP, from wherever Pillow would take them. They may follow the pixels."""
    last = {}
    for name, start, end in png.chunks:
        if name == b"eXIf":
            last[b"exif"] = name, data[start:end]
        elif name in TEXT and data.startswith(ORIENTING_KEYWORDS, start, end):
            keyword, _, rest = data[start:end].partition(b"\0")
            last[keyword] = name, rest
    texts = {keyword: _text(*chunk) for keyword, chunk in last.items()}
    if _RAW_EXIF in texts and b"exif" not in texts:  # ImageMagick's: three lines, and then hexadecimal.
        try:
            texts[b"exif"] = bytes.fromhex(b"".join(texts[_RAW_EXIF].split(b"\n")[3:]).decode())
        except ValueError:
            return b"", b""
    return texts.get(b"exif", b""), texts.get(_XMP, b"")


def _text(name: bytes, body: bytes) -> bytes:
    compressed = name == b"zTXt"
    if name == b"iTXt":  # Two flags, a language and a translated keyword come first.
        compressed, body = body[:1] != b"\0", body[2:].split(b"\0", 2)[-1]
    elif compressed:
        body = body[1:]
    try:
        return zlib.decompressobj().decompress(body, limits.MAX_METADATA_BYTES) if compressed else body
    except zlib.error:
        return b""
