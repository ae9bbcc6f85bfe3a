"""`pack`: one call from any source, or from arrays, to a dataset."""

import os
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from recordio.packing.conversion import Conversion, Reencoded, Unchanged
from recordio.packing.engine import DEFAULT_MEMORY_MB, Engine, Progress, Summary
from recordio.packing.jobs import Job
from recordio.records.listing import find_files, given_paths
from recordio.records.names import refuse_overlap
from recordio.sources.base import Source
from recordio.sources.classes import Classes, given_classes
from recordio.sources.formats import FORMATS
from recordio.sources.opening import open_as, open_records, recognise
from recordio.sources.options import Opening
from recordio.sources.rec.writer import Writer
from recordio.sources.tables.source import ListedImages
from recordio.storage.files import PathLike, is_url

_ENCODINGS = {"jpg": ".jpg", "jpeg": ".jpg", "png": ".png"}
_MODES = {"rgb": "RGB", "gray": "L", "rgba": "RGBA"}
_PNG_LEVEL = 3
_ARRAY_SUFFIXES = (".npy", ".npz")


def pack(
    source: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    format: str | None = None,
    root: PathLike | None = None,
    image: str | None = None,
    label: str | Sequence[str] | None = None,
    annotations: Sequence[str] | None = None,
    kind: str | None = None,
    allow_outside: bool = False,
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
    """Copy any source that `Dataset` opens, an archive, or `.npy` or `.npz` files into `output`.

    The options are those of `recordio pack`. Images keep their bytes unless one of `resize` to `channels`
    is given. Nothing is written if anything is unreadable, unless `skip_bad`. With `num_parts`, only
    one run of the samples (or of the tar files) is packed, numbered and labelled as in the whole.
    """
    conversion = _conversion(resize, center_crop, quality, encoding, channels)
    if not 0 <= part_index < num_parts:
        raise ValueError(f"part_index runs from 0 to num_parts - 1, so not {part_index} of {num_parts}.")
    if memory_mb < 1:
        raise ValueError(f"memory_mb is at least 1, not {memory_mb}.")
    if classes is not None and new_classes:
        raise ValueError("Choose one of --classes and --new-classes.")
    opening = Opening(
        format=format,
        root=None if root is None else os.fspath(root),
        image=image,
        label=label,
        annotations=annotations,
        kind=kind,
        allow_outside=allow_outside,
        storage_options=storage_options,
        packing=True,
        # The output's folder has room for data, where the temporary folder may be in memory.
        scratch=None if is_url(output) else os.path.dirname(os.path.abspath(output)),
    )
    refuse_overlap(output, [*(paths := given_paths(source)), *filter(None, [labels])])
    if isinstance(classes, str | os.PathLike) and not os.fspath(classes).lower().endswith(".rec"):
        refuse_overlap(output, [classes])  # But `--classes OUT.rec --overwrite` is allowed.
    format, paths = _recognise(paths, opening)
    refuse_overlap(output, paths)
    if format == "arrays":
        unusable = dict.fromkeys(opening.given(), True) | {"Re-encoding": conversion.decodes, "names": names}
        _refuse("arrays", **unusable, new_classes=new_classes, renumber=renumber, shuffle=shuffle)
    else:
        _refuse(
            FORMATS[format].what,
            labels=labels,
            renumber=renumber and format != "table",
            shuffle=shuffle and FORMATS[format].is_indexed,
        )
    if classes is not None:
        opening.classes = given_classes(classes, opening)

    with Writer(output, append=append, overwrite=overwrite, storage_options=storage_options) as writer:
        summary = Summary(writer.path, notes=opening.notes)
        engine = Engine(conversion, threads, skip_bad, progress, memory_mb)
        job = Job(writer, engine, opening, summary, seed if shuffle else None, names, num_parts, part_index)
        if len(writer):
            with open_records(writer.path, storage_options=storage_options) as held:
                job.held = held.kind
        if opening.classes is not None:
            job.adopt_classes(opening.classes)
        if format == "arrays":
            job.copy_arrays(paths, None if labels is None else os.fspath(labels))
            return summary
        with closing(_open_own(format, paths, job)) as samples:
            if isinstance(samples, ListedImages) and samples.ids is not None:
                _refuse("a list", new_classes=new_classes)
                job.copy_list(samples, renumber)
            else:
                job.copy(samples, new_classes, unlabelled=format == "folder" and samples.kind == "fields")
    return summary


def _recognise(paths: list[str], opening: Opening) -> tuple[str, list[str]]:
    of_arrays = [path.lower().endswith(_ARRAY_SUFFIXES) for path in paths]
    for path in paths:
        if not (is_url(path) or os.path.exists(path) or set(path) & set("*?[")):
            raise FileNotFoundError(f"{path}: no such file or folder")
    if any(of_arrays) and not opening.format:
        if not all(of_arrays):
            raise ValueError("Pack files of arrays by themselves, with no other kind of source.")
        return "arrays", find_files(paths)
    format, paths = recognise(paths, opening)
    if format == "rec":
        raise ValueError(
            f"{paths[0]} is packed already. `recordio merge` combines datasets. To re-encode one, "
            "`recordio extract` it, and pack the list that this writes."
        )
    return format, paths


def _open_own(format: str, paths: list[str], job: Job) -> Source:
    """WebDataset's files are dealt to the parts whole. Classes are numbered from all the files."""
    if format == "tar" and 1 < job.num_parts <= len(paths):
        own, notes = job.own_part(len(paths)), len(job.opening.notes)
        source = open_as(format, paths[own.start : own.stop], job.opening)
        if job.opening.classes or not (source.classes or len(source.fields or ()) == 1):
            job.num_parts, job.part_index = 1, 0
            return source
        source.close()
        del job.opening.notes[notes:]
    return open_as(format, paths, job.opening)


def _refuse(what: str, **given: Any) -> None:
    if name := next((name for name, value in given.items() if value), None):
        raise ValueError(
            f"{name if name[0].isupper() else '--' + name.replace('_', '-')} does not apply to {what}."
        )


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
    deep: Any = "convert" if channels else "refuse" if suffix == ".jpg" and (encoding or quality) else "keep"
    level = _PNG_LEVEL if suffix == ".png" else quality or 95
    return Reencoded(resize or 0, center_crop, suffix, level, mode, deep=deep)
