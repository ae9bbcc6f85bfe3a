"""Opening and indexing tar files, and for `pack` other archives."""

from contextlib import closing, suppress

from recordio.arguments import one_of
from recordio.errors import RecordIOError
from recordio.sources.options import Opening
from recordio.sources.sharded.indexing import Index, for_each, indexes_of, write_sidecar
from recordio.sources.sharded.source import opened, unpacked
from recordio.sources.sharded.splits import check_against_training
from recordio.sources.sharded.streams import Scratch
from recordio.sources.tar.archives import HasHoles, is_compressed
from recordio.sources.tar.catalog import Catalog
from recordio.sources.tar.folders import open_image_folders
from recordio.sources.tar.index import SCANNER, unpack
from recordio.sources.tar.members import MemberSource
from recordio.sources.tar.webdataset import open_webdataset
from recordio.storage.files import File


def open_tar(paths: list[str], opening: Opening) -> MemberSource:
    one_of("kind", opening.kind, (None, "images", "fields"))
    with opened(paths, opening) as files:
        indexes = _indexes(files, opening)
        catalog, contents = Catalog(indexes), [index.digest for index in indexes]
        del indexes
        source = open_image_folders(files, contents, catalog, opening)
        if source is None:
            source = open_webdataset(files, contents, catalog, opening)
        check_against_training(paths[0], source.classes, opening, open_tar)
    opening.notes += catalog.left_out.notes()
    return source


def write_index(path: str, opening: Opening) -> tuple[str, int]:
    """Write the index beside the file. Returns its path, and how many samples the file has."""
    with opened([path], opening) as (file,), closing(file), suppress(HasHoles):
        if not is_compressed(file):
            sidecar, index = write_sidecar(file, SCANNER, opening)
            return sidecar, len(index.tables["groups"])
    raise RecordIOError(f"{path} is compressed, so it has no use for an index. Copy it with `recordio pack`.")


def _indexes(files: list[File], opening: Opening) -> list[Index]:
    """Files that cannot be read by range are replaced by unpacked copies."""
    if not any(for_each(is_compressed, files, [file.path for file in files])):
        with suppress(HasHoles):
            return indexes_of(files, SCANNER, opening)
    scratch, indexes = Scratch(opening.scratch), list[Index]()
    for number, file in enumerate(files):
        with suppress(HasHoles):
            indexes += [] if is_compressed(file) else indexes_of([file], SCANNER, opening)
        if len(indexes) == number:
            files[number] = unpacked(file, unpack, scratch, opening)
            indexes += indexes_of([files[number]], SCANNER, opening)
    return indexes
