"""verify, index and repair."""

import errno
import os
import random

import numpy as np
import pytest

from recordio import CorruptRecordError, Dataset, Reader, Writer
from recordio.errors import RecordIOError
from recordio.records.framing import frame
from recordio.sources.rec.header import pack_header
from recordio.storage.files import LocalFile
from recordio.upkeep.index import index
from recordio.upkeep.repair import repair
from recordio.upkeep.verify import verify
from tests.support import EXPECTED, GOLDEN, encoded, picture
from tests.upkeep.makers import as_insightface_loads, foreign, images, keyed, patch

KEYS = [50, 3, 41, 7, 9, 100, 12, 13, 2, 77]


@pytest.fixture
def ours(tmp_path):
    return images(tmp_path / "a.rec", range(10), list("abcdefghij"), keys=KEYS)


def without(path, *suffixes):
    for suffix in suffixes:
        path.with_suffix(suffix).unlink()
    return path


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_mxnets_files_verify_index_and_repair_unchanged(tmp_path, name):
    path = foreign(name, tmp_path)
    before, idx = keyed(path), EXPECTED["files"][name]["idx"]
    assert verify(path).faults == []
    assert repair(path, tmp_path / "out.rec").lost == []
    if not name.startswith("face"):
        assert keyed(tmp_path / "out.rec") == before
    assert index(path).records == len(before)
    assert path.read_bytes() == (GOLDEN / name).read_bytes()
    assert idx is None or path.with_suffix(".idx").read_bytes() == (GOLDEN / idx).read_bytes()
    assert Reader(path).manifest
    assert keyed(path) == before
    assert verify(path, decode=not name.startswith("labels")).faults == []


def test_verify_notices_every_flipped_bit_and_repair_keeps_the_rest(ours, tmp_path):
    rng, before, offsets = random.Random(0), keyed(ours), Reader(ours).offsets.tolist()
    heads = [(ours, offset + rng.randrange(8)) for offset in offsets]
    files = [ours, ours.with_suffix(".idx"), ours.with_suffix(".manifest")]
    for path, at in heads + [(path, rng.randrange(path.stat().st_size)) for path in files * 25]:
        sound = path.read_bytes()
        patch(path, at, bytes([sound[at] ^ 1 << rng.randrange(8)]))
        faults = verify(ours).faults
        result = repair(ours, tmp_path / "out.rec", overwrite=True)
        hit = [int(np.searchsorted(offsets, at, "right")) - 1] if path == ours else []
        assert keyed(tmp_path / "out.rec") == [row for n, row in enumerate(before) if n not in hit]
        assert [fault.key for fault in result.lost] == [KEYS[n] for n in hit]
        if hit:
            assert [(fault.key, fault.offset) for fault in faults] == [(KEYS[hit[0]], offsets[hit[0]])]
        else:
            assert faults or keyed(ours) == before
        path.write_bytes(sound)


@pytest.mark.parametrize("lacking", [(), (".manifest",), (".manifest", ".idx")])
@pytest.mark.parametrize("damage", ["zeros", "noise", "dropped", "added", "cut", "length"])
def test_repair_finds_its_place_again(ours, tmp_path, lacking, damage):
    before, offsets = keyed(ours), Reader(ours).offsets.tolist()
    without(ours, *lacking)
    start, size = offsets[3] + 500, offsets[5] + 40 - offsets[3] - 500
    lost = {"cut": range(3, 10), "added": [3], "length": [3]}.get(damage, [3, 4, 5])
    if damage == "length":
        patch(ours, offsets[3] + 4, (offsets[5] - offsets[3] - 8).to_bytes(4, "little"))
    elif damage in ("zeros", "noise"):
        patch(ours, start, bytes(size) if damage == "zeros" else random.Random(1).randbytes(size))
    else:
        patch(
            ours, start, b"odd" * (damage == "added"), {"dropped": size + 1, "added": 0, "cut": 10**6}[damage]
        )
    damaged = ours.read_bytes()
    assert verify(ours).faults or (damage == "length" and len(lacking) == 2)
    assert repair(ours, tmp_path / "out.rec").lost
    wanted = [row for at, row in enumerate(before) if at not in lost]
    found = keyed(tmp_path / "out.rec")
    assert [payload for _, payload in found] == [payload for _, payload in wanted]
    assert found == wanted or len(lacking) == 2 or (lacking and damage in ("dropped", "added"))
    assert ours.read_bytes() == damaged


def test_repair_goes_round_a_bad_sector(ours, tmp_path, monkeypatch):
    before, bad, read = keyed(ours), (int(Reader(ours).offsets[6]) & ~511) - 1, LocalFile.read

    def failing(file, offset, size):
        if file.path == str(ours) and offset <= bad < offset + size and size != 4096:
            raise OSError(errno.EIO, "Input/output error")
        return read(file, offset, size)

    monkeypatch.setattr(LocalFile, "read", failing)
    assert [fault.key for fault in repair(ours, tmp_path / "out.rec").lost] == [KEYS[5]]
    assert keyed(tmp_path / "out.rec") == before[:5] + before[6:]


@pytest.mark.parametrize("cut", [False, True])
def test_a_repaired_face_set_loads_in_insightface(tmp_path, cut):
    path = foreign("face/scalar_labels/train.rec", tmp_path / "in")
    faces, reader = as_insightface_loads(path), Reader(path)
    offset = int(reader.offsets[reader.position_of(5)])
    patch(path, offset, b"" if cut else b"\0", 10**6 if cut else 1)
    repair(path, tmp_path / "train.rec")
    assert as_insightface_loads(tmp_path / "train.rec") == faces[:4] + ([] if cut else faces[5:])


def test_repair_refuses_its_input_and_what_is_no_dataset(ours, tmp_path):
    with pytest.raises(ValueError, match="would replace"):
        repair(ours, ours, overwrite=True)
    (tmp_path / "text.rec").write_text("not records at all")
    with pytest.raises(RecordIOError, match="no intact record"):
        repair(tmp_path / "text.rec", tmp_path / "out.rec")
    assert verify(tmp_path / "text.rec").faults


def test_decoding_finds_an_image_that_was_stored_cut_off(tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        for key in range(10):
            out.write_image(encoded(picture(key))[: -150 if key == 7 else None])
    assert verify(tmp_path / "a.rec").faults == []
    assert [fault.key for fault in verify(tmp_path / "a.rec", decode=True).faults] == [7]
    assert [fault.key for fault in repair(tmp_path / "a.rec", tmp_path / "b.rec", decode=True).lost] == [7]
    assert verify(tmp_path / "b.rec", decode=True).records == 9


def test_duplicates_are_exact_and_found_across_files(tmp_path):
    flat = np.zeros((30, 40, 3), np.uint8)
    nearly = flat.copy()
    nearly[29, 0] = 1
    first = images(tmp_path / "a.rec", range(5))
    with Writer(tmp_path / "b.rec") as out:
        out.write_image(encoded(picture(3)), [1, 2], extra={"name": "again"})
        for pixels in (flat, nearly, flat):
            out.write_image(encoded(pixels, "BMP"))
    found = verify(tmp_path).duplicates
    assert [[(os.path.basename(path), key) for path, key in group] for group in found] == [
        [("a.rec", 3), ("b.rec", 0)],
        [("b.rec", 1), ("b.rec", 3)],
    ]
    assert verify(first).duplicates == []


@pytest.mark.parametrize("lacking", [(), (".manifest",)])
def test_duplicates_among_many_raw_records(tmp_path, lacking):
    with Writer(tmp_path / "a.rec") as out:
        for number in range(40_000):
            out.write(b"%d" % (number % 39_000))
    found = verify(without(tmp_path / "a.rec", *lacking)).duplicates
    assert [[key for _, key in group] for group in found] == [[n, n + 39_000] for n in range(1000)]


def test_index_replaces_failing_checksums_only_by_force(ours):
    patch(ours, int(Reader(ours).offsets[2]) + 700, b"edit")
    manifest = ours.with_suffix(".manifest").read_bytes()
    with pytest.raises(CorruptRecordError, match=r"key 41.*--force"):
        index(ours)
    assert ours.with_suffix(".manifest").read_bytes() == manifest
    index(ours, force=True)
    assert verify(ours).faults == []
    assert (list(Reader(ours).keys), Dataset(ours).classes) == (KEYS, list("abcdefghij"))


@pytest.mark.parametrize("lacking", [(), (".manifest",), (".idx",)])
def test_index_keeps_keys_and_takes_in_records_added_since(ours, lacking):
    before, added = keyed(ours), pack_header(1, 0) + encoded(picture(99))
    patch(without(ours, *lacking), 10**6, frame(added))
    assert verify(ours).faults
    index(ours)
    assert keyed(ours) == [*before, (101, added)]


@pytest.mark.parametrize("lacking", [(), (".manifest",)])
def test_index_mends_impossible_offsets_and_keeps_the_old_file(ours, lacking):
    before, idx = keyed(without(ours, *lacking)), ours.with_suffix(".idx")
    lines = idx.read_text().splitlines(keepends=True)
    broken = "".join(lines[:3] + [f"{key}\t18446744073709551615\n" for key in KEYS[3:]])
    idx.write_text(broken)
    assert verify(ours).faults
    index(ours)
    assert keyed(ours) == before
    assert ours.with_suffix(".idx.old1").read_text() == broken


def test_another_files_index_is_set_aside(ours, tmp_path):
    payloads = list(Reader(without(ours, ".manifest")))
    ours.with_suffix(".idx").write_bytes((GOLDEN / "plain/sparse_keys.idx").read_bytes())
    assert verify(ours).faults
    assert repair(ours, tmp_path / "out.rec").lost == []
    index(ours)
    assert keyed(ours) == keyed(tmp_path / "out.rec") == list(enumerate(payloads))


def test_an_index_that_picks_records_goes_on_picking_them(ours):
    before, idx = keyed(without(ours, ".manifest")), ours.with_suffix(".idx")
    idx.write_text("".join(idx.read_text().splitlines(keepends=True)[1::2]))
    assert "leaves out" in verify(ours).faults[0].reason
    index(ours)
    assert (keyed(ours), verify(ours).faults) == (before[1::2], [])
    index(ours, everything=True)
    assert sorted(Reader(ours)) == sorted(payload for _, payload in before)


def test_a_face_set_with_no_index_gets_its_keys_back(tmp_path):
    path = foreign("face/array_labels/train.rec", tmp_path)
    before = dict(keyed(path))
    index(without(path, ".idx"))
    assert dict(keyed(path)) == before


def test_index_writes_the_label_summary_that_a_writer_would(tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        for label in ([1, 2], 3, [4, 5, 6]):
            out.write_image(picture(0, 200, 200), label)
    summary = Reader(tmp_path / "a.rec").meta["labels"]
    index(without(tmp_path / "a.rec", ".manifest"))
    assert Reader(tmp_path / "a.rec").meta["labels"] == summary


def test_index_goes_by_lengths_and_not_by_magics(tmp_path):
    path = foreign("plain/magic.rec", tmp_path)
    # As SageMaker writes it: a payload that holds what looks like a record, and is not split there.
    inner = frame(b"inner") * 9
    patch(without(path, ".idx"), 10**6, inner[:4] + len(inner).to_bytes(4, "little") + inner + frame(b"last"))
    before = keyed(path)
    index(path)
    assert keyed(path) == before
    assert len(before) == 19


@pytest.mark.parametrize("dropped", [7, 40, 160])
def test_records_that_moved_keep_their_keys_with_only_an_idx(tmp_path, dropped):
    sizes = random.Random(0).choices(range(200, 240, 4), k=300)
    with Writer(tmp_path / "a.rec") as out:
        for key, size in enumerate(sizes):
            out.write(random.Random(key).randbytes(size), 1000 - key)
    path = tmp_path / "a.rec"
    before, offsets = keyed(path), Reader(path).offsets.tolist()
    path.with_suffix(".manifest").unlink()
    for position in (200, 100):
        patch(path, offsets[position] + 2, b"", replacing=dropped)
    result = repair(path, tmp_path / "b.rec")
    assert keyed(tmp_path / "b.rec") == before[:100] + before[101:200] + before[201:]
    assert [fault.key for fault in result.lost if fault.key is not None] == [900, 800]
