"""AugMix: chains of operations on copies of each image, which are then mixed back into it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from recordio.images import kernels
from recordio.images.stacked import StackedPictures, empty_planes
from recordio.randomness import Dice, Draws, RowDice
from recordio.transforms.canvas import Canvas
from recordio.transforms.operating import Operator, operate
from recordio.transforms.operations import as_table

# Changes NCHW images in place, given what each chain made of them, and each image's dice.
Mixer = Callable[[np.ndarray, list[np.ndarray], list[Dice]], None]

_BYTES_AT_ONCE = 1 << 21  # Of images, so that their copies stay in the cache.


def turns(dice: RowDice, depth: int) -> np.ndarray:
    """bool[turns, images]: `depth` turns for each image or, if that is not above 0, from 1 to 3."""
    return np.ones((depth, len(dice)), bool) if depth > 0 else np.arange(3)[:, None] <= dice.below([3])


def mix(policy: Operator, canvas: Canvas, draws: Draws, count: int, mixer: Mixer) -> None:
    """Each of the `count` chains is one of the policy's plans."""
    tables = [as_table(policy.plans(canvas, draws.branch(number))) for number in range(count)]
    dice, first = draws.dice(), 0
    for batch in canvas.planar():
        at_once = max(1, _BYTES_AT_ONCE // batch[0].size)
        for start in range(0, len(batch), at_once):
            images = batch[start : start + at_once]
            rows = slice(first, first := first + len(images))
            mixer(images, [_chain(images, table[rows], policy.fill) for table in tables], dice[rows])


def add_up(batches: list[np.ndarray], weights: np.ndarray) -> None:
    """Replace the first batch by the sum of all, rounded down. `weights` is float32[images, batches]."""
    if compiled := _compiled(batches[0]):
        compiled.run(batches, weights, blending=False)
        return
    for *images, own in zip(*batches, weights, strict=True):
        images[0][...] = np.minimum(sum(map(np.multiply, images, own)), 255)


def blend(images: np.ndarray, others: np.ndarray, factors: np.ndarray) -> None:
    """As `Image.blend`, in place, with a float32 factor from 0 to 1 for each image."""
    if compiled := _compiled(images):
        compiled.run([images, others], factors[:, None], blending=True)
        return
    for image, other, factor in zip(images, others, factors, strict=True):
        first, second = (Image.fromarray(each.reshape(len(each), -1)) for each in (image, other))
        image[...] = np.asarray(Image.blend(first, second, float(factor))).reshape(image.shape)


def _chain(images: np.ndarray, table: np.ndarray, fill: tuple[int, ...]) -> np.ndarray:
    copies = empty_planes(*images.shape)
    copies[...] = images
    canvas = Canvas(StackedPictures(copies))
    operate(canvas, table, fill)
    return canvas.planar()[0]


def _compiled(images: np.ndarray) -> Any:
    return kernels.serving(0, "recordio.transforms.compiled.mixtures") if images.shape[1] in (1, 3) else None
