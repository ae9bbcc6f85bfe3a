"""The shuffle for slow storage, which reads neighbouring records together."""

import operator
from dataclasses import dataclass

import numpy as np

from recordio.order.parts import Schedule
from recordio.order.shuffles import Permutation, Sequential
from recordio.order.slots import CHUNKS, WINDOWS, Order
from recordio.randomness import key_of

_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Chunks:
    """A shuffle for slow storage: runs of neighbouring records, then samples among the open runs.

    `size` is a chunk's length in records; None makes it about 4 MiB. `open` chunks are mixed at a time.
    `chunks` and `samples` are the two samplers, each "random" or "sequential".
    """

    size: int | None = None
    open: int = 32
    chunks: str = "random"
    samples: str = "random"

    def __post_init__(self) -> None:
        # NumPy's integers would keep a state from being JSON.
        vars(self).update(size=self.size and operator.index(self.size), open=operator.index(self.open))
        if self.open < 1 or (self.size is not None and self.size < 1):
            raise ValueError(f"a chunk's size and the number of open chunks are at least 1, not {self}")
        if not {self.chunks, self.samples} <= {"random", "sequential"}:
            raise ValueError(f'each sampler is "random" or "sequential", not {self}')

    def length(self, record_bytes: int) -> int:
        return self.size or max(1, _CHUNK_BYTES // max(1, record_bytes))


class Chunked:
    """The chunks laid end to end, cut into one share for each part, and each share into windows."""

    _CHUNKS_A_PART = 16

    def __init__(
        self,
        how: Chunks,
        schedule: Schedule,
        record_bytes: int,
        seed: int,
        epoch: int,
        starts: np.ndarray | None = None,
    ) -> None:
        """`starts` are the source's own chunks, if it reads some runs of samples only as a whole."""
        size, parts = schedule.size, schedule.num_parts
        length = how.length(record_bytes)
        self._window = length * how.open
        self.window_bytes = self._window * record_bytes
        if how.size is None:
            # Else a small dataset is one chunk, and each part sees the same samples for ever.
            length = min(length, max(1, size // (self._CHUNKS_A_PART * parts)))
        firsts = np.arange(0, size, length) if starts is None or how.size else starts
        lengths = np.diff(firsts, append=size)
        if how.chunks == "random":
            turns = Permutation(len(firsts), key_of(seed, epoch, CHUNKS))[np.arange(len(firsts))]
            firsts, lengths = firsts[turns], lengths[turns]
        self._chunk_ends = np.cumsum(lengths)
        self._chunk_shifts = firsts + lengths - self._chunk_ends
        # Only the last two steps can be short. `_cuts` has where each part's slots begin in each of them.
        self._tail = max(0, size // schedule.stride - 1) * schedule.stride
        tail = [schedule.span(step) for step in range(self._tail, size, schedule.stride)]
        self._cuts = np.full((2, parts + 1), size)
        for number, span in enumerate(tail):
            step = self._tail + number * schedule.stride
            self._cuts[number] = [span.start + schedule.dealt(step, part) for part in range(parts + 1)]
        self._last_but_one = np.diff(self._cuts[0])
        self._shares = (self._cuts - self._cuts[:, :1]).sum(0) + np.arange(parts + 1) * (self._tail // parts)
        self._how, self._schedule, self._key = how, schedule, key_of(seed, epoch, WINDOWS)
        self._mixer: tuple[range, Order] = (range(0), Sequential())

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        places = np.empty(len(slots), np.int64)
        for window, rows, members in self.windows_of(slots):
            places[rows] = window.start + members
        return self.samples_at(places)

    def windows_of(self, slots: np.ndarray) -> list[tuple[range, np.ndarray, np.ndarray]]:
        """Each window that the slots draw on, which of the slots do, and their places within it."""
        parts, taken = self._parts_of(slots)
        members = taken % self._window
        starts = self._shares[parts] + taken - members
        found = []
        for start in sorted(set(starts.tolist())):
            window, rows = self.window_from(start), np.flatnonzero(starts == start)
            found.append((window, rows, self._mixer_of(window)[members[rows]]))
        return found

    def members_of(self, window: range, steps: range | None) -> np.ndarray:
        """The places within a window that these steps take, in the order that they do."""
        taken = np.arange(len(window))
        if steps is not None:
            part = np.searchsorted(self._shares, window.start, "right") - 1
            before, batch_size = window.start - self._shares[part] + taken, self._schedule.batch_size
            in_last = before >= self._tail // self._schedule.num_parts + self._last_but_one[part]
            stride = self._schedule.stride
            step = np.where(in_last, self._tail + stride, before // batch_size * stride)
            number, off = np.divmod(step - steps.start, steps.step)
            taken = taken[(off == 0) & (number >= 0) & (number < len(steps))]
        return self._mixer_of(window)[taken]

    def window_from(self, start: int) -> range:
        share_end = self._shares[np.searchsorted(self._shares, start, "right")]
        return range(start, min(start + self._window, int(share_end)))

    def window_after(self, window: range) -> range | None:
        """The next window of the same part."""
        return None if window.stop in self._shares else self.window_from(window.stop)

    def samples_at(self, places: np.ndarray) -> np.ndarray:
        return places + self._chunk_shifts[np.searchsorted(self._chunk_ends, places, "right")]

    def _parts_of(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The part that gets each slot, and how many slots it has had before."""
        batch_size, count = self._schedule.batch_size, self._schedule.num_parts
        steps, within = np.divmod(slots, self._schedule.stride)
        parts, taken = within // batch_size, steps * batch_size + within % batch_size
        if (late := np.flatnonzero(slots >= self._tail)).size:
            firsts = self._cuts[:, :-1].ravel()
            batches = np.searchsorted(firsts, slots[late], "right") - 1
            in_last, parts[late] = np.divmod(batches, count)
            before = self._tail // count + in_last * self._last_but_one[parts[late]]
            taken[late] = before + slots[late] - firsts[batches]
        return parts, taken

    def _mixer_of(self, window: range) -> Order:
        known, mixer = self._mixer
        if known != window and self._how.samples == "random":
            mixer = Permutation(len(window), key_of(self._key, window.start))
            self._mixer = window, mixer
        return mixer
