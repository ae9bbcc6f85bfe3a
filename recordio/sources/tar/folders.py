"""An archive of a folder of images, where each image is a sample and its folder is its class."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from recordio.fields.base import Fields
from recordio.fields.images import EncodedImage, EncodedImages, ImageField
from recordio.fields.rows import Rows
from recordio.records.blocks import Block
from recordio.sources.classes import check_are_classes, given_classes, number
from recordio.sources.options import AmbiguousSource, Opening
from recordio.sources.sharded import labels
from recordio.sources.sharded.notices import notify
from recordio.sources.tar.catalog import Catalog
from recordio.sources.tar.members import MemberSource
from recordio.sources.tar.webdataset import MASK_NAME
from recordio.sources.trees import LOOSE_CLASS, has_suffix, is_hidden, mask_folders
from recordio.storage.files import File

_UNLABELLED: Fields = {"image": ImageField()}
_TABLES = {".csv", ".tsv", ".jsonl", ".json", ".lst", ".parquet"}


def open_image_folders(
    files: Sequence[File], contents: Sequence[object], catalog: Catalog, opening: Opening
) -> MemberSource | None:
    """None if the files are a WebDataset."""
    paths = [[part for part in path.split("/") if part not in ("", ".")] for _, path in catalog.folders]
    hidden = np.array([is_hidden("/".join(parts)) for parts in paths], bool)
    folders = catalog.groups["folder"][catalog.members["group"]]
    is_image = catalog.is_image[catalog.members["extension"]] & ~hidden[folders]
    images = np.flatnonzero(is_image)
    has_labels = not np.isnan(catalog.groups["label"]).all()
    forced = opening.format == "folder"
    if not len(images) or (not forced and (has_labels or opening.kind == "fields")):
        return None
    used, path = np.unique(folders[images]).tolist(), files[0].path
    tops = _top_folders([(catalog.folders[folder][0], paths[folder]) for folder in used], path, opening)
    names = sorted(set(tops), key=lambda name: (name == LOOSE_CLASS, name))
    if not forced:
        paired = catalog.per_group(~catalog.is_image)[catalog.members["group"][images]].any()
        if paired or _named_as_fields(catalog, images, len(names)):
            if len(names) > 1:
                notify(
                    opening,
                    f"{path} is read as a WebDataset, so its folders are no classes. format='folder' makes "
                    "them so, and kind='fields' ends this notice.",
                )
            return None
        _refuse_other_labels(path, catalog, paths, names)
        check_are_classes(names, path, opening)
        alone = len(images) == len(catalog.members) == len(catalog.groups)
        plain = alone and not any("." in extension for extension in catalog.extensions)
        if names == [LOOSE_CLASS] and (plain or 2 * len(images) <= len(catalog.members)):
            return None
    for member in np.flatnonzero(~is_image).tolist():
        catalog.left_out.add(catalog.name(member))
    if names == [LOOSE_CLASS]:
        return ImageFolders(files, contents, catalog, images, None, None)
    classes, found = number(names, path, opening)
    numbers, label_of_folder = dict(zip(names, found, strict=True)), np.zeros(len(paths), np.float32)
    label_of_folder[used] = [numbers[top] for top in tops]
    return ImageFolders(files, contents, catalog, images, label_of_folder[folders[images]], classes)


class ImageFolders(MemberSource):
    def __init__(
        self,
        files: Sequence[File],
        contents: Sequence[object],
        catalog: Catalog,
        images: np.ndarray,
        stored: np.ndarray | None,
        classes: list[str] | None,
    ) -> None:
        super().__init__(files, contents, catalog, images, np.ones(len(images), np.int32))
        self._labels, self.classes = stored, classes
        self.kind, self.fields = ("images", labels.FIELDS) if classes else ("fields", _UNLABELLED)

    def labels(self, positions: np.ndarray) -> np.ndarray | None:
        return None if self._labels is None else self._labels[positions]

    def parse(self, block: Block, positions: np.ndarray) -> Rows:
        members, starts, _ = self.contents(block, positions)
        images = EncodedImages(block.data, starts, members["size"].astype(np.int64))
        if (found := self.labels(positions)) is not None:
            return labels.labelled_rows(images, found, positions)
        return Rows(_UNLABELLED, {"image": list(map(EncodedImage, images.files()))}, len(block))

    def locate(self, position: int) -> tuple[str, str, int]:
        path, _, offset = super().locate(position)
        return path, self.catalog.name(self.firsts[position]), offset


def _top_folders(folders: list[tuple[int, list[str]]], path: str, opening: Opening) -> list[str]:
    """The class of each folder, which comes with its file's number. What wraps all of them is dropped."""
    by_file: dict[int, list[list[str]]] = {}
    for file, parts in folders:
        by_file.setdefault(file, []).append(parts)
    shared = _shared_depth([parts for _, parts in folders])
    if opening.classes is not None and len({tuple(parts) for _, parts in folders}) == 1:
        shared = max(0, shared - 1)  # A lone folder is then a class, and no wrapper.
    depths = {file: max(shared, _shared_depth(own)) for file, own in by_file.items()}
    outer = [(parts[shared:] or [LOOSE_CLASS])[0] for _, parts in folders]
    inner = [(parts[depths[file] :] or [LOOSE_CLASS])[0] for file, parts in folders]
    # Each file has a folder of its own around folders that other files have too.
    own_wrappers = min(depths.values()) > shared and LOOSE_CLASS not in inner
    if not own_wrappers or len(set(inner)) == len({*zip(outer, inner, strict=True)}):
        return outer
    if opening.classes is None:
        raise AmbiguousSource(
            f"{path}: the classes may be folders such as {outer[0]!r}, or such as {inner[0]!r} in them. "
            "Name them with classes= (--classes)."
        )
    return inner if inner[0] in given_classes(opening.classes, opening) else outer


def _shared_depth(paths: list[list[str]]) -> int:
    return sum(1 for _ in takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False)))


def _named_as_fields(catalog: Catalog, images: np.ndarray, classes: int) -> bool:
    """Whether the images are named as `0001.left.jpg` is, and not as `cat.17.jpg`."""
    counts = np.bincount(catalog.members["extension"][images])
    field = catalog.extensions[counts.argmax()].rpartition(".")[0]
    if counts.max() <= classes and any(map(str.isdigit, field)) and not MASK_NAME.search(field + "."):
        return False
    several = 2 * len(images) >= 3 * len(np.unique(catalog.members["group"][images]))
    return several or (classes == 1 and bool(field))


def _refuse_other_labels(path: str, catalog: Catalog, folders: list[list[str]], names: list[str]) -> None:
    """Images whose labels lie apart from them would pass for classes, or for having no labels."""
    advice = "Unpack it, and open that. For the images alone, pass format='folder' (--format)."
    if pair := mask_folders(sorted({part for parts in folders for part in parts})):
        raise AmbiguousSource(
            f"{path}: {' and '.join(pair)} look like images and their annotations. {advice}"
        )
    is_table = np.array([has_suffix("." + own, _TABLES) for own in catalog.extensions], bool)
    for member in np.flatnonzero(is_table[catalog.members["extension"]])[: len(names) == 1].tolist():
        raise AmbiguousSource(f"{path}: {catalog.name(member)} may hold the labels of its images. {advice}")
