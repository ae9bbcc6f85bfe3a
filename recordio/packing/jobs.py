"""One function for each kind of source. Each feeds the engine and writes what it gives back."""

import math
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from recordio.errors import RecordIOError
from recordio.images import codec
from recordio.packing import arrays, faces, webdataset
from recordio.packing.engine import Engine, Item, Summary
from recordio.sources import classes
from recordio.sources.details import Detail, Details, read_details
from recordio.sources.lists import Row, read_list
from recordio.sources.options import Opening
from recordio.sources.paths import Locator
from recordio.sources.rec.extras import pack_extra
from recordio.sources.rec.header import pack_header, split_header
from recordio.sources.rec.writer import Writer
from recordio.sources.trees import LOOSE_CLASS, ImageTree, LeftOut, as_text
from recordio.storage.files import is_url

Value = TypeVar("Value")

_SPLIT_NAMES = {"train", "val", "valid", "validation", "test"}
_REPORT_EVERY = 256


@dataclass
class Job:
    writer: Writer
    engine: Engine
    summary: Summary
    shuffle: int | None = None  # The seed, if the rows are to be shuffled.
    names: bool = False
    num_parts: int = 1
    part_index: int = 0

    def pack_folder(self, root: str, numbering: list[str] | None, new_classes: bool) -> None:
        tree = ImageTree(Opening().walk(root))
        self.summary.notes += tree.left_out().notes()
        images = {name: [f.path + n for f in own for n in f.files] for name, own in tree.classes.items()}
        if not images:
            raise RecordIOError(" ".join([f"{root} holds no images.", *self.summary.notes]))
        names = self._number_classes(root, list(images), numbering, new_classes)
        labels = {name: label for label, name in enumerate(names or [LOOSE_CLASS])}
        rows = [(path, labels[name]) for name, paths in images.items() for path in paths]
        mine, count = self._own_part(enumerate(rows, self._first_key()), len(rows))
        items = (
            Item(path, os.path.join(root, path), key, pack_header(label, key), self._trailer(path))
            for key, (path, label) in mine
        )
        self._write_images(items, count)

    def pack_list(self, path: str, root: str, renumber: bool = False, max_labels: int | None = None) -> None:
        details = read_details(path, Opening())
        # Extras are found by a row's index, so indexes must be unique even if they are then renumbered.
        has_extras = any(detail.trailer for detail in details.records.values())
        total, widest = _check_list(path, self.summary.notes, unique=has_extras or not renumber)
        if not total:
            raise RecordIOError(f"{path} has no rows, so there is nothing to pack.")
        if max_labels is not None and widest > max_labels:
            kept = "the first label" if max_labels == 1 else f"the first {max_labels} labels"
            self.summary.notes.append(f"Only {kept} of up to {widest} was kept. --pack-label keeps them all.")
        if details.classes and not self.summary.classes:
            self.adopt_classes(details.classes)
        elif clash := classes.disagreement(
            self.summary.classes or [], self.writer.path, details.classes or [], path
        ):
            raise RecordIOError(
                f"{clash} Pack the list alone; `recordio merge` then matches classes by name."
            )
        rows: Iterable[Row] = read_list(path)
        if renumber:
            rows = details.renumbered(rows, self._first_key())
        rows, count = self._own_part(rows, total)
        if details.faces and not len(self.writer):
            rows = sorted(rows, key=lambda row: row.labels[0])
            self._write_faces(self._list_items(path, root, rows, details, max_labels), count)
        else:
            self._write_images(self._list_items(path, root, rows, details, max_labels), count)

    def pack_arrays(self, paths: Sequence[str], labels: str | None) -> None:
        rows = arrays.array_samples(paths, labels, self._scratch_folder())
        samples, count = self._own_part(rows, sum(map(arrays.count_rows, paths)))
        self._write_samples(enumerate(samples), lambda row: row[1], lambda row: f"row {row[0]}", count)

    def pack_tars(self, paths: Sequence[str]) -> None:
        left_out = LeftOut()
        groups = webdataset.groups(
            list(self._own_part(paths, len(paths))[0]), left_out, self._scratch_folder()
        )
        first = list(islice(groups, 1))
        if first and first[0].is_labelled_image():
            self._write_images(self._tar_items(chain(first, groups)), None)
        elif self.engine.conversion.decodes:
            raise ValueError("Only samples of one image and a cls can be resized or re-encoded.")
        else:
            self._write_samples(chain(first, groups), self._tar_fields, str, None)
        self.summary.notes += left_out.notes()

    def adopt_classes(self, names: list[str]) -> None:
        try:
            self.writer.name_classes(names)
        except ValueError as error:
            raise RecordIOError(f"{error}.") from None
        self.summary.classes = names

    def _number_classes(
        self, root: str, found: list[str], numbering: list[str] | None, new_classes: bool
    ) -> list[str] | None:
        held = self.writer.meta.get("classes") or []
        if numbering is not None:
            classes.check_known(found, numbering, root)
            return numbering
        if found == [LOOSE_CLASS]:
            if held:
                raise RecordIOError(f"{root} has no class folders, but {self.writer.path} has classes.")
            self.summary.notes.append(f"{root} has no class folders, so every label is 0.")
            return None
        if len(self.writer) and not held and not new_classes:
            raise RecordIOError(
                f"{self.writer.path} has no class names to match. Choose: --classes FILE names its labels, "
                "one on each line, and --new-classes numbers these folders from 0."
            )
        names = list(dict.fromkeys(held + found))
        if not held and not new_classes:
            classes.check_neighbours(self.writer.path, names)
        if LOOSE_CLASS in found:
            self.summary.notes.append(
                f"Images outside any class folder have label {names.index(LOOSE_CLASS)}."
            )
        if _SPLIT_NAMES.issuperset(map(str.lower, found)):
            self.summary.notes.append(f"The classes are {', '.join(found)}. Did you mean to pack each apart?")
        self.adopt_classes(names)
        return names

    def _list_items(
        self, path: str, root: str, rows: Iterable[Row], details: Details, widest: int | None
    ) -> Iterator[Item]:
        locate = Locator(root, Opening(allow_outside=True, notes=self.summary.notes))
        for row in rows:
            labels = row.labels[:widest]
            detail = details.records.get(row.id) or Detail(row.id, row.id, 0, False, self._trailer(row.path))
            name = f"{row.path} ({path}, line {row.line})"
            try:
                header = pack_header(labels if labels[1:] or detail.array_label else labels[0], *detail[1:3])
            except ValueError as error:
                raise RecordIOError(f"{name}: {error}.") from None
            yield Item(name, locate.whole(locate(row.path)), detail.key, header, detail.trailer)

    def _tar_items(self, groups: Iterable[webdataset.Group]) -> Iterator[Item]:
        for key, group in enumerate(groups, self._first_key()):
            try:
                image, label, extra = group.labelled_image()
                extra = {"name": group.name, **extra} if self.names else extra
                yield Item(str(group), image, key, pack_header(label, key), pack_extra(extra or None))
            except (ValueError, OverflowError, RecursionError) as error:
                self.summary.skipped.append((str(group), str(error)))

    def _tar_fields(self, group: webdataset.Group) -> dict[str, Any]:
        return {**group.fields(), "name": group.name} if self.names else group.fields()

    def _write_images(self, items: Iterable[Item], total: int | None) -> None:
        with closing(self.engine.payloads(items, total, self.summary)) as payloads:
            for item, payload in payloads:
                try:
                    self.writer.write_packed(payload, item.key)
                except ValueError as error:
                    hint = " --renumber gives new keys to a list's rows." if "key" in str(error) else ""
                    raise RecordIOError(f"{item.name}: {str(error).rstrip('.')}.{hint}") from None

    def _write_faces(self, items: Iterable[Item], total: int) -> None:
        labels = array("f")
        with closing(self.engine.payloads(items, total, self.summary)) as payloads:
            for _, payload in payloads:
                _, label, _, _, image = split_header(payload)
                labels.append(np.ravel(label)[0])
                self.writer.write_packed(payload, len(labels))
        self.writer.meta.pop("labels", None)
        self.summary.notes += faces.write_identities(self.writer, np.asarray(labels))
        self.summary.notes += faces.write_property(
            self.writer.path, np.asarray(labels), codec.describe(image)[1:]
        )

    def _write_samples(
        self,
        sources: Iterable[Value],
        fields_of: Callable[[Value], dict[str, Any]],
        name_of: Callable[[Value], str],
        total: int | None,
    ) -> None:
        for done, source in enumerate(sources, 1):
            try:
                self.writer.write_sample(fields_of(source))
                self.summary.records += 1
            except (codec.ImageError, ValueError, TypeError) as error:
                self.summary.skipped.append((name_of(source), str(error)))
                if not self.engine.skip_bad:
                    break
            if self.engine.progress and (done % _REPORT_EVERY == 0 or done == total):
                self.engine.progress(done, total)
        self.engine.conclude(self.summary)

    def _own_part(self, rows: Iterable[Value], total: int) -> tuple[Iterable[Value], int]:
        """This part's rows, and their count. All parts shuffle alike, so together they hold each once."""
        if self.shuffle is not None:
            rows = list(rows)
            rows = [rows[at] for at in np.random.RandomState(self.shuffle).permutation(total)]
        start, stop = (total * part // self.num_parts for part in (self.part_index, self.part_index + 1))
        return islice(rows, start, stop if stop < total else None), stop - start

    def _first_key(self) -> int:
        return int(self.writer.next_key)

    def _trailer(self, path: str) -> bytes:
        return pack_extra({"name": as_text(path)}) if self.names else b""

    def _scratch_folder(self) -> str | None:
        """The output's folder, which has room for data, where the temporary folder may be in memory."""
        return None if is_url(self.writer.path) else os.path.dirname(os.path.abspath(self.writer.path))


def _check_list(path: str, notes: list[str], unique: bool) -> tuple[int, int]:
    """A list's count of rows and its widest label. Any fault in it shows now, not hours into the pack."""
    ids, widest, odd = array("Q"), 0, array("Q")
    for row in read_list(path):
        ids.append(row.id)
        widest = max(widest, len(row.labels))
        if not math.isfinite(sum(row.labels)):
            odd.append(row.line)
    if odd:  # Some sets mark an unknown label so, but it is also how a missing value is exported.
        notes.append(
            f"Rows with a NaN or infinite label, packed as they are: {len(odd):,}, from line {odd[0]}."
        )
    ordered = np.sort(np.asarray(ids))
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if unique and len(repeated):
        first, second = islice((row.line for row in read_list(path) if row.id == repeated[0]), 2)
        raise RecordIOError(
            f"{path}: lines {first} and {second} both have the index {repeated[0]}, so one would hide the "
            "other. Give each row its own or, if the list has no extras, use `recordio pack --renumber`."
        )
    return len(ids), widest
