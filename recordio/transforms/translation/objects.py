"""Recognises the libraries' objects by their exact types, and opens their containers."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from recordio.transforms.albumentations import Albumentations
from recordio.transforms.base import Lambda, Transform, flatten, leaves

V1, V2, TIMM = "torchvision.transforms", "torchvision.transforms.v2", "timm.data.transforms"
TIMM_ERASING, PRESETS, TORCH = "timm.data.random_erasing", "torchvision.transforms._presets", "torch.nn"

_LIBRARIES = ("torch", "torchvision", "timm")
# Where a `torch.nn.Module` keeps code that was attached to this one object.
_ATTACHED = ("forward", "transform", "make_params", "get_params", "_forward_hooks", "_forward_pre_hooks")


class Pasted(Lambda):
    """One step of a pasted recipe, as its author made it: a library's object, or a function among them."""


def identify(given: Any) -> tuple[str | None, str | None]:
    """The module that exports an object's class, and its name there. Nones for subclasses and patches."""
    kind = type(given)
    for module in (V1, V2, TIMM, TIMM_ERASING, PRESETS, TORCH):
        if module in sys.modules and vars(sys.modules[module]).get(kind.__name__) is kind:
            changed = any(getattr(given, "__dict__", {}).get(name) for name in _ATTACHED)
            return (None, None) if changed else (module, kind.__name__)
    return None, None


def takes_tensors(given: Any) -> bool:
    """Whether its class is, or derives from, one of the libraries', none of which works on NumPy's arrays."""
    return _comes_from(given, _LIBRARIES)


def _comes_from(given: Any, libraries: Sequence[str]) -> bool:
    return any(kind.__module__.partition(".")[0] in libraries for kind in type(given).__mro__)


def unpacked(transform: Any, pasted: bool = False) -> Iterator[Transform]:
    """As `flatten`, with the libraries' sequences and presets opened too, and their steps as `Pasted`."""
    for step in flatten(transform):
        if not (isinstance(step, Lambda) and step.bare):
            yield step
        elif (inside := _contents(step.lambd)) is not None:
            yield from unpacked(inside, True)
        elif _comes_from(step.lambd, ["albumentations"]):
            yield Albumentations(step.lambd)
        else:
            yield Pasted(step.lambd) if pasted or takes_tensors(step.lambd) else step


def is_pasted(step: Transform) -> bool:
    """Whether it is `Pasted`, or one of our choosers that holds something of the libraries'."""
    return any(
        isinstance(leaf, Pasted) or (isinstance(leaf, Lambda) and leaf.bare and takes_tensors(leaf.lambd))
        for leaf in leaves([step])
    )


def _contents(given: Any) -> list[Any] | None:
    module, name = identify(given)
    if module in (V1, V2) and name == "Compose":
        return list(given.transforms)
    if module == TORCH and name in ("Sequential", "ModuleList"):
        return list(given)
    if module in (V2, TORCH) and name == "Identity":
        return []
    if module == PRESETS and name in ("ImageClassification", "SemanticSegmentation", "ObjectDetection"):
        return _preset_steps(given)
    return None


def _preset_steps(preset: Any) -> list[Any]:
    """What `weights.transforms()` does, as torchvision's own steps."""
    v1, steps = sys.modules[V1], []
    if getattr(preset, "resize_size", None):
        steps.append(v1.Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias))
    if hasattr(preset, "crop_size"):
        steps.append(v1.CenterCrop(preset.crop_size))
    steps += [v1.PILToTensor(), v1.ConvertImageDtype(sys.modules["torch"].float32)]
    return [*steps, v1.Normalize(preset.mean, preset.std)] if hasattr(preset, "mean") else steps
