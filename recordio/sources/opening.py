"""From what a user names to a source."""

from collections.abc import Callable
from typing import Any

from recordio.arguments import at_least, one_of
from recordio.records.shards import Shards
from recordio.sources.base import Source, Subset
from recordio.sources.rec import recognition
from recordio.sources.rec.formats import DecodedFormat
from recordio.sources.rec.source import RecordSamples, RecordSource
from recordio.storage.files import Options


def open_source(given: Any, **options: Any) -> Subset:
    """The samples of a path or URL, a list of them, a glob or a folder. The options are `Dataset`'s."""
    if isinstance(given, Source):
        return given if isinstance(given, Subset) else Subset(given)
    for name in ("format", "root", "image", "label", "classes", "annotations", "allow_outside"):
        if options.pop(name, None) not in (None, False):
            raise TypeError(f"{name}= is not an option of .rec files")
    return open_records(given, **options)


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
