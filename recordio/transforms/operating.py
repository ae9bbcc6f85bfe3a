"""Runs each image's operations: through Pillow, or for a large job in calls that hold no GIL."""

import math
import numbers
from itertools import groupby
from typing import Any

import numpy as np

from recordio.images import kernels
from recordio.randomness import Draws
from recordio.transforms import operations
from recordio.transforms.base import Transform
from recordio.transforms.canvas import Canvas, as_pillow
from recordio.transforms.operations import Kind, Plans

# The module of kernels for each kind.
_MODULES = dict.fromkeys(list(Kind)[Kind.BRIGHTNESS :], "tones") | {
    Kind.WARP: "warps",
    Kind.PERSPECTIVE: "warps",
    Kind.BLUR: "blurs",
    Kind.BOX_BLUR: "box_blurs",
}
_LONGEST_SIDE = 8192  # Keeps the kernels' indices and sums within 32 bits.
_LARGEST_BOX_SIGMA = 16  # The kernel's time grows with it, and Pillow's does not.


class Operator(Transform):
    """A transform that puts each image through a plan of operations."""

    needs_bytes = only_operates = True
    fill: Any = (0,)

    def plans(self, canvas: Canvas, draws: Draws) -> Plans:
        raise NotImplementedError

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        operate(canvas, self.plans(canvas, draws), self.fill)


def operate(canvas: Canvas, plans: Plans, fill: tuple[int, ...] = (0,)) -> None:
    """Put each image through its plan. Masks and boxes stay where they are."""
    table = operations.as_table(plans)
    if canvas.operated is not None:
        table = np.where(canvas.operated[:, None, None], table, 0.0)
    needs = [{_MODULES[kind] for kind in set(kinds) if kind} for kinds in table[:, :, 0].T.tolist()]
    if not (names := set().union(*needs)):
        return
    modules = _compiled(names) if _kernels_take(canvas, table, names) else None
    if modules is None:
        canvas.map(lambda item, plan: operations.with_pillow(as_pillow(item), plan, fill), table.tolist())
        return
    colour = operations.colour_of(fill, canvas.channels)
    # A module does its own operations and skips the rest, so it takes together the turns that need no other.
    calls: list[tuple[str, slice]] = []
    for name, group in groupby(
        ((name, turn) for turn, needed in enumerate(needs) for name in sorted(needed, reverse=turn % 2 == 1)),
        key=lambda pair: pair[0],
    ):
        turns = [turn for _, turn in group]
        calls.append((name, slice(turns[0], turns[-1] + 1)))
    first = 0
    for images in canvas.planar():
        rows = table[first : (first := first + len(images))]
        for name, span in calls:
            modules[name].run(images, rows[:, span], colour)


def _kernels_take(canvas: Canvas, table: np.ndarray, names: set[str]) -> bool:
    if "box_blurs" in names and table[table[:, :, 0] == Kind.BOX_BLUR, 1].max() > _LARGEST_BOX_SIGMA:
        return False
    return (
        canvas.channels in (1, 3) and max(canvas.widths.tolist() + canvas.heights.tolist()) <= _LONGEST_SIDE
    )


def _compiled(names: set[str]) -> dict[str, Any] | None:
    modules = {name: kernels.serving(0, f"recordio.transforms.compiled.{name}") for name in sorted(names)}
    return modules if all(modules.values()) else None


def non_negative(given: Any, what: str) -> float:
    if not (isinstance(given, numbers.Real) and 0 <= float(given) < math.inf):
        raise ValueError(f"{what} is a number from 0 up, not {given!r}")
    return float(given)
