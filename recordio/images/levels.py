"""Whole batches as float32 `(value - mean) / std`."""

import math

import numpy as np

from recordio.buffers import BufferPool
from recordio.images import kernels


def standardised(
    values: np.ndarray, mean: np.ndarray, std: np.ndarray, axis: int, pool: BufferPool | None = None
) -> np.ndarray:
    """`mean` and `std` are float32, one for each channel along `axis`. Both paths give the same bits."""
    axis, channels = axis % values.ndim, len(mean)
    out = (pool or np).empty(values.shape, np.float32)
    fit = values.dtype == np.uint8 and values.flags.c_contiguous and values.size and channels <= 4
    if fit and (compiled := kernels.serving(len(values), "recordio.images.compiled.levels")):
        period, planar = compiled.PERIOD, axis < values.ndim - 1
        lines = math.prod(values.shape[: axis + 1]) if planar else 1
        rows = (np.tile(each.reshape(channels if planar else 1, -1), 2 * period) for each in (mean, std))
        tables = (np.ascontiguousarray(row[:, : 2 * period]) for row in rows)
        compiled.standardise(values.reshape(lines, -1), out.reshape(lines, -1), *tables)
    else:
        shape = (-1,) + (1,) * (values.ndim - 1 - axis)
        np.subtract(values, mean.reshape(shape), out=out, dtype=np.float32)
        out /= std.reshape(shape)
    return out
