"""A table's columns by name, with the line of each row. Nothing here knows what a column is for."""

import csv
import json
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from recordio.errors import RecordIOError
from recordio.limits import MAX_JSON_COLUMNS
from recordio.sources.lists import IMAGE_NAME
from recordio.sources.options import AmbiguousSource, Opening
from recordio.sources.progress import scanning
from recordio.sources.tables.headings import is_image_heading, plain
from recordio.tables import PADDING, Table, is_number, separator_of, split

_LINES_ABOVE_ROWS = 64
_REPORT_EVERY = 1 << 14
_REMARK = re.compile(r"\s*(#|//|```)").match


class Head(NamedTuple):
    """How a table begins."""

    names: list[str]  # Empty if there is no heading.
    line: int  # Where the heading is, or the last line above the first row.
    separator: str
    row: list[str]  # The first row's cells.
    is_json: bool = False


@dataclass
class Cells:
    path: str
    # Text from CSV; anything from JSON. None is a blank cell or a missing key.
    columns: dict[str, list[Any]]
    separator: str = ""  # Empty for JSON.
    lines: "array[int]" = field(default_factory=lambda: array("q"))

    def error(self, row: int, cause: object) -> RecordIOError:
        return RecordIOError(f"{self.path}, line {self.lines[row]}: {str(cause).removesuffix('.')}.")


def read_head(path: str, opening: Opening) -> Head:
    with Table(path, stream=opening.stream(path)) as table:
        stripped = ((table.number, line.strip("\ufeff ")) for line in table.lines())
        filled = ((number, line) for number, line in stripped if line.strip(PADDING + ',;|"'))
        lines = list(islice(filled, _LINES_ABOVE_ROWS))
    if next((line.lstrip() for _, line in lines if not _REMARK(line)), "").startswith("{"):
        return Head([], 0, "", [], is_json=True)
    if lines and re.match(r"\s*\[\s*(\{|$)", lines[0][1]):
        raise RecordIOError(f"{path} is one JSON list. Save it as JSON Lines, with an object on each line.")
    split_lines = [(number, *_split(line), line) for number, line in lines]
    # Rows of ids and words look like headings, so the first row may go unnoticed here.
    first_row = next(
        (at for at, (_, _, cells, line) in enumerate(split_lines) if _is_row(cells, line, opening)), None
    )
    above = split_lines[:first_row]
    named = [at for at, (_, _, cells, _) in enumerate(above) if _names_images(cells, opening)]
    if at := next(
        ([at] for at in named if len(above[at][2]) > 1), named[-1:] or [len(above) - 1] * bool(first_row)
    ):
        number, separator, names, _ = above[at[0]]
        rows = [line for _, _, _, line in split_lines[max(at[0] + 1, first_row or 0) :] if line[0] != "#"]
        row = _split(rows[0], separator if len(names) > 1 or named else None)[1] if rows else []
        # Words above rows that have tabs are a title, even if there is a word for each cell.
        is_title = separator == " " and any("\t" in row for row in rows[:1]) and not named
        if separator == " " and len(row) == len(names) + 1:  # CelebA does not name its first column.
            names = ["image", *names]
        if not is_title and ((named and (len(names) > 1 or len(row) < 2)) or len(names) == len(row) > 1):
            return Head([name.lstrip("# ") for name in names], number, separator, row)
    if first_row is None:
        return Head([], 0, "", [])
    number, separator, row, _ = split_lines[first_row]
    return Head([], number - 1, separator, row)


def read_cells(path: str, head: Head, opening: Opening) -> Cells:
    def is_title(line: str) -> bool:
        return table.number <= head.line

    stream = opening.stream(path)
    with (
        Table(path, is_title, stream=stream, line_breaks=True) as table,
        scanning(f"reading {path}", "rows") as advance,
    ):
        table.separator = head.separator
        cells = Cells(path, {}, head.separator)
        for _ in _json_rows(table, cells) if head.is_json else _rows(table, head, cells):
            cells.lines.append(table.number)
            if table.number % _REPORT_EVERY == 0:
                advance(_REPORT_EVERY)
    if not cells.lines:
        raise RecordIOError(f"{path} has no rows.")
    return cells


def _rows(table: Table, head: Head, cells: Cells) -> Iterator[None]:
    if twice := [name for at, name in enumerate(head.names) if name and name in head.names[:at]]:
        raise AmbiguousSource(
            f"{table.path}, line {head.line}: two columns are called {twice[0]!r}. Rename one."
        )
    columns: list[list[Any]] = [[] for _ in head.names]
    cells.columns = {name: own for name, own in zip(head.names, columns, strict=True) if plain(name)}
    for row in table:
        if len(row) > len(columns):
            raise table.error(
                f"{len(row)} cells, where the heading has {len(columns)}; "
                f"put quotes around a cell with {head.separator!r} in it"
            )
        if row != head.names:
            row += [""] * (len(columns) - len(row))
            for column, cell in zip(columns, row, strict=True):
                column.append(cell or None)
            yield


def _json_rows(table: Table, cells: Cells) -> Iterator[None]:
    for line in table.lines():
        if not (text := line.strip(PADDING)) or _REMARK(text):
            continue
        try:
            row = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise table.error(f"this is not JSON ({error}); each line is one object") from None
        if not isinstance(row, dict):
            raise table.error("each line is one JSON object")
        row = _flat(row)
        if row.keys() != cells.columns.keys():
            cells.columns |= {name: [None] * len(cells.lines) for name in row if name not in cells.columns}
            if len(cells.columns) > MAX_JSON_COLUMNS:
                raise table.error(f"the lines so far have more keys than the limit of {MAX_JSON_COLUMNS:,}")
        for name, column in cells.columns.items():
            column.append(row.get(name))
        yield


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """The members of an object are columns, as `objects.bbox`."""
    if dict not in map(type, row.values()):
        return row
    return {
        name + inner: item
        for name, value in row.items()
        for inner, item in (
            ((f".{k}", v) for k, v in value.items()) if type(value) is dict else [("", value)]
        )
    }


def _split(line: str, separator: str | None = None) -> tuple[str, list[str]]:
    """By the mark that is most used outside quotes, for a line that has no number to tell by."""
    bare = re.sub(r'"[^"]*"', "x", line)
    if separator is None:
        separator = separator_of(bare.strip(PADDING))
        if separator not in "\t " and not IMAGE_NAME.search(line):
            separator = max(";|,", key=bare.count)
    try:
        return separator, split(line, separator)
    except csv.Error:
        return separator, [line]


def _names_images(cells: list[str], opening: Opening) -> bool:
    if opening.image is not None and plain(opening.image) in map(plain, cells):
        return True
    return any(map(is_image_heading, cells))


def _is_row(cells: list[str], line: str, opening: Opening) -> bool:
    if line.startswith("#") or line.isdecimal():
        return False
    if IMAGE_NAME.search(line):
        return True
    is_sentence = len(cells) > 1 and cells == line.split() and "\t" not in line
    return any(map(is_number, cells)) and not is_sentence and not _names_images(cells, opening)
