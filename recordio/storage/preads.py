"""All the reads of a block in one call that does not hold the GIL. Importing this imports Numba."""

import os
import sys
from typing import Any, cast

import numpy as np
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from recordio.jit import entry, inlined_kernel

_advise: Any = types.ExternalFunction(
    "posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc)
)
_CAN_ADVISE = hasattr(os, "posix_fadvise")
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)

if sys.platform == "win32":
    _ReadFile: Any = types.ExternalFunction(
        "ReadFile", types.intc(types.intp, types.uintp, types.uint32, types.uintp, types.uintp)
    )

    @cast(Any, intrinsic)
    def _stack_words(typing: Any) -> Any:
        """Room for an OVERLAPPED, which is four words, and a count."""

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return cgutils.alloca_once(builder, context.get_value_type(types.int64), 5)

        return types.CPointer(types.int64)(), build

    @inlined_kernel
    def _pread(handle: int, address: int, size: int, offset: int) -> int:
        words = carray(_stack_words(), 5)
        words[:] = 0
        words[2] = offset
        place = words.ctypes.data
        return words[4] if _ReadFile(handle, address, min(size, 1 << 30), place + 32, place) else -1

else:
    _pread: Any = types.ExternalFunction(
        "pread", types.intp(types.intc, types.uintp, types.uintp, types.int64)
    )


def _read_all(
    files: np.ndarray, offsets: np.ndarray, bounds: np.ndarray, out: np.ndarray, advise: bool
) -> bool:
    """Fill `out[bounds[i]:bounds[i + 1]]` from `offsets[i]` of `files[i]`. False if a read fell short.

    `files` holds the system's own handles.
    """
    for reading in range(0 if advise else 1, 2):
        first = 0
        for end in range(1, len(files) + 1):
            size = bounds[end] - bounds[first]
            if end < len(files) and files[end] == files[first] and offsets[end] == offsets[first] + size:
                continue
            if reading:
                if _pread(files[first], out.ctypes.data + bounds[first], size, offsets[first]) != size:
                    return False
            elif _CAN_ADVISE:
                _advise(files[first], offsets[first], size, _WILL_NEED)
            first = end
    return True


read_all = entry(_read_all, "boolean(int64[::1], int64[::1], int64[::1], uint8[::1], boolean)")
