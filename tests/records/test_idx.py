"""Indexes as people save them, and indexes that do not fit their records."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordio.errors import CorruptRecordError, RecordIOError
from recordio.records.decimals import format_pairs, parse_pairs
from recordio.records.idx import read_idx
from recordio.records.keys import sorted_rows
from recordio.records.reader import Reader
from recordio.records.shards import Shards
from recordio.storage.files import open_file
from tests.records.support import payloads, write

RECORDS = payloads(30)
KEYS = [3 * at % 31 for at in range(30)]
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "crcrlf": lambda text: text.replace("\n", "\r\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "no last newline": str.rstrip,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\t\n", 3) + "\n\n",
    "spaces": lambda text: text.replace("\t", "   "),
    "spaces around tabs": lambda text: text.replace("\t", " \t ").replace("\n", " \n"),
    "two tabs": lambda text: text.replace("\t", "\t\t"),
    "floats": lambda text: text.replace("\t", ".0\t").replace("\n", ".0\n"),
    "commas": lambda text: text.replace("\t", ","),
    "semicolons": lambda text: text.replace("\t", ";") + ";\n",
    "quotes": lambda text: '"' + text.replace("\t", '"\t"').replace("\n", '"\n"')[:-1],
    "more columns": lambda text: text.replace("\n", "\tnote\t\n"),
    "heading": lambda text: "Index of 2024\nkey\toffset\n" + text,
}


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.rec", RECORDS, KEYS, manifest=False)


def edit(path, change):
    idx = path.with_suffix(".idx")
    idx.write_bytes(change(idx.read_text()).encode())


def choose(path, rows):
    edit(path, lambda text: "".join(text.splitlines(True)[row] for row in rows))


@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("form", SAVED)
def test_a_saved_index_reads_like_a_clean_one(tmp_path, form, manifest):
    path = write(tmp_path / "a.rec", RECORDS, KEYS, manifest=manifest)
    edit(path, SAVED[form])
    reader = Reader(path)
    assert reader.keys == KEYS
    assert list(reader) == RECORDS


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("7\t18446744073709551615", "impossible"),
        ("7\t1.2E+07", "spreadsheet"),
        ("1.23457E+11\t0", "spreadsheet"),
        ("7", "expected a key"),
        ("7\t-4", "expected a key"),
        ("key\toffset", "expected a key"),
    ],
)
def test_a_bad_line_is_named(path, line, cause):
    edit(path, lambda text: text + line + "\n")
    with pytest.raises(CorruptRecordError, match=rf"a\.idx: line 31 .*{cause}"):
        Reader(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: b"", "lists no records"),
        (lambda text: text.decode().encode("utf-16"), "UTF-16"),
        (lambda text: text[:-2], "cut off"),
        (lambda text: b"7" * 3_000_000, "bytes long"),
        (
            lambda text: b"name\n" + b"".join(b"k" + line for line in text.splitlines(True)[1:]),
            "lost its offset",
        ),
    ],
)
def test_an_unusable_index_is_explained(path, change, cause):
    idx = path.with_suffix(".idx")
    idx.write_bytes(change(idx.read_bytes()))
    with pytest.raises(CorruptRecordError, match=cause):
        Reader(path)


@pytest.mark.parametrize("count", [5, 30, 200])
def test_another_files_index_is_refused(path, tmp_path, count):
    write(tmp_path / "b.rec", payloads(count, seed=1)).with_suffix(".idx").replace(path.with_suffix(".idx"))
    with pytest.raises(CorruptRecordError, match="recordio index"):
        Reader(path)


def test_one_wrong_offset_is_reported_when_read(path):
    offset = Reader(path).offsets[9]
    edit(path, lambda text: text.replace(f"\t{offset}\n", f"\t{offset + 4}\n"))
    with pytest.raises(CorruptRecordError, match="no record starts here") as caught:
        list(Reader(path))
    assert (caught.value.key, caught.value.offset) == (KEYS[9], offset + 4)


def test_an_index_that_stops_early_warns(path):
    choose(path, range(10))
    with pytest.warns(UserWarning, match="later records are left out"):
        assert list(Reader(path)) == RECORDS[:10]


@pytest.mark.parametrize("rows", [range(29, -1, -1), range(1, 30, 2), [10, 3, 17], [3, 3, 29, 0, 3], [5]])
def test_exactly_the_listed_records_are_read_in_their_order(path, rows):
    choose(path, rows)
    reader, wanted = Reader(path), [RECORDS[row] for row in rows]
    assert list(reader) == [reader[at] for at in range(len(rows))] == wanted
    assert list(Shards([reader]).read_block(np.arange(len(rows)))) == wanted


def test_a_gap_is_not_read(tmp_path):
    path = write(tmp_path / "a.rec", [b"a", bytes(5_000_000), b"c"], manifest=False)
    choose(path, [0, 2])
    assert len(Shards([Reader(path)]).read_block(np.arange(2)).data) < 1000


def test_an_index_elsewhere_chooses_records_and_keeps_their_checksums(tmp_path):
    path = write(tmp_path / "a.rec", RECORDS)
    offsets = Reader(path).offsets
    (tmp_path / "some.txt").write_text(f"x\t{offsets[10]}\ny\t{offsets[2]}\n")
    reader = Reader(path, index=tmp_path / "some.txt")
    assert (list(reader.keys), list(reader)) == (["x", "y"], [RECORDS[10], RECORDS[2]])
    assert reader.fingerprint != Reader(path).fingerprint
    path.write_bytes(path.read_bytes().replace(RECORDS[2], RECORDS[2][::-1]))
    with pytest.raises(CorruptRecordError, match="checksum"):
        reader.get("y")
    with pytest.raises(FileNotFoundError):
        Reader(path, index=tmp_path / "none.idx")


@pytest.mark.parametrize("key", [7, 10**15, 2**70, "a b"])
def test_a_repeated_key_is_listed_twice_and_finds_the_later_record(path, key):
    offsets = Reader(path).offsets
    edit(path, lambda _: f"{key}\t0\n1\t{offsets[1]}\n{key}\t{offsets[-1]}\n")
    reader = Reader(path)
    assert len(reader.keys) == 3
    assert {reader.get(key) for _ in range(20)} == {RECORDS[-1]}  # Before and after a lookup table is made.


@pytest.mark.parametrize("last", [70_001, 0, "x"])
def test_a_long_run_of_keys_may_end_in_any_other(tmp_path, last):
    keys = [*range(1, 70_001), last]
    (tmp_path / "a.idx").write_text("".join(f"{key}\t{8 * at}\n" for at, key in enumerate(keys)))
    found, offsets = read_idx(open_file(tmp_path / "a.idx"))
    assert list(found) == list(map(type(last), keys)) and offsets[-1] == 8 * 70_000


def test_keys_that_look_like_quotes_or_comments_survive_an_untidy_index(tmp_path):
    keys = ['"a"', "# b", '"c', "d,1;2", "e f"]
    path = write(tmp_path / "a.rec", RECORDS[:5], keys, manifest=False)
    edit(path, lambda text: text + "\n")
    assert Reader(path).keys == keys


def test_key_type_decides_what_the_text_means(tmp_path, path):
    assert Reader(path, key_type=str).get("3") == RECORDS[1]
    padded = write(tmp_path / "b.rec", [b"a", b"b"], ["007", "8"], manifest=False)
    assert Reader(padded).keys == ["007", "8"]
    assert Reader(padded, key_type=int).get(7) == b"a"
    with pytest.raises(RecordIOError, match="key_type=str"):
        Reader(write(tmp_path / "c.rec", [b"a"], ["name"]), key_type=int).get(0)


@pytest.mark.parametrize("last", [-5, 2**64, "name"])
def test_a_long_index_whose_last_key_is_of_another_sort(tmp_path, last):
    count = 70_000
    path = write(tmp_path / "a.rec", [at.to_bytes(4) for at in range(count)], manifest=False)
    edit(
        path, lambda text: "\r\n".join(text.replace(f"\n{count - 1}\t", f"\n{last}\t").split("\n")[::-1] * 2)
    )
    reader = Reader(path)
    assert reader.keys[:2] == [last, type(last)(count - 2)]
    assert list(reader) == [at.to_bytes(4) for at in reversed(range(count))] * 2


def test_sorting_in_pieces_equals_one_sort():
    values = np.random.default_rng(0).integers(-(10**6), 10**6, 2_200_000)
    pieces = list(sorted_rows(values))
    assert len(pieces) > 1
    assert np.array_equal(values[np.concatenate(pieces)], np.sort(values))
    assert all(values[one[-1]] < values[other[0]] for one, other in pairwise(pieces))


def test_index_false_ignores_the_idx_and_the_manifest(tmp_path):
    path = write(tmp_path / "a.rec", RECORDS, KEYS)
    choose(path, [4])
    reader = Reader(path, index=False)
    assert (reader.keys, list(reader)) == (range(30), RECORDS)


NUMBERS = st.integers(0, 18).flatmap(lambda digits: st.integers(0, 10**digits - 1))


@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1))
def test_numbers_are_written_and_read_as_python_does(pairs):
    text = "".join(f"{left}\t{right}\n" for left, right in pairs).encode()
    assert format_pairs(*np.array(pairs).T) == text
    assert np.array_equal(parse_pairs(text, b"\t"), np.array(pairs).T)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (b"10\t123456789\n11\t123456790\n", [[10, 11], [123456789, 123456790]]),
        (b"10\t4\n1\t48\n", [[10, 1], [4, 48]]),
        (b"10\t4\n01\t8\n", None),
        (b"10\t4\n1x\t8\n", None),
        (b"10\t4\n11 8\n", None),
        (b"\t4\n\t8\n", None),
        (b"1\t\n2\t\n", None),
    ],
)
def test_lines_of_one_width_are_read_as_strictly_as_others(lines, expected):
    pairs = parse_pairs(lines, b"\t")
    assert (pairs and [column.tolist() for column in pairs]) == expected
