"""Which of a table's columns names the images, which hold labels, and what becomes of the rest."""

import os
from typing import Any, NamedTuple

from recordio.sources.options import AmbiguousSource, Opening
from recordio.sources.paths import Locator
from recordio.sources.tables import headings
from recordio.sources.tables.reading import Cells
from recordio.sources.trees import IMAGE_SUFFIXES, has_suffix, is_split
from recordio.tables import is_number

_SAMPLED_ROWS = 16


class Roles(NamedTuple):
    image: str
    labels: list[str]
    # The other columns that become fields.
    others: list[str]


def assign(cells: Cells, locator: Locator, opening: Opening) -> Roles:
    filled = [name for name, own in cells.columns.items() if any(cell is not None for cell in own)]
    image = _named(cells, "image", opening.image) if opening.image else _image_column(cells, filled, locator)
    rest = [name for name in filled if name != image]
    # Hugging Face's convention is that every column of such a file is a field.
    keeps_all = opening.kind == "fields" or os.path.basename(cells.path).startswith("metadata.")
    if opening.label is not None:
        given = [opening.label] if isinstance(opening.label, str) else opening.label
        labels = [_named(cells, "label", name) for name in given]
    else:
        labels = _label_columns(cells, rest, keeps_all)
        if len(labels) > 1:
            opening.notes.append(
                f"Each label is the numbers of {', '.join(labels)}. label= chooses among them."
            )
    others = [name for name in rest if name not in labels]
    if labels and not keeps_all:
        kept = [name for name in others if opening.label is None and _is_content(cells, name)]
        if unused := [name for name in others if name not in kept]:
            opening.notes.append(f"Columns left out: {', '.join(unused)}. kind='fields' keeps them.")
            _warn_of_splits(cells, unused, opening)
        others = kept
    return Roles(image, labels, others)


def sampled(column: list[Any]) -> list[Any]:
    """A few of a column's values, from all over it."""
    step = max(1, len(column) // _SAMPLED_ROWS)
    return [cell for cell in column[::step] if cell is not None] or [c for c in column if c is not None][:1]


def holds_image_names(column: list[Any]) -> bool:
    cells = sampled(column)
    return 2 * sum(isinstance(cell, str) and has_suffix(cell, IMAGE_SUFFIXES) for cell in cells) > len(cells)


def _named(cells: Cells, option: str, name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{option} is the name of a column, not {name!r}")
    alike = [own for own in cells.columns if headings.plain(own) == headings.plain(name)]
    if name not in cells.columns and len(alike) != 1:
        raise ValueError(f"{option}={name!r}, but the columns of {cells.path} are {list(cells.columns)}")
    return name if name in cells.columns else alike[0]


def _image_column(cells: Cells, names: list[str], locator: Locator) -> str:
    def is_found(name: str) -> bool:
        try:
            return any(locator.exists(locator.of_id(str(cell))) for cell in sampled(cells.columns[name]))
        except ValueError:
            return False

    possible = [name for name in names if not headings.is_mask_heading(name)]
    found = [name for name in possible if holds_image_names(cells.columns[name])]
    if "file_name" in found and os.path.basename(cells.path).startswith("metadata."):
        return "file_name"
    found = found or [name for name in possible if headings.is_image_heading(name)]
    if len(found) != 1:
        found = [name for name in found or possible if is_found(name)] or found
    if len(found) != 1:
        cause = (
            f"{' and '.join(found)} could each name the images" if found else "no column seems to name images"
        )
        raise AmbiguousSource(f"{cells.path}: {cause}. Choose among {names} with image= (--image).")
    return found[0]


def _label_columns(cells: Cells, names: list[str], keeps_all: bool) -> list[str]:
    if not keeps_all and sum(map(headings.is_box_heading, names)) > 1:
        raise AmbiguousSource(
            f"{cells.path} has a row for each box, which would be read as a sample each. Convert it to "
            "COCO's JSON; or for that reading, pass label= (--label) or kind='fields'."
        )
    found = [
        name for name in names if headings.is_label_heading(name) and (name.lower() != "y" or len(names) == 1)
    ]
    if len(found) > 1:
        found = [name for name in found if headings.plain(name) == "label"] or found
    if len(found) > 1 and not keeps_all:
        raise AmbiguousSource(
            f"{cells.path}: {' and '.join(found)} could each be the label. Choose with label= (--label)."
        )
    if found or keeps_all:
        return found[:1] if len(found) == 1 else []
    unknown = [
        name for name in names if not (headings.is_image_heading(name) or headings.plain(name) == "index")
    ]
    if any(_is_content(cells, name) for name in names) or any(map(headings.is_split_heading, unknown)):
        return []
    # One number in each is enough, so that a cell that is none is reported with its line.
    numeric = all(any(is_number(str(cell)) for cell in sampled(cells.columns[name])) for name in unknown)
    if len(unknown) > 1 and not numeric:
        raise AmbiguousSource(
            f"{cells.path}: which of {unknown} is the label? Choose with label= (--label), "
            "or keep each as a field with kind='fields' (--kind)."
        )
    return unknown


def _is_content(cells: Cells, name: str) -> bool:
    """Whether a column is part of the sample, and not merely about it."""
    is_mask = headings.is_mask_heading(name) and holds_image_names(cells.columns[name])
    return is_mask or headings.is_caption_heading(name) or "." in name


def _warn_of_splits(cells: Cells, names: list[str], opening: Opening) -> None:
    for name in filter(headings.is_split_heading, names):
        if len(splits := sorted(filter(is_split, set(map(str, cells.columns[name]))))) > 1:
            opening.warn(
                f"{cells.path}: the column {name!r} has {' and '.join(splits)}, and all are read together. "
                "Dataset.subset chooses rows."
            )
