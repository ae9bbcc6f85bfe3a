"""A contact sheet of a dataset's samples, as stored or after a transform."""

import ast
from typing import Any, Literal

import numpy as np
from PIL import Image

from recordio import draw, transforms
from recordio.errors import RecordIOError
from recordio.fields.rows import image_names
from recordio.loading.dataset import Dataset
from recordio.storage.files import PathLike
from recordio.transforms.pipeline import Pipeline

_MASK_COLOURS = np.random.RandomState(1).randint(40, 256, (256, 3))


def view(
    source: PathLike,
    *,
    count: int = 48,
    start: int | None = None,
    label: str | int | None = None,
    transform: Any = None,
    box_units: Literal["fractions", "pixels"] = "fractions",
    cell: int = 160,
    storage_options: dict[str, Any] | None = None,
) -> Image.Image:
    """`count` samples from `start`, or else spread over the dataset. `label` is a class to keep."""
    with Dataset(source, transform, box_units=box_units, storage_options=storage_options) as dataset:
        if not image_names(dataset.source.fields or {}) or not len(dataset):
            raise RecordIOError(f"{dataset} has no images to show. `recordio info` describes it.")
        chosen: Any = range(len(dataset)) if label is None else _of_class(dataset, str(label))
        if start is None:
            chosen = [
                chosen[at * len(chosen) // min(count, len(chosen))] for at in range(min(count, len(chosen)))
            ]
        elif not len(chosen := chosen[start : start + count]):
            raise ValueError(f"There is no sample {start:,} to start from.")
        images, captions, boxes = zip(*(_tile(dataset, int(at), cell) for at in chosen), strict=True)
    return draw.contact_sheet(images, captions, boxes=boxes, cell=cell)


def parse_transform(text: str) -> list[Any]:
    """Transforms from text such as `Resize(256), CenterCrop(224)`. It is parsed, and never run as code."""

    def build(node: ast.expr) -> Any:
        if isinstance(node, ast.List | ast.Tuple):
            items = [build(item) for item in node.elts]
            return items if isinstance(node, ast.List) else tuple(items)
        if isinstance(node, ast.Attribute):  # InterpolationMode.BICUBIC
            return node.attr.lower()
        if not isinstance(node, ast.Call):
            return ast.literal_eval(node)
        name = ast.unparse(node.func).rpartition(".")[2]
        if name not in transforms.__all__:
            raise ValueError(f"{name} is none of {', '.join(transforms.__all__)}")
        options = {str(keyword.arg): build(keyword.value) for keyword in node.keywords}
        return getattr(transforms, name)(*map(build, node.args), **options)

    try:
        steps = build(ast.parse(f"[{text.strip().removeprefix('[').removesuffix(']')}]", mode="eval").body)
        if not all(map(callable, steps)):
            raise ValueError("each step is a name with its arguments in brackets")
    except (SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot read the transform {text!r}: {error}.") from None
    return steps


def _of_class(dataset: Dataset, label: str) -> np.ndarray:
    names, labels = dataset.classes or [], dataset.labels
    number = names.index(label) if label in names else int(label) if label.isdecimal() else None
    if isinstance(labels, np.ndarray):
        found = np.flatnonzero((labels.reshape(len(labels), -1) == number).any(axis=1))
    else:
        found = np.flatnonzero([number in each for each in labels or []])
    if not len(found):
        raise ValueError(f"No sample is of the class {label!r}. `recordio info` lists the classes.")
    return found


def _tile(dataset: Dataset, position: int, cell: int) -> tuple[np.ndarray, str, list[draw.Box]]:
    key = dataset.source.locate(position)[1]
    try:
        sample = dataset[position]
    except RecordIOError:
        return np.zeros((1, 1), np.uint8), f"UNREADABLE\nkey {key}", []
    boxes: list[Any] = []
    mask = None
    if isinstance(sample, dict):
        named = {field["type"]: sample[name] for name, field in reversed((dataset.schema or {}).items())}
        image, mask = named["image"], named.get("mask")
        title = _named(dataset, sample["label"]) if "label" in sample else named.get("text", "")
    elif dataset.kind == "detection":
        image, corners, classes, count = sample
        boxes = [(*corners[at].tolist(), _named(dataset, classes[at])) for at in range(count)]
        title = f"{count} box{'es' * (int(count) != 1)}"
    else:
        image, title = sample[0], _named(dataset, sample[1])
    image = np.asarray(image)
    if Pipeline(dataset.transform).converts:
        image = image.transpose(1, 2, 0)
    caption = " ".join(str(title).split()) + f"\nkey {key}, {image.shape[1]} x {image.shape[0]}"
    # All the tiles wait for the sheet, so each is brought down to its cell now.
    step = max(1, max(image.shape[:2]) // (4 * cell))
    small = image[::step, ::step]
    if mask is not None and image.dtype == np.uint8:
        values = np.asarray(mask).reshape(*image.shape[:2], -1)[::step, ::step, 0].astype(np.int64)
        tinted = (small + _MASK_COLOURS[values % 256]) // 2
        small = np.where(values[..., None] > 0, tinted, small).astype(np.uint8)
    small = _fit(small, cell)
    scale = max(small.shape[:2]) / max(image.shape[:2])
    return small, caption, [(*(corner * scale for corner in corners), name) for *corners, name in boxes]


def _fit(image: np.ndarray, cell: int) -> np.ndarray:
    """A copy, no larger than the cell."""
    scale = min(1, cell / max(image.shape[:2]))
    size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
    planes = np.atleast_3d(image if image.dtype == np.uint8 else image.astype(np.float32)).transpose(2, 0, 1)
    resized = (Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR) for plane in planes)
    return np.dstack([np.asarray(plane) for plane in resized])


def _named(dataset: Dataset, label: Any) -> str:
    values, names = np.ravel(label).tolist(), dataset.classes or []
    if len(values) == 1 and values[0] in range(len(names)):
        name = names[int(values[0])]
        return name if name.isascii() else f"{int(values[0])} {name}"  # The font has few other letters.
    return ", ".join(f"{value:.7g}" if isinstance(value, float) else str(value) for value in values[:16])
