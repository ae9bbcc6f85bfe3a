import os
import pickle
import shutil
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from recordio.errors import CorruptRecordError, RecordIOError
from recordio.records.framing import MAGIC_BYTES
from recordio.records.reader import Reader
from recordio.records.scan import scan
from recordio.storage.files import open_file
from tests.records.support import flip, fork, names, payloads, succeeds, write

RECORDS = payloads(200)


@pytest.fixture(params=["manifest", "idx", "scan"])
def path(request, tmp_path):
    path = write(tmp_path / "猫" / "a.rec", RECORDS, manifest=request.param == "manifest")
    if request.param == "scan":
        path.with_suffix(".idx").unlink()
    return path


def test_it_is_a_sequence(path):
    before = names(path.parent)
    with Reader(path) as reader:
        assert (len(reader), reader[-1], reader[np.int64(3)]) == (200, RECORDS[-1], RECORDS[3])
        assert list(reader[10:150][::-3]) == RECORDS[10:150][::-3]
        assert reader[5:9] == RECORDS[5:9]
        assert reader[5:9][-1] == RECORDS[8]
        assert reader.read_many([]) == []
        assert reader.read_many(range(-100, 100)) == RECORDS[-100:] + RECORDS[:100]
        assert reader.get(7.0) == reader.get(np.uint8(7)) == RECORDS[7]
    assert names(path.parent) == before
    with pytest.raises(ValueError, match="closed"):
        reader[0]


def test_wrong_positions_and_keys_raise(path):
    reader = Reader(path)
    for position in (200, -201, 2**70):
        with pytest.raises(IndexError):
            reader[position]
    for positions in ([200], [200] * 99, [-201] * 99):
        with pytest.raises(IndexError):
            reader.read_many(positions)
    for key in (200, -1, 1.5, "1", None):
        with pytest.raises(KeyError):
            reader.get(key)
    with pytest.raises(TypeError):
        reader["1"]
    with pytest.raises(TypeError):
        reader.read_many([0.5])


def test_threads_forks_and_pickles_read_alike(path):
    reader = Reader(path)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(reader.get, list(range(200)) * 5)) == RECORDS * 5
    assert succeeds(fork(lambda: list(reader) == RECORDS))
    assert list(pickle.loads(pickle.dumps(reader))) == list(reader) == RECORDS


def test_a_file_that_shrinks_raises(path):
    reader = Reader(path)
    os.truncate(path, 100)
    for read in (lambda: reader[150], lambda: list(reader), lambda: reader.read_many(range(100, 200))):
        with pytest.raises(RecordIOError, match="shrank"):
            read()


def test_a_file_that_vanishes_or_is_replaced_never_gives_other_data(path):
    reader = Reader(path)
    pickled = pickle.dumps(reader)
    write(path, payloads(300, seed=1), overwrite=True)
    with pytest.raises(RecordIOError, match="changed"):
        pickle.loads(pickled)[0]
    path.unlink()
    with pytest.raises(RecordIOError, match="vanished"):
        pickle.loads(pickled)[0]
    assert list(reader) == RECORDS


def test_the_fingerprint_follows_the_content(path, tmp_path):
    copy = shutil.copytree(path.parent, tmp_path / "copy") / "a.rec"
    other = write(tmp_path / "b.rec", [*RECORDS[:-1], RECORDS[-1][::-1]])
    assert Reader(path).fingerprint == Reader(copy).fingerprint
    assert Reader(path).fingerprint not in (
        Reader(other).fingerprint,
        Reader(other, manifest=False).fingerprint,
    )


def test_what_is_no_record_file_is_explained(tmp_path):
    (tmp_path / "a.rec").write_text("some text, not records")
    with pytest.raises(CorruptRecordError, match="not be a RecordIO file"):
        Reader(tmp_path / "a.rec")
    with pytest.raises(FileNotFoundError):
        Reader(tmp_path / "b.rec")
    with pytest.raises(IsADirectoryError):
        Reader(tmp_path)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "c.rec")
        with pytest.raises(RecordIOError, match="regular file"):
            Reader(tmp_path / "c.rec")


def test_a_cut_off_file_is_never_read_as_whole(path):
    os.truncate(path, path.stat().st_size - 4)
    with pytest.raises(CorruptRecordError, match=r"a\.rec"):
        list(Reader(path))


def test_iteration_reaches_a_damaged_record_before_it_raises(tmp_path):
    path = write(tmp_path / "a.rec", RECORDS)
    offset = int(Reader(path).offsets[50])
    flip(path, offset + 9)
    read = []
    with pytest.raises(CorruptRecordError, match="checksum") as caught:
        read.extend(Reader(path))
    assert read == RECORDS[:50]
    assert (caught.value.path, caught.value.key, caught.value.offset) == (str(path), 50, offset)
    assert Reader(path, manifest=False)[50] != RECORDS[50]


def test_a_scan_of_mixed_sizes_finds_and_sums_every_record(tmp_path):
    sizes = [3_000_001, *[70_000] * 40, *[9] * 90_000, 1_048_568, 0, *[40_002] * 30, 5]
    records = [os.urandom(size) for size in sizes]
    records[20] = records[500] = records[0][:600_000] + MAGIC_BYTES + records[0][:600_000]
    path = write(tmp_path / "a.rec", records)
    data, reader = path.read_bytes(), Reader(path)
    runs = list(scan(open_file(path)))
    assert np.array_equal(np.concatenate([run.offsets for run in runs]), reader.offsets)
    assert [payload for run in runs for payload in run.payloads()] == records
    for run in runs:
        assert run.checksums().tolist() == [
            zlib.crc32(data[a + 4 : a + n]) for a, n in zip(run.offsets, run.sizes, strict=True)
        ]
    assert list(reader) == list(Reader(path, manifest=False)) == records
    assert [reader[at] for at in (0, 20, -2)] == [records[at] for at in (0, 20, -2)]


def test_magics_that_the_writer_left_inside_payloads_start_no_record(tmp_path):
    def whole(payload):
        return MAGIC_BYTES + len(payload).to_bytes(4, "little") + payload

    records = [whole(b"abcd"), b"1234", whole(b"") * 3, MAGIC_BYTES] * 5
    (tmp_path / "a.pb").write_bytes(b"".join(map(whole, records)))
    write(tmp_path / "a.rec", [b"a neighbour with the same stem"])
    assert list(Reader(tmp_path / "a.pb")) == records


def test_raw_records_need_no_numba(path):
    code = f"import sys, recordio; list(recordio.Reader({str(path)!r})); sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
