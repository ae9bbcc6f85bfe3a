"""One Parquet file through pyarrow, within limits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal.isal_zlib import crc32

from recordio.buffers import BufferPool
from recordio.errors import CorruptRecordError, RecordIOError
from recordio.sources.sharded.streams import check_expansion
from recordio.storage.files import File
from recordio.storage.streams import FileStream

MAX_ROW_GROUP_BYTES = 2**31  # Of the columns that are not read by range, uncompressed.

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
        rows = [self.metadata.row_group(group).num_rows for group in range(self.metadata.num_row_groups)]
        if min(rows, default=0) < 0 or sum(rows) != self.metadata.num_rows:
            raise CorruptRecordError("its footer's counts of rows disagree", file.path)
        check_expansion(file.path, f"its {sum(rows):,} rows", sum(rows) * _BYTES_A_VALUE, file.size)
        # Each row group's first row, and then the count of all.
        self.first = np.cumsum([0, *rows], dtype=np.int64)
        footer = int.from_bytes(file.read(file.size - 8, 4), "little")
        self.footer_crc = crc32(file.read(file.size - 8 - footer, footer))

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

    def extent(self, chunk: Any) -> tuple[int, int]:
        """Where a column chunk's pages begin and end. Raises ValueError."""
        start = min(filter(None, (chunk.data_page_offset, chunk.dictionary_page_offset)))
        if chunk.file_path or not 0 < start < (end := start + chunk.total_compressed_size) <= self.file.size:
            raise ValueError("a column lies outside the file")
        return start, end

    def chunks(self, leaf: int) -> list[Any]:
        """pyarrow's `ColumnChunkMetaData` of a leaf, for each row group."""
        return [self.metadata.row_group(group).column(leaf) for group in range(len(self.first) - 1)]

    def group_bytes(self, leaves: Sequence[int]) -> np.ndarray:
        """About how much memory these leaves take in each row group. Raises if that is over the limit."""
        sizes = np.zeros(len(self.first) - 1)
        for leaf in leaves:
            sizes += [
                max(own.total_uncompressed_size, own.num_values * _BYTES_A_VALUE) for own in self.chunks(leaf)
            ]
        if len(sizes):
            self.check_size(int(sizes.argmax()), sizes.max())
        return sizes.astype(np.int64)

    def check_size(self, group: int, size: float) -> None:
        if size > MAX_ROW_GROUP_BYTES:
            raise RecordIOError(
                f"{self.file.path}: row group {group} unpacks to {size:,.0f} bytes, over the limit of "
                f"{MAX_ROW_GROUP_BYTES:,}. Write the file again with smaller row groups."
            )

    def read(self, leaves: Sequence[int], groups: Sequence[int]) -> Iterator[Any]:
        """A `Table` for each row group. Repeated bytes and text stay in their dictionary, to save room."""
        repeated = [
            leaf
            for leaf in leaves
            if len(groups)
            and (chunk := self.metadata.row_group(groups[0]).column(leaf)).has_dictionary_page
            and chunk.physical_type == "BYTE_ARRAY"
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
