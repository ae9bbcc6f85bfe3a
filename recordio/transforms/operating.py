"""Runs each image's operations: through Pillow, or for a large job in calls that hold no GIL."""

from typing import Any

import numpy as np

from recordio.images import kernels
from recordio.randomness import Draws
from recordio.transforms import fills, operations
from recordio.transforms.base import Transform
from recordio.transforms.canvas import Canvas
from recordio.transforms.forms import as_pillow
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
    if not (calls := _calls(table)):
        return
    names = {name for name, _ in calls}
    modules = _compiled(names) if _kernels_take(canvas, table, names) else None
    if modules is None:
        canvas.map(lambda item, plan: operations.with_pillow(as_pillow(item), plan, fill), table.tolist())
        return
    colour, first = fills.for_channels(fill, canvas.channels) if "warps" in names else (0,), 0
    for images in canvas.planar():
        rows = table[first : (first := first + len(images))]
        for name, turns in calls:
            modules[name].run(images, rows[:, turns], colour)


def _calls(table: np.ndarray) -> list[tuple[str, slice]]:
    """In order, a module and the turns to give it. It does its own operations in them, and skips the rest."""
    calls: list[tuple[str, slice]] = []
    for turn, kinds in enumerate(table[:, :, 0].T.tolist()):
        names = {_MODULES[kind] for kind in set(kinds) if kind}
        if calls and (last := calls[-1][0]) in names:
            calls[-1] = last, slice(calls[-1][1].start, turn + 1)
            names.remove(last)
        calls += [(name, slice(turn, turn + 1)) for name in sorted(names)]
    return calls


def _kernels_take(canvas: Canvas, table: np.ndarray, names: set[str]) -> bool:
    if "box_blurs" in names and table[table[:, :, 0] == Kind.BOX_BLUR, 1].max() > _LARGEST_BOX_SIGMA:
        return False
    return (
        canvas.channels in (1, 3) and max(canvas.widths.tolist() + canvas.heights.tolist()) <= _LONGEST_SIDE
    )


def _compiled(names: set[str]) -> dict[str, Any] | None:
    modules = {name: kernels.serving(0, f"recordio.transforms.compiled.{name}") for name in sorted(names)}
    return modules if all(modules.values()) else None
