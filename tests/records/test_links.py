import os
import pickle

import pytest

from recordio import mx
from recordio.errors import CorruptRecordError, RecordIOError
from recordio.records.reader import Reader
from recordio.records.writer import RecordWriter
from recordio.upkeep.index import index
from recordio.upkeep.verify import verify
from tests.records.support import flip, names, payloads, write

RECORDS = payloads(12)


@pytest.fixture
def target(tmp_path):
    with RecordWriter(tmp_path / "real" / "a.rec") as out:
        out.meta["classes"] = ["cat"]
        for key, payload in enumerate(RECORDS, 100):
            out.write(payload, key)
    return tmp_path / "real" / "a.rec"


@pytest.fixture
def link(target, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "b.rec").symlink_to("../real/a.rec")
    return tmp_path / "links" / "b.rec"


@pytest.mark.parametrize("idx_too", [False, True])
def test_a_link_has_the_keys_classes_and_checksums_of_its_target(link, target, idx_too):
    if idx_too:
        link.with_suffix(".idx").symlink_to(target.with_suffix(".idx"))
    reader = pickle.loads(pickle.dumps(Reader(link)))
    assert (reader.meta, reader.get(103), reader.path) == ({"classes": ["cat"]}, RECORDS[3], str(link))
    assert reader.fingerprint == Reader(target).fingerprint
    flip(target, 9)
    assert [fault.key for fault in verify(link).faults] == [100]
    with pytest.raises(CorruptRecordError, match="checksum"):
        mx.recordio.MXRecordIO(link, "r").read()


def test_the_sidecars_may_lie_halfway_along_a_chain(link, target, tmp_path):
    target.rename(tmp_path / "blob")
    target.symlink_to("../blob")
    assert Reader(link).meta == {"classes": ["cat"]}


def test_an_index_beside_the_link_picks_records(link, target):
    lines = target.with_suffix(".idx").read_text().splitlines(True)
    link.with_suffix(".idx").write_text("".join(lines[1::2]))
    assert (list(Reader(link)), Reader(link).meta) == (RECORDS[1::2], {"classes": ["cat"]})
    link.with_suffix(".idx").write_text("".join(lines[:5]))
    with pytest.warns(UserWarning, match="stops before the end"):
        assert list(Reader(link)) == RECORDS[:5]


def test_a_link_does_not_see_or_index_an_unfinished_append(link, target):
    with RecordWriter(target, append=True) as out:
        out.write(bytes(1_000_000))
        assert list(Reader(link)) == RECORDS
        with pytest.raises(RecordIOError, match="unfinished"):
            index(link)
    assert len(Reader(link)) == 13


def test_indexing_and_overwriting_a_link_leave_its_target_alone(link, target):
    before = {path: path.read_bytes() for path in target.parent.iterdir()}
    index(link)
    assert names(link.parent) == ["b.idx", "b.manifest", "b.rec"]
    assert (Reader(link).meta, Reader(link).get(103)) == ({"classes": ["cat"]}, RECORDS[3])
    assert list(Reader(write(link, [b"new"], overwrite=True))) == [b"new"] and not os.path.islink(link)
    assert {path: path.read_bytes() for path in target.parent.iterdir()} == before


def test_writing_through_a_link_as_mxnet_does_drops_the_old_checksums(link, target):
    with mx.recordio.MXRecordIO(link, "w") as out:
        out.write(b"new")
    assert mx.recordio.MXRecordIO(target, "r").read() == b"new"
