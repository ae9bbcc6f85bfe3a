"""Augmentations that draw a few operations from a set, each at one of several levels."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from recordio.fields.base import Fields
from recordio.fields.rows import annotation_names
from recordio.randomness import Dice, Draws
from recordio.transforms import arguments, operations
from recordio.transforms.autoaugment_tables import LEARNED
from recordio.transforms.base import Size, Transform
from recordio.transforms.canvas import Canvas
from recordio.transforms.distributions import dirichlet
from recordio.transforms.operating import operate
from recordio.transforms.operations import Kind, Operation

_MOVES = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_BLENDS = {
    "Brightness": Kind.BRIGHTNESS,
    "Color": Kind.SATURATION,
    "Contrast": Kind.CONTRAST,
    "Sharpness": Kind.SHARPNESS,
}
_LEVELLESS: dict[str, Operation] = {
    "Identity": (Kind.NOTHING, 0),
    "AutoContrast": (Kind.AUTOCONTRAST, 0),
    "Equalize": (Kind.EQUALIZE, 0),
    "Invert": operations.INVERT,
}
_TONES = ("Posterize", "Solarize", "AutoContrast", "Equalize")
_USUAL = ("Identity", *_MOVES, *_BLENDS, *_TONES)


class AutoAugmentPolicy(enum.StrEnum):
    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


@dataclass(frozen=True, eq=False)
class _Reach:
    """What the operations do at the top level."""

    shear: float = 0.3
    shift: Callable[[int], float] = lambda side: 150 / 331 * side
    degrees: float = 30
    blend: float = 0.9
    bits: tuple[int, int] = (8, 4)  # At the lowest level, and at the top.


class _Policy(Transform):
    interpolation: Any
    fill: Any
    num_magnitude_bins: int = 10
    _reach: ClassVar[_Reach] = _Reach()
    moves = needs_bytes = True

    def __post_init__(self) -> None:
        self.interpolation = arguments.filter_name(self.interpolation, operations.WARPING_FILTERS)
        self.fill = arguments.fill_of(self.fill)
        self.num_magnitude_bins = arguments.whole_number(self.num_magnitude_bins, "num_magnitude_bins", 2)

    def choose(self, dice: Dice) -> list[tuple[str, int]]:
        """The names and levels of one image's operations."""
        raise NotImplementedError

    def operation(self, name: str, level: int, sign: int, size: Size) -> Operation:
        """`sign` is the direction, for those that have two."""
        return _operation(self._reach, name, level, self.num_magnitude_bins, sign, size, self.interpolation)

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        sizes = zip(canvas.heights.tolist(), canvas.widths.tolist(), strict=True)
        plans = [
            [self.operation(name, level, 2 * dice.below(2) - 1, size) for name, level in self.choose(dice)]
            for dice, size in zip(draws.dice(), sizes, strict=True)
        ]
        operate(canvas, plans, self.fill)

    def check(self, fields: Fields) -> None:
        super().check(fields)
        if annotation_names(fields):
            raise ValueError(
                f"{type(self).__name__} shears and shifts images, which their masks or boxes would not "
                "follow; use RandomRotation and ColorJitter"
            )


@dataclass
class AutoAugment(_Policy):
    """One of a learned policy's 25 pairs of operations."""

    policy: Any = "imagenet"
    interpolation: Any = "nearest"
    fill: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given, self.policy = self.policy, str(getattr(self.policy, "value", self.policy)).lower()
        if self.policy not in LEARNED:
            raise ValueError(f"policy is one of {', '.join(LEARNED)}, not {given!r}")

    def choose(self, dice: Dice) -> list[tuple[str, int]]:
        return [(name, level) for name, p, level in dice.choice(LEARNED[self.policy]) if dice.uniform() < p]


@dataclass
class RandAugment(_Policy):
    """`num_ops` random operations, all at the level `magnitude`."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.num_ops = arguments.whole_number(self.num_ops, "num_ops", 0)
        self.magnitude = arguments.whole_number(self.magnitude, "magnitude", 0, self.num_magnitude_bins - 1)

    def choose(self, dice: Dice) -> list[tuple[str, int]]:
        return [(dice.choice(_USUAL), self.magnitude) for _ in range(self.num_ops)]


@dataclass
class TrivialAugmentWide(_Policy):
    """One random operation at a random level."""

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Any = None
    _reach = _Reach(shear=0.99, shift=lambda side: 32, degrees=135, blend=0.99, bits=(8, 2))

    def choose(self, dice: Dice) -> list[tuple[str, int]]:
        return [(dice.choice(_USUAL), dice.below(self.num_magnitude_bins))]


@dataclass
class AugMix(_Policy):
    """The image, blended with `mixture_width` chains of operations on it. A depth of -1 is from 1 to 3."""

    severity: int = 3
    mixture_width: int = 3
    chain_depth: int = -1
    alpha: float = 1.0
    all_ops: bool = True
    interpolation: Any = "bilinear"
    fill: Any = None
    _reach = _Reach(shift=lambda side: side / 3, bits=(4, 0))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.severity = arguments.whole_number(self.severity, "severity", 1, self.num_magnitude_bins)
        self.mixture_width = arguments.whole_number(self.mixture_width, "mixture_width", 1)
        self.chain_depth = arguments.whole_number(self.chain_depth, "chain_depth", -1)
        self.alpha = arguments.positive(self.alpha, "alpha")

    def choose(self, dice: Dice) -> list[tuple[str, int]]:
        names = (*_MOVES, *_TONES, *(_BLENDS if self.all_ops else ()))
        depth = self.chain_depth if self.chain_depth > 0 else 1 + dice.below(3)
        return [(dice.choice(names), dice.below(self.severity)) for _ in range(depth)]

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        canvas.planar()  # As the kernel leaves the chains, so that adding them up transposes nothing.
        chains = [Canvas(list(canvas.items())) for _ in range(self.mixture_width)]
        for number, chain in enumerate(chains):
            super().apply(chain, draws.branch(number))
        canvas.map(self._mix, draws.dice(), *(chain.items() for chain in chains))

    def _mix(self, original: np.ndarray, dice: Dice, *chains: Any) -> np.ndarray:
        kept, changed = dirichlet(dice, self.alpha, 2)
        mixture = original * np.float32(kept)
        for chain, share in zip(chains, dirichlet(dice, self.alpha, len(chains)), strict=True):
            mixture += np.atleast_3d(np.asarray(chain)) * np.float32(changed * share)
        return mixture.astype(np.uint8)


@lru_cache(4096)
def _operation(
    reach: _Reach, name: str, level: int, levels: int, sign: int, size: Size, filter: str
) -> Operation:
    height, width = size

    def amount(top: float) -> float:
        return sign * _graded(0, top, level, levels)

    match name:
        case "ShearX" | "ShearY":
            return operations.shear(amount(reach.shear), name == "ShearY", filter)
        case "TranslateX":
            return operations.translation(int(amount(reach.shift(width))), 0)
        case "TranslateY":
            return operations.translation(0, int(amount(reach.shift(height))))
        case "Rotate":
            return operations.rotation(amount(reach.degrees), (width / 2, height / 2), filter)
        case "Posterize":
            most, fewest = reach.bits
            return Kind.POSTERIZE, round(most - level / ((levels - 1) / (most - fewest)))
        case "Solarize":
            return Kind.SOLARIZE, 255 * _graded(1, 0, level, levels)
    return (_BLENDS[name], 1 + amount(reach.blend)) if name in _BLENDS else _LEVELLESS[name]


def _graded(first: float, last: float, level: int, levels: int) -> float:
    """Rounded as `torch.linspace` rounds, since a threshold or a shift may fall on a whole number."""
    start, end = np.float32(first), np.float32(last)
    step = float((end - start) / np.float32(levels - 1))
    exact = float(start) + step * level if level < levels // 2 else float(end) - step * (levels - 1 - level)
    return float(np.float32(exact))
