"""Changes of colour and sharpness, which leave masks and boxes where they are."""

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recordio.randomness import Draws
from recordio.transforms import arguments, operations
from recordio.transforms.base import Transform
from recordio.transforms.canvas import Canvas
from recordio.transforms.forms import as_pillow
from recordio.transforms.operating import Operator, operate
from recordio.transforms.operations import CHANNEL_ORDERS, Kind, Operation, table_of

# Pillow's blur fails on a far larger one. No image shows any detail at this.
_LARGEST_SIGMA = 1e6


@dataclass
class _Jitter(Operator):
    brightness: Any = None
    contrast: Any = None
    saturation: Any = None
    hue: Any = None

    def __post_init__(self) -> None:
        self.brightness = _jitter(self.brightness, "brightness", 1, 0, math.inf)
        self.contrast = _jitter(self.contrast, "contrast", 1, 0, math.inf)
        self.saturation = _jitter(self.saturation, "saturation", 1, 0, math.inf)
        self.hue = _jitter(self.hue, "hue", 0, -0.5, 0.5)

    def _spans(self) -> dict[Kind, tuple[float, float]]:
        kinds = Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION, Kind.HUE
        spans = self.brightness, self.contrast, self.saturation, self.hue
        return {kind: span for kind, span in zip(kinds, spans, strict=True) if span}


@dataclass
class ColorJitter(_Jitter):
    """Each is (low, high), or how far to stray from no change. They are applied in a random order."""

    def plans(self, canvas: Canvas, draws: Draws) -> np.ndarray:
        dice, spans = draws.row_dice(), self._spans()
        amounts = _amounts(spans, dice.uniform(len(spans)))
        orders = dice.orders(len(spans))
        return table_of(np.array(list(spans))[orders], amounts[orders, np.arange(len(draws))])


@dataclass
class RandomPhotometricDistort(_Jitter):
    """SSD's: each of four changes, and a shuffle of the channels, with probability `p`."""

    brightness: Any = (0.875, 1.125)
    contrast: Any = (0.5, 1.5)
    saturation: Any = (0.5, 1.5)
    hue: Any = (-0.05, 0.05)
    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.p = arguments.probability(self.p)

    def plans(self, canvas: Canvas, draws: Draws) -> np.ndarray:
        dice, spans = draws.row_dice(), self._spans()
        amounts = np.vstack([_amounts(spans, dice.uniform(len(spans))), dice.below([len(CHANNEL_ORDERS)])])
        kinds = np.array([*spans, Kind.PERMUTE])[:, None] * (dice.uniform(len(amounts)) < self.p)
        # Half the time, contrast comes after saturation and hue instead of before them.
        early = list(range(len(kinds)))
        late = sorted(early[:-1], key=lambda turn: list(spans)[turn] == Kind.CONTRAST) + early[-1:]
        orders, rows = np.array([early, late]).T[:, dice.below([2])[0]], np.arange(len(draws))
        return table_of(kinds[orders, rows], amounts[orders, rows])


@dataclass
class RandomChannelPermutation(Operator):
    """Red, green and blue in a random order."""

    def plans(self, canvas: Canvas, draws: Draws) -> np.ndarray:
        orders = draws.row_dice().below([len(CHANNEL_ORDERS)])
        return table_of(np.full_like(orders, Kind.PERMUTE), orders)


@dataclass
class Grayscale(Transform):
    num_output_channels: int = 1
    needs_bytes = True

    def __post_init__(self) -> None:
        if self.num_output_channels not in (1, 3):
            raise ValueError(f"num_output_channels is 1 or 3, not {self.num_output_channels!r}")
        self.num_output_channels = int(self.num_output_channels)

    def output_channels(self, channels: int) -> int:
        return self.num_output_channels

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        channels = canvas.channels
        if channels == 3:
            operate(canvas, [[operations.GRAY]] * len(canvas))
        if (channels, self.num_output_channels) == (3, 1):
            canvas.map(lambda item: np.asarray(item)[:, :, :1].copy())
        elif channels != self.num_output_channels:
            mode = "L" if self.num_output_channels == 1 else "RGB"
            canvas.map(lambda item: as_pillow(item).convert("L").convert(mode))


class _Sometimes(Operator):
    """One operation, with probability `p`."""

    p: float
    _operation: Operation

    def __post_init__(self) -> None:
        self.p = arguments.probability(self.p)

    def plans(self, canvas: Canvas, draws: Draws) -> np.ndarray:
        kind, amount = self._operation
        return table_of(draws.chance(self.p)[None] * kind, amount)


@dataclass
class RandomGrayscale(_Sometimes):
    """The image keeps its number of channels."""

    p: float = 0.1
    _operation = operations.GRAY


@dataclass
class RandomInvert(_Sometimes):
    p: float = 0.5
    _operation = operations.INVERT


@dataclass
class RandomAutocontrast(_Sometimes):
    """Stretches each channel to run from 0 to 255."""

    p: float = 0.5
    _operation = Kind.AUTOCONTRAST, 0


@dataclass
class RandomEqualize(_Sometimes):
    """Flattens each channel's histogram."""

    p: float = 0.5
    _operation = Kind.EQUALIZE, 0


@dataclass
class RandomSolarize(_Sometimes):
    """Inverts the values from `threshold` up, which is on the scale that the images have by then."""

    threshold: float
    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.threshold = arguments.non_negative(self.threshold, "threshold")
        self._operation = Kind.SOLARIZE, min(self.threshold, 256)


@dataclass
class RandomPosterize(_Sometimes):
    """Keeps the top `bits` bits of each value."""

    bits: int
    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bits = arguments.whole_number(self.bits, "bits", 0, 8)
        self._operation = Kind.POSTERIZE, self.bits


@dataclass
class RandomAdjustSharpness(_Sometimes):
    """A factor of 0 blurs, 1 changes nothing, and 2 sharpens."""

    sharpness_factor: float
    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sharpness_factor = arguments.non_negative(self.sharpness_factor, "sharpness_factor")
        self._operation = Kind.SHARPNESS, self.sharpness_factor


@dataclass
class GaussianBlur(Operator):
    """`kernel_size` is one odd number, (across, down), or None for Pillow's `ImageFilter.GaussianBlur`.

    `sigma` is one number or (low, high).
    """

    kernel_size: Any
    sigma: Any = (0.1, 2.0)

    def __post_init__(self) -> None:
        sigmas = np.ravel(self.sigma).tolist()
        self.sigma = arguments.span(sigmas * 2 if len(sigmas) == 1 else sigmas, "sigma", 1e-6)
        if self.kernel_size is not None:
            self.kernel_size = arguments.size_of(self.kernel_size)
            if not all(taps % 2 for taps in self.kernel_size):
                raise ValueError(f"kernel_size must be odd, not {self.kernel_size}")
        elif self.sigma[1] > _LARGEST_SIGMA:
            raise ValueError(f"without a kernel_size, sigma is at most {_LARGEST_SIGMA:g}, not {self.sigma}")

    def plans(self, canvas: Canvas, draws: Draws) -> np.ndarray:
        kind = Kind.BLUR if self.kernel_size else Kind.BOX_BLUR
        sigmas = _amounts({kind: self.sigma}, draws.row_dice().uniform(1))
        return table_of(np.full(sigmas.shape, kind), sigmas, *self.kernel_size or ())


def before_scaling(step: Any) -> Transform:
    """What does to bytes as `step` does to the same pixels on the scale of 0 to 1."""
    if isinstance(step, RandomSolarize):
        if step.threshold > 1:
            raise ValueError(
                f"{step} follows a conversion to the scale of 0 to 1, where no value reaches its threshold; "
                "put it before the conversion, or divide the threshold by 255"
            )
        levels = np.arange(256, dtype=np.float32) / 255
        return replace(step, threshold=np.searchsorted(levels, np.float32(step.threshold)).item())
    if inside := getattr(step, "transforms", None):
        return replace(step, transforms=list(map(before_scaling, inside)))
    return step


def _amounts(spans: dict[Kind, tuple[float, float]], shares: np.ndarray) -> np.ndarray:
    """Each row of `shares`, which run from 0 to 1, as the amounts of an operation within its span."""
    amounts = np.empty_like(shares)
    for turn, (kind, (low, high)) in enumerate(spans.items()):
        drawn = low + (high - low) * shares[turn]
        amounts[turn] = operations.hue_steps(drawn) if kind == Kind.HUE else drawn
    return amounts


def _jitter(given: Any, what: str, neutral: float, least: float, most: float) -> tuple[float, float] | None:
    if given is None:
        return None
    if isinstance(given, numbers.Real):
        reach = float(given)
        if not reach >= 0:
            raise ValueError(f"{what} is at least 0, not {given!r}")
        given = max(least, neutral - reach), neutral + reach
    low, high = arguments.span(given, what, least)
    if high > most:
        raise ValueError(f"{what} lies between {least:g} and {most:g}, not {given!r}")
    return None if low == high == neutral else (low, high)
