"""Writing to and reading from a real S3 server."""

import itertools
import os

import pytest

from recordio.errors import RecordIOError
from recordio.records.reader import Reader
from recordio.records.shards import Shards, find_files
from recordio.records.writer import RecordWriter
from tests.records.support import fork, payloads, succeeds, write
from tests.stores import BUCKET, seaweed


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("s3")) as options:
        yield options


def objects(folder, options):
    from recordio.storage.stores import expand

    return sorted(url.rpartition("/")[2] for url in expand(f"{BUCKET}/{folder}/", options)[0])


@pytest.mark.parametrize("records", [[], payloads(50), [os.urandom(1 << 20) for _ in range(10)]], ids=len)
def test_what_is_uploaded_reads_back(options, records, tmp_path):
    url = write(f"{BUCKET}/back{len(records)}/a b+猫.rec", records, storage_options=options)
    reader = Reader(url, storage_options=options)
    assert list(reader) == records
    assert reader.fingerprint == Reader(write(tmp_path / "a.rec", records)).fingerprint
    assert find_files(f"{BUCKET}/back{len(records)}", options) == [url]


def test_folders_and_globs_are_listed_in_order(options):
    for name in ("b", "a", "deep/c"):
        write(f"{BUCKET}/list/{name}.rec", [b"x"], storage_options=options)
    a, b, c = (f"{BUCKET}/list/{name}.rec" for name in ("a", "b", "deep/c"))
    for source in ("list", "list/", "list/*.rec", "list/*", "list/[ab].rec", "l?st/*.rec"):
        assert find_files(f"{BUCKET}/{source}", options) == [a, b]
    assert find_files(f"{BUCKET}/list/**/*.rec", options) == [a, b, c]
    assert find_files(a, options) == [a]
    for source in ("lis", "list/*.pb", "list/z.rec"):
        with pytest.raises(FileNotFoundError):
            find_files(f"{BUCKET}/{source}", options)


def test_a_folder_with_brackets_in_its_name_means_itself(options):
    odd, plain = (
        write(f"{BUCKET}/odd/{name}/a.rec", [b"x"], storage_options=options) for name in ("d[1]", "d1")
    )
    for source in ("d[1]", "d[1]/", "d[1]/*.rec", "**/d[1]/a.rec"):
        assert find_files(f"{BUCKET}/odd/{source}", options) == [odd]
    assert find_files(f"{BUCKET}/odd/d[12]/*.rec", options) == [plain]


def test_nothing_is_published_early_or_replaced_unasked(options):
    url = f"{BUCKET}/asked/a.rec"
    with pytest.raises(KeyError), RecordWriter(url, storage_options=options) as out:
        out.write(b"lost")
        raise KeyError
    assert objects("asked", options) == []
    slower = RecordWriter(url, storage_options=options)
    write(url, [b"old"], storage_options=options)
    with pytest.raises(FileExistsError):
        slower.close()
    with pytest.raises(FileExistsError):
        RecordWriter(url, storage_options=options)
    with pytest.raises(ValueError, match="cannot be appended"):
        RecordWriter(url, append=True, storage_options=options)
    reader = Reader(url, storage_options=options)
    assert list(reader) == [b"old"]
    write(url, [b"new"], overwrite=True, storage_options=options)
    with pytest.raises(RecordIOError, match="changed while it was open"):
        reader[0]


def test_an_overwrite_cut_short_at_any_upload_is_old_or_new(options, monkeypatch):
    from recordio.records.upload import Upload

    url, put = f"{BUCKET}/cut/a.rec", Upload._put
    state, outcomes = payloads(3), set()
    write(url, state, storage_options=options)
    for allowed in [*range(6), 4, 5, 1, 4, 0, 3]:  # Later ones also cut short the recovery.
        calls, new = itertools.count(), payloads(4 + allowed, seed=state[0])

        def failing(self, *arguments, calls=calls, allowed=allowed):
            if next(calls) == allowed:
                raise RecordIOError("the network is down")
            put(self, *arguments)

        with monkeypatch.context() as patch, pytest.raises(RecordIOError):
            patch.setattr(Upload, "_put", failing)
            write(url, new, overwrite=True, storage_options=options)
        found = list(Reader(url, storage_options=options))
        assert found in (state, new)
        outcomes.add(found == new)
        state = found
    assert outcomes == {False, True}
    write(url, [b"last"], overwrite=True, storage_options=options)
    assert objects("cut", options) == ["a.idx", "a.manifest", "a.rec"]


def test_a_folder_synced_during_an_append_reads_as_on_disk(options, tmp_path):
    from recordio.storage.stores import Object

    def sync():
        for path in tmp_path.iterdir():
            Object(f"{BUCKET}/synced/{path.name}", options).put(path.read_bytes())

    old, more, url = payloads(5), [os.urandom(1 << 21) for _ in range(3)], f"{BUCKET}/synced/a.rec"
    write(tmp_path / "a.rec", old)
    with RecordWriter(tmp_path / "a.rec", append=True) as out:
        for record in more:
            out.write(record)
        sync()
        assert list(Reader(url, storage_options=options)) == old
    sync()  # The journal stays behind in the store.
    assert list(Reader(url, storage_options=options)) == old + more
    write(url, [b"new"], overwrite=True, storage_options=options)
    assert list(Reader(url, storage_options=options)) == [b"new"]


@pytest.mark.parametrize("prefix", ["AWS", "S3"])
def test_the_environment_can_name_the_store(options, monkeypatch, prefix):
    url = write(f"{BUCKET}/{prefix}/a.rec", [b"x"], storage_options=options)
    for name, value in options.items():
        monkeypatch.setenv(f"{prefix}_{name.upper()}", value)
    assert list(Reader(url)) == [b"x"]


def test_a_fork_can_write_list_and_fail(options):
    write(f"{BUCKET}/fork/a.rec", [b"parent"], storage_options=options)

    def work():
        long = [os.urandom(1 << 20) for _ in range(9)]
        assert (
            list(Reader(write(f"{BUCKET}/long.rec", long, storage_options=options), storage_options=options))
            == long
        )
        write(f"{BUCKET}/fork/b.rec", [b"child"], storage_options=options)
        with pytest.raises(FileNotFoundError):
            Reader(f"{BUCKET}/fork/c.rec", storage_options=options)
        return list(Shards.open(f"{BUCKET}/fork", storage_options=options).read_block([0, 1])) == [
            b"parent",
            b"child",
        ]

    assert succeeds(fork(work))


def test_wrong_options_are_named_and_the_secret_is_not(options):
    with pytest.raises(PermissionError, match="credentials") as caught:
        Reader(f"{BUCKET}/ready", storage_options=options | {"secret_access_key": "not-the-secret"})
    assert "not-the-secret" not in str(caught.value)
    with pytest.raises(ValueError, match="regoin"):
        Reader(f"{BUCKET}/ready", storage_options=options | {"regoin": "x"})
