"""Descriptors, threads and sockets stay within one budget, however many files and loaders there are."""

import os
import shutil

import pytest

from recordio import Reader
from recordio.storage import descriptors, pool
from recordio.workers import ordered_map
from tests.records.support import write
from tests.storage.support import run
from tests.support import needs_posix

LIMITED = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"


def copies(folder, count):
    one = write(folder / "0.rec", [bytes([n]) * 3000 for n in range(4)])
    for number in range(1, count):
        for suffix in ("rec", "idx", "manifest"):
            shutil.copy(str(one).removesuffix("rec") + suffix, folder / f"{number}.{suffix}")


@needs_posix
@pytest.mark.parametrize(("compiled", "taken"), [(False, 0), (True, 0), (True, 170)])
def test_a_thousand_shards_on_64_threads(tmp_path, compiled, taken):
    copies(tmp_path, 1000)
    script = f"""
        {LIMITED}
        import os, numpy as np
        from recordio.records.shards import Shards
        from recordio.workers import ordered_map
        programs = [open(os.devnull) for _ in range({taken})]
        shards = Shards.open({str(tmp_path)!r})
        def is_right(seed):
            at = np.random.default_rng(seed).integers(0, 4000, 256)
            return [payload[0] for payload in shards.read_block(at, compiled={compiled})] == list(at % 4)
        print(sum(ordered_map(is_right, range(128), 64)))
    """
    assert run(script) == "128"


@needs_posix
def test_sockets_to_many_buckets_are_bounded(store):
    for bucket in range(12):
        copies(store.folder / f"bucket{bucket}", 10)
    store.delay = 0.01
    script = f"""
        {LIMITED}
        import os, threading, recordio
        urls = [f"s3://bucket{{n // 10}}/{{n % 10}}.rec" for n in range(120)]
        urls += [url.replace("s3:/", {store.url!r}) for url in urls]
        batches = recordio.RecordIter(urls, 16, shuffle=True, threads=64, storage_options={store.options})
        print(sum(map(len, batches)), len(os.listdir("/dev/fd")) < 128)
    """
    assert run(script) == "960 True"
    assert store.most_at_once <= 256 // 8


def test_all_threads_share_one_bound_on_requests(store, url):
    reader = Reader(url, storage_options=store.options)
    reader[0]
    store.delay = 0.1
    for found in ordered_map(reader.read_many, [range(0, 100, 10)] * 16, 16):
        assert found == store.records[::10]
    assert 10 < store.most_at_once <= descriptors.most_requests()


def test_nested_use_of_a_full_pool_ends():
    count = 3 * descriptors.most_requests()
    sums = pool.overlap(
        lambda n: sum(pool.overlap(lambda m: pool.call(lambda: n * m), range(5))), range(count)
    )
    assert list(sums) == [10 * n for n in range(count)]


def test_a_descriptor_closes_with_its_last_user():
    descriptor = descriptors.Descriptor(fd := os.open(os.devnull, os.O_RDONLY))
    other = descriptor
    del descriptor
    os.fstat(fd)
    del other
    with pytest.raises(OSError, match=r"Bad file|handle"):
        os.fstat(fd)
