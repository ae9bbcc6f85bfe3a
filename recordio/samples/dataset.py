"""Record files as a sequence of samples."""

import contextlib
import copy
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from isal.isal_zlib import crc32

from recordio.errors import CorruptRecordError
from recordio.images.codec import ImageError
from recordio.images.pictures import Pictures
from recordio.lazy import cached_property
from recordio.randomness import Draws
from recordio.records.shards import Block, Shards
from recordio.rows import DamagedRows, Rows
from recordio.samples import recognition
from recordio.samples.layouts import DecodedLayout, Layout, raise_damage
from recordio.samples.schema import Schema
from recordio.transforms.arguments import whole_numbers
from recordio.transforms.base import Size, fresh_draws
from recordio.transforms.pipeline import Output, Pipeline

MODES = {"RGB": "RGB", "BGR": "RGB", "gray": "L", "RGBA": "RGBA"}

_SAMPLES_A_READ = 16


class Dataset(Sequence[Any]):
    """A sequence of `(image, label)`, of `(image, boxes, classes, count)`, of dicts, or of bytes.

    `source` is a path or URL, a list of them, a glob or a folder. What the records hold is recognised,
    unless `kind` or `decode` says. Images are HWC uint8, or CHW after `ToTensor` or `Normalize`.
    """

    def __init__(
        self,
        source: Any,
        transform: Any = None,
        *,
        channels: str = "RGB",
        decode: Callable[[bytes], Any] | None = None,
        kind: str | None = None,
        label_width: int | None = None,
        box_units: str = "fractions",
        manifest: bool = True,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        one_of("channels", channels, MODES)
        one_of("kind", kind, (None, *recognition.KINDS))
        one_of("box_units", box_units, ("fractions", "pixels"))
        if label_width is not None:
            (label_width,) = whole_numbers(label_width, "label_width", (1,), least=1)
        if decode is not None and not callable(decode):
            raise TypeError(f"decode is a function from a payload's bytes to a sample, not {decode!r}")
        self.transform, self.channels = transform, channels
        self._pipeline = Pipeline(transform)
        if not isinstance(source, Shards):
            source = Shards.open(source, manifest=manifest, storage_options=storage_options)
        self.shards: Shards = source
        self.layout: Layout
        # The position in `shards` of each sample.
        self.records: np.ndarray | range
        try:
            self.classes = recognition.class_names(source)
            if decode is None:
                self.layout, self.records = recognition.recognise(
                    source, kind, label_width, box_units == "pixels"
                )
            else:
                self.layout, self.records = DecodedLayout(decode), range(len(source))
        except BaseException:
            self.close()
            raise

    @property
    def kind(self) -> str:
        return self.layout.kind

    @property
    def schema(self) -> Schema | None:
        return self.layout.schema

    @cached_property
    def labels(self) -> Any:
        """Each sample's label: an array, a list of arrays where they vary in width, or None."""
        everything = np.arange(len(self))
        with self._naming_damage(everything):
            return self.layout.labels(self.shards, self.records_at(everything))

    @cached_property
    def fingerprint(self) -> str:
        """The same for a copy of these samples, wherever it lies."""
        chosen = repr(self.records).encode() if isinstance(self.records, range) else self.records.data
        return f"{self.shards.fingerprint}-{crc32(chosen):08x}"

    def subset(self, positions: Any) -> Self:
        """The samples at `positions` (numbers, a slice or a boolean mask), in that order."""
        part = copy.copy(self)
        for cached in ("labels", "fingerprint"):
            vars(part).pop(cached, None)
        if isinstance(positions, slice):
            sliced = self.records[positions]
            part.records = sliced if isinstance(sliced, range) else sliced.copy()
        else:
            part.records = self.records_at(self._positions(positions))
        return part

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return self.subset(position)
        if not self._pipeline.steps and self.channels != "BGR":
            # What goes wrong here goes wrong again below, where it is explained.
            with contextlib.suppress(ValueError, TypeError, IndexError, ImageError):
                payload = self.shards[int(self.records[operator.index(position)])]
                if (sample := self.layout.plain_sample(payload, MODES[self.channels])) is not None:
                    return sample
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        """Several samples at once, which is quicker. PyTorch's DataLoader calls this."""
        wanted = self._positions(positions)
        if not len(wanted):
            return []
        draws = fresh_draws(len(wanted))
        with self._naming_damage(wanted):
            rows = self.render(self.read(wanted), draws, self._pipeline, self._output, self.channels)
        self._pipeline.arrange(rows, self._output, stack=False)
        self._pipeline.finish(rows, draws)
        return rows.samples()

    def __iter__(self) -> Iterator[Any]:
        for first in range(0, len(self), _SAMPLES_A_READ):
            yield from self.__getitems__(range(first, min(len(self), first + _SAMPLES_A_READ)))

    def close(self) -> None:
        self.shards.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        readers = self.shards.readers
        files = repr(readers[0].path) + f" and {len(readers) - 1} more" * (len(readers) > 1)
        return f"Dataset({files}, {len(self)} samples of {self.kind})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_output"}

    # What follows serves loaders.

    def records_at(self, positions: np.ndarray) -> np.ndarray:
        if isinstance(self.records, range):
            return self.records.start + positions * self.records.step
        return self.records[positions]

    def read(self, positions: np.ndarray, compiled: bool = False) -> Block:
        return self.shards.read_block(self.records_at(positions), compiled=compiled)

    def render(self, block: Block, draws: Draws, pipeline: Pipeline, output: Output, channels: str) -> Rows:
        """A block's samples, through the pipeline's image steps. Raises `DamagedRows`."""
        raise_damage(block)
        rows = pipeline.render(self.layout.parse(block, MODES[channels]), draws, output)
        self.layout.settle(rows)
        return rows

    def damage(self, position: int, reason: str) -> CorruptRecordError:
        return CorruptRecordError(reason, *self.shards.locate(int(self.records[position])))

    def shared_size(self) -> Size | None:
        """The one size that a spread of the images shares, if they do."""
        rows = self._spread()
        if rows is None or not rows.images:
            return None
        pictures: Pictures = rows.columns[rows.images[0]]
        sizes = zip(pictures.heights.tolist(), pictures.widths.tolist(), strict=True)
        distinct = {size for row, size in enumerate(sizes) if row not in pictures.errors}
        return distinct.pop() if len(distinct) == 1 else None

    @property
    def has_class_labels(self) -> bool:
        """Whether each label is one class's number, as far as the schema or a spread of the records shows."""
        if self.kind == "fields" and self.schema:
            label = self.schema.get("label", {})
            return label.get("shape") == [] and np.dtype(label["dtype"]).kind in "iu"
        if self.kind in ("images", "faces") and (rows := self._spread()) is not None:
            # A header stores every label as float32, so only the values tell classes from measurements.
            return all(np.ndim(label) == 0 and float(label).is_integer() for label in rows.columns["label"])
        return self.kind == "detection"

    def _spread(self) -> Rows | None:
        """A few intact records from all over the dataset, parsed but not decoded."""
        records = self.records_at(recognition.spread_of(self.shards, len(self)))
        while len(records):
            try:
                block = self.shards.read_block(records)
                raise_damage(block)
                return self.layout.parse(block, "RGB")
            except DamagedRows as damage:
                records = np.delete(records, list(damage.reasons))
        return None

    @cached_property
    def _output(self) -> Output:
        return Output(channels_first=self._pipeline.converts, bgr=self.channels == "BGR")

    def _positions(self, positions: Any) -> np.ndarray:
        given, count = np.asarray(positions), len(self)
        if given.dtype == bool and given.shape == (count,):
            return np.flatnonzero(given)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise TypeError(f"samples are chosen by whole numbers, or by {count} booleans, not by {given}")
        if given.size and not -count <= given.min() <= given.max() < count:
            raise IndexError(f"{self} has no position {given.max() if given.max() >= count else given.min()}")
        return given.astype(np.int64) % max(1, count)

    @contextlib.contextmanager
    def _naming_damage(self, positions: np.ndarray) -> Iterator[None]:
        try:
            yield
        except DamagedRows as damage:
            row = min(damage.reasons)
            raise self.damage(positions[row], damage.reasons[row]) from None


def one_of(option: str, value: Any, allowed: Any) -> None:
    if not any(value is choice or (isinstance(value, str) and value == choice) for choice in allowed):
        raise ValueError(f"{option} is one of {', '.join(map(repr, allowed))}, not {value!r}")
