"""Dealing a dataset's samples into several."""

import errno
import glob
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from recordio.errors import RecordIOError
from recordio.loading.dataset import Dataset
from recordio.packing import faces
from recordio.packing.engine import Summary
from recordio.records.listing import UNFINISHED, UNFINISHED_REASON
from recordio.records.names import Names, refuse_overlap
from recordio.records.writer import RecordWriter
from recordio.sources.opening import open_records
from recordio.sources.rec.source import RecordSamples
from recordio.storage import system
from recordio.storage.files import PathLike, is_url
from recordio.storage.paths import future_identity, join
from recordio.upkeep.copying import Copier, image_size, inherited, progress_counter
from recordio.upkeep.reading import Positions, Progress, are_classes, are_distinct, first_labels

_MOST_PUBLISHED_TOGETHER = 64
_DESCRIPTORS_A_WRITER = 4  # Its three files and its lock.
_FIVE_DIGITS = "[0-9]" * 5


def split(
    source: PathLike,
    ratios: Mapping[PathLike, float],
    *,
    stratify: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
    storage_options: dict[str, Any] | None = None,
) -> list[Summary]:
    """Deal the samples at random to each output, in proportion. With `stratify`, so is each class dealt."""
    shares = list(ratios.values())
    if len(shares) < 2 or not all(share > 0 for share in shares) or not abs(sum(shares) - 1) < 1e-6:
        raise ValueError(f"Give two or more ratios above 0 that add up to 1, not {shares}.")
    with _open(source, storage_options) as dataset:
        order = np.random.RandomState(seed).permutation(len(dataset))
        if stratify:
            order = order[np.argsort(_classes(dataset)[order], kind="stable")]
        parts = []
        for number, share in enumerate(shares):
            # Taking evenly along the order gives each class its share to within one, and the whole exactly.
            taken = np.diff(np.floor(np.arange(len(order) + 1) * (share / sum(shares[number:])) + 0.5)) > 0
            parts.append(dataset.in_whole(np.sort(order[taken])))
            order = order[~taken]
        return _write(
            dataset, [os.fspath(path) for path in ratios], parts, overwrite, progress, storage_options
        )


def split_into_shards(
    source: PathLike,
    output: PathLike,
    shards: int,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
    storage_options: dict[str, Any] | None = None,
) -> list[Summary]:
    """Cut the samples, in order, into runs of equal count named OUTPUT-00000-of-00008.rec and so on."""
    with _open(source, storage_options) as dataset:
        if not 1 <= shards <= len(dataset):
            raise ValueError(f"{source} has {len(dataset):,} samples, which cannot fill {shards:,} shards.")
        stem = os.fspath(output).removesuffix(".rec")
        if not os.path.basename(stem) or os.path.isdir(stem):
            stem = join(stem, os.path.basename(source).removesuffix(".rec"))
        outputs = [f"{stem}-{number:05}-of-{shards:05}.rec" for number in range(shards)]
        found = glob.glob(f"{glob.escape(stem)}-{_FIVE_DIGITS}-of-{_FIVE_DIGITS}.rec")
        names = set(map(os.path.basename, outputs))
        others = [path for path in found if os.path.basename(path) not in names]
        if others:
            raise RecordIOError(
                f"{min(others)} is from a split into another number of shards, and together they would give "
                "samples twice. Remove those files, or choose another name."
            )
        edges = [len(dataset) * number // shards for number in range(shards + 1)]
        parts = [dataset.chosen[edges[number] : edges[number + 1]] for number in range(shards)]
        return _write(dataset, outputs, parts, overwrite, progress, storage_options)


def _open(source: PathLike, storage_options: dict[str, Any] | None) -> RecordSamples:
    dataset = open_records(source, storage_options=storage_options)
    if len(dataset.shards.readers) > 1:
        raise ValueError(f"{source} is several files. Join them first, with `recordio merge`.")
    return dataset


def _classes(dataset: RecordSamples) -> np.ndarray:
    labels = Dataset(dataset).labels
    if not (isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "biufU"):
        raise ValueError(
            f"To stratify, each sample needs one class, which these {dataset.kind} samples lack."
        )
    if labels.dtype.kind == "f" and not are_classes(labels):
        raise ValueError("To stratify, the labels must be whole numbers, which these are not.")
    return labels


def _write(
    dataset: RecordSamples,
    outputs: list[str],
    parts: Sequence[Positions],
    overwrite: bool,
    progress: Progress | None,
    storage_options: dict[str, Any] | None,
) -> list[Summary]:
    shards, (reader,) = dataset.shards, dataset.shards.readers
    if len({future_identity(Names.of(output).idx) for output in outputs}) < len(outputs):
        raise ValueError("Two of the outputs are the same dataset, or differ only in letter case.")
    meta = {"split_from": reader.fingerprint} | inherited(reader.meta)
    for output, part in zip(outputs, parts, strict=True):
        refuse_overlap(output, Names.of(reader.path)[:3])
        if not len(part):
            raise RecordIOError(f"{output} would get none of the {len(dataset):,} samples.")
        if (
            not overwrite
            and os.path.lexists(output)
            and not _is_from_unfinished_split(output, meta, len(part))
        ):
            raise FileExistsError(errno.EEXIST, "The dataset exists; ask to overwrite it", output)
    is_faces = dataset.kind == "faces"
    keep_keys = not is_faces and are_distinct([reader.keys])
    advance = progress_counter(progress, len(dataset))
    # Files cannot be renamed together, so each output is marked until the last is there.
    marks = [Path(output + UNFINISHED) for output in outputs if not is_url(output)]
    replaced = {output for output in outputs if overwrite or os.path.lexists(output)}
    summaries = []
    # Open writers may take a quarter of the process's descriptors.
    together = max(1, min(_MOST_PUBLISHED_TOGETHER, system.descriptor_limit() // 4 // _DESCRIPTORS_A_WRITER))
    for start in range(0, len(outputs), together):
        with ExitStack() as writers:
            for output, part in list(zip(outputs, parts, strict=True))[start : start + together]:
                writer = RecordWriter(output, overwrite=output in replaced, storage_options=storage_options)
                writers.enter_context(writer)
                writer.meta.update(meta)
                labels = first_labels(shards, part) if is_faces else None
                copier = Copier(
                    writer, dataset.kind, keep_keys=keep_keys, face_labels=labels, advance=advance
                )
                copier.copy(shards, part)
                summaries.append(copier.finish())
            for mark in marks if start == 0 else ():
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.write_text(f"While this file is here, {UNFINISHED_REASON}.\n")
    if is_faces:
        # The labels are the whole set's, so the count of classes is too.
        labels, size = first_labels(shards, dataset.chosen), image_size(reader[dataset.chosen[0] :][:8])
        for output in {os.path.dirname(output): output for output in outputs}.values():
            summaries[-1].notes += faces.write_property(output, labels, size)
    elif not keep_keys:
        summaries[-1].notes.append(f"{reader.path} repeats a key, so the records have new ones, from 0.")
    for mark in marks:
        system.unlink(mark)
    return summaries


def _is_from_unfinished_split(output: str, meta: dict[Any, Any], samples: int) -> bool:
    """Whether an unfinished split of the same dataset wrote it, and it has gained nothing since."""
    if os.path.exists(output + UNFINISHED):
        with suppress(RecordIOError), open_records(output) as found:
            return len(found) == samples and inherited(found.shards.readers[0].meta) == meta
    return False
