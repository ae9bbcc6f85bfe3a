"""NumPy's `.npy` format, read a few rows at a time, with every size checked before it is used."""

import io
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from recordio.limits import MAX_NPY_HEADER_BYTES, MAX_RECORD_BYTES

TILE_BYTES = 1 << 25
_COLUMNS_IN_CACHE = 64


class StoredArray:
    """An array in a file of `size` bytes, whose header has been read. Faults raise ValueError."""

    def __init__(self, file: IO[bytes], size: int, name: str) -> None:
        self._file, self.name = file, name
        self.shape, self.fortran, self.dtype = _read_header(file, name)
        if self.dtype.hasobject:
            raise ValueError(f"{name} holds pickled objects, which are never loaded; save numbers or text")
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        if self.nbytes > (left := size - file.tell()):
            raise ValueError(
                f"{name} is cut off: shape {self.shape} takes {self.nbytes:,} bytes, not {left:,}"
            )

    def check_fits_record(self, shape: tuple[int, ...]) -> None:
        # An empty axis counts as 1, as it does when a record is read.
        if math.prod(side or 1 for side in shape) * (self.dtype.itemsize or 1) > MAX_RECORD_BYTES:
            raise ValueError(f"a sample of {self.name}, of shape {shape}, is too large for one record")

    def whole(self) -> np.ndarray:
        self.check_fits_record(self.shape)
        return np.ndarray(self.shape, self.dtype, self._read(self.nbytes), order="F" if self.fortran else "C")

    def rows(self, band_bytes: int, scratch: IO[bytes]) -> Iterator[Any]:
        """Each row, from bands of about `band_bytes`. An array in Fortran order is copied to `scratch`."""
        count, *row_shape = self.shape
        step = max(1, band_bytes // (self.row_bytes or 1))
        if self.fortran and row_shape and self.nbytes:
            yield from self._fortran_rows(step, scratch)
            return
        for start in range(0, count, step):
            rows = min(step, count - start)
            yield from np.ndarray((rows, *row_shape), self.dtype, self._read(rows * self.row_bytes))

    def _fortran_rows(self, step: int, scratch: IO[bytes]) -> Iterator[np.ndarray]:
        """The file is a matrix, stored by columns. Transposing it in tiles reads each byte only twice."""
        count, columns, itemsize = self.shape[0], math.prod(self.shape[1:]), self.dtype.itemsize
        width = max(1, TILE_BYTES // (count * itemsize))
        tiles = [(left, min(width, columns - left)) for left in range(0, columns, width)]
        base = scratch.seek(0, io.SEEK_END)
        height = max(1, TILE_BYTES // itemsize)  # Less than `count` only where tiles are one column wide.
        for _, across in tiles:
            for top in range(0, count, height):
                down = min(height, count - top)
                tile = np.ndarray((across, down), self.dtype, self._read(across * down * itemsize))
                scratch.write(_transposed(tile).view(np.uint8).data)
        for top in range(0, count, step):
            band = np.empty((min(step, count - top), columns), self.dtype)
            for left, across in tiles:
                scratch.seek(base + (left * count + top * across) * itemsize)
                data = scratch.read(len(band) * across * itemsize)
                band[:, left : left + across] = np.ndarray((len(band), across), self.dtype, data)
            yield from (row.reshape(self.shape[1:], order="F") for row in band)

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size:
            raise ValueError(f"{self.name} is cut off")
        return data


def _read_header(file: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    first_version = npy.read_magic(file) == (1, 0)
    prefix = file.read(2 if first_version else 4)
    # NumPy has the same limit, but reads the header before it applies it.
    if (length := int.from_bytes(prefix, "little")) > MAX_NPY_HEADER_BYTES:
        raise ValueError(f"the header of {name} is over the limit of {MAX_NPY_HEADER_BYTES:,} bytes")
    header = io.BytesIO(prefix + file.read(length))
    try:
        shape, fortran, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(
            header
        )
    except Exception as error:  # It is parsed as Python, which fails in many ways.
        raise ValueError(f"the header of {name} is unreadable ({str(error)[:200]})") from None
    if any(type(side) is not int or not 0 <= side < 2**63 for side in shape):
        raise ValueError(f"{name} has the impossible shape {shape}")
    return shape, fortran, dtype


def _transposed(tile: np.ndarray) -> np.ndarray:
    out = np.empty(tile.shape[::-1], tile.dtype)
    step = max(_COLUMNS_IN_CACHE, (1 << 16) // tile.shape[1])
    for start in range(0, len(tile), step):
        out[:, start : start + step] = tile[start : start + step].T
    return out
