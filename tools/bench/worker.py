"""Runs calls under one Python: a JSON line in, a JSON line out, and a new process for each.

usage: PYTHON -m tools.bench.worker [MODULE...]

The modules named are imported once, before any fork, to save starting a heavy framework for every row.
"""

import gc
import json
import os
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from tools.bench import timing

_PATIENCE_SECONDS = 900


def figures(job: dict) -> dict:
    module, name = job["function"].split(":")
    function = getattr(import_module(module), name)

    def start():
        return function(*job["args"], **job["options"])

    for folder in job["folders"]:
        timing.cache(Path(folder))
    result = start()
    if callable(result) and job["cold"]:
        result()  # Loads the code that the timed run needs.
        result = None
        gc.collect()
        for folder in job["folders"]:
            timing.evict(Path(folder))
        result = timing.once(lambda: start()())
    elif callable(result):
        work = result
        result = timing.measure(work) | {"look": getattr(work, "look", None)}
    return {"peak_bytes": timing.memory(), **(result or {})}


def attempt(job: dict) -> dict:
    try:
        return figures(job)
    except ModuleNotFoundError as error:
        return {"absent": f"{error.name} is not installed"}
    except Exception as error:
        traceback.print_exc()
        return {"failed": traceback.format_exception_only(error)[-1].strip().splitlines()[0][:200]}


def in_child(job: dict) -> dict:
    """Whatever the call starts or leaves in its temporary folder goes when it ends."""
    with tempfile.TemporaryDirectory(dir=job["scratch"]) as scratch, tempfile.TemporaryFile("w+") as answer:
        if not (child := os.fork()):
            try:
                os.setpgid(0, 0)
                signal.alarm(_PATIENCE_SECONDS)
                os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job["options"].get("threads")])
                tempfile.tempdir = scratch
                print(json.dumps(attempt(job)), file=answer, flush=True)
            finally:
                os._exit(0)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)
        answer.seek(0)
        return json.loads(answer.read() or "null") or {"failed": f"its process ended with status {status}"}


def main() -> None:
    # Libraries print and read as they please, so the two pipes move out of their way.
    jobs, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: timing.THREADS])
    for module in sys.argv[1:]:
        with suppress(ImportError):  # Each call then reports it.
            import_module(module)
    for line in jobs:
        print(json.dumps(in_child(json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
