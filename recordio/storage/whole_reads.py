"""Opening, reading and closing many files in one call that does not hold the GIL. This imports Numba."""

import os
from typing import Any

import numpy as np
from numba import types

from recordio.jit import entry

_open: Any = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_seek: Any = types.ExternalFunction("lseek", types.int64(types.intc, types.int64, types.intc))
_pread: Any = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))
_close: Any = types.ExternalFunction("close", types.intc(types.intc))
_realpath: Any = types.ExternalFunction("realpath", types.uintp(types.uintp, types.uintp))
_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC | os.O_NOCTTY
_END = os.SEEK_END


def _read_files(
    paths: np.ndarray,
    path_starts: np.ndarray,
    inside: np.ndarray,
    real: np.ndarray,
    out: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    first: int,
    gap: int,
) -> int:
    """Reads files from `first` on, and returns the number of the first that it leaves to the caller.

    File i goes to `starts[i]`, and sets `starts[i + 1]`. `paths` end in NULs. If `inside` has any bytes, a
    file's real path must begin with them, and `real` has room for that.
    """
    for at in range(first, len(sizes)):
        path, size = np.uintp(paths.ctypes.data + path_starts[at]), 0
        if paths[path_starts[at]]:
            if len(inside):
                if not _realpath(path, real.ctypes.data):
                    return at
                for byte in range(len(inside)):
                    if real[byte] != inside[byte]:
                        return at
                path = np.uintp(real.ctypes.data)
            fd = _open(path, _FLAGS)
            if fd < 0:
                return at
            # Folders, pipes and devices fail one of these. Asking for a byte more shows a file that grew.
            size = _seek(fd, 0, _END)
            fits = 0 < size < len(out) - starts[at]
            whole = fits and _pread(fd, out.ctypes.data + starts[at], size + 1, 0) == size
            _close(fd)
            if not whole:
                return at
        sizes[at] = size
        starts[at + 1] = starts[at] + (size + 3 & ~3) + gap
    return len(sizes)


read_files = entry(
    _read_files,
    "int64(uint8[::1], int64[::1], uint8[::1], uint8[::1], uint8[::1], int64[::1], int64[::1], int64, int64)",
)
