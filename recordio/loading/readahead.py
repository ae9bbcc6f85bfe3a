"""Reading for `shuffle="chunks"`: the open chunks in a few long reads, before their batches need them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recordio import workers
from recordio.order import Chunked
from recordio.records.blocks import Block
from recordio.sources.base import interleave, select

# Chunks vary a little in size, and a window of the usual size should still be one stage.
_SLACK = 1.125
_LEAST_STAGE_BYTES = 32 << 20
# By the time that this share of a stage is used, the jobs on the one before have let go of its memory.
_OVERLAP = 1 / 8


class _Window:
    """A window's wanted records, cut into stages of bounded size in the order that batches take them."""

    def __init__(self, order: Chunked, places: range, steps: range | None, sizes: Callable) -> None:
        members = order.members_of(places, steps)
        ends = np.cumsum(sizes(order.samples_at(places.start + members)))
        budget = max(_LEAST_STAGE_BYTES, int(order.window_bytes * _SLACK))
        if len(ends) and ends[-1] >= budget:
            # Its reads are scattered in any case, so smaller stages cost little, and are soon ready.
            budget = int(ends[-1]) // math.ceil(2 * ends[-1] / budget) + 1
        self.stage_of = np.full(len(places), -1, np.int32)
        self.stage_of[members] = np.unique(ends // budget, return_inverse=True)[1]
        self.stages = int(self.stage_of.max()) + 1


_Key = tuple[Chunked, range, int]  # A stage, by its epoch's order, its window, and its number in that.


@dataclass
class _Stage:
    loading: workers.Task[tuple[np.ndarray, Block]]
    served: int = 0


class ReadAhead:
    """Holds two stages: the one in use and the next. `steps` are those that will be asked for, if known.

    `read` gives the records at some positions, and `sizes` their stored sizes.
    """

    def __init__(
        self,
        read: Callable[[np.ndarray], Block],
        sizes: Callable[[np.ndarray], np.ndarray],
        steps: range | None,
    ) -> None:
        self._read, self._sizes, self._steps = read, sizes, steps
        self._reader, self._lock = workers.Pool(1), workers.Lock()
        self._windows: dict[tuple[Chunked, range], _Window] = {}
        self._stages: dict[_Key, _Stage] = {}
        self._dropped: _Key | None = None

    def block(self, order: Chunked, slots: np.ndarray, positions: np.ndarray, real: np.ndarray) -> Block:
        pieces, rows = [], np.flatnonzero(real)
        # Filler comes from another part's window, so it is read by itself.
        alone = ~real
        for places, which, members in order.windows_of(slots[rows]):
            numbers = self._window(order, places).stage_of[members]
            for number in sorted(set(numbers.tolist())):
                own = numbers == number
                if number < 0 or (block := self._take((order, places, number), members[own])) is None:
                    alone[rows[which[own]]] = True
                else:
                    pieces.append((rows[which[own]], block))
        if alone.any():
            pieces.append((np.flatnonzero(alone), self._read(positions[alone])))
        return pieces[0][1] if len(pieces) == 1 else interleave(pieces, len(slots))

    def close(self, seconds: float = workers.GRACE_SECONDS) -> None:
        self._reader.close(seconds)
        self._stages, self._windows = {}, {}

    def _window(self, order: Chunked, places: range) -> _Window:
        window = self._windows.get((order, places))
        if window is None:
            window = _Window(order, places, self._steps, self._sizes)
            self._windows = dict([*list(self._windows.items())[-2:], ((order, places), window)])
        return window

    def _take(self, key: _Key, members: np.ndarray) -> Block | None:
        """None for a job that lags so far that its stage is gone."""
        with self._lock:
            if key == self._dropped:
                return None
            stage = self._load(key)
            stage.served += len(members)
        try:
            loaded, block = stage.loading.result()
        except Exception:
            self._stages.pop(key, None)  # So that asking again tries again.
            raise
        if (len(self._stages) == 1 or stage.served >= _OVERLAP * len(loaded)) and (after := self._after(key)):
            with self._lock:
                if key in self._stages and after != self._dropped:
                    self._load(after, beside=key)
        return select(block, loaded.searchsorted(members))

    def _after(self, key: _Key) -> _Key | None:
        order, places, number = key
        if number + 1 < self._window(order, places).stages:
            return order, places, number + 1
        following = order.window_after(places)
        return None if following is None else (order, following, 0)

    def _load(self, key: _Key, beside: _Key | None = None) -> _Stage:
        if (stage := self._stages.get(key)) is None:
            for old in [old for old in self._stages if old != beside][: len(self._stages) - 1]:
                self._stages.pop(old, None)
                self._dropped = old
            stage = self._stages[key] = _Stage(self._reader.submit(self._read_stage, *key))
        return stage

    def _read_stage(self, order: Chunked, places: range, number: int) -> tuple[np.ndarray, Block]:
        members = np.flatnonzero(self._window(order, places).stage_of == number)
        return members, self._read(order.samples_at(places.start + members))
