"""One pack: which samples, in what order, as which records, and under which class numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from recordio.errors import RecordIOError
from recordio.packing.engine import Engine, Summary
from recordio.packing.listed import FaceRecords, ListRecords
from recordio.packing.payloads import ImageRecords, Payloads, StructuredSamples
from recordio.sources import classes
from recordio.sources.base import Source
from recordio.sources.details import read_details
from recordio.sources.options import Opening
from recordio.sources.rec.writer import Writer
from recordio.sources.tables.source import ListedImages

_REPORT_EVERY = 256


@dataclass
class Job:
    writer: Writer
    engine: Engine
    opening: Opening
    summary: Summary
    shuffle: int | None = None  # The seed, if the samples are to be shuffled.
    names: bool = False
    num_parts: int = 1
    part_index: int = 0
    held: str | None = None  # The kind of the dataset that is added to.

    def copy_list(self, source: ListedImages, renumber: bool = False, max_labels: int | None = None) -> None:
        self._check_kind(source, "images", "detection")
        details, widest = read_details(source.path, self.opening), int(source.stored_labels.lengths.max())
        if max_labels is not None and widest > max_labels:
            kept = "the first label" if max_labels == 1 else f"the first {max_labels} labels"
            self.summary.notes.append(f"Only {kept} of up to {widest} was kept. --pack-label keeps them all.")
        if details.classes and not self.summary.classes:
            self.adopt_classes(details.classes)
        elif clash := classes.disagreement(
            self.summary.classes or [], self.writer.path, details.classes or [], source.path
        ):
            raise RecordIOError(
                f"{clash} Pack the list alone; `recordio merge` then matches classes by name."
            )
        layout = FaceRecords if details.faces and not len(self.writer) else ListRecords
        records = layout(source, self.writer, details, self.names, renumber, max_labels)
        if self.held == "detection":
            records.check_boxes()
        self._copy(records)

    def copy(self, source: Source, new_classes: bool = False, unlabelled: bool = False) -> None:
        """With `unlabelled`, the samples are images alone, to be stored with the label 0."""
        as_images = unlabelled or source.kind in ("images", "detection")
        self._check_kind(source, "images" if unlabelled else source.kind)
        records = (ImageRecords if as_images else StructuredSamples)(source, self.writer, self.names)
        conversion = self.engine.conversion
        if conversion.decodes and isinstance(records, StructuredSamples) and not records.may_be_converted:
            raise ValueError(
                "Only samples of one image, with no masks or other arrays on it, can be re-encoded."
            )
        if source.kind == "detection" and getattr(conversion, "center_crop", False):
            raise ValueError("--center-crop does not apply to images with boxes, which it would not move.")
        if unlabelled:
            if self.writer.meta.get("classes"):
                raise RecordIOError(
                    f"{source.name} has no class folders, but {self.writer.path} has classes."
                )
            self.summary.notes.append(f"{source.name} has no class folders, so every label is 0.")
        elif source.classes and not self.summary.classes:
            records.renumbering = self._number_classes(source.classes, new_classes)
        self._copy(records)

    def copy_arrays(self, paths: Sequence[str], labels: str | None) -> None:
        from recordio.packing import arrays  # With zipfile, which takes a moment that images do not need.

        self._check_kind("arrays", "fields")
        own = self.own_part(sum(map(arrays.count_rows, paths)))
        rows = arrays.array_samples(paths, labels, self.opening.scratch)
        # The last part reads on to the end, where the files are checked.
        stop = own.stop if self.part_index + 1 < self.num_parts else None
        for done, sample in enumerate(islice(rows, own.start, stop), 1):
            try:
                self.writer.write_sample(sample)
                self.summary.records += 1
            except (ValueError, TypeError) as error:
                self.summary.skipped.append((f"row {done - 1}", str(error)))
                if not self.engine.skip_bad:
                    break
            if self.engine.progress and (done % _REPORT_EVERY == 0 or done == len(own)):
                self.engine.progress(done, len(own))
        self.engine.conclude(self.summary)

    def own_part(self, total: int) -> range:
        return range(*(total * part // self.num_parts for part in (self.part_index, self.part_index + 1)))

    def adopt_classes(self, names: list[str]) -> None:
        try:
            self.writer.name_classes(names)
        except ValueError as error:
            raise RecordIOError(f"{error}.") from None
        self.summary.classes = names

    def _copy(self, records: Payloads) -> None:
        """All parts shuffle alike, so together they hold each sample once."""
        total, own = len(records.source), self.own_part(len(records.source))
        if self.shuffle is None:
            positions = np.arange(own.start, own.stop)
        else:
            positions = np.random.RandomState(self.shuffle).permutation(total)[own.start : own.stop]
        self.engine.copy(records, records.ordered(positions), self.summary)
        self.summary.notes += records.finish()

    def _check_kind(self, source: Source | str, *kinds: str) -> None:
        if self.held == "faces":
            raise RecordIOError(
                f"{self.writer.path} is an InsightFace set, whose images must come before its identity "
                "records. Pack the new images apart, then use `recordio merge`."
            )
        if self.held not in (None, *kinds):
            raise RecordIOError(f"{self.writer.path} holds {self.held}, so {source} cannot be added to it.")

    def _number_classes(self, found: list[str], new_classes: bool) -> np.ndarray | None:
        """Known classes keep their numbers, and new ones follow. Returns the new numbers, if any differ."""
        held = self.writer.meta.get("classes") or []
        if len(self.writer) and not held and not new_classes:
            raise RecordIOError(
                f"{self.writer.path} has no class names to match. Choose: --classes FILE names its labels, "
                "one on each line, and --new-classes numbers these classes from 0."
            )
        if not held and not new_classes:
            classes.check_neighbours(self.writer.path, found)
        if found[: len(held)] == held:  # Some sets name two classes alike, and those must stay two.
            self.adopt_classes(found)
            return None
        known = set(held)
        self.adopt_classes(names := [*held, *dict.fromkeys(name for name in found if name not in known)])
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers[name] for name in found])
