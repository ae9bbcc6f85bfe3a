"""What the page is told, without a browser."""

import os

import pytest

from recordio import CorruptRecordError, Writer
from recordio.service.folder import Folder
from tests.support import encoded, picture


def test_the_page_and_a_loader_share_an_intact_dataset_and_not_a_cut_one(tmp_path):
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
