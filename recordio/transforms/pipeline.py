"""A recipe in its order of work: steps on images, then one conversion to floats, then steps on arrays."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from recordio.fields.base import Fields
from recordio.fields.images import ImageField, Images
from recordio.fields.rows import Rows, image_fields, image_names
from recordio.images.pictures import Pictures
from recordio.randomness import Draws
from recordio.transforms.base import Compose, Lambda, Size, Transform, flatten, leaves
from recordio.transforms.canvas import Canvas, as_picture, is_picture
from recordio.transforms.conversion import BroadcastTo, Conversion, Normalize, PILToTensor, ToDtype
from recordio.transforms.functions import retyped
from recordio.transforms.geometric import Fit
from recordio.transforms.rendering import Output, Target, render

_IMAGE_STEPS, _VALUE_STEPS = 0, 1


class Pipeline:
    def __init__(self, transform: Any, output: Output | None = None) -> None:
        """By default, images leave as a `Dataset` gives them."""
        self.steps = flatten(transform)
        self.image_steps: list[Transform] = []
        self.value_steps: list[Transform] = []
        for step in self.steps:
            self._place(step)
        # Pasted recipes convert to CHW, and expect it from a Dataset.
        self.converts = any(isinstance(step, Conversion | PILToTensor) for step in self.steps)
        self.sets_size = any(step.sets_size for step in self.image_steps)
        self.has_functions = any(isinstance(step, Lambda) for step in leaves(self.steps))
        self._image_only = [step for step in leaves(self.image_steps + self.value_steps) if step.needs_images]
        first = self.value_steps[0] if self.value_steps else None
        fusable = isinstance(first, Conversion) and not _narrows(first)
        self._conversion: Any = first if fusable else None
        self.output = output = output or Output(self.converts)
        self.recipe = Compose(
            [*[Fit(output.fit)] * (not self.sets_size), *self.image_steps] if output.fit else self.image_steps
        )
        self._numbered = list(enumerate(self.recipe.transforms))
        # The size of every output image, where that is known before any is made.
        self.image_size: Size | None = self.recipe.output_size(None)
        self._fused = self.image_size and not any(
            isinstance(step, Lambda) for step in leaves(self.image_steps)
        )

    @property
    def needs_images(self) -> bool:
        return bool(self._image_only)

    def check(self, fields: Fields, after: Transform | None = None) -> None:
        """Refuse what cannot be right for these types, from step `after` to the next that changes them."""
        start = next((at + 1 for at, step in enumerate(self.steps) if step is after), 0)
        has_images = bool(image_names(fields))
        for step in leaves(self.steps[start:]):
            if not has_images and any(step is other for other in self._image_only):
                raise ValueError(f"{step} is for images, and these samples have none; see `recordio info`")
            step.check(fields)
            if step.on_samples:
                return
        if self._conversion and not self.has_functions:
            self._check_conversion(image_fields(fields))

    def _check_conversion(self, images: dict[str, ImageField]) -> None:
        for number, (name, field) in enumerate(images.items()):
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

    def render(self, rows: Rows, draws: Draws, pieces: int = 1) -> Rows:
        """The steps on images and on whole samples. `Pictures` become a batch, or else a list."""
        draws = draws.branch(_IMAGE_STEPS)
        waiting: list[tuple[int, Transform]] = []
        for number, step in self._numbered:
            has_images = self.has_functions and image_names(rows.fields)
            if isinstance(step, Lambda) and (step.on_samples or not has_images):
                if has_images:
                    self._render(rows, waiting, draws, {}, pieces)
                rows = retyped(
                    rows, step.apply_rows(_as_arrays(rows), draws.branch(number)), self.needs_images
                )
                self.check(rows.fields, after=step)
                waiting = []
            else:
                waiting.append((number, step))
        if names := image_names(rows.fields):
            targets = {name: self._target(rows.columns[name].items) for name in names if self._fused}
            self._render(rows, waiting, draws, targets, pieces)
        elif stuck := [step for _, step in waiting if not isinstance(step, Fit)]:
            raise ValueError(f"{stuck[0]} is for images, and these samples have none; see `recordio info`")
        return rows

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

    @property
    def has_steps_on_arrays(self) -> bool:
        return len(self.value_steps) > bool(self._conversion)

    def finish(self, rows: Rows, draws: Draws) -> None:
        """The steps on arrays."""
        for number, step in list(enumerate(self.value_steps))[bool(self._conversion) :]:
            step.apply_values(rows, draws.branch(_VALUE_STEPS).branch(number))

    def _place(self, step: Transform) -> None:
        keeps_bytes = isinstance(step, ToDtype) and step.dtype == "uint8" and not self.value_steps
        if keeps_bytes or isinstance(step, PILToTensor):
            return
        on_images = [earlier for earlier in self.value_steps if not _beside_images(earlier)]
        functions = not step.on_samples and all(isinstance(leaf, Lambda) for leaf in leaves([step]))
        if step.on_values or (on_images and functions):
            if isinstance(step, Normalize) and len(on_images) == 1 and isinstance(on_images[0], Conversion):
                # ToTensor and Normalize are one conversion, which scales once.
                earlier = on_images[0]
                if not isinstance(earlier, Normalize):
                    self.value_steps.remove(earlier)
                    self.value_steps += [step, *[earlier] * _narrows(earlier)]
                    return
            self.value_steps.append(step)
        elif on_images and not (len(on_images) == 1 and _commutes(on_images[0], step)):
            given = "samples as they are stored" if step.on_samples else "8-bit images"
            raise ValueError(f"{step} works on {given}: put it before {on_images[0]}")
        else:
            self.image_steps.append(step)

    def _target(self, pictures: Pictures) -> Target:
        assert self.image_size
        conversion = self._conversion if self.output.convert else None
        channels = self.recipe.output_channels(pictures.channels)
        return Target.of(self.output, pictures, channels, self.image_size, conversion)

    def _render(self, rows: Rows, steps: Any, draws: Draws, targets: dict[str, Target], pieces: int) -> None:
        for name, items in render(rows, steps, draws, targets, pieces).items():
            counts, output = rows.columns[name].counts, self.output
            if name in targets:
                rows.columns[name] = Images(
                    items, counts, output.channels_first, bool(targets[name].levels), output.pool
                )
            else:
                rows.columns[name] = Images(items, counts)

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
        if stack or self.value_steps or self.converts:
            items = [np.asarray(item) for item in items]
        if given is not None and (stack or self.converts):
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
        target = Target.of(self.output, pictures, pictures.channels, sizes[0], self._conversion)
        Canvas(pictures).write(target.view, *target.levels)
        return target.batch


def _as_arrays(rows: Rows) -> Rows:
    """With each image that is Pillow's as an array."""
    for name in image_names(rows.fields):
        column = rows.columns[name]
        items = [
            np.atleast_3d(np.asarray(as_picture(item))) if is_picture(item) else item for item in column.items
        ]
        rows.columns[name] = replace(column, items=items)
    return rows


def _has_channels_first(item: Any) -> bool | None:
    """Of a function's result, or None if it is no image. A tensor is CHW unless its shape rules that out."""
    if len(shape := np.shape(item)) != 3:
        return None
    if (shape[0] <= 4) != (shape[2] <= 4):
        return shape[0] <= 4
    return None if isinstance(item, np.ndarray) else True


def _narrows(conversion: Transform) -> bool:
    """Whether it gives another type than the float32 that rendering does."""
    return isinstance(conversion, ToDtype) and conversion.dtype != "float32"


def _beside_images(step: Transform) -> bool:
    return isinstance(step, BroadcastTo) and step.field not in (None, "image")


def _commutes(conversion: Transform, step: Transform) -> bool:
    """Whether `step` may run before the conversion that it follows, with the same result but for rounding."""
    if isinstance(conversion, Normalize) or step.on_samples:
        return step.only_moves
    # After a conversion, torchvision would read a fill on the floats' scale.
    fills = (np.any(getattr(leaf, "fill", 0)) for leaf in leaves([step]))
    return isinstance(conversion, Conversion) and not any(fills)
