"""Runs each image's operations: through Pillow, or for a large job in calls that hold no GIL."""

import math
import numbers
from typing import Any

from recordio.images import kernels
from recordio.randomness import Draws
from recordio.transforms import operations
from recordio.transforms.base import Transform
from recordio.transforms.canvas import Canvas, as_pillow
from recordio.transforms.operations import Plans

# On larger images, Pillow's nearest filter may leave the fixed-point arithmetic that the kernel copies.
_LONGEST_SIDE = 8192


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
    if not table[:, :, 0].any():
        return
    compiled = kernels.serving(0, "recordio.transforms.compiled") if canvas.channels in (1, 3) else None
    if (
        compiled is None
        or max(canvas.widths.tolist() + canvas.heights.tolist()) > _LONGEST_SIDE
        or not compiled.KINDS.issuperset(table[:, :, 0].flat)
    ):
        canvas.map(lambda item, plan: operations.with_pillow(as_pillow(item), plan, fill), table.tolist())
        return
    first = 0
    for images in canvas.planar():
        compiled.run_plans(
            images, table[first : (first := first + len(images))], operations.colour_of(fill, images.shape[1])
        )


def non_negative(given: Any, what: str) -> float:
    if not (isinstance(given, numbers.Real) and 0 <= float(given) < math.inf):
        raise ValueError(f"{what} is a number from 0 up, not {given!r}")
    return float(given)
