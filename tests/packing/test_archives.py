"""Tar files and arrays whose headers claim too much, and valid ones that must stream."""

import bz2
import gzip
import io
import lzma
import os
import random
import struct
import tarfile
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from numpy.lib import format as npy_format
from PIL import Image

from recordio import Reader, RecordIOError
from recordio.fields.payload import unpack_fields
from recordio.images import codec
from recordio.packing import arrays, pack
from recordio.sources import npy
from tests.support import encoded, picture

END = bytes(1024)
MB = 1 << 20


def header(name, size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


def member(name, data, kind=tarfile.REGTYPE):
    return header(name, len(data), kind) + data + bytes(-len(data) % 512)


def pax(records, kind=tarfile.XHDTYPE):
    lines = [f" {key}={value}\n" for key, value in records.items()]
    return member("pax", "".join(f"{len(line.encode()) + 6:06}{line}" for line in lines).encode(), kind)


def sparse(name, size, runs, data=b""):
    return pax({"GNU.sparse.map": runs, "GNU.sparse.realsize": size}) + member(name, data)


def npy_header(shape, descr="|u1"):
    npy_format.write_array_header_1_0(
        out := io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return out.getvalue()


def npz(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return out.getvalue()


def claiming(archive, size):
    """A zip file whose directory gives its last member another size."""
    at = archive.rindex(b"PK\1\2") + 24
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


def flipped(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


def huge_png():
    small = codec.encode(Image.new("L", (1, 1)), "PNG")
    chunk = b"IHDR" + struct.pack(">II", 11000, 11000) + small[24:29]
    return small[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + small[33:]


TEXT = member("a.txt", b"x")
LABELLED = member("a.jpg", encoded(picture(0))) + member("a.cls", b"1")
NOISE = b"".join(member(f"{n}.bin", random.Random(n).randbytes(20_000)) for n in range(9)) + END
LONG_NAME = tarfile.GNUTYPE_LONGNAME
REFUSED = {
    "long_name.tar": (lambda: header("x", 2**32, LONG_NAME) + END, "headers, at its start, are over"),
    "long_pax.tar": (lambda: TEXT + header("x", 2**32, tarfile.XHDTYPE) + END, "after a.txt, are over"),
    "chained.tar": (lambda: member("x", b"a", LONG_NAME) * 5000 + TEXT + END, "are over the limit"),
    "globals.tar": (
        lambda: b"".join(pax({n: "x" * 9000}, tarfile.XGLTYPE) + member(f"{n}.txt", b"") for n in range(99)),
        "are over the limit",
    ),
    "digits.tar": (lambda: member("x", b"1" * 60_000, tarfile.XHDTYPE) + TEXT + END, "pax header"),
    "overlaps.tar": (lambda: member("x", b"2 " * 30_000 + b"=", tarfile.XHDTYPE) + TEXT + END, "pax header"),
    "negative.tar": (lambda: TEXT + pax({"size": -1536}) + member("b", b"") + END, "not a whole tar"),
    "holes.tar": (lambda: sparse("a.bin", 500 * MB, "0,0") + END, "with a.bin it unpacks to"),
    "runs.tar": (lambda: sparse("a.bin", 9, "5,2,0,2", b"abcd") + END, "a.bin .its sizes are impossible"),
    "endless_map.tar": (
        lambda: (
            pax({"GNU.sparse.major": 1, "GNU.sparse.minor": 0}) + member("a.bin", b"9" * 12 + b"\n1" * MB)
        ),
        "are over the limit",
    ),
    "skipped.tar.bz2": (lambda: bz2.compress(header("README", 2**32)), "with README it unpacks to"),
    "many_files.tar": (lambda: b"".join(member(f"a.{n}", b"") for n in range(17_000)) + END, "16,384 files"),
    "twice.tar": (lambda: TEXT + TEXT + END, "a.txt is there twice"),
    "flipped.tar.gz": (lambda: flipped(gzip.compress(NOISE)), "not a whole tar"),
    "flipped.tar.xz": (lambda: flipped(lzma.compress(NOISE)), "not a whole tar"),
    "flipped.tar.bz2": (lambda: flipped(bz2.compress(NOISE)), "not a whole tar"),
    "array.tar": (lambda: member("a.npy", npy_header((2**40,))) + END, "sample a: its npy is cut off"),
    "hollow.tar": (lambda: member("a.npy", npy_header((10**15, 0))) + END, "sample a: .* too large"),
    "deep_json.tar": (
        lambda: LABELLED + member("a.json", b"[" * 10**5) + END,
        "sample a: .*(recursion|Stack overflow)",
    ),
    "masks.tar": (
        lambda: b"".join(member(f"a.{n}.mask.png", huge_png()) for n in range(9)) + TEXT + END,
        "sample a: its masks, decoded, are over",
    ),
    "hollow.npy": (lambda: npy_header((10**15, 0)), "are empty"),
    "no_bytes.npy": (lambda: npy_header((10**15,), "|V0"), "are empty"),
    "negative.npy": (lambda: npy_header((-1, -1)) + b"x", "impossible shape"),
    "long_header.npy": (lambda: b"\x93NUMPY\2\0\xff\xff\xff\xff", "header of the array is over"),
    "nested.npy": (lambda: b"\x93NUMPY\1\0\x28\x23" + b"(" * 9000, "header of the array is unreadable"),
    "claims.npy": (lambda: npy_header((9, 2**28)), "cut off"),
    "claims.npz": (lambda: claiming(npz({"x.npy": npy_header((9, 2**28))}), 2**32 - 2), "with x.npy it unp"),
    "bzip2.npz": (
        lambda: npz({"x.npy": npy_header((1,)) + b"x"}, zipfile.ZIP_BZIP2),
        "x.npy is encrypted, or",
    ),
    "many.npz": (lambda: npz({f"{n}.npy": b"" for n in range(1025)}), "1,025 arrays"),
}


def allocated_at_most(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def refusal(path, message):
    def call():
        with pytest.raises(RecordIOError, match=f"(?s){path.name}.*{message}"):
            pack(path, path.with_name("out.rec"))
        assert os.listdir(path.parent) == [path.name]

    return call


@pytest.mark.parametrize("name", REFUSED)
def test_bad_input_is_named_and_takes_little_memory(tmp_path, name):
    make, message = REFUSED[name]
    (tmp_path / name).write_bytes(make())
    assert allocated_at_most(refusal(tmp_path / name, message)) < 16 * MB


def test_long_json_is_not_parsed(tmp_path):
    (tmp_path / "a.tar").write_bytes(LABELLED + member("a.json", b"[" + b"[]," * 3 * MB + b"0]") + END)
    assert allocated_at_most(refusal(tmp_path / "a.tar", "sample a: its json is over")) < 40 * MB


def test_a_sample_that_is_too_large_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr("recordio.sources.tar.webdataset.MAX_RECORD_BYTES", 30 * MB)
    (tmp_path / "a.tar").write_bytes(member("a.x", bytes(20 * MB)) + member("a.y", bytes(20 * MB)) + END)
    assert allocated_at_most(refusal(tmp_path / "a.tar", "sample a is too large")) < 10 * MB
    files = {name: random.Random(name).randbytes(700) for name in "xyz"}
    (tmp_path / "a.tar").write_bytes(b"".join(member(f"a.{n}", data) for n, data in files.items()) + END)
    pack(tmp_path / "a.tar", tmp_path / "a.rec")
    assert unpack_fields(Reader(tmp_path / "a.rec")[0]) == files


def test_long_names_pax_headers_and_holes_are_read(tmp_path):
    long = "folder/" * 500 + "c"
    content = [
        pax({"comment": "of all"}, tarfile.XGLTYPE) + sparse("a.bin", 9, "1,2,6,2", b"abcd"),
        pax({"path": "é.bin", "mtime": 1.5}) + member("b.bin", b"b"),
        member(f"{long}.bin", b"c"),
    ]
    (tmp_path / "a.tar.xz").write_bytes(lzma.compress(b"".join(content) + END))
    pack(tmp_path / "a.tar.xz", tmp_path / "a.rec", names=True)
    assert list(map(unpack_fields, Reader(tmp_path / "a.rec"))) == [
        {"bin": b"\0ab\0\0\0cd\0", "name": "a"},
        {"bin": b"b", "name": "é"},
        {"bin": b"c", "name": long},
    ]


@pytest.mark.parametrize("shape", [(7, 5, 3), (300, 2), (2, 300), (1, 9), (9, 1, 1)])
@pytest.mark.parametrize("dtype", ["u1", ">f8", "u2,f4"])
def test_fortran_order_in_tiles_of_any_shape(tmp_path, monkeypatch, shape, dtype):
    for module in (npy, arrays):
        monkeypatch.setattr(module, "TILE_BYTES", 128)
    x = np.asfortranarray(np.random.RandomState(0).randint(0, 256, shape).astype(dtype))
    y = np.asfortranarray(np.random.RandomState(1).rand(shape[0], 4))
    np.savez_compressed(tmp_path / "a.npz", x=x, y=y)
    pack(tmp_path / "a.npz", tmp_path / "a.rec")
    samples = list(map(unpack_fields, Reader(tmp_path / "a.rec")))
    wanted = {name: x[name] for name in x.dtype.names} if x.dtype.names else {"x": x}
    for name, values in (wanted | {"y": y}).items():
        assert np.array_equal([sample[name] for sample in samples], values)


def test_fortran_order_streams(tmp_path, monkeypatch):
    for module in (npy, arrays):
        monkeypatch.setattr(module, "TILE_BYTES", MB // 2)
    np.save(tmp_path / "x.npy", np.zeros((400, 80_000), np.uint8, order="F"))
    assert allocated_at_most(lambda: pack(tmp_path / "x.npy", tmp_path / "a.rec")) < 8 * MB
    assert sorted(os.listdir(tmp_path)) == ["a.idx", "a.manifest", "a.rec", "x.npy"]
