"""Whether each record of a block would load, by the loader's own parsing and decoding."""

import numpy as np

from recordio.images import geometry, kernels
from recordio.records.shards import Block, Shards
from recordio.rows import DamagedRows
from recordio.samples.dataset import Dataset


class Decoding:
    def __init__(self, shards: Shards) -> None:
        # Boxes in pixels have no range to be checked against, so neither unit is called damage.
        dataset = Dataset(shards, box_units="pixels")
        self._layout = dataset.layout
        self._is_sample = np.zeros(len(shards), bool)
        self._is_sample[dataset.records_at(np.arange(len(dataset)))] = True
        if self._layout.has_images:
            kernels.expect(len(dataset), shards.nbytes)

    def __call__(self, run: np.ndarray, block: Block) -> dict[int, str]:
        """Why each row that cannot be loaded cannot."""
        reasons: dict[int, str] = {}
        samples = [row for row in np.flatnonzero(self._is_sample[run]).tolist() if row not in block.errors]
        while rows := [row for row in samples if row not in reasons]:
            try:
                parsed = self._layout.parse(Block(block.data, block.starts[rows], block.sizes[rows]), "RGB")
            except DamagedRows as damage:
                reasons |= {rows[at]: reason for at, reason in damage.reasons.items()}
                continue
            for pictures in (parsed.columns[name] for name in parsed.images):
                # The last pixel takes all of the compressed data to reach, and no memory to keep.
                plan = geometry.Geometry.whole(np.ones(len(rows), np.int64), np.ones(len(rows), np.int64))
                plan.table[geometry.CROP_LEFT] = pictures.widths - 1
                plan.table[geometry.CROP_TOP] = pictures.heights - 1
                pictures.render(plan)
                reasons |= {rows[at]: reason for at, reason in pictures.errors.items()}
            break
        return reasons
