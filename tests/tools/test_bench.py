import ast
import ctypes
import shutil
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support import ROOT, encoded, picture
from tools.bench.groups import GROUPS
from tools.bench.model import IMAGES, Input, Module, Row
from tools.bench.publish import publish
from tools.bench.results import Result, multiple, worst_first
from tools.bench.runner import Runner

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


def result(ours, peers, *, name="row", times=2, under=None, unit="images/s"):
    return Result(name, unit, unit == "images/s", times, under, ours, peers)


def bench(*arguments):
    command = [sys.executable, "-m", "tools.bench", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("row", "ratio", "verdict"),
    [
        (result(300, {"a": 100, "b": 150}), 2, "met"),
        (result(299, {"a": 100, "b": 200}), 1.495, "missed"),
        (result(300, {"a": 100, "b": "not installed"}), 3, "unknown"),
        (result(100, {"a": 100, "b": "not installed"}), 1, "missed"),
        (result(300, {"a": "failed: boom"}), None, "unknown"),
        (result("failed: boom", {"a": 100}), None, "unknown"),
        (result(1, {"a": 3, "b": 9}, unit="s"), 3, "met"),
        (result(401, {"a": 802}, unit="MB", times=None, under=400), 2, "missed"),
        (result(399, {}, unit="MB", times=None, under=400), None, "met"),
        (result(1, {"a": 2}, times=None), 0.5, ""),
    ],
)
def test_a_row_is_judged_against_its_best_peer(row, ratio, verdict):
    assert (row.ratio, row.verdict) == (ratio, verdict)


def test_the_worst_comes_first_and_is_not_rounded_up():
    rows = [
        result(500, {"a": 100}),
        result(1999, {"a": 1000}),
        result(50, {"a": 100}),
        result(1, {"a": "no"}),
    ]
    assert [multiple(row.ratio) for row in worst_first(rows)] == ["0.50x", "1.99x", "", "5.00x"]


def test_every_call_names_a_function_and_an_input_has_one_recipe():
    rows = [row for group in GROUPS.values() for row in group.rows]
    calls, recipes = [call for row in rows for call in (row.ours, *row.peers.values())], {}
    for call in calls:
        module, name = call.function.split(":")
        tree = ast.parse((ROOT / f"{module.replace('.', '/')}.py").read_text())
        assert name in {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}, call
        for argument in call.args:
            if isinstance(argument, Input):
                assert recipes.setdefault(argument.name, argument.make) == argument.make
                calls.append(argument.make)
    assert len({row.name for row in rows}) == len(rows)


def test_a_quick_run_names_the_missing_peers_and_keeps_its_inputs(tmp_path):
    (tmp_path / "photos").mkdir()
    for seed in range(3):
        (tmp_path / "photos" / f"{seed}.JPG").write_bytes(encoded(picture(seed, 320, 240)))
    arguments = (
        tmp_path / "photos",
        "--quick",
        "--work",
        tmp_path / "work",
        "--only",
        "headline",
        "--rows",
        "eval",
    )
    first, second = bench(*arguments), bench(*arguments)
    assert first.returncode == 0, first.stderr
    row = next(line for line in first.stdout.splitlines() if line.startswith("| `eval`"))
    assert "images/s" in row and "unknown (MXNet: not installed; DALI: not installed" in row
    assert "making" in first.stderr and "making" not in second.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "holds no .jpg"), (["--quick", "--write-docs"], "full size"), (["--only"], "headline, ")],
)
def test_bad_usage(tmp_path, arguments, message):
    run = bench(tmp_path, *arguments)
    assert run.returncode == 2 and message in run.stderr


def test_a_failing_contender_is_reported_and_the_run_goes_on(tmp_path):
    commands = Module("recordio", "contenders.commands", "recordio")
    ours = Module("recordio", "contenders.ours").write(100, 10)
    with Runner(tmp_path, None, tmp_path, quick=True) as runner:
        row = runner.result(Row("row", IMAGES, ours, {"broken": commands.run("exit 3")}, times=1))
    assert row.ours > 0 and "exit status 3" in row.peers["broken"] and row.verdict == "unknown"


def test_publishing_one_group_keeps_the_others(tmp_path):
    (tmp_path / "tools" / "bench").mkdir(parents=True)
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs" / "benchmarks.md", tmp_path / "docs")
    (tmp_path / "README.md").write_text("above\n<!-- headline -->\nold\n<!-- /headline -->\nbelow\n")
    publish(tmp_path, {"headline": [result(3000, {"a<b": 1000}, name="first")]}, 250)
    readme = (tmp_path / "README.md").read_text()
    publish(tmp_path, {"storage": [result(10, {"disk": 20}, name="second")]}, 250)

    page = (tmp_path / "docs" / "benchmarks.md").read_text()
    assert "| first | 3,000 images/s | a<b: 1,000 | 3.00x | 2x | met |" in page
    assert "## Targets that are not met" in page and page.count("| second |") == 2 and "## Method" in page
    assert readme == (tmp_path / "README.md").read_text()
    assert readme.startswith("above\n") and readme.endswith("\nbelow\n")
    assert "| first | 3,000 | a<b: 1,000 | 3.00x |" in readme and "\nold\n" not in readme
    assert "3,000 (3.00x)" in ElementTree.parse(tmp_path / "docs" / "benchmarks.svg").getroot().itertext()


@pytest.mark.parametrize("held", [0, 3, 10])
def test_the_gil_sampler_finds_a_known_share(held):
    from tools.bench.contenders.gil import share_held

    # A call through PyDLL keeps the GIL, and one through CDLL lets it go.
    libraries = [ctypes.PyDLL(None)] * held + [ctypes.CDLL(None)] * (10 - held)
    interrupts = [library["raise"] for library in libraries]

    def work():
        # The timer's ticks fall where they will, so the test stops it and sends its signal itself.
        assert signal.setitimer(signal.ITIMER_PROF, 0)[1] > 0
        for interrupt in interrupts * 100:
            interrupt(signal.SIGPROF)
        return 1

    assert share_held(work, 0) == pytest.approx(held / 10, abs=0.01)


@pytest.mark.parametrize(
    ("spoil", "found"),
    [
        (lambda images: images[:, :, :, ::-1].transpose(0, 2, 3, 1), None),
        (lambda images: images[:, ::-1], "levels"),
        (lambda images: images * 255, "levels"),
        (lambda images: images[:1].repeat(len(images), axis=0), "levels"),
        (lambda images: images[:, :, :16], "form"),
        (lambda images: images[::2], "count"),
    ],
)
def test_a_peers_images_are_compared_with_ours(spoil, found):
    import numpy as np

    from tools.bench.contenders.common import ImageEpoch
    from tools.bench.runner import difference

    rng = np.random.default_rng(0)
    images = rng.normal([[[0.3]], [[0]], [[-0.3]]], 0.7, (900, 3, 32, 32)) + rng.normal(
        0, 0.6, (900, 1, 1, 1)
    )
    epochs = [
        ImageEpoch([batch.astype(np.float32)], lambda batch: batch) for batch in (images, spoil(images))
    ]
    assert epochs[0]() == 900 and epochs[1]()
    wrong = difference(epochs[0].look, epochs[1].look)
    assert wrong is None if found is None else found in wrong
