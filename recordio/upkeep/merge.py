"""Joining datasets into one."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from recordio.arguments import one_of
from recordio.errors import RecordIOError
from recordio.fields import schema
from recordio.packing import faces
from recordio.packing.engine import Summary
from recordio.records.listing import find_files
from recordio.records.names import Names, refuse_overlap
from recordio.records.writer import RecordWriter
from recordio.sources.opening import open_records
from recordio.sources.rec.source import RecordSamples
from recordio.storage.files import PathLike
from recordio.upkeep.copying import Copier, image_size, inherited, progress_counter
from recordio.upkeep.reading import IMAGE_KINDS, Progress, are_distinct, first_labels
from recordio.upkeep.relabel import Relabel

LABEL_RULES = ("names", "shift", "keep")


def merge(
    output: PathLike,
    sources: PathLike | Sequence[PathLike],
    *,
    labels: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Summary:
    """Copy the samples of `sources`, in order, to `output`.

    `labels` is "names" to match classes by name, "shift" to number each file's after the last's, or "keep".
    By default named classes are matched, InsightFace's people are shifted, and other labels are kept.
    """
    one_of("labels", labels, (None, *LABEL_RULES))
    paths = find_files(sources, storage_options)
    refuse_overlap(output, [name for path in paths for name in Names.of(path)[:3]])
    opened = [open_records(path, storage_options=storage_options) for path in paths]
    parts = [part for part in opened if len(part)] or opened[:1]
    kind = _common_kind(parts)
    rule = labels or _default_rule(parts, kind)
    meta = _common_meta(parts)
    keep_keys = kind != "faces" and are_distinct([part.shards.readers[0].keys for part in parts])
    with RecordWriter(output, overwrite=overwrite, storage_options=storage_options) as writer:
        plan = _Numbering(parts, kind, rule)
        face_labels = None
        edits: Any = plan.edits()
        if kind == "faces":
            face_labels, edits = _face_labels(parts, edits)
        advance = progress_counter(progress, sum(map(len, parts)))
        copier = Copier(writer, kind, keep_keys=keep_keys, face_labels=face_labels, advance=advance)
        # Strict, so that `edits` runs to its end, where it settles the class names.
        for part, edit in zip(parts, edits, strict=True):
            copier.copy(part.shards, part.chosen, edit)
        writer.meta.update(meta | ({"classes": plan.names} if plan.names else {}))
        summary = copier.finish()
    summary.notes += plan.notes(chosen=labels is not None)
    if face_labels is not None:
        size = image_size(parts[0].shards.readers[0][parts[0].chosen[0] :][:8])
        summary.notes += faces.write_property(writer.path, face_labels, size)
    elif not keep_keys:
        summary.notes.append("The files' keys clash, so the records have new ones, from 0.")
    return summary


class _Numbering:
    def __init__(self, parts: list[RecordSamples], kind: str, rule: str) -> None:
        self._parts, self._kind, self._rule = parts, kind, rule
        self._shifts: list[str] = []
        self.names: list[str] = []
        if rule != "keep" and kind not in (*IMAGE_KINDS, "fields"):
            raise ValueError(f"{kind} records have no classes to renumber.")
        if rule == "names" and (unnamed := [part for part in parts if not part.classes]):
            raise RecordIOError(f"{_path(unnamed[0])} has no class names. Choose --labels shift or keep.")

    def edits(self) -> Iterator[Relabel | None]:
        """What to do to each file. A shift depends on the labels seen by the edit before it."""
        numbers: dict[str, int] = {}
        shift = 0
        for part in self._parts:
            own = part.classes or []
            if self._rule == "shift":
                yield (edit := Relabel(part, shift))
                count = max(edit.classes, len(own))
                self._shifts.append(f"{_path(part)} from {shift:,}")
                if any(other.classes for other in self._parts):
                    for label in range(count):
                        name = own[label] if label < len(own) else str(shift + label)
                        numbers[f"{name} ({shift + label})" if name in numbers else name] = shift + label
                shift += count
                continue
            table = np.array([numbers.setdefault(name, len(numbers)) for name in own], np.int64)
            same = np.array_equal(table, np.arange(len(table)))
            if self._rule == "keep" and not same:
                raise RecordIOError(
                    f"{_path(part)} numbers its classes otherwise. Use --labels names or shift."
                )
            yield None if same else Relabel(part, table=table)
        self.names = list(numbers)

    def notes(self, chosen: bool) -> list[str]:
        if self._rule == "shift":
            shown = ", ".join(self._shifts[:8] + ["..."] * (len(self._shifts) > 8))
            return [f"Classes were numbered in turn: {shown}."]
        if self._rule == "keep" and not chosen and self._kind in IMAGE_KINDS and not _one_origin(self._parts):
            return ["Labels were kept. If each file has classes of its own, use --labels shift."]
        return []


def _face_labels(parts: list[RecordSamples], edits: Iterator[Relabel | None]) -> tuple[np.ndarray, list[Any]]:
    """Every image's new label, which decides its key; and the edits, now all known."""
    labels, known = [], []
    for part, edit in zip(parts, edits, strict=True):
        own = first_labels(part.shards, part.chosen)
        labels.append(edit.all_of(own) if edit else own)
        known.append(edit)
    return np.concatenate(labels), known


def _common_kind(parts: list[RecordSamples]) -> str:
    files = {part.kind: _path(part) for part in parts}
    if set(files) == {"faces", "images"}:
        return "faces"
    if len(files) > 1:
        listing = " and ".join(f"{path} holds {kind}" for kind, path in files.items())
        raise RecordIOError(f"These files cannot be one dataset: {listing}.")
    return parts[0].kind


def _default_rule(parts: list[RecordSamples], kind: str) -> str:
    if any(part.classes for part in parts):
        return "names"
    return "shift" if kind == "faces" and not _one_origin(parts) else "keep"


def _one_origin(parts: list[RecordSamples]) -> bool:
    """Whether they are pieces of one dataset, whose labels they then share."""
    # Plain image files are known as faces by their folder's `property`, which counts the people of them all.
    plain_faces = all(part.kind == "faces" and len(part) == len(part.shards) for part in parts)
    if plain_faces and len({os.path.dirname(os.path.abspath(_path(part))) for part in parts}) == 1:
        return True
    origins = {part.shards.readers[0].meta.get("split_from") for part in parts}
    return len(parts) == 1 or (len(origins) == 1 and None not in origins)


def _common_meta(parts: list[RecordSamples]) -> dict[Any, Any]:
    first, *others = (inherited(part.shards.readers[0].meta) for part in parts)
    meta = {name: value for name, value in first.items() if all(other.get(name) == value for other in others)}
    if parts[0].kind == "fields":
        meta["schema"] = parts[0].schema
        for part in parts[1:]:
            try:
                meta["schema"] = schema.describe(
                    schema.widen(schema.parse(meta["schema"]), part.fields or {})
                )
            except ValueError as error:
                raise RecordIOError(f"{_path(part)} cannot join the files before it: {error}.") from None
    return meta


def _path(part: RecordSamples) -> str:
    return part.shards.readers[0].path
