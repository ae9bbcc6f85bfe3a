"""Work in flight is bounded by bytes, whatever the sizes of the files and however many threads there are."""

import os
import random
import threading
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from recordio import Reader
from recordio.images import codec
from recordio.packing import engine, pack
from recordio.packing.conversion import Reencoded
from recordio.packing.memory import batches, map_within
from recordio.sources.rec.writer import Writer
from recordio.storage import system
from recordio.workers import Pool
from tests.packing.test_packer import tar
from tests.support import encoded, needs_posix, picture

SMALL = encoded(picture(0))


class Gauge:
    def __init__(self):
        self.now = self.peak = 0
        self._lock = threading.Lock()

    def add(self, amount):
        with self._lock:
            self.now += amount
            self.peak = max(self.peak, self.now)


def mixed_folder(root, large):
    """Many small images, which would teach a packer to take large batches, and then large ones."""
    (root / "a").mkdir(parents=True)
    for number, data in enumerate([SMALL] * 600 + [large] * 40 + ([SMALL] * 20 + [large]) * 10):
        (root / f"a/{number:04}.jpg").write_bytes(data)
    return root


@pytest.mark.parametrize("seed", range(5))
def test_a_map_keeps_its_order_and_its_budget(seed):
    sizes = random.Random(seed).choices([0, 1, 7, 40, 99, 500], k=300)
    begun = []

    def sized():
        for at, size in enumerate(sizes):
            yield at, size
            begun.append(at)

    with closing(Pool(8)) as pool:
        for expected, at in enumerate(map_within(pool, lambda at: at, sized(), 100)):
            under_way = [sizes[other] for other in begun[at:]]
            assert at == expected and (sum(under_way) <= 100 or len(under_way) == 1)
    assert at == 299


def test_a_large_item_is_a_batch_by_itself():
    sized = zip("abcdefgh", [4, 4, 4, 50, 1, 1, 1, 1], strict=True)
    assert [("".join(run), size) for run, size in batches(sized, 10, 3)] == [
        ("ab", 8),
        ("c", 4),
        ("d", 50),
        ("efg", 3),
        ("h", 1),
    ]


@pytest.mark.parametrize("threads", [2, 32])
@pytest.mark.parametrize("archived", [False, True])
def test_what_is_read_and_not_yet_written(tmp_path, monkeypatch, threads, archived):
    source, gauge = mixed_folder(tmp_path / "in", SMALL + bytes(500_000)), Gauge()
    if archived:
        files = {}
        for path in sorted(source.glob("a/*")):
            files |= {path.name: path.read_bytes(), f"{path.stem}.cls": b"0"}
        source = tar(tmp_path / "a.tar", files)
    read, write = engine._read, Writer.write_packed

    def counted(payloads, conversion, batch_bytes, positions):
        batches = read(payloads, conversion, batch_bytes, positions)
        gauge.add(sum(len(sample.content) for samples, _ in batches for sample in samples))
        return batches

    monkeypatch.setattr(engine, "_read", counted)
    monkeypatch.setattr(Writer, "write_packed", lambda *given: gauge.add(24 - len(given[1])) or write(*given))
    assert pack(source, tmp_path / "a.rec", threads=threads, memory_mb=6).records == 850
    assert gauge.now == 0 and 500_000 < gauge.peak < 8e6  # Of 25 MB.


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("resize", [8, 700])
def test_small_files_of_many_pixels(tmp_path, monkeypatch, format, resize):
    flat = codec.encode(Image.new("RGB", (700, 700)), format)
    source, gauge = mixed_folder(tmp_path / "in", flat), Gauge()
    reencode, write = Reencoded.__call__, Writer.write_packed

    def convert(self, images, total):
        """Counts the pixels of each result until it is written, and of each source while it is decoded."""
        decoded = 3 * 700 * 700 * (flat in images)
        gauge.add(decoded + 3 * resize**2 * len(images))
        outcomes = reencode(Reencoded(8), images, total)
        gauge.add(-decoded)
        return outcomes

    monkeypatch.setenv("RECORDIO_DECODER", "pillow")
    monkeypatch.setattr(Reencoded, "__call__", convert)
    monkeypatch.setattr(Writer, "write_packed", lambda *given: gauge.add(-3 * resize**2) or write(*given))
    assert pack(source, tmp_path / "a.rec", threads=32, memory_mb=12, resize=resize).records == 850
    assert gauge.now == 0 and gauge.peak < 12e6


def test_neither_memory_nor_threads_change_the_output(tmp_path):
    source = mixed_folder(tmp_path / "in", encoded(np.tile(picture(1), (8, 8, 1))))
    for name, threads, memory_mb in (("a", 1, 1), ("b", 32, 4), ("c", 2, 256)):
        pack(source, tmp_path / f"{name}.rec", resize=9, shuffle=True, threads=threads, memory_mb=memory_mb)
    assert len({(tmp_path / f"{name}.rec").read_bytes() for name in "abc"}) == 1
    assert len(Reader(tmp_path / "a.rec")) == 850


@needs_posix
def test_a_file_that_changes_or_is_a_pipe_is_named(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    for name in ("grows.jpg", "sound.jpg"):
        (tmp_path / "in" / name).write_bytes(SMALL)
    os.mkfifo(tmp_path / "in/pipe.jpg")
    read = system.pread_into

    def grow_and_read(*arguments):
        os.truncate(tmp_path / "in/grows.jpg", 10**8)
        return read(*arguments)

    monkeypatch.setattr(system, "pread_into", grow_and_read)
    assert pack(tmp_path / "in", tmp_path / "a.rec", skip_bad=True).skipped == [
        ("grows.jpg", "the file changed while it was being read"),
        ("pipe.jpg", "not a regular file"),
    ]
