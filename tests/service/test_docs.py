"""The protocol's description against the code. tests/test_docs.py runs its example."""

from recordio.loading import requests
from tests.support import ROOT


def test_the_protocol_names_every_option():
    page = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
    row = next(line for line in page.splitlines() if line.startswith("| `options` |"))
    assert [name for name in requests.SENT + requests.SENT_OPENING if f"`{name}`" not in row] == []
