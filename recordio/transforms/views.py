"""Several outputs from each image: views with recipes of their own, and the five or ten crops of testing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recordio.fields.images import Images
from recordio.fields.rows import Rows
from recordio.randomness import Draws
from recordio.transforms import arguments
from recordio.transforms.base import Compose, Transform, draws_for_one, flatten
from recordio.transforms.canvas import Canvas
from recordio.transforms.geometric import CenterCrop, RandomHorizontalFlip, RandomVerticalFlip

_PLACES = ("top left", "top right", "bottom left", "bottom right", "centre")


class Branching(Transform):
    """Gives one image for each of `recipes`. The steps before it are shared, and each does those after it."""

    recipes: Any
    same_draws: bool
    branches = True

    def __call__(self, image: Any, rng: np.random.Generator | None = None) -> Any:
        return tuple(Compose(recipe)(image, own) for recipe, own in self._with_generators(rng))

    def _with_generators(self, rng: np.random.Generator | None) -> list[tuple[Any, Any]]:
        if not self.same_draws:
            return [(recipe, rng) for recipe in self.recipes]
        seed = draws_for_one(rng).bits(1).item()
        return [(recipe, np.random.default_rng(seed)) for recipe in self.recipes]


@dataclass
class Views(Branching):
    """One view for each recipe, all from one decoding. Each has draws of its own, unless `same_draws`."""

    recipes: Any
    same_draws: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.recipes, Sequence) or not self.recipes:
            raise TypeError(f"Views takes a list of recipes, such as [recipe] * 2, not {self.recipes!r}")
        self.recipes, self.same_draws = [flatten(recipe) for recipe in self.recipes], bool(self.same_draws)


@dataclass
class FiveCrop(Branching):
    """Five views: the top left, top right, bottom left and bottom right corners, and the centre."""

    size: Any
    same_draws = True

    def __post_init__(self) -> None:
        self.size = arguments.size_of(self.size)
        self.recipes = [[CornerCrop(self.size, place)] for place in _PLACES]


@dataclass
class TenCrop(FiveCrop):
    """The five crops of the image, and then those of its mirror image."""

    vertical_flip: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        flip = RandomVerticalFlip(1) if self.vertical_flip else RandomHorizontalFlip(1)
        self.recipes += [[flip, *recipe] for recipe in self.recipes]


@dataclass
class CornerCrop(CenterCrop):
    """One of `FiveCrop`'s: `place` is "top left", "top right", "bottom left", "bottom right" or "centre"."""

    place: str = "top left"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.place not in _PLACES:
            raise ValueError(f"place is one of {', '.join(map(repr, _PLACES))}, not {self.place!r}")

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        height, width = self.size
        spare_x, spare_y = canvas.widths - width, canvas.heights - height
        if len(small := np.flatnonzero((spare_x < 0) | (spare_y < 0))):
            raise ValueError(
                f"a crop of {height} x {width} is larger than an image of {canvas.heights[small[0]]} x "
                f"{canvas.widths[small[0]]}; Resize first"
            )
        if self.place == "centre":
            super().apply(canvas, draws)
        else:
            canvas.crop(spare_x * ("right" in self.place), spare_y * ("bottom" in self.place), width, height)


def in_place_of_images(rows: Rows, images: dict[str, list[Images]]) -> Rows:
    """With a field for each view of each image field, such as "image[0]", ahead of the other fields."""
    fields = {}
    columns = {}
    present = {name: there for name, there in rows.present.items() if name not in images}
    for field, own in images.items():
        for number, column in enumerate(own):
            if (name := _view_name(field, number)) in rows.fields:
                raise ValueError(f"a view is to be called {name!r}, and these samples have such a field")
            fields[name], columns[name] = rows.fields[field], column
            if field in rows.present:
                present[name] = rows.present[field]
    for name in [name for name in rows.columns if name not in images]:
        fields[name], columns[name] = rows.fields[name], rows.columns[name]
    return replace(rows, fields=fields, columns=columns, present=present)


def grouped(values: dict[str, Any], count: int) -> dict[str, Any]:
    """With the `count` views of each field as one list, under the field's own name."""
    fields = [name.removesuffix("[0]") for name in values if str(name).endswith("[0]")]
    views = {_view_name(field, number): field for field in fields for number in range(count)}
    joined: dict[str, Any] = {}
    for name, value in values.items():
        if name in views:
            joined.setdefault(views[name], []).append(value)
        else:
            joined[name] = value
    return joined


def _view_name(field: str, number: int) -> str:
    return f"{field}[{number}]"
