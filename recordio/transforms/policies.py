"""Augmentations that draw a few operations from a set, each at one of several levels."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, ClassVar

import numpy as np

from recordio.fields.base import Fields
from recordio.fields.rows import annotation_names
from recordio.randomness import Dice, Draws, RowDice
from recordio.transforms import arguments, chaining, operations
from recordio.transforms.autoaugment_tables import LEARNED
from recordio.transforms.base import Size
from recordio.transforms.canvas import Canvas
from recordio.transforms.distributions import dirichlet
from recordio.transforms.operating import Operator
from recordio.transforms.operations import Kind, Operation, Plans

_MOVES = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_BLENDS = {
    "Brightness": Kind.BRIGHTNESS,
    "Color": Kind.SATURATION,
    "Contrast": Kind.CONTRAST,
    "Sharpness": Kind.SHARPNESS,
}
_LEVELLESS: dict[str, Operation] = {
    "Identity": operations.NOTHING,
    "AutoContrast": (Kind.AUTOCONTRAST, 0),
    "Equalize": (Kind.EQUALIZE, 0),
    "Invert": operations.INVERT,
}
_TONES = ("Posterize", "Solarize", "AutoContrast", "Equalize")
_USUAL = np.array(["Identity", *_MOVES, *_BLENDS, *_TONES])

# As [turns, images]: the operations' names, their levels, and which are done unless all are.
_Choices = tuple[np.ndarray, np.ndarray, np.ndarray | None]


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


class Policy(Operator):
    """Its operations may shear and shift an image, which annotations cannot follow."""

    moves = True

    def check(self, fields: Fields) -> None:
        super().check(fields)
        if self.moves and annotation_names(fields):
            raise ValueError(
                f"{type(self).__name__} shears and shifts images, which their masks or boxes would not "
                "follow; use RandomRotation and ColorJitter"
            )


class _Graded(Policy):
    """torchvision's policies, whose levels are whole numbers."""

    interpolation: Any
    num_magnitude_bins: int = 10
    _reach: ClassVar[_Reach] = _Reach()

    def __post_init__(self) -> None:
        self.interpolation = arguments.filter_name(self.interpolation, operations.WARPING_FILTERS)
        self.fill = arguments.fill_of(self.fill)
        self.num_magnitude_bins = arguments.whole_number(
            self.num_magnitude_bins, "num_magnitude_bins", 2, 2**31
        )

    def choose(self, dice: RowDice) -> _Choices:
        raise NotImplementedError

    def plans(self, canvas: Canvas, draws: Draws) -> Plans:
        dice = draws.row_dice()
        names, levels, done = self.choose(dice)
        signs = 2 * dice.below([2] * len(names), done) - 1
        names = names if done is None else np.where(done, names, "Identity")
        sizes = list(zip(canvas.heights.tolist(), canvas.widths.tolist(), strict=True))
        cached = partial(_operation, self._reach, self.num_magnitude_bins, self.interpolation)
        turns = zip(names.tolist(), levels.tolist(), signs.tolist(), strict=True)
        return list(zip(*(map(cached, *turn, sizes) for turn in turns), strict=True))


@dataclass
class AutoAugment(_Graded):
    """One of a learned policy's 25 pairs of operations."""

    policy: Any = "imagenet"
    interpolation: Any = "nearest"
    fill: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given, self.policy = self.policy, str(getattr(self.policy, "value", self.policy)).lower()
        if self.policy not in LEARNED:
            raise ValueError(f"policy is one of {', '.join(LEARNED)}, not {given!r}")

    def choose(self, dice: RowDice) -> _Choices:
        columns = _learned(self.policy)
        (pairs,) = dice.below([len(LEARNED[self.policy])])
        names, chances, levels = (column[pairs].T for column in columns)
        return names, levels, dice.uniform(len(names)) < chances


@dataclass
class RandAugment(_Graded):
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

    def choose(self, dice: RowDice) -> _Choices:
        names = _USUAL[dice.below([len(_USUAL)] * self.num_ops)]
        return names, np.full(names.shape, self.magnitude), None


@dataclass
class TrivialAugmentWide(_Graded):
    """One random operation at a random level."""

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Any = None
    _reach = _Reach(shear=0.99, shift=lambda side: 32, degrees=135, blend=0.99, bits=(8, 2))

    def choose(self, dice: RowDice) -> _Choices:
        picks, levels = dice.below([len(_USUAL), self.num_magnitude_bins])[:, None]
        return _USUAL[picks], levels, None


@dataclass
class AugMix(_Graded):
    """The image, blended with `mixture_width` chains of operations on it. A depth of -1 is from 1 to 3."""

    severity: int = 3
    mixture_width: int = 3
    chain_depth: int = -1
    alpha: float = 1.0
    all_ops: bool = True
    interpolation: Any = "bilinear"
    fill: Any = None
    _reach = _Reach(shift=lambda side: side / 3, bits=(4, 0))
    only_operates = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.severity = arguments.whole_number(self.severity, "severity", 1, self.num_magnitude_bins)
        self.mixture_width = arguments.whole_number(self.mixture_width, "mixture_width", 1)
        self.chain_depth = arguments.whole_number(self.chain_depth, "chain_depth", -1)
        self.alpha = arguments.positive(self.alpha, "alpha")

    def choose(self, dice: RowDice) -> _Choices:
        names = np.array([*_MOVES, *_TONES, *(_BLENDS if self.all_ops else ())])
        done = chaining.turns(dice, self.chain_depth)
        drawn = dice.below([len(names), self.severity] * len(done), done.repeat(2, axis=0))
        return names[drawn[::2]], drawn[1::2], done

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        chaining.mix(self, canvas, draws, self.mixture_width, self._mix)

    def _mix(self, images: np.ndarray, chains: list[np.ndarray], dice: list[Dice]) -> None:
        weights = []
        for own in dice:
            kept, changed = dirichlet(own, self.alpha, 2)
            weights.append([kept, *(changed * share for share in dirichlet(own, self.alpha, len(chains)))])
        chaining.add_up([images, *chains], np.array(weights, np.float32))


@cache
def _learned(policy: str) -> list[np.ndarray]:
    """Its names, probabilities and levels, each as [pairs, 2]."""
    return [np.array([[step[at] for step in pair] for pair in LEARNED[policy]]) for at in range(3)]


@lru_cache(4096)
def _operation(
    reach: _Reach, levels: int, filter: str, name: str, level: int, sign: int, size: Size
) -> Operation:
    """`sign` is the direction, for the operations that have two."""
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
