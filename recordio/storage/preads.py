"""All the reads of a block in one call that does not hold the GIL. Importing this imports Numba."""

import os
from typing import Any

import numpy as np
from numba import types

from recordio.jit import entry

_pread: Any = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))
_advise: Any = types.ExternalFunction(
    "posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc)
)
_CAN_ADVISE = hasattr(os, "posix_fadvise")
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)


def _read_all(
    fds: np.ndarray, offsets: np.ndarray, bounds: np.ndarray, out: np.ndarray, advise: bool
) -> bool:
    """Fill `out[bounds[i]:bounds[i + 1]]` from `offsets[i]` of `fds[i]`. False if a read fell short."""
    for reading in range(0 if advise else 1, 2):
        first = 0
        for end in range(1, len(fds) + 1):
            size = bounds[end] - bounds[first]
            if end < len(fds) and fds[end] == fds[first] and offsets[end] == offsets[first] + size:
                continue
            if reading:
                if _pread(fds[first], out.ctypes.data + bounds[first], size, offsets[first]) != size:
                    return False
            elif _CAN_ADVISE:
                _advise(fds[first], offsets[first], size, _WILL_NEED)
            first = end
    return True


read_all = entry(_read_all, "boolean(int64[::1], int64[::1], int64[::1], uint8[::1], boolean)")
