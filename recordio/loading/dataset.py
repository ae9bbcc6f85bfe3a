"""A source as a sequence of samples."""

import contextlib
import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from recordio.arguments import keywords_of, one_of, suggesting
from recordio.damage import DamagedRows
from recordio.fields.declaring import CHANNELS, Reading, declarations
from recordio.fields.rows import Rows
from recordio.fields.schema import Schema
from recordio.images import kernels
from recordio.lazy import cached_property
from recordio.loading import handover
from recordio.loading.plan import Plan
from recordio.loading.single import SingleSamples
from recordio.loading.survey import Survey
from recordio.order import draws_for
from recordio.randomness import Draws
from recordio.sources.mix import Mix, Mixed
from recordio.sources.opening import open_source
from recordio.transforms.base import fresh_draws
from recordio.transforms.pipeline import Pipeline

Channels = Literal["RGB", "BGR", "gray", "RGBA"]

# The options that say how fields are read. The others say how the source is opened.
READING = ("fields", "upright", "depth")

_SAMPLES_A_READ = 16


class _Plans(NamedTuple):
    """How a dataset gives its own samples."""

    plan: Plan
    single: SingleSamples
    compiled: bool


class Dataset(Sequence[Any]):
    """A sequence of `(image, label)`, of `(image, boxes, classes, count)`, of dicts, or of bytes.

    `source` is a path or URL, a list of them, a glob or a folder. What the records hold is recognised,
    unless `kind` or `decode` says. Images are HWC, or CHW after `ToTensor` or `Normalize`.
    docs/reference.md explains each option.
    """

    # How often `transform` has been assigned, by which a loader notices a new one.
    revision = 0

    @suggesting({})
    def __init__(
        self,
        source: Any,
        transform: Any = None,
        *,
        channels: Channels | None = None,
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
    ) -> None:
        given = keywords_of(locals())
        one_of("channels", channels, (None, *CHANNELS))
        one_of("upright", upright, (True, False))
        one_of("depth", depth, (None, 8, 16))
        self.reading = Reading(declarations(fields), channels, upright, depth)
        ours = ("source", "transform", "channels", *READING)
        opening = {name: given[name] for name in given if name not in ours}
        self.source = open_source(
            _mixed(source, upright, opening) if isinstance(source, Mix) else source, **opening
        )
        self.survey = self._whole_survey = Survey(self.source, self.reading)
        try:
            if self.source.fields is not None:
                self.reading.declare(self.source.fields)
            self.transform = transform
        except BaseException:
            self.close()
            raise

    @property
    def transform(self) -> Any:
        return self._transform

    @transform.setter
    def transform(self, transform: Any) -> None:
        self._own_plan = None if transform is None else self._planned(transform)
        self._transform, self.revision = transform, self.revision + 1

    @property
    def kind(self) -> str:
        return self.source.kind

    @property
    def classes(self) -> list[str] | None:
        return self.source.classes

    @property
    def schema(self) -> Schema | None:
        """The types of structured samples' fields, as they are stored."""
        return self.source.schema

    @property
    def fingerprint(self) -> str:
        """The same for a copy of these samples, wherever it lies."""
        return self.source.fingerprint

    @cached_property
    def labels(self) -> Any:
        """Each sample's label: an array, a list of arrays where they vary in width, or None."""
        everything = np.arange(len(self))
        with self._naming_damage(everything):
            return self.source.labels(everything)

    @property
    def sizes(self) -> np.ndarray:
        """Each sample's image as (height, width), from its header: `int32[n, 2]`, and 0 where it has none."""
        sizes, damaged = self.survey.sizes
        if damaged:
            raise self.source.damage(min(damaged), damaged[min(damaged)])
        sizes = sizes.view()
        sizes.flags.writeable = False  # `Buckets` goes by the same array.
        return sizes

    def locate(self, position: int) -> tuple[str, int | str | None, int | None]:
        """The file that holds a sample. If it holds many, also the sample's key and its byte offset."""
        return self.source.locate(int(self._positions([position])[0]))

    def subset(self, positions: Any) -> Self:
        """The samples at `positions` (numbers, a slice or a boolean mask), in that order."""
        part = copy.copy(self)
        vars(part).pop("labels", None)
        part.source = self.source.subset(
            positions if isinstance(positions, slice) else self._positions(positions)
        )
        part.survey, part._own_plan = Survey(part.source, self.reading), None
        return part

    def plan(self, pipeline: Pipeline, channels: str | None = None) -> Plan:
        """For loaders: how these samples go through `pipeline`, which takes the place of `transform`."""
        reading = replace(self.reading, channels=channels or self.reading.channels)
        output = replace(pipeline.output, bgr=reading.channels == "BGR")
        return Plan.of(self.source, reading, self._whole_survey, Pipeline(pipeline.steps, output))

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return self.subset(position)
        if self._transform is None and type(position) in (int, np.int64) and 0 <= position < len(self):
            sample = self._plans().single.get(int(position))
            if sample is not None:
                return sample
        if handover.in_worker():  # As under a ConcatDataset, which asks for one at a time.
            handover.extend_default_collate()
        return self._samples([position])[0]

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        """Several samples at once, which is quicker. PyTorch's DataLoader calls this."""
        if handover.torch_is_loaded():
            handover.extend_default_collate()
        return self._samples(positions)

    def __iter__(self) -> Iterator[Any]:
        for first in range(0, len(self), _SAMPLES_A_READ):
            yield from self._samples(range(first, min(len(self), first + _SAMPLES_A_READ)))

    def close(self) -> None:
        self.source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Dataset({self.source.name}, {len(self)} samples, kind={self.kind!r})"

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows: some samples from all over it, as `transform` makes them."""
        from recordio.sheets import dataset_png

        def load(position: int) -> Rows:
            at = np.array([position])
            return self._rows(at, draws_for(0, 0, at))  # Looking leaves the program's generator alone.

        return dataset_png(len(self), load, self.source.locate, self.classes, self.reading.channels == "BGR")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_own_plan": None}

    def _planned(self, transform: Any) -> _Plans:
        pipeline = Pipeline(transform)
        plan = self.plan(Pipeline(pipeline.steps, replace(pipeline.output, pool=handover.HandoverPool())))
        # Now, so that a DataLoader's forked workers do not each load the kernels again in every epoch.
        compiled = bool(plan.image_files) and handover.torch_is_loaded()
        compiled = compiled and kernels.expect(len(self), len(self) * self.source.mean_bytes)
        return _Plans(plan, SingleSamples(plan), compiled)

    def _plans(self) -> _Plans:
        plans = self._own_plan = self._own_plan or self._planned(self._transform)
        return plans

    def _samples(self, positions: Sequence[int]) -> list[Any]:
        wanted = self._positions(positions)
        if not len(wanted):
            return []
        rows = self._rows(wanted, fresh_draws(len(wanted)))
        return self._plans().plan.pipeline.samples(rows, {name: rows.values(name) for name in rows.columns})

    def _rows(self, positions: np.ndarray, draws: Draws) -> Rows:
        plan, _, compiled = self._plans()
        with self._naming_damage(positions):
            rows = plan.render(self.source.read(positions, compiled and len(positions) > 1), positions, draws)
        plan.pipeline.arrange(rows, stack=False)
        plan.pipeline.finish(rows, draws)
        return rows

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
            raise self.source.damage(positions[row], damage.reasons[row]) from None


def _mixed(mix: Mix, upright: bool, opening: dict[str, Any]) -> Mixed:
    """`opening` is for the sources that are not open yet."""
    parts, owned = [], []
    with contextlib.ExitStack() as on_failure:
        for source in mix.sources:
            if not isinstance(source, Dataset):
                owned.append(on_failure.enter_context(open_source(source, **opening)))
            elif source.transform is not None or source.reading not in (Reading(), Reading(upright=upright)):
                raise ValueError(
                    f"{source} has a transform or options for its fields, but all the sources of a Mix are "
                    "read alike; give those to the loader"
                )
            parts.append(source.source if isinstance(source, Dataset) else owned[-1])
        mixed = Mixed(mix, parts, upright, owned)
        on_failure.pop_all()
    return mixed
