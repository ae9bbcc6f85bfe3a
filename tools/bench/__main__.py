"""The benchmark's command line."""

import compileall
import hashlib
import time
from pathlib import Path

import click

from tools.bench.groups import GROUPS
from tools.bench.makers import photographs
from tools.bench.publish import publish
from tools.bench.results import Result, multiple, worst_first
from tools.bench.runner import ROOT, Runner
from tools.bench.tables import results_table

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command(epilog=f"The groups are {', '.join(GROUPS)}.")
@click.argument("photos", type=_FOLDER)
@click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)), metavar="[--only GROUP...]")
@click.option("--only", is_flag=True, help="Run only the groups that follow.")
@click.option("--peers", type=_FOLDER, help="Where `python -m tools.bench.peers DIR` installed the peers.")
@click.option(
    "--work",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=ROOT / "build" / "bench",
    help="Where inputs are kept between runs.  [default: build/bench]",
)
@click.option("--rows", metavar="TEXT", default="", help="Run only the rows with this in their name.")
@click.option("--quick", is_flag=True, help="Tiny inputs and one pass: shows that rows run, not how fast.")
@click.option("--prepare", is_flag=True, help="Make the inputs, and time nothing.")
@click.option("--write-docs", is_flag=True, help="Put the figures in docs/benchmarks.md and the README.")
def main(photos, groups, only, peers, work, rows, quick, prepare, write_docs) -> None:
    """Time recordio beside its peers, on inputs made from the JPEG files under PHOTOS.

    Exits 1 if a contender failed. A missed target is a result, not a failure.
    """
    if only != bool(groups):
        raise click.UsageError(f"--only goes with one or more of {', '.join(GROUPS)}")
    if write_docs and (quick or rows or prepare):
        raise click.UsageError("--write-docs needs whole groups, timed at full size")
    if not (paths := photographs(photos)):
        raise click.UsageError(f"{photos} holds no .jpg or .jpeg file")
    chosen = {name: [row for row in GROUPS[name].rows if rows in row.name] for name in groups or GROUPS}
    if not any(chosen.values()):
        raise click.UsageError(f"no row has {rows!r} in its name")

    # As installing does for the peers. Where Python may not write bytecode, each start would compile ours.
    compileall.compile_dir(ROOT / "recordio", quiet=1)
    # Other photographs get other inputs.
    digest = hashlib.sha256(repr([(path.name, path.stat().st_size) for path in paths]).encode()).hexdigest()
    with Runner(photos, peers, work / (digest[:8] + "-quick" * quick), quick) as runner:
        for group in chosen.values():
            for row in group:
                runner.prepare(row)
        if prepare:
            return
        measured = {name: [_announced(runner, row) for row in group] for name, group in chosen.items()}

    results = [result for group in measured.values() for result in group]
    click.echo(results_table(worst_first(results), others=bool(rows), aligned=True))
    if write_docs:
        publish(ROOT, measured, len(paths))
    if any(reason.startswith("failed") for result in results for reason in result.gaps.values()):
        raise click.ClickException(f"some contenders failed; see {runner.log}")


def _announced(runner: Runner, row) -> Result:
    began = time.monotonic()
    result = runner.result(row)
    click.echo(f"{time.monotonic() - began:4.0f} s  {row.name}  {multiple(result.ratio)}", err=True)
    return result


if __name__ == "__main__":
    main(prog_name="python -m tools.bench")
