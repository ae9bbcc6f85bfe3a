"""One Parquet file through pyarrow, within limits."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal.isal_zlib import crc32

from recordio.buffers import BufferPool
from recordio.errors import CorruptRecordError, RecordIOError
from recordio.limits import MAX_ROW_GROUP_BYTES
from recordio.sources.parquet import thrift
from recordio.sources.sharded.streams import check_expansion
from recordio.storage.files import File
from recordio.storage.streams import FileStream

# One leaf in one row group. `nulls` is -1 if the footer does not say, and `codec` is 0 for no compression.
CHUNK = np.dtype(
    [(name, np.int64) for name in ("codec", "values", "size", "packed", "start", "dictionary", "nulls")]
)

_BYTES_A_VALUE = 8
_HEAD_BYTES = 1 << 20


class _Stream(FileStream):
    def read_buffer(self, size: int) -> Any:
        """pyarrow prefers this to `read`, which would copy each column once more."""
        data = BufferPool().empty((max(0, min(size, self._file.size - self.tell())),))
        self.readinto(data)
        return data


class ParquetShard:
    """A *leaf* is the number of one of the file's columns of plain values."""

    def __init__(self, file: File) -> None:
        self.file = file
        with self.explaining():
            reader = pq.ParquetFile(_Stream(file))
            self.metadata, self.schema = reader.metadata, reader.schema_arrow
            self.paths = [tuple(path) for path in reader.reader.column_paths]
            length = int.from_bytes(file.read(file.size - 8, 4), "little")
            footer = file.read(file.size - 8 - length, length)
            rows, self.chunks = _row_groups(footer, len(self.paths))
        if min(rows, default=0) < 0 or sum(rows) != self.metadata.num_rows:
            raise CorruptRecordError("its footer's counts of rows disagree", file.path)
        check_expansion(file.path, f"its {sum(rows):,} rows", sum(rows) * _BYTES_A_VALUE, file.size)
        # Each row group's first row, and then the count of all.
        self.first = np.cumsum([0, *rows], dtype=np.int64)
        self.footer_crc = crc32(footer)

    def __len__(self) -> int:
        return int(self.first[-1])

    def leaves(self, columns: Sequence[tuple[str, ...]]) -> list[int]:
        """Of columns that are given by the start of their paths."""
        return [
            leaf for leaf, path in enumerate(self.paths) if any(path[: len(own)] == own for own in columns)
        ]

    def bytes_leaf(self, column: tuple[str, ...]) -> int | None:
        """The column's leaf, if it has only one and that holds bytes: no text, and no lists."""
        if len(leaves := self.leaves([column])) != 1:
            return None
        own = self.metadata.schema.column(leaves[0])
        is_bytes = own.physical_type == "BYTE_ARRAY" and own.logical_type.type == "NONE"
        return leaves[0] if is_bytes and not own.max_repetition_level else None

    def top_level(self, leaf: int) -> int:
        """The definition level of the leaf's values that are not null. 0 if none can be."""
        return self.metadata.schema.column(leaf).max_definition_level

    def extent(self, group: int, leaf: int) -> tuple[int, int]:
        """Where a column chunk's pages begin and end. Raises ValueError."""
        start, size = self.chunks[["start", "packed"]][group, leaf].item()
        if not 0 < start < start + size <= self.file.size:
            raise ValueError("a column lies outside the file")
        return start, start + size

    def group_bytes(self, leaves: list[int]) -> np.ndarray:
        """About how much memory these leaves take in each row group. Raises if that is over the limit."""
        chunks = self.chunks[:, leaves]
        sizes = np.maximum(chunks["size"], chunks["values"] * float(_BYTES_A_VALUE)).clip(0).sum(axis=1)
        if len(sizes):
            self.check_size(int(sizes.argmax()), sizes.max())
        return sizes.astype(np.int64)

    def check_size(self, group: int, size: float) -> None:
        if size > MAX_ROW_GROUP_BYTES:
            raise RecordIOError(
                f"{self.file.path}: row group {group} unpacks to {size:,.0f} bytes, over the limit of "
                f"{MAX_ROW_GROUP_BYTES:,}. Write the file again with smaller row groups."
            )

    def read(self, leaves: Sequence[int], groups: list[int]) -> Iterator[Any]:
        """A `Table` for each row group. Repeated bytes and text stay in their dictionary, to save room."""
        is_bytes = (self.metadata.schema.column(leaf).physical_type == "BYTE_ARRAY" for leaf in leaves)
        repeated = [
            leaf for leaf in compress(leaves, is_bytes) if self.chunks["dictionary"][groups, leaf].any()
        ]
        with self.explaining():
            reader = pq.ParquetFile(
                _Stream(self.file),
                metadata=self.metadata,
                read_dictionary=repeated,
                pre_buffer=False,
                page_checksum_verification=True,
            )
        columns = [".".join(self.paths[leaf]) for leaf in leaves]
        for group in groups:
            with self.explaining(f" in row group {group}"):
                table = reader.read_row_group(group, columns, use_threads=False)
                table.validate(full=True)
                if table.num_rows != self.first[group + 1] - self.first[group]:
                    raise ValueError("it has other rows than the footer says")
            yield table

    def head(self, column: tuple[str, ...], rows: int) -> list[Any]:
        """The first rows' values of a column, as Python's own."""
        self.group_bytes(leaves := self.leaves([column]))
        [table] = self.read(leaves, np.flatnonzero(np.diff(self.first))[:1].tolist())
        return table[0][: max(1, min(rows, _HEAD_BYTES * len(table) // max(1, table.nbytes)))].to_pylist()

    @contextmanager
    def explaining(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            if getattr(error, "errno", None) or self.file.closed:
                raise
            reason = " ".join(str(error).split())[:200]
            raise CorruptRecordError(f"not a whole Parquet file{place} ({reason})", self.file.path) from None


def _row_groups(footer: bytes, leaves: int) -> tuple[list[int], np.ndarray]:
    """Each row group's count of rows, and its chunks. Asking pyarrow for a damaged chunk ends the process."""
    try:
        groups = thrift.struct(io.BytesIO(footer), lists=True)[4]  # The numbers are those of parquet.thrift.
        chunks = []
        for column in (column for group in groups for column in group[1]):
            own, elsewhere = column[3], column.get(1)
            if elsewhere or own[5] < 0:
                raise ValueError
            start = min(filter(None, (own[9], own.get(11))), default=0)
            chunks.append((own[4], own[5], own[6], own[7], start, own.get(11, 0), own.get(12, {}).get(3, -1)))
        if any(len(group[1]) != leaves for group in groups):
            raise ValueError
        return [int(group[3]) for group in groups], np.array(chunks, CHUNK).reshape(len(groups), leaves)
    except thrift.MALFORMED:
        raise ValueError("its footer is malformed, or describes other files") from None
