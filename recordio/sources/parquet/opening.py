"""Opening and indexing Parquet files, and telling from their columns what the samples are."""

from contextlib import closing

from recordio.arguments import one_of
from recordio.errors import RecordIOError
from recordio.fields.arrays import Array
from recordio.fields.base import Text
from recordio.fields.images import ImageField
from recordio.sources.options import Opening
from recordio.sources.sharded.indexing import for_each, write_sidecar
from recordio.sources.sharded.labels import chosen
from recordio.sources.sharded.source import ShardedSource, opened
from recordio.sources.sharded.splits import check_against_training

try:
    from recordio.sources.parquet import index
    from recordio.sources.parquet.columns import Column, columns_of
    from recordio.sources.parquet.files import ParquetShard
    from recordio.sources.parquet.source import LabelledImages, Table
except ModuleNotFoundError as error:
    raise RecordIOError("Parquet files need pyarrow: pip install 'recordio-loader[parquet]'") from error

_LABELS = ("label", "labels", "class", "target")


def open_parquet(paths: list[str], opening: Opening) -> ShardedSource:
    one_of("kind", opening.kind, (None, "images", "fields"))
    if not isinstance(opening.label, str | None):
        raise TypeError(f"for Parquet files, label= names one column, not {opening.label!r}")
    with opened(paths, opening) as files:
        shards = for_each(ParquetShard, files, paths)
        columns = columns_of(shards)
        images = [name for name, column in columns.items() if type(column.field) is ImageField]
        named = [name for name, column in columns.items() if column.classes]
        image = columns.get(
            chosen("image", opening.image, images[: len(images) == 1], columns, paths[0]) or ""
        )
        label = columns.get(chosen("label", opening.label, [*_LABELS, *named], columns, paths[0]) or "")
        asked = opening.kind == "images" or (opening.kind is None and bool(opening.image or opening.label))
        if image and image.name in images and label and _is_one_label(label):
            if asked or (opening.kind is None and len(columns) == 2):
                source = LabelledImages(shards, image, label, opening)
                if type(label.field) is Text:
                    check_against_training(paths[0], source.classes, opening, open_parquet)
                return source
        elif asked:
            raise RecordIOError(
                f"{paths[0]}: image= and label= must name an image and one label, among {list(columns)}."
            )
        return Table(shards, list(columns.values()), label, opening)


def write_index(path: str, opening: Opening) -> tuple[str, int]:
    """Write the index beside the file. Returns its path, and how many rows the file has."""
    with opened([path], opening) as (file,), closing(file):
        return write_sidecar(file, index.SCANNER, opening)[0], len(ParquetShard(file))


def _is_one_label(column: Column) -> bool:
    """A number, or a class's name."""
    field = column.field
    return field.shape == () if isinstance(field, Array) else type(field) is Text and not column.as_json
