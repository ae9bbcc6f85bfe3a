import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from recordio.cli.im2rec import main
from recordio.records.reader import Reader
from recordio.sources.rec.header import split_header
from tests.support import EXPECTED, GOLDEN, PHOTOS, ROOT, encoded, needs_photos, picture

SOURCE = GOLDEN / "im2rec/src"


def im2rec(*args):
    return main([str(arg) for arg in args])


def lists_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.lst")}


def pixels(body):
    return cv2.imdecode(np.frombuffer(body, np.uint8), cv2.IMREAD_UNCHANGED).astype(int)


@pytest.mark.parametrize("case", EXPECTED["lists"], ids=lambda case: case["name"])
def test_lists_are_mxnets(tmp_path, capsys, case):
    assert im2rec(tmp_path / "data", GOLDEN / case["root"], *case["args"]) == 0
    assert capsys.readouterr().out == case["stdout"]
    assert lists_in(tmp_path) == lists_in(GOLDEN / "im2rec/lists" / case["name"])


@pytest.mark.parametrize("case", EXPECTED["packs"], ids=lambda case: case["name"])
def test_packs_are_mxnets(tmp_path, capsys, case):
    shutil.copy(GOLDEN / case["lst"], tmp_path / "data.lst")
    assert im2rec(*case["args"], tmp_path / "data", GOLDEN / case["root"]) == 0
    golden = GOLDEN / case["rec"]
    if case["byte_exact"]:
        assert (tmp_path / "data.rec").read_bytes() == golden.read_bytes()
        assert (tmp_path / "data.idx").read_bytes() == golden.with_suffix(".idx").read_bytes()
    with Reader(tmp_path / "data.rec") as ours, Reader(golden) as theirs:
        assert list(ours.keys) == list(theirs.keys)
        for mine, other in zip(ours, theirs, strict=True):
            assert mine[:24] == other[:24]
            np.testing.assert_allclose(pixels(split_header(mine)[4]), pixels(split_header(other)[4]), atol=1)
    said = capsys.readouterr().err
    assert ("cat/absent.jpg" in said) == (case["name"] == "missing_file")
    assert ("--pack-label" in said) == (case["name"] == "labels_dropped")


@needs_photos
def test_photographs_get_opencvs_bytes_from_the_compiled_decoder(tmp_path, monkeypatch):
    monkeypatch.setenv("RECORDIO_DECODER", "kernels")
    photos = sorted(PHOTOS.glob("*.JPEG"))[::10]
    (tmp_path / "a.lst").write_text("".join(f"{at}\t0\t{path.name}\n" for at, path in enumerate(photos)))
    assert im2rec(tmp_path / "a", PHOTOS, "--resize", 64, "--center-crop") == 0
    with Reader(tmp_path / "a.rec") as records:
        for path, record in zip(photos, records, strict=True):
            image = cv2.imread(str(path))
            side = min(image.shape[:2])
            top, left = ((length - side) // 2 for length in image.shape[:2])
            small = cv2.resize(image[top : top + side, left : left + side], (64, 64))
            assert record[24:] == cv2.imencode(".jpg", small)[1].tobytes()


@pytest.mark.parametrize(
    "flags",
    [
        ["--list=True", "--recursive=True", "--shuffle=False"],
        ["--list", "1", "--recursive", "True", "--shuffle", "0"],
        ["--li", "--rec", "--no-sh"],
        ["--list", "--recursive", "--no-shuffle", "--exts", ".JPG", "jpeg", ".png", "--chunks", "1"],
    ],
)
def test_older_and_shorter_flags(tmp_path, flags):
    assert im2rec(*flags, tmp_path / "data", SOURCE) == 0
    assert lists_in(tmp_path) == lists_in(GOLDEN / "im2rec/lists/no_shuffle")


@pytest.mark.parametrize(
    ("flags", "counts"),
    [
        (["--train-ratio", 0.75, "--test-ratio", 0.25], {"a_test.lst": 3, "a_train.lst": 12}),
        (["--test-ratio", 0.2], {"a_test.lst": 3, "a_train.lst": 12}),
        (["--chunks", 8, "--train-ratio", 0.5], {"a_7_train.lst": 1, "a_7_val.lst": 0}),
    ],
)
def test_f21_no_image_is_left_off_the_lists(tmp_path, flags, counts):
    assert im2rec(tmp_path / "a", SOURCE, "--list", "--recursive", *flags) == 0
    lists = {name: text.splitlines() for name, text in lists_in(tmp_path).items()}
    assert len({line for lines in lists.values() for line in lines}) == sum(map(len, lists.values())) == 15
    assert {name: len(lists[name]) for name in counts} == counts
    assert im2rec(tmp_path / "a", SOURCE, "--pass-through") == 0
    assert sum(len(Reader(path)) for path in tmp_path.glob("*.rec")) == 15


@pytest.mark.parametrize("flags", [["--pass-through"], ["--resize", "8"], ["--color", "0"]])
def test_f22_bad_images_are_named_and_threads_change_nothing(tmp_path, capsys, flags):
    for number in range(70):
        (tmp_path / f"{number}.jpg").write_bytes(encoded(picture(number)))
    (tmp_path / "text.jpg").write_text("<html>404</html>")
    (tmp_path / "cut.jpg").write_bytes(encoded(picture(0))[:-200])
    (tmp_path / "cut.png").write_bytes(encoded(picture(0), "PNG")[:-200])
    (os.mkfifo if os.name == "posix" else Path.touch)(tmp_path / "pipe.jpg")
    assert im2rec(tmp_path / "a", tmp_path, "--list") == 0
    assert im2rec(tmp_path / "a", tmp_path, "--strict", *flags) == 1
    assert not (tmp_path / "a.rec").exists()
    outputs = set()
    for threads in (1, 3):
        capsys.readouterr()
        assert im2rec(tmp_path / "a", tmp_path, "--num-thread", threads, *flags) == 0
        said = capsys.readouterr().err
        assert all(f"Skipped {name}" in said for name in ("text.jpg", "cut.jpg", "cut.png", "pipe.jpg"))
        outputs.add((tmp_path / "a.rec").read_bytes())
    assert len(outputs) == 1
    assert len(Reader(tmp_path / "a.rec")) == 70


def test_f23_no_input_is_an_error(tmp_path):
    assert im2rec(tmp_path / "a", tmp_path, "--list") == 1
    assert im2rec(tmp_path / "a", SOURCE) == 1
    for text in ("", "cat/10.jpg\n", "0\t0\tabsent.jpg\n", "0\t0\ttop_a.png\n0\t0\ttop_b.jpg\n"):
        (tmp_path / "a.lst").write_text(text)
        assert im2rec(tmp_path / "a", SOURCE) == 1
    assert os.listdir(tmp_path) == ["a.lst"]


def test_the_cpp_tools_arguments(tmp_path):
    listed = GOLDEN / "im2rec/packed/pack_label/data.lst"
    assert im2rec(listed, SOURCE, tmp_path / "a.rec", "unchanged=1", "label_width=3", "pack_label=1") == 0
    assert (tmp_path / "a.rec").read_bytes() == listed.with_suffix(".rec").read_bytes()
    for part in (0, 1):
        assert im2rec(listed, SOURCE, tmp_path / "b.rec", "resize=9", "nsplit=2", f"part={part}") == 0
    parts = [Reader(tmp_path / f"b.rec.part00{part}") for part in (0, 1)]
    assert [key for part in parts for key in part.keys] == list(Reader(tmp_path / "a.rec").keys)
    assert min(pixels(parts[0][0][24:]).shape[:2]) == 9


def test_the_script_runs_from_anywhere(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "tools/im2rec.py", "a", SOURCE, "--list"], cwd=tmp_path, check=True
    )
    assert lists_in(tmp_path) == {"a.lst": (GOLDEN / "im2rec/lists/flat/data.lst").read_bytes()}


def test_the_list_is_never_the_output(tmp_path):
    assert im2rec(tmp_path / "a", SOURCE, "--list") == 0
    before = lists_in(tmp_path)
    assert im2rec(tmp_path / "a.lst", SOURCE, tmp_path / "a.lst") == 1
    assert lists_in(tmp_path) == before


@pytest.mark.parametrize("options", [["color=0"], ["unchanged=1"], []])
def test_a_jpeg_of_endless_scans_reaches_no_decoder(tmp_path, capsys, options):
    data = encoded(picture(0), progressive=True)
    (tmp_path / "a.jpg").write_bytes(data[:-2] + data[data.rindex(b"\xff\xda") : -2] * 2000 + data[-2:])
    (tmp_path / "a.lst").write_text("0\t0\ta.jpg\n")
    assert main([str(tmp_path / "a.lst"), str(tmp_path), str(tmp_path / "a.rec"), *options]) == 1
    assert "scans for a JPEG" in capsys.readouterr().err


def test_a_new_folder_for_lists_is_made_and_a_wrong_root_is_named(tmp_path, capsys):
    assert im2rec(tmp_path / "lists/data", SOURCE, "--list", "--recursive") == 0
    assert im2rec(tmp_path / "lists/data", SOURCE.parent) == 1
    assert "src: pass that as ROOT" in capsys.readouterr().err
