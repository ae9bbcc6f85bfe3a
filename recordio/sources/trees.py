"""The images under a folder, and the files that go with them."""

import os
import re
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from recordio.sources.options import Opening
from recordio.storage.folders import Listed
from recordio.storage.paths import absolute, join

# The last few cannot be decoded. They are here so that they are named in an error, and not passed over.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".jxl"}
)
LOOSE_CLASS = "."
SPLIT_NAMES = ("train", "training", "val", "valid", "validation", "test", "testing")

_IMAGE_FOLDERS = {"images", "image", "imgs", "img", "img_dir", "jpegimages"}
_MASK_FOLDERS = ("masks", "mask", "labels", "label", "annotations", "ann_dir", "segmentations", "gt")
_AROUND_IMAGES = re.compile(r"(.*/|)images(/.*)", re.IGNORECASE | re.DOTALL)
_SPLIT = re.compile(rf"({'|'.join(SPLIT_NAMES)})(\d{{4}}|[-_]?(set|data|im(age|g)s?))?", re.IGNORECASE)


def has_suffix(name: str, suffixes: Collection[str]) -> bool:
    return name[name.rfind(".") :].lower() in suffixes


def stem(path: str) -> str:
    return path.rpartition(".")[0]


def shared_folder(paths: Sequence[str]) -> str:
    """The folder that all these files are under, with its slash, or "". URLs keep their `//`."""
    first, last = min(paths, default=""), max(paths, default="")
    differs = next((at for at, pair in enumerate(zip(first, last, strict=False)) if pair[0] != pair[1]), None)
    return first[: first.rfind("/", 0, differs) + 1]


def is_hidden(path: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.split("/"))


def is_split(name: str) -> bool:
    return _SPLIT.fullmatch(name) is not None


def in_any_case(name: str, names: Iterable[str]) -> str | None:
    """`name` as it is spelt among `names`."""
    return next((each for each in names if each.lower() == name.lower()), None)


def spellings(name: str) -> tuple[str, ...]:
    """The ways that people write a folder's name, for trying them where nothing has been listed."""
    return name, name.capitalize(), name.upper()


def labels_across(folder: str) -> list[str]:
    """For `DATA/images/train`, where YOLO's labels may be: `DATA/labels/train/`, in each spelling."""
    around = _AROUND_IMAGES.fullmatch(join(folder, ""))
    return [f"{around[1]}{name}{around[2]}" for name in spellings("labels")] if around else []


def mask_folders(names: Collection[str]) -> tuple[str, str] | None:
    """Among these folders, the one of images and the one of their masks, if they are named so."""
    images = [name for name in names if name.lower() in _IMAGE_FOLDERS]
    masks = [name for name in names if name.lower() in _MASK_FOLDERS]
    masks = [name for name in masks if "mask" in name.lower()] or masks
    return (images[0], masks[0]) if len(images) == len(masks) == 1 else None


def masks_across(folder: str, opening: Opening) -> tuple[str, str, str] | None:
    """For `DATA/images/train`, if it has masks: `DATA/`, `images/train/` and `masks/train/`."""
    above, split = os.path.split(absolute(folder))
    above, images = os.path.split(above)
    if is_split(split) and images.lower() in _IMAGE_FOLDERS:
        for masks in chain.from_iterable(map(spellings, _MASK_FOLDERS)):
            across = join(above, masks, split)
            if opening.is_folder(across) and ImageTree(opening.walk(across)).count:
                return join(above, ""), f"{images}/{split}/", f"{masks}/{split}/"
    return None


def holds_an_image(folder: str, opening: Opening) -> bool:
    with os.scandir(opening.admit(folder)) as entries:
        if any(entry.name[0] != "." and has_suffix(entry.name, IMAGE_SUFFIXES) for entry in entries):
            return True
    return ImageTree(opening.walk(folder)).count > 0


def as_text(name: str) -> str:
    """A file's name as a manifest can hold it, even if it is not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


@dataclass
class LeftOut:
    """The files that are no part of any sample: how many, and the first few."""

    count: int = 0
    first: list[str] = field(default_factory=list)

    def add(self, name: str) -> None:
        self.count += 1
        if len(self.first) < 3:
            self.first.append(name)

    def notes(self) -> list[str]:
        some = ", ".join(self.first + ["..."] * (self.count > len(self.first)))
        return [f"Files left out as hidden or not samples: {self.count:,} ({some})."] if self.count else []


class ImageTree:
    """Paths are relative to the folder. Images outside any class folder come last, so they shift no label."""

    def __init__(self, listings: Iterable[Listed]) -> None:
        # The images of each folder, by the folder at the top that it is in, in torchvision's order.
        self.classes: dict[str, list[Listed]] = {}
        self.others: list[str] = []
        self.hidden: list[str] = []
        for listed in listings:
            if (images := self._sort_out(listed)).joined:
                self.classes.setdefault(as_text(listed.path.partition("/")[0]) or LOOSE_CLASS, []).append(
                    images
                )
        if LOOSE_CLASS in self.classes:
            self.classes[LOOSE_CLASS] = self.classes.pop(LOOSE_CLASS)
        self.count = sum(listed.file_count for listed in self.folders())

    @classmethod
    def of(cls, folder: str, opening: Opening) -> "ImageTree":
        """It is worked out once, for recognition and for the source alike."""
        if folder not in opening.found:
            opening.found[folder] = cls(opening.walk(folder))
        return opening.found[folder]

    def folders(self) -> Iterator[Listed]:
        return (listed for own in self.classes.values() for listed in own)

    def paths(self, top: str | None = None) -> Iterator[str]:
        """Of all the images, or of those under one folder at the top."""
        folders = self.folders() if top is None else self.classes[top]
        return (listed.path + name for listed in folders for name in listed.files)

    def joined_paths(self) -> Iterator[str]:
        """As `paths`, for each folder at once, with a NUL after each path."""
        for path, joined, *_ in self.folders():
            yield path + joined[:-1].replace("\0", "\0" + path) + "\0" if path else joined

    def left_out(self, used: Container[str] = (), images: bool = False) -> LeftOut:
        """The files that are not `used`. Images count only if `images`."""
        left_out = LeftOut()
        for path in sorted([*self.hidden, *self.others, *(self.paths() if images else ())]):
            if path not in used:
                left_out.add(path)
        return left_out

    def first(self, count: int) -> list[str]:
        heads = (
            listed.path + name for listed in self.folders() for name in listed.joined.split("\0", count)[:-1]
        )
        return list(islice(heads, count))

    def parts(self) -> set[str]:
        """The names of all the folders on the way to an image."""
        return {part for listed in self.folders() for part in listed.path.split("/")}

    def partners(self, suffix: str) -> list[str]:
        """The files of that suffix that have the name of an image, in whatever folder."""
        found = [path for path in self.others if path.lower().endswith(suffix)]
        wanted = {stem(os.path.basename(path)) for path in found}
        folders = self.folders() if wanted else ()
        named = {own for listed in folders for name in listed.files if (own := stem(name)) in wanted}
        return [path for path in found if stem(os.path.basename(path)) in named]

    def has_captions(self) -> bool:
        """Whether half the images have a text file beside them; or, with no class folders, any has."""
        texts = {stem(path) for path in self.others if path.lower().endswith(".txt")}
        needed = 1 if list(self.classes) == [LOOSE_CLASS] else self.count / 2
        return len(texts) >= needed and sum(stem(path) in texts for path in self.paths()) >= needed

    def mask_folders(self) -> tuple[str, str] | None:
        return mask_folders(self.classes)

    def _sort_out(self, listed: Listed) -> Listed:
        """Its images alone. The rest are put aside."""
        joined = listed.joined
        if is_hidden(listed.path):
            self.hidden += [listed.path + name for name in listed.files]
            return Listed.of(listed.path, (), listed.folders)
        suffix = joined[joined.rfind(".") :]
        alike = suffix[:-1].lower() in IMAGE_SUFFIXES and joined.count(suffix) == listed.file_count
        if alike and joined[0] != "." and "\0." not in joined:
            return listed
        images = []
        for name in listed.files:
            if name[0] != "." and has_suffix(name, IMAGE_SUFFIXES):
                images.append(name)
            else:
                (self.hidden if name[0] == "." else self.others).append(listed.path + name)
        return Listed.of(listed.path, images, listed.folders)
