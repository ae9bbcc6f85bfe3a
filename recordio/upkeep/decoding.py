"""Whether each record of a block would load, by the loader's own parsing and decoding."""

import numpy as np

from recordio.damage import DamagedRows
from recordio.fields.rows import image_names
from recordio.images import geometry, kernels
from recordio.loading.dataset import Dataset
from recordio.records.shards import Block, Shards
from recordio.sources.base import Source, Subset, select
from recordio.sources.opening import open_records
from recordio.transforms.pipeline import Pipeline


class Decoding:
    """Of a source's samples, or of a subset's, with positions in the whole."""

    def __init__(self, source: Source) -> None:
        samples = source if isinstance(source, Subset) else Subset(source)
        whole, fields = samples.whole, samples.fields or {}
        # An image that is declared to be one may have a palette.
        declared = {name: fields[name] for name in image_names(fields)}
        self._plan = Dataset(Subset(whole), fields=declared).plan(Pipeline(None))
        self._is_sample = np.zeros(len(whole), bool)
        self._is_sample[samples.in_whole(np.arange(len(samples)))] = True
        if declared:
            kernels.expect(len(samples), len(whole) * whole.mean_bytes)

    @classmethod
    def of_records(cls, shards: Shards) -> "Decoding":
        return cls(open_records(shards, box_units="pixels"))  # In pixels, any box is possible.

    def __call__(self, run: np.ndarray, block: Block) -> dict[int, str]:
        """Why each row that cannot be loaded cannot."""
        reasons: dict[int, str] = {}
        while len(rows := np.setdiff1d(np.flatnonzero(self._is_sample[run]), [*reasons, *block.errors])):
            try:
                loaded = self._plan.load(select(block, rows), run[rows])
            except DamagedRows as damage:
                reasons |= damage.within(rows).reasons
                continue
            for column in (loaded.columns[name] for name in image_names(loaded.fields)):
                # The last pixel takes all of the compressed data to reach, and no memory to keep.
                pictures, ones = column.items, np.ones(len(column.items), np.int64)
                plan = geometry.Geometry.whole(ones, ones)
                plan.table[geometry.CROP_LEFT] = pictures.widths - 1
                plan.table[geometry.CROP_TOP] = pictures.heights - 1
                pictures.render(plan)
                reasons |= DamagedRows(pictures.errors).within(rows[column.owners]).reasons
            break
        return reasons
