"""Runs each image's operations: through Pillow, or for a large job in one call that holds no GIL."""

from collections.abc import Sequence

from recordio.images import kernels
from recordio.transforms import operations
from recordio.transforms.canvas import Canvas, as_pillow
from recordio.transforms.operations import Operation

# On larger images, Pillow's nearest filter may leave the fixed-point arithmetic that the kernel copies.
_LONGEST_SIDE = 8192


def operate(canvas: Canvas, plans: Sequence[Sequence[Operation]], fill: tuple[int, ...] = (0,)) -> None:
    """Put each image through its plan. Masks and boxes stay where they are."""
    if not any(plans):
        return
    compiled = kernels.serving(0, "recordio.transforms.compiled") if canvas.channels in (1, 3) else None
    if compiled is None or max(canvas.widths.tolist() + canvas.heights.tolist()) > _LONGEST_SIDE:
        canvas.map(lambda item, plan: operations.with_pillow(as_pillow(item), plan, fill), plans)
        return
    first = 0
    for images in canvas.planar():
        compiled.run_plans(
            images, plans[first : (first := first + len(images))], operations.colour_of(fill, images.shape[1])
        )
