"""A contact sheet of a dataset's samples, as stored or after a transform."""

import contextlib
import os
import random
from typing import Any

import numpy as np
from PIL import Image

from recordio import draw
from recordio.errors import RecordIOError
from recordio.loading.dataset import Dataset
from recordio.storage.files import PathLike
from recordio.upkeep.census import Census
from recordio.upkeep.depict import Depiction, Picture, Viewer, boxes_are_pixels

_MOST_PICTURES_OF_A_SAMPLE = 12


def view(
    source: PathLike,
    *,
    count: int = 48,
    start: int | None = None,
    of_class: str | int | None = None,
    transform: Any = None,
    cell: int = 160,
    **options: Any,
) -> Image.Image:
    """`count` samples from `start`, or else spread over the dataset. `options` are those of `Dataset`."""
    if options.get("box_units") is None:
        options.pop("box_units", None)
    with contextlib.ExitStack() as opened:
        dataset = opened.enter_context(Dataset(source, **options))
        if "box_units" not in options and boxes_are_pixels(dataset):
            dataset = opened.enter_context(Dataset(source, box_units="pixels", **options))
        if not len(dataset) or not (viewer := Viewer(dataset, transform)).has_images:
            advice = "`recordio info` describes it, and --field NAME=image says which array is one."
            raise RecordIOError(f"{dataset} has no images to show. {advice}")
        chosen: Any = range(len(dataset)) if of_class is None else _of_class(dataset, str(of_class))
        if start is None:
            count = min(count, len(chosen))
            chosen = [chosen[at * len(chosen) // count] for at in range(count)]
        elif not len(chosen := chosen[start : start + count]):
            raise ValueError(f"There is no sample {start:,} to start from.")
        seed = random.getrandbits(63)
        tiles = [tile for at in chosen for tile in _tiles(viewer.depict(int(at), cell, seed))]
    images, captions, boxes, points = zip(*tiles, strict=True)
    return draw.contact_sheet(images, captions, boxes=boxes, points=points, cell=cell)


def _of_class(dataset: Dataset, name: str) -> np.ndarray:
    census = Census(dataset.source)
    number = census.names.index(name) if name in census.names else census.find(name)
    if number is None or not census.counts[number]:
        raise ValueError(f"No sample is of the class {name!r}. `recordio info` lists the classes.")
    return census.members(number)


def _tiles(sample: Depiction) -> list[tuple[np.ndarray, str, list[draw.Box], list[draw.Point]]]:
    """One for each of its pictures."""
    name = os.path.basename(sample.path) if sample.key is None else f"key {sample.key}"
    text = next((value for value in sample.values.values() if isinstance(value, str)), "")
    title = "UNREADABLE" if sample.error else " ".join((sample.title or text)[:200].split())
    if not sample.pictures:
        return [(np.zeros((1, 1), np.uint8), f"{title}\n{name}", [], [])]
    tiles = []
    for number, picture in enumerate(sample.pictures[:_MOST_PICTURES_OF_A_SAMPLE]):
        first = f"{picture.name}, {number + 1} of {len(sample.pictures)}" if number else title
        scale = max(picture.pixels.shape[:2]) / max(picture.size)
        boxes = [
            (x0 * scale, y0 * scale, x1 * scale, y1 * scale, tag) for x0, y0, x1, y1, tag in picture.boxes
        ]
        points = [((x + 0.5) * scale, (y + 0.5) * scale, number) for x, y, number in picture.points]
        tiles.append((_tinted(picture), "{}\n{}, {} x {}".format(first, name, *picture.size), boxes, points))
    return tiles


def _tinted(picture: Picture) -> np.ndarray:
    if picture.tint is None:
        return picture.pixels
    image, tint = Image.fromarray(picture.pixels), Image.fromarray(picture.tint)
    image.paste(tint, mask=tint)
    return np.asarray(image)
