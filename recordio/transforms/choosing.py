"""Transforms that choose among others: for each sample, or for each batch if any of the others mixes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from recordio.fields.images import Images
from recordio.fields.rows import Rows
from recordio.randomness import Draws
from recordio.transforms import arguments
from recordio.transforms.base import Compose, Lambda, Size, Transform, flatten, leaves
from recordio.transforms.canvas import Canvas
from recordio.transforms.conversion import PILToTensor
from recordio.transforms.mixing import Mixer

Outcome = TypeVar("Outcome")


@dataclass
class _Chooser(Transform):
    transforms: Any

    def __post_init__(self) -> None:
        if isinstance(self.transforms, Transform) or not hasattr(self.transforms, "__iter__"):
            raise TypeError(f"{type(self).__name__} takes a list of transforms, not {self.transforms!r}")
        given = [flatten(part) for part in self.transforms]
        if not given:
            raise ValueError(f"{type(self).__name__} needs at least one transform")
        self.transforms = [steps[0] if len(steps) == 1 else Compose(steps) for steps in given]
        self._branches = [Compose([s for s in steps if not isinstance(s, PILToTensor)]) for steps in given]
        inside = leaves(self._branches)
        if whole := [step for step in inside if step.on_samples]:
            raise ValueError(
                f"{type(self).__name__} cannot hold {type(whole[0]).__name__}; choose inside its function"
            )
        if views := [step for step in inside if step.branches]:
            raise ValueError(f"{type(self).__name__} cannot hold {views[0]}; choose inside each view")
        self.region = max(step.region for step in [self, *inside])
        ours = [step for step in inside if not isinstance(step, Lambda)]
        self.on_values = any(step.on_values for step in ours)
        if self.on_values and not all(step.on_values for step in ours):
            raise ValueError(f"{self} holds transforms of 8-bit images and of arrays; use one for each kind")
        self.only_moves = all(step.only_moves for step in inside)
        self.only_operates = all(step.only_operates for step in inside)
        self._mixers = [step for step in ours if isinstance(step, Mixer)]
        if len({mixer.label_smoothing for mixer in self._mixers}) > 1:
            raise ValueError(f"{self} needs one label_smoothing, since a batch that is not mixed gets it too")

    def turns(self, draws: Draws) -> Iterator[tuple[int, np.ndarray]]:
        """In order, the number of a transform and which rows go through it."""
        raise NotImplementedError

    def picks(self, draws: Draws) -> list[Transform]:
        """The steps that the first row goes through."""
        turns = self.turns(draws)
        return [step for number, chosen in turns if chosen[0] for step in self._branches[number].transforms]

    def outcomes(self, through: Callable[[Transform, Outcome], Outcome], given: Outcome) -> set[Outcome]:
        """What a property of the images may become, when each transform changes it by `through`."""
        raise NotImplementedError

    def output_size(self, size: Size | None) -> Size | None:
        sizes = self.outcomes(lambda step, size: step.output_size(size), size)
        return sizes.pop() if len(sizes) == 1 else None

    def output_channels(self, channels: int) -> int:
        counts = self.outcomes(lambda step, count: step.output_channels(count), channels)
        if len(counts) > 1:
            raise ValueError(f"{self} would give {sorted(counts)} channels in one batch; see RandomGrayscale")
        return counts.pop()

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        for number, chosen in self.turns(draws.branch(0)):
            branch, own = self._branches[number], draws.branch(1 + number)
            if not self.only_operates:
                rows = np.flatnonzero(chosen)
                canvas.on_rows(rows, partial(branch.apply, draws=own[rows]))
            elif chosen.any():
                with canvas.operating_on(chosen):
                    branch.apply(canvas, own)

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        for mixer in self._mixers:
            mixer.soften(rows)
        for number, chosen in self.turns(draws.branch(0)[: 1 if self._mixers else None]):
            if not chosen.any():
                continue
            if self._mixers:
                self._run(number, rows, draws)
            else:
                self._run_on_some(number, rows, draws, np.flatnonzero(chosen))

    def _run(self, number: int, rows: Rows, draws: Draws) -> None:
        for at, step in enumerate(self._branches[number].transforms):
            step.apply_values(rows, draws.branch(1 + number).branch(at))

    def _run_on_some(self, number: int, rows: Rows, draws: Draws, chosen: np.ndarray) -> None:
        picked: dict[str, tuple[Any, np.ndarray]] = {}
        some = replace(rows, columns={}, count=len(chosen))
        for name, column in rows.columns.items():
            if isinstance(column, Images):
                picked[name] = whole, own = column.items, np.flatnonzero(np.isin(column.owners, chosen))
                counts = None if column.counts is None else column.counts[chosen]
                some.columns[name] = replace(column, items=[whole[row] for row in own], counts=counts)
            else:
                picked[name], some.columns[name] = (column, chosen), [column[row] for row in chosen]
        self._run(number, some, draws[chosen])
        for name, (whole, own) in picked.items():
            changed = some.columns[name]
            for row, value in zip(
                own, changed.items if isinstance(changed, Images) else changed, strict=True
            ):
                fits = isinstance(whole, list) or not isinstance(value, np.ndarray)
                if not fits and (value.dtype, value.shape) != (whole.dtype, whole.shape[1:]):
                    raise ValueError(
                        f"{self} changes the type or shape of only some rows of {name!r}, so they cannot "
                        "share a batch; convert them all before it"
                    )
                whole[row] = value


@dataclass
class RandomApply(_Chooser):
    """All the transforms in turn, with probability `p`."""

    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.p = arguments.probability(self.p)
        self._branches = [Compose(self._branches)]
        self.sets_size = self.p == 1 and self._branches[0].sets_size

    def turns(self, draws: Draws) -> Iterator[tuple[int, np.ndarray]]:
        yield 0, draws.chance(self.p)

    def outcomes(self, through: Callable[[Transform, Outcome], Outcome], given: Outcome) -> set[Outcome]:
        return {through(self._branches[0], given), *[given] * (self.p < 1)}


@dataclass
class RandomChoice(_Chooser):
    """One of the transforms. `p` has their weights, which are equal by default."""

    p: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.transforms)
        self.p = (1.0,) * count if self.p is None else tuple(np.ravel(self.p).astype(float).tolist())
        if len(self.p) != count or not (min(self.p) >= 0 and 0 < sum(self.p) < np.inf):
            raise ValueError(f"p is {count} weights, none negative and not all 0, not {self.p}")
        self.sets_size = all(branch.sets_size for branch in self._branches)

    def turns(self, draws: Draws) -> Iterator[tuple[int, np.ndarray]]:
        ends = np.cumsum(self.p)
        picks = np.searchsorted(ends, draws.uniform(1)[0] * ends[-1], "right")
        for number in range(len(ends)):
            yield number, picks == number

    def outcomes(self, through: Callable[[Transform, Outcome], Outcome], given: Outcome) -> set[Outcome]:
        return {through(branch, given) for branch in self._branches}


@dataclass
class RandomOrder(_Chooser):
    """All the transforms, in a random order."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sets_size = any(branch.sets_size for branch in self._branches)

    def turns(self, draws: Draws) -> Iterator[tuple[int, np.ndarray]]:
        for picks in np.argsort(draws.bits(len(self._branches)), axis=0):
            for number in range(len(self._branches)):
                yield number, picks == number

    def outcomes(self, through: Callable[[Transform, Outcome], Outcome], given: Outcome) -> set[Outcome]:
        if all(through(branch, given) == given for branch in self._branches):
            return {given}
        # Each pairs the transforms that are left with what has become of the property so far.
        ways = {(frozenset(range(len(self._branches))), given)}
        for _ in self._branches:
            ways = {
                (left - {number}, through(self._branches[number], value))
                for left, value in ways
                for number in left
            }
        return {value for _, value in ways}
