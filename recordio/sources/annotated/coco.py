"""COCO's JSON: boxes, and on request instance masks, keypoints, crowds and the categories' own ids."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from recordio.errors import RecordIOError
from recordio.fields.coordinates import Keypoints, KeypointsField
from recordio.fields.masks import MasksField
from recordio.limits import MAX_PIXELS
from recordio.sources.annotated.objects import AnnotatedImages, Marking, Objects, requested
from recordio.sources.annotated.segments import Segments
from recordio.sources.classes import number
from recordio.sources.columns import Ragged
from recordio.sources.options import AmbiguousSource, Opening
from recordio.sources.paths import Locator
from recordio.sources.trees import is_split
from recordio.storage.files import is_url
from recordio.storage.paths import absolute, is_rooted, join

_FURTHER = ("masks", "keypoints", "crowd", "category_ids")


class _Annotation(NamedTuple):
    id: Any
    image_id: Any
    category_id: Any
    bbox: Any
    crowd: bool
    segmentation: str | None
    keypoints: Any


def open_coco(paths: list[str], opening: Opening) -> AnnotatedImages:
    if len(paths) > 1 or opening.is_folder(paths[0]):
        raise AmbiguousSource(
            f"{paths[0]}: name one JSON file of COCO's annotations. recordio.Mix joins several."
        )
    path, wanted = paths[0], requested(opening, _FURTHER)
    try:
        with opening.stream(path) as file:
            # Each annotation is cut down as it is parsed, since its outline takes most of the memory.
            document = json.load(file, object_hook=partial(_compact, wanted))
        objects, classes = _objects(document, wanted, path, opening)
        root = opening.root or _images_folder(path, objects.paths[:1], opening)
        for name in objects.paths:
            opening.check_inside(name, root)
    except (ValueError, TypeError, RecursionError) as error:
        raise RecordIOError(f"{path}: {error}") from None
    return AnnotatedImages(repr(path), root, objects, classes, opening)


def _images_folder(path: str, names: Sequence[str], opening: Opening) -> str:
    """The file's own folder, unless these images are not there and just one of the usual places has them."""
    here, file = os.path.split(path)
    if is_url(path) or any(".." in name or is_rooted(name) for name in names):
        return here or "."
    splits = list(filter(is_split, re.split(r"[-_.]", file)))
    tops = [here]
    if os.path.basename(own := absolute(here)).lower() == "annotations":
        tops.append(os.path.dirname(own))
    below = [["images"], *([split] for split in splits), *(["images", split] for split in splits)]
    places = [here or ".", *(join(top, *parts) for top in tops for parts in below)]
    found = [place for place in places if all(map(Locator(place, opening).exists, names))]
    return found[0] if len(found) == 1 else places[0]


def _compact(wanted: list[str], entry: dict[str, Any]) -> Any:
    if "image_id" not in entry or ("width" in entry and "bbox" not in entry):  # An image may have one too.
        return entry
    outline = json.dumps(entry.get("segmentation"), separators=(",", ":")) if "masks" in wanted else None
    points = entry.get("keypoints") if "keypoints" in wanted else None
    crowd = entry.get("iscrowd") not in (None, 0, "0")
    return _Annotation(
        entry.get("id"),
        entry["image_id"],
        entry.get("category_id"),
        entry.get("bbox"),
        crowd,
        outline,
        points,
    )


def _objects(document: Any, wanted: list[str], path: str, opening: Opening) -> tuple[Objects, list[str]]:
    images, categories = _entries(document, "images"), _entries(document, "categories", needed=False)
    rows, sizes = _numbered(images, "image"), np.array(list(map(_size, images)), np.int64).reshape(-1, 2)
    paths = list(map(_file_name, images))
    categories.sort(key=lambda entry: (isinstance(entry["id"], str), entry["id"]))
    places = _numbered(categories, "category")
    names = [str(entry["id"] if entry.get("name") is None else entry["name"]) for entry in categories]
    repeats = Counter(names)
    names = [
        f"{name} ({entry['id']})" if repeats[name] > 1 else name
        for name, entry in zip(names, categories, strict=True)
    ]
    classes, labels = number(names, path, opening)

    every = document.get("annotations") or []
    for each in every:
        _check(each, rows, places)
    kept = sorted(
        (each for each in every if "crowd" in wanted or not each.crowd), key=lambda each: rows[each.image_id]
    )
    if len(kept) < len(every):
        opening.notes.append(
            f"Crowds left out: {len(every) - len(kept):,}. annotations=['crowd'] keeps and marks them."
        )
    boxes = np.array([each.bbox for each in kept], np.float64).reshape(-1, 4)
    if (boxes % 1).any() and boxes.max() <= 1:
        raise ValueError(
            "no bbox has a number above 1, so they are fractions of the image. COCO's are in pixels: "
            "multiply them by the image's width and height"
        )
    whole_ids = all(type(id) is int and 0 <= id < 2**64 for id in rows)
    objects = Objects(
        paths,
        np.bincount([rows[each.image_id] for each in kept], minlength=len(images)),
        np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
        labels[[places[each.category_id] for each in kept]],
        sizes,
        np.array(list(rows), np.uint64) if whole_ids else None,
    )
    if "masks" in wanted:
        column = Segments([each.segmentation or "null" for each in kept], objects.counts, sizes)
        objects.more["masks"] = MasksField(dtype="uint8", shape=(None, None, None)), column
    if "keypoints" in wanted:
        objects.more["keypoints"] = _keypoints(kept, categories, objects.counts)
    if "crowd" in wanted:
        objects.more["crowd"] = objects.per_box(np.array([each.crowd for each in kept], bool))
    if "category_ids" in wanted:
        objects.more["category_ids"] = objects.per_box(
            np.array([each.category_id for each in kept], np.int64)
        )
    return objects, classes


def _entries(document: Any, name: str, needed: bool = True) -> list[dict[str, Any]]:
    entries = document.get(name, None if needed else []) if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise ValueError(f"it has no list of {name!r}, as COCO's annotations have")
    for at, entry in enumerate(entries):
        id = entry.get("id") if isinstance(entry, dict) else None
        if isinstance(id, float) and id.is_integer():  # As pandas saves a column that had a gap.
            entry["id"] = int(id)
        elif not isinstance(id, int | str):
            raise ValueError(f"entry {at} of {name!r} has no id")
    return entries


def _numbered(entries: list[dict[str, Any]], what: str) -> dict[Any, int]:
    places: dict[Any, int] = {}
    for at, entry in enumerate(entries):
        if places.setdefault(entry["id"], at) != at:
            raise ValueError(
                f"the {what} id {entry['id']!r} is given twice, so its annotations are ambiguous"
            )
    return places


def _size(image: dict[str, Any]) -> tuple[int, int]:
    try:
        width, height = (int(float(image[side])) for side in ("width", "height"))
    except (KeyError, TypeError, ValueError, OverflowError):
        width = height = 0
    if min(width, height) < 1:
        raise ValueError(
            f"image {image['id']!r} needs a width and a height, which say what its boxes were drawn on"
        )
    if width * height > MAX_PIXELS:
        raise ValueError(f"image {image['id']!r} is {width} x {height}, over {MAX_PIXELS:,} pixels in all")
    return width, height


def _file_name(image: dict[str, Any]) -> str:
    # LVIS names an image only by its address, which ends in its folder and name.
    name = image.get("file_name") or "/".join(str(image.get("coco_url", "")).split("/")[-2:])
    if not name or not isinstance(name, str) or "\0" in name:
        raise ValueError(f"image {image['id']!r} has no file_name")
    return name.replace("\\", "/")


def _check(each: Any, images: dict[Any, int], categories: dict[Any, int]) -> None:
    if not isinstance(each, _Annotation):
        raise ValueError(f"an annotation has no image_id: {str(each)[:100]}")
    box = each.bbox
    if box is None:
        raise ValueError(
            f"annotation {each.id!r} has no bbox. Files of captions or panoptic segments are not read"
        )
    numbers = (
        type(box) is list and len(box) == 4 and all(type(v) in (int, float) and abs(v) < 1e9 for v in box)
    )
    if not numbers or min(box[2:]) < 0:
        raise ValueError(
            f"the bbox of annotation {each.id!r} is {str(box)[:100]}, not [left, top, width, height]"
            + (": a side is negative" if numbers else " as four numbers")
        )
    for what, id, known in (("image", each.image_id, images), ("category", each.category_id, categories)):
        if not isinstance(id, int | float | str) or id not in known:
            twins = [other for other in known if str(other) == str(id)]
            advice = (
                f"It has {twins[0]!r}: write ids all as numbers or all as text"
                if twins
                else f"Add the {what}, or remove its annotations"
            )
            raise ValueError(
                f"annotation {each.id!r} is of the {what} {id!r}, which the file does not list. {advice}"
            )


def _keypoints(
    kept: list[_Annotation], categories: list[dict[str, Any]], counts: np.ndarray
) -> tuple[Any, Any]:
    """An object that has none, as a crowd, has them all invisible."""
    skeletons = {tuple(map(str, entry["keypoints"])) for entry in categories if entry.get("keypoints")}
    lengths = {3 * len(names) for names in skeletons} or {
        len(each.keypoints) for each in kept if each.keypoints
    }
    if len(skeletons) > 1 or len(lengths) != 1 or (length := lengths.pop()) % 3:
        raise ValueError(
            "annotations=['keypoints'] needs one list of keypoints for all the categories that have any"
        )
    points = np.zeros((len(kept), length), np.float32)
    for row, each in enumerate(kept):
        if each.keypoints:
            if type(each.keypoints) is not list or len(each.keypoints) != length:
                raise ValueError(
                    f"annotation {each.id!r} lacks an x, a y and a visibility for {length // 3} keypoints"
                )
            points[row] = each.keypoints
    names = [name.lower() for name in next(iter(skeletons), ())]
    mirrored = [
        re.sub(r"left|(?<![a-z])l(?![a-z])", lambda side: "right" if side[0] == "left" else "r", name)
        for name in names
    ]
    pairs = tuple(
        (at, names.index(other)) for at, other in enumerate(mirrored) if other != names[at] and other in names
    )
    field = KeypointsField(dtype="float32", shape=(None, length // 3, 3), flip_pairs=pairs or None)
    return field, Marking(
        Ragged(points.reshape(len(kept), length // 3, 3), counts), partial(Keypoints, flip_pairs=pairs)
    )
