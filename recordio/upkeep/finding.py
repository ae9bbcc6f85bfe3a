"""Finding samples by key, by file name, or by the text that they hold."""

import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from recordio.fields.base import Text
from recordio.sources.base import Subset, runs_by_size
from recordio.sources.intact import parse_intact
from recordio.sources.rec.source import RecordSource

_RUN = 2048


class Found(NamedTuple):
    positions: list[int]
    # Where to go on from, or None at the end.
    next: int | None


def holds_text(source: Subset) -> bool:
    """Whether its samples have a text field or, judged by a few of them, extras."""
    if _text_fields(source):
        return True
    rows = source.spread()[1]
    return rows is not None and any(rows.extras or ())


def find(source: Subset, text: str, start: int, most: int, seconds: float, reads: bool) -> Found:
    """Samples whose key is `text`, or else those with it in a name, an extra or a text, in any case.

    That may read the whole dataset, so it stops after about `seconds`, or with `most` found. `reads` is
    the source's `holds_text`, which the caller keeps from one step of a search to the next.
    """
    is_records = isinstance(source.whole, RecordSource)
    if is_records and not start and (found := _with_key(source, text)):
        return Found(found[:most], None)
    wanted, texts, found = text.casefold(), _text_fields(source), []
    if is_records and not reads:
        return Found([], None)
    deadline = time.monotonic() + seconds
    while start < len(source) and len(found) <= most and time.monotonic() < deadline:
        run = np.arange(start, min(start + _RUN, len(source)))
        run = run[next(runs_by_size(source.stored_sizes, run))] if reads else run
        hits = set() if is_records else {at for at in run.tolist() if _is_named(source, at, wanted)}
        intact, rows, _ = parse_intact(source, source.read(run), run) if reads else (run, None, None)
        if rows is not None:
            extras = [extra.decode(errors="replace") for extra in rows.extras or ()]
            for column in filter(len, [extras, *(rows.columns[name] for name in texts)]):
                hits.update(intact[[wanted in (own or "").casefold() for own in column]].tolist())
        found, start = found + sorted(hits), start + len(run)
    start = found[most] if len(found) > most else start
    return Found(found[:most], start if start < len(source) else None)


def _text_fields(source: Subset) -> list[str]:
    return [name for name, field in (source.fields or {}).items() if isinstance(field, Text)]


def _is_named(source: Subset, position: int, wanted: str) -> bool:
    path, key, _ = source.locate(position)
    if isinstance(key, int):
        return str(key) == wanted
    # Only as much of a path as was asked for, or the dataset's own folder would match every sample.
    return wanted in (key or "/".join(path.split("/")[-1 - wanted.count("/") :])).casefold()


def _with_key(source: Subset, text: str) -> list[int]:
    assert isinstance(source.whole, RecordSource)
    shards, found = source.whole.shards, []
    for first, reader in zip(shards.first.tolist(), shards.readers, strict=False):
        with suppress(KeyError, ValueError, OverflowError):
            if (own := reader.position_of(reader.keys.type(text))) < len(reader):
                chosen = source.chosen
                if isinstance(chosen, range):
                    found.append(chosen.index(first + own))
                else:
                    found += np.flatnonzero(chosen == first + own).tolist()
    return found
