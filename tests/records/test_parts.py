"""Records that SageMaker stored in parts, which are joined with nothing between them."""

import itertools
import struct

import numpy as np
import pytest

import recordio
from recordio import mx
from recordio.records.framing import MAGIC, MAGIC_BYTES, frame, unframe
from recordio.records.shards import Shards
from recordio.upkeep.index import index
from recordio.upkeep.merge import merge
from recordio.upkeep.repair import repair
from recordio.upkeep.verify import verify


def field(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def record(values, tail=b""):
    def entry(number, tensor):
        return field(number, field(1, b"values") + field(2, field(2, tensor)))

    return entry(2, field(1, bytes(4))) + entry(1, field(1, values) + tail)


def in_parts(payload, *cuts):
    parts = [payload[start:end] for start, end in itertools.pairwise([0, *cuts, len(payload)])]
    flags = [1, *[2] * (len(parts) - 2), 3] if cuts else [0]
    return b"".join(
        struct.pack("<II", MAGIC, flag << 29 | len(part)) + part + bytes(-len(part) % 4)
        for flag, part in zip(flags, parts, strict=True)
    )


PLAIN = record(np.float32([1.5, 2.5, 3.5, 0]).tobytes())
SHAPED = record(np.float32([1, 2, 3, 4]).tobytes(), field(3, b"\2\2"))  # Its end looks like a record's `uid`.
WITH_MAGICS = record(MAGIC_BYTES * 4)


@pytest.mark.parametrize("payload", [PLAIN, SHAPED, WITH_MAGICS])
def test_a_protobuf_record_may_be_cut_anywhere(payload):
    for cuts in itertools.combinations_with_replacement(range(len(payload) + 1), 2):
        assert unframe(in_parts(payload, *cuts)) == unframe(in_parts(payload, cuts[0])) == payload, cuts


def test_other_bytes_are_joined_bare_only_where_mxnet_cannot_have_cut():
    assert unframe(in_parts(b"abcdefgh", 4)) == b"abcd" + MAGIC_BYTES + b"efgh"
    assert unframe(in_parts(b"abcdefgh", 3)) == b"abcdefgh"
    assert unframe(in_parts(b"abcd" + MAGIC_BYTES, 4)) == b"abcd" + MAGIC_BYTES


def test_what_we_write_comes_back():
    assert len(frame(WITH_MAGICS)) > len(in_parts(WITH_MAGICS))  # As MXNet cuts it.
    for payload in (WITH_MAGICS, MAGIC_BYTES + PLAIN, PLAIN[:16] + MAGIC_BYTES + PLAIN[16:]):
        assert unframe(frame(payload)) == payload


@pytest.mark.parametrize("indexed", [False, True])
def test_every_tool_reads_them(tmp_path, indexed):
    payloads = [PLAIN, WITH_MAGICS, PLAIN, PLAIN] * 20
    cuts = itertools.cycle([(7, 18), (16,), (), (1, 2, 3), (0, 8)])
    (path := tmp_path / "a.rec").write_bytes(b"".join(in_parts(each, *next(cuts)) for each in payloads))
    if indexed:
        assert index(path).records == 80
    reader, shards, stream = recordio.Reader(path), Shards.open(path), mx.recordio.MXRecordIO(path, "r")
    assert list(reader) == [reader[at] for at in range(80)] == list(iter(stream.read, None)) == payloads
    assert shards.read_block(np.arange(80)).payloads() == payloads
    assert shards.read_heads(np.arange(80), 20).payloads() == [payload[:20] for payload in payloads]
    assert not verify(path).faults and not repair(path, tmp_path / "repaired.rec").lost
    merge(tmp_path / "merged.rec", [path])
    for name in ("repaired.rec", "merged.rec"):
        assert list(recordio.Reader(tmp_path / name)) == payloads
    assert recordio.RecordIter(path, 1).next()["features"].tolist() == [[1.5, 2.5, 3.5, 0]]


def test_one_in_parts_is_salvaged_before_a_hole(tmp_path):
    (tmp_path / "a.rec").write_bytes(in_parts(PLAIN + field(3, b"a"), 7) + b"junk" + in_parts(PLAIN, 9))
    repair(tmp_path / "a.rec", tmp_path / "b.rec")
    assert list(recordio.Reader(tmp_path / "b.rec")) == [PLAIN + field(3, b"a"), PLAIN]
