import numpy as np
import pytest
from click.testing import CliRunner

from recordio import Dataset
from recordio.cli.main import main
from recordio.demo import data

SHAPES = ["circle", "square", "star", "triangle"]


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(data, "COUNTS", {"train": 7, "val": 5, "coco": 2, "segmentation": 2})


def run(folder):
    return CliRunner().invoke(main, ["demo", str(folder), "--data-only"], catch_exceptions=False)


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("split", "count"), [("train", 503), ("val", 127)])
def test_the_classes_are_drawn_and_packed(drawn, split, count):
    loose, packed = Dataset(drawn / split), Dataset(drawn / f"{split}.rec")
    assert len(loose) == len(packed) == count
    assert list(loose.classes) == list(packed.classes) == SHAPES
    assert np.array_equal(loose[count - 1][0], packed[count - 1][0])


def test_boxes_fit_the_outlines(drawn):
    pytest.importorskip("pycocotools")
    dataset = Dataset(drawn / "coco/instances.json", root=drawn / "coco/images", annotations=["masks"])
    assert (len(dataset), list(dataset.classes)) == (31, SHAPES)
    for sample in dataset:
        assert 2 <= len(sample["boxes"]) <= 4
        for box, mask in zip(sample["boxes"], sample["masks"], strict=True):
            y, x = np.nonzero(mask)
            assert np.allclose(box, [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=3)


def test_masks_cover_the_shapes(drawn):
    found = set()
    for sample in Dataset(drawn / "segmentation"):
        image, mask = np.asarray(sample["image"]), np.asarray(sample["mask"])
        assert image[mask > 0].mean() > image[mask == 0].mean() + 30
        found |= set(np.unique(mask).tolist())
    assert found == {0, 1, 2, 3, 4}


def test_a_second_run_makes_only_what_is_missing(small, tmp_path):
    assert run(tmp_path).exit_code == 0
    (tmp_path / "notes.txt").write_bytes(b"mine")
    (tmp_path / "coco/instances.json").write_bytes(b"edited")
    before = files(tmp_path)
    (tmp_path / "val.rec").unlink()
    assert run(tmp_path).exit_code == 0
    assert files(tmp_path) == before


def test_an_interrupted_run_is_finished_by_the_next(small, tmp_path, monkeypatch):
    def interrupt(rng):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(data, "several_shapes", interrupt)
        assert run(tmp_path / "a").exit_code == 130
    assert run(tmp_path / "a").exit_code == run(tmp_path / "b").exit_code == 0
    assert files(tmp_path / "a") == files(tmp_path / "b")


@pytest.mark.parametrize("named", ["", "train.rec"])
def test_other_files_are_left_alone(tmp_path, named):
    (tmp_path / "train.rec").write_bytes(b"mine")
    result = run(tmp_path / named)
    assert (result.exit_code, "did not make it" in result.output) == (1, True)
    assert list(files(tmp_path).values()) == [b"mine"]
