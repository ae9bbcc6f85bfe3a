"""Fuzz the list reader: mutated lists must give sound rows or a RecordIOError, quickly, and drop no image."""

import argparse
import random
import tempfile
import time
from pathlib import Path

from recordio.errors import RecordIOError
from recordio.sources.lists import read_list

GOLDEN = Path(__file__).parents[2] / "tests" / "fixtures" / "mxnet"
PIECES = [bytes([byte]) for byte in b"\t\n\r ,;|\"'\\.-+e019\0\xff"] + [b"\xef\xbb\xbf", b"\xff\xfe", b"nan"]
SLOW_SECONDS = 1


def mutate(data, rng):
    data = bytearray(data.replace(b"\t", rng.choice([b"\t", b"\t", b",", b";", b" "])))
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1) if rng.random() < 0.7 else rng.randrange(16)
        run = b"".join(rng.choices(PIECES, k=rng.randint(1, 2))) * rng.choice([1] * 20 + [9, 20_000])
        data[at : at + rng.choice([0, 0, 1, 5, 10_000])] = rng.choice([run, run, rng.randbytes(1), b""])
    return bytes(data)


def check(path, data):
    path.write_bytes(data)
    start = time.thread_time()
    try:
        rows = list(read_list(path))
    except RecordIOError:
        rows = None
    assert time.thread_time() - start < SLOW_SECONDS, "too slow"
    if rows is not None and b"#" not in data and not data.startswith((b"\xff\xfe", b"\xfe\xff")):
        assert all(0 <= row.id < 2**64 and row.labels and row.path for row in rows), "an unsound row"
        images = {number for number, line in enumerate(data.splitlines(), 1) if line.endswith(b".jpg")}
        assert b"\0" in data or images <= {row.line for row in rows}, "an image was dropped"
    return rows is not None


def fuzz(count, seed):
    """Returns how many of the inputs were accepted."""
    rng = random.Random(seed)
    seeds = [path.read_bytes() for path in sorted(GOLDEN.rglob("*.lst"))]
    with tempfile.TemporaryDirectory() as folder:
        accepted = 0
        for number in range(count):
            data = mutate(rng.choice(seeds), rng)
            try:
                accepted += check(Path(folder, "a.lst"), data)
            except Exception as error:
                error.add_note(f"Input {number} of seed {seed} begins {data[:200]!r}")
                raise
    return accepted


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(f"{fuzz(args.count, args.seed):,} of {args.count:,} inputs were accepted, and the rest refused.")
