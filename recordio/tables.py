"""Tables of text, as programs write them and as people and spreadsheets save them.

This finds the rows and their cells. What a cell means, and what may stand above the rows, is the caller's.
"""

import csv
import io
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Self

from recordio.errors import RecordIOError
from recordio.limits import MAX_LIST_LINE_BYTES

# Editors leave byte-order marks where files were joined, and DOS tools end a file with Ctrl-Z.
PADDING = " \t\n\xa0\u200b\ufeff\x1a"
NUMBER = r"[-+\N{MINUS SIGN}]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
is_number = re.compile(NUMBER).fullmatch

_MARKS = "\t;|,"  # A comma is the last to be taken for the separator, as it may mark decimals.
_NOT_DATA = PADDING + _MARKS + '"'
# Not every line that begins with #: a spreadsheet's #REF! in place of a number must not drop the row.
_COMMENT = re.compile(r"#+( |$)|#\d+\s|```").match
_QUOTED = '(?:[^"]|"")*+'
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2},\d{3}(?!\d)").search


class TableError(RecordIOError):
    cause: str  # The message without the path.


def decoded(data: bytes, errors: str = "strict") -> str:
    """A small text file's content: UTF-8, or UTF-16 as Windows saves it, without a byte-order mark."""
    return data.decode(json.detect_encoding(data), errors)


def has_no_number(line: str) -> bool:
    """The usual sign of a title or heading."""
    return not any(is_number(cell.strip(PADDING + "\"'")) for cell in re.split(f"[{_MARKS}]", line))


class Table:
    """Iterating gives the cells of each row, without quotes, padding or empty cells at the end.

    Empty rows and comments are passed over, and so are the lines above the first row for which `is_title`
    is true, which are kept in `titles`. A row is one line, unless `line_breaks` lets quotes hold several.
    `number` and `line` are those of the last read. To parse clean stretches in bulk, go through `blocks()`,
    and call `took` or `cells` for their lines.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        is_title: Callable[[str], bool] = has_no_number,
        *,
        stream: "io.BufferedReader[Any] | None" = None,
        encoding: str | None = None,
        comments: bool = True,
        line_breaks: bool = False,
        longest_line: int = MAX_LIST_LINE_BYTES,
    ) -> None:
        """Reads `stream` if given. Bytes that are not UTF-8 stay as they are, as in the names of files."""
        self.path, self.number, self.line = path, 0, ""
        self.rows, self.separator = 0, ""  # A space stands for any run of white space.
        self.titles: list[str] = []
        self.ended = True  # False once a last line with no line break has been read.
        self._is_title, self._comments, self._longest = is_title, comments, longest_line
        self._line_breaks = line_breaks
        stream = stream or open(path, "rb")  # noqa: SIM115
        encoding = encoding or json.detect_encoding(stream.peek(4)[:4])
        self._text = io.TextIOWrapper(stream, encoding, "surrogateescape")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._text.close()

    def __iter__(self) -> Iterator[list[str]]:
        blocks = self.blocks()
        for block in blocks:
            if self._is_plain(block):
                for self.number, self.line in enumerate(block[:-1].split("\n"), self.number + 1):  # noqa: B020
                    self.rows += 1
                    yield self.line.split(self.separator)
                continue
            lines = deque(block[:-1].split("\n"))
            while lines:
                line, first = self._take(lines), self.number
                if self._line_breaks and '"' in line and self.separator not in ("", " "):
                    line = self._with_continuations(line, lines, blocks)
                self.number, last = first, self.number
                if cells := self.cells(line):
                    yield cells
                self.number = last

    def blocks(self, size: int = 1 << 17) -> Iterator[str]:
        """Runs of whole lines, each with a line feed. One that the file does not end is a run by itself."""
        try:
            while block := self._text.read(size):
                block += self._text.readline(self._longest + 1)
                last = block.rfind("\n", 0, -1) + 1
                too_long = len(block) - last > self._longest + 1
                if block[-1] == "\n" and not too_long:
                    yield block
                    continue
                if last:
                    yield block[:last]
                if too_long:
                    self.number, self.line = self.number + 1, block[last:]
                    raise self.error(f"over {self._longest:,} bytes long")
                self.ended = False
                yield block[last:] + "\n"
        except UnicodeError as error:
            raise self.error(f"what follows is not text ({error})") from None

    def lines(self) -> Iterator[str]:
        """Each line as it is, for a file that has no cells."""
        for block in self.blocks():
            lines = deque(block[:-1].split("\n"))
            while lines:
                yield self._take(lines)

    def rows_in(self, block: str) -> Iterator[list[str]]:
        for self.number, line in enumerate(block[:-1].split("\n"), self.number + 1):  # noqa: B020
            if cells := self.cells(line):
                yield cells

    def took(self, lines: int) -> None:
        """The caller has read these rows itself."""
        self.number, self.rows = self.number + lines, self.rows + lines

    def cells(self, whole_line: str) -> list[str] | None:
        """None if the line is not a row."""
        self.line = line = whole_line.strip(PADDING)
        if not line.strip(_NOT_DATA) or (self._comments and _COMMENT(line)) or line in self.titles:
            return None
        if not self.rows and self._is_title(line):
            self.titles = [*self.titles[-9:], line]
            return None
        self.rows += 1
        self.separator = self.separator or separator_of(line)
        try:
            return split(whole_line, self.separator)
        except csv.Error as error:
            raise self.error(str(error)) from None

    def error(self, cause: str) -> TableError:
        """About the last line that was read."""
        message = f"line {self.number}: {cause.removesuffix('.')}. Got {self.line[:120]!r}"
        error = TableError(f"{self.path}, {message}")
        error.cause = message
        return error

    def _take(self, lines: deque[str]) -> str:
        self.number, self.line = self.number + 1, lines.popleft()
        if "\0" in self.line:
            raise self.error("binary data, so this is not a text file")
        return self.line

    def _is_plain(self, block: str) -> bool:
        """Whether every line is a row whose cells need only be split."""
        mark, block = self.separator, "\n" + block
        if mark in ("", " ") or not self.rows:
            return False
        odd = ['"', "\0", "\n#", "\n`", *self.titles, mark + "\n", *(f"\n{each}" for each in _NOT_DATA)]
        for pad in set(PADDING) - {mark, "\n"}:
            odd += [pad + mark, mark + pad, pad + "\n"] * (pad in block)
        return not any(each in block for each in odd)

    def _with_continuations(self, line: str, lines: deque[str], blocks: Iterator[str]) -> str:
        """The row that begins with `line`. A stray quote must not swallow the rows after it."""
        mark, first, parts, size = re.escape(self.separator), self.number, [line], len(line)
        opens = rf'(?:(?> *"{_QUOTED}"[^{mark}]*|(?! *")[^{mark}]*){mark})*+ *"{_QUOTED}'
        is_open = re.fullmatch(opens, line.lstrip("\ufeff"))
        while is_open:
            if not lines and (block := next(blocks, None)):
                lines += block[:-1].split("\n")
            if lines and size <= self._longest:
                parts.append(more := self._take(lines))
                size += len(more) + 1
                if re.match(rf'{_QUOTED}(?:$|" *(?:$|{mark}))', more):
                    is_open = re.fullmatch(opens, '"' + more)
                    continue
            self.number, self.line = first, line
            raise self.error("a quote opens here and is never closed; inside quotes, write a quote twice")
        return "\n".join(parts)


def split(line: str, separator: str) -> list[str]:
    """A line's cells, without quotes, padding or empty cells at the end. Raises `csv.Error`."""
    if separator == " ":
        words = re.findall(r'"[^"]+"(?!\S)|\S+', line.strip(PADDING))
        return [cell[1:-1] if cell[0] == cell[-1] == '"' else cell for cell in words] or [line]
    if '"' not in line:
        cells = line.split(separator)
    else:
        [cells] = csv.reader([line.lstrip("\ufeff")], delimiter=separator, skipinitialspace=True)
    cells = [cell.strip(PADDING) for cell in cells]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells


def separator_of(line: str) -> str:
    """A tab; else the mark that sets off a number at either end, as names may hold the others; else any."""
    if "\t" in line:
        return "\t"
    line = line.strip(_MARKS + " ")
    present = [mark for mark in _MARKS + " " if mark in line]
    for mark in present:
        if any(
            is_number(cell.strip(PADDING + '"'))
            for cell in (line.partition(mark)[0], line.rpartition(mark)[2])
        ):
            return mark
    return present[0] if present else ","


def plain_numbers(text: str) -> str:
    """Cells with a point for each decimal comma, and a hyphen for each minus sign."""
    if "," in text and (doubtful := _THOUSANDS(text)):
        raise ValueError(f"the comma in {doubtful[0]!r} could mark decimals or thousands: use a point")
    return text.replace(",", ".").replace("\N{MINUS SIGN}", "-")


def without_decimals(cell: str) -> str:
    """A whole number as a spreadsheet shows it. Exactly three zeros could be thousands, so they stay."""
    return re.sub(r"^\+?(-?\d+)(?:[.,](?:0{1,2}|0{4,}))?$", r"\1", cell)
