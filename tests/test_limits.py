"""docs/limits.md against recordio/limits.py."""

import re

import pytest

from recordio import limits, serial
from tests.support import ROOT

UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def test_the_page_gives_every_limit_and_its_value():
    page = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"\| ([\d,]+) ?(\w*) \| `(\w+)` \|$", page, re.MULTILINE)
    stated = {name: int(number.replace(",", "")) * UNITS[unit] for number, unit, name in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}


def test_msgpack_has_the_stated_depth():
    serial.loads(b"\x91" * limits.MAX_MSGPACK_DEPTH + b"\0")
    with pytest.raises(ValueError, match="nested too deeply"):
        serial.loads(b"\x91" * (limits.MAX_MSGPACK_DEPTH + 1) + b"\0")
