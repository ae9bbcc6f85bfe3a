"""What the page is told, without a browser."""

import json
import os

import pytest

from recordio import CorruptRecordError, Writer
from tests.service.support import fetch, serving
from tests.support import encoded, picture


def test_the_page_and_a_loader_share_an_intact_dataset_and_not_a_cut_one(tmp_path):
    from recordio.service.folder import Folder

    for name in ("whole.rec", "cut.rec"):
        with Writer(tmp_path / name) as out:
            for n in range(5):
                out.write_image(encoded(picture(n)), n)
    os.truncate(tmp_path / "cut.rec", os.path.getsize(tmp_path / "cut.rec") - 100)
    folder = Folder(tmp_path)
    assert folder.open(["whole.rec"], {}, salvage=True) is folder.open(["whole.rec"], {})
    cut = folder.open(["cut.rec"], {}, salvage=True)
    assert len(cut.dataset) == 4 and folder.open(["cut.rec"], {}, salvage=True) is cut
    with pytest.raises(CorruptRecordError):
        folder.open(["cut.rec"], {})


def test_as_many_objects_as_classes_are_not_one_flag_for_each_class(tmp_path):
    with Writer(tmp_path / "a.rec", classes=["bird", "cat", "dog"]) as out:
        boxes = [value for label in (0, 0, 1) for value in (label, 0.1, 0.1, 0.5, 0.5)]
        out.write_image(encoded(picture(0)), [2, 5, *boxes])
    with serving(tmp_path, token="") as url:
        rows = json.loads(fetch(url, "/browse/classes?dataset=a.rec")[1])["rows"]
    assert {row["name"]: row["count"] for row in rows} == {"bird": 1, "cat": 1, "dog": 0}
