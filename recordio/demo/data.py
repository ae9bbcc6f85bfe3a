"""The sample data that the manual's examples use. Only what is missing is made, so nothing is lost."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random

import numpy as np

from recordio.demo.drawing import SHAPES, Figure, Scene, one_shape, several_shapes
from recordio.errors import RecordIOError
from recordio.packing import pack

# Prime totals, so that every usual batch size leaves a short last batch.
COUNTS = {"train": 503, "val": 127, "coco": 31, "segmentation": 31}
_MARKER = ".recordio-demo"


def draw_data(folder: Path) -> bool:
    """Draw the images and their annotations. False if all were there already."""
    parts: dict[str, Callable[[Path], None]] = {
        "train": partial(_draw_classes, "train"),
        "val": partial(_draw_classes, "val"),
        "coco": _draw_coco,
        "segmentation": _draw_segmentation,
    }
    missing = [name for name in parts if not (folder / name).exists()]
    for name in missing:
        # Each part gets its name only when whole, so an interrupted run leaves no half of one.
        with tempfile.TemporaryDirectory(dir=folder, prefix=".drawing-") as scratch:
            parts[name](Path(scratch, name))
            Path(scratch, name).rename(folder / name)
    return bool(missing)


def pack_data(folder: Path) -> bool:
    """Pack train/ and val/. False if both were packed already."""
    missing = [split for split in ("train", "val") if not (folder / f"{split}.rec").exists()]
    for split in missing:
        # `overwrite` is for the index and manifest of a .rec that was deleted.
        pack(folder / split, folder / f"{split}.rec", overwrite=True)
    return bool(missing)


def claim(folder: Path) -> None:
    """Make the folder the demo's own, or refuse. The other functions here write into it."""
    if (folder / _MARKER).exists():
        return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RecordIOError(
            f"{folder} is there already, and the demo did not make it. "
            "Name a new or empty folder, as in `recordio demo shapes`."
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_text("`recordio demo` made this folder.\n", encoding="ascii")


def _save(scene: Scene, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scene.image.save(path, quality=92)


def _draw_classes(split: str, folder: Path) -> None:
    for number in range(COUNTS[split]):
        within, shape = number // len(SHAPES), SHAPES[number % len(SHAPES)]
        _save(one_shape(shape, Random(f"{split}/{number}")), folder / shape / f"{within:03}.jpg")


def _draw_coco(folder: Path) -> None:
    images, annotations = [], list[dict[str, object]]()
    for number in range(COUNTS["coco"]):
        scene, name = several_shapes(Random(f"coco/{number}")), f"{number:03}.jpg"
        _save(scene, folder / "images" / name)
        width, height = scene.image.size
        images.append({"id": number + 1, "file_name": name, "width": width, "height": height})
        for figure in scene.figures:
            annotations.append({"id": len(annotations) + 1, "image_id": number + 1, **_annotation(figure)})
    categories = [{"id": id, "name": shape} for id, shape in enumerate(SHAPES, 1)]
    instances = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(instances), encoding="ascii")


def _annotation(figure: Figure) -> dict[str, object]:
    points = np.array(figure.outline)
    x, y = points.T
    return {
        "category_id": 1 + SHAPES.index(figure.shape),
        "bbox": np.r_[points.min(axis=0), np.ptp(points, axis=0)].round(1).tolist(),
        "segmentation": [points.ravel().tolist()],
        "area": round(abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2, 1),  # The shoelace formula.
        "iscrowd": 0,
    }


def _draw_segmentation(folder: Path) -> None:
    (folder / "masks").mkdir(parents=True)
    for number in range(COUNTS["segmentation"]):
        scene = several_shapes(Random(f"segmentation/{number}"))
        _save(scene, folder / "images" / f"{number:03}.jpg")
        scene.mask().save(folder / "masks" / f"{number:03}.png")
