"""`recordio verify`, `index` and `repair`."""

import sys
from typing import Any

import click

from recordio.cli.output import count, progress_bar, say, say_notes
from recordio.cli.sources import source_options

_DUPLICATES_SHOWN = 20


@click.command(short_help="Check a dataset for damage and duplicates.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--decode", is_flag=True, help="Also decode every image, as a loader would.")
@click.option("--all-duplicates", is_flag=True, help=f"List them all, not only {_DUPLICATES_SHOWN} sets.")
@click.option("--threads", type=click.IntRange(1), metavar="N", help="[default: all cores]")
@source_options
def verify(paths: tuple[str, ...], all_duplicates: bool, **options: Any) -> None:
    """Check the framing, index and checksums of each PATH, and change nothing.

    In a source that is not a .rec, every sample must be there, and each image whole.

    Each fault is listed with its key and offset, and the exit status is then 1. Exact duplicates, within
    a file or between files such as train.rec and val.rec, are listed too, but are not faults.
    """
    from recordio.upkeep.verify import verify as check

    with progress_bar(" records") as progress:
        report = check(paths, progress=progress, **options)
    for fault in report.faults:
        say(str(fault))
    for group in report.duplicates[: None if all_duplicates else _DUPLICATES_SHOWN]:
        shown = group[: None if all_duplicates else 10]
        places = [
            path
            if key is None
            else f"{path} key {key!r}"
            if at == 0 or path != group[0][0]
            else f"key {key!r}"
            for at, (path, key) in enumerate(shown)
        ]
        say(f"Duplicates: {', '.join(places)}{', ...' * (len(shown) < len(group))}")
    say_notes(report.notes)
    copies = sum(len(group) - 1 for group in report.duplicates)
    found = count(len(report.faults), "fault") if report.faults else "all is well"
    found += f", with {count(copies, 'duplicate')}" if copies else ""
    say(f"Checked {count(report.records, 'record' if report.of_records else 'sample')}: {found}.")
    if report.faults:
        if report.of_records:
            say("`recordio repair` copies the intact records. For a faulty index, use `recordio index`.")
        elif report.records:
            say("`recordio pack --skip-bad` copies the intact samples.")
        sys.exit(1)


@click.command(short_help="Write the index and checksums of a file.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--force", is_flag=True, help="Replace checksums that fail, taking the records as they now are."
)
@click.option("--all", "everything", is_flag=True, help="Add the records that the present .idx passes over.")
def index(paths: tuple[str, ...], force: bool, everything: bool) -> None:
    """Write NAME.idx and NAME.manifest for each NAME.rec, which is only read.

    Existing keys are kept, and records added since get new ones. An .idx that does not fit is
    replaced, and a copy of it kept.

    A tar, TFRecord or Parquet file gets FILE.recordio.idx, which spares other machines the scan.
    """
    from recordio.sources.formats import FORMATS, function_of
    from recordio.sources.opening import recognise
    from recordio.sources.options import Opening
    from recordio.upkeep.index import index as write_index

    format, files = recognise(paths, opening := Opening(), gaps=[])
    if format != "rec" and (force or everything or not FORMATS[format].is_indexed):
        what = "--force and --all are for .rec files" if force or everything else "it needs no index"
        raise click.UsageError(f"{files[0]} is {FORMATS[format].what}: {what}.")
    for path in files:
        if format != "rec":
            sidecar, samples = function_of(format, "write_index")(path, opening)
            say(f"Indexed {count(samples, 'sample')} of {path} in {sidecar}.")
            continue
        with progress_bar("B") as progress:
            result = write_index(path, force=force, everything=everything, progress=progress)
        say_notes(result.notes)
        say(f"Indexed {count(result.records, 'record')} of {path}.")


@click.command(short_help="Copy the intact records of a damaged file.")
@click.argument("path")
@click.argument("output", metavar="OUT.rec")
@click.option("--decode", is_flag=True, help="Also leave out images that do not decode.")
@click.option("--overwrite", is_flag=True, help="Replace OUT.rec.")
def repair(path: str, output: str, decode: bool, overwrite: bool) -> None:
    """Copy every intact record of PATH to OUT.rec, and list what was lost.

    PATH is left as it is. The exit status is 0 once OUT.rec is written, whatever was lost.
    """
    from recordio.upkeep.repair import repair as copy_intact

    with progress_bar("B") as progress:
        result = copy_intact(path, output, decode=decode, overwrite=overwrite, progress=progress)
    for fault in result.lost:
        say(f"Lost: {fault}")
    say_notes(result.notes)
    records = sum(fault.key is not None for fault in result.lost)
    losses = [count(records, "record")] * bool(records)
    losses += [count(len(result.lost) - records, "unindexed run") + " of bytes"] * (
        records < len(result.lost)
    )
    say(
        f"Copied {count(result.records, 'record')} to {output}, and lost {' and '.join(losses) or 'nothing'}."
    )
