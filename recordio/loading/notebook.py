"""Showing a framework's batch as pictures under IPython.

Such a batch is a plain tuple, list or dict, and must stay one: JAX and PyTorch take a subclass for a leaf.
So IPython is given a formatter for those types, which knows a batch by the identity of its arrays.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from recordio.batch import DataBatch
from recordio.loading.adapting import Adapter
from recordio.loading.targets import DetectionCollate

# Every container that IPython shows is searched for arrays, so the search has bounds.
_DEEPEST, _MOST_KEYS = 5, 1024


class _Given(NamedTuple):
    """What it takes to draw a batch that a loader gave. It keeps no array and no loader alive."""

    arrays: list[weakref.ref[Any]]
    # The batch's form, with each entry's place in `DataBatch.data` where the entry was.
    places: Any
    bare: DataBatch
    classes: list[str] | None
    bgr: bool


# By the id of the batch's first array, for as long as that lives.
_given: dict[int, _Given] = {}


class DisplayedAdapter(Adapter):
    """An `Adapter` whose batches show as pictures in a notebook."""

    def _start_sending(self, batch: DataBatch) -> Callable[[], Any]:
        deliver = super()._start_sending(batch)
        ipython = sys.modules.get("IPython")
        if not (ipython and (shell := ipython.get_ipython())):
            return deliver
        bare = replace(batch, data=list(range(len(batch.data))))
        classes, collate = self.dataset.classes, self._options.collate
        if classes and isinstance(collate, DetectionCollate):
            # Its labels are the stored ones plus an offset, so the names must move with them.
            offset = collate.offset(batch.fields)
            classes = ["background"] * offset + list(classes)[max(0, -offset) :]
        channels = self._options.channels or getattr(getattr(self.dataset, "reading", None), "channels", None)
        given = _Given([], self._shaped(bare), bare, classes, channels == "BGR")
        return partial(_remembering, deliver, given, shell.display_formatter.formatters["image/png"])


def _remembering(deliver: Callable[[], Any], given: _Given, formatter: Any) -> Any:
    shown, _ = delivered = deliver()
    if arrays := list(_arrays(shown)):
        key = id(arrays[0])
        first = weakref.ref(arrays[0], partial(_given.pop, key))
        _given[key] = given._replace(arrays=[first, *map(weakref.ref, arrays[1:])])
        if getattr(earlier := formatter.for_type(type(shown)), "func", None) is not _png:
            formatter.for_type(type(shown), partial(_png, earlier))
    return delivered


def _png(earlier: Callable[[Any], Any] | None, shown: Any) -> Any:
    from recordio.sheets import batch_png

    if given := _recognised(shown):
        data = dict(_entries(given.places, shown))
        if len(data) == len(given.bare.data):
            batch = replace(given.bare, data=[data[place] for place in given.bare.data])
            return batch_png(batch, given.classes, given.bgr)
    if earlier:
        return earlier(shown)
    # A formatter for a type would otherwise hide its subclasses' own methods.
    method = getattr(type(shown), "_repr_png_", None)
    return method(shown) if method else None


def _recognised(shown: Any) -> _Given | None:
    if (given := _given.get(id(next(_arrays(shown), None)))) is None:
        return None
    arrays = list(islice(_arrays(shown), len(given.arrays) + 1))
    same = list(map(id, arrays)) == [id(reference()) for reference in given.arrays]
    # Those of a batch that is spread over several processes cannot be fetched by one.
    return given if same and all(getattr(each, "is_fully_addressable", True) for each in arrays) else None


def _arrays(value: Any, depth: int = 0) -> Iterator[Any]:
    if hasattr(type(value), "__dlpack__"):
        yield value
    elif depth < _DEEPEST and type(value) in (tuple, dict):
        for entry in islice(value.values() if type(value) is dict else value, _MOST_KEYS):
            yield from _arrays(entry, depth + 1)
    elif depth < _DEEPEST and type(value) is list and any(True for _ in _arrays(tuple(value[:1]), depth)):
        for entry in value:
            yield from _arrays(entry, depth + 1)


def _entries(places: Any, shown: Any) -> Iterator[tuple[int, Any]]:
    if type(places) is int:
        yield places, shown
    elif type(places) is type(shown) is dict:
        for name in places.keys() & shown.keys():
            yield from _entries(places[name], shown[name])
    elif type(places) is type(shown) and type(places) in (tuple, list):
        for place, entry in zip(places, shown, strict=False):
            yield from _entries(place, entry)
