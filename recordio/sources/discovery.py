"""Finding what looks like a dataset under a folder, by names alone. Only opening one tells for sure."""

import os
import re
from collections.abc import Iterator

from recordio.sources.recognition import CONTAINER_NAMES, METADATA_NAMES, TABLE_NAME
from recordio.sources.trees import IMAGE_SUFFIXES, has_suffix, is_split, mask_folders, stem
from recordio.storage.paths import join

_ANNOTATIONS = re.compile(
    r"((instances|person_keypoints)[^/]*|[^/]*coco[^/]*)\.json|data(set)?\.ya?ml", re.IGNORECASE
)
_COMPRESSED = (".gz", ".tgz", ".bz2", ".xz", ".zst", ".zip")


def discover(top: str) -> Iterator[str]:
    """Paths of files and folders. Hidden ones, and links to folders, are passed over."""
    is_found = set[str]()  # Folders that are a source, or part of one.
    for folder, inner, names in os.walk(top):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        files = sorted(name for name in names if not name.startswith("."))
        packed = {stem(name) for name in files if name.lower().endswith(".rec")}
        if os.path.dirname(folder) in is_found:
            is_found.add(folder)
        elif not packed and (sources := _as_sources(folder, inner, files, folder == top)):
            is_found.add(folder)
            yield from sources
        for name in files:
            if name.lower().endswith(".rec") or (stem(name) not in packed and _is_source(name)):
                yield join(folder, name)


def _is_source(name: str) -> bool:
    if name in METADATA_NAMES or name.lower().endswith(_COMPRESSED):
        return False
    shard = any(pattern.search(name) for pattern in CONTAINER_NAMES.values())
    return shard or bool(TABLE_NAME.search(name) or _ANNOTATIONS.fullmatch(name))


def _as_sources(folder: str, inner: list[str], files: list[str], is_top: bool) -> list[str]:
    if pair := mask_folders(inner):
        images = join(folder, pair[0])
        splits = [] if os.path.islink(images) else sorted(filter(is_split, os.listdir(images)))
        return [join(images, name) for name in splits] or [folder]
    if not set(METADATA_NAMES).isdisjoint(files) or any(has_suffix(name, IMAGE_SUFFIXES) for name in files):
        # A stray picture must not hide the datasets in the folders beside it.
        return [folder] if not inner or not set(METADATA_NAMES).isdisjoint(files) else []
    if is_top or len(inner) < 2 or any(map(is_split, inner)):
        return []
    return [folder] if all(_has_images(join(folder, name)) for name in inner[:2]) else []


def _has_images(folder: str) -> bool:
    if os.path.islink(folder) or not os.access(folder, os.R_OK):
        return False
    with os.scandir(folder) as entries:
        return any(has_suffix(entry.name, IMAGE_SUFFIXES) for entry in entries)
