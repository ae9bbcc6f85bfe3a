"""The part of a pasted recipe that stays a function: from a step that we cannot translate, onwards.

Nobody knows what such a step returns, so each step after it looks at what it is given. Ours takes what it
can, which keeps its draws seeded, and the library's own object takes the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from recordio.fields.base import Fields
from recordio.fields.images import MODES
from recordio.fields.rows import image_fields
from recordio.transforms.base import Lambda, Transform, fresh_draws, name_of
from recordio.transforms.conversion import Conversion, PILToTensor, ToTensor
from recordio.transforms.forms import has_bands_last
from recordio.transforms.tensors import as_array, as_tensor, is_tensor
from recordio.transforms.translation import objects, rules
from recordio.transforms.translation.objects import Pasted
from recordio.transforms.views import Views

Function = Callable[[Any], Any]


class _Chain(list[Function]):
    """Functions of one image, in turn. It is shown as those of them that could not be translated."""

    def __init__(self, *functions: Function) -> None:
        super().__init__(functions)
        self.names: list[str] = []

    def __call__(self, image: Any) -> Any:
        for function in self:
            image = function(image)
        return image

    def __repr__(self) -> str:
        return ", ".join(dict.fromkeys(self.names)) or "the steps after a function"


@dataclass(init=False)
class Untranslated(Lambda):
    """One step of a pipeline that runs all of them, so that only one whole image is held at a time."""

    def __init__(self) -> None:
        self._chain = _Chain()
        super().__init__(self._chain)
        self._needs_pillow = False

    @property
    def name(self) -> str:
        return repr(self._chain)

    def check(self, fields: Fields) -> None:
        super().check(fields)
        for name, field in image_fields(fields).items():
            if field.deep and self._needs_pillow:
                raise ValueError(
                    f"{self.name} takes a Pillow image or a tensor, and {name!r} is a {field}, which is an "
                    "array; put torchvision's ToImage() before it"
                )

    def add(self, step: Transform, blamed: bool) -> None:
        """`blamed` says that it is here for its own sake, and not just because it follows a function."""
        if not self._chain and isinstance(step, Pasted) and objects.takes_tensors(step.lambd):
            self._needs_pillow = not _makes_tensors(rules.translated(step, False))
        self._chain.append(as_function(step))
        if blamed:
            self._chain.names += _blamed(step) or [name_of(getattr(step, "lambd", step))]
        ours = rules.translated(step, False)
        self.sets_size |= bool(ours and ours.sets_size)

    def add_tensor_maker(self) -> None:
        """Our own conversions give arrays."""
        self._chain.append(as_tensor)

    def add_unless_pillow(self, step: Transform) -> None:
        """For a conversion that a later stage does faster, if the functions leave it an ordinary image."""
        convert = as_function(step)
        self._chain.append(lambda image: image if _is_ordinary(image) else convert(image))


def as_function(step: Transform) -> Function:
    """Does to one image what `step` does, whether that is Pillow's, an array or a tensor."""
    for_pillow, for_tensors = rules.translated(step, False), rules.translated(step, True)
    if objects.is_pasted(step) and (chooser := rules.as_chooser(step)):
        make, branches = chooser
        chains = [_Chain(*map(as_function, branch)) for branch in branches]
        return partial(_choose, make([Lambda(chain) for chain in chains]))
    if not isinstance(step, Pasted):
        return partial(_on_values, step) if step.on_values else step
    theirs = step.lambd
    if _makes_tensors(for_pillow):
        return lambda image: (
            image if is_tensor(image) and objects.identify(theirs)[0] == objects.V1 else theirs(image)
        )
    if for_pillow is None or isinstance(for_pillow, Conversion | Views) or hasattr(for_pillow, "transforms"):
        return theirs
    if for_pillow.on_values:
        return lambda image: _on_values(for_pillow, image) if is_tensor(image) else theirs(image)
    return partial(_on_pixels, for_pillow, for_tensors, theirs)


def _choose(chooser: Any, image: Any) -> Any:
    for branch in chooser.picks(fresh_draws(1)):
        image = branch.lambd(image)
    return image


def _on_values(ours: Transform, image: Any) -> Any:
    return as_tensor(ours(as_array(image))) if is_tensor(image) else ours(image)


def _on_pixels(for_pillow: Transform, for_tensors: Transform | None, theirs: Function, image: Any) -> Any:
    if _is_ordinary(image) or (isinstance(image, np.ndarray) and has_bands_last(image)):
        return for_pillow(image)
    if for_tensors and is_tensor(image) and image.ndim == 3 and len(image) in (1, 3):
        pixels = as_array(image).transpose(1, 2, 0)
        suits = pixels.dtype == np.uint8 or (pixels.dtype == np.float32 and for_tensors.only_moves)
        if suits and has_bands_last(pixels):
            return as_tensor(np.atleast_3d(for_tensors(pixels)).transpose(2, 0, 1).copy())
    return theirs(image)


def _is_ordinary(image: Any) -> bool:
    return isinstance(image, Image.Image) and image.mode in MODES.values()


def _makes_tensors(ours: Transform | None) -> bool:
    return isinstance(ours, ToTensor | PILToTensor)


def _blamed(step: Transform) -> list[str]:
    """The names of what cannot be translated in it."""
    if chooser := rules.as_chooser(step):
        return [name for branch in chooser[1] for each in branch for name in _blamed(each)]
    return [step.name] if isinstance(step, Lambda) and not rules.translated(step, True) else []
