import subprocess
import sys
import textwrap
import time

from tests.support import ROOT


def start(script, **more):
    command = [sys.executable, "-uc", textwrap.dedent(script)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, **more)


def run(script):
    """What a fresh interpreter prints."""
    with start(script) as process:
        try:
            output = process.communicate(timeout=200)[0]
        finally:
            process.kill()
    assert process.returncode == 0
    return output.strip()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
