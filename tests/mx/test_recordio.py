import copy
import multiprocessing
import os
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordio
from recordio import CorruptRecordError
from recordio.mx.recordio import IRHeader, MXIndexedRecordIO, MXRecordIO, pack, pack_img, unpack, unpack_img
from recordio.records.framing import MAGIC_BYTES
from tests.support import needs_posix, picture

PAYLOADS = [b"zero", b"", b"two", MAGIC_BYTES * 2, bytes(70_000), b"five"]


def indexed(folder, flag):
    return MXIndexedRecordIO(folder / "a.idx", folder / "a.rec", flag)


@pytest.fixture(params=["mx", "manifest"])
def folder(request, tmp_path):
    """PAYLOADS under the keys 50, 40 ... 0."""
    with indexed(tmp_path, "w") if request.param == "mx" else recordio.Writer(tmp_path / "a.rec") as out:
        for at, payload in enumerate(PAYLOADS):
            out.write_idx(50 - 10 * at, payload) if request.param == "mx" else out.write(
                payload, 50 - 10 * at
            )
    return tmp_path


@given(st.lists(st.tuples(st.sampled_from([b"a", MAGIC_BYTES]), st.integers(0, 9) | st.integers(0, 70_000))))
def test_any_run_of_records_reads_back(tmp_path_factory, shapes):
    path = tmp_path_factory.getbasetemp() / "run.rec"
    payloads = [piece * (count if piece == b"a" else count % 50) for piece, count in shapes]
    out = MXRecordIO(path, "w")
    for payload in payloads:
        out.write(payload)
    assert list(iter(MXRecordIO(path, "r").read, None)) == payloads


def test_read_goes_on_from_a_seek_or_a_read_idx(folder):
    records = indexed(folder, "r")
    assert records.read() == b"zero"
    assert records.read_idx(np.float32(30)) == b"two"
    assert list(iter(records.read, None)) == PAYLOADS[3:]
    records.seek(40)
    assert list(iter(records.read, None)) == PAYLOADS[1:]
    records.reset()
    assert list(iter(records.read, None)) == PAYLOADS
    with pytest.raises(KeyError):
        records.read_idx(1)


def test_keys_and_idx_serve_as_a_list_and_a_dict(folder):
    records, keys = indexed(folder, "r"), [50, 40, 30, 20, 10, 0]
    assert records.keys == keys == records.keys
    assert (records.keys[1:3], records.keys[-1], records.keys.index(30), 20 in records.keys) == (
        [40, 30],
        0,
        2,
        True,
    )
    assert [1] + records.keys + [2] == [1, *keys, 2]  # noqa: RUF005
    assert np.array(records.keys).dtype == np.int64
    assert sorted(random.sample(records.keys, 6)) == sorted(records.idx) == sorted(keys)
    assert (records.idx[40], records.idx.get(1), len(records.idx), max(records.idx.keys())) == (
        12,
        None,
        6,
        50,
    )
    assert dict(records.idx) == records.idx.copy() == pickle.loads(pickle.dumps(records.idx))
    copy.copy(records.keys).clear()
    random.Random(0).shuffle(records.keys)
    assert records.keys != keys
    assert pickle.loads(pickle.dumps(records)).keys == keys
    records.keys.sort()
    assert [records.read_idx(key) for key in records.keys] == PAYLOADS[::-1]


def test_a_repeated_key_is_listed_twice_and_reads_the_later_record(tmp_path):
    out = indexed(tmp_path, "w")
    for key, payload in (2.7, b"old"), (5, b"other"), (2, b"new"):
        out.write_idx(key, payload)
    records = indexed(tmp_path, "r")
    assert (records.keys, list(records.idx.items())) == (out.keys, list(out.idx.items()))
    assert (records.keys, len(records.idx), records.read_idx(2)) == ([2, 5, 2], 2, b"new")


def test_records_are_there_although_the_process_never_closes(tmp_path):
    script = (
        "import os; from recordio.mx import recordio as r; out = r.MXIndexedRecordIO('a.idx', 'a.rec', 'w');"
        "out.write_idx(3, b'kept'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert recordio.Reader(tmp_path / "a.rec").get(3) == b"kept"


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_but_may_not_write(folder):
    records, out = indexed(folder, "r"), MXRecordIO(folder / "b.rec", "w")
    out.write(b"once")

    def child():
        assert (records.read(), records.read_idx(0)) == (b"zero", b"five")
        with pytest.raises(RuntimeError, match="process"):
            out.write(b"no")

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert (process.exitcode, records.read(), list(recordio.Reader(out.uri))) == (0, b"zero", [b"once"])


def test_writing_replaces_a_dataset_and_its_manifest(folder):
    indexed(folder, "w").write_idx(0, b"new")
    assert list(recordio.Reader(folder / "a.rec")) == [b"new"]


def test_a_full_disk_leaves_only_whole_records(tmp_path, monkeypatch):
    out, write = indexed(tmp_path, "w"), os.write
    out.write_idx(0, b"first")

    def fill_up(fd, data):
        write(fd, data[:5])
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="space"):
        patch.setattr(os, "write", fill_up)
        out.write_idx(1, b"lost")
    out.write_idx(2, b"third")
    assert list(iter(MXRecordIO(out.uri, "r").read, None)) == [b"first", b"third"]
    assert indexed(tmp_path, "r").read_idx(2) == b"third"


def test_damage_raises_in_its_turn_and_never_looks_like_the_end(tmp_path):
    out = MXRecordIO(tmp_path / "a.rec", "w")
    out.write(b"good")
    out.write(b"cut off here")
    os.truncate(out.uri, 24)
    records = MXRecordIO(out.uri, "r")
    assert records.read() == b"good"
    for _ in range(2):
        with pytest.raises(CorruptRecordError, match="offset 12"):
            records.read()


def test_a_manifests_checksums_are_verified(tmp_path):
    with recordio.Writer(tmp_path / "a.rec") as out:
        for payload in PAYLOADS:
            out.write(payload)
    (tmp_path / "a.rec").write_bytes((tmp_path / "a.rec").read_bytes().replace(b"five", b"fife"))
    for records in MXRecordIO(tmp_path / "a.rec", "r"), indexed(tmp_path, "r"):
        with pytest.raises(CorruptRecordError, match="key 5"):
            list(iter(records.read, None))


def test_misuse_is_explained(folder):
    with pytest.raises(ValueError, match="flag"):
        MXRecordIO(folder / "a.rec", "a")
    for kind in recordio.mx.MXNetError, FileNotFoundError:
        with pytest.raises(kind, match=r"none\.rec"):
            MXRecordIO(folder / "none.rec", "r")
    with pytest.raises(FileNotFoundError, match=r"none\.idx"):
        MXIndexedRecordIO(folder / "none.idx", folder / "a.rec", "r")
    records = indexed(folder, "r")
    with pytest.raises(AssertionError, match="needs 'w'"):
        records.write(b"")
    records.close()
    with pytest.raises(ValueError, match="closed"):
        records.read_idx(0)
    out = MXIndexedRecordIO(folder / "b.idx", folder / "b.rec", "w", str)
    with pytest.raises(ValueError, match="tab"):
        out.write_idx("a\tb", b"")
    with pytest.raises(TypeError):
        out.write("text")
    assert out.tell() == 0


@pytest.mark.parametrize(
    ("label", "flag", "back"),
    [
        (np.int64(3), 0, 3),
        ([3], 1, [3]),
        (np.array(3), 1, [3]),
        ([], 0, 0),
        ([[1, 2], [3, 4]], 4, [1, 2, 3, 4]),
    ],
)
def test_the_flag_follows_the_label(label, flag, back):
    header, body = unpack(pack(IRHeader(9, label, 1, 2), b"body"))
    assert (header.flag, np.array(header.label).tolist(), header[2:], body) == (flag, back, (1, 2), b"body")


@pytest.mark.parametrize("suffix", [".png", ".BMP", ".jpg"])
def test_images_are_packed_in_bgr_order(suffix):
    pixels = np.full((16, 16, 3), (250, 100, 10), np.uint8) if suffix == ".jpg" else picture(0)
    payload = pack_img((0, 1, 2, 0), pixels, img_fmt=suffix)
    np.testing.assert_allclose(unpack_img(payload)[1], pixels, atol=2 * (suffix == ".jpg"))
    np.testing.assert_array_equal(
        recordio.mx.image.imdecode(unpack(payload)[1]), unpack_img(payload)[1][:, :, ::-1]
    )
