"""A recipe, ready to run on a loader's or a dataset's samples."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from recordio.fields.base import Fields
from recordio.fields.rows import Rows, annotation_names, as_samples, image_fields, image_names
from recordio.randomness import Draws
from recordio.transforms import views
from recordio.transforms.base import Lambda, Size, Transform, flatten, leaves, timing_functions
from recordio.transforms.conversion import Conversion, PILToTensor
from recordio.transforms.forms import as_picture, is_picture
from recordio.transforms.functions import OnImage, retyped
from recordio.transforms.geometric import Fit
from recordio.transforms.ordering import Stages, working
from recordio.transforms.rendering import Ending, Output, Steps, render
from recordio.transforms.tensors import as_tensor
from recordio.transforms.tracks import Track

# Branches of a sample's random draws.
_IMAGE_STEPS, _VALUE_STEPS, _VIEWS = range(3)


class Pipeline:
    def __init__(self, transform: Any, output: Output | None = None) -> None:
        """By default, images leave as a `Dataset` gives them."""
        self.steps = flatten(transform)  # As they were given, from which another pipeline can be made.
        self._stages = stages = Stages.of(self.steps)
        self.image_steps = stages.on_images
        self._ordered = [*stages.on_images, *(step for view in stages.views for step in view.steps)]
        self._ordered += stages.on_values
        every_step = leaves(self._ordered)
        # Pasted recipes convert to CHW, and expect it from a Dataset.
        self.converts = any(isinstance(step, Conversion | PILToTensor) for step in self._ordered)
        # How long each function in the recipe has run, by its name.
        self.function_seconds = {step.name: 0.0 for step in every_step if isinstance(step, Lambda)}
        self.has_functions = bool(self.function_seconds)
        self._image_only = [step for step in leaves(working(self._ordered)) if step.needs_images]
        self.needs_images = bool(self._image_only or stages.views)
        self.output = output = output or Output(self.converts)
        if stages.views:
            self.sets_size = all(_sizes_view([*stages.on_images, *view.on_images]) for view in stages.views)
            shared, self._joint_steps = stages.on_images, list(enumerate(stages.on_values))
            own = [
                _fitted(view.on_images, output, _sizes_view(shared + view.on_images)) for view in stages.views
            ]
        else:
            self.sets_size = any(step.sets_size for step in stages.on_images)
            shared, self._joint_steps = _fitted(stages.on_images, output, self.sets_size), []
            own = [[]]
        self._shared_steps, self._own_steps = list(enumerate(shared)), [list(enumerate(each)) for each in own]
        self._tracks = [
            Track([*shared, *steps], part.on_values, output, self.converts)
            for steps, part in zip(own, stages.views or [stages], strict=True)
        ]
        sizes = {track.image_size for track in self._tracks}
        # The size of every output image, where there is one and it is known before any is made.
        self.image_size: Size | None = sizes.pop() if len(sizes) == 1 else None
        self.has_steps_on_arrays = bool(self._joint_steps or any(track.later_steps for track in self._tracks))

    def output_pixels(self, size: Size) -> int:
        """About how many pixels an image of this size gives, in all its views."""
        return sum(math.prod(track.recipe.output_size(size) or size) for track in self._tracks)

    def check(self, fields: Fields, after: Transform | None = None) -> None:
        """Refuse what cannot be right for these types, from step `after` to the next that changes them."""
        start = next((at + 1 for at, step in enumerate(self._ordered) if step is after), 0)
        has_images = bool(image_names(fields))
        for step in leaves(self._ordered[start:]):
            if not has_images and any(step is other for other in self._image_only):
                raise _no_images(step)
            step.check(fields)
            if step.on_samples:
                return
        if self._stages.views and not self.has_functions and not has_images:
            raise _no_images("Views")
        if self._stages.views and (names := annotation_names(fields)):
            raise ValueError(
                f"views are made of images alone, and these samples have {names[0]!r} on theirs; drop it "
                "with T.OnSample before the views"
            )
        for track in () if self.has_functions else self._tracks:
            track.check_conversion(image_fields(fields))

    def render(self, rows: Rows, draws: Draws, pieces: int = 1) -> Rows:
        """The steps on images and on whole samples. `Pictures` become a batch, or else a list."""
        if not self.has_functions:
            return self._render(rows, self._shared_steps, draws, pieces)
        with timing_functions(self.function_seconds):
            return self._render(*self._through_samples(rows, draws, pieces), draws, pieces)

    def arrange(self, rows: Rows, stack: bool) -> None:
        """Bring the images to their layout and through the first conversion: as one array, or each alone."""
        self._each_track(rows, lambda number, track, own: track.arrange(own, stack))

    def finish(self, rows: Rows, draws: Draws) -> None:
        """The steps on arrays."""

        def finish_track(number: int, track: Track, own: Rows) -> None:
            track.finish(own, self._draws_of(number, draws).branch(_VALUE_STEPS))

        with timing_functions(self.function_seconds):
            self._each_track(rows, finish_track)
            for number, step in self._joint_steps:
                step.apply_values(rows, draws.branch(_VALUE_STEPS).branch(number))

    def grouped(self, values: dict[str, Any]) -> dict[str, Any]:
        """A batch's or a sample's values by name, with each image's views as one list."""
        return views.grouped(values, len(self._tracks)) if self._stages.views else values

    def for_views(self, given: Any, names: list[str]) -> Any:
        """An option with a value for each of a sample's fields, as one for each of a batch's `names`."""
        groups = self.grouped({name: name for name in names})
        if len(groups) < len(names) and isinstance(given, list | tuple) and len(given) == len(groups):
            given = dict(zip(groups, given, strict=True))
        if not (self._stages.views and isinstance(given, Mapping)):
            return given
        return {
            name: value for key, value in given.items() for name in np.ravel(groups.get(key) or key).tolist()
        }

    def samples(self, rows: Rows, values: dict[str, list[Any]]) -> list[Any]:
        """Samples for a user, from each field's values: with views as lists, and pasted recipes' tensors."""
        if self._stages.tensors:
            values = values | {name: _as_tensors(values[name]) for name in image_names(rows.fields)}
        if not self._stages.views:
            return as_samples(rows.form, values)
        each = list(map(self.grouped, as_samples("dict", values)))
        return as_samples(rows.form, {name: [sample[name] for sample in each] for name in each[0]})

    def _through_samples(self, rows: Rows, draws: Draws, pieces: int) -> tuple[Rows, Steps]:
        """Run the recipe up to its last function of whole samples. Returns the steps that are left."""
        draws = draws.branch(_IMAGE_STEPS)
        waiting: list[tuple[int, Transform]] = []
        for number, step in self._shared_steps:
            has_images = image_names(rows.fields)
            if not (isinstance(step, Lambda) and (step.on_samples or not has_images)):
                waiting.append((number, step))
                continue
            if has_images:
                for name, items in render(rows, waiting, draws, [Ending((), draws, {})], pieces)[0].items():
                    rows.columns[name] = self._tracks[0].column(_as_arrays(items), rows.columns[name].counts)
            rows = retyped(rows, step.apply_rows(rows, draws.branch(number)), self.needs_images)
            self.check(rows.fields, after=step)
            waiting = []
        return rows, waiting

    def _render(self, rows: Rows, steps: Steps, draws: Draws, pieces: int) -> Rows:
        if not image_names(rows.fields):
            stuck = [step for _, step in steps if not isinstance(step, Fit)]
            if stuck or self._stages.views:
                raise _no_images(stuck[0] if stuck else "Views")
            return rows
        endings = [
            Ending(own, self._draws_of(number, draws).branch(_IMAGE_STEPS), track.targets(rows))
            for number, (own, track) in enumerate(zip(self._own_steps, self._tracks, strict=True))
        ]
        made = render(rows, steps, draws.branch(_IMAGE_STEPS), endings, pieces)
        columns = {
            name: [
                track.column(own[name], rows.columns[name].counts)
                for track, own in zip(self._tracks, made, strict=True)
            ]
            for name in made[0]
        }
        if self._stages.views:
            return views.in_place_of_images(rows, columns)
        rows.columns.update((name, own[0]) for name, own in columns.items())
        return rows

    def _draws_of(self, view: int, draws: Draws) -> Draws:
        if not self._stages.views:
            return draws
        return draws.branch(_VIEWS).branch(0 if self._stages.same_draws else view)

    def _each_track(self, rows: Rows, work: Callable[[int, Track, Rows], None]) -> None:
        """Each view works on rows that hold only its own images."""
        if not self._stages.views:
            return work(0, self._tracks[0], rows)
        for number, track in enumerate(self._tracks):
            names = image_names(rows.fields)[number :: len(self._tracks)]
            fields, columns = ({name: each[name] for name in names} for each in (rows.fields, rows.columns))
            work(number, track, own := replace(rows, fields=fields, columns=columns))
            rows.columns.update(own.columns)


def _fitted(steps: list[Transform], output: Output, sets_size: bool) -> list[Transform]:
    return [Fit(output.fit), *steps] if output.fit and not sets_size else steps


def _sizes_view(steps: list[Transform]) -> bool:
    """A function in a view is given the whole image, and is trusted to set the size."""
    functions = (leaf for leaf in leaves(steps) if isinstance(leaf, Lambda))
    return any(step.sets_size for step in steps) or any(
        not (function.on_samples or isinstance(function, OnImage)) for function in functions
    )


def _no_images(step: Any) -> ValueError:
    return ValueError(f"{step} is for images, and these samples have none; see `recordio info`")


def _as_arrays(items: list[Any]) -> list[Any]:
    """With each image that is Pillow's as an array."""
    return [np.atleast_3d(np.asarray(as_picture(item))) if is_picture(item) else item for item in items]


def _as_tensors(images: list[Any]) -> list[Any]:
    return [_as_tensors(each) if isinstance(each, list) else as_tensor(each) for each in images]
