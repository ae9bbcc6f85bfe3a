"""Flips bits in, and mutates, our own .rec, .idx and manifest files, and reads them in every way.

python -m tools.fuzz.records [--flips 10000] [--mutations 20000] [--seed 0]
"""

import argparse
import contextlib
import faulthandler
import random
import struct
import tempfile
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from recordio.errors import CorruptRecordError, RecordIOError
from recordio.records.framing import MAGIC_BYTES
from recordio.records.manifest import ROW
from recordio.records.reader import Reader
from recordio.records.shards import Shards
from recordio.records.writer import RecordWriter
from recordio.storage import system

_TOKENS = [
    MAGIC_BYTES,
    b"\xff" * 4,
    b"\0" * 4,
    b"\0\0\0\x20",
    b"\0\0\0\x60",
    b"9" * 20,
    *(bytes([c]) for c in b'\t\n\r -,"'),
]
_VALUES = [0, -1, 1, 2**31, 2**63 - 1, 2**64 - 1, -(2**63), None, "str", "", b"", b"abcd", [], {}, 1.5, True]


class Sample:
    """A small dataset, with split, empty and (in one kind) large records."""

    def __init__(self, folder: str, kind: int, rng: random.Random) -> None:
        self.path = Path(folder, f"{kind}.rec")
        self.payloads = [
            MAGIC_BYTES * rng.choice([0, 0, 0, 1, 2]) + rng.randbytes(rng.randrange(24)) for _ in range(12)
        ]
        self.payloads += [b"", rng.randbytes(40_001 if kind == 3 else 8) + MAGIC_BYTES * (kind != 3)]
        count = len(self.payloads)
        self.keys = [[*range(count)], rng.sample(range(-50, 999), count), [f"k{n}" for n in range(count)]][
            kind % 3
        ]
        with RecordWriter(self.path) as out:
            out.meta["classes"] = ["cat", "dog"]
            for payload, key in zip(self.payloads, self.keys, strict=True):
                out.write(payload, key)
        self.files = {
            suffix: self.path.with_suffix(suffix).read_bytes() for suffix in (".rec", ".idx", ".manifest")
        }

    @contextlib.contextmanager
    def changed(self, files: dict[str, bytes | None]) -> Iterator[None]:
        for suffix, content in files.items():
            system.remove(str(self.path.with_suffix(suffix)))
            if content is not None:
                self.path.with_suffix(suffix).write_bytes(content)
        yield
        for suffix in files:
            self.path.with_suffix(suffix).write_bytes(self.files[suffix])


def _attempt(read: Callable[[Any], bytes], at: Any) -> bytes | None:
    try:
        return read(at)
    except CorruptRecordError:
        return None


def read_every_way(reader: Reader) -> list[bytes | None]:
    """Each payload, or None where it is reported damaged. All the ways of reading must agree."""
    positions = range(len(reader))
    found = [_attempt(reader.__getitem__, at) for at in positions]
    shards = Shards([reader])
    for compiled in (False, True):
        block = shards.read_block(np.array(positions, int)[::-1], compiled=compiled)
        assert (block.starts + block.sizes <= len(block.data) - 64).all()
        assert [_attempt(block.__getitem__, at) for at in positions] == found[::-1]
    heads = shards.read_heads(np.array(positions, int), 6)
    assert all(payload is None or heads[at] == payload[:6] for at, payload in enumerate(found))
    streamed = []
    with contextlib.suppress(CorruptRecordError):
        streamed.extend(reader)
    assert streamed == found[: [*found, None].index(None)]
    by_key = dict(zip(reader.keys, found, strict=True))
    assert all(_attempt(reader.get, key) == payload for key, payload in by_key.items())
    return found


def flip_bits(flips: int, seed: int = 0) -> Counter[str]:
    """With a manifest, every flip is reported or harmless."""
    rng, outcomes = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        samples = [Sample(folder, kind, rng) for kind in range(4)]
        for _ in range(flips):
            sample = rng.choice(samples)
            suffix = rng.choice(list(sample.files))
            content = bytearray(sample.files[suffix])
            bit = rng.randrange(8 * len(content))
            content[bit // 8] ^= 1 << bit % 8
            with sample.changed({suffix: bytes(content)}):
                try:
                    reader = Reader(sample.path)
                    found = read_every_way(reader)
                except RecordIOError:
                    outcomes[f"{suffix} reported"] += 1
                    continue
            wrong = f"bit {bit} of {sample.path.stem}{suffix} gave wrong data"
            assert reader.keys == sample.keys and reader.meta == {"classes": ["cat", "dog"]}, wrong
            assert all(ours in (None, true) for ours, true in zip(found, sample.payloads, strict=True)), wrong
            assert found.count(None) == (suffix == ".rec"), (
                f"bit {bit} of {suffix} did not cost exactly its record"
            )
            outcomes[f"{suffix} {'reported' if None in found else 'harmless'}"] += 1
    return outcomes


def _mutated(content: bytes, rng: random.Random) -> bytes:
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(data) + 1) & rng.choice([-1, -4]), rng.randrange(len(data) + 1)
        piece = rng.choice(
            [rng.choice(_TOKENS), rng.randbytes(1), bytes([rng.randrange(40)]), data[other : other + 16]]
        )
        removed = rng.choice([len(piece)] * 6 + [0, 4, 1, len(data)])
        data[at : at + removed] = piece if rng.random() < 0.9 else b""
    return bytes(data)


def _resealed(manifest: bytes, rng: random.Random) -> bytes:
    """A manifest with a wrong row or field under right checksums, as another program's fault would be."""
    size = struct.unpack("<I", manifest[-8:-4])[0]
    body, footer = bytearray(manifest[: -8 - size]), msgpack.unpackb(manifest[-8 - size : -8])
    rows_end = 16 + footer["count"] * ROW.itemsize
    if rng.random() < 0.6:
        body[16:] = _mutated(bytes(body[16:]), rng)
    footer["page_crcs"] = struct.pack("<I", zlib.crc32(body[16:rows_end]))
    footer["text_crc"] = zlib.crc32(body[rows_end:])
    if rng.random() < 0.5:
        footer[rng.choice(list(footer))] = rng.choice(_VALUES)
    packed = msgpack.packb(footer)
    packed = _mutated(packed, rng) if rng.random() < 0.2 else packed
    return bytes(body) + packed + struct.pack("<II", len(packed), zlib.crc32(packed))


def _walk(data: bytes) -> list[bytes] | None:
    """The format in the plainest terms, to check the scan against."""
    payloads, parts, at = [], [], 0
    while at < len(data):
        word = int.from_bytes(data[at + 4 : at + 8], "little")
        flag, length = word >> 29, word % 2**29
        end = at + 8 + length + -length % 4
        allowed = (2, 3) if parts else (0, 1)
        if data[at : at + 4] != MAGIC_BYTES or end > len(data) or flag not in allowed:
            return None
        parts.append(data[at + 8 : at + 8 + length])
        if flag in (0, 3):
            words = [part[n : n + 4] for part in parts for n in range(0, len(part), 4)]
            by_mxnet = MAGIC_BYTES not in words and not any(len(part) % 4 for part in parts[:-1])
            payloads.append((MAGIC_BYTES * by_mxnet).join(parts))
            parts = []
        at = end
    return None if parts else payloads


def mutate(mutations: int, seed: int = 0) -> Counter[str]:
    """Whatever the files hold, reading gives one answer or one of our errors, and never hangs."""
    rng, outcomes = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* stops before the end")
        samples = [Sample(folder, kind, rng) for kind in range(4)]
        for _ in range(mutations):
            sample, target = rng.choice(samples), rng.choice(["scan", "framing", "index", "manifest"])
            rec, idx, manifest = sample.files.values()
            files: dict[str, bytes | None] = {".manifest": None}
            if target == "manifest":
                files = {".manifest": _resealed(manifest, rng), ".idx": rng.choice([idx, None])}
            elif target == "index":
                files[".idx"] = _mutated(idx, rng)
            else:
                files |= {".rec": (rec := _mutated(rec, rng)), ".idx": None if target == "scan" else idx}
            with sample.changed(files):
                try:
                    found = read_every_way(Reader(sample.path))
                except RecordIOError:
                    found = None
            assert target != "scan" or found == _walk(rec)
            assert target != "index" or set(found or []) <= {None, *sample.payloads}
            outcomes[f"{target} {'refused' if found is None else 'read'}"] += 1
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flips", type=int, default=10_000)
    parser.add_argument("--mutations", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    faulthandler.dump_traceback_later(60 + (arguments.flips + arguments.mutations) / 20, exit=True)
    print("bit flips:", dict(sorted(flip_bits(arguments.flips, arguments.seed).items())))
    print("mutations:", dict(sorted(mutate(arguments.mutations, arguments.seed).items())))


if __name__ == "__main__":
    main()
