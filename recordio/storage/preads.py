"""All the reads of a block in one call that does not hold the GIL. Importing this imports Numba."""

import os
import sys
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from recordio.jit import entry

_advise: Any = types.ExternalFunction(
    "posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc)
)
_CAN_ADVISE = hasattr(os, "posix_fadvise")
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)

if sys.platform == "win32":

    @cast(Any, intrinsic)
    def _pread(typing: Any, handle: Any, address: Any, size: Any, offset: Any) -> Any:
        """As POSIX's, by `ReadFile`. That takes the offset in an OVERLAPPED, as the third of four words."""

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            handle, address, size, offset = arguments
            word, half = ir.IntType(64), ir.IntType(32)
            words = ir.ArrayType(word, 4)
            place = cgutils.alloca_once_value(builder, builder.insert_value(words([0] * 4), offset, 2))
            count = cgutils.alloca_once_value(builder, half(0))
            type = ir.FunctionType(half, [word, word, half, count.type, place.type])
            read_file = cgutils.get_or_insert_function(builder.module, type, "ReadFile")
            builder.call(read_file, [handle, address, builder.trunc(size, half), count, place])
            return builder.zext(builder.load(count), word)  # It stays 0 after a failure.

        return types.int64(types.int64, types.uintp, types.int64, types.int64), build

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
