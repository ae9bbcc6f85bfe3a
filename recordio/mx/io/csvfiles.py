"""Tables of numbers, for `CSVIter`."""

import contextlib
import re
from collections.abc import Iterator
from itertools import chain

import numpy as np

from recordio.errors import RecordIOError
from recordio.limits import MAX_RECORD_BYTES
from recordio.tables import Table, has_no_number, plain_numbers

# A line that begins like this is a row, even if it is a bad one.
_ROW = re.compile(
    r"""["']?(#|[-+.\N{MINUS SIGN}]*\d|[-+]?(nan|inf|n/?a|null|none|true|false)["']?($|[\t;|,]))""", re.I
)


def read_numbers(path: str, width: int, dtype: str) -> np.ndarray:
    """[rows, width]. Empty rows are passed over, and so are titles and a heading above the first row."""
    values = bytearray()
    with Table(path, _is_title, longest_line=MAX_RECORD_BYTES) as table:
        for block in table.blocks():
            try:
                values += _parse(table, block, width, dtype).tobytes()
            except ValueError as error:
                raise table.error(str(error).partition(" at row ")[0]) from None
    if not table.rows:
        raise RecordIOError(f"{path}: no line is a row of numbers")
    return np.frombuffer(values, dtype).reshape(-1, width)


def _parse(table: Table, block: str, width: int, dtype: str) -> np.ndarray:
    if table.rows and block.strip():
        with contextlib.suppress(ValueError):  # Most files are clean.
            lines = block.split("\n")[:-1]
            numbers = np.loadtxt(lines, dtype, None, table.separator.strip(" ") or None, ndmin=2)
            if numbers.shape[1] == width:
                table.took(len(lines))
                return numbers
    rows = _cleaned(table, block, width)
    first = next(rows, None)
    return np.empty(0) if first is None else np.loadtxt(chain([first], rows), dtype, None, "\t")


def _cleaned(table: Table, block: str, width: int) -> Iterator[str]:
    for cells in table.rows_in(block):
        while len(cells) > width and not cells[0]:
            del cells[0]
        row = "\t".join(cells).rstrip("\t;|, ")
        if (count := row.count("\t") + 1) != width:
            raise ValueError(f"the shape needs {width} values in a row, not {count}")
        yield plain_numbers(row)


def _is_title(line: str) -> bool:
    return has_no_number(line) and not _ROW.match(line)
