"""timm's RandAugment, AutoAugment and AugMix: its operations and distributions, with our draws."""

import math
import numbers
import sys
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from recordio.randomness import Dice, Draws, RowDice
from recordio.transforms import arguments, chaining, operations
from recordio.transforms.canvas import Canvas
from recordio.transforms.distributions import dirichlet
from recordio.transforms.operations import Operation, Plans
from recordio.transforms.policies import Policy
from recordio.transforms.timm_operations import MOVES, OPERATIONS, Drawn

Step = tuple[str, float, float]  # An operation's name in timm, its probability, and its magnitude.

_MOST_IN_A_ROW = 16  # Steps in one choice of an AutoAugment. timm's own have two.
_normal_quantile = NormalDist().inv_cdf


@dataclass(kw_only=True)
class _TimmPolicy(Policy):
    """The arguments are timm's `hparams`. `fill` is its `img_mean`, and "uniform" its infinite deviation."""

    magnitude_std: float | str = 0
    magnitude_max: float = 10
    interpolation: Any = ("bilinear", "bicubic")
    fill: Any = 128
    translate_const: float = 250
    translate_pct: float = 0.45

    def _settle(self, steps: tuple[Step, ...]) -> None:
        if self.magnitude_std in ("uniform", math.inf):
            self.magnitude_std = "uniform"
        else:
            self.magnitude_std = arguments.non_negative(self.magnitude_std, "magnitude_std")
        self.magnitude_max = arguments.non_negative(self.magnitude_max, "magnitude_max")
        self.translate_const = arguments.non_negative(self.translate_const, "translate_const")
        self.translate_pct = arguments.non_negative(self.translate_pct, "translate_pct")
        filters = self.interpolation if isinstance(self.interpolation, list | tuple) else [self.interpolation]
        self.interpolation = tuple(
            arguments.filter_name(each, operations.WARPING_FILTERS) for each in filters or [filters]
        )
        self.fill = arguments.fill_of(self.fill)
        self.moves = any(name in MOVES for name, _, _ in steps)
        self._steps = steps
        self._chances = np.array([p for _, p, _ in steps] + [0])

    def choose(self, dice: RowDice) -> np.ndarray:
        """int[turns, images]: indices of steps, or -1 for none."""
        raise NotImplementedError

    def plans(self, canvas: Canvas, draws: Draws) -> Plans:
        dice = draws.row_dice()
        picks = self.choose(dice)
        turns, rows = np.nonzero(dice.uniform(len(picks)) < self._chances[picks])
        shares = dice.uniform(4 * len(picks)).reshape(4, *picks.shape)[:, turns, rows]
        sizes = list(zip(canvas.heights.tolist(), canvas.widths.tolist(), strict=True))
        plans: list[list[Operation]] = [[] for _ in sizes]
        for row, pick, (noise, sign, filter, share) in zip(
            rows.tolist(), picks[turns, rows].tolist(), shares.T.tolist(), strict=True
        ):
            name, _, magnitude = self._steps[pick]
            drawn = Drawn(
                self._strayed(magnitude, noise) / 10,
                1 if sign < 0.5 else -1,
                share,
                self.interpolation[int(filter * len(self.interpolation))],
                sizes[row],
                self.translate_const,
                self.translate_pct,
            )
            plans[row].append(OPERATIONS[name](drawn))
        return plans

    def _strayed(self, magnitude: float, noise: float) -> float:
        if isinstance(self.magnitude_std, str):
            magnitude *= noise
        elif noise:
            magnitude += self.magnitude_std * _normal_quantile(noise)
        return max(0, min(magnitude, self.magnitude_max))


@dataclass
class TimmRandAugment(_TimmPolicy):
    """`num_ops` of `ops`, each (name, probability, magnitude). With `weights`, none is drawn twice."""

    ops: Any
    num_ops: int = 2
    weights: Any = None

    def __post_init__(self) -> None:
        self.ops = _steps(self.ops)
        self._settle(self.ops)
        self.num_ops = arguments.whole_number(self.num_ops, "num_ops", 0)
        if self.weights is not None:
            self.weights = tuple(arguments.non_negative(weight, "a weight") for weight in self.weights)
            if len(self.weights) != len(self.ops) or np.count_nonzero(self.weights) < self.num_ops:
                raise ValueError(
                    f"weights is {len(self.ops)} numbers, at least {self.num_ops} of them above 0, "
                    f"not {self.weights}"
                )

    def choose(self, dice: RowDice) -> np.ndarray:
        if self.weights is None:
            return dice.below([len(self.ops)] * self.num_ops)
        left, picks = np.tile(self.weights, (len(dice), 1)), np.empty((self.num_ops, len(dice)), np.int64)
        for pick, share in zip(picks, dice.uniform(self.num_ops), strict=True):
            ends = left.cumsum(axis=1)
            pick[:] = (ends > share[:, None] * ends[:, -1:]).argmax(axis=1)
            left[np.arange(len(dice)), pick] = 0
        return picks


@dataclass
class TimmAutoAugment(_TimmPolicy):
    """One of the lists in `policy`. Each holds (name, probability, magnitude) for its operations in turn."""

    policy: Any

    def __post_init__(self) -> None:
        self.policy = tuple(map(_steps, self.policy))
        lengths = np.array([len(steps) for steps in self.policy])
        if not 0 < lengths.max(initial=0) <= _MOST_IN_A_ROW:
            raise ValueError(f"policy is one or more lists of up to {_MOST_IN_A_ROW} operations")
        self._settle(tuple(step for steps in self.policy for step in steps))
        turns = np.arange(lengths.max())[:, None]
        self._indices = np.where(turns < lengths, lengths.cumsum() - lengths + turns, -1)

    def choose(self, dice: RowDice) -> np.ndarray:
        return self._indices[:, dice.below([len(self.policy)])[0]]


@dataclass
class TimmAugMix(_TimmPolicy):
    """The image, blended with `mixture_width` chains of `ops` on it. A depth of -1 is from 1 to 3.

    With `blended`, the chains are blended in one at a time, and rounded after each.
    """

    ops: Any
    alpha: float = 1.0
    mixture_width: int = 3
    chain_depth: int = -1
    blended: bool = False
    only_operates = False

    def __post_init__(self) -> None:
        self.ops = _steps(self.ops)
        self._settle(self.ops)
        self.alpha = arguments.positive(self.alpha, "alpha")
        self.mixture_width = arguments.whole_number(self.mixture_width, "mixture_width", 1)
        self.chain_depth = arguments.whole_number(self.chain_depth, "chain_depth", -1)
        self.blended = bool(self.blended)

    def choose(self, dice: RowDice) -> np.ndarray:
        done = chaining.turns(dice, self.chain_depth)
        return np.where(done, dice.below([len(self.ops)] * len(done)), -1)

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        chaining.mix(self, canvas, draws, self.mixture_width, self._mix)

    def _mix(self, images: np.ndarray, chains: list[np.ndarray], dice: list[Dice]) -> None:
        shares = np.array([dirichlet(own, self.alpha, len(chains)) for own in dice], np.float32)
        changed = np.array([dirichlet(own, self.alpha, 2)[0] for own in dice], np.float32)
        if not self.blended:
            chaining.add_up(chains, shares)
            chaining.blend(images, chains[0], changed)
            return
        # Each later blend dilutes the earlier ones, so their factors are worked out from the last.
        factors, left = [], np.ones_like(changed)
        for share in shares.T[::-1] * changed:
            factors.append(np.minimum(share / np.maximum(left, 1e-30), 1))
            left *= 1 - factors[-1]
        for chain in chains:
            chaining.blend(images, chain, factors.pop())


def from_timm(given: Any) -> Policy | None:
    """Ours for one of timm's policies or a bare `AugmentOp`. None if it is neither, or has changed parts."""
    timm: Any = sys.modules.get("timm.data.auto_augment")
    if timm is None:
        return None
    try:
        if type(given) is timm.RandAugment:
            steps, hparams = _read(timm, given.ops)
            return TimmRandAugment(steps, given.num_layers, given.choice_weights, **hparams)
        if type(given) is timm.AugMixAugment:
            steps, hparams = _read(timm, given.ops)
            return TimmAugMix(steps, given.alpha, given.width, given.depth, given.blended, **hparams)
        if type(given) in (timm.AutoAugment, timm.AugmentOp):
            policy = given.policy if type(given) is timm.AutoAugment else [[given]]
            hparams = _read(timm, [op for ops in policy for op in ops])[1]
            return TimmAutoAugment([_read(timm, ops)[0] for ops in policy], **hparams)
    except (ValueError, TypeError):
        pass
    return None


def _read(timm: Any, ops: Any) -> tuple[list[Step], dict[str, Any]]:
    """The steps of some `AugmentOp`s and the arguments that they share, or else ValueError."""
    settings = [_settings(timm, op) for op in ops]
    if not settings or any(own != settings[0] for own in settings):
        raise ValueError("the operations differ in their hparams")
    return [(op.name, min(op.prob, 1), op.magnitude) for op in ops], settings[0]


def _settings(timm: Any, op: Any) -> dict[str, Any]:
    if type(op) is not timm.AugmentOp or set(op.kwargs) != {"fillcolor", "resample"}:
        raise ValueError("not an operation of timm's own")
    # A user may have replaced a function, in the operation or in timm's tables.
    for function, table in (op.aug_fn, timm.NAME_TO_OP), (op.level_fn, timm.LEVEL_TO_ARG):
        own = function is None or getattr(function, "func", function).__module__ == timm.__name__
        if not own or function is not table.get(op.name):
            raise ValueError("not an operation of timm's own")
    fill = op.kwargs["fillcolor"]
    if isinstance(fill, numbers.Real) and fill:
        raise ValueError("Pillow takes one number for a shade of red in colour, and of gray in gray")
    return {
        "magnitude_std": max(op.magnitude_std, 0),
        "magnitude_max": op.magnitude_max or 10,
        "interpolation": op.kwargs["resample"],
        "fill": fill,
        "translate_const": op.hparams.get("translate_const", 250),
        "translate_pct": op.hparams.get("translate_pct", 0.45),
    }


def _steps(given: Any) -> tuple[Step, ...]:
    steps = []
    for step in given:
        if isinstance(step, str) or len(step) != 3 or step[0] not in OPERATIONS:
            raise ValueError(
                f"an operation is (name, probability, magnitude), with a name among {', '.join(OPERATIONS)}; "
                f"not {step!r}"
            )
        steps.append(
            (step[0], arguments.probability(step[1]), arguments.non_negative(step[2], "a magnitude"))
        )
    if not steps:
        raise ValueError("a list of operations needs at least one")
    return tuple(steps)
