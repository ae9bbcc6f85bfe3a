"""Where each value of a column of bytes lies in its pages, which pyarrow does not tell.

It follows parquet-format's `parquet.thrift` and `Encodings.md`. Other pages raise `thrift.MALFORMED`.
"""

import io
from array import array
from typing import IO, Any

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from recordio import native
from recordio.buffers import BufferPool
from recordio.sources.parquet import thrift
from recordio.storage.files import File

_DECODERS = {1: "snappy_decode", 6: "zstd_decode"}  # By CompressionCodec.
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_PLAIN, _RLE, _OF_DICTIONARY = 0, 3, (2, 8)
# The fields of a PageHeader.
_TYPE, _SIZE, _PACKED_SIZE, _CRC, _DATA, _DICTIONARY, _DATA_V2 = 1, 2, 3, 4, 5, 7, 8
_TAIL_BYTES = 32


class Values:
    """Finds values in `stream`. `crc` covers the last bytes of each, which change with nearly any edit."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.crc = stream, 0

    def of_chunk(self, start: int, end: int, rows: int, top_level: int) -> np.ndarray:
        """Each row's offset and size, or (0, -1) for a null. A value is there if its level is `top_level`."""
        found, done, dictionary = np.tile([0, -1], (rows, 1)), 0, np.empty((0, 2), np.int64)
        while done < rows:
            self._stream.seek(start)
            header = thrift.struct(self._stream)
            body = self._stream.tell()
            if not body < (start := body + header[_SIZE]) <= end:
                raise ValueError("a page lies outside its column")
            if header[_TYPE] == _DICTIONARY_PAGE:
                dictionary = self._plain(header[_DICTIONARY][1], start)
                continue
            present, encoding = self._levels(header, top_level, rows - done, start)
            count = int(present.sum())
            if encoding == _PLAIN:
                values = self._plain(count, start)
            elif encoding in _OF_DICTIONARY:
                indices = self._read(start - self._stream.tell(), start)
                values = dictionary[_hybrid(indices[1:], indices[0], count)] if count else dictionary[:0]
            else:
                raise ValueError("the values are not stored plainly")
            found[done : done + len(present)][present] = values
            done += len(present)
        return found

    def _levels(self, header: dict[int, Any], top: int, most: int, end: int) -> tuple[np.ndarray, int]:
        """Which of a data page's rows have a value, and the encoding of those."""
        if header[_TYPE] == _DATA_PAGE and (not top or header[_DATA][3] == _RLE):
            count, encoding = header[_DATA][1], header[_DATA][2]
            size = int.from_bytes(self._read(4, end), "little") if top else 0
        elif header[_TYPE] == _DATA_PAGE_V2 and header[_DATA_V2][6] == 0:
            count, encoding, size = (header[_DATA_V2][number] for number in (1, 4, 5))
        else:
            raise ValueError("a page is of an unknown kind")
        if not 0 < count <= most:
            raise ValueError("a page has more rows than its row group, or none")
        levels = self._read(size, end)
        return _hybrid(levels, top.bit_length(), count) == top if top else np.ones(count, bool), encoding

    def _plain(self, count: int, end: int) -> np.ndarray:
        stream, found = self._stream, array("q")
        for _ in range(count):
            size, start = int.from_bytes(stream.read(4), "little"), stream.tell()
            if start + size > end:
                raise ValueError("a value runs past its page")
            stream.seek(start + size - (tail := min(size, _TAIL_BYTES)))
            self.crc = crc32(stream.read(tail), self.crc)
            found.extend((start, size))
        return np.asarray(found).reshape(-1, 2)

    def _read(self, size: int, end: int) -> bytes:
        if not 0 <= size <= end - self._stream.tell():
            raise ValueError("a page is too short")
        return self._stream.read(size)


def unpacked(file: File, start: int, end: int, codec: int, size: int) -> memoryview:
    """A column chunk, as it would be stored without compression."""
    decode = getattr(native.imported("imagecodecs"), _DECODERS[codec])
    packed, out = BufferPool().empty((end - start,)).data, BufferPool().empty((size,)).data
    file.read_into(start, packed)
    stream, at, done = pa.BufferReader(packed), 0, 0
    while at < len(packed):
        stream.seek(at)
        header = thrift.struct(stream)
        body, plain = stream.tell(), stream.tell() - at
        stop, page = body + header[_PACKED_SIZE], out[done : done + plain + header[_SIZE]]
        if not body < stop <= len(packed) or (
            _CRC in header and header[_CRC] % 2**32 != crc32(packed[body:stop])
        ):
            raise ValueError("a page is damaged")
        if header[_TYPE] == _DATA_PAGE_V2:  # Its levels are never compressed, and its values may not be.
            plain = plain + header[_DATA_V2][5] if header[_DATA_V2].get(7, True) else stop - at
        page[:plain] = packed[at : at + plain]
        try:
            rest = decode(packed[at + plain : stop], out=page[plain:]) if at + plain < stop else b""
            if plain + len(rest) != body - at + header[_SIZE]:
                raise ValueError("a page is not of its stated size")
        except RuntimeError as error:
            raise ValueError(error) from None
        at, done = stop, done + len(page)
    return out[:done]


def _hybrid(data: bytes, width: int, count: int) -> np.ndarray:
    """`count` numbers of `width` bits, stored as runs of one value and runs of packed bits."""
    if width > 32:
        raise ValueError("numbers are too wide")
    stream, numbers, done = io.BytesIO(data), np.empty(count, np.int64), 0
    while done < count:
        length, packed = divmod(thrift.varint(stream), 2)
        run = numbers[done : done + (8 * length if packed else length)]
        if not len(run):
            raise ValueError("a run is empty")
        if packed:
            bits = np.unpackbits(
                np.frombuffer(stream.read(-(-len(run) // 8) * width), np.uint8), bitorder="little"
            )
            run[:] = bits[: len(run) * width].reshape(len(run), width) @ (1 << np.arange(width))
        else:
            run[:] = int.from_bytes(stream.read((width + 7) // 8), "little")
        done += len(run)
    return numbers
