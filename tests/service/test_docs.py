"""The Python blocks of the service's pages."""

import pytest

from recordio import packing
from recordio.loading import requests
from tests.service.support import serving
from tests.support import ROOT
from tests.test_docs import python_blocks


@pytest.mark.parametrize(
    ("page", "shape"), [("service.md", (16, 3, 224, 224)), ("protocol.md", (8, 3, 64, 64))]
)
def test_examples_run(tmp_path, monkeypatch, page, shape):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    packing.pack(ROOT / "data" / "train", tmp_path / "train.rec")
    with serving(tmp_path) as url:
        exec(
            "\n".join(python_blocks(ROOT / "docs" / page)).replace("http://127.0.0.1:8000", url), names := {}
        )
    assert names["images"].shape == shape


def test_the_protocol_names_every_option():
    page = (ROOT / "docs" / "protocol.md").read_text()
    assert [name for name in requests.SENT + requests.SENT_OPENING if f"`{name}`" not in page] == []
