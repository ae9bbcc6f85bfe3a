import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from recordio import Reader, Writer
from recordio.cli.main import main
from recordio.draw import contact_sheet
from recordio.upkeep.verify import verify
from tests.sources.every import SOURCES
from tests.support import EXPECTED, GOLDEN, ROOT, encoded, picture
from tests.upkeep.makers import images, keyed, patch

VAL = ROOT / "data/val"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout if status == 0 else result.output

    return run


def test_exit_statuses(run, tmp_path):
    assert "37 records in 4 classes" in run("pack", VAL, "a.rec")
    assert "--overwrite" in run("pack", VAL, "a.rec", status=1)
    run("pack", VAL, "b.rec", "--quality", 101, status=2)
    run("pack", VAL, "b.rec", "--renumber", status=2)
    run("pack", tmp_path, "b.rec", status=1)
    run("merge", "a.rec", "a.rec", "--overwrite", status=2)
    run("split", "a.rec", "b.rec=0.5", "c.rec=0.6", status=2)
    run("split", "a.rec", "b.rec", status=2)
    for command in ("info", "verify", "index", "view"):
        assert "absent.rec" in run(command, "absent.rec", status=1)
    assert "all is well" in run("verify", "a.rec", "--decode")
    patch(tmp_path / "a.rec", int(Reader("a.rec").offsets[20]) + 99, b"edit")
    assert "key 20, offset" in run("verify", "a.rec", status=1)
    assert "lost 1 record" in run("repair", "a.rec", "b.rec")
    run("verify", "b.rec")


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_info_counts_every_golden_file(run, name):
    facts = json.loads(run("info", GOLDEN / name, "--json"))
    faces = [len(face["labels"]) for face in EXPECTED["faces"] if face["rec"] == name]
    assert facts["records"] == EXPECTED["files"][name]["count"]
    assert facts["samples"] == (faces[0] if faces else facts["records"])
    assert f"Samples     {facts['samples']}" in run("info", GOLDEN / name)


def test_info_says_which_figures_are_sampled(run):
    image = encoded(picture(0, 8, 6))
    with Writer("a.rec", classes=["even\x1b[2J", "odd"]) as out:
        for number in range(600):
            out.write_image(image, number % 2)
    facts = json.loads(run("info", "a.rec", "--json"))
    assert facts["class_counts"] == {"even\x1b[2J": 300, "odd": 300}
    assert facts["images"]["width"] == {"min": 8, "median": 8, "max": 8}
    assert facts["sampled"]["images"] == 500
    assert "class_counts" not in facts["sampled"]
    assert "sampled: 500 of 600" in run("info", "a.rec")
    assert "sampled" not in (text := run("info", "a.rec", "--exact"))
    assert "\x1b" not in text


def test_view_shows_the_chosen_samples_after_the_transform(run):
    with Writer("a.rec", classes=["left", "other"]) as out:
        out.write_image(np.zeros((8, 8, 3), np.uint8), 1)
        out.write_image(np.repeat([[[255, 0, 0]] * 4 + [[0, 0, 255]] * 4], 8, axis=0).astype(np.uint8), 0)
    run("view", "a.rec", "--class", "left")
    run("view", "a.rec", "--class", "left", "--transform", "T.RandomHorizontalFlip(p=1), ToTensor()")
    assert Image.open("a.png").getpixel((30, 80)) == (255, 0, 0)
    assert Image.open("a-2.png").getpixel((30, 80)) == (0, 0, 255)
    run("view", "a.rec", "-o", "a.png", status=1)
    run("view", "a.rec", "--transform", "print('hello')", status=2)
    run("view", GOLDEN / "plain/magic.rec", status=1)
    for name in ("det/extended/data.rec", "face/array_labels/train.rec", "iter/wide.rec"):
        run("view", GOLDEN / name)


def test_view_draws_each_type_of_field_where_it_has_moved(run):
    image, seg = np.full((80, 80), 1000, np.uint16), np.zeros((80, 80), np.uint8)
    image[0, 0], seg[60:, :20] = 4000, 1
    with Writer("a.rec") as out:
        out.write_sample({"image": image, "seg": seg, "boxes": [[0, 20, 20, 20]], "points": [[10, 10]]})
    fields = ["--field", "seg=mask", "--field", "boxes=xywh", "--field", "points=keypoints"]
    run("view", "a.rec", "--cell", "80", "--transform", "RandomHorizontalFlip(1)", *fields)
    marked = np.asarray(Image.open("a.png"))[8:88, 8:88].any(axis=2)
    assert marked[70, 70] and marked[30, 60] and marked[10, 69] and not marked[30, 70]
    assert not marked[:, :55].any()


@pytest.mark.parametrize("name", SOURCES)
def test_view_takes_every_source(run, name):
    run("view", SOURCES[name](Path("data"))[0], "-o", "a.png", "-n", "2")
    assert Image.open("a.png").width == 2 * 168 + 8


def test_a_sheet_marks_boxes_and_filler():
    black = np.zeros((3, 80, 80, 3), np.uint8)
    sheet = contact_sheet(black, boxes=[[], [(20, 20, 60, 60, "")], []], filler=1, columns=3, cell=80)
    plain, boxed, filler = (np.asarray(sheet)[8:88, 8 + 88 * at :][:, :80] for at in range(3))
    assert not plain.any()
    assert boxed[40, 20].any() and not boxed[40, 40].any()
    assert filler[10, 10].min() > 128


def test_commands_that_decode_nothing_import_no_numba_or_opencv(tmp_path):
    script = f"""
import sys
from recordio.cli.main import main
for line in ["info a.rec", "verify a.rec", "index a.rec", "repair a.rec b.rec", "merge c.rec a.rec b.rec",
             "split c.rec d --shards 2", "extract c.rec out", "pack out/c.lst e.rec"]:
    if line.startswith("info"):
        main(["pack", {str(ROOT / "data")!r}, "a.rec"], standalone_mode=False)
    main(line.split(), standalone_mode=False)
assert not {{"numba", "cv2"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize("command", ["pack", "append", "merge"])
def test_a_killed_command_leaves_the_dataset_as_before_or_as_after(tmp_path, command):
    source = tmp_path / "source"
    shutil.copytree(VAL, source)
    other = images(tmp_path / "other.rec", [0] * 40, ["circle"])
    out = tmp_path / "out/a.rec"
    args = {
        "pack": ["pack", source, out],
        "append": ["pack", source, out, "--append"],
        "merge": ["merge", out, other, other, "--overwrite"],
    }[command]

    def attempt(delay):
        """Kill the command this long after it takes the lock. Returns how long it ran from then."""
        shutil.rmtree(out.parent, ignore_errors=True)
        if command != "pack":
            images(out, [0, 1], ["circle", "square"])
        before = state()
        with subprocess.Popen([sys.executable, "-m", "recordio", *args], stdout=subprocess.PIPE) as process:
            while not out.with_suffix(".lock").exists() and process.poll() is None:
                time.sleep(0.0002)
            start = time.monotonic()
            while out.with_suffix(".lock").exists() and time.monotonic() < start + delay:
                time.sleep(0.0002)
            process.kill()
            return before, time.monotonic() - start

    def state():
        return keyed(out) if out.exists() else None

    before, duration = attempt(60)
    after, rng = state(), random.Random(command)
    assert after and after != before
    for _ in range(6):
        attempt(duration * rng.random() ** 0.5)
        assert (found := state()) in (before, after)
        with Writer(out, append=True) as writer:
            writer.write_image(encoded(picture(0)))
        assert keyed(out)[:-1] == (found or [])
        assert verify(out).faults == []


def test_a_full_disk_leaves_no_part_of_a_picture(run, tmp_path):
    run("pack", VAL, "a.rec")
    (tmp_path / "old.png").write_bytes(b"kept")
    before = set(tmp_path.iterdir())
    resource = pytest.importorskip("resource")
    for line, named in [
        ("view a.rec -o new.png", "new.png"),
        ("view a.rec -o old.png --overwrite", "old.png"),
        ("extract a.rec out", "out/circle/0.jpg"),
    ]:
        done = subprocess.run(
            [sys.executable, "-B", "-m", "recordio", *line.split()],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 1 and done.stderr.startswith(f"Error: {named}")
    assert set(tmp_path.iterdir()) == before | {tmp_path / "out"} and not list(tmp_path.glob("out/*/*"))
    assert (tmp_path / "old.png").read_bytes() == b"kept"


def test_errors_give_advice_that_helps(run, tmp_path):
    run("pack", VAL, "a.rec")
    assert "would share its index" in run("pack", VAL, "a", "--overwrite", status=1)
    patch(tmp_path / "a.rec", 5000, b"", replacing=8)
    assert "recordio repair" in run("info", "a.rec", status=1)


def test_names_do_not_steer_the_terminal(run, tmp_path):
    assert "\\x1b[2J" in run("info", "\x1b[2J.rec", status=1)
    assert "two\\nlines" in run("info", images(tmp_path / "a.rec", [0], ["two\nlines"]))


def test_ctrl_c_is_not_taken_for_bad_data(run, monkeypatch):
    monkeypatch.setattr(
        "recordio.packing.pack", lambda *_, **__: signal.default_int_handler(signal.SIGINT, None)
    )
    run("pack", VAL, "a.rec", status=130)


def test_a_warning_is_a_note(tmp_path):
    images(tmp_path / "a.rec", range(4)).with_suffix(".manifest").unlink()
    index = tmp_path / "a.idx"
    index.write_text("".join(index.read_text().splitlines(keepends=True)[:2]))
    command = [sys.executable, "-m", "recordio", "info", "a.rec"]
    (line,) = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr.splitlines()
    assert line.startswith("Note: a.idx stops before the end")


def test_the_usual_slips_are_named(run, tmp_path):
    run("pack", VAL, "a.rec")
    assert "the source and then the output" in run("pack", VAL, status=2)
    assert "the source and then the output" in run("pack", "b.rec", VAL, status=2)
    assert "only describes a.rec" in run("info", "a.idx", status=1)
    assert "comma?\n" in run("view", "a.rec", "--transform", "Resize(8) CenterCrop(8)", status=2)
    run("extract", "a.rec", "images")
    shutil.move("images/a.lst", "a.lst")
    assert "images: pass that as root= (--root)" in run("pack", "a.lst", "b.rec", status=1)


def test_verify_suggests_no_copy_of_what_it_cannot_open(run, tmp_path):
    Path("a.lst").write_text("not a list\n")
    assert "--skip-bad" not in run("verify", "a.lst", status=1)


def test_info_lines_up_wide_letters(run):
    with Writer("a.rec", classes=["cat", "猫"]) as out:
        for label in range(2):
            out.write_image(picture(label), label)
    said = run("info", "a.rec")
    assert "2, with 1 each" in said and " cat  1" in said and " 猫   1" in said


def test_view_names_its_sheet_after_a_folder(run):
    assert run("view", f"{VAL}{os.sep}", "-n", 1) == "Wrote val.png.\n"


def test_arguments_as_windows_shells_pass_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("recordio.cli.shell._IS_WINDOWS", True)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))

    def typed(*words):
        monkeypatch.setattr(sys, "argv", ["recordio", *words])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    assert typed("pack", str(VAL), "~/a.rec") == 0 and (tmp_path / "a.rec").exists()
    assert typed("pack", r'.\My Data" a.rec') == 2
    assert capsys.readouterr().err.endswith("Leave it out after .\\My Data\n")


def test_a_url_is_not_taken_for_a_local_output(run, tmp_path):
    assert "is a URL" in run("extract", GOLDEN / "images/jpeg.rec", "s3://data/out", status=2)
    assert "on this machine" in run("view", VAL, "-o", "s3://data/out.png", status=2)
    assert not list(tmp_path.iterdir())
