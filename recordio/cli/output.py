"""Progress bars and summaries, shared by the commands."""

import errno
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from unicodedata import category

from recordio.errors import CorruptRecordError

if TYPE_CHECKING:
    from recordio.packing.engine import Summary


@contextmanager
def progress_bar(unit: str) -> Iterator[Callable[[int, int | None], None] | None]:
    """A function to call with the count done and the total, or None where nobody is watching."""
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    with tqdm(unit=unit, unit_scale=True, leave=False) as bar:

        def show(done: int, total: int | None) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show


def count(number: int, noun: str) -> str:
    plural = noun + "es" if noun.endswith("s") else noun[:-1] + "ies" if noun.endswith("ty") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def say(text: str, err: bool = False) -> None:
    """What the stream's encoding lacks is escaped. On Windows, that of a pipe lacks most letters."""
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"
    lines = "\n".join(map(printable, text.split("\n")))
    print(lines.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def printable(text: str) -> str:
    """Names come from files and folders, so they are kept from steering the terminal."""
    return "".join(ascii(c)[1:-1] if category(c) in ("Cc", "Cs") else c for c in text)


def explain(error: Exception) -> str:
    if isinstance(error, CorruptRecordError) and not re.search("recordio (verify|repair)", str(error)):
        return f"{error}\n`recordio verify` lists all damage, and `recordio repair` copies what is intact."
    if not (isinstance(error, OSError) and error.filename):
        return str(error)
    reason = str(error.strerror)
    # Other reasons name a clash that --overwrite does not settle.
    if error.errno == errno.EEXIST and "exists" in reason:
        reason = "it exists already. Choose another name, or pass --overwrite"
    return f"{error.filename}: {reason}."


def say_notes(notes: list[str]) -> None:
    for note in notes:
        say(f"Note: {note}", err=True)


def report(summary: "Summary", verb: str) -> None:
    for name, why in summary.skipped:
        say(f"Skipped {name}: {why}", err=True)
    say_notes(summary.notes)
    classes = f" in {count(len(summary.classes), 'class')}" if summary.classes else ""
    skipped = f", and skipped {len(summary.skipped):,}" if summary.skipped else ""
    say(f"{verb} {count(summary.records, 'record')}{classes} to {summary.path}{skipped}.")
