"""Reading many byte ranges of many files into one buffer."""

import os
import time
from collections.abc import Sequence
from itertools import repeat
from operator import sub
from typing import cast

import numpy as np

from recordio.storage.files import File, LocalFile, descriptor_budget

_TINY = 2048
_FILES_AT_ONCE = 32  # Held open by one thread, where there are too many for all to stay open.


class RangeReader:
    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self._remote = any(file.remote for file in files)
        self._crowded = len(files) > descriptor_budget() // 2
        self._cold = False

    def read(
        self, which: np.ndarray, offsets: np.ndarray, bounds: np.ndarray, out: np.ndarray, *, compiled: bool
    ) -> None:
        """Fill `out[bounds[i]:bounds[i + 1]]` from `offsets[i]` of file `which[i]`. `which` is sorted."""
        if self._remote:
            from recordio.storage.remote import read_ranges

            read_ranges(self._files, which, offsets, bounds, out)
            return
        began = time.perf_counter()
        read = self._read_compiled if compiled else self._read_plain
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
        if self._cold and len(edges) > 2 and hasattr(os, "posix_fadvise"):
            for number, offset, start, end in zip(*runs, strict=True):
                descriptor = files[number].descriptor()
                os.posix_fadvise(descriptor.fd, offset, end - start, os.POSIX_FADV_WILLNEED)
        if len(files) == 1 and edges[-1] - edges[0] < _TINY * len(edges):
            # One more copy, but no Python between the reads.
            descriptor = files[0].descriptor()
            data = b"".join(map(os.pread, repeat(descriptor.fd), map(sub, edges[1:], edges), runs[1]))
            if len(data) == edges[-1] - edges[0]:
                out.data[edges[0] : edges[-1]] = data
                return
        view, current, preadv = out.data, -1, os.preadv
        for number, offset, start, end in zip(*runs, strict=True):
            if number != current:
                current, descriptor = number, files[number].descriptor()
            if preadv(descriptor.fd, (view[start:end],), offset) != end - start:
                files[number].read_into(offset, view[start:end])

    def _read_compiled(
        self, which: np.ndarray, offsets: np.ndarray, bounds: np.ndarray, out: np.ndarray
    ) -> None:
        from recordio.storage.preads import read_all

        files = cast(Sequence[LocalFile], self._files)
        step = _FILES_AT_ONCE if self._crowded else len(which)
        for start in range(0, len(which), step):
            part, edges = slice(start, start + step), bounds[start : start + step + 1]
            if len(files) == 1:
                held = [files[0].descriptor()]
                fds = which + held[0].fd
            else:
                held = [files[number].descriptor() for number in which[part].tolist()]
                fds = np.fromiter([descriptor.fd for descriptor in held], np.int64, len(held))
            if not read_all(fds, offsets[part], edges, out, self._cold):
                self._read_plain(which[part], offsets[part], edges, out)  # To learn the error.
