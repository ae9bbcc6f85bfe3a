"""torchvision's ways of spelling sizes, filters, fills and ranges, brought to one form each."""

import enum
import math
import numbers
from typing import Any

import numpy as np

from recordio.images.geometry import FILTERS
from recordio.transforms.base import Size
from recordio.transforms.tensors import bfloat16

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}


class InterpolationMode(enum.StrEnum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


def filter_name(interpolation: Any, allowed: tuple[str, ...] = FILTERS) -> str:
    """From our enum or torchvision's, a name, or Pillow's constant."""
    value = getattr(interpolation, "value", interpolation)
    name = _PILLOW_FILTERS.get(value, str(value).lower().removesuffix("-exact"))
    if name not in allowed:
        raise ValueError(f"interpolation is one of {', '.join(allowed)}, not {interpolation!r}")
    return name


def filter_names(interpolation: Any) -> str | tuple[str, ...]:
    """One filter, or several to draw from. "random" is timm's name for bilinear and bicubic."""
    if isinstance(interpolation, list | tuple) and interpolation:
        return tuple(map(filter_name, interpolation))
    return ("bilinear", "bicubic") if interpolation == "random" else filter_name(interpolation)


def whole_numbers(value: Any, what: str, counts: tuple[int, ...], least: int = 0) -> tuple[int, ...]:
    values = (value,) if isinstance(value, numbers.Number | str) or value is None else tuple(value)
    if len(values) not in counts or not all(isinstance(v, numbers.Real) and v % 1 == 0 for v in values):
        raise ValueError(f"{what} is {' or '.join(map(str, counts))} whole numbers, not {value!r}")
    if min(values) < least:
        raise ValueError(f"{what} is at least {least}, not {value!r}")
    return tuple(map(int, values))


def whole_number(value: Any, what: str, least: int, most: float = math.inf) -> int:
    if not (isinstance(value, numbers.Real) and value % 1 == 0 and least <= float(value) <= most):
        limit = f" to {most}" if most < math.inf else ""
        raise ValueError(f"{what} is a whole number from {least}{limit}, not {value!r}")
    return int(float(value))


def positive(value: float, what: str) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"{what} is a number above 0, not {value!r}")
    return float(value)


def non_negative(given: Any, what: str) -> float:
    if not (isinstance(given, numbers.Real) and 0 <= float(given) < math.inf):
        raise ValueError(f"{what} is a number from 0 up, not {given!r}")
    return float(given)


def size_of(size: Any) -> Size:
    sides = whole_numbers(size, "a size", (1, 2), least=1)
    return sides[0], sides[-1]


def dtype_of(dtype: Any) -> np.dtype:
    """NumPy's or PyTorch's."""
    if (spelt := str(dtype)).removeprefix("torch.") == "bfloat16":
        return bfloat16()
    return np.dtype(spelt.removeprefix("torch.") if spelt.startswith("torch.") else dtype)


def fill_of(fill: Any) -> tuple[int, ...]:
    values = whole_numbers(0 if fill is None else fill, "a fill", (1, 3, 4))
    if max(values) > 255:
        raise ValueError(f"a fill is from 0 to 255, not {fill!r}")
    return values


def share(value: float, what: str) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{what} is from 0 to 1, not {value!r}")
    return float(value)


def probability(p: float) -> float:
    return share(p, "a probability")


def span(pair: Any, what: str, least: float = 0, most: float = math.inf) -> tuple[float, float]:
    if isinstance(pair, numbers.Number) or len(pair) != 2 or not least <= pair[0] <= pair[1]:
        raise ValueError(f"{what} is (low, high) with {least:g} <= low <= high, not {pair!r}")
    if pair[1] > most:
        raise ValueError(f"{what} is at most {most:g}, not {pair!r}")
    return float(pair[0]), float(pair[1])


def angles(given: Any, what: str) -> tuple[float, float]:
    """(low, high), or one number for so far either way."""
    return span((-float(given), given) if isinstance(given, numbers.Real) else given, what, -math.inf)


def point(center: Any) -> tuple[float, float] | None:
    if center is not None and np.shape(center) != (2,):
        raise ValueError(f"center is (x, y), not {center!r}")
    return None if center is None else (float(center[0]), float(center[1]))
