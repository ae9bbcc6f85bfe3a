"""Which of our transforms does what each of the libraries' objects does, and with which arguments."""

import inspect
import math
import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

from PIL import Image

from recordio import transforms as T
from recordio.transforms.base import Lambda, Transform, leaves
from recordio.transforms.conversion import Conversion
from recordio.transforms.timm_policies import from_timm
from recordio.transforms.translation import objects
from recordio.transforms.translation.objects import TIMM, TIMM_ERASING, V1, V2, Pasted

# Makes one of our choosers from its branches.
Chooser = Callable[[list[Any]], Transform]

_CHOOSERS = ("RandomApply", "RandomChoice", "RandomOrder")


def translated(step: Transform, on_tensors: bool) -> Transform | None:
    """`step` with no function left in it, or None. `on_tensors` says whether it would be given tensors."""
    try:
        return _translated(step, on_tensors)
    except (ValueError, TypeError):  # We have no such transform, or ours refuses one of the arguments.
        return None


def as_chooser(step: Transform) -> tuple[Chooser, list[list[Transform]]] | None:
    """If `step` chooses among others, by whichever library: how to make ours, and each branch's steps."""
    given: Any = step.lambd if isinstance(step, Pasted) else step
    module, name = objects.identify(given)
    if module in (V1, V2) and name in _CHOOSERS:
        make = partial(getattr(T, name), **({"p": given.p} if hasattr(given, "p") else {}))
    elif isinstance(given, T.RandomApply | T.RandomChoice | T.RandomOrder):
        make = partial(_with_branches, given)
    else:
        return None
    return make, [list(objects.unpacked(branch, bool(module))) for branch in given.transforms]


def _with_branches(chooser: Any, branches: list[Any]) -> Transform:
    return replace(chooser, transforms=branches)


def _translated(step: Transform, on_tensors: bool) -> Transform:
    if objects.is_pasted(step) and (chooser := as_chooser(step)):
        make, branches = chooser
        ours = make([[_translated(each, on_tensors) for each in branch] for branch in branches])
        if any(isinstance(leaf, Conversion | T.PILToTensor) for leaf in leaves([ours])):
            raise ValueError("what the next step is given depends on the choice")
        return ours
    if isinstance(step, Pasted):
        module, name = objects.identify(step.lambd)
        if module in (V1, V2) and name:
            return _from_torchvision(step.lambd, name, module == V2, on_tensors)
        if module in (TIMM, TIMM_ERASING) and name:
            return _from_timm(step.lambd, name)
        if policy := from_timm(step.lambd):
            return policy
    if any(isinstance(leaf, Lambda) for leaf in leaves([step])):
        raise ValueError("it is a function")
    return step


def _from_torchvision(given: Any, name: str, v2: bool, on_tensors: bool) -> Transform:
    arguments = _arguments(given)
    if not arguments.get("antialias", True) and on_tensors:
        filter = str(getattr(given.interpolation, "value", given.interpolation))
        if not filter.startswith("nearest"):
            raise ValueError("we always antialias, as Pillow does")
    if "fill" in arguments and v2:
        arguments |= _fills(given.fill, on_tensors, "mask_fill" in _parameters(name))
    match name:
        case "RandomCrop" if v2 and given.padding:
            left, right, top, bottom = given.padding
            arguments["padding"] = left, top, right, bottom
        case "RandomErasing" if given.value is None:
            arguments["value"] = "random"
        case "RandomIoUCrop":
            arguments["sampler_options"] = given.options
        case "ClampBoundingBoxes" if arguments.get("clamping_mode"):
            del arguments["clamping_mode"]  # Its modes differ only for rotated boxes.
        case "Normalize":
            arguments["any_scale"] = True
        case "MixUp" | "CutMix" if given._labels_getter.__name__ == "_find_labels_default_heuristic":
            arguments["labels_getter"] = "default"
        case "ToDtype" if isinstance(given.dtype, dict):
            return _to_dtypes(given.dtype, given.scale)
    return _made(name, arguments)


def _from_timm(given: Any, name: str) -> Transform:
    match name:
        case "MaybeToTensor":
            return T.ToTensor()
        case "MaybePILToTensor":
            return T.PILToTensor()
        case "ToTensor":
            return T.ToDtype(given.dtype)
        case "RandomResizedCropAndInterpolation":
            return _made("RandomResizedCrop", _arguments(given))
        case "RandomErasing":  # Its other arguments are for batches on a device.
            value = "random" if given.per_pixel else "colour" if given.rand_color else 0
            return T.RandomErasing(
                min(given.probability, 1),
                (given.min_area, given.max_area),
                tuple(map(math.exp, given.log_aspect_ratio)),
                value,
                count=(given.min_count, given.max_count),
            )
    return _made(name, _arguments(given))


def _arguments(given: Any) -> dict[str, Any]:
    """What it was made with. One that it keeps under another name is `...`, and must be replaced."""
    names = inspect.signature(type(given)).parameters.values()
    return {
        each.name: getattr(given, each.name, ...)
        for each in names
        if each.kind < each.VAR_POSITIONAL or each.kind == each.KEYWORD_ONLY
    }


def _parameters(name: str) -> list[str]:
    kind = getattr(T, name) if name in T.__all__ else None
    if not (isinstance(kind, type) and is_dataclass(kind)) or issubclass(kind, Lambda):
        raise ValueError(f"we have no {name}")
    return [field.name for field in fields(kind)]


def _made(name: str, arguments: dict[str, Any]) -> Transform:
    """A later release of the library may have an argument that we would otherwise pass over."""
    known = _parameters(name)
    if any(value is ... or key not in known for key, value in arguments.items()):
        raise ValueError(f"our {name} does not take these arguments")
    return getattr(T, name)(**arguments)


def _fills(fill: Any, on_tensors: bool, with_masks: bool) -> dict[str, Any]:
    """In torchvision's second version a fill is for masks too, unless a dict gives each type its own."""
    by_type = fill if isinstance(fill, dict) else {"others": fill}
    for_masks = _entry(by_type, "Mask")
    own = {"mask_fill": for_masks if isinstance(for_masks, Real) else 0} if with_masks else {}
    return own | {"fill": _images_entry(by_type, on_tensors)}


def _to_dtypes(by_type: dict[Any, Any], scale: bool) -> Transform:
    if any(
        str(_entry(by_type, name)) not in ("None", "torch.float32") for name in ("BoundingBoxes", "KeyPoints")
    ):
        raise ValueError("our coordinates keep their type")
    images, masks = _images_entry(by_type, True), _entry(by_type, "Mask")
    steps: list[Transform] = [] if images is None else [T.ToDtype(images, scale)]
    return T.Compose(steps if masks is None else [*steps, T.MasksToDtype(masks)])


def _entry(by_type: dict[Any, Any], name: str) -> Any:
    return by_type.get(getattr(sys.modules["torchvision.tv_tensors"], name, None), by_type.get("others"))


def _images_entry(by_type: dict[Any, Any], on_tensors: bool) -> Any:
    """The dataset that a recipe was written for may have given any of three types of image."""
    kinds = [sys.modules["torchvision.tv_tensors"].Image, sys.modules["torch"].Tensor]
    kinds.insert(len(kinds) if on_tensors else 0, Image.Image)
    return next((by_type[kind] for kind in kinds if kind in by_type), by_type.get("others"))
