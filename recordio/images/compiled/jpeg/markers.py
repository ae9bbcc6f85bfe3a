"""The tables of a header. It is accepted only if both Pillow and libjpeg take it, and read it as we do."""

import numpy as np

from recordio import limits
from recordio.images import exif, jpeg
from recordio.images.compiled.jpeg.codebook import count_codes
from recordio.images.compiled.memory import address, big_u16, record, starts_with, u8
from recordio.images.jpeg import (
    APP0,
    APP1,
    APP2,
    APP13,
    APP14,
    APP15,
    COM,
    DHT,
    DQT,
    DRI,
    SOF0,
    SOF1,
    SOF2,
    SOI,
    SOS,
)
from recordio.jit import Record, kernel

segment_at, frame_at = kernel(jpeg.segment_at), kernel(jpeg.frame_at)
find_orientation, _ = kernel(exif.find_orientation), kernel(exif.number)

UNSURE = -1

_MAX_SEGMENTS = 1000
_MAX_SIDE = 65500  # libjpeg's limits.
MAX_MCU_BLOCKS = 10

# A component's blocks in an MCU, and the addresses in the file of its three tables.
CODING = record("name", "across", "down", "quantisers", "dc_codes", "ac_codes")
HEADER = record(
    *("width", "height", "components", "progressive", "restart_interval"),
    *(
        "scan_header",
        "scan",
        "end",
    ),  # The addresses of the first scan's segment and data, and the file's end.
    *("first_app1", "exif", "exif_end", "xmp", "xmp_end"),  # Addresses too.
    codings=(CODING, 3),
    tables=(np.int64, 12),  # Four each of quantisers, DC codes and AC codes.
)

_is_jfif, _is_exif, _is_adobe = starts_with(b"JFIF"), starts_with(jpeg.EXIF), starts_with(b"Adobe")
_is_xmp, _is_icc = starts_with(jpeg.XMP), starts_with(b"ICC_PROFILE\0")
_is_resource, _is_xmp_orientation = starts_with(b"8BIM"), starts_with(exif.XMP_ORIENTATION)


@kernel
def read_header(header: Record, file: np.ndarray) -> bool:
    """Each segment is checked to lie in the file, and each read in its segment."""
    start = address(file)
    if len(file) < 2 or big_u16(start) != 0xFF00 | SOI:
        return False
    header.tables[:] = 0
    header.restart_interval = header.first_app1 = header.exif = header.xmp = header.xmp_end = frame = 0
    jfif, transform, at = False, 1, 2
    for _ in range(_MAX_SEGMENTS):
        marker, first, at = segment_at(file, at)
        body, size, end = start + first, at - first, start + at
        if size < 0 or at > len(file):
            return False
        if marker == APP1 and not header.first_app1:
            header.first_app1 = body
        if marker == SOS:
            header.scan_header, header.scan, header.end = body - 2, end, start + len(file)
            if frame == 0:
                return False
            bits, header.width, header.height, header.components = frame_at(file, frame - start)
            if bits != 8 or not _read_components(header, frame):
                return False
            if not (header.progressive or _read_only_scan(header, body, size)):
                return False
            return header.components == 1 or jfif or (transform == 1 and u8(frame + 6) != 0x52)  # Not RGB.
        if marker in (SOF0, SOF1, SOF2):
            if frame or size < 6 or size != 6 + 3 * u8(body + 5):
                return False
            frame, header.progressive = body, marker == SOF2
        elif marker in (DQT, DHT):
            if not read_tables(header, marker == DHT, body, end):
                return False
        elif marker == DRI and size == 2:
            header.restart_interval = big_u16(body)
        elif marker == APP0 and size >= 4 and _is_jfif(body):
            if size < 14 or u8(body + 4) != 0:
                return False
            jfif = True
        elif marker == APP1 and size >= 6 and _is_exif(body):
            if header.exif:
                return False
            header.exif, header.exif_end = body + 6, end
        elif marker == APP1 and size >= 29 and _is_xmp(body):
            header.xmp, header.xmp_end = body, end
        elif marker == APP14 and size >= 5 and _is_adobe(body):
            if size < 12:
                return False
            transform = u8(body + 11)
        elif not (APP0 <= marker <= APP15 or marker == COM) or _trips_pillow(marker, body, size):
            return False
    return False


@kernel
def read_orientation(header: Record, file: np.ndarray) -> int:
    """1 to 8, or UNSURE where Pillow or OpenCV could read another."""
    found, plain = exif.ABSENT, True
    if header.exif:
        found, plain = find_orientation(file, header.exif - address(file), header.exif_end - address(file))
    if not plain or (found == exif.ABSENT and _xmp_may_turn(header.xmp, header.xmp_end)):
        return UNSURE
    if 2 <= found <= 8:
        return found if header.exif == header.first_app1 + 6 else UNSURE
    return 1


@kernel
def _xmp_may_turn(start: int, end: int) -> bool:
    """Whether the XMP packet in [start, end) names an orientation other than 1."""
    for at in range(start, end - 17):
        if _is_xmp_orientation(at):
            digit = at + (18 if u8(at + 16) == 0x3D else 17)  # After `="`, or after `>`.
            if digit < end and 0x32 <= u8(digit) <= 0x38:
                return True
    return False


@kernel
def _trips_pillow(marker: int, body: int, size: int) -> bool:
    """Pillow refuses a colour profile or a Photoshop resource that is cut off in just these places."""
    if marker == APP2:
        return 12 <= size < 14 and _is_icc(body)
    return marker == APP13 and size >= 6 and _is_resource(body + size - 6)


@kernel
def read_tables(header: Record, huffman: bool, at: int, end: int) -> bool:
    while at < end:
        kind, number = u8(at) >> 4, u8(at) & 15
        size = 17 if huffman else 65 + 64 * kind
        if kind > 1 or number > 3 or at + size > end:
            return False
        if huffman:
            size += count_codes(at)
        if size > 17 + 256:
            return False
        header.tables[4 + 4 * kind + number if huffman else number] = at
        at += size
    return at == end


@kernel
def _read_components(header: Record, frame: int) -> bool:
    width, height, components = header.width, header.height, header.components
    if components not in (1, 3):
        return False
    if min(width, height) == 0 or max(width, height) > _MAX_SIDE or width * height > limits.MAX_PIXELS:
        return False
    blocks, previous = 0, -1
    for index in range(components):
        coding, luma, spec = header.codings[index], header.codings[0], frame + 6 + 3 * index
        name, across, down, quantisers = u8(spec), u8(spec + 1) >> 4, u8(spec + 1) & 15, u8(spec + 2)
        if name <= previous or quantisers > 3 or not (1 <= across <= 2 and 1 <= down <= 2):
            return False
        coding.across, coding.down = (across, down) if components == 3 else (1, 1)
        coding.name, coding.quantisers = name, header.tables[quantisers]
        if coding.quantisers == 0:
            return False
        # Luma has the full resolution. libjpeg does not interpolate chroma that is under three samples wide.
        if (
            coding.across > luma.across
            or coding.down > luma.down
            or (coding.across < luma.across and width < 5)
        ):
            return False
        blocks, previous = blocks + across * down, name
    return blocks <= MAX_MCU_BLOCKS


@kernel
def read_selectors(header: Record, coding: Record, selectors: int) -> bool:
    """Find a component's Huffman tables from its byte in a scan's header. One that is undefined is 0."""
    dc, ac = selectors >> 4, selectors & 15
    if dc > 3 or ac > 3:
        return False
    coding.dc_codes, coding.ac_codes = header.tables[4 + dc], header.tables[8 + ac]
    return True


@kernel
def _read_only_scan(header: Record, scan: int, size: int) -> bool:
    """The header of a sequential scan, which must hold every component."""
    if size != 4 + 2 * header.components or u8(scan) != header.components:
        return False
    for index in range(header.components):
        coding, spec = header.codings[index], scan + 1 + 2 * index
        if u8(spec) != coding.name or not read_selectors(header, coding, u8(spec + 1)):
            return False
        if coding.dc_codes == 0 or coding.ac_codes == 0:
            return False
    return True
