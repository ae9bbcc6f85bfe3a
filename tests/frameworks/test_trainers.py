"""The checks in under_*.py, under the real trainers, on one process and on two."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

from recordio import EncodedImage, Writer
from tests.ranks import ON_LOOPBACK
from tests.support import encoded, numbered, picture

HERE = Path(__file__).parent
CHECKS = {
    f"{file.stem.removeprefix('under_')}-{name}": file.stem.removeprefix("under_")
    for file in sorted(HERE.glob("under_*.py"))
    for name in re.findall(r"^def (check_\w+)", file.read_text(), re.MULTILINE)
}
pytestmark = pytest.mark.skipif(
    not all(map(find_spec, set(CHECKS.values()))), reason="needs Lightning, Accelerate and Transformers"
)


@pytest.fixture(scope="module", params=[1, 2], ids=["one", "two"])
def outcomes(request, tmp_path_factory):
    """Each process's results, and all that they printed."""
    folder = tmp_path_factory.mktemp("trainers")
    numbered(folder / "a.rec", 21)
    with Writer(folder / "named.rec") as out:
        for number in range(21):
            out.write_sample({"pixel_values": EncodedImage(encoded(picture(number))), "labels": number})
    with Writer(folder / "shapes.rec") as out:
        for number in range(21):
            out.write_image(picture(number, *((8, 4) if number % 3 else (4, 8))), number)
    environment = os.environ | ON_LOOPBACK | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, HERE / "launch.py", folder, str(request.param)]
    with open(folder / "log", "w") as log:
        launch = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=log, process_group=0
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            launch.wait(200)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(launch.pid, signal.SIGKILL)
        launch.wait()
    files = [folder / f"rank-{rank}.jsonl" for rank in range(request.param)]
    lines = [file.read_text().splitlines() if file.exists() else [] for file in files]
    return [dict(map(json.loads, own)) for own in lines], (folder / "log").read_text()


@pytest.mark.parametrize("check", CHECKS)
def test_under_a_trainer(outcomes, check):
    results, log = outcomes
    for own in results:
        if failure := own.get(check, f"it did not finish:\n{log[-1000:]}"):
            pytest.fail(failure, pytrace=False)
