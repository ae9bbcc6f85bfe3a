"""The formats that a source can have. Each one's module is imported only when it is needed."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from recordio.sources.options import OF_RECORDS


class Format(NamedTuple):
    """The module has `open_NAME(paths, opening)`, which returns a `Source`."""

    what: str  # For messages.
    module: str
    # Which of `options.FORMAT_OPTIONS` it takes.
    options: tuple[str, ...] = ()

    @property
    def is_indexed(self) -> bool:
        """Whether it keeps many samples in a file, and so has `write_index(path, opening)`."""
        return self.module.partition(".")[0] in ("tar", "parquet", "tfrecord")


_PATHS = ("root", "allow_outside")
FORMATS = {
    "rec": Format(".rec files", "opening", (*OF_RECORDS, "classes")),
    "folder": Format("a folder of images", "folders", ("classes",)),
    "masks": Format("images beside masks", "folders"),
    "captions": Format("images beside captions", "folders", ("classes",)),
    "table": Format(
        "a table",
        "tables.opening",
        (*_PATHS, "image", "label", "classes", "kind", "label_width", "box_units"),
    ),
    "tar": Format("tar files", "tar.opening", ("kind", "classes")),
    "parquet": Format("Parquet files", "parquet.opening", ("kind", "image", "label", "classes")),
    "tfrecord": Format("TFRecord files", "tfrecord.opening", ("kind", "decode", "image", "label", "classes")),
    "coco": Format("COCO's annotations", "annotated.coco", (*_PATHS, "classes", "annotations")),
    "yolo": Format("a YOLO set", "annotated.yolo", (*_PATHS, "classes")),
    "voc": Format("a VOC tree", "annotated.voc", (*_PATHS, "classes", "annotations")),
}
OTHER_NAMES = {"webdataset": "tar", "zip": "tar", "imagefolder": "folder"} | dict.fromkeys(
    ("lst", "csv", "tsv", "jsonl"), "table"
)


def function_of(format: str, name: str) -> Callable[..., Any]:
    return getattr(import_module(f"recordio.sources.{FORMATS[format].module}"), name)
