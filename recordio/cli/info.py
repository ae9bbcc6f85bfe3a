"""`recordio info`."""

import json
from collections.abc import Iterator
from typing import Any
from unicodedata import east_asian_width

import click

from recordio.cli.output import count, printable, say, say_notes
from recordio.cli.sources import source_options

_CLASSES_SHOWN = 20
_BAR = 30
_ENOUGH_TO_COMPARE = 10


@click.command(short_help="Say what a dataset holds.")
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
@click.option("--exact", is_flag=True, help="Read every record, where a large dataset is otherwise sampled.")
@source_options
def info(path: str, as_json: bool, exact: bool, **options: Any) -> None:
    """Show the kind of samples in PATH, their number, classes, image sizes and fields.

    PATH is any source: a file, a folder, a quoted pattern or a URL. Figures taken from a sample say so.
    """
    from recordio.upkeep.info import info as describe

    facts = describe(path, exact=exact, **options)
    if as_json:
        click.echo(json.dumps(facts, indent=2))
        return
    for title, text, *figure in _lines(facts):
        read = facts["sampled"].get(*figure) if figure else None
        say(f"{title:<12}{text}" + (f"  (sampled: {read:,} of {facts['samples']:,})" if read else ""))
    say_notes(facts["notes"])


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    from recordio.fields.base import Field

    first, *others = facts["files"]
    yield (
        "Files",
        f"{first}{f' and {len(others):,} more' if others else ''}, {_size(facts['bytes'])}",
        "bytes",
    )
    if facts["format"] != "rec":
        yield "Format", facts["format"]
    yield "Kind", facts["layout"]
    if facts["format"] == "rec":
        yield "Records", f"{facts['records']:,}"
    yield "Samples", f"{facts['samples']:,}"
    if facts.get("identities") is not None:
        yield "Identities", f"{facts['identities']:,}"
    if facts["format"] == "rec":
        yield "Index", "yes" if facts["indexed"] else "no; `recordio index` writes it"
        yield "Checksums", "yes" if facts["checksums"] else "no; `recordio index` writes them"
    if images := facts.get("images"):
        yield (
            "Formats",
            ", ".join(f"{name} {number:,}" for name, number in images["formats"].items()),
            "images",
        )
        yield "Width", _span(images["width"]), "images"
        yield "Height", _span(images["height"]), "images"
    spans = {
        "record_bytes": "Bytes each",
        "label_width": "Labels each",
        "boxes": "Boxes each",
        "label_range": "Labels",
    }
    yield from ((title, _span(facts[name]), name) for name, title in spans.items() if name in facts)
    counts = {"extras": "With extras", "unreadable": "UNREADABLE"}
    yield from ((title, f"{facts[name]:,}", name) for name, title in counts.items() if name in facts)
    for number, (name, field) in enumerate((facts["schema"] or {}).items()):
        yield "" if number else "Fields", f"{name}: {Field.from_description(field)}"
    if classes := facts.get("class_counts"):
        if "class_counts" in facts["sampled"] and max(classes.values()) < _ENOUGH_TO_COMPARE:
            seen = len(classes)
            yield (
                "Classes",
                f"at least {seen:,}; --exact counts them, and shows their balance",
                "class_counts",
            )
        else:
            yield from _balance(classes)


def _balance(classes: dict[str, int]) -> Iterator[tuple[str, ...]]:
    least, most = min(classes.values()), max(classes.values())
    each = f"{least:,} to {most:,}" if least < most else f"{most:,}"
    yield "Classes", f"{len(classes):,}, with {each} each", "class_counts"
    shown = [(printable(name)[:40], number) for name, number in classes.items()]
    if len(shown) > _CLASSES_SHOWN:
        shown.sort(key=lambda pair: -pair[1])
        shown = shown[: _CLASSES_SHOWN // 2] + shown[-_CLASSES_SHOWN // 2 :]
    width = max(_columns(name) for name, _ in shown)
    for at, (name, number) in enumerate(shown):
        if at == _CLASSES_SHOWN // 2 and len(shown) < len(classes):
            yield "", f"... {count(len(classes) - len(shown), 'other class')}, listed by --json"
        padded = name + " " * (width - _columns(name))
        yield "", f"{padded}  {number:>{len(f'{most:,}')},}  {'#' * -(-_BAR * number // most)}"


def _columns(text: str) -> int:
    """A terminal gives two to a Chinese, Japanese or Korean letter."""
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in text)


def _span(span: dict[str, float]) -> str:
    low, median, high = (f"{span[name]:,.9g}" for name in ("min", "median", "max"))
    return low if low == high else f"{low} to {high}, median {median}"


def _size(size: int) -> str:
    power = min(4, (len(str(size)) - 1) // 3)
    return f"{size / 1000**power:.3g} {'kMGT'[power - 1]}B" if power else count(size, "byte")
