"""What is left of a `.rec` whose end is cut off. Only for looking: a loader must lose no sample."""

from contextlib import suppress

import numpy as np

from recordio.errors import CorruptRecordError
from recordio.records.idx import read_idx
from recordio.records.keys import RangeKeys
from recordio.records.names import Names
from recordio.records.reader import Reader
from recordio.records.scan import scan
from recordio.records.table import Columns, PagedTable, Table
from recordio.storage.files import File


class CutReader(Reader):
    """If the file cannot be opened whole, the records before its first damage. `loss` then says why."""

    loss: CorruptRecordError | None = None

    def _read_table(self, names: Names, idx: File | None) -> Table:
        try:
            return super()._read_table(names, idx)
        except CorruptRecordError as error:
            self.loss = error
        runs = []
        with suppress(CorruptRecordError):
            for run in scan(self.file):
                runs.append((run.offsets, run.sizes.astype(np.uint32)))
        if not runs:
            raise self.loss
        offsets, sizes = map(np.concatenate, zip(*runs, strict=True))
        with suppress(CorruptRecordError):
            if self.manifest:
                (listed := PagedTable(self.manifest)).load()
                if np.array_equal(listed.columns.offsets[: len(offsets)], offsets):
                    return Table(listed.keys, listed.columns.part(0, len(offsets)))
            elif idx is not None:
                keys, listed_offsets = read_idx(idx)
                if np.array_equal(listed_offsets[: len(offsets)], offsets):
                    return Table(keys, Columns(offsets, sizes))
        self.manifest = None
        return Table(RangeKeys(0, len(offsets)), Columns(offsets, sizes))
