"""The one way that work is timed. It needs only the standard library, as it runs beside every peer."""

import math
import os
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

QUICK = bool(os.environ.get("RECORDIO_BENCH_QUICK"))
THREADS = 2
_PASS_SECONDS = 0.25
_AGREEMENT = 0.03

Work = Callable[[], float]


def measure(work: Work) -> dict[str, float]:
    """A warm-up, then the median of three passes. A pass repeats short work for a quarter of a second."""
    work()
    passes = [once(work)] if QUICK else [once(work, _PASS_SECONDS) for _ in range(2)]
    # The median would lie between the first two, so if they agree the third is not run.
    if not math.isclose(passes[0]["rate"], passes[-1]["rate"], rel_tol=_AGREEMENT):
        passes.append(once(work, _PASS_SECONDS))
    return {figure: statistics.median(each[figure] for each in passes) for figure in passes[0]}


def once(work: Work, least_seconds: float = 0) -> dict[str, float]:
    began, cpu = time.perf_counter(), time.process_time()
    items, runs = work(), 1
    while (seconds := time.perf_counter() - began) < least_seconds:
        items, runs = items + work(), runs + 1
    return {"rate": items / seconds, "seconds": seconds / runs, "cpu": (time.process_time() - cpu) / items}


def cache(folder: Path) -> None:
    """Bring a folder's files into the page cache."""
    buffer = bytearray(1 << 20)
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def evict(folder: Path) -> None:
    """Drop a folder's files from the page cache. Pages that some process has mapped stay."""
    for path in folder.iterdir():
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def memory(field: str = "VmHWM", file: str = "/proc/self/status") -> int:
    """In bytes. The default is the peak, which unlike `ru_maxrss` does not start from the parent's."""
    return 1024 * int(re.search(rf"^{field}:\s+(\d+)", Path(file).read_text(), re.MULTILINE)[1])
