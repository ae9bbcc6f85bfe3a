"""YOLO's sets: for each image a text file, with a class's number and a box in fractions on each line."""

import os
import re
from typing import Any

import numpy as np
import yaml

from recordio.errors import RecordIOError
from recordio.sources.annotated.objects import AnnotatedImages, Objects, contents_of
from recordio.sources.classes import given_classes, number
from recordio.sources.options import AmbiguousSource, Opening
from recordio.sources.trees import ImageTree, is_split, labels_across, spellings, stem
from recordio.storage.paths import absolute, join
from recordio.tables import PADDING, decoded

_NAMES_FILES = ("classes.txt", "obj.names", "classes.names")
_LAYOUT_FOLDER = re.compile(r"/(images|labels)(?=/)", re.IGNORECASE)
_MOST_SETTINGS_BYTES = 1 << 22
# Boxes stray a little outside their image, but a number beyond this is in pixels.
_LARGEST_FRACTION = 2


def open_yolo(paths: list[str], opening: Opening) -> AnnotatedImages:
    if len(paths) > 1:
        raise AmbiguousSource(
            f"{paths[0]}: name one folder or YAML file of a YOLO set. recordio.Mix joins several."
        )
    folder, settings = paths[0], None
    if not opening.is_folder(folder):
        settings = _settings(folder, opening)
        folder = opening.root or _only_split(folder, settings, opening)
    folder = absolute(folder)
    tree = ImageTree(opening.walk(folder))
    images = list(tree.paths())
    if len(splits := sorted({part for part in tree.parts() if is_split(part)})) > 1:
        example = join(folder, os.path.dirname(images[0]))
        raise AmbiguousSource(
            f"{folder} holds the images of {' and '.join(splits)}. Open each apart, as {example}."
        )
    texts = _label_files(folder, tree, images, opening)
    settings = settings or _settings_near(folder, [text for text in texts if text], opening)
    classes, numbers = _classes(settings.get("names"), folder, opening)

    rows: list[list[float]] = []
    counts, labelled = np.zeros(len(images), np.int64), [at for at, text in enumerate(texts) if text]
    for at, data in zip(labelled, contents_of([texts[at] for at in labelled], opening), strict=True):
        own = _objects(data, texts[at], None if numbers is None else len(numbers), "kpt_shape" in settings)
        counts[at] = len(own)
        rows += own
    table = np.array(rows, np.float64).reshape(-1, 5)
    labels = table[:, 0].astype(np.int64)
    objects = Objects(images, counts, table[:, 1:], labels if numbers is None else numbers[labels])
    return AnnotatedImages(repr(paths[0]), folder, objects, classes, opening)


def _label_files(folder: str, tree: ImageTree, images: list[str], opening: Opening) -> list[str]:
    """Each image's file, under `labels` for the last `images` or else beside it; "" if it has none."""
    found = {join(folder, path) for path in tree.others if path.lower().endswith(".txt")}
    if across := next(filter(opening.is_folder, labels_across(folder)), None):
        found |= {across + listed.path + name for listed in opening.walk(across) for name in listed.files}
    by_stem = {_lowered(stem(path)): path for path in found if path.lower().endswith(".txt")}
    stems = (_lowered(stem(join(folder, image))) for image in images)
    texts = [by_stem.get(_across(own)) or by_stem.get(own, "") for own in stems]
    if not any(texts):
        raise RecordIOError(f"{folder}: no image has a .txt file of its name, beside it or under labels/.")
    folders = {os.path.dirname(text) for text in texts if text}
    lonely = [
        path
        for path in by_stem.values()
        if os.path.dirname(path) in folders and not path.endswith(_NAMES_FILES)
    ]
    if lonely := sorted(set(lonely) - set(texts)):
        opening.warn(
            f"{folder}: label files with no image are left out: {len(lonely):,}, such as {lonely[0]}."
        )
    return texts


def _lowered(path: str) -> str:
    """With `Images` and `Labels` in small letters."""
    return _LAYOUT_FOLDER.sub(lambda name: name[0].lower(), path)


def _across(path: str) -> str:
    above, found, below = path.rpartition("/images/")
    return f"{above}/labels/{below}" if found else path


def _objects(data: bytes, path: str, classes: int | None, has_keypoints: bool) -> list[list[float]]:
    """Each object's class and corners. An outline gives its hull. A confidence or keypoints are ignored."""
    rows = []
    for line_number, line in enumerate(decoded(data, "replace").splitlines(), 1):
        if not (words := line.strip(PADDING).replace(", ", " ").split()):
            continue
        try:
            label, *values = map(float, words[0].split(",") if len(words) == 1 else words)
            rows.append([_label(label, classes), *_corners(values, has_keypoints)])
        except ValueError as error:
            cause = "expected a class's number, then numbers with points" if "float" in str(error) else error
            raise RecordIOError(f"{path}, line {line_number} is {line[:80]!r}: {cause}.") from None
    return rows


def _label(label: float, classes: int | None) -> float:
    if not (label.is_integer() and 0 <= label < (classes or 2**24)):
        raise ValueError(
            "the class is a whole number from 0"
            + f" to {(classes or 0) - 1}, by the set's names" * bool(classes)
        )
    return label


def _corners(values: list[float], has_keypoints: bool) -> list[float]:
    if len(values) in (4, 5) or (has_keypoints and len(values) > 4):
        x, y, width, height = values = values[:4]
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif len(values) > 4 and len(values) % 2 == 0:
        corners = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    else:
        raise ValueError(
            "expected a box or an outline after the class; keypoints need a kpt_shape in data.yaml"
        )
    if not all(abs(value) <= _LARGEST_FRACTION for value in values):
        raise ValueError("a box is its centre, width and height as fractions of the image, not in pixels")
    if corners[2] < corners[0] or corners[3] < corners[1]:
        raise ValueError("the box's width or height is negative")
    return corners


def _classes(
    names: list[str] | None, folder: str, opening: Opening
) -> tuple[list[str] | None, np.ndarray | None]:
    """The names in label order, and the label of each stored number."""
    if names:
        return number(names, folder, opening)
    given = None if opening.classes is None else given_classes(opening.classes, opening)
    return given, None if given is None else np.arange(len(given))


def _settings_near(folder: str, texts: list[str], opening: Opening) -> dict[str, Any]:
    """From the nearest YAML file that has names, or else the nearest list of them."""
    places, place = [folder, os.path.dirname(texts[0])], folder
    # Only folders of the set's own layout are left upwards: what lies above those is another's.
    while is_split(name := os.path.basename(place)) or name.lower() == "images":
        place = os.path.dirname(place)
        places += [place, *(join(place, name) for name in spellings("labels"))]
    for place in filter(opening.is_folder, dict.fromkeys(places)):
        files = opening.top(place).files
        found = [
            _settings(join(place, name), opening)
            for name in files
            if name.lower().endswith((".yaml", ".yml"))
        ]
        if len({tuple(each["names"]) for each in found if each.get("names")}) > 1:
            raise AmbiguousSource(
                f"{place} has YAML files with other names for the classes. Open one, with root={folder!r}."
            )
        if named := [each for each in found if each.get("names")]:
            return named[0]
        for name in [name for name in _NAMES_FILES if name in files]:
            return {"names": given_classes(join(place, name), opening)}
    return {}


def _settings(path: str, opening: Opening) -> dict[str, Any]:
    """With `names` as a list. All is read as text, so that a class called `no` or `007` keeps its name."""
    with opening.stream(path) as file:
        try:
            settings = yaml.load(file.read(_MOST_SETTINGS_BYTES), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise RecordIOError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict):
        return {}
    if isinstance(names := settings.get("names", []), dict):
        names = [names.get(str(label)) for label in range(len(names))]
    if (
        not isinstance(names, list)
        or not all(isinstance(name, str) for name in names)
        or len(set(names)) < len(names)
    ):
        raise RecordIOError(f"{path}: `names` is a list of different names, or a map from 0, 1, ... to them.")
    return settings | {"names": names}


def _only_split(path: str, settings: dict[str, Any], opening: Opening) -> str:
    """The folder of images that a YAML file names, if it names one only."""
    splits = {name: value for name, value in settings.items() if is_split(name) and value}
    if len({repr(value) if isinstance(value, str) else name for name, value in splits.items()}) != 1:
        raise AmbiguousSource(
            f"{path} names the images of {' and '.join(splits) or 'no split'}. "
            "Give the folder of one as root= (--root)."
        )
    here, [name, *_] = os.path.dirname(path) or ".", splits.values()
    top, own = (str(each).replace("\\", "/") for each in (settings.get("path", ""), name))
    # Exports are often moved, and keep a `path` or a leading `../` that no longer holds.
    for relative in join(top, own), own, own.removeprefix("../"):
        if opening.is_folder(folder := join(here, relative)):
            try:
                opening.check_inside(relative, here)
            except ValueError as error:
                raise RecordIOError(f"{path}: {error}") from None
            return folder
    raise RecordIOError(f"{path}: {str(name)[:100]} is no folder of images. Give that as root= (--root).")
