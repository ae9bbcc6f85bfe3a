"""WebDataset's tar files, where neighbours that share a name up to its first dot are one sample."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from tarfile import TarInfo
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from recordio.errors import RecordIOError
from recordio.fields.images import EncodedImage
from recordio.fields.masks import Mask
from recordio.images import codec, headers
from recordio.limits import MAX_RECORD_BYTES
from recordio.packing.archives import tar_members
from recordio.sources.npy import StoredArray
from recordio.sources.trees import IMAGE_SUFFIXES, LeftOut, has_suffix

MAX_JSON_BYTES = 2**23  # Parsed, it can take 25 times as much.
MAX_FILES_IN_SAMPLE = 2**14

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_INTEGERS = {".cls", ".cls2", ".class", ".count", ".index", ".inx", ".id"}
_TEXTS = {".txt", ".text", ".transcript", ".json", ".jsn"}
_MASK = re.compile(r"(^|[._])(mask|seg|segmentation)[._]")
_METADATA = re.compile(r"__[^/]*__(/|$)")
_SAMPLE_BYTES_IN_MEMORY = 1 << 26

_Member = tuple[TarInfo, Iterator[bytes]]


class Group(NamedTuple):
    tar: str
    name: str
    files: dict[str, bytes]  # By extension, in lower case.

    def __str__(self) -> str:
        return f"{self.tar}, sample {self.name}"

    def images(self) -> list[str]:
        return [extension for extension in self.files if has_suffix("." + extension, IMAGE_SUFFIXES)]

    def is_labelled_image(self) -> bool:
        return len(self.images()) == 1 and "cls" in self.files and not any(map(_is_array, self.files))

    def labelled_image(self) -> tuple[bytes, int, dict[str, Any]]:
        """The image, its class, and its other files as an extra."""
        if not self.is_labelled_image():
            raise ValueError(f"it has {', '.join(self.files)}, where the first has one image and a cls")
        (image,) = self.images()
        extra = {
            extension: _json(data) if extension == "json" else _value(extension, data)
            for extension, data in self.files.items()
            if extension not in (image, "cls")
        }
        return self.files[image], int(self.files["cls"]), extra

    def fields(self) -> dict[str, Any]:
        """Each file under its extension. Images lose their format's, so that a set may mix formats."""
        images = self.images()
        masks = [headers.read(self.files[extension]) for extension in images if _MASK.search(extension)]
        if (
            sum(mask.width * mask.height * mask.bands * mask.dtype.itemsize for mask in masks)
            > MAX_RECORD_BYTES
        ):
            raise ValueError(f"its masks, decoded, are over the limit of {MAX_RECORD_BYTES:,} bytes")
        fields: dict[str, Any] = {}
        for extension, data in sorted(self.files.items()):
            name = "label" if extension == "cls" else extension
            if extension in images:
                codec.check(data)
                name = extension.rpartition(".")[0] or ("image" if _lone(extension, images) else extension)
                value = Mask(data) if _MASK.search(extension) else EncodedImage(data)
            else:
                value = _value(extension, data)
            fields[extension if name in fields else name] = value
        return fields


def groups(paths: Sequence[str], left_out: LeftOut, scratch: str | None) -> Iterator[Group]:
    """The samples of each tar file in turn. `scratch` is the folder for temporary files."""
    for path in paths:
        members = _sample_members(path, left_out)
        for name, run in groupby(members, lambda member: _split_name(member[0].name)[0]):
            yield Group(path, name, _read_sample(path, name, run, scratch))


def _split_name(name: str) -> tuple[str, str]:
    """The sample's name and the extension. A hidden file has no extension."""
    folder, slash, file = name.rpartition("/")
    stem, _, extension = file.partition(".")
    return folder + slash + stem, extension.lower() if stem else ""


def _sample_members(path: str, left_out: LeftOut) -> Iterator[_Member]:
    for member, pieces in tar_members(path):
        if member.isfile() and _split_name(member.name)[1] and not _METADATA.match(member.name):
            yield member, pieces
        elif not member.isdir():
            left_out.add(member.name)


def _read_sample(path: str, name: str, members: Iterator[_Member], scratch: str | None) -> dict[str, bytes]:
    """A large sample waits on the disk until it is known to fit, so that refusing it takes no memory."""
    files: dict[str, bytes] = {}
    spilled: dict[str, int] = {}
    size, spill = 0, None
    with ExitStack() as stack:
        for member, pieces in members:
            extension = _split_name(member.name)[1]
            size += member.size + len(extension)
            if extension in files:
                raise RecordIOError(f"{path}: {member.name} is there twice.")
            if size > MAX_RECORD_BYTES or len(files) == MAX_FILES_IN_SAMPLE:
                raise RecordIOError(
                    f"{path}: with {member.name}, sample {name} is too large for one record, "
                    f"whose limits are {MAX_RECORD_BYTES:,} bytes and {MAX_FILES_IN_SAMPLE:,} files."
                )
            if size <= _SAMPLE_BYTES_IN_MEMORY:
                files[extension] = b"".join(pieces)
            else:
                spill = spill or stack.enter_context(TemporaryFile(dir=scratch))
                spill.writelines(pieces)
                files[extension], spilled[extension] = b"", member.size
        if spill:
            spill.seek(0)
            files |= {extension: spill.read(length) for extension, length in spilled.items()}
    return files


def _json(data: bytes) -> Any:
    if len(data) > MAX_JSON_BYTES:
        raise ValueError(f"its json is over the limit of {MAX_JSON_BYTES:,} bytes")
    return json.loads(data)


def _lone(extension: str, images: list[str]) -> bool:
    return all(other == extension or "." in other for other in images)


def _is_array(extension: str) -> bool:
    return has_suffix("." + extension, {".npy"})


def _value(extension: str, data: bytes) -> Any:
    if has_suffix("." + extension, _INTEGERS):
        return int(data)
    if has_suffix("." + extension, _TEXTS):
        return data.decode("utf-8-sig")
    return (
        StoredArray(io.BytesIO(data), len(data), f"its {extension}").whole() if _is_array(extension) else data
    )
