"""Samples from the rows of `.npy` and `.npz` files, read a little at a time."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import Any

from recordio.errors import RecordIOError
from recordio.limits import MAX_NPZ_ARRAYS, MAX_RECORD_BYTES
from recordio.sources.npy import TILE_BYTES, StoredArray
from recordio.sources.sharded.streams import check_expansion

_BAND_BYTES = 1 << 22
_DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError)
_ENCRYPTED = 1  # A bit of a zip member's flags.


def count_rows(path: str) -> int:
    with ExitStack() as files:
        return next(iter(_open(path, files).values())).shape[0]


def array_samples(paths: Sequence[str], labels: str | None, scratch: str | None) -> Iterator[dict[str, Any]]:
    """An `.npz` gives its arrays' names to the fields. An `.npy` is `data`, and `labels` is `label`.

    `scratch` is the folder for temporary files.
    """
    if labels is None:
        for path in paths:
            yield from _rows(path, scratch)
        return
    if count_rows(labels) != (total := sum(map(count_rows, paths))):
        raise RecordIOError(f"{labels} has {count_rows(labels):,} rows, for {total:,} samples.")
    for sample, label in zip(array_samples(paths, None, scratch), _rows(labels, scratch), strict=True):
        if len(label) > 1 or "label" in sample:
            raise RecordIOError(f"{labels} must hold one array, for samples that have no label yet.")
        yield {**sample, "label": label.popitem()[1]}


def _rows(path: str, scratch: str | None) -> Iterator[dict[str, Any]]:
    with ExitStack() as files:
        arrays = _open(path, files)
        transposed = files.enter_context(SpooledTemporaryFile(TILE_BYTES, dir=scratch))
        # A band of rows in Fortran order takes a read for each tile, so it is as large as a tile.
        rows = [
            array.rows((TILE_BYTES if array.fortran else _BAND_BYTES) // len(arrays), transposed)
            for array in arrays.values()
        ]
        try:
            for values in zip(*rows, strict=True):
                sample = {}
                for (name, array), value in zip(arrays.items(), values, strict=True):
                    columns = array.dtype.names
                    sample.update({column: value[column] for column in columns} if columns else {name: value})
                yield sample
        except _DAMAGE as error:
            raise RecordIOError(f"{path}: {error}.") from None


def _open(path: str, files: ExitStack) -> dict[str, StoredArray]:
    try:
        if path.lower().endswith(".npy"):
            file = files.enter_context(open(path, "rb"))  # noqa: SIM115
            arrays = {"data": StoredArray(file, os.path.getsize(path), "the array")}
        else:
            arrays = dict(_members(path, files))
        _check_rows(arrays)
    except _DAMAGE as error:
        raise RecordIOError(f"{path}: {error}.") from None
    return arrays


def _members(path: str, files: ExitStack) -> Iterator[tuple[str, StoredArray]]:
    archive = files.enter_context(zipfile.ZipFile(path))
    if len(members := archive.infolist()) > MAX_NPZ_ARRAYS:
        raise ValueError(f"its {len(members):,} arrays are over the limit of {MAX_NPZ_ARRAYS:,}")
    unpacked = 0
    for member in members:
        name = member.filename
        # `zipfile` cannot unpack the other methods a little at a time.
        if (
            member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            or member.flag_bits & _ENCRYPTED
        ):
            raise ValueError(f"{name} is encrypted, or not compressed as NumPy does it; save it with `savez`")
        unpacked += member.file_size
        check_expansion(path, name, unpacked, os.path.getsize(path))
        file = files.enter_context(archive.open(member))
        yield os.path.splitext(name)[0], StoredArray(file, member.file_size, name)


def _check_rows(arrays: dict[str, StoredArray]) -> None:
    for array in arrays.values():
        if not array.shape:
            raise ValueError(f"{array.name} is a single value, not a row for each sample")
        array.check_fits_record(array.shape[1:])
    if len({array.shape[0] for array in arrays.values()}) != 1:
        lengths = ", ".join(f"{name} has {array.shape[0]:,}" for name, array in arrays.items())
        raise ValueError(f"every array needs one row for each sample, but {lengths or 'it has none'}")
    names = ", ".join(array.name for array in list(arrays.values())[:5])
    row_bytes = sum(array.row_bytes for array in arrays.values())
    if row_bytes > MAX_RECORD_BYTES:
        raise ValueError(f"the rows of {names} are together too large for one record")
    if not row_bytes:  # A header could claim any number of them.
        raise ValueError(f"the rows of {names} are empty")
