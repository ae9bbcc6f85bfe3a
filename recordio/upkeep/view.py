"""A contact sheet of a dataset's samples, as stored or after a transform."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from recordio.depiction import CELL, sheet
from recordio.errors import RecordIOError
from recordio.loading.dataset import Dataset
from recordio.storage.files import PathLike
from recordio.upkeep.census import Census
from recordio.upkeep.depict import Viewer, boxes_are_pixels


def view(
    source: PathLike,
    *,
    count: int = 48,
    start: int | None = None,
    of_class: str | int | None = None,
    transform: Any = None,
    cell: int = CELL,
    **options: Any,
) -> Image.Image:
    """`count` samples from `start`, or else spread over the dataset. `options` are those of `Dataset`."""
    with open_dataset(source, **options) as dataset:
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
        return sheet([viewer.depict(int(at), cell, seed) for at in chosen], cell)


@contextlib.contextmanager
def open_dataset(source: PathLike, box_units: Any = None, **options: Any) -> Iterator[Dataset]:
    """Unless `box_units` says, boxes are fractions if they can be, and else pixels."""
    with Dataset(source, box_units=box_units or "fractions", **options) as dataset:
        if box_units or not boxes_are_pixels(dataset):
            yield dataset
            return
    with Dataset(source, box_units="pixels", **options) as dataset:
        yield dataset


def _of_class(dataset: Dataset, name: str) -> np.ndarray:
    census = Census(dataset.source)
    number = census.names.index(name) if name in census.names else census.find(name)
    if number is None or not census.counts[number]:
        raise ValueError(f"No sample is of the class {name!r}. `recordio info` lists the classes.")
    return census.members(number)
