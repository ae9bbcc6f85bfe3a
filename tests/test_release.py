"""What release 0.1 stored opens whole, and a seed still gives the order and pixels that it gave."""

import hashlib
import json
import shutil

import numpy as np
import pytest

from recordio import Dataset, Reader, RecordIter, Writer
from recordio import transforms as T
from tests.support import ROOT

STORED = ROOT / "tests" / "fixtures" / "release-0.1"
EXPECTED = json.loads((STORED / "expected.json").read_text(encoding="utf-8"))


def summary(value):
    if isinstance(value, np.ndarray):
        digest = hashlib.sha256(np.ascontiguousarray(value).tobytes()).hexdigest()[:12]
        return f"{value.dtype}{list(value.shape)} sha256:{digest}"
    if isinstance(value, dict):
        return {name: summary(entry) for name, entry in value.items()}
    if isinstance(value, tuple | list):
        return [summary(entry) for entry in value]
    return (
        value.hex() if isinstance(value, bytes) else value.item() if isinstance(value, np.generic) else value
    )


@pytest.mark.parametrize("name", [name for name in EXPECTED["read"] if name.endswith(".rec")])
def test_a_dataset_opens_whole(name):
    with Dataset(STORED / name) as dataset, Reader(STORED / name) as reader:
        found = {"keys": list(reader.keys), "classes": dataset.classes, "samples": summary(list(dataset))}
    assert found == EXPECTED["read"][name]


def test_a_killed_append_is_undone_and_can_be_made_again(tmp_path):
    for path in STORED.glob("killed.*"):
        shutil.copy(path, tmp_path)
    with Writer(tmp_path / "killed.rec", append=True) as out:
        out.write(b"5")
    assert list(Reader(tmp_path / "killed.rec")) == [b"0", b"1", b"2", b"3", b"4", b"5"]
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".idx", ".manifest", ".rec"]


@pytest.mark.parametrize("name", EXPECTED["states"])
def test_a_saved_state_resumes_with_the_same_pixels(name):
    saved, recipe = EXPECTED["states"][name], [T.RandomResizedCrop(16), T.RandomHorizontalFlip()]
    with RecordIter(STORED / "images.rec", 4, transform=recipe, **saved["options"]) as batches:
        batches.load_state_dict(saved["state"])
        found = [[b.position.tolist(), b.num_batch_padd, summary(b.data[0]), b.extras] for b in batches]
    assert found == EXPECTED["read"][name]
