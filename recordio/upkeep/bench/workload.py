"""A few of a dataset's samples and a recipe, as work that the loader and Pillow can each be given."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from recordio import workers
from recordio.errors import CorruptRecordError
from recordio.fields.arrays import Array
from recordio.fields.images import MODES, EncodedImages
from recordio.fields.rows import image_fields, image_names
from recordio.loading.collate import NoOpCollate, Stack
from recordio.loading.dataset import Dataset
from recordio.loading.iterator import RecordIter
from recordio.order import draws_for
from recordio.transforms.conversion import Conversion
from recordio.transforms.geometric import Fit
from recordio.transforms.ordering import Stages, working
from recordio.transforms.pipeline import Pipeline
from recordio.upkeep.bench import pillow, timing
from recordio.upkeep.bench.pillow import NoBaseline

# Decoded whole and held together while Pillow's calls are noted.
_IMAGES_AT_ONCE = 4


class Workload:
    """`samples` are set by `choose`. Both sides give batches as NHWC, which is Pillow's own order."""

    def __init__(self, dataset: Dataset, transform: Any, batch_size: int) -> None:
        self.samples, self.batch_size = dataset, batch_size
        plan = dataset.plan(Pipeline(transform)).fitted(None, True, dataset.survey)
        self.fields, self.stages = plan.fields or {}, Stages.of(transform)
        if (size := plan.pipeline.output.fit) and not self.stages.views:
            self.stages = replace(self.stages, on_images=[Fit(size), *self.stages.on_images])
        self.stacked = bool(plan.pipeline.image_size or self.stages.views or not plan.image_files)
        # The main image's name and type, if it is stored as a file.
        self.name = next((name for name in image_names(self.fields)[:1] if name in plan.image_files), "")
        self.image = image_fields(self.fields).get(self.name)
        # The fields that take work beside it.
        self.others = [
            name
            for name, field in self.fields.items()
            if name != self.name and (field.on_image or name in plan.image_files)
        ]
        self.damage: list[CorruptRecordError] = []

    def choose(self, positions: np.ndarray, threads: int, seconds: float) -> None:
        """Keep the intact samples among as many as one thread loads in the time. This compiles the recipe."""
        intact: list[np.ndarray] = []
        spent = 0.0
        for own in np.split(positions, range(self.batch_size, len(positions), self.batch_size)):
            options: dict[str, Any] = {**self.options(), "on_error": "skip", "max_skipped": len(own)}
            with RecordIter(self.samples.subset(own), len(own), threads=threads, **options) as loader:
                try:
                    batch = loader.next()
                except CorruptRecordError as error:  # Every one of them is damaged.
                    self.damage += [error] * len(own)
                    continue
                intact.append(own[batch.position[: batch.size]])
                self.damage += loader.skipped
            # The first batch's time may be the compiler's.
            spent += (loader.stats.reading + loader.stats.decoding) * (len(intact) > 1)
            if spent > seconds:
                break
        if not intact:
            raise self.damage[0]
        self.samples = self.samples.subset(np.concatenate(intact))

    def options(self, steps: Any = None) -> dict[str, Any]:
        collate = Stack if self.stacked else NoOpCollate
        return {
            "transform": self.stages.steps if steps is None else steps,
            "collate": collate,
            "layout": "NHWC",
        }

    def loading(self, threads: int, samples: Dataset | None = None, steps: Any = None) -> timing.Contender:
        return timing.loading(samples or self.samples, threads, self.batch_size, **self.options(steps))

    def files(self, positions: np.ndarray, compiled: bool = False) -> list[Any]:
        """The encoded main images of these samples."""
        assert self.image
        source = self.samples.source
        column = source.rows(source.read(positions, compiled), positions).columns[self.name]
        if isinstance(column, EncodedImages):
            return column.files()
        return [getattr(image, "data", image) for value in column for image in self.image.listed(value)]

    @property
    def is_plain(self) -> bool:
        """Whether each sample has one main image, of 8-bit gray or colour."""
        return self.image is not None and not (self.image.deep or self.image.nested)

    def runs_on_images_alone(self) -> bool:
        """Whether no step needs another field, as one that draws crops around boxes does."""
        assert self.image
        try:
            Pipeline(self.stages.steps).check(
                {self.name: self.image, "label": Array(dtype="float32", shape=())}
            )
        except ValueError:
            return False
        return True


class Baseline:
    """Pillow on the same samples, which are read as the loader reads them."""

    def __init__(self, work: Workload, compiled: bool) -> None:
        if not work.image:
            raise NoBaseline("these samples hold no image files")
        if not work.is_plain:
            raise NoBaseline(f"the field {work.name!r} is not one 8-bit image in every sample")
        if work.stages.views:
            raise NoBaseline("the recipe makes several views of an image")
        if not work.runs_on_images_alone():
            raise NoBaseline("the recipe depends on the annotations")
        self._work, self._compiled, later = work, compiled, working(work.stages.on_values)
        first = later[0] if later else None
        self._conversions = [first] if isinstance(first, Conversion) and not first.narrows else []
        channels = work.image.channels
        for step in work.stages.on_images:
            channels = step.output_channels(channels)
        self._levels = [step.per_channel(channels) for step in self._conversions]
        # What the loader does and Pillow is spared.
        self.spared = work.others + [type(step).__name__ for step in later[len(self._conversions) :]]
        self._calls: list[pillow.Calls] = []
        mode, steps = MODES[work.image.channels], work.stages.on_images
        annotated = any(field.follows for field in work.fields.values())
        try:
            for at in self._batches(len(work.samples), _IMAGES_AT_ONCE):
                self._calls += pillow.note_calls(work.files(at), mode, steps, draws_for(0, 0, at), annotated)
        except (OSError, Image.DecompressionBombError) as error:
            raise NoBaseline(f"it cannot open one of the images ({error})") from None

    def count_same(self) -> int:
        """How many samples come out exactly as the loader gives them."""
        work, same = self._work, 0
        options = work.options([*work.stages.on_images, *self._conversions])
        with RecordIter(work.samples, work.batch_size, last_batch="partial", **options) as loader:
            for batch in loader:
                ours = batch[work.name] if work.stacked else [self._image_of(each) for each in batch.data]
                same += sum(map(np.array_equal, ours, map(np.atleast_3d, self._batch(batch.position))))
        return same

    def contender(self, threads: int) -> timing.Contender:
        work = self._work

        def run(samples: int) -> timing.Timing:
            batches = self._batches(samples, work.batch_size)
            return timing.clocked(samples, workers.ordered_map(self._batch, batches, threads))

        return timing.Contender(run, len(work.samples), work.batch_size * threads)

    def _batches(self, samples: int, size: int) -> Iterator[np.ndarray]:
        for first in range(0, samples, size):
            yield np.arange(first, min(first + size, samples)) % len(self._work.samples)

    def _batch(self, positions: np.ndarray) -> Any:
        files = zip(self._work.files(positions, self._compiled), positions.tolist(), strict=True)
        images = [self._converted(np.asarray(pillow.replay(file, self._calls[at]))) for file, at in files]
        return np.stack(images) if self._work.stacked else images

    def _converted(self, pixels: np.ndarray) -> np.ndarray:
        for mean, std in self._levels:
            # By whole rows, as NumPy is slow along an axis of three.
            rows, width = pixels.reshape(len(pixels), -1).astype(np.float32), pixels.shape[1]
            rows -= np.tile(mean, width)
            rows /= np.tile(std, width)
            pixels = rows.reshape(pixels.shape)
        return pixels

    def _image_of(self, sample: Any) -> np.ndarray:
        if isinstance(sample, tuple):
            return sample[list(self._work.fields).index(self._work.name)]
        return sample[self._work.name] if isinstance(sample, dict) else sample
