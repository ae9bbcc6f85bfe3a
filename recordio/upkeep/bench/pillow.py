"""The baseline: each image opened, cropped, resized and changed by Pillow's own calls, as torchvision does.

The recipe is first run on a canvas that notes each call. Only those calls are timed, so Pillow pays for none
of our own machinery, nor even for drawing the random numbers.
"""

import contextlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from recordio.images import headers
from recordio.randomness import Draws
from recordio.transforms import fills
from recordio.transforms.base import Transform
from recordio.transforms.canvas import Canvas, Numbers
from recordio.transforms.forms import as_pillow

# What is done to one image: each function in turn, with its further arguments.
Calls = list[tuple[Callable[..., Any], Sequence[Any]]]


class NoBaseline(Exception):
    """Says why Pillow cannot be given the same work."""


def note_calls(
    files: Sequence[bytes], mode: str, steps: Sequence[Transform], draws: Draws, annotated: bool
) -> list[Calls]:
    """For each file, the calls that do to it what the loader does with these draws."""
    calls = [_opening_calls(file, mode) for file in files]
    canvas = _NotingCanvas([replay(file, own) for file, own in zip(files, calls, strict=True)], calls)
    canvas.annotated = annotated
    with _without_kernels():
        for number, step in enumerate(steps):
            # The branches that a pipeline gives its steps on images.
            step.apply(canvas, draws.branch(0).branch(number))
    return calls


def replay(file: bytes, calls: Calls) -> Any:
    image = Image.open(io.BytesIO(file))
    for function, arguments in calls:
        image = function(image, *arguments)
    return image


def _opening_calls(file: bytes, mode: str) -> Calls:
    """Only those that this file needs, as each copies the image."""
    calls: Calls = []
    if headers.read(file).orientation != 1:
        calls.append((ImageOps.exif_transpose, ()))
    if Image.open(io.BytesIO(file)).mode != mode:
        calls.append((Image.Image.convert, (mode,)))
    return calls


class _NotingCanvas(Canvas):
    """Does each step at once with Pillow, where a loader's canvas would fuse them."""

    def __init__(self, images: list[Any], calls: list[Calls]) -> None:
        super().__init__(images)
        self._calls = calls

    def map(self, function: Callable[..., Any], *others: Iterable[Any]) -> None:
        columns = [list(each) for each in others]
        for calls, *arguments in zip(self._calls, *columns, strict=True):
            calls.append((function, arguments))
        super().map(function, *columns)

    def crop(
        self,
        left: Numbers,
        top: Numbers,
        width: Numbers,
        height: Numbers,
        fill: fills.Fill = (0,),
        mask_fill: int = 0,
        inside: bool = False,
    ) -> None:
        boxes = self._by_row(left, top, left + width, top + height)
        self.map(_crop, boxes, [fills.for_bands(fill, self.channels, self.dtype)] * len(self))

    def resize(self, width: Numbers, height: Numbers, filter: str = "bilinear") -> None:
        self.map(_resize, self._by_row(width, height), [Image.Resampling[filter.upper()]] * len(self))

    def flip(self, which: np.ndarray, vertical: bool = False) -> None:
        way = Image.Transpose.FLIP_TOP_BOTTOM if vertical else Image.Transpose.FLIP_LEFT_RIGHT
        self.map(lambda item, flips: as_pillow(item).transpose(way) if flips else item, which.tolist())

    def on_rows(self, rows: np.ndarray, work: Callable[[Canvas], None]) -> None:
        if len(rows):
            items = self.items()
            part = _NotingCanvas([items[row] for row in rows], [self._calls[row] for row in rows])
            part.annotated = self.annotated
            work(part)
            for row, item in zip(rows, part.items(), strict=True):
                items[row] = item

    def planar(self) -> list[np.ndarray]:
        raise NoBaseline("a step of the recipe, such as AugMix, works on arrays and not by Pillow's calls")

    def _by_row(self, *numbers: Numbers) -> list[tuple[int, ...]]:
        return list(zip(*(np.broadcast_to(each, len(self)).tolist() for each in numbers), strict=True))


def _crop(item: Any, box: tuple[int, int, int, int], fill: tuple[int, ...]) -> Image.Image:
    image = as_pillow(item)
    if not any(fill):
        return image if box == (0, 0, *image.size) else image.crop(box)
    colour = fill * (len(image.getbands()) // len(fill))
    window = Image.new(image.mode, (box[2] - box[0], box[3] - box[1]), colour)
    window.paste(image, (-box[0], -box[1]))
    return window


def _resize(item: Any, size: tuple[int, int], filter: Image.Resampling) -> Image.Image:
    image = as_pillow(item)
    return image if image.size == size else image.resize(size, filter)


@contextlib.contextmanager
def _without_kernels() -> Iterator[None]:
    """Steps then do their work through `Canvas.map`, with Pillow."""
    before = os.environ.get("RECORDIO_DECODER")
    os.environ["RECORDIO_DECODER"] = "pillow"
    try:
        yield
    finally:
        del os.environ["RECORDIO_DECODER"]
        if before is not None:
            os.environ["RECORDIO_DECODER"] = before
