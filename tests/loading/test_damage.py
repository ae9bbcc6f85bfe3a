import os

import pytest

from recordio import CorruptRecordError, Dataset, Reader, RecordIter
from recordio import transforms as T
from recordio.sources.rec.header import pack_header
from tests.stores import WebServer
from tests.support import contents, encoded, foreign, picture

JPEG = encoded(picture(0, 64, 64))
SPOILT = {0: b"junk", 4: JPEG[: len(JPEG) - 200], 7: b""}


@pytest.fixture
def spoilt(tmp_path):
    payloads = [pack_header(n, n) + SPOILT.get(n, JPEG) for n in range(10)]
    return foreign(tmp_path / "a.rec", [*payloads, b"short"], range(100, 111))


def test_the_error_names_file_key_and_offset(spoilt):
    dataset = Dataset(spoilt)[1:]
    batches = RecordIter(dataset, 3, transform=T.CenterCrop(2))
    assert batches.next().targets.tolist() == [1, 2, 3]
    for load in (batches.next, lambda: dataset[3]):
        with pytest.raises(CorruptRecordError, match=r"a\.rec, key 104") as caught:
            load()
        assert caught.value.offset == Reader(spoilt).offsets[4]


@pytest.mark.parametrize("shuffle", [False, True, "chunks"])
def test_skipped_records_become_counted_filler(spoilt, shuffle):
    batches = RecordIter(spoilt, 4, on_error="skip", shuffle=shuffle, threads=3)
    made = list(batches)
    assert sorted(label for b in made for label in b.unpadded().targets) == [1, 2, 3, 5, 6, 8, 9]
    assert sum(batch.pad for batch in made) == 5
    assert {label for b in made for label in b.targets} == {1, 2, 3, 5, 6, 8, 9}
    assert sorted(error.key for error in batches.skipped) == [100, 104, 107, 110]
    alone = RecordIter(spoilt, 4, on_error="skip", shuffle=shuffle, threads=1)
    assert list(map(contents, alone)) == list(map(contents, made))


def test_skipping_has_a_limit_for_each_epoch(spoilt):
    batches = RecordIter(spoilt, 4, on_error="skip", max_skipped=4)
    assert len(list(batches)) == len(list(batches)) == 3
    with pytest.raises(CorruptRecordError, match="max_skipped=3"):
        list(RecordIter(spoilt, 4, on_error="skip", max_skipped=3))


def test_nothing_intact_is_an_error(spoilt):
    with pytest.raises(CorruptRecordError, match="no intact record"):
        list(RecordIter(Dataset(spoilt).subset([0, 4]), 4, on_error="skip"))


def test_a_flipped_label_bit_is_caught_wherever_labels_are_read(ten):
    data = bytearray(ten.read_bytes())
    data[Reader(ten).offsets[5] + 14] ^= 1
    ten.write_bytes(data)
    for read in (lambda: list(RecordIter(ten)), lambda: Dataset(ten).labels):
        with pytest.raises(CorruptRecordError, match="key 5"):
            read()
    assert RecordIter(ten, 10, on_error="skip").next().pad == 1


def test_a_file_that_shrinks_is_never_skipped(ten):
    batches = RecordIter(ten, on_error="skip")
    ten.write_bytes(b"")
    with pytest.raises(Exception, match="shrank") as caught:
        list(batches)
    assert not isinstance(caught.value, CorruptRecordError)


@pytest.mark.parametrize("shuffle", [False, "chunks"])
def test_a_cached_record_that_does_not_decode_is_fetched_again(tmp_path, monkeypatch, shuffle):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    path = foreign(tmp_path / "a.rec", [pack_header(n, n) + JPEG for n in range(10)])
    intact, at = path.read_bytes(), Reader(path).offsets[4] + 32
    status = path.stat()

    def store_holds(data):
        """Under one version, as if only a reply had been wrong."""
        path.write_bytes(data)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    with WebServer(tmp_path) as store:
        store.etags = False
        store_holds(intact[:at] + b"??" + intact[at + 2 :])
        dataset = Dataset(f"{store.url}/a.rec", storage_options={"cache_dir": tmp_path / "cache"})
        store_holds(intact)
        with pytest.raises(CorruptRecordError):
            dataset[4]
        assert sorted(RecordIter(dataset, 10, shuffle=shuffle).next().targets) == list(range(10))


def test_labels_are_read_through_a_table_in_pieces(forty, monkeypatch):
    monkeypatch.setattr("recordio.sources.rec.labelled._RECORDS_A_TABLE", 7)
    assert Dataset([forty, forty]).labels.tolist() == [*range(40)] * 2
