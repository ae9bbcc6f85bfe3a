"""Blanks a random rectangle of each image."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordio.fields.rows import Rows, image_names
from recordio.randomness import Dice, Draws
from recordio.transforms import arguments
from recordio.transforms.base import Transform
from recordio.transforms.distributions import noise


@dataclass
class RandomErasing(Transform):
    """`value` is a number or one for each channel, on the scale that the images have by then.

    Or it is "random", for noise, or "colour", for one random colour. `count`, a number or (low, high), is how
    many rectangles share the area.
    """

    p: float = 0.5
    scale: Any = (0.02, 0.33)
    ratio: Any = (0.3, 3.3)
    value: Any = 0
    inplace: bool = False
    count: Any = 1
    on_values = True

    def __post_init__(self) -> None:
        self.p = arguments.probability(self.p)
        self.scale = arguments.span(self.scale, "scale")
        self.ratio = arguments.span(self.ratio, "ratio", 1e-6)
        if self.scale[1] > 1:
            raise ValueError(f"scale is a share of the image, at most 1, not {self.scale}")
        if not isinstance(self.value, str):
            self.value = tuple(np.ravel(self.value).astype(float).tolist())
        elif self.value not in ("random", "colour"):
            raise ValueError(
                f'value is a number, one for each channel, "random" or "colour", not {self.value!r}'
            )
        counts = arguments.whole_numbers(self.count, "count", (1, 2), least=1)
        self._fewest, self._most = map(int, arguments.span((counts[0], counts[-1]), "count"))

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        for name in image_names(rows.fields):
            planes, own = rows.columns[name].planes(), draws[rows.columns[name].owners]
            chosen = np.flatnonzero(own.chance(self.p))
            value = self._value_for(planes[0]) if planes else None
            for row, dice in zip(chosen.tolist(), own[chosen].dice(), strict=True):
                spare = self._most - self._fewest
                count = self._fewest + (spare and dice.below(spare + 1))
                for _ in range(count):
                    patch = self._patch(planes[row], count, dice)
                    shape = (patch.shape[-3], 1, 1) if self.value == "colour" else patch.shape[-3:]
                    patch[...] = noise(dice, shape, patch.dtype) if value is None else value

    def _value_for(self, image: np.ndarray) -> np.ndarray | None:
        if isinstance(self.value, str):
            return None
        if len(self.value) not in (1, channels := image.shape[-3]):
            raise ValueError(f"{self} has {len(self.value)} values, for images of {channels} channels")
        held = np.iinfo(image.dtype) if image.dtype.kind in "iu" else None
        if held and not all(held.min <= value <= held.max for value in self.value):
            raise ValueError(
                f"{self} has a value that {held.bits}-bit images cannot hold; put it after Normalize"
            )
        return np.array(self.value).astype(image.dtype)[:, None, None]

    def _patch(self, image: np.ndarray, count: int, dice: Dice) -> np.ndarray:
        """A view of what to erase, which is empty when ten tries find nothing that fits."""
        rows, columns = image.shape[-2:]
        for _ in range(10):
            area = rows * columns * dice.uniform(*self.scale) / count
            ratio = math.exp(dice.uniform(*map(math.log, self.ratio)))
            height, width = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if height < rows and width < columns:
                top, left = dice.below(rows - height + 1), dice.below(columns - width + 1)
                return image[..., top : top + height, left : left + width]
        return image[..., :0, :]
