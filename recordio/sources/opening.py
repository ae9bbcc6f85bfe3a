"""From what a user names to a source."""

import os
from collections.abc import Callable
from typing import Any

from recordio.arguments import at_least, one_of
from recordio.errors import CorruptRecordError
from recordio.records.cut import CutReader
from recordio.records.listing import Listing, given_paths, list_files
from recordio.records.shards import Shards
from recordio.sources import recognition as formats_of
from recordio.sources.base import Source, Subset
from recordio.sources.classes import disagreement, given_classes
from recordio.sources.formats import FORMATS, OTHER_NAMES, function_of
from recordio.sources.options import OF_RECORDS, AmbiguousSource, Opening
from recordio.sources.rec import recognition
from recordio.sources.rec.formats import DecodedFormat
from recordio.sources.rec.source import RecordSamples, RecordSource
from recordio.storage.files import Options, is_url
from recordio.storage.paths import join, slashed


def open_source(given: Any, **options: Any) -> Subset:
    """The samples of a path or URL, a list of them, a pattern or a folder. The options are `Dataset`'s."""
    return open_with(given, Opening(**options))


def open_with(given: Any, opening: Opening) -> Subset:
    """As `open_source`, for those who set a boundary, or want the notes."""
    if isinstance(given, Source):
        return _as_subset(given)
    if isinstance(given, Shards):
        return _as_subset(open_as("rec", given, opening))
    format, paths = recognise(given, opening)
    is_folder = isinstance(given, str | os.PathLike) and os.path.isdir(folder := os.fspath(given))
    if format == "rec" and is_folder and len(splits := formats_of.splits_among(folder, paths)) > 1:
        opening.warn(
            f"{folder} holds the files of {' and '.join(splits)}, which are read as one dataset. "
            f"Name one file, or if all are meant, {join(folder, '*.rec')!r}."
        )
    return _as_subset(open_as(format, paths, opening))


def _as_subset(source: Source) -> Subset:
    return source if isinstance(source, Subset) else Subset(source)


def open_as(format: str, paths: Any, opening: Opening) -> Source:
    """Open what `recognise` found."""
    check_options(format, opening)
    if opening.root is not None:
        opening.root = opening.admit(slashed(os.fsdecode(opening.root)))
    try:
        if format != "rec":
            return function_of(format, f"open_{format}")(list(map(slashed, paths)), opening)
        for path in paths if opening.boundary else ():
            opening.admit_records(path)
        if opening.salvage:
            readers = list(map(CutReader, paths))
            opening.notes += [
                f"{own.loss} Its first {len(own):,} records are shown." for own in readers if own.loss
            ]
            paths = Shards(readers)
        options = {name: getattr(opening, name) for name in (*OF_RECORDS, "storage_options")}
        if opening.classes is not None:
            options["classes"] = given_classes(opening.classes, opening)
        return open_records(paths if isinstance(paths, Shards) else Listing(paths, []), **options)
    finally:
        opening.finish()


def recognise(
    given: Any, opening: Opening, gaps: list[CorruptRecordError] | None = None
) -> tuple[str, list[str]]:
    """The format, and the files to open: or the one folder, for a format that is a folder.

    A missing shard is an error, unless there is a list of `gaps` to put it in.
    """
    if opening.format is not None:
        opening.format = OTHER_NAMES.get(name := str(opening.format).lower(), name)
        one_of("format", opening.format, FORMATS)
    paths = [] if isinstance(given, Listing) else given_paths(given)
    if len(paths) == 1 and is_folder_of_files(paths[0], opening):
        return formats_of.of_folder(slashed(paths[0]), opening)
    try:
        listing = list_files(paths or given, opening.storage_options)
    except FileNotFoundError as error:
        path = error.filename or ".rec"
        if opening.format == "rec" or formats_of.is_records_name(path) or not opening.is_folder(path):
            raise
        if len(paths) > 1:
            raise AmbiguousSource(
                f"{path} holds no .rec file, and other folders are opened one at a time. "
                "recordio.Mix joins sources."
            ) from None
        return formats_of.of_folder(slashed(path), opening)
    if gaps is None:
        listing.complete()
    else:
        gaps += listing.gaps
    return formats_of.of_files(listing.files, opening), listing.files


def is_folder_of_files(path: str, opening: Opening) -> bool:
    """Whether it is a folder on a disk, and is not to be read as the `.rec` files in it."""
    if opening.format == "rec" or is_url(path) or not os.path.isdir(path):
        return False
    return bool(opening.format) or opening.packing or not formats_of.holds_records(opening.top(path))


def check_options(format: str, opening: Opening) -> None:
    """An option that would do nothing is refused."""
    what, allowed = FORMATS[format].what, FORMATS[format].options
    if name := next((name for name in opening.given() if name not in allowed), None):
        raise InapplicableOption(f"{name}= (--{name.replace('_', '-')}) does not apply to {what}.")


class InapplicableOption(TypeError, ValueError):
    pass


def open_records(
    given: Any,
    *,
    decode: Callable[[bytes], Any] | None = None,
    kind: str | None = None,
    label_width: int | None = None,
    box_units: str = "fractions",
    manifest: bool = True,
    classes: list[str] | None = None,
    storage_options: Options = None,
) -> RecordSamples:
    """The samples of `.rec` files."""
    one_of("kind", kind, (None, *recognition.KINDS))
    one_of("box_units", box_units, ("fractions", "pixels"))
    if label_width is not None:
        label_width = at_least("label_width", label_width, 1)
    if decode is not None and not callable(decode):
        raise TypeError(f"decode is a function from a payload's bytes to a sample, not {decode!r}")
    if not isinstance(given, Shards):
        given = Shards.open(given, manifest=manifest, storage_options=storage_options)
    try:
        classes = _names_for(given, classes)
        if decode is not None:
            return RecordSamples(RecordSource(given, DecodedFormat(decode), classes))
        format, samples = recognition.recognise(given, kind, label_width, box_units == "pixels")
        return RecordSamples(RecordSource(given, format, classes), samples)
    except BaseException:
        given.close()
        raise


def _names_for(shards: Shards, given: list[str] | None) -> list[str] | None:
    """Labels are stored as numbers, so names that are given must begin with any that are stored."""
    stored, path = recognition.class_names(shards), shards.readers[0].path
    if given and stored and given[: len(stored)] != stored:
        clash = disagreement(given, "classes=", stored, path) or f"classes= lacks some classes of {path}."
        raise AmbiguousSource(f"{clash} Pack it again with --classes, so that both have one numbering.")
    return given or stored
