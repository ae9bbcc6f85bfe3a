"""The decoder of progressive JPEG, as a module of kernels of its own. `entries` calls it by its address."""

from numba import from_dtype, types

from recordio.images.compiled import driver, jobs
from recordio.images.compiled.jpeg.frame import FRAME
from recordio.images.compiled.jpeg.progressive import PROGRESS, decode_progressive
from recordio.jit import c_address, entry

assert PROGRESS.itemsize <= jobs.PROGRESSIVE_AREA

_decode = entry(
    decode_progressive,
    types.int64(from_dtype(FRAME), from_dtype(PROGRESS), types.int64, types.int64),
    from_c=True,
)


def address() -> int:
    return c_address(_decode)


def self_check() -> bool:
    return driver.agrees_with_pillow(["bilinear"], address())
