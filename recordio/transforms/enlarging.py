"""How large a transform may make an image: never past `MAX_PIXELS`, and on a server less."""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from PIL import Image

from recordio.damage import DamagedRows
from recordio.limits import MAX_PIXELS

_most_pixels: ContextVar[int | None] = ContextVar("most_pixels", default=None)


@contextlib.contextmanager
def enlarging_up_to(pixels: int) -> Iterator[None]:
    """On this thread, it is a ValueError if a transform enlarges an image past this many pixels."""
    outer = _most_pixels.set(pixels)
    try:
        yield
    finally:
        _most_pixels.reset(outer)


def is_limited() -> bool:
    """Whether this thread is within `enlarging_up_to`."""
    return bool(_most_pixels.get())


def refuse_huge(widths: np.ndarray, heights: np.ndarray, how: str) -> None:
    pixels = (widths * heights).tolist()
    if max(pixels) > MAX_PIXELS:
        reason = f"{how}, it would pass the limit of {MAX_PIXELS} pixels"
        raise DamagedRows({row: reason for row, count in enumerate(pixels) if count > MAX_PIXELS})


def check(before: int, after: int) -> None:
    """Of an image's pixels before and after a step."""
    if after > max(before, most := _most_pixels.get() or 0):
        raise ValueError(
            f"a transform enlarges an image to {after} pixels, over this batch's limit of {most}"
        )


def checked(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of an image, with `check` of what it returns."""

    def watched(item: Any, *others: Any) -> Any:
        result = function(item, *others)
        sides = (each.size if isinstance(each, Image.Image) else each.shape[:2] for each in (item, result))
        check(*map(math.prod, sides))
        return result

    return watched
