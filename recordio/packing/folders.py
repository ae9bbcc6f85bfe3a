"""Finding the images under a folder."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

# The last few cannot be decoded. They are here so that packing names them and does not pass over them.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".jxl"}
)
LOOSE_CLASS = "."


def walk(root: str, recursive: bool = True) -> Iterator[tuple[str, list[str]]]:
    """Each folder, relative to `root` and ending in a slash, with the sorted names of its files.

    Depth first, in im2rec's order. Links are followed unless they lead back up. A folder that cannot
    be read raises, and a broken link counts as a file, so that neither is lost in silence.
    """

    def visit(folder: str, above: frozenset[str]) -> Iterator[tuple[str, list[str]]]:
        path = os.path.join(root, folder)
        real = os.path.realpath(path)
        if real in above:
            return
        files: list[str] = []
        folders: list[str] = []
        with os.scandir(path) as entries:
            for entry in entries:
                (folders if entry.is_dir() else files).append(entry.name)
        yield folder, sorted(files)
        for name in sorted(folders) if recursive else []:
            yield from visit(f"{folder}{name}/", above | {real})

    return visit("", frozenset())


def has_suffix(name: str, suffixes: Collection[str]) -> bool:
    return name[name.rfind(".") :].lower() in suffixes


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


@dataclass
class ClassFolders:
    """The images of a folder, by the top-level folder that they are in."""

    images: dict[str, list[str]] = field(default_factory=dict)
    left_out: LeftOut = field(default_factory=LeftOut)  # Files that are hidden, or not named as images.


def class_folders(root: str) -> ClassFolders:
    """Classes in torchvision's order. Images outside any class folder come last, so they shift no label."""
    found = ClassFolders()
    for folder, names in walk(root):
        parts = folder.split("/")
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in parts)
        label = as_text(parts[0]) or LOOSE_CLASS
        for name in names:
            if hidden or name.startswith(".") or not has_suffix(name, IMAGE_SUFFIXES):
                found.left_out.add(folder + name)
            else:
                found.images.setdefault(label, []).append(folder + name)
    if LOOSE_CLASS in found.images:
        found.images[LOOSE_CLASS] = found.images.pop(LOOSE_CLASS)
    return found
