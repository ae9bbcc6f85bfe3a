"""The commands on many files, on large records, and under Ctrl-C."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from recordio import Dataset, Reader, Writer
from recordio.upkeep import view
from recordio.upkeep.merge import merge
from tests.packing.test_archives import MB, allocated_at_most
from tests.support import ROOT, encoded, needs_posix, picture
from tests.upkeep.makers import images


def test_more_files_than_descriptors(tmp_path):
    resource = pytest.importorskip("resource")

    def run(*arguments):
        subprocess.run(
            [sys.executable, "-m", "recordio", *arguments],
            cwd=tmp_path,
            check=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)),
        )

    images(tmp_path / "all.rec", range(150))
    run("split", "all.rec", "shards/part", "--shards", "150")
    run("merge", "back.rec", "shards")
    run("info", "shards")
    run("view", "shards")
    run("extract", "shards", "files")
    assert (tmp_path / "back.rec").read_bytes() == (tmp_path / "all.rec").read_bytes()
    assert len(list(tmp_path.glob("files/*/*.jpg"))) == 150
    for number in range(150):
        np.savez(tmp_path / f"{number:03}.npz", x=[number])
    run("pack", *sorted(tmp_path.glob("*.npz")), "arrays.rec")
    assert [sample["x"] for sample in Dataset(tmp_path / "arrays.rec")] == list(range(150))


def test_merge_keeps_no_buffer_for_each_input(tmp_path):
    with Writer(tmp_path / "one.rec") as out:
        out.write_image(encoded(picture(0)) + bytes(2 * MB))
    peak = allocated_at_most(lambda: merge(tmp_path / "all.rec", [tmp_path / "one.rec"] * 40))
    assert peak < 30 * MB and len(Reader(tmp_path / "all.rec")) == 40


def test_view_keeps_no_image_larger_than_its_cell(tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        for _ in range(40):
            out.write_image(encoded(np.full((500, 500, 3), 99, np.uint8)))
    view.view(tmp_path / "a.rec", count=1)
    assert allocated_at_most(lambda: view.view(tmp_path / "a.rec", cell=64)) < 10 * MB  # Of 30 MB.


# Says when the third of a command's writes or reads has begun, and stalls there as a dead disk would.
STALLING = """
import importlib, itertools, sys, time
from recordio.cli import im2rec, main

module, *path, name = sys.argv.pop(1).split(":")
owner = importlib.import_module(module)
owner = getattr(owner, path[0]) if path else owner
original, calls = getattr(owner, name), itertools.count()

def stall(*arguments, **options):
    if next(calls) >= 2:
        print("stalled", flush=True)
        while True:  # One long sleep would miss a signal that came just as it began.
            time.sleep(0.1)
    return original(*arguments, **options)

setattr(owner, name, stall)
sys.exit(im2rec.main(sys.argv[2:]) if sys.argv[1] == "im2rec" else main.main())
"""
READ, WRITE = (
    "recordio.storage.whole_files:open_within_limit",
    "recordio.records.writer:RecordWriter:write_block",
)


@needs_posix
@pytest.mark.parametrize(
    ("stalled", "arguments"),
    [
        (READ, ["pack", ROOT / "data/val", "out.rec", "--resize", "8"]),
        (READ, ["im2rec", "a.lst", ROOT / "data/val", "out.rec"]),
        (WRITE, ["merge", "out.rec", "a.rec", "a.rec", "a.rec"]),
        (WRITE, ["split", "a.rec", "out", "--shards", "4"]),
    ],
)
def test_ctrl_c_ends_a_stalled_command_and_leaves_nothing(tmp_path, stalled, arguments):
    images(tmp_path / "a.rec", range(8))
    (tmp_path / "a.lst").write_text("".join(f"{key}\t0\tstar/00.jpg\n" for key in range(9)))
    before = sorted(os.listdir(tmp_path))
    with subprocess.Popen(
        [sys.executable, "-c", STALLING, stalled, *arguments],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            assert command.stdout.readline().startswith(b"stalled")
            command.send_signal(signal.SIGINT)
            assert (command.wait(60), command.stderr.read()) == (130, b"")
        finally:
            command.kill()
    assert sorted(os.listdir(tmp_path)) == before
