"""From a table of paths to a source."""

import os
import re
from array import array
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from recordio.arguments import one_of
from recordio.errors import RecordIOError
from recordio.fields.arrays import Array
from recordio.fields.base import Field, Fields
from recordio.fields.images import ImageField
from recordio.fields.masks import MaskField
from recordio.sources import classes
from recordio.sources.columns import Column, Ragged, Texts
from recordio.sources.details import read_details
from recordio.sources.lists import IMAGE_NAME, read_list
from recordio.sources.loose import LooseFiles
from recordio.sources.options import AmbiguousSource, Opening
from recordio.sources.paths import Locator
from recordio.sources.progress import scanning
from recordio.sources.rec.labelled import LABEL_FILL
from recordio.sources.tables import headings, labels, roles, values
from recordio.sources.tables.reading import Cells, Head, read_cells, read_head
from recordio.sources.tables.source import ListedImages
from recordio.sources.trees import as_text, shared_folder
from recordio.storage.files import is_web
from recordio.storage.paths import is_rooted
from recordio.tables import is_number

_HELD_OUT = re.compile(r"(?<![a-z])(validation|valid|val|test)(?![a-z])(?=[^/]*(/metadata\.\w+)?$)")
# Bytes of another encoding, or the marks that Excel writes for letters that its encoding lacks.
_LOST_LETTERS = re.compile(r"[\udc80-\udcff]|\?\?").search
_REPORT_EVERY = 1 << 14
_FOLDERS_TRIED = 32


def open_table(paths: list[str], opening: Opening, *, needs_files: bool = True) -> LooseFiles:
    if len(paths) > 1:
        raise AmbiguousSource(
            f"{paths[0]} and {paths[1]} are tables, which open one at a time. recordio.Mix joins them."
        )
    one_of("kind", opening.kind, (None, "images", "detection", "fields"))
    [path] = paths
    head = read_head(path, opening)
    root = opening.root or os.path.dirname(path.partition("?")[0] if is_web(path) else path) or "."
    if _is_list(path, head, opening):
        source: LooseFiles = open_list(path, root, opening)
    else:
        source = _of_cells(
            read_cells(path, _with_names(path, head), opening), Locator(root, opening), opening
        )
    if needs_files:
        check_root(path, source, root, opening)
    return source


def _is_list(path: str, head: Head, opening: Opening) -> bool:
    """Whether its rows are numbers and a path, in MXNet's order or Caffe's, and no heading says otherwise."""
    if head.is_json or (head.names and (opening.image or opening.label or opening.kind == "fields")):
        return False
    row = [cell for cell in head.row if cell]
    if not head.names:
        if opening.image or opening.label:
            raise ValueError(
                f"{path} has no heading that names its columns, so image= and label= name nothing"
            )
        of_words = 0 < len(row) <= 2 and not any(map(is_number, row)) and any(map(IMAGE_NAME.search, row))
        return not of_words or (len(row) == 1 and path.lower().endswith(".lst"))
    if os.path.basename(path).startswith("metadata.") or len(row) != len(head.row):
        return False
    if len(row) > 1 and IMAGE_NAME.search(row[0]) and all(map(is_number, row[1:])):
        return path.lower().endswith(".lst") and _are_all_labels(head.names[1:])
    is_index = re.fullmatch(r"|\w*(id|idx|index)|key|n|no|number", headings.plain(head.names[0]))
    if not is_index or headings.is_label_heading(head.names[0]) or len(row) < 3:
        return False
    return (
        all(map(is_number, row[:-1]))
        and bool(IMAGE_NAME.search(row[-1]))
        and _are_all_labels(head.names[1:-1])
    )


def _are_all_labels(names: list[str]) -> bool:
    return (
        len(names) == 1
        or not any(map(headings.is_label_heading, names))
        or all(map(headings.is_label_heading, names))
    )


def _with_names(path: str, head: Head) -> Head:
    """A table with no heading is of paths alone, or of paths and the names of their classes."""
    if head.names or head.is_json:
        return head
    names = ["image" if IMAGE_NAME.search(cell) else "label" for cell in head.row]
    if names == ["image", "image"]:
        raise AmbiguousSource(f"{path} has two paths on a line. Name them in a heading, such as image,mask.")
    if len(names) == 1 or (head.separator == " " and names == ["label", "image"]):
        return head._replace(names=["image"], separator="\t")
    return head._replace(names=names)


def open_list(path: str, root: str, opening: Opening) -> ListedImages:
    """MXNet's list, or Caffe's."""
    # As in MXNet, a list that is packed may name files anywhere.
    locator = Locator(root, replace(opening, allow_outside=True) if opening.packing else opening)
    ids, lines, widths, numbers = array("Q"), array("q"), array("q"), array("d")

    def paths() -> Iterator[str]:
        for row in read_list(path, opening.stream(path)):
            ids.append(row.id)
            lines.append(row.line)
            widths.append(len(row.labels))
            numbers.extend(row.labels)
            if row.line % _REPORT_EVERY == 0:
                advance(_REPORT_EVERY)
            try:
                yield locator.of_id(row.path)
            except ValueError as error:
                raise RecordIOError(f"{path}, line {row.line}: {error}.") from None

    with scanning(f"reading {path}", "rows") as advance:
        names = Texts.of(paths())
    if not ids:
        raise RecordIOError(f"{path} has no rows.")
    if locator.outside and not opening.allow_outside:
        opening.notes.append(f"Paths that lead outside {root}: {locator.outside:,}.")
    if opening.classes is None:
        known = read_details(path, opening, records=False).classes
    else:
        known = classes.given_classes(opening.classes, opening)
    stored = Ragged(np.asarray(numbers), widths)
    return ListedImages(path, locator.root, names, stored, lines, opening, known, np.asarray(ids))


def _of_cells(cells: Cells, locator: Locator, opening: Opening) -> LooseFiles:
    image, label_names, others = roles.assign(cells, locator, opening)
    files = {"image": _paths(cells, image, locator.of_id, optional=False)}
    found = _labels(cells, label_names, opening) or (
        None if others else _folder_labels(cells, files["image"], opening)
    )
    if found and found.were_names and found.classes:
        _check_training_table(cells.path, found.classes, opening)
    if found and not others and opening.kind != "fields":
        return ListedImages(
            cells.path, locator.root, files["image"], found.values, cells.lines, opening, found.classes
        )
    if opening.kind in ("images", "detection"):
        raise ValueError(
            f"kind={opening.kind!r} needs labels alone; name their column of {cells.path} with label="
        )
    fields: Fields = {"image": ImageField()}
    columns: dict[str, Column] = {}
    if found:
        fields["label"], columns["label"] = _label_field(found.values)
    for name in others:
        column = cells.columns[name]
        is_mask = headings.is_mask_heading(name)
        is_file = (
            is_mask or name.endswith("file_name") or "image" in name.lower()
        ) and roles.holds_image_names(column)
        own = ("mask" if is_mask else name.removesuffix("_file_name")) if is_file else name
        while own in fields:
            own += "_"
        if is_file:
            files[own] = _paths(cells, name, locator, optional=True)
            fields[own] = (MaskField if is_mask else ImageField)(optional=not files[own].present.all())
            continue
        try:
            fields[own], columns[own] = values.field_of(name, column, from_json=not cells.separator)
        except UnicodeError as error:
            row = column.index(getattr(error, "object", None))
            raise cells.error(row, f"its {name} is not UTF-8; save the table in that encoding") from None
    known = found.classes if found else None
    return LooseFiles(repr(cells.path), "fields", fields, locator.root, files, columns, opening, known)


def _paths(cells: Cells, name: str, locate: Callable[[str], str], optional: bool) -> Texts:
    def path(row: int, cell: Any) -> str | None:
        if cell is None and optional:
            return None
        if type(cell) not in (str, int) or cell == "":
            raise cells.error(row, f"its {name} is {'blank' if cell in (None, '') else 'not a path'}")
        try:
            return locate(str(cell))
        except ValueError as error:
            raise cells.error(row, error) from None

    return Texts.of(path(row, cell) for row, cell in enumerate(cells.columns[name]))


def _labels(cells: Cells, names: list[str], opening: Opening) -> labels.Labels | None:
    if len(names) == 1:
        return labels.of_column(cells, names[0], opening)
    return labels.of_columns(cells, names, opening) if names else None


def _folder_labels(cells: Cells, paths: Texts, opening: Opening) -> labels.Labels | None:
    """Paths alone, as in VGGFace2's lists, have the classes that their folder would."""
    listed = list(map(str, paths[np.arange(len(paths))]))
    parts, shared = [path.split("/") for path in listed], shared_folder(listed).count("/")
    if len(cells.columns) > 1 or min(map(len, parts)) < shared + 2:
        if opening.classes is not None:
            raise ValueError(
                f"classes= names labels, and {cells.path} has none; name their column with label="
            )
        return None
    tops = [own[shared] for own in parts]
    found = sorted(set(tops))
    classes.check_are_classes(found, cells.path, opening)
    names, numbers = classes.number(list(map(as_text, found)), cells.path, opening)
    each = np.fromiter(map(dict(zip(found, numbers, strict=True)).get, tops), np.float64)
    return labels.Labels(Ragged(each, np.ones(len(each), np.int64)), names, were_names=True)


def _label_field(found: Ragged) -> tuple[Field, Column]:
    whole = bool((np.abs(found.values) <= 2**53).all() and (found.values % 1 == 0).all())
    numbers, widths = found.values.astype(np.int64 if whole else np.float64), found.lengths
    if widths.min() < widths.max():
        return Array(dtype=numbers.dtype.name, shape=(None,), fill=LABEL_FILL), Ragged(numbers, widths)
    numbers = numbers.reshape(len(widths), -1) if widths[0] > 1 else numbers
    return Array(dtype=numbers.dtype.name, shape=numbers.shape[1:]), numbers


def _check_training_table(path: str, names: list[str], opening: Opening) -> None:
    """Refuse to number `val.csv` if it lacks a class that `train.csv` has, as later labels would shift."""
    other = _HELD_OUT.sub("train", path)
    if opening.classes is not None or opening.packing or other == path or not opening.optional(other):
        return
    try:
        theirs = (
            open_table([other], replace(opening, packing=True, notes=[]), needs_files=False).classes or []
        )
    except (RecordIOError, ValueError):
        return  # It is not a table like this one.
    if clash := classes.disagreement(names, path, theirs, other):
        raise AmbiguousSource(
            f"{clash} Pass classes=Dataset({other!r}).classes, or another list of the names."
        )


def check_root(
    path: str, source: LooseFiles, root: str, opening: Opening, option: str = "root= (--root)"
) -> None:
    """Raise if the table's files seem all to be missing, as the fault is then not theirs."""
    spread = np.unique(np.linspace(0, len(source) - 1, 256).astype(np.int64))
    if source.mean_bytes or source.file_sizes(spread).any():
        return
    first, locator = str(source.names.at(0)), Locator(root, opening)
    if locator.exists(first):
        return  # It is empty, which is reported when it is read.
    advice = f"Give the folder where its paths begin as {option}."
    if _LOST_LETTERS(first):
        advice = "The names were not saved as UTF-8. Save the table again in that encoding."
    for name in opening.top(locator.root).folders[:_FOLDERS_TRIED] if opening.is_folder(locator.root) else ():
        if ".." not in first and not is_rooted(first) and locator.exists(locator.of_id(f"{name}/{first}")):
            advice = f"It is in {locator.root}{name}: pass that as {option}."
            break
    raise FileNotFoundError(
        f"{path} names files that are not there, such as {locator.whole(first)}. {advice}"
    )
