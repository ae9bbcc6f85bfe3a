"""What Windows and macOS do otherwise than Linux. Each test holds on all three."""

import errno
import os
import shutil
import stat
import subprocess
import sys

import numpy as np
import pytest

from recordio import Dataset, Reader, RecordIOError, RecordIter, Writer, mx
from recordio.storage import system
from recordio.storage.cache import BLOCK, Cache
from recordio.storage.files import LocalFile
from recordio.storage.paths import safe_name
from recordio.storage.ranges import RangeReader
from recordio.upkeep.extract import extract
from recordio.upkeep.split import split
from tests.records.support import names, payloads, write
from tests.support import ROOT, contents, encoded, needs_posix, numbered, picture

FILES = ["a.idx", "a.manifest", "a.rec"]
VAL = ROOT / "data" / "val"
on_windows = pytest.mark.skipif(os.name != "nt", reason="only Windows has drives and backslashes")


def python(script, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE, **options)


def recordio(*arguments, **variables):
    command = [sys.executable, "-m", "recordio", *arguments]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_no_byte_is_taken_for_a_line_break_or_the_end(tmp_path):
    records = [b"a\r\nb", b"\n", b"\x1a" * 3, b"\r"]
    with mx.recordio.MXIndexedRecordIO(tmp_path / "mx.idx", tmp_path / "mx.rec", "w") as out:
        for key, payload in enumerate(records):
            out.write_idx(key, payload)
    assert list(Reader(write(tmp_path / "a.rec", records))) == records
    assert (tmp_path / "a.rec").read_bytes() == (tmp_path / "mx.rec").read_bytes()
    assert (tmp_path / "mx.idx").read_bytes() == b"0\t0\n1\t12\n2\t24\n3\t36\n"


@pytest.mark.parametrize("compiled", [False, True])
def test_bytes_past_4_gb_are_read(tmp_path, monkeypatch, compiled):
    monkeypatch.setenv("RECORDIO_DECODER", "kernels")
    if compiled:  # Or a kernel that fell short would be covered for.
        monkeypatch.delattr(RangeReader, "_read_plain")
    fd, far = system.open_private(str(tmp_path / "sparse")), 2**32 + 8
    assert system.pwrite(fd, b"far away", far) == 8 and system.pwrite(fd, b"near", 8) == 4
    os.close(fd)
    file, out = LocalFile(str(tmp_path / "sparse")), np.zeros(12, np.uint8)
    arrays = (np.array(each, np.int64) for each in ([0, 0], [far, 8], [0, 8, 12]))
    RangeReader([file]).read(*arrays, out, compiled=compiled)
    assert out.tobytes() == b"far awaynear" and file.read(far + 4, 4) == b"away"


def test_the_cache_gives_back_its_blocks(tmp_path):
    cache, block = Cache(str(tmp_path), 40 * BLOCK), memoryview(b"\r\n\x1a" * 1000)
    cache.put("name", 7, block)
    assert cache.get("name", 7) == block and cache.get("name", 8) is None


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_dataset_that_is_open_can_be_changed(tmp_path, mode):
    path, old, new = tmp_path / "a.rec", payloads(5000), payloads(20, seed=1)
    with Reader(write(path, old)) as reader:
        for _ in range(2):
            write(path, new, **{mode: True})
        assert list(reader) == old
        assert list(Reader(path)) == (old + 2 * new if mode == "append" else new)
    assert names(tmp_path) == FILES


def test_a_read_only_dataset_can_be_overwritten(tmp_path):
    write(tmp_path / "a.rec", [b"old"]).chmod(stat.S_IREAD)
    assert list(Reader(write(tmp_path / "a.rec", [b"new"], overwrite=True))) == [b"new"]
    assert names(tmp_path) == FILES


@on_windows
def test_a_file_that_another_program_holds_is_named(tmp_path):
    path = write(tmp_path / "a.rec", [b"old"])
    with path.open("rb"), pytest.raises(PermissionError, match=r"Another program has this file open.*a\.rec"):
        write(path, [b"new"], overwrite=True)
    assert list(Reader(path)) == [b"old"] and names(tmp_path) == FILES


def test_readers_open_whole_states_while_another_process_writes(tmp_path):
    script = """
import sys, recordio
for count in range(1, 80):
    with recordio.Writer(sys.argv[1], append=count % 2 == 1, overwrite=count % 2 == 0) as out:
        for at in range(count % 2 * count, count + 1):
            out.write(b"%d" % at)
"""
    path, found = write(tmp_path / "a.rec", [b"0"]), []
    with python(script, path) as writer:
        while writer.poll() is None:
            before, found = found, list(Reader(path))
            assert found == [b"%d" % at for at in range(max(len(found), len(before)))]
    assert writer.returncode == 0 and len(Reader(path)) == 80 and names(tmp_path) == FILES


def test_a_writer_in_another_process_holds_the_lock_until_it_is_killed(tmp_path):
    script = (
        "import sys, time, recordio; out = recordio.Writer(sys.argv[1], append=True);"
        "out.write(bytes(1 << 20)); print(flush=True); time.sleep(60)"
    )
    path = write(tmp_path / "a.rec", [b"first"])
    with python(script, path) as writer:
        try:
            writer.stdout.readline()
            assert system.is_running(writer.pid)
            with pytest.raises(RecordIOError, match="another writer"):
                Writer(path, append=True)
        finally:
            writer.kill()
    assert not system.is_running(writer.pid)
    assert list(Reader(write(path, [b"next"], append=True))) == [b"first", b"next"]
    assert names(tmp_path) == FILES


def test_every_spelling_of_a_path_gives_the_same_samples(tmp_path, monkeypatch):
    folder = shutil.copytree(VAL, tmp_path / "données 猫" / "val")
    recordio("pack", folder, folder.parent / "a.rec")
    monkeypatch.chdir(tmp_path)
    spellings = [folder, folder.as_posix(), f"{folder}{os.sep}", folder.relative_to(tmp_path)]
    spellings += [folder.parent / "*.rec", tmp_path / "**" / "a.rec", os.path.join("*", "a.rec")]
    spellings.append(os.path.splitdrive(folder.parent / "*.rec")[1])
    epochs = [[contents(batch)[0] for batch in RecordIter(each, 16)] for each in spellings]
    assert len(epochs[0]) == 3 and all(epoch == epochs[0] for epoch in epochs)
    assert b"37" in recordio("info", os.path.join("*", "*.rec"))


def test_a_list_of_native_paths_is_read(tmp_path):
    files = sorted(VAL.glob("*/*"))[:4]
    spelled = [files[0], files[1].as_posix(), files[2].relative_to(VAL), f"circle\\{files[3].name}"]
    (tmp_path / "a.lst").write_text("".join(f"{at}\t{at}\t{path}\r\n" for at, path in enumerate(spelled)))
    recordio("pack", tmp_path / "a.lst", tmp_path / "a.rec", "--root", VAL)
    for stored, file in zip(Reader(tmp_path / "a.rec"), files, strict=True):
        assert file.read_bytes() in stored


@on_windows
@pytest.mark.parametrize("name", ["{outside}", "{driveless}", "..\\outside.jpg", "Q:outside.jpg"])
def test_a_list_may_not_lead_out_of_its_root(tmp_path, name):
    (outside := tmp_path / "outside.jpg").write_bytes(encoded(picture(0)))
    (root := tmp_path / "root").mkdir()
    path = name.format(outside=outside, driveless=os.path.splitdrive(outside)[1])
    (root / "a.lst").write_text(f"0\t0\t{path}\n")
    with pytest.raises(RecordIOError, match="outside the root"):
        Dataset(root / "a.lst")


@on_windows
def test_a_server_takes_backslashes_and_stays_in_its_folder(tmp_path):
    from tests.service.support import post, serving

    outside = numbered(tmp_path / "outside.rec", 2)
    numbered(tmp_path / "served" / "sub" / "a.rec", 2)
    (tmp_path / "served" / ".secrets.csv").write_text("password,hunter2\n")
    with serving(tmp_path / "served") as url:
        assert post(url, name="sub\\a.rec")[0] == 200
        for name in ("..\\outside.rec", "sub\\..\\..\\outside.rec", str(outside), "C:outside.rec", "\\a.rec"):
            assert post(url, name=name)[0] == 403
        for name in ("sub\\missing.rec", ".\\.secrets.csv", "NUL"):
            status, message = post(url, name=name)
            assert status == 404 and tmp_path.name not in message


@pytest.mark.parametrize(
    ("name", "safe"),
    [
        ("con", "con_"),
        ("NUL.jpg", "NUL_.jpg"),
        ("aux .tar.gz", "aux_ .tar.gz"),
        ("Com¹", "Com¹_"),
        ("lpt9.png", "lpt9_.png"),
        ("CONOUT$", "CONOUT$_"),
        ("condor", "condor"),
        ("com10", "com10"),
        ("a:b?.", "a_b__"),
        ("a" + "猫" * 70, "a" + "猫" * 59 + "__"),
    ],
)
def test_a_safe_name_is_no_device(name, safe):
    assert safe_name(name) == safe


def test_reserved_names_are_extracted_and_packed_again(tmp_path):
    classes = ["aux", "CON", "con", "Cat", "cat"]
    with Writer(tmp_path / "nul_.rec", classes=classes) as out:
        for label, name in enumerate(["nul.jpg", "COM1.jpg", "prn", "a.jpg", "A.jpg"]):
            out.write_image(encoded(picture(label)), label, extra={"name": name})
    extract(tmp_path / "nul_.rec", tmp_path / "out")
    assert len(list(tmp_path.glob("out/*/*.jpg"))) == 5 and (tmp_path / "out/aux_/nul_.jpg").is_file()
    recordio("pack", tmp_path / "out" / "nul_.lst", tmp_path / "again.rec")
    assert list(Reader(tmp_path / "again.rec")) == list(Reader(tmp_path / "nul_.rec"))
    assert Dataset(tmp_path / "again.rec").classes == classes


def test_outputs_that_differ_only_in_case_are_refused(tmp_path):
    with pytest.raises(ValueError, match="letter case"):
        split(numbered(tmp_path / "a.rec", 4), {f"{tmp_path}/b.rec": 0.5, f"{tmp_path}/B.rec": 0.5})
    assert names(tmp_path) == FILES


@pytest.mark.parametrize(
    ("encoding", "shown"), [("cp1252", b"caf\xe9 \\u732b"), ("utf-8", "café 猫".encode())]
)
def test_any_name_can_be_printed_in_any_encoding(tmp_path, encoding, shown):
    with Writer(path := tmp_path / "猫.rec", classes=["café 猫"]) as out:
        out.write_image(encoded(picture(0)), 0)
    assert shown in recordio("info", path, PYTHONIOENCODING=encoding)
    assert b"caf\\u00e9 \\u732b" in recordio("info", path, "--json", PYTHONIOENCODING=encoding)
    recordio("verify", path, PYTHONIOENCODING=encoding)


@needs_posix
@pytest.mark.parametrize(("refusal", "plain_syncs"), [(None, 0), (errno.ENOTSUP, 1), (errno.EIO, None)])
def test_a_full_sync_is_used_where_there_is_one(monkeypatch, refusal, plain_syncs):
    """Stands in for macOS, whose SMB mounts refuse F_FULLFSYNC."""
    asked, synced = [], []

    def control(fd, command):
        asked.append((fd, command))
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", control)
    monkeypatch.setattr(os, "fsync", synced.append)
    if plain_syncs is None:
        with pytest.raises(OSError, match="Input/output"):
            system.sync(9)
    else:
        system.sync(9)
    assert asked == [(9, 51)] and synced == [9] * (plain_syncs or 0)
