"""JAX's face of the loader: `for images, labels, mask in recordio.jax.Loader("train.rec", 64)`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from recordio.arguments import keywords_of, suggesting
from recordio.fields.arrays import exactly
from recordio.loading.adapting import each_value
from recordio.loading.collate import NoOpCollate
from recordio.loading.dataset import Channels
from recordio.loading.notebook import DisplayedAdapter
from recordio.loading.options import OTHER_LOADERS_NAMES, Options
from recordio.order import Chunks, LastBatch

__all__ = ["Loader"]


class Loader(DisplayedAdapter):
    """Batches of one shape, their rows sharded over devices, and a mask that is true for the real rows.

    Samples that are tuples give `(images, labels, mask)`, and dicts `(fields, mask)`. `lengths=True` adds a
    dict of padded fields' true lengths, before the mask. `batch_size` is one process's rows; the arrays have
    every process's. `sharding` says how to split the first axis, by default over all devices.
    The other options, and the methods, are those of `RecordIter`.
    """

    _last_batch = "pad"

    @suggesting(OTHER_LOADERS_NAMES)
    def __init__(
        self,
        source: Any,
        batch_size: int = 32,
        *,
        drop_last: bool = False,
        lengths: bool = False,
        sharding: NamedSharding | None = None,
        transform: Any = None,
        data_shape: Sequence[int] | None = None,
        layout: Literal["NCHW", "NHWC"] = "NCHW",
        channels: Channels | None = None,
        label_dtype: Any = "auto",
        shuffle: bool | Literal["chunks"] | Chunks = False,
        seed: int = 0,
        weights: Any = None,
        sampler: Any = None,
        epoch: int = 0,
        last_batch: LastBatch | None = None,
        pad_value: Any = None,
        num_parts: int | None = None,
        part_index: int | None = None,
        threads: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: int = 100,
        collate: Any = None,
        fields: Mapping[str, Any] | None = None,
        upright: bool = True,
        depth: Literal[8, 16] | None = None,
        format: str | None = None,
        root: str | os.PathLike[str] | None = None,
        image: str | None = None,
        label: str | Sequence[str] | None = None,
        classes: Any = None,
        annotations: Sequence[str] | None = None,
        allow_outside: bool = False,
        decode: Callable[[bytes], Any] | None = None,
        kind: str | None = None,
        label_width: int | None = None,
        box_units: Literal["fractions", "pixels"] = "fractions",
        manifest: bool = True,
        storage_options: Mapping[str, Any] | None = None,
        service: str | Sequence[str] | None = None,
        token: str | None = None,
        timeout: float | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        options = keywords_of(locals())
        del options["sharding"]
        if sharding is None:
            sharding = NamedSharding(Mesh(np.array(jax.devices()), ("batch",)), PartitionSpec("batch"))
        if not isinstance(sharding, NamedSharding) or any(sharding.spec[1:]):
            raise ValueError(f"sharding is a NamedSharding that splits only the first axis, not {sharding}")
        self.sharding = NamedSharding(sharding.mesh, PartitionSpec(*sharding.spec[:1]))
        shares, own = _shares(self.sharding)
        if part_index is None:
            options["part_index"] = shares.index(own) if num_parts is None else 0
        options["num_parts"] = len(shares) if num_parts is None else num_parts
        self._global_parts = len(shares)
        self._shapes: list[tuple[int, ...]] = []
        super().__init__(padded=True, **options)
        if self.batch_size % len(own):
            raise ValueError(f"batch_size={self.batch_size} cannot be split evenly over {len(own)} devices")
        if self.schedule.last_batch == "partial" or isinstance(self._options.collate, NoOpCollate):
            raise ValueError('JAX needs arrays of one shape, which last_batch="partial" and NoOpCollate lack')

    def own_rows(self, array: Any) -> Any:
        """This process's rows of an array that has a row for each row of a whole step."""
        if not isinstance(array, jax.Array) or self._global_parts == 1 == jax.process_count():
            return array
        shards = jax.device_put(array, self.sharding).addressable_shards
        pieces = {shard.index[0].start or 0: shard.data for shard in shards}
        return np.concatenate([pieces[start] for start in sorted(pieces)])

    def _reconnect(self, options: Options, dataset: Any) -> None:
        super()._reconnect(options, dataset)
        self._shapes = []  # A new recipe is worth compiling for.

    def _send(self, arrays: Any) -> Callable[[], Any]:
        shapes = [leaf.shape for leaf in jax.tree.leaves(arrays) if isinstance(leaf, np.ndarray)]
        self._shapes = self._shapes or shapes
        if shapes != self._shapes:
            raise ValueError(
                f"a batch has the shapes {shapes} after {self._shapes}, and JAX would compile for each; "
                "pad ragged fields to one length with collate=recordio.Stack(length=...)"
            )
        # JAX copies in the background, and holds the host's arrays until it has.
        sent = each_value(self._put, arrays)
        return lambda: sent

    def _put(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype.kind in "iu":
            # JAX itself would wrap what does not fit in 32 bits.
            narrow = jax.dtypes.canonicalize_dtype(value.dtype)
            value = exactly(value, narrow, "without jax_enable_x64, the value")
        shape = (len(value) * self._global_parts, *value.shape[1:])
        return jax.make_array_from_process_local_data(self.sharding, value, shape)


def _shares(sharding: NamedSharding) -> tuple[list[tuple[int, ...]], tuple[int, ...]]:
    """The distinct sets of pieces that processes hold, in order, and this process's. Each set is a part."""
    held: dict[int, set[int]] = {}
    places: Any = sharding.devices_indices_map((sharding.mesh.size,))
    for device, (rows,) in places.items():
        held.setdefault(device.process_index, set()).add(rows.start or 0)
    pieces = {process: tuple(sorted(starts)) for process, starts in held.items()}
    return sorted(set(pieces.values())), pieces[jax.process_index()]
