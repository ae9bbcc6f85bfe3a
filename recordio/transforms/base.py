"""The kinds of transform. Each is a plain value that works on many rows at once."""

import contextlib
import enum
import inspect
import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from recordio import workers
from recordio.damage import call_users
from recordio.fields.base import Fields
from recordio.fields.declaring import Undeclared
from recordio.fields.images import ImageField, Images
from recordio.fields.rows import Rows, annotation_names, image_names
from recordio.randomness import Dice, Draws
from recordio.transforms.canvas import Canvas
from recordio.transforms.forms import as_pillow, has_bands_last, is_picture

Size = tuple[int, int]  # Height, width.

# Set while a user's function runs, so that any of our transforms that it calls is seeded by the sample.
_sample_dice: ContextVar[Dice | None] = ContextVar("sample_dice", default=None)
_function_seconds: ContextVar[dict[str, float] | None] = ContextVar("function_seconds", default=None)
_timing_lock = workers.Lock()


class Region(enum.IntEnum):
    """What a step shows of an image. It decides how a sample's images of different sizes are kept in step."""

    WHOLE = enum.auto()
    COVER = enum.auto()  # The middle, in the output's aspect.
    SHARE = enum.auto()  # A share of it, brought to the output's size.
    PIXELS = enum.auto()  # A part that is measured in its own pixels.


class Transform:
    """A transform has `apply` for images, `apply_rows` for whole samples, or `apply_values` for arrays."""

    # Whether it works on whole samples, between the steps on images.
    on_samples = False
    # Whether it works on arrays, not on images.
    on_values = False
    # Whether those arrays are other fields than the images.
    beside_images = False
    # Whether it changes only annotations, and so gives the same anywhere among the steps on arrays.
    keeps_pixels = False
    # Whether it gives several images for one.
    branches = False
    # Whether it decides the size of its output. If none does, the loader fits images to `data_shape`.
    sets_size = False
    # Whether it only picks and blends pixels, so that it gives the same before `Normalize` as after.
    only_moves = False
    # Whether it only asks for channels first, which can wait until the work on images is done.
    only_transposes = False
    # Whether it moves pixels, so that annotations must move too.
    moves = False
    region = Region.WHOLE
    # Whether it works only on 8-bit gray, RGB or RGBA.
    needs_bytes = False
    # Whether it is of no use without images, so that an array of pixels is taken for one.
    needs_images = True
    # Whether all that it does is `operate`, so that it can skip rows without their being set apart.
    only_operates = False

    def check(self, fields: Fields) -> None:
        """Raise ValueError if it cannot be right for samples of these types."""
        for name, field in fields.items():
            if self.moves and isinstance(field, Undeclared):
                raise field.refusal(self)
            if self.needs_bytes and isinstance(field, ImageField) and field.deep:
                as_bytes = ", pass depth=8" * (field.dtype != "uint8")
                raise ValueError(
                    f"{type(self).__name__} works on 8-bit gray or colour, and {name!r} is a {field}. Leave "
                    f"the step out{as_bytes}, or if the field is a target, "
                    f"pass fields={{{name!r}: recordio.Mask}}"
                )

    def output_size(self, size: Size | None) -> Size | None:
        """The size that all outputs share, given the inputs'. None if the size or the channels may vary."""
        return size

    def output_channels(self, channels: int) -> int:
        return channels

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        raise NotImplementedError

    def apply_rows(self, rows: Rows, draws: Draws) -> list[Any]:
        """The new samples."""
        raise NotImplementedError

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        raise NotImplementedError

    def __call__(self, image: Any, rng: np.random.Generator | None = None) -> Any:
        """Transform one image outside a loader: a Pillow image or HWC pixels, or a converted CHW array."""
        draws = draws_for_one(rng)
        if self.on_values:
            array = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1) if has_bands_last(image) else image
            images = Images([np.array(array, order="C")], channels_first=True)
            rows = Rows({"image": ImageField()}, {"image": images}, 1)
            self.apply_values(rows, draws)
            return rows.columns["image"].items[0]
        field = ImageField()
        if has_bands_last(image) and not is_picture(image):
            field = ImageField(channels=np.atleast_3d(image).shape[2], dtype=image.dtype.name)
            for step in leaves([self]):
                step.check({"image": field})
        canvas = Canvas([image], bands=field.bands)
        self.apply(canvas, draws)
        result = canvas.items()[0]
        return as_pillow(result) if isinstance(image, Image.Image) and is_picture(result) else result


@dataclass
class Lambda(Transform):
    """A user's function of an image, or of the sample if that has none.

    If it has an `rng` parameter, it gets the sample's generator.
    """

    lambd: Callable[..., Any]
    needs_images = False
    # Whether it was given as it is, with no `Lambda` round it, so that it may be translated.
    bare = False

    def __post_init__(self) -> None:
        # Any library's transform with its brackets forgotten, or torchvision's `weights.transforms`.
        maker = self.lambd.func if isinstance(self.lambd, partial) else self.lambd
        if isinstance(maker, type) and any("__call__" in vars(kind) for kind in maker.__mro__):
            raise TypeError(
                f"{maker.__name__} is a class: write {maker.__name__}(...)"
                if maker is self.lambd
                else "this is no transform until it is called, as in weights.transforms()"
            )
        if not callable(self.lambd):
            raise TypeError(f"a transform is one of recordio.transforms or a function, not {self.lambd!r}")
        try:
            self._takes_rng = "rng" in inspect.signature(self.lambd).parameters
        except ValueError:  # Some built-in functions have no signature.
            self._takes_rng = False

    @property
    def name(self) -> str:
        return name_of(self.lambd)

    def output_size(self, size: Size | None) -> Size | None:
        return None

    def check(self, fields: Fields) -> None:
        if image_names(fields) and (names := annotation_names(fields)):
            raise ValueError(
                f"the function {self.lambd!r} gets only the image, so if it moved pixels, {names[0]!r} would "
                "be left behind. Write T.OnImage(function) if it moves none, T.OnSample(function) to get and "
                "return the whole sample, or T.Albumentations(pipeline)"
            )

    def call(self, value: Any, dice: Dice) -> Any:
        seconds = None if _sample_dice.get() else _function_seconds.get()
        outer, began = _sample_dice.set(dice), time.perf_counter()
        try:
            result = call_users(self.lambd, value, **({"rng": dice.generator()} if self._takes_rng else {}))
        finally:
            _sample_dice.reset(outer)
        if seconds is not None and (name := self.name) in seconds:
            with _timing_lock:
                seconds[name] += time.perf_counter() - began
        if result is None:
            raise TypeError(f"the transform {self.lambd!r} returned None, not its result")
        return result

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        def call(item: Any, dice: Dice) -> Any:
            return self.call(as_pillow(item) if is_picture(item) and not canvas.bands else item, dice)

        canvas.map(call, draws.dice())

    def apply_rows(self, rows: Rows, draws: Draws) -> list[Any]:
        return list(map(self.call, rows.samples(), draws.dice()))

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        for name in image_names(rows.fields) or list(rows.columns)[:1]:
            column = rows.columns[name]
            items, own = (
                (column.items, draws[column.owners]) if isinstance(column, Images) else (column, draws[:])
            )
            results: Any = [np.asarray(self.call(*pair)) for pair in zip(items, own.dice(), strict=True)]
            results = results if isinstance(items, list) else np.stack(results) if results else items
            rows.columns[name] = replace(column, items=results) if isinstance(column, Images) else results


@dataclass
class Compose(Transform):
    """Several transforms in turn. A plain list does the same."""

    transforms: Iterable[Any]

    def __post_init__(self) -> None:
        self.transforms = flatten(list(self.transforms))
        self.sets_size = any(step.sets_size for step in self.transforms)

    def output_size(self, size: Size | None) -> Size | None:
        for step in self.transforms:
            size = step.output_size(size)
        return size

    def output_channels(self, channels: int) -> int:
        for step in self.transforms:
            channels = step.output_channels(channels)
        return channels

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        for number, step in enumerate(self.transforms):
            step.apply(canvas, draws.branch(number))

    def __call__(self, image: Any, rng: np.random.Generator | None = None) -> Any:
        steps = sorted(self.transforms, key=lambda step: step.only_transposes)
        for at, step in enumerate(steps):
            image = step(image, rng)
            if step.branches and (later := steps[at + 1 :]) and not isinstance(later[0], Lambda):
                return tuple(Compose(later)(view, rng) for view in image)
        return image


def flatten(transform: Any) -> list[Transform]:
    """One list of transforms from None, a transform, a function, or lists and `Compose`s of them."""
    if transform is None:
        return []
    if isinstance(transform, Compose):
        return list(transform.transforms)
    if isinstance(transform, list | tuple):
        return [step for part in transform for step in flatten(part)]
    if not isinstance(transform, Transform):
        transform = Lambda(transform)
        transform.bare = True
    return [transform]


def leaves(steps: Iterable[Transform]) -> list[Transform]:
    """The transforms that do the work, however deeply others hold them."""
    return [
        leaf
        for step in steps
        for leaf in (leaves(step.transforms) if hasattr(step, "transforms") else [step])
    ]


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return f"{name}({name_of(function.lambd)})" if hasattr(function, "lambd") else name


@contextlib.contextmanager
def timing_functions(seconds: dict[str, float]) -> Iterator[None]:
    """Meanwhile, each function that `seconds` names adds its time there."""
    outer = _function_seconds.set(seconds)
    try:
        yield
    finally:
        _function_seconds.reset(outer)


def draws_for_one(rng: np.random.Generator | None) -> Draws:
    return fresh_draws(1) if rng is None else Draws(rng.integers(2**64, size=1, dtype=np.uint64))


def fresh_draws(count: int) -> Draws:
    """Outside a loader there is no epoch or slot. `random` is what PyTorch seeds in each worker."""
    dice = _sample_dice.get()
    return Draws(np.array([dice.bits() if dice else random.getrandbits(64) for _ in range(count)], np.uint64))
