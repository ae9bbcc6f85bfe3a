"""`.lst` files: an index, labels and a path on each line, as im2rec writes them and as people save them."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from recordio.errors import RecordIOError
from recordio.sources.trees import IMAGE_SUFFIXES
from recordio.tables import NUMBER, PADDING, Table, has_no_number, is_number, plain_numbers, without_decimals

_EXPECTED = "A line is an index, one or more labels and a path, with tabs between them."
IMAGE_NAME = re.compile("|".join(rf"\{suffix}\b" for suffix in sorted(IMAGE_SUFFIXES)), re.IGNORECASE)
_LEADING_NUMBERS = re.compile(rf"(?:{NUMBER}\s+)+")
_LABEL_TITLE = re.compile(r"\W*(label|class|target|category)", re.IGNORECASE)


class Row(NamedTuple):
    id: int
    labels: tuple[float, ...]
    path: str
    line: int = 0


def read_list(path: str | os.PathLike[str], stream: "io.BufferedReader[Any] | None" = None) -> Iterator[Row]:
    """Each row of a list, in order. A line that is not a row, a title, a comment or blank is an error.

    Fields may also be separated by commas, semicolons, bars or spaces. Caffe's `path label` rows, and
    InsightFace's `aligned path identity ...`, are numbered from 0.
    """
    with Table(path, _is_title, stream=stream) as table:
        for fields in table:
            separator = table.separator
            if separator == " " or (separator == "\t" and "\t" not in table.line):
                fields = _split_at_spaces(table.line)
            while len(fields) > 1 and not fields[0]:
                del fields[0]
            try:
                if table.rows == 1:
                    path_first = not is_number(fields[0])
                    of_faces = _is_face_row(fields)
                    if table.titles and not path_first and _LABEL_TITLE.match(table.titles[-1]):
                        raise ValueError("the heading puts a label first, where the index belongs")
                if of_faces:
                    yield _face_row(fields, separator, table.rows - 1, table.number)
                elif path_first:
                    yield _caffe_row(fields, separator, table.rows - 1, table.number)
                else:
                    yield _row(fields, separator, table.number, table.ended)
            except ValueError as error:
                raise table.error(f"{error}. {_EXPECTED}") from None
    if table.titles and not table.rows:
        raise RecordIOError(f"{path}: no line is a row. {_EXPECTED} Got {table.titles[0][:120]!r}")


def format_row(index: int, labels: Iterable[str], path: str) -> str:
    """One line of a list, from labels that are already text."""
    if re.search(r"[\t\r\n]", path) or path != path.strip(PADDING):
        raise RecordIOError(f"{path!r}: a list cannot hold a name with a tab, line break or outer space.")
    if path.startswith('"'):
        path = '"' + path.replace('"', '""') + '"'
    return "\t".join([str(index), *labels, path]) + "\n"


def _is_title(line: str) -> bool:
    """Whether a line above the first row can be passed over without losing an image."""
    words = line.split() or [""]
    spaced_row = any(map(is_number, (words[0], words[-1]))) and re.search(r"\w[/\\.]\w", line)
    is_count = line.isdecimal()  # As CelebA's lists begin.
    return is_count or (has_no_number(line) and not (IMAGE_NAME.search(line) or spaced_row))


def _split_at_spaces(line: str) -> list[str]:
    numbers = _LEADING_NUMBERS.match(line)
    if numbers and not is_number(line[numbers.end() :]):
        fields = [*numbers[0].split(), line[numbers.end() :]]
    else:
        fields = line.split()
        labels = next((at for at, field in enumerate(reversed(fields)) if not is_number(field)), len(fields))
        if 0 < labels < len(fields):
            fields = [line.rsplit(None, labels)[0], *fields[-labels:]]
        elif not labels:
            fields = [line]
    return [field.strip('"') or field for field in fields]


def _row(fields: Sequence[str], separator: str, number: int, ended: bool) -> Row:
    if not ended and is_number(fields[-1]):
        raise ValueError("the last line is cut off before its path")
    if len(fields) < 3:
        raise ValueError(f"only {len(fields)} of the three fields")
    if not fields[-1]:
        raise ValueError("the path is blank")
    if fields[-1][-1:].isdigit() and is_number(fields[-1]):
        raise ValueError("the last field is a number, not a path")
    return Row(_index(fields[0]), tuple([label_of(x, separator) for x in fields[1:-1]]), fields[-1], number)


def _caffe_row(fields: Sequence[str], separator: str, index: int, number: int) -> Row:
    if not fields[0]:
        raise ValueError("the first field is blank")
    if len(fields) < 2:
        raise ValueError("a path with no label")
    if is_number(fields[0]):
        raise ValueError("this line begins with a number, where those above begin with a path")
    if IMAGE_NAME.search(fields[-1]):
        raise ValueError(f"the index {fields[0]!r} is not a number")
    return Row(index, tuple([label_of(x, separator) for x in fields[1:]]), fields[0], number)


def _is_face_row(fields: Sequence[str]) -> bool:
    """After the identity there may be a box, and then five landmarks."""
    return (
        len(fields) in (3, 7, 17)
        and fields[0] in ("0", "1")
        and bool(IMAGE_NAME.search(fields[1]))
        and all(map(is_number, fields[2:]))
    )


def _face_row(fields: Sequence[str], separator: str, index: int, number: int) -> Row:
    if not _is_face_row(fields):
        raise ValueError("this is not InsightFace's `aligned path identity`, as the lines above are")
    return Row(index, (label_of(fields[2], separator),), fields[1], number)


def _index(text: str) -> int:
    whole = text if text.isdecimal() else without_decimals(text)
    if not whole.isdecimal() or len(whole) > 20 or int(whole) >= 2**64:
        raise ValueError(f"the index {text[:40]!r} is not a whole number from 0 to 2^64 - 1 in plain digits")
    return int(whole)


def label_of(text: str, separator: str) -> float:
    if "," in text and separator != ";" and re.fullmatch(r"[-+]?\d+,\d{1,3}", text):
        raise ValueError(f"the comma in {text!r} could mark decimals, thousands or two labels: use a point")
    plain = text if "," not in text and text.isascii() else plain_numbers(text)
    try:
        return float(plain)
    except ValueError:
        raise ValueError(f"the label {text[:40]!r} is not a number" if text else "a label is blank") from None
