"""The labels in a table's cells: numbers or the names of classes, one or several to a cell."""

import ast
import re
from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from recordio.sources import classes
from recordio.sources.columns import Ragged
from recordio.sources.lists import label_of
from recordio.sources.options import AmbiguousSource, Opening
from recordio.sources.rec.labelled import LABEL_FILL
from recordio.sources.tables.headings import is_plural, plain
from recordio.sources.tables.reading import Cells
from recordio.sources.trees import as_text
from recordio.tables import is_number

# How spreadsheets, R and databases write that there is no value.
_NO_VALUE = re.compile(r"#[A-Z/0]+[!?]?|N/A|n/a|NA|NaN|nan|NULL|\\N").fullmatch
_TRUTHS = {"true": "1", "false": "0"}
_LONGEST_LIST = 1 << 14


class Labels(NamedTuple):
    values: Ragged  # float64, and at least one for each row.
    classes: list[str] | None
    were_names: bool = False


def of_columns(cells: Cells, names: list[str], opening: Opening) -> Labels:
    """A number from each of several columns."""
    table = np.empty((len(cells.lines), len(names)))
    for at, name in enumerate(names):
        column = [_text(cell) for cell in cells.columns[name]]
        numbers = _each_distinct(
            cells, column, lambda cell: label_of(_TRUTHS.get(cell.lower(), cell), cells.separator), name
        )
        table[:, at] = [numbers[cell] for cell in column]
    return Labels(Ragged(table.ravel(), np.full(len(table), len(names))), _given(opening))


def of_column(cells: Cells, name: str, opening: Opening) -> Labels:
    column, given = [_text(cell) for cell in cells.columns[name]], _given(opening)
    counts = Counter(column)
    mark, known = _mark_between_labels(cells, name, counts, given), set(given or ())
    listed = _each_distinct(
        cells, column, lambda cell: [cell] if cell in known else _labels_in(cell, mark), name
    )
    words = set(chain.from_iterable(listed.values()))
    several = any(len(own) > 1 or (cell[:1] == "[" and own != [cell]) for cell, own in listed.items())
    for cell, own in listed.items():
        if (not own and not several) or any(_NO_VALUE(word) and word not in known for word in own):
            advice = "fill it in, or remove the row" + "; if it is a class, name it in classes=" * bool(own)
            raise cells.error(
                column.index(cell), f"its {name} is {repr(cell) if cell else 'blank'}; {advice}"
            )

    texts = {word for word in words if not is_number(word)}
    are_names = bool(texts) or (bool(known) and words <= known)
    if texts and not given and 2 * sum(counts[word] for word in words - texts) > len(column):
        row = next(row for row, cell in enumerate(column) if not texts.isdisjoint(listed[cell]))
        cause = f"its {name} {column[row]!r} is no number, as most are; if all are names, pass classes="
        raise cells.error(row, cause)
    if are_names:
        found = sorted(words)
        if not given:
            _check_spelling(cells, column, listed)
        given, numbers = classes.number(list(map(as_text, found)), cells.path, opening)
        number: Callable[[str], float] = dict(zip(found, numbers.tolist(), strict=True)).__getitem__
    else:
        number = lambda word: label_of(word, cells.separator)  # noqa: E731
    values = _each_distinct(cells, column, lambda cell: [*map(number, listed[cell])] or [LABEL_FILL], name)
    rows = list(map(values.__getitem__, column))
    ragged = Ragged(np.fromiter(chain.from_iterable(rows), np.float64), np.fromiter(map(len, rows), np.int64))
    return Labels(ragged, given, are_names)


def _check_spelling(cells: Cells, column: list[str], listed: dict[str, list[str]]) -> None:
    """A class that is typed in two ways would become two."""
    spellings: dict[str, str] = {}
    for cell, words in listed.items():
        for word in words:
            other = spellings.setdefault(normalize("NFKC", word).casefold().rstrip(".") or word, word)
            if other != word or "\n" in word:
                cause = (
                    f"{word!a} may be {other!a} of an earlier line"
                    if other != word
                    else f"{word!r} has a line break"
                )
                raise cells.error(column.index(cell), f"{cause}; mend it, or name every class in classes=")


def _given(opening: Opening) -> list[str] | None:
    return None if opening.classes is None else classes.given_classes(opening.classes, opening)


def _text(cell: Any) -> str:
    """A JSON value as CSV would hold it."""
    if type(cell) is str:
        return cell
    return "" if cell is None else str(int(cell)) if type(cell) is bool else repr(cell)


def _each_distinct(
    cells: Cells, column: list[str], function: Callable[[str], Any], name: str
) -> dict[str, Any]:
    results = {}
    for cell in dict.fromkeys(column):
        try:
            results[cell] = function(cell)
        except ValueError as error:
            raise cells.error(column.index(cell), f"in the column {name!r}, {error}") from None
    return results


def _labels_in(cell: str, mark: str | None) -> list[str]:
    if cell[:1] == "[" and cell[-1] == "]":
        if re.fullmatch(r"[\d\s.,eE+-]*", cell[1:-1]):  # NumPy prints no commas.
            return cell[1:-1].replace(",", " ").split()
        try:
            items = ast.literal_eval(re.sub(r"'\s+'", "', '", cell)) if len(cell) < _LONGEST_LIST else None
        except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            items = [item.strip() for item in cell[1:-1].split(",")]
        if not isinstance(items, list) or not all(isinstance(item, str | int | float) for item in items):
            raise ValueError(f"{cell[:40]!r} is not a list of labels")
        return list(map(_text, items))
    return [word for part in (cell.split(mark) if mark else [cell]) if (word := part.strip())]


def _mark_between_labels(
    cells: Cells, name: str, counts: Counter[str], given: list[str] | None
) -> str | None:
    """Spaces and commas part several labels, but also the words of one, as in `golden retriever`."""
    known = set(given or ())
    distinct = [cell for cell in counts if cell and cell[0] != "[" and cell not in known]
    mark = next((mark for mark in "|;, " if any(mark in cell for cell in distinct)), None)
    if mark in (None, "|", ";"):
        return mark
    split = [_labels_in(cell, mark) for cell in distinct]
    several, words = [own for own in split if len(own) > 1], set(chain.from_iterable(split))
    if all(map(is_number, words)):  # With one comma, they may be decimals.
        return mark if mark == " " or is_plural(name) or max(map(len, split)) > 2 else None
    if given:
        return mark if any(known.issuperset(own) for own in several) else None
    of_lone_words = sum(all(word in counts for word in own) for own in several)
    recombined = len(distinct) >= len(words)
    if plain(name) == "tags" or 2 * of_lone_words >= len(several) or (is_plural(name) and recombined):
        return mark
    if not (is_plural(name) or (recombined and (mark == "," or not words.isdisjoint(counts)))):
        return None
    example = next(cell for cell in distinct if mark in cell)
    raise AmbiguousSource(
        f"{cells.path}: in the column {name!r}, {example!r} could be one class or several. "
        "Name the classes with classes= (--classes), or put | between labels."
    )
