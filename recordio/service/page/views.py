"""The answers to the page's questions, as plain data."""

import glob
import math
import os
import re
import weakref
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from recordio import limits
from recordio.lazy import cached_property
from recordio.loading.dataset import Dataset
from recordio.service import quotas
from recordio.service.folder import Folder, Opened
from recordio.service.page.cards import CARD, WHOLE, Room, card
from recordio.storage.paths import join
from recordio.transforms.enlarging import enlarging_up_to
from recordio.upkeep.census import Census
from recordio.upkeep.depict import Viewer, boxes_are_pixels
from recordio.upkeep.finding import find, holds_text
from recordio.upkeep.info import image_spread
from recordio.upkeep.recipe_text import parse_transform

PAGE_SIZE, CLASSES_AT_ONCE = 24, 200
_MOST_DATASETS = 5000
_SECONDS_A_SEARCH = 0.5  # The page then asks for more, so that a long search holds up nobody.

Query = Mapping[str, str]


class _Known:
    """What is worked out once for a dataset."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    @cached_property
    def boxes_are_pixels(self) -> bool:
        return boxes_are_pixels(self.dataset)

    @cached_property
    def has_images(self) -> bool:
        return Viewer(self.dataset).has_images

    @cached_property
    def holds_text(self) -> bool:
        return holds_text(self.dataset.source)

    @cached_property
    def images(self) -> dict[str, Any] | None:
        return image_spread(self.dataset.source)

    @cached_property
    def census(self) -> Census:
        return Census(self.dataset.source)

    @cached_property
    def folded_names(self) -> list[str]:
        return [name.casefold() for name in self.census.names]

    @cached_property
    def orders(self) -> dict[str, np.ndarray]:
        names, counts = self.folded_names, self.census.counts
        # Numbers go by their values, so that 9 is before 10.
        by_name = sorted(range(len(names)), key=lambda at: names[at].zfill(20 * names[at].isdecimal()))
        largest, smallest = (np.argsort(each, kind="stable") for each in (-counts, counts))
        return {"name": np.array(by_name, int), "largest": largest, "smallest": smallest}


class Views:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._known: weakref.WeakKeyDictionary[Opened, _Known] = weakref.WeakKeyDictionary()

    def datasets(self, query: Query) -> dict[str, Any]:
        """Each set of numbered files is also listed as one dataset, before its first file."""
        names = list(islice(self._folder.listing(), _MOST_DATASETS + 1))
        patterns = list(map(_pattern_of, names))
        shards = Counter(patterns)
        both = (
            [pattern] * (shards[pattern] > 1) + [name] for pattern, name in zip(patterns, names, strict=True)
        )
        listed = list(dict.fromkeys(name for pair in both for name in pair))
        return {"names": listed[:_MOST_DATASETS], "has_more": len(listed) > _MOST_DATASETS}

    def summary(self, query: Query) -> dict[str, Any]:
        opened, known = self._open(query)
        dataset = opened.dataset
        return {
            "samples": len(dataset),
            "kind": dataset.kind,
            "bytes": dataset.source.mean_bytes * len(dataset),
            "has_images": known.has_images,
            "images": known.images,
            "notes": list(map(self._folder.hide, opened.opening.notes)),
        }

    def classes(self, query: Query) -> dict[str, Any]:
        known = self._open(query)[1]
        census, wanted = known.census, query.get("search", "").strip().casefold()
        if (order := known.orders.get(query.get("sort", "name"))) is None:
            raise ValueError(f"classes are sorted by {', '.join(known.orders)}")
        if wanted:
            order = order[np.array([wanted in name for name in known.folded_names], bool)[order]]
        # Those that are no class, such as the unreadable, are what someone who checks a dataset wants first.
        order = order[np.argsort(order < census.classes, kind="stable")]
        first = _number(query, "from", 0)
        return {
            "classes": census.classes,
            "matching": len(order),
            "largest": int(census.counts.max(initial=0)),
            "rows": [
                {"id": census.ids[at], "name": census.names[at][:200], "count": int(census.counts[at])}
                for at in order[first : first + CLASSES_AT_ONCE].tolist()
            ],
        }

    def samples(self, query: Query) -> dict[str, Any]:
        opened, known = self._open(query)
        positions: Any = range(len(opened.dataset))
        name = None
        if "label" in query:
            if (number := known.census.find(query["label"])) is None:
                raise ValueError(f"This dataset has no class {query['label']!r}.")
            positions, name = known.census.members(number), known.census.names[number][:200]
        pages = max(1, math.ceil(len(positions) / PAGE_SIZE))
        page = min(max(1, _number(query, "page", 1)), pages)
        cards = self._cards(opened, positions[(page - 1) * PAGE_SIZE : page * PAGE_SIZE], CARD, query)
        return {"total": len(positions), "class": name, "page": page, "pages": pages, "cards": cards}

    def find(self, query: Query) -> dict[str, Any]:
        opened, known = self._open(query)
        text, start = query.get("find", "").strip(), _number(query, "from", 0)
        found = find(opened.dataset.source, text, start, PAGE_SIZE, _SECONDS_A_SEARCH, known.holds_text)
        return {"next": found.next, "cards": self._cards(opened, found.positions, CARD, query)}

    def sample(self, query: Query) -> dict[str, Any]:
        opened, position = self._open(query)[0], _number(query, "sample", 0)
        if position >= len(opened.dataset):
            raise ValueError(f"This dataset has {len(opened.dataset):,} samples, and none at {position:,}.")
        return self._cards(opened, [position], WHOLE, query)[0]

    def _open(self, query: Query) -> tuple[Opened, _Known]:
        for options in ({}, {"box_units": "pixels"}):
            opened = self._folder.open([query.get("dataset", "")], options, salvage=True)
            known = self._known.setdefault(opened, _Known(opened.dataset))
            if not known.boxes_are_pixels:
                break
        return opened, known

    def _cards(self, opened: Opened, positions: Any, room: Room, query: Query) -> list[dict[str, Any]]:
        recipe = parse_transform(query["recipe"], quotas.check_data) if query.get("recipe") else None
        viewer, seed = Viewer(opened.dataset, recipe), _number(query, "seed", 0)
        with enlarging_up_to(limits.MAX_SERVED_BATCH_BYTES // (3 * PAGE_SIZE)):
            depicted = (viewer.depict(int(at), room.side, seed) for at in positions)
            return [card(sample, room, self._folder.hide) for sample in depicted]


def _number(query: Query, name: str, default: int) -> int:
    if not re.fullmatch("[0-9]{1,18}", text := query.get(name, str(default))):
        raise ValueError(f"The address has {name}={text[:40]}, where a whole number is needed.")
    return int(text)


def _pattern_of(name: str) -> str:
    """The glob for a shard and its fellows, such as `train-[0-9]*.rec`. Any other name is left as it is."""
    folder, file = os.path.split(name)
    shard = re.fullmatch(r"(.*?[-_.]|)\d+((?:-of-\d+)?(?:\.(?:rec|tar|parquet|tfrecords?))?)", file)
    if not shard or not shard[2]:
        return name
    return join(glob.escape(folder), f"{glob.escape(shard[1])}[0-9]*{shard[2]}")
