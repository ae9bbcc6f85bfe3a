"""What makes one output of each image: steps on images, one conversion to floats, and steps on arrays."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from recordio.fields.images import ImageField, Images
from recordio.fields.rows import Rows, image_fields, image_names
from recordio.images.pictures import Pictures
from recordio.randomness import Draws
from recordio.transforms.base import Compose, Lambda, Size, Transform, leaves
from recordio.transforms.canvas import Canvas
from recordio.transforms.conversion import Conversion
from recordio.transforms.forms import as_picture, is_picture
from recordio.transforms.ordering import working
from recordio.transforms.rendering import Levels, Output, Target
from recordio.transforms.tensors import as_array


class Track:
    """A recipe has one, or one for each of its views. `on_images` includes the steps that views share."""

    def __init__(
        self, on_images: list[Transform], on_values: list[Transform], output: Output, converts: bool
    ) -> None:
        """`converts` says whether the recipe asks for arrays in the batch's layout."""
        self.recipe, self.output, self._converts = Compose(on_images), output, converts
        steps = working(on_values)
        fusable = steps and isinstance(steps[0], Conversion) and not steps[0].narrows
        self._conversion: Any = steps[0] if fusable else None
        self._has_value_steps = bool(steps)
        # Each with the number of its own branch of the random draws.
        self.later_steps = list(enumerate(steps))[bool(fusable) :]
        # The size of every output image, where that is known before any is made.
        self.image_size: Size | None = self.recipe.output_size(None)
        self._fused = self.image_size and not any(isinstance(step, Lambda) for step in leaves(on_images))
        # The output's channels and levels, by the channels and dtype of the images that are given.
        self._forms: dict[tuple[int, np.dtype], tuple[int, Levels]] = {}

    def check_conversion(self, images: dict[str, ImageField]) -> None:
        for number, (name, field) in enumerate(images.items() if self._conversion else ()):
            if not field.channels:  # They vary.
                continue
            channels = self.recipe.output_channels(field.channels)
            try:
                self._conversion.per_channel(channels, field.dtype)
            except ValueError as error:
                advice = f"; if {name!r} is a target, pass fields={{{name!r}: recordio.Mask}}"
                if not number:
                    advice = '; channels="RGB" repeats a single band' * (channels == 1 and not field.shape)
                raise ValueError(f"{error}{advice}") from None

    def targets(self, rows: Rows) -> dict[str, Target]:
        """A batch for each image field to be rendered into, if its shape is known."""
        if not self._fused:
            return {}
        assert self.image_size
        targets = {}
        for name in image_names(rows.fields):
            pictures = rows.columns[name].items
            if (kind := (pictures.channels, pictures.dtype)) not in self._forms:
                channels = self.recipe.output_channels(pictures.channels)
                self._forms[kind] = channels, self._levels(channels, pictures) if self.output.convert else ()
            channels, levels = self._forms[kind]
            targets[name] = Target.of(self.output, pictures, channels, self.image_size, levels)
        return targets

    def column(self, items: Any, counts: np.ndarray | None) -> Images:
        """Of what was rendered: a list, or a target's batch."""
        if isinstance(items, list):
            return Images(items, counts)
        converted = bool(self._conversion) and self.output.convert
        return Images(items, counts, self.output.channels_first, converted, self.output.pool)

    def arrange(self, rows: Rows, stack: bool) -> None:
        """Bring the images to their layout and through the first conversion: as one array, or each alone."""
        for name, field in image_fields(rows.fields).items():
            column = rows.columns[name]
            if isinstance(column.items, list):
                column = self._arranged(column, field, stack)
            elif self._conversion and not column.converted:  # A server has left that to us.
                items = self._conversion.convert(
                    column.items, 1 if column.channels_first else -1, self.output.pool
                )
                column = replace(column, items=items, converted=True)
            rows.columns[name] = column if column.pool else replace(column, pool=self.output.pool)
            if self._conversion and not column.converted:
                self._conversion.apply_column(rows, name)

    def finish(self, rows: Rows, draws: Draws) -> None:
        for number, step in self.later_steps:
            step.apply_values(rows, draws.branch(number))

    def _levels(self, channels: int, pictures: Pictures) -> Levels:
        return self._conversion.per_channel(channels, pictures.dtype) if self._conversion else ()

    def _arranged(self, column: Images, field: ImageField, stack: bool) -> Images:
        items, bands, first = column.items, field.bands, self.output.channels_first
        if not items and stack:
            size, channels = self.image_size or (0, 0), self.recipe.output_channels(field.channels)
            shape = (0, channels, *size) if first else (0, *size, channels)
            return Images(
                np.empty(shape, np.float32 if self._conversion else field.dtype), column.counts, first, True
            )
        if not items or is_picture(items[0], bands):
            write = partial(self._written, bands)
            arranged = write(items) if stack else [write([item])[0] for item in items]
            return Images(arranged, column.counts, first, bool(self._conversion))
        # What a user's function made keeps its form and layout, unless a batch or a conversion sets them.
        given = _has_channels_first(items[0])
        if stack or self._has_value_steps or self._converts:
            items = list(map(as_array, items))
        if given is not None and (stack or self._converts):
            items = [
                item if given == first else item.transpose((2, 0, 1) if first else (1, 2, 0))
                for item in items
            ]
            items, given = items if stack else list(map(np.ascontiguousarray, items)), first
        if stack and len(shapes := sorted({item.shape for item in items})) > 1:
            raise ValueError(
                f"a transform returned arrays of {shapes[0]} and {shapes[-1]}, which cannot share a batch"
            )
        return Images(np.array(items) if stack else items, column.counts, first if given is None else given)

    def _written(self, bands: int | None, items: list[Any]) -> np.ndarray:
        pictures = Pictures.decoded([as_picture(item, bands) for item in items])
        sizes = sorted(set(zip(pictures.heights.tolist(), pictures.widths.tolist(), strict=True)))
        if len(sizes) > 1:
            raise ValueError(
                f"images of {sizes[0]} and {sizes[-1]} cannot share a batch; end the transform with a "
                "crop or Resize((height, width)), or use collate=recordio.NoOpCollate"
            )
        target = Target.of(
            self.output, pictures, pictures.channels, sizes[0], self._levels(pictures.channels, pictures)
        )
        Canvas(pictures).write(target.view, *target.levels)
        return target.batch


def _has_channels_first(item: Any) -> bool | None:
    """Of a function's result, or None if it is no image. A tensor is CHW unless its shape rules that out."""
    if len(shape := np.shape(item)) != 3:
        return None
    if (shape[0] <= 4) != (shape[2] <= 4):
        return shape[0] <= 4
    return None if isinstance(item, np.ndarray) else True
