"""From what a user names to a source."""

import os
from collections.abc import Callable
from typing import Any

from recordio.arguments import at_least, one_of
from recordio.records.listing import Listing, given_paths, list_files
from recordio.records.shards import Shards
from recordio.sources import recognition as formats_of
from recordio.sources.base import Source, Subset
from recordio.sources.formats import FORMATS, OTHER_NAMES, function_of
from recordio.sources.options import OF_RECORDS, AmbiguousSource, Opening
from recordio.sources.rec import recognition
from recordio.sources.rec.formats import DecodedFormat
from recordio.sources.rec.source import RecordSamples, RecordSource
from recordio.storage.files import Options, is_url


def open_source(given: Any, **options: Any) -> Subset:
    """The samples of a path or URL, a list of them, a pattern or a folder. The options are `Dataset`'s."""
    return open_with(given, Opening(**options))


def open_with(given: Any, opening: Opening) -> Subset:
    """As `open_source`, for those who set a boundary, or want the notes."""
    if isinstance(given, Source):
        return given if isinstance(given, Subset) else Subset(given)
    try:
        format, paths = ("rec", given) if isinstance(given, Shards) else recognise(given, opening)
        check_options(format, opening)
        if format == "rec":
            files = paths if isinstance(paths, Shards) else Listing(paths, [])
            return open_records(
                files, **{name: getattr(opening, name) for name in (*OF_RECORDS, "storage_options")}
            )
        opener: Any = function_of(format, "open")
        source = opener(paths, opening)
        return source if isinstance(source, Subset) else Subset(source)
    finally:
        opening.finish()


def recognise(given: Any, opening: Opening) -> tuple[str, list[str]]:
    """The format, and the files to open: or the one folder, for a format that is a folder."""
    if opening.format is not None:
        opening.format = OTHER_NAMES.get(name := str(opening.format).lower(), name)
        one_of("format", opening.format, FORMATS)
    paths = given_paths(given)
    if (
        len(paths) == 1
        and opening.format != "rec"
        and not is_url(paths[0])
        and os.path.isdir(paths[0])
        and (opening.format or opening.packing or not formats_of.holds_records(opening.top(paths[0])))
    ):
        return formats_of.of_folder(paths[0], opening)
    try:
        files = list_files(paths, opening.storage_options).complete()
    except FileNotFoundError as error:
        if (
            opening.format == "rec"
            or formats_of.is_records_name(path := error.filename or ".rec")
            or not opening.is_folder(path)
        ):
            raise
        if len(paths) > 1:
            raise AmbiguousSource(
                f"{error.filename} holds no .rec file, and other folders are opened one at a time. "
                "recordio.Mix joins sources."
            ) from None
        return formats_of.of_folder(paths[0], opening)
    return opening.format or formats_of.of_files(files, opening), files


def check_options(format: str, opening: Opening) -> None:
    """An option that would do nothing is refused."""
    what, _, allowed = FORMATS[format]
    if name := next((name for name in opening.given() if name not in allowed), None):
        raise InapplicableOption(f"{name}= (--{name.replace('_', '-')}) does not apply to {what}.")
    if opening.root is not None:
        opening.root = opening.admit(os.fsdecode(opening.root))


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
        classes = recognition.class_names(given)
        if decode is not None:
            return RecordSamples(RecordSource(given, DecodedFormat(decode), classes))
        format, samples = recognition.recognise(given, kind, label_width, box_units == "pixels")
        return RecordSamples(RecordSource(given, format, classes), samples)
    except BaseException:
        given.close()
        raise
