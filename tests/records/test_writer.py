import os
import pickle
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordio.errors import CorruptRecordError, RecordIOError
from recordio.records.framing import MAGIC_BYTES, frame, unframe
from recordio.records.names import refuse_overlap
from recordio.records.reader import Reader
from recordio.records.shards import Shards
from recordio.records.writer import RecordWriter
from tests.records.support import fork, names, payloads, succeeds, write

RECORDS = payloads(30)
FILES = ["a.idx", "a.manifest", "a.rec"]
PAYLOADS = st.lists(st.sampled_from([MAGIC_BYTES, b"a", b"abcd", bytes(3000), MAGIC_BYTES[:2]])).map(b"".join)
INTEGERS = st.integers(-3, 30) | st.integers(2**63 - 2, 2**63 + 2) | st.integers(-(2**70), 2**70)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.rec"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@given(st.lists(PAYLOADS, max_size=6))
def test_any_payloads_come_back(tmp_path_factory, records):
    path = write(tmp_path_factory.mktemp("any") / "a.rec", records)
    assert path.read_bytes() == b"".join(map(frame, records))
    assert list(Reader(path)) == [unframe(frame(payload)) for payload in records] == records


@given(st.lists(st.lists(st.none() | INTEGERS, max_size=8), min_size=1, max_size=3))
def test_keys_default_to_the_largest_plus_one_and_never_repeat(tmp_path_factory, appends):
    path, taken = tmp_path_factory.mktemp("keys") / "a.rec", []
    for keys in appends:
        with RecordWriter(path, append=True) as out:
            for key in keys:
                if key in taken:
                    with pytest.raises(ValueError, match="already"):
                        out.write(b"", key)
                    continue
                taken.append(max(taken, default=-1) + 1 if key is None else key)
                assert out.write(b"%d" % taken[-1], key) == taken[-1]
    for reader in (Reader(path), Reader(path, manifest=False)):
        assert reader.keys == taken
        assert [reader.get(key) for key in taken] == [b"%d" % key for key in taken]


def test_a_huge_key_after_many_small_ones(path):
    keys = [*range(20_000), 2**64, 20_001]
    assert Reader(write(path, [b"x"] * len(keys), keys)).keys == keys


def test_refused_records_leave_the_writer_usable(path):
    with RecordWriter(path) as out:
        out.write(bytearray(b"a"), "猫 1")
        for key in ("猫 1", None, 3, "", "a\tb", "a\n", " a"):
            with pytest.raises(ValueError):
                out.write(b"", key)
        for payload, key in [("text", "b"), (5, "b"), (np.array([None]), "b"), (b"", 1.5)]:
            with pytest.raises(TypeError):
                out.write(payload, key)
        with pytest.raises(ValueError, match="at most"):
            out.write(np.zeros(2**29, np.uint8), "b")
        with pytest.raises(TypeError, match="pickled"):
            pickle.dumps(out)
        out.write(np.arange(4, dtype="u1")[::2], "b")
    assert dict(zip(Reader(path).keys, Reader(path), strict=True)) == {"猫 1": b"a", "b": b"\0\2"}
    with pytest.raises(ValueError, match="closed"):
        out.write(b"", "c")


def test_nothing_is_replaced_unasked(path):
    slow = RecordWriter(path)
    path.write_bytes(frame(b"another program's"))
    with pytest.raises(FileExistsError):
        slow.close()
    for other in (path, path.with_suffix("")):
        with pytest.raises(FileExistsError):
            RecordWriter(other)
    assert contents(path.parent) == {"a.rec": frame(b"another program's")}
    path.chmod(0o600)
    assert list(Reader(write(path, RECORDS, overwrite=True))) == RECORDS
    if os.name == "posix":
        assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}


@pytest.mark.parametrize("mode", [None, "append", "overwrite"])
def test_an_exception_publishes_nothing(path, mode):
    if mode:
        write(path, RECORDS)
    before = contents(path.parent)
    with pytest.raises(KeyboardInterrupt), RecordWriter(path, **({mode: True} if mode else {})) as out:
        out.write(bytes(1_000_000))
        assert list(Reader(path)) == RECORDS if mode else not path.exists()
        raise KeyboardInterrupt
    assert contents(path.parent) == before


def test_a_writer_that_is_never_closed_says_so(path):
    with pytest.warns(UserWarning, match="never closed"):
        RecordWriter(path).write(b"a")
    assert names(path.parent) == []


def test_a_full_disk_is_not_forgotten(path, monkeypatch):
    out = RecordWriter(path)
    with open("/dev/full", "wb") as full:
        os.dup2(full.fileno(), out._rec.fileno())
    with pytest.raises(OSError, match=r"No space.*a\.rec"):
        out.write(bytes(1_000_000))
    with pytest.raises(RecordIOError, match="earlier error"):
        out.close()
    assert names(path.parent) == []


def test_an_append_keeps_the_metadata_and_equals_one_write(path, tmp_path):
    with RecordWriter(path) as out:
        out.meta["classes"] = ["cat"]
    reader = Reader(write(path, RECORDS[:10], append=True))
    write(path, RECORDS[10:], append=True)
    assert list(reader) == RECORDS[:10]
    with RecordWriter(tmp_path / "whole" / "a.rec") as out:
        out.meta["classes"] = ["cat"]
        for payload in RECORDS:
            out.write(payload)
    assert contents(tmp_path / "whole") == {name: (tmp_path / name).read_bytes() for name in FILES}


def test_readers_open_whole_states_while_a_writer_is_at_work(path):
    write(path, [b"0"])

    def change():
        for count in range(1, 80):
            if count % 2:
                write(path, [b"%d" % count], append=True)
            else:
                write(path, [b"%d" % at for at in range(count + 1)], overwrite=True)
        return True

    child, found = fork(change), []
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        before, found = found, list(Reader(path))
        assert found == [b"%d" % at for at in range(max(len(found), len(before)))]
    assert ended[1] == 0


def test_appending_to_a_link_or_a_torn_file_is_refused(path, tmp_path):
    write(path, RECORDS, manifest=False)
    (tmp_path / "b.rec").symlink_to(path)
    with pytest.raises(RecordIOError, match="link"):
        RecordWriter(tmp_path / "b.rec", append=True)
    os.truncate(path, path.stat().st_size - 4)
    with pytest.raises(CorruptRecordError, match="cut off"):
        RecordWriter(path, append=True)


def test_a_second_writer_is_refused_until_the_first_dies(path):
    write(path, RECORDS)
    ready, signal_ready = os.pipe()

    def hold():
        out = RecordWriter(path, append=True)
        out.write(bytes(1_000_000))
        fork(
            lambda: os.write(signal_ready, b"%d" % os.getpid()) and time.sleep(30)
        )  # A worker, which lives on.
        time.sleep(30)

    child = fork(hold)
    worker = int(os.read(ready, 20))
    try:
        with pytest.raises(RecordIOError, match="another writer"):
            RecordWriter(path, overwrite=True)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        assert list(Reader(write(path, [b"next"], append=True))) == [*RECORDS, b"next"]
    finally:
        os.kill(worker, signal.SIGKILL)


def test_a_journal_never_cuts_a_file_that_it_is_not_about(path):
    write(path, RECORDS)
    assert succeeds(fork(lambda: RecordWriter(path, append=True) and os._exit(0)))
    path.write_bytes(other := frame(bytes(9000)))
    with pytest.raises(CorruptRecordError, match="journal"):
        RecordWriter(path, append=True)
    assert path.read_bytes() == other


def test_threads_may_share_a_writer_and_forks_may_not(path):
    def write_in_fork():
        with pytest.raises(RecordIOError, match="process"):
            out.write(b"lost")
        out.abort()
        return True

    with RecordWriter(path) as out:
        assert succeeds(fork(write_in_fork))
        with ThreadPoolExecutor(4) as pool:
            keys = list(pool.map(out.write, records := payloads(3000, longest=2000)))
    assert list(map(Reader(path).get, keys)) == records


@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("rows", [range(30), range(4, 10), [9, 8, 0], [0, 2, 4]])
def test_a_block_is_copied_as_its_payloads_would_be(path, tmp_path, rows, manifest):
    block = Shards.open(write(path, RECORDS, manifest=manifest)).read_block(np.array(rows))
    with RecordWriter(tmp_path / "copy" / "a.rec") as out:
        out.write(b"first")
        out.write_block(block)
        block.data[block.starts[0]] ^= 1
        out.write_block(block, np.arange(len(rows))[::-1] + 100)
        block.data[block.starts[1] :][:4] = list(MAGIC_BYTES)
        out.write_block(block)
    plain = [RECORDS[row] for row in rows]
    edited = [bytes([plain[0][0] ^ 1]) + plain[0][1:], *plain[1:]]
    wanted = [b"first", *plain, *edited, edited[0], MAGIC_BYTES + edited[1][4:], *edited[2:]]
    count = len(rows)
    keys = [*range(count + 1), *range(99 + count, 99, -1), *range(100 + count, 100 + 2 * count)]
    assert contents(tmp_path / "copy") == contents(write(tmp_path / "one" / "a.rec", wanted, keys).parent)


@pytest.mark.parametrize("keys", [[50, 50], [3, 60], [60, 40]])
def test_a_key_repeated_in_a_block_publishes_nothing(path, keys):
    block = Shards.open(write(path, RECORDS)).read_block(np.arange(2))
    with pytest.raises(ValueError, match="already"), RecordWriter(path, append=True) as out:
        out.write(b"", 40)
        out.write_block(block, np.array(keys))
    assert list(Reader(path)) == RECORDS


def test_an_output_that_is_an_input_is_refused(path, tmp_path):
    write(path, RECORDS)
    (tmp_path / "link.rec").symlink_to(path)
    for source in (path, tmp_path / "link.rec", tmp_path / "a.idx"):
        with pytest.raises(ValueError, match="would replace"):
            refuse_overlap(path, [tmp_path / "other.rec", source])
    refuse_overlap(tmp_path / "b.rec", [path])


@pytest.mark.skipif("RECORDIO_MXNET_PYTHON" not in os.environ, reason="RECORDIO_MXNET_PYTHON is not set")
def test_mxnet_reads_what_we_write_and_append(path):
    records = [*RECORDS, MAGIC_BYTES * 40_000 + b"a"]
    write(write(path, records[:9]), records[9:], append=True)
    code = (
        "import sys, mxnet; file = mxnet.recordio.MXIndexedRecordIO(sys.argv[1], sys.argv[2], 'r');"
        "print(*[file.read_idx(key).hex() for key in file.keys])"
    )
    command = [os.environ["RECORDIO_MXNET_PYTHON"], "-c", code, path.with_suffix(".idx"), path]
    assert subprocess.check_output(command, text=True).split() == [payload.hex() for payload in records]
