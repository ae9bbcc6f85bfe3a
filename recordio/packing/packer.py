"""`pack`: one call from a folder, a list, arrays or tar files to a dataset."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from recordio.errors import RecordIOError
from recordio.loading.dataset import Dataset
from recordio.packing.conversion import Conversion, Reencoded, Unchanged
from recordio.packing.engine import DEFAULT_MEMORY_MB, Engine, Progress, Summary
from recordio.packing.jobs import Job
from recordio.packing.webdataset import TAR_SUFFIXES
from recordio.records.names import refuse_overlap
from recordio.sources.classes import Classes, given_classes
from recordio.sources.lists import read_list
from recordio.sources.options import Opening
from recordio.sources.rec.detection import object_rows
from recordio.sources.rec.writer import Writer
from recordio.storage.files import PathLike

_ENCODINGS = {"jpg": ".jpg", "jpeg": ".jpg", "png": ".png"}
_MODES = {"rgb": "RGB", "gray": "L", "rgba": "RGBA"}
_PNG_LEVEL = 3
# The options that only some kinds of source can use.
_OPTIONS = {
    "a folder": {"resize", "new_classes", "names", "shuffle"},
    "a list": {"resize", "names", "shuffle", "root", "renumber"},
    "arrays": {"labels"},
    "tar files": {"resize", "names"},
}
_APPENDS_TO = {
    "a folder": {"images"},
    "a list": {"images", "detection"},
    "arrays": {"fields"},
    "tar files": {"images", "fields"},
}


def pack(
    source: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    root: PathLike | None = None,
    labels: PathLike | None = None,
    resize: int | None = None,
    center_crop: bool = False,
    quality: int | None = None,
    encoding: str | None = None,
    channels: str | None = None,
    classes: Classes | None = None,
    new_classes: bool = False,
    names: bool = False,
    renumber: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    num_parts: int = 1,
    part_index: int = 0,
    append: bool = False,
    overwrite: bool = False,
    skip_bad: bool = False,
    threads: int | None = None,
    memory_mb: int = DEFAULT_MEMORY_MB,
    progress: Progress | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Summary:
    """Pack class folders, a list, `.npy` or `.npz` files, or WebDataset tar files into `output`.

    The options are those of `recordio pack`. Images keep their bytes unless one of `resize` to `channels`
    is given. Nothing is written if anything is unreadable, unless `skip_bad`. With `num_parts`, only
    one run of the samples (or of the tar files) is packed, numbered and labelled as in the whole.
    """
    sources = [os.fspath(path) for path in ([source] if isinstance(source, str | os.PathLike) else source)]
    kind = _kind(sources)
    conversion = _conversion(resize, center_crop, quality, encoding, channels)
    given = {"root": root, "labels": labels, "resize": conversion.decodes, "new_classes": new_classes}
    given |= {"names": names, "renumber": renumber, "shuffle": shuffle}
    if unusable := [name for name, value in given.items() if value and name not in _OPTIONS[kind]]:
        option = "Re-encoding" if unusable[0] == "resize" else "--" + unusable[0].replace("_", "-")
        raise ValueError(f"{option} does not apply to {kind}.")
    if not 0 <= part_index < num_parts:
        raise ValueError(f"part_index runs from 0 to num_parts - 1, so not {part_index} of {num_parts}.")
    if memory_mb < 1:
        raise ValueError(f"memory_mb is at least 1, not {memory_mb}.")
    if classes is not None and new_classes:
        raise ValueError("Choose one of --classes and --new-classes.")
    refuse_overlap(output, [*sources, *filter(None, [labels])])
    if isinstance(classes, str | os.PathLike) and not os.fspath(classes).lower().endswith(".rec"):
        refuse_overlap(output, [classes])  # But `--classes OUT.rec --overwrite` is allowed.
    numbering = None if classes is None else given_classes(classes, Opening(storage_options=storage_options))

    with Writer(output, append=append, overwrite=overwrite, storage_options=storage_options) as writer:
        held = _appendable_kind(writer.path, kind, storage_options) if len(writer) else None
        if held == "detection":
            _check_boxes(sources[0], writer.path)
        summary = Summary(writer.path)
        engine = Engine(conversion, threads, skip_bad, progress, memory_mb)
        job = Job(writer, engine, summary, seed if shuffle else None, names, num_parts, part_index)
        if numbering is not None:
            job.adopt_classes(numbering)
        if kind == "a folder":
            job.pack_folder(sources[0], numbering, new_classes)
        elif kind == "a list":
            job.pack_list(sources[0], os.fspath(root or os.path.dirname(sources[0]) or "."), renumber)
        elif kind == "arrays":
            job.pack_arrays(sources, None if labels is None else os.fspath(labels))
        else:
            job.pack_tars(sources)
    return summary


def _kind(sources: list[str]) -> str:
    kinds = set()
    for source in sources:
        if not os.path.exists(source):
            raise FileNotFoundError(f"{source}: no such file or folder")
        if os.path.isdir(source):
            kinds.add("a folder")
        elif source.lower().endswith(".rec"):
            raise ValueError(f"{source} is packed already. `recordio merge` combines datasets.")
        elif source.lower().endswith((".npy", ".npz")):
            kinds.add("arrays")
        else:
            kinds.add("tar files" if source.lower().endswith(TAR_SUFFIXES) else "a list")
    if len(kinds) != 1 or (len(sources) > 1 and kinds & {"a folder", "a list"}):
        raise ValueError("Pack one folder, one list, any number of array files, or any number of tar files.")
    return kinds.pop()


def _conversion(
    resize: int | None, center_crop: bool, quality: int | None, encoding: str | None, channels: str | None
) -> Conversion:
    if not center_crop and (resize, quality, encoding, channels) == (None, None, None, None):
        return Unchanged()
    mode = _MODES.get((channels or "RGB").lower())
    suffix = _ENCODINGS.get((encoding or ("png" if mode == "RGBA" else "jpg")).lower().lstrip("."))
    if suffix is None or mode is None:
        raise ValueError("The encoding is jpg or png, and the channels are RGB, gray or RGBA.")
    if (resize is not None and not 0 < resize < 2**16) or (quality is not None and not 1 <= quality <= 100):
        raise ValueError("The size runs from 1 to 65535, and the quality from 1 to 100.")
    if suffix == ".png" and quality is not None:
        raise ValueError("PNG is lossless, so it takes no quality.")
    if suffix == ".jpg" and mode == "RGBA":
        raise ValueError("JPEG has no alpha channel.")
    return Reencoded(
        resize or 0, center_crop, suffix, _PNG_LEVEL if suffix == ".png" else quality or 95, mode
    )


def _appendable_kind(path: str, source_kind: str, storage_options: dict[str, Any] | None) -> str:
    kind = Dataset(path, storage_options=storage_options).kind
    if kind == "faces":
        raise RecordIOError(
            f"{path} is an InsightFace set, whose images must come before its identity records. "
            "Pack the new images apart, then use `recordio merge`."
        )
    if kind not in _APPENDS_TO[source_kind]:
        raise RecordIOError(f"{path} holds {kind}, so {source_kind} cannot be added to it.")
    return kind


def _check_boxes(path: str, output: str) -> None:
    """One label that is no detection label would keep the whole dataset from loading."""
    for row in read_list(path):
        try:
            object_rows(np.array(row.labels, np.float32))
        except ValueError as error:
            raise RecordIOError(f"{path}, line {row.line}: {output} holds boxes, but {error}.") from None
