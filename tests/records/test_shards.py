import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordio.errors import CorruptRecordError, RecordIOError
from recordio.records.framing import frame
from recordio.records.shards import Shards, find_files
from recordio.storage import system
from tests.records.support import flip, payloads, write
from tests.support import needs_posix

RECORDS = payloads(700, longest=900)
COMPILED = pytest.mark.parametrize("compiled", [False, True])


def make(folder, manifests=(True, True, False, True)):
    for at, (start, stop) in enumerate([(0, 50), (50, 50), (50, 400), (400, 700)]):
        write(folder / f"{at}.rec", RECORDS[start:stop], manifest=manifests[at])
    return Shards.open(folder)


@pytest.fixture(scope="module", params=[[True] * 4, [False] * 4, [True, True, False, True]], ids=str)
def shards(request, tmp_path_factory):
    return make(tmp_path_factory.mktemp("shards"), request.param)


@given(st.lists(st.integers(0, 699)), st.sampled_from([1, 200]), st.booleans(), st.integers(0, 70))
def test_any_positions_give_their_payloads(shards, positions, repeats, compiled, head):
    positions = np.array((positions * repeats)[:900], int)
    block = shards.read_block(positions, compiled=compiled)
    assert list(block) == block.payloads() == [RECORDS[at] for at in positions]
    assert len(block.data) % 4 == 0 and not (block.starts % 4).any()
    assert (block.starts + block.sizes + 64 <= len(block.data)).all()
    assert list(shards.read_heads(positions, head)) == [RECORDS[at][:head] for at in positions]


def test_records_are_located_and_sized(shards):
    assert (len(shards), shards.first.tolist()) == (700, [0, 50, 50, 400, 700])
    assert shards.locate(51) == (shards.readers[2].path, 1, len(frame(RECORDS[50])))
    assert shards.stored_sizes(np.arange(700)).tolist() == [len(frame(payload)) for payload in RECORDS]
    assert shards.nbytes == sum(len(frame(payload)) for payload in RECORDS)
    assert pickle.loads(pickle.dumps(shards)).fingerprint == shards.fingerprint
    assert Shards(shards.readers[::-1]).fingerprint != shards.fingerprint
    for position in (-1, 700):
        with pytest.raises(IndexError):
            shards.read_block(np.array([3, position]))


@COMPILED
def test_damage_costs_only_its_rows(tmp_path, compiled):
    shards = make(tmp_path)
    for position, byte in [(4, 10), (60, 1), (500, 5)]:
        path, _, offset = shards.locate(position)
        flip(path, offset + byte)
    positions = [500, 3, 4, 5, 60, 699, 4]
    block = shards.read_block(np.array(positions), compiled=compiled)
    assert {row: error.key for row, error in block.errors.items()} == {0: 100, 2: 4, 4: 10, 6: 4}
    assert block.payloads() == [
        b"" if row in block.errors else RECORDS[at] for row, at in enumerate(positions)
    ]


@COMPILED
def test_a_file_that_shrinks_is_an_error_and_not_a_damaged_row(tmp_path, compiled):
    shards = make(tmp_path)
    os.truncate(tmp_path / "3.rec", 2000)
    with pytest.raises(RecordIOError, match=r"3\.rec shrank") as caught:
        shards.read_block(np.array([1, 650]), compiled=compiled)
    assert not isinstance(caught.value, CorruptRecordError)


def test_neighbours_are_one_read(tmp_path, monkeypatch):
    shards, reads, read = make(tmp_path), [], system.pread_into
    monkeypatch.setattr(system, "pread_into", lambda *arguments: reads.append(arguments) or read(*arguments))
    shards.read_block(np.random.default_rng(0).permutation([*range(30, 90), *range(200, 210)]))
    assert len(reads) == 3


@needs_posix
@COMPILED
def test_more_files_than_descriptors(tmp_path, compiled):
    for at in range(400):
        (tmp_path / f"{at:03}.rec").write_bytes(frame(RECORDS[at]))

    code = f"""
import resource, numpy
from recordio.records.shards import Shards
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
shards = Shards.open({str(tmp_path)!r})
for _ in range(2):
    print(*[payload.hex() for payload in shards.read_block(numpy.arange(400), compiled={compiled})])
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [payload.hex() for payload in RECORDS[:400]] * 2


def test_files_are_found_in_sorted_order(tmp_path):
    b, a, odd = (str(write(tmp_path / name, [b"x"])) for name in ("b.rec", "a.REC", "c[1].rec"))
    (tmp_path / "._a.rec").write_bytes(b"what macOS leaves")
    assert find_files(tmp_path) == find_files(tmp_path / "*") == [a, b, odd]
    assert find_files([odd, tmp_path / "b*.rec", a]) == [odd, b, a]
    (tmp_path / "empty").mkdir()
    for source in ("empty", "*.pb", "d.rec"):
        with pytest.raises(FileNotFoundError):
            find_files(tmp_path / source)
    with pytest.raises(ValueError, match="empty"):
        find_files([])
