"""`recordio bench`."""

import json
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

import click

from recordio.cli.output import count, say
from recordio.cli.sources import source_options
from recordio.cli.view import field_option

_PARTS = {
    "reading": "reading",
    "first reads": "reading what is not yet cached",
    "decoding": "decoding and resizing",
    "augmentation": "the recipe's other steps",
    "annotations": "annotations",
}
_MARGIN, _WIDTH = 10, 100


@click.command(short_help="Time the loader beside Pillow, and say what limits it.")
@click.argument("path")
@click.option("--transform", metavar="STEPS", help="The recipe.  [default: a random crop of 224 and a flip]")
@click.option(
    "--batch-size", type=click.IntRange(1, 65536), metavar="N", help="[default: 32, or less for huge images]"
)
@click.option("--threads", type=click.IntRange(1, 1024), metavar="N", help="For both.  [default: all cores]")
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600, min_open=True),
    default=10,
    metavar="S",
    help="About how long to measure for.  [default: 10]",
)
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
@field_option
@source_options
def bench(path: str, as_json: bool, **options: Any) -> None:
    """Time the loader and plain Pillow on the same samples of PATH, and say what would make it faster.

    PATH is any source: a file, a folder, a quoted pattern or a URL. It is only read.

    \b
    Examples:
      recordio bench train.rec
      recordio bench photos/ --transform "Resize(256), CenterCrop(224)"
    """
    from recordio.upkeep.bench import bench as measure

    if sys.stderr.isatty():
        say(f"Measuring for about {options['seconds']:g} seconds...", err=True)
    facts = measure(path, **options)
    if as_json:
        click.echo(json.dumps(facts, indent=2))
        return
    _say_titled(_setting(facts))
    say("\n" + "\n".join(speed_table(facts)) + "\n")
    _say_titled(_findings(facts))


def speed_table(facts: dict[str, Any]) -> Iterator[str]:
    columns = {1: "one_thread_rate", facts["threads"]: "rate"}
    ours, theirs = facts["recordio"], facts["pillow"]

    def row(title: str, cells: Iterator[str]) -> str:
        return f"{title:<18}" + "".join(f"{cell:>12}" for cell in cells)

    yield row("Samples a second", (count(threads, "thread") for threads in columns))
    yield row("  recordio", (f"{ours[key]:,.0f}" for key in columns.values()))
    if "rate" in theirs:
        yield row("  plain Pillow", (f"{theirs[key]:,.0f}" for key in columns.values()))
        yield row("  ratio", (f"{ours[key] / theirs[key]:.1f}x" for key in columns.values()))


def comparison(facts: dict[str, Any]) -> str:
    """Whether the two did the same work."""
    pillow, timed = facts["pillow"], facts["timed_samples"]
    if "not_timed" in pillow:
        return f"Pillow was not timed: {pillow['not_timed']}."
    if differing := timed - pillow["same_pixels"]:
        text = f"The pixels DIFFER in {differing:,} of {count(timed, 'image')}, so the work was not the same."
    else:
        text = f"Both gave exactly the same pixels, in {count(timed, 'image')}."
    return text + f" Only the loader also did: {', '.join(pillow['spared'])}." * bool(pillow["spared"])


def _setting(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    size = f"{facts['mean_bytes']:,} bytes each"
    yield "Data", f"{facts['source']}: {count(facts['samples'], 'sample')} of about {size}"
    if images := facts["images"]:
        formats = ", ".join(count(number, f"{name} image") for name, number in images["formats"].items())
        yield "Timed on", "{}; median size {} x {}".format(formats, *images["median_size"])
    yield "Recipe", f"{facts['transform'] or 'none'}, in batches of {facts['batch_size']:,}"
    kernels = f", kernels compiled for {facts['kernels']}" if facts["kernels"] else ""
    yield "Machine", count(facts["cores"], "core") + kernels


def _findings(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Check", comparison(facts)
    if damaged := facts["damaged"]:
        left_out = f"Left out {count(damaged, 'sample')}; `recordio verify --decode` lists all damage."
        yield "Damage", f"{left_out} The first: {facts['first_damage']}"
    reading = facts["reading"]
    rates = f"{reading['first_rate']:,.0f} a second at first, and {reading['repeat_rate']:,.0f} when repeated"
    caveat = "The table is of repeated reads."
    if facts["limit"] != "first reads" and facts["stored"] != "remote":
        caveat += " The first may have been cached too, so a dataset larger than memory may be slower."
    yield "Reading", f"With no decoding, {rates}. {caveat}"
    parts = _PARTS if facts["images"] else _PARTS | {"decoding": "parsing and batching"}
    shares = sorted(facts["time_shares"].items(), key=lambda part: -part[1])
    yield "Time", ", ".join(f"{parts[name]} {share:.0%}" for name, share in shares)
    yield "Limit", parts[facts["limit"]]
    for number, advice in enumerate(facts["advice"]):
        yield "" if number else "Advice", f"- {advice}"


def _say_titled(lines: Iterator[tuple[str, str]]) -> None:
    for title, text in lines:
        hanging = " " * (_MARGIN + 2 * text.startswith("- "))
        wrapper = textwrap.TextWrapper(
            _WIDTH, title.ljust(_MARGIN), hanging, break_long_words=False, break_on_hyphens=False
        )
        say(wrapper.fill(text))
