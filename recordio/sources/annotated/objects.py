"""What the formats share: images in loose files, and a table of the objects on them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recordio.damage import DamagedRows
from recordio.errors import RecordIOError
from recordio.fields.arrays import Array
from recordio.fields.base import Field, Fields
from recordio.fields.coordinates import Boxes, BoxesField
from recordio.fields.images import EncodedImage, EncodedImages, ImageField
from recordio.fields.rows import Rows
from recordio.images import codec, headers, jpeg, png
from recordio.images.pictures import Pictures
from recordio.records.blocks import Block
from recordio.sources.columns import Column, Ragged, Texts, encode
from recordio.sources.loose import LooseFiles
from recordio.sources.options import Opening
from recordio.sources.progress import scanning
from recordio.sources.rec.detection import detection_fields
from recordio.storage.whole_files import WholeFiles

_FILES_A_READ = 1024


@dataclass
class Objects:
    """The objects of all the images, those of one image together."""

    paths: Sequence[str]
    counts: Any
    # Left, top, right and bottom: in pixels of `sizes`, or else as fractions of the image.
    corners: np.ndarray
    labels: np.ndarray
    # Each image's width and height, where the annotations state them.
    sizes: np.ndarray | None = None
    ids: np.ndarray | None = None
    # A number for each object that a packed copy keeps after its corners.
    flags: np.ndarray | None = None
    # The fields that were asked for beside the boxes, with their types.
    more: dict[str, tuple[Field, Column]] = field(default_factory=dict)

    def per_box(self, values: np.ndarray) -> tuple[Field, Column]:
        return Array(dtype=values.dtype.name, shape=(None,), per_box=True), Ragged(values, self.counts)


class Marking:
    """A column whose arrays are stored values of a marked type, such as `Boxes`."""

    def __init__(self, arrays: Ragged, mark: Callable[[np.ndarray], Any]) -> None:
        self._arrays, self._mark = arrays, mark

    def __len__(self) -> int:
        return len(self._arrays)

    def __getitem__(self, positions: np.ndarray) -> list[Any]:
        return list(map(self._mark, self._arrays[positions]))


class AnnotatedImages(LooseFiles):
    """Of the `detection` kind, or with any further annotations, of named fields."""

    def __init__(
        self, name: str, root: str, objects: Objects, classes: list[str] | None, opening: Opening
    ) -> None:
        counts = np.asarray(objects.counts, np.int64)
        self._sizes = objects.sizes
        self._flags = (
            None if objects.flags is None else Ragged(objects.flags.astype(np.float32)[:, None], counts)
        )
        fields, columns = _named_fields(objects) if objects.more else _detection(objects, counts)
        kind, files = "fields" if objects.more else "detection", {"image": Texts.of(objects.paths)}
        super().__init__(name, kind, fields, root, files, columns, opening, classes, objects.ids)
        if len(self) and not self.mean_bytes:
            raise RecordIOError(
                f"{name}: its images are not there, such as {self.locate(0)[0]}. "
                f"Give the folder that holds {objects.paths[0]!r} as root= (--root)."
            )

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        rows = super().parse(block, positions)
        if self._sizes is not None:
            rows.columns["image"] = _as_annotated(rows.columns["image"], self._sizes[positions])
        return rows

    def labels(self, positions: np.ndarray) -> Any:
        return self.columns["classes"][positions]

    def box_flags(self, positions: np.ndarray) -> list[np.ndarray]:
        """For a packed copy: what follows each box's corners."""
        if self._flags is None:
            return [np.empty((len(own), 0), np.float32) for own in self.labels(positions)]
        return self._flags[positions]


def requested(opening: Opening, known: Sequence[str]) -> list[str]:
    """Which of the `known` further annotations were asked for, in that order."""
    given = [opening.annotations] if isinstance(opening.annotations, str) else list(opening.annotations or ())
    if unknown := [name for name in given if name not in known]:
        raise ValueError(
            f"annotations= has {unknown[0]!r}, and this format has only {', '.join(map(repr, known))}"
        )
    return [name for name in known if name in given]


def contents_of(paths: Sequence[str], opening: Opening) -> Iterator[bytes]:
    """Of many small files."""
    reader = WholeFiles(opening.storage_options, opening.boundary)
    with scanning("reading annotations", total=len(paths)) as advance:
        for first in range(0, len(paths), _FILES_A_READ):
            some = paths[first : first + _FILES_A_READ]
            for path in some:
                opening.watch(path)
            data, starts, sizes, reasons = reader.read(list(map(encode, some)))
            if reasons:
                raise RecordIOError(f"{some[min(reasons)]}: {reasons[min(reasons)]}")
            yield from map(bytes, EncodedImages(data, starts, sizes).files())
            advance(len(some))


def _detection(objects: Objects, counts: np.ndarray) -> tuple[Fields, dict[str, Column]]:
    """Corners are kept as a record keeps them, in fractions, so that a packed copy gives the very same."""
    scale = 1 if objects.sizes is None else np.repeat(np.tile(objects.sizes, 2), counts, axis=0)
    return detection_fields(int(counts.max(initial=0)), in_pixels=False), {
        "boxes": Ragged((objects.corners / scale).astype(np.float32), counts),
        "classes": Ragged(objects.labels.astype(np.float32), counts),
        "count": counts,
    }


def _named_fields(objects: Objects) -> tuple[Fields, dict[str, Column]]:
    boxes = Marking(Ragged(objects.corners.astype(np.float32), objects.counts), Boxes)
    own: dict[str, tuple[Field, Column]] = {
        "boxes": (BoxesField(dtype="float32", shape=(None, 4)), boxes),
        "classes": objects.per_box(objects.labels.astype(np.int64)),
        **objects.more,
    }
    fields: Fields = {"image": ImageField()}
    return fields | {name: kind for name, (kind, _) in own.items()}, {
        name: pair[1] for name, pair in own.items()
    }


def _as_annotated(images: EncodedImages, stated: np.ndarray) -> Any:
    """An image whose stated size fits only its stored pixels is not turned. Any other misfit is damage."""
    found = Pictures.encoded(*images)
    odd = np.flatnonzero((found.widths != stated[:, 0]) | (found.heights != stated[:, 1])).tolist()
    if not (odd := [row for row in odd if row not in found.errors]):
        return images
    files, reasons = [EncodedImage(file) for file in images.files()], {}
    for row in odd:
        width, height = stated[row].tolist()
        header, parsed = headers.parse(files[row].data, upright=False)
        if (header.width, header.height) != (width, height):
            reasons[row] = (
                f"its annotations are for an image of {width} x {height}, but it is {found.widths[row]} x "
                f"{found.heights[row]}; mend the stated size, or use the images that were annotated"
            )
        elif header.format in ("JPEG", "PNG"):
            module: Any = jpeg if header.format == "JPEG" else png
            files[row] = EncodedImage(module.without_metadata(files[row].data, parsed))
        else:
            try:
                files[row] = EncodedImage(codec.decode_stored(files[row].data, upright=False))
            except codec.ImageError as error:
                reasons[row] = str(error)
    if reasons:
        raise DamagedRows(reasons)
    return files
