import os
import random
import signal
import traceback

import pytest

from recordio.records.framing import MAGIC_BYTES
from recordio.records.writer import RecordWriter


def payloads(count, seed=0, longest=60):
    """Different bytes of many lengths. Every seventh is split when stored."""
    rng = random.Random(seed)
    return [
        (MAGIC_BYTES if at % 7 == 3 else b"") + rng.randbytes(rng.randrange(4, longest))
        for at in range(count)
    ]


def write(path, records, keys=None, *, manifest=True, **options):
    with RecordWriter(path, **options) as out:
        for at, payload in enumerate(records):
            out.write(payload, None if keys is None else keys[at])
    if not manifest:
        path.with_suffix(".manifest").unlink()
    return path


def flip(path, offset, bit=0):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1 << bit]))


def fork(function):
    """Run `function` in a child, and return its process id. It exits with 0 if the result is true."""
    if not hasattr(os, "fork"):
        pytest.skip("this system does not fork")
    if child := os.fork():
        return child
    code = 1
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(60)  # A child that hangs fails.
    try:
        code = 0 if function() else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def succeeds(child):
    return os.waitpid(child, 0)[1] == 0


def names(folder):
    return sorted(path.name for path in folder.iterdir())
