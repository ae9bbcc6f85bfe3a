"""The arithmetic of an epoch: which slots a step takes, and which sample fills each slot."""

import math
import operator
from dataclasses import dataclass
from typing import Literal, Protocol, get_args

import numpy as np

from recordio.lazy import cached_property
from recordio.randomness import Draws, key_of, keyed

LastBatch = Literal["pad", "spread", "discard", "partial"]
LAST_BATCH_MODES = get_args(LastBatch)

# Separate streams of one (seed, epoch).
_SAMPLES, _CHUNKS, _WINDOWS, _AUGMENTATION = range(4)
_SORTED_UP_TO = 1 << 16
_FEISTEL_ROUNDS = 4
_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Schedule:
    """Deals `size` slots to steps and parts. A step is named by its first slot, over all parts."""

    size: int
    batch_size: int
    num_parts: int = 1
    part_index: int = 0
    last_batch: str = "pad"

    @property
    def stride(self) -> int:
        return self.batch_size * self.num_parts

    def steps(self, start: int = 0) -> range:
        """The steps left once `start` slots are used up."""
        return range(start, self.size - (self.stride - 1) * (self.last_batch == "discard"), self.stride)

    def dealt(self, step: int, part: int) -> int:
        """How many of a step's real slots go to the parts before `part`."""
        real = min(self.stride, self.size - step)
        if self.last_batch == "spread":
            each, more = divmod(real, self.num_parts)
            return part * each + min(part, more)
        return min(real, part * self.batch_size)

    def slots(self, step: int) -> tuple[range, range]:
        """This part's real slots, and its filler slots, which lie from `size` on."""
        before, through = self.dealt(step, self.part_index), self.dealt(step, self.part_index + 1)
        filler = self.size + self.part_index * self.batch_size - before
        missing = 0 if self.last_batch == "partial" else self.batch_size - (through - before)
        return range(step + before, step + through), range(filler, filler + missing)


def draws_for(seed: int, epoch: int, slots: np.ndarray) -> Draws:
    return Draws(keyed(key_of(seed, epoch, _AUGMENTATION), slots))


class Order(Protocol):
    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        """The position of the sample in each slot."""


class Sequential:
    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        return slots


class Permutation:
    """A shuffle of range(size) that needs no memory however large it is."""

    def __init__(self, size: int, key: int) -> None:
        self._size, self._key = size, key

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        # A Feistel network mixes poorly on a small square, where sorting is cheap.
        if self._size <= _SORTED_UP_TO:
            return self._sorted[slots]
        positions = self._feistel(slots)
        while (outside := positions >= self._size).any():
            positions[outside] = self._feistel(positions[outside])
        return positions

    @cached_property
    def _sorted(self) -> np.ndarray:
        # The keys are distinct, so every sorting algorithm gives this result.
        return np.argsort(keyed(self._key, np.arange(self._size)))

    def _feistel(self, values: np.ndarray) -> np.ndarray:
        side = math.isqrt(self._size - 1) + 1
        left, right = np.divmod(values.astype(np.uint64), side)
        for number in range(_FEISTEL_ROUNDS):
            left, right = right, (left + (keyed(key_of(self._key, number), right) >> 1)) % side
        return (left * side + right).astype(np.int64)


def shuffled(size: int, seed: int, epoch: int) -> Permutation:
    return Permutation(size, key_of(seed, epoch, _SAMPLES))


class Weighted:
    """Each slot drawn afresh, with replacement. `cumulative` is the running sum of the weights."""

    def __init__(self, cumulative: np.ndarray, seed: int, epoch: int) -> None:
        self._cumulative, self._key = cumulative, key_of(seed, epoch, _SAMPLES)

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        points = Draws(keyed(self._key, slots)).uniform(1)[0] * self._cumulative[-1]
        return np.searchsorted(self._cumulative, points, "right")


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

    def __init__(self, how: Chunks, schedule: Schedule, record_bytes: int, seed: int, epoch: int) -> None:
        size, parts = schedule.size, schedule.num_parts
        length = how.length(record_bytes)
        self._window = length * how.open
        self.window_bytes = self._window * record_bytes
        if how.size is None:
            # Else a small dataset is one chunk, and each part sees the same samples for ever.
            length = min(length, max(1, size // (self._CHUNKS_A_PART * parts)))
        firsts = np.arange(0, size, length)
        if how.chunks == "random":
            firsts = firsts[Permutation(len(firsts), key_of(seed, epoch, _CHUNKS))[np.arange(len(firsts))]]
        lengths = np.minimum(length, size - firsts)
        self._chunk_ends = np.cumsum(lengths)
        self._chunk_shifts = firsts + lengths - self._chunk_ends
        self._last_step = size - size % schedule.stride
        self._last_cuts = np.array([schedule.dealt(self._last_step, part) for part in range(parts + 1)])
        self._shares = self._last_cuts + np.arange(parts + 1) * (self._last_step // parts)
        self._how, self._schedule, self._key = how, schedule, key_of(seed, epoch, _WINDOWS)
        self._mixer: tuple[range, Order] = (range(0), Sequential())

    def __getitem__(self, slots: np.ndarray) -> np.ndarray:
        places = np.empty(len(slots), np.int64)
        for window, rows, members in self.windows_of(slots):
            places[rows] = window.start + members
        return self.samples_at(places)

    def windows_of(self, slots: np.ndarray) -> list[tuple[range, np.ndarray, np.ndarray]]:
        """Each window that the slots draw on, which of the slots do, and their places within it."""
        batch_size, stride = self._schedule.batch_size, self._schedule.stride
        steps, within = np.divmod(slots, stride)
        in_last = slots >= self._last_step
        parts = np.where(in_last, np.searchsorted(self._last_cuts, within, "right") - 1, within // batch_size)
        taken = steps * batch_size + within - np.where(in_last, self._last_cuts[parts], parts * batch_size)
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
            share = self._shares[np.searchsorted(self._shares, window.start, "right") - 1]
            step = (window.start - share + taken) // self._schedule.batch_size * self._schedule.stride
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

    def _mixer_of(self, window: range) -> Order:
        known, mixer = self._mixer
        if known != window and self._how.samples == "random":
            mixer = Permutation(len(window), key_of(self._key, window.start))
            self._mixer = window, mixer
        return mixer
