"""Checking the samples of a source that is not a `.rec`: that each is there, whole, and like no other."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from recordio.fields.rows import image_names
from recordio.images import codec
from recordio.sources.base import Source, runs_by_size
from recordio.sources.intact import image_files, parse_intact, true_sizes
from recordio.upkeep.claims import Fault
from recordio.workers import ordered_map

_SAMPLES_AT_ONCE = 256
_DIGEST = np.dtype("S16")


class SourceCheck:
    def __init__(self, source: Source, decode: bool) -> None:
        self.source = source
        # Of each sample's first image, or else of its stored bytes. Empty for one that is damaged.
        self.digests = np.zeros(len(source), _DIGEST)
        self._images = image_names(source.fields or {})
        self._decoding = None
        if decode and len(source):
            from recordio.upkeep.decoding import Decoding  # With all the transforms, which take a while.

            self._decoding = Decoding(source)

    def run(self, threads: int) -> Iterator[tuple[int, list[Fault]]]:
        """In order, how many samples were checked, and their faults."""
        count = len(self.source)
        jobs = (np.arange(at, min(count, at + _SAMPLES_AT_ONCE)) for at in range(0, count, _SAMPLES_AT_ONCE))
        with closing(ordered_map(self._check, jobs, threads)) as results:
            yield from results

    def _check(self, positions: np.ndarray) -> tuple[int, list[Fault]]:
        reasons: dict[int, str] = {}
        for run in runs_by_size(lambda some: true_sizes(self.source, some), positions):
            reasons |= self._reasons(positions[run])
        return len(positions), [Fault(*self.source.locate(at), reasons[at]) for at in sorted(reasons)]

    def _reasons(self, positions: np.ndarray) -> dict[int, str]:
        block = self.source.read(positions)
        intact, rows, reasons = parse_intact(self.source, block, positions)
        columns = [image_files(rows.columns[name]) for name in self._images] if rows else []
        for row, position in enumerate(intact.tolist()):
            files = [file for column in columns for file in column[row]]
            try:
                for file in files:
                    codec.check(file)
            except codec.ImageError as error:
                reasons[position] = str(error)
                continue
            if content := files[0] if files else block[position - int(positions[0])]:
                self.digests[position] = hashlib.sha256(content).digest()[: _DIGEST.itemsize]
        if self._decoding:
            return {
                int(positions[row]): why for row, why in self._decoding(positions, block).items()
            } | reasons
        return reasons


def duplicates_among(checks: Sequence[SourceCheck]) -> list[list[tuple[str, int | str | None]]]:
    """The file and key of each of each set of equal samples, within sources and between them."""
    firsts = np.cumsum([0, *(len(check.digests) for check in checks)])
    digests = np.concatenate([np.empty(0, _DIGEST), *(check.digests for check in checks)])
    _, numbers, counts = np.unique(digests, return_inverse=True, return_counts=True)
    groups: dict[int, list[tuple[str, int | str | None]]] = {}
    for at in np.flatnonzero((counts[numbers] > 1) & (digests != b"")).tolist():
        which = int(firsts.searchsorted(at, "right")) - 1
        groups.setdefault(numbers[at], []).append(checks[which].source.locate(at - int(firsts[which]))[:2])
    return list(groups.values())
