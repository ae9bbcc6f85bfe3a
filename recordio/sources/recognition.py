"""Telling a source's format from what its files and folders hold."""

import os
import re
from collections.abc import Iterable
from contextlib import closing

from recordio.errors import RecordIOError
from recordio.records.framing import MAGIC
from recordio.sources.options import AmbiguousSource, Opening
from recordio.sources.trees import (
    IMAGE_SUFFIXES,
    SPLIT_NAMES,
    ImageTree,
    has_suffix,
    is_split,
    labels_across,
    masks_across,
    stem,
)
from recordio.storage.folders import Listed
from recordio.storage.paths import join, slashed
from recordio.tables import PADDING, decoded

_HEAD_BYTES = 1 << 16
_ARCHIVE_STARTS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")
CONTAINER_NAMES = {
    "tar": re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|zip)$", re.IGNORECASE),
    "parquet": re.compile(r"\.(parquet|pq)$", re.IGNORECASE),
    "tfrecord": re.compile(r"\.tfrec(ords?)?(-\d+-of-\d+)?(\.gz)?$|^[^.]*-\d{5}-of-\d{5}$", re.IGNORECASE),
}
TABLE_NAME = re.compile(r"\.(lst|csv|tsv|jsonl|ndjson)$", re.IGNORECASE)
_RECORDS_NAME = re.compile(r"(^|\0)[^.\0][^\0]*\.rec(\.unfinished)?\0", re.IGNORECASE)
_COCO_START = re.compile(r'\s*\{\s*"(info|licenses|images|annotations|categories|type)"\s*:')
_COCO_LIST = re.compile(r'"(images|annotations)"\s*:\s*\[\s*\{')
_LABEL_FILE = re.compile(r"labels/.*\.txt", re.IGNORECASE)
_YOLO_ROW = re.compile(r"\d+(\.0*)?([ \t,]+[-+]?[\d.]+([eE][-+]?\d+)?){4,}")
METADATA_NAMES = ("metadata.jsonl", "metadata.csv")
_NOT_A_CLASS = re.compile(r"\.|(jpeg)?im(age|g)s?", re.IGNORECASE).fullmatch
# Fewer images than this, in one folder beside shards, are more likely a README's pictures than the data.
_FEW_IMAGES = 16


def is_records_name(path: str) -> bool:
    return path.partition("?")[0].lower().endswith(".rec") or path.lower().endswith(".rec")


def holds_records(top: Listed) -> bool:
    return ".rec" in top.joined.lower() and _RECORDS_NAME.search(top.joined) is not None


def of_files(files: list[str], opening: Opening) -> str:
    """Each ending is judged by its first file. What is nothing else is left to the reader of records."""
    if opening.format == "folder" and files and _of_file(files[0], opening) == "tar":
        return "tar"  # Of class folders.
    if opening.format or not files:
        return opening.format or "rec"
    firsts = {
        re.sub(r"\d+", "", os.path.splitext(file.partition("?")[0])[1]): file for file in reversed(files)
    }
    found = {_of_file(file, opening): file for file in firsts.values()}
    if len(found) > 1:
        kinds = " and ".join(f"{file} is {format}" for format, file in found.items())
        raise AmbiguousSource(
            f"these files differ in format: {kinds}. Name those of one format, or overrule with format=."
        )
    return next(iter(found))


def of_folder(folder: str, opening: Opening) -> tuple[str, list[str]]:
    """The format of a folder that holds no `.rec`, and the paths to open it by."""
    top = opening.top(folder)
    if opening.format:
        return opening.format, _paths_for(opening.format, folder, top, opening)
    lowered = set(map(str.lower, top.folders))
    if "jpegimages" in lowered and ("Annotations" in top.folders or "segmentationclass" in lowered):
        return "voc", [folder]
    if tables := _metadata(folder, top):
        return "table", tables
    tree = ImageTree.of(folder, opening)
    shards = {format: found for format in CONTAINER_NAMES if (found := _shards(format, folder, tree))}
    if shards and len(tree.classes) < 2 and tree.count < _FEW_IMAGES:
        if len(shards) > 1 or tree.count:
            choices = [*shards, *["folder"] * bool(tree.count)]
            raise _ambiguous(folder, "holds files of more than one format", choices)
        [(format, files)] = shards.items()
        return format, _in_one_folder(folder, files)
    if not tree.count:
        if tables := [name for name in top.files if TABLE_NAME.search(name) or name.endswith(".json")]:
            raise RecordIOError(f"{folder} holds no images. To read {tables[0]}, name that file and a root=.")
        return "folder", [folder]
    if _is_yolo(folder, tree, opening):
        return "yolo", [folder]
    if _has_voc_annotations(folder, tree, opening):
        return "voc", [folder]
    _refuse_other_labels(folder, tree, opening)
    if tree.mask_folders() or masks_across(folder, opening):
        return "masks", [folder]
    return "captions" if tree.has_captions() else "folder", [folder]


def _of_file(path: str, opening: Opening) -> str:
    if is_records_name(path):
        return "rec"
    if path.lower().endswith((".idx", ".manifest")) and opening.optional(records := f"{stem(path)}.rec"):
        raise RecordIOError(f"{path} only describes {records}. Name that file.")
    file = opening.open(path)
    head, name = file.read(0, min(file.size, _HEAD_BYTES)), os.path.basename(path).partition("?")[0]
    file.close()
    if head[:4] == MAGIC.to_bytes(4, "little"):
        return "rec"
    if head[257:262] == b"ustar":
        return "tar"
    if head[:4] == b"PAR1":
        return "parquet"
    if _is_tfrecord(head):
        return "tfrecord"
    by_name = next((format for format, names in CONTAINER_NAMES.items() if names.search(name)), None)
    if head.startswith(_ARCHIVE_STARTS) and not name.lower().endswith((".npz", ".xlsx", ".ods")):
        return by_name or "tar"
    if has_suffix(name, IMAGE_SUFFIXES):
        return "folder"
    if by_name and "." in name:
        return by_name  # Damaged, which its own reader explains best.
    text = decoded(head, "replace")
    if name.lower().endswith((".yaml", ".yml")):
        return "yolo"
    if "ImageSets" in slashed(path).split("/")[-3:-1] and name.endswith(".txt"):
        return "voc"
    if TABLE_NAME.search(name) or _is_json_lines(text):
        return "table"
    if _COCO_START.match(text) or (has_suffix(name, [".json"]) and _COCO_LIST.search(text)):
        return "coco"
    is_text = "\0" not in text if text else has_suffix(name, [".json", ".txt"])
    return "table" if is_text or opening.packing else "rec"


def _is_tfrecord(head: bytes) -> bool:
    """It begins with a length and its masked CRC-32C. Importing the `crc32c` package would take longer."""
    crc = 0xFFFFFFFF
    for byte in head[:8]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return head[8:12] == ((crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF).to_bytes(4, "little")


def _is_json_lines(text: str) -> bool:
    return re.match(r"\s*\{[^\n]*\}[ \t\r]*\n\s*\{", text) is not None


def _paths_for(format: str, folder: str, top: Listed, opening: Opening) -> list[str]:
    if format == "table":
        tables = [join(folder, name) for name in top.files if TABLE_NAME.search(name)]
        if len(tables := _metadata(folder, top) or tables) != 1:
            raise AmbiguousSource(f"{folder} holds {len(tables)} tables. Name the file of one.")
        return tables
    if format not in CONTAINER_NAMES:
        return [folder]
    if not (files := _shards(format, folder, ImageTree.of(folder, opening))):
        raise RecordIOError(f"{folder} holds no file that is named as {format}. Give the files, or a glob.")
    return _in_one_folder(folder, files)


def _metadata(folder: str, top: Listed) -> list[str]:
    found = [name for name in METADATA_NAMES if f"\0{name}\0" in f"\0{top.joined}"]
    if len(found) > 1:
        raise AmbiguousSource(f"{folder} holds both {' and '.join(found)}. Name the one to read.")
    return [join(folder, name) for name in found]


def _shards(format: str, folder: str, tree: ImageTree) -> list[str]:
    named = CONTAINER_NAMES[format].search
    return [join(folder, path) for path in tree.others if named(os.path.basename(path))]


def splits_among(folder: str, files: list[str]) -> list[str]:
    """Such words as `train` and `val`, in the names of a folder's files."""
    words = (re.split(r"[^a-z]+", file[len(folder) :].lower()) for file in files)
    return sorted({word for each in words for word in each if word in SPLIT_NAMES})


def _in_one_folder(folder: str, files: list[str]) -> list[str]:
    """Shards of `train` and of `test` must not be read as one set."""
    if len(splits := splits_among(folder, files)) > 1:
        raise AmbiguousSource(
            f"{folder} holds the files of {' and '.join(splits)}. Choose one with a glob, or list the files."
        )
    return files


def _is_yolo(folder: str, tree: ImageTree, opening: Opening) -> bool:
    """Text files of numbers are named after the images: beside them, or under `labels` for `images`."""
    texts = tree.partners(".txt")
    above_texts = {part.lower() for path in texts for part in path.split("/")[:-1]}
    if "labels" in above_texts and "images" in map(str.lower, tree.parts()):
        return True
    if [name.lower() for name in tree.classes] == ["images"] and any(map(_LABEL_FILE.fullmatch, tree.others)):
        return True  # Though none is named after an image. That is an error, and no class called "images".
    if texts:
        # A head's last line may be cut short, so it counts only if it is the only one.
        heads = (head.strip(PADDING + "\r").splitlines() for head in _heads(folder, texts, opening))
        rows = [row for lines in heads for line in lines[:-1] or lines if (row := line.strip(PADDING))]
        return bool(rows) and all(map(_YOLO_ROW.fullmatch, rows))
    if len(tree.classes) > 1:
        return False
    labels = (f"{across}{stem(path)}.txt" for across in labels_across(folder) for path in tree.first(8))
    return any(map(opening.optional, labels))


def _has_voc_annotations(folder: str, tree: ImageTree, opening: Opening) -> bool:
    return any("<annotation" in head for head in _heads(folder, tree.partners(".xml"), opening))


def _refuse_other_labels(folder: str, tree: ImageTree, opening: Opening) -> None:
    """Images with their labels in a file would pass for one class, or for the classes `train` and `val`."""
    if len(tree.classes) > 1 and not all(is_split(name) or _NOT_A_CLASS(name) for name in tree.classes):
        return
    near = [path for path in tree.others if path.count("/") < 2]
    for path in [path for path in near if path.lower().endswith(".json")][:8]:
        if _of_file(whole := join(folder, path), opening) == "coco":
            raise _ambiguous(folder, f"has COCO's annotations. For those open {whole}", ["folder"])
    for path in near:
        if TABLE_NAME.search(path) and not (opening.packing and path.lower().endswith(".lst")):
            whole = join(folder, path)
            raise _ambiguous(
                folder, f"has a table that may hold its labels. For those open {whole}", ["folder"]
            )


def _heads(folder: str, paths: list[str], opening: Opening) -> Iterable[str]:
    """How a few of these text files begin."""
    for path in paths[:: max(1, len(paths) // 8)][:8]:
        if file := opening.optional(join(folder, path)):
            with closing(file):
                head = file.read(0, min(file.size, 1024))
            yield decoded(head, "ignore")


def _ambiguous(folder: str, cause: str, formats: list[str]) -> AmbiguousSource:
    options = " or ".join(f"format={format!r}" for format in formats)
    if formats == ["folder"]:
        return AmbiguousSource(f"{folder} {cause}. For the images alone, pass {options} (--format).")
    return AmbiguousSource(f"{folder} {cause}. Pass {options} (--format).")
