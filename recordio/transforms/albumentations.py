"""An Albumentations pipeline as a step. The fields' types say what is passed to it, and as what."""

import copy
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from recordio import native
from recordio.damage import call_users
from recordio.fields.base import Fields
from recordio.fields.coordinates import BoxesField, KeypointsField
from recordio.fields.corners import from_corners, to_corners
from recordio.fields.masks import MaskField, MasksField
from recordio.fields.rows import Rows, as_samples, image_fields
from recordio.randomness import Dice, Draws
from recordio.transforms.base import Transform
from recordio.transforms.functions import OnSample

_OPENCV_DTYPES = ("uint8", "uint16", "int16", "float32", "float64")
# Three points, as shares of the image, whose order of turning shows whether it has been mirrored.
_PROBES = np.array([[0.3, 0.3], [0.7, 0.3], [0.3, 0.7]])

Sample = dict[str, Any]
Targets = dict[str, Any]


@dataclass(init=False)
class Albumentations(OnSample):
    """Passes a sample's images, masks, boxes and keypoints through `pipeline`, seeded by the sample.

    A box that the pipeline drops keeps its row, with no area. Of its `bbox_params` only the filters count.
    """

    moves = needs_images = True

    def __init__(self, pipeline: Any) -> None:
        if not hasattr(pipeline, "set_random_state"):
            raise TypeError(f"Albumentations takes an A.Compose, or one of its transforms, not {pipeline!r}")
        super().__init__(pipeline)
        # A pipeline holds its random state, so each thread takes a copy that no other is using.
        self._idle: list[Any] = []

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Albumentations needs the fields' types: give it to a loader or a Dataset")

    def check(self, fields: Fields) -> None:
        Transform.check(self, fields)

    def apply_rows(self, rows: Rows, draws: Draws) -> list[Any]:
        samples = as_samples("dict", {name: rows.values(name) for name in rows.columns})
        for sample, dice in zip(samples, draws.dice(), strict=True):
            _augment(sample, rows.fields, partial(self._run, dice))
        return as_samples(rows.form, {name: [sample[name] for sample in samples] for name in rows.columns})

    def _run(self, dice: Dice, data: Targets) -> Targets:
        try:
            compose = self._idle.pop()
        except IndexError:
            compose = None
        if compose is None or len(compose.additional_targets) < 2 * len(data):
            compose = _composed(self.lambd, 2 * len(data))
        # One state for all its steps: `set_random_seed` would give each the same draws.
        compose.set_random_state(dice.generator(), random.Random(dice.bits()))
        native.imported("cv2").setRNGSeed(dice.below(2**31))  # OpenCV's generator belongs to this thread.
        made = call_users(compose, **data)
        self._idle.append(compose)
        return made


def _composed(pipeline: Any, most: int) -> Any:
    """A copy of the pipeline, in one that takes `most` images and masks, and numbered corners and points."""
    library, pipeline = native.imported("albumentations"), copy.deepcopy(pipeline)
    given = getattr(pipeline, "processors", {}).get("bboxes")
    boxes = given.params if given else library.BboxParams("pascal_voc")
    vars(boxes).update(format="pascal_voc", label_fields=None, clip=True, filter_invalid_bboxes=True)
    points = library.KeypointParams("xy", remove_invisible=False)
    targets = {f"{kind}:{number}": kind for kind in ("image", "mask") for number in range(most)}
    # NoOp takes every kind of target, so that a pipeline of colour steps alone gives no warning.
    return library.Compose([pipeline, library.NoOp()], boxes, points, targets)


def _augment(sample: Sample, fields: Fields, run: Callable[[Targets], Targets]) -> None:
    """Change `sample` in place."""

    def present(kind: type) -> dict[str, Any]:
        return {name: own for name, own in fields.items() if type(own) is kind and sample[name] is not None}

    images = {name: field.listed(sample[name]) for name, field in image_fields(fields).items()}
    if not any(images.values()):
        return
    masks = {name: [sample[name]] for name in present(MaskField)}
    masks |= {name: list(sample[name]) for name in present(MasksField)}
    data = _as_targets("image", [image for own in images.values() for image in own])
    data |= _as_targets("mask", [_for_opencv(mask) for own in masks.values() for mask in own])
    boxes, points = present(BoxesField), present(KeypointsField)
    if boxes:
        corners = [to_corners(sample[name].reshape(-1, 4), own.format) for name, own in boxes.items()]
        data["bboxes"] = _numbered(corners)
    if points:
        places = [sample[name][..., :2].reshape(-1, 2) for name in points]
        data["keypoints"] = _numbered([*places, _PROBES * data["image"].shape[1::-1]])

    made = run(data)

    image = made["image"]  # HWC, or a CHW tensor after ToTensorV2.
    size = np.array(image.shape[1::-1] if isinstance(image, np.ndarray) else image.shape[:-3:-1])
    new = iter([made[key] for key in data if key.startswith("image")])
    for name, field in image_fields(fields).items():
        sample[name] = field.unlisted([next(new) for _ in images[name]])
    new = iter([np.asarray(made[key]) for key in data if key.startswith("mask")])
    for name, own in masks.items():
        moved = np.array([next(new) for _ in own] or np.empty((0, *size[::-1]))).astype(sample[name].dtype)
        sample[name] = moved if isinstance(fields[name], MasksField) else moved[0]
    if boxes:
        for name, table in zip(boxes, _by_number(made["bboxes"], corners, size, 0), strict=True):
            _put_boxes(sample, fields, name, table)
    if points:
        *each, (a, b, c) = _by_number(made["keypoints"], [*places, _PROBES], size, -1)
        for (name, field), table in zip(points.items(), each, strict=True):
            sample[name][..., :2] = table.reshape(sample[name][..., :2].shape)
            field.hide_outside(sample[name], size)
            if np.linalg.det([b - a, c - a]) < 0:
                field.swap_pairs(sample[name])


def _as_targets(kind: str, arrays: list[np.ndarray]) -> Targets:
    """The first goes by the name of its kind, which some steps look for."""
    return {f"{kind}:{number}" if number else kind: array for number, array in enumerate(arrays)}


def _for_opencv(mask: np.ndarray) -> np.ndarray:
    if mask.dtype.name in _OPENCV_DTYPES:
        return mask
    return mask.astype(np.uint8 if mask.dtype == bool else np.float64)


def _numbered(tables: list[np.ndarray]) -> np.ndarray:
    table = np.concatenate(tables)
    return np.column_stack([table, np.arange(len(table))]).astype(np.float32)


def _by_number(made: np.ndarray, given: list[np.ndarray], size: np.ndarray, lost: int) -> list[np.ndarray]:
    """The tables that `_numbered` joined, as the pipeline left them. A dropped row holds `lost`."""
    table = np.full(np.concatenate(given).shape, lost, np.float64)
    if len(made):
        # A reflecting border adds copies. The original is the one nearest the centre, and is written last.
        centres = made[:, :-1].reshape(len(made), -1, 2).mean(axis=1)
        for *values, number in made[np.argsort(-np.hypot(*(centres - size / 2).T), kind="stable")].tolist():
            table[round(number)] = values
    return np.split(table, np.cumsum([len(each) for each in given])[:-1])


def _put_boxes(sample: Sample, fields: Fields, name: str, corners: np.ndarray) -> None:
    field, old = fields[name], sample[name]
    assert isinstance(field, BoxesField)
    sample[name] = from_corners(corners, field.format).astype(old.dtype).reshape(old.shape)
    if field.drops_lost:
        for other in [other for other, own in fields.items() if other == name or own.per_object()]:
            sample[other] = sample[other][corners.any(axis=1)]
