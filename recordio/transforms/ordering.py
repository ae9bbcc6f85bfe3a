"""Sorts a recipe's steps into the order of work: on images, on arrays, and for each view its own of both."""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from recordio.transforms.base import Lambda, Transform, flatten, leaves
from recordio.transforms.conversion import Conversion, Normalize, PILToTensor, ToDtype, ToTensor
from recordio.transforms.geometric import CenterCrop
from recordio.transforms.mixing import Mixer
from recordio.transforms.photometric import before_scaling
from recordio.transforms.sanitizing import SanitizeBoundingBoxes
from recordio.transforms.translation import objects, rules
from recordio.transforms.translation.fallback import Untranslated
from recordio.transforms.translation.objects import Pasted
from recordio.transforms.views import Branching, FiveCrop, Views


@dataclass
class Stages:
    """A recipe in our own transforms. With views, they come between its steps on images and on arrays."""

    on_images: list[Transform] = field(default_factory=list)
    on_values: list[Transform] = field(default_factory=list)
    views: list["Stages"] = field(default_factory=list)
    same_draws: bool = False
    # Whether the recipe, as it was pasted, ends in PyTorch's tensors.
    tensors: bool = False

    @classmethod
    def of(cls, transform: Any) -> "Stages":
        return _Sorter().sort(list(objects.unpacked(transform)))

    @property
    def steps(self) -> list[Transform]:
        """The same work as one list, which has these stages again."""
        views = [Views([view.steps for view in self.views], self.same_draws)] if self.views else []
        return [*self.on_images, *views, *self.on_values]


def working(on_values: list[Transform]) -> list[Transform]:
    """Those of these steps on arrays that do any work, with `ToTensor` and `Normalize` as one conversion."""
    steps: list[Transform] = []
    for step in on_values:
        if isinstance(step, PILToTensor) or (_keeps_bytes(step) and not steps):
            continue
        earlier = [each for each in steps if not each.beside_images]
        if isinstance(step, Normalize) and len(earlier) == 1 and isinstance(earlier[0], ToTensor | ToDtype):
            steps.remove(earlier[0])
            steps += [step, *earlier * earlier[0].narrows]
        else:
            steps.append(step)
    return steps


class _Waiting(NamedTuple):
    """A step on arrays, which a later function may yet pull in among the steps on images."""

    ours: Transform
    given: Transform


class _Sorter:
    """Takes a recipe's steps in turn. A pasted one becomes ours if that gives the same, else a function."""

    def __init__(self) -> None:
        self._on_images: list[Transform] = []
        self._waiting: list[_Waiting] = []
        # Whether a function has had the images, so that they may now be anything.
        self._unknown = False

    def sort(self, steps: list[Transform], in_view: bool = False) -> Stages:
        for at, step in enumerate(steps):
            ours = self._translated(step, steps[at + 1 :])
            if isinstance(ours, Branching):
                if in_view:
                    raise ValueError(f"a view cannot have views: give one Views all the recipes, not {ours}")
                return self._branch(ours, steps[at + 1 :])
            if objects.is_pasted(step):
                self._add_pasted(step, ours)
            else:
                self._add_own(ours or step)
        return self._stages()

    def _translated(self, step: Transform, later: list[Transform]) -> Transform | None:
        ours = rules.translated(step, self._on_tensors) if objects.is_pasted(step) else step
        if not isinstance(ours, FiveCrop):
            return ours
        # torchvision's recipes stack the crops with a function, which must be given them all.
        if ours is step:
            stacked = later and type(later[0]) in (Lambda, Pasted) and _is_function(later[0])
            return Lambda(step) if stacked else step
        return None if self._unknown or any(map(_is_function, later)) else ours

    @property
    def _on_tensors(self) -> bool:
        return bool(self._waiting)

    @property
    def _conversions(self) -> list[Transform]:
        """What has been done to the images' values so far."""
        return [step for step in working([each.ours for each in self._waiting]) if not step.beside_images]

    def _add_own(self, step: Transform) -> None:
        inside = leaves([step])
        functions = [leaf for leaf in inside if isinstance(leaf, Lambda) and not leaf.on_samples]
        if any(type(leaf) is Lambda for leaf in functions) and self._ends_in_tensors:
            self._run_waiting_as_functions()
        if step.on_values or (self._conversions and len(functions) == len(inside)):
            self._waiting.append(_Waiting(step, step))
        elif (moved := self._before_conversion(step)) is not None:
            self._on_images.append(moved)
            self._unknown |= any(type(leaf) is Lambda for leaf in functions)
        else:
            given = "samples as they are stored" if step.on_samples else "8-bit images"
            raise ValueError(f"{step} works on {given}: put it before {self._conversions[0]}")

    def _add_pasted(self, step: Transform, ours: Transform | None) -> None:
        parts = flatten(ours)
        if ours and all(part.on_values for part in parts) and self._can_wait(parts):
            self._waiting += [_Waiting(self._on_its_scale(part), step) for part in parts]
        elif ours and not ours.on_values and (moved := self._moved(ours)) is not None:
            self._on_images.append(moved)
        elif self._undoes_tensors(step):
            self._waiting.clear()
        else:
            self._add_function(step, blamed=ours is None or not self._unknown)

    def _can_wait(self, parts: list[Transform]) -> bool:
        """Whether ours do as theirs would. Ours never go back to bytes, and scale whatever is whole."""
        first = parts[0] if parts else None
        if first and _keeps_bytes(first):
            return not (self._unknown or self._conversions)
        if isinstance(first, Normalize):
            return first.fits_unit_scale or not self._only_scaled
        return not (isinstance(first, ToTensor) and self._waiting)

    @property
    def _only_scaled(self) -> bool:
        before = self._conversions
        return len(before) == 1 and isinstance(before[0], ToTensor | ToDtype) and before[0].scales

    def _on_its_scale(self, step: Transform) -> Transform:
        """Our `Normalize` divides bytes by 255 itself. Theirs takes values as the steps before leave them."""
        if not isinstance(step, Normalize) or self._only_scaled:
            return step
        return step if step.fits_unit_scale and not self._conversions else replace(step, scale=False)

    def _moved(self, ours: Transform) -> Transform | None:
        """A pasted step as one on images, if that gives what it would where it stands."""
        if self._unknown:
            return None
        if before := self._conversions:
            # After Normalize, the border round an image that is too small is not black.
            borders = isinstance(before[0], Normalize) and any(
                type(each) is CenterCrop for each in leaves([ours])
            )
            if borders or not (ours.only_moves or (isinstance(before[0], Conversion) and before[0].scales)):
                return None
        return self._before_conversion(ours)

    def _before_conversion(self, step: Transform) -> Transform | None:
        """`step` as it runs before the conversion, with the same result but for rounding, or None."""
        if not (before := self._conversions) or _keeps_pixels(step):
            return step
        conversion = before[0]
        if len(before) > 1 or not isinstance(conversion, Conversion):
            return None
        if isinstance(conversion, Normalize) or step.on_samples:
            return step if step.only_moves else None
        # After a conversion, torchvision would read a fill on the floats' scale.
        if any(np.any(getattr(leaf, "fill", 0)) for leaf in leaves([step])):
            return None
        return before_scaling(step) if conversion.scales else step

    def _undoes_tensors(self, step: Transform) -> bool:
        """Whether it makes Pillow images of what are still the stored bytes."""
        if not isinstance(step, Pasted) or objects.identify(step.lambd)[1] != "ToPILImage":
            return False
        only_marks = all(isinstance(each.ours, PILToTensor) for each in self._waiting)
        return only_marks and not self._unknown and getattr(step.lambd, "mode", None) is None

    def _add_function(self, step: Transform, blamed: bool) -> None:
        if isinstance(step, Pasted) and objects.identify(step.lambd)[1] in _NEED_NAMES:
            raise ValueError(
                f"{step.name} cannot find its labels with a function here: write recordio.transforms."
                f"{step.name}(labels_getter=...) with the name of their field"
            )
        gives_arrays = bool(self._waiting) and not self._ends_in_tensors
        self._run_waiting_as_functions()
        if gives_arrays and (not isinstance(step, Pasted) or objects.takes_tensors(step.lambd)):
            self._functions.add_tensor_maker()
        self._functions.add(step, blamed)

    @property
    def _functions(self) -> Untranslated:
        if not (self._on_images and isinstance(self._on_images[-1], Untranslated)):
            self._on_images.append(Untranslated())
        self._unknown = True
        assert isinstance(self._on_images[-1], Untranslated)
        return self._on_images[-1]

    @property
    def _ends_in_tensors(self) -> bool:
        last = next((each for each in reversed(self._waiting) if not each.ours.beside_images), None)
        return last is not None and objects.is_pasted(last.given) and not _mixes(last.ours)

    def _run_waiting_as_functions(self) -> None:
        """A function may change an image's size, so it runs before a batch is stacked, as must all before."""
        for ours, given in self._waiting:
            if _mixes(ours):
                raise ValueError(f"{ours} mixes whole batches, so only our own steps on arrays can follow it")
            if not ours.beside_images:
                self._functions.add(given, blamed=False)
        self._waiting = [each for each in self._waiting if each.ours.beside_images]

    def _stages(self) -> Stages:
        for ours, given in self._waiting[: self._unknown]:
            if isinstance(given, Pasted) and isinstance(ours, ToTensor | PILToTensor):
                self._functions.add_unless_pillow(given)
        return Stages(self._on_images, [each.ours for each in self._waiting], tensors=self._ends_in_tensors)

    def _branch(self, branching: Branching, later: list[Transform]) -> Stages:
        """Each view takes over the conversion so far and the later steps, up to one that mixes the batch."""
        for step, _ in self._waiting:
            if not (isinstance(step, Conversion | PILToTensor) or step.beside_images):
                raise ValueError(f"{step} works on arrays, which views cannot share: put it after the views")
        cut = next((at for at, step in enumerate(later) if _mixes(rules.translated(step, True))), len(later))
        of_others = [
            step for step in [*(each.ours for each in self._waiting), *later[:cut]] if step.beside_images
        ]
        views = []
        for recipe in branching.recipes:
            sorter = copy(self)
            sorter._on_images = []
            sorter._waiting = [each for each in self._waiting if not each.ours.beside_images]
            steps = [*objects.unpacked(recipe), *(step for step in later[:cut] if not step.beside_images)]
            views.append(view := sorter.sort(steps, in_view=True))
            for step in leaves(view.steps):
                if step.on_samples or step.beside_images or _mixes(step):
                    place = "before" if step.on_samples else "after"
                    raise ValueError(f"{step} changes more than one view: put it {place} the views")
        joint = _Sorter().sort(later[cut:], in_view=True).on_values
        tensors = any(view.tensors for view in views)
        return Stages(self._on_images, of_others + joint, views, branching.same_draws, tensors)


# torchvision's steps that take a function to find the labels with.
_NEED_NAMES = ("MixUp", "CutMix", "SanitizeBoundingBoxes")


def _is_function(step: Transform) -> bool:
    return rules.translated(step, True) is None


def _keeps_pixels(step: Transform) -> bool:
    return step.keeps_pixels or isinstance(step, SanitizeBoundingBoxes)


def _mixes(step: Transform | None) -> bool:
    return step is not None and any(isinstance(leaf, Mixer) for leaf in leaves([step]))


def _keeps_bytes(step: Transform) -> bool:
    return isinstance(step, ToDtype) and step.dtype == "uint8"
