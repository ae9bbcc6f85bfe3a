"""Reading many byte ranges of many files into one buffer."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from operator import sub
from typing import cast

import numpy as np

from recordio import native
from recordio.storage import descriptors, system
from recordio.storage.base import File
from recordio.storage.descriptors import Descriptor
from recordio.storage.local import LocalFile
from recordio.storage.remote import read_ranges

_TINY = 2048


class RangeReader:
    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self._local = all(isinstance(file, LocalFile) for file in files)
        self._cold = False

    def read(
        self, which: np.ndarray, offsets: np.ndarray, bounds: np.ndarray, out: np.ndarray, *, compiled: bool
    ) -> None:
        """Fill `out[bounds[i]:bounds[i + 1]]` from `offsets[i]` of file `which[i]`. `which` is sorted."""
        if not self._local:
            read_ranges(self._files, which, offsets, bounds, out)
            return
        preads = native.load("recordio.storage.preads") if compiled else None
        read = partial(self._read_compiled, preads.read_all) if preads else self._read_plain
        began = time.perf_counter()
        read(which, offsets, bounds, out)
        # Slower than any page cache: from now on ask for all ranges first, so that the disk has a queue.
        self._cold = time.perf_counter() - began > 1e-5 * len(offsets) + 5e-10 * len(out)

    def _read_plain(
        self, which: np.ndarray, offsets: np.ndarray, bounds: np.ndarray, out: np.ndarray
    ) -> None:
        files = cast(Sequence[LocalFile], self._files)
        shifts = offsets - bounds[:-1]
        begins = np.ones(len(bounds), bool)
        begins[1:-1] = (shifts[1:] != shifts[:-1]) | (which[1:] != which[:-1])
        edges, begins = bounds[begins].tolist(), begins[:-1]
        runs = (which[begins].tolist(), offsets[begins].tolist(), edges[:-1], edges[1:])
        if self._cold and len(edges) > 2:
            for number, offset, start, end in zip(*runs, strict=True):
                descriptor = files[number].descriptor()
                system.will_need(descriptor.fd, offset, end - start)
                del descriptor  # Before the next is opened.
        if len(files) == 1 and edges[-1] - edges[0] < _TINY * len(edges):
            # One more copy, but no Python between the reads.
            descriptor = files[0].descriptor()
            data = b"".join(map(system.pread, repeat(descriptor.fd), map(sub, edges[1:], edges), runs[1]))
            if len(data) == edges[-1] - edges[0]:
                out.data[edges[0] : edges[-1]] = data
                return
        view, current, pread_into = out.data, -1, system.pread_into
        held: Descriptor | None = None
        for number, offset, start, end in zip(*runs, strict=True):
            if number != current or held is None:
                held = None  # Before the next is opened.
                current, held = number, files[number].descriptor()
            if pread_into(held.fd, view[start:end], offset) != end - start:
                files[number].read_into(offset, view[start:end])

    def _read_compiled(
        self,
        read_all: Callable[..., bool],
        which: np.ndarray,
        offsets: np.ndarray,
        bounds: np.ndarray,
        out: np.ndarray,
    ) -> None:
        start = 0
        while start < len(which):
            held, handles = self._hold(which[start:])
            part, edges = slice(start, start + len(handles)), bounds[start : start + len(handles) + 1]
            is_whole = read_all(handles, offsets[part], edges, out, self._cold)
            held.clear()
            if not is_whole:
                self._read_plain(which[part], offsets[part], edges, out)  # To learn the error.
            start = part.stop

    def _hold(self, which: np.ndarray) -> tuple[list[Descriptor], np.ndarray]:
        """The descriptors for as many of the first reads as the process's budget allows, one at least."""
        files = cast(Sequence[LocalFile], self._files)
        if len(files) == 1:
            held = [files[0].descriptor()]
            return held, which + held[0].handle
        held, has_room = [], True
        for number in which.tolist():
            if (descriptor := files[number].held) is None:
                if not has_room:
                    break
                has_room = descriptors.may_hold_more(descriptor := files[number].descriptor())
            held.append(descriptor)
        return held, np.fromiter([descriptor.handle for descriptor in held], np.int64, len(held))
