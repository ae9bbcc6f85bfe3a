"""Everything about a loader's samples that can be settled, or refused, before the first is loaded."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from recordio.damage import DamagedRows
from recordio.fields.base import Fields
from recordio.fields.declaring import Reading, Traits, traits_of
from recordio.fields.images import ImageField
from recordio.fields.rows import Rows, image_names
from recordio.loading.survey import Survey
from recordio.order import draws_for
from recordio.randomness import Draws
from recordio.records.blocks import Block
from recordio.sources.base import Source
from recordio.transforms.base import Lambda, Size, leaves
from recordio.transforms.canvas import Canvas
from recordio.transforms.functions import OnImage
from recordio.transforms.geometric import CenterCrop, Fit
from recordio.transforms.pipeline import Pipeline
from recordio.transforms.rendering import Output

DEFAULT_SIZE = (224, 224)


@dataclass
class _Cover(Fit):
    """Never stretches an image, so annotations may be cropped."""

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        (height, width), widths, heights = self.size, canvas.widths, canvas.heights
        canvas.resize(
            np.maximum(width, height * widths // heights), np.maximum(height, width * heights // widths)
        )
        CenterCrop.apply(self, canvas, draws)


@dataclass(frozen=True)
class Plan:
    """How stored samples become transformed rows. Safe in threads."""

    source: Source
    reading: Reading
    # Of the whole dataset, so that its subsets decode alike.
    survey: Survey
    pipeline: Pipeline
    # None with `decode=`, where each batch's types are settled as it comes.
    fields: Fields | None

    @classmethod
    def of(cls, source: Source, reading: Reading, survey: Survey, pipeline: Pipeline) -> "Plan":
        fields = None
        if source.fields is not None:
            fields = reading.decoding(reading.declare(source.fields, pipeline.needs_images), survey.traits)
            if len(source):
                pipeline.check(fields)
        return cls(source, reading, survey, pipeline, fields)

    @property
    def image_files(self) -> list[str]:
        """The fields that are known to hold encoded images."""
        fields = self.fields or {}
        return [name for name, field in fields.items() if isinstance(field, ImageField) and not field.shape]

    def fitted(self, asked: Size | None, stacked: bool, own: Survey) -> "Plan":
        """With images first brought to one size, unless the recipe decides it. `own` surveys this source."""
        size = asked
        if self.image_files and not self.pipeline.sets_size and (asked or stacked):
            assert self.fields is not None
            shared = own.shared_size(self.image_files[0])
            size = asked or shared or DEFAULT_SIZE
            if size != shared and self._functions_set_the_size(own, shared):
                size = None
            elif size != shared and len(self.source):
                Fit(size).check(self.fields)
        return replace(self, pipeline=Pipeline(self.pipeline.steps, replace(self.pipeline.output, fit=size)))

    def cropped(self, size: Size) -> "Plan":
        """With images first made to cover `size` and cropped to it, which the recipe must keep."""
        steps = Pipeline([_Cover(size), *self.pipeline.steps], self.pipeline.output)
        resizing = [s for s in leaves(steps.image_steps) if s.sets_size and s.output_size(size) != size]
        if steps.image_size != size and (steps.image_size or resizing):
            culprit = resizing[-1] if resizing else "the transform"
            raise ValueError(f"{culprit} changes the size that Buckets gives an image, {size}; leave it out")
        return Plan.of(self.source, self.reading, self.survey, steps)

    def load(self, block: Block, positions: np.ndarray) -> Rows:
        """A block's samples as their types say, with images still encoded. Raises `DamagedRows`."""
        rows = self.source.rows(block, positions)
        if self.fields is not None:
            return rows.loaded(self.fields)
        fields = self.reading.declare(rows.fields, self.pipeline.needs_images)
        fields = self.reading.decoding(fields, lambda name: self._traits(rows, name))
        self.pipeline.check(fields)
        return rows.loaded(fields, by_user=True)

    def render(self, block: Block, positions: np.ndarray, draws: Draws, pieces: int = 1) -> Rows:
        """A block's samples, through the recipe's steps on images. Raises `DamagedRows`."""
        return self.pipeline.render(self.load(block, positions), draws, pieces)

    def _traits(self, rows: Rows, name: str) -> list[Traits]:
        """Ordinary images need no survey, which would call `decode` on more samples than were asked for."""
        seen = [traits for own in traits_of(rows, name, self.reading.upright) for traits in own]
        unusual = any(traits.deep or traits.multiband or traits.palette for traits in seen)
        return self.survey.traits(name) if unusual or self.reading.depth == 16 else seen

    def _functions_set_the_size(self, own: Survey, shared: Size | None) -> bool:
        """Whether users' functions give unlike images one size, and so need them whole.

        They are tried on up to four samples. What they raise is raised.
        """
        steps = leaves(self.pipeline.image_steps)
        if not any(isinstance(step, Lambda) and not isinstance(step, OnImage) for step in steps):
            return False
        trial = replace(self, pipeline=Pipeline(self.pipeline.image_steps, Output(False)))
        shapes: set[Any] = set()
        for position in np.array(own.extremes(self.image_files[0]), np.int64)[:, None]:
            try:
                with suppress(DamagedRows):  # It is reported in its own batch.
                    rows = trial.render(self.source.read(position), position, draws_for(0, 0, position))
                    shapes |= {np.shape(rows.columns[name].items[0]) for name in image_names(rows.fields)[:1]}
            except Exception as error:
                error.add_note(str(self.source.damage(position[0], f"raised for sample {position[0]}")))
                raise
        return len(shapes) <= 1 and all(sides != shared for shape in shapes for sides in pairwise(shape))
