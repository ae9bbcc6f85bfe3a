"""Showing that a long scan is under way. One that ends within a few seconds shows nothing."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from recordio.workers import check_cancelled

QUIET_SECONDS = 2.0
_SECONDS_A_LINE_IN_LOGS = 10.0


@contextmanager
def scanning(what: str, unit: str = "files", total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done. It is cheap, and may be called from threads."""
    began, done = time.monotonic(), 0
    bar = None

    def advance(amount: int) -> None:
        nonlocal bar, done
        check_cancelled()
        done += amount
        if bar is not None:
            bar.update(done - bar.n)
        elif sys.stderr and time.monotonic() - began >= QUIET_SECONDS:
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # Or it leaves a thread behind, in a process that may fork.
            watched = sys.stderr.isatty()
            bar = tqdm(
                desc=f"recordio: {what}",
                total=total,
                initial=done,
                unit=f" {unit}",
                unit_scale=True,
                leave=not watched,
                miniters=1,
                mininterval=0.2 if watched else _SECONDS_A_LINE_IN_LOGS,
            )

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()
