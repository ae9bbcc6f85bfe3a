import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordio.errors import RecordIOError
from recordio.limits import MAX_LIST_LINE_BYTES
from recordio.packing.listing import deal
from recordio.sources.lists import Row, format_row, read_list
from recordio.sources.options import Opening
from recordio.sources.paths import Locator
from tools.fuzz.lists import fuzz

CLEAN = "0\t3.000000\tcat/a b.jpg\n1\t0.500000\t猫/c.png\n"
ROWS = [(0, (3.0,), "cat/a b.jpg"), (1, (0.5,), "猫/c.png")]


def rows_of(tmp_path, content):
    path = tmp_path / "a.lst"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [row[:3] for row in read_list(path)]


FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "joined with a bom each": CLEAN.replace("\n1", "\n\ufeff1").encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "no last newline": CLEAN[:-1],
    "ctrl-z": CLEAN + "\x1a",
    "integer labels": CLEAN.replace("3.000000", "3"),
    "decimal indexes": CLEAN.replace("0\t3", "0.0\t3").replace("1\t0", "1.00\t0"),
    "spaces around tabs": CLEAN.replace("\t", " \t "),
    "empty rows and columns": "\t\t\n\n" + CLEAN.replace("\n", "\t\t\n\t\t\n"),
    "title and heading": "My images\n\nindex\tlabel\tpath\n" + CLEAN,
    "repeated heading": "id\tlabel\tpath\n" + CLEAN.replace("\n1", "\nid\tlabel\tpath\n1"),
    "comment": "# made in 2020 from a.jpg\n" + CLEAN,
    "commas": CLEAN.replace("\t", ","),
    "semicolons and decimal commas": "0;3;cat/a b.jpg\n1;0,5;猫/c.png\n",
    "tabs and decimal commas": CLEAN.replace(".0", ",0").replace(".5", ",5"),
    "quoted": '"0","3","cat/a b.jpg"\n"1","0.5","猫/c.png"\n',
    "spaces": CLEAN.replace("\t", "  "),
    "tabs then spaces": "0\t3\tcat/a b.jpg\n1 0.5 猫/c.png\n",
    "caffe": "cat/a b.jpg 3\n猫/c.png 0.5\n",
    "path,label": "path,label\ncat/a b.jpg,3\n猫/c.png,0.5\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_list_as_people_save_it_reads_as_the_clean_one(tmp_path, form):
    assert rows_of(tmp_path, FORMS[form]) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.jpg\nb.jpg\n", "line 1: a path with no label"),
        ("0\ta.jpg\n", "line 1: only 2"),
        (CLEAN + "2\t1.0\t0.25", "line 3: the last line is cut off"),
        (CLEAN + "2\tcat\tb.jpg\n", "line 3: the label 'cat'"),
        (CLEAN + "2\t\t1\tb.jpg\n", "line 3: a label is blank"),
        (CLEAN + "2\t1,2\tb.jpg\n", "line 3: the comma"),
        (CLEAN + "1.23E+11\t1\tb.jpg\n", "line 3: the index"),
        (CLEAN + "-2\t1\tb.jpg\n", "line 3: the index"),
        (CLEAN + "#REF!\t1\tb.jpg\n", "line 3: the index"),
        (CLEAN + "Total\n", "line 3: only 1"),
        ("o\t1\tb.jpg\n" + CLEAN, "line 1: the index 'o'"),
        ("label\tindex\tpath\n" + CLEAN, "line 2: the heading puts a label first"),
        ("just some words\n", "no line is a row"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        ("0\t1\t" + "a" * MAX_LIST_LINE_BYTES, "line 1: over"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_ambiguous_list_is_refused_with_its_line_and_cause(tmp_path, content, message):
    with pytest.raises(RecordIOError, match=message):
        rows_of(tmp_path, content)


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1).map(lambda name: name + ".jpg"))
def test_any_name_that_is_written_reads_back(tmp_path_factory, name):
    try:
        line = format_row(7, ["1"], name)
    except RecordIOError:
        assert name[0] in " \xa0\u200b\ufeff"
    else:
        assert rows_of(tmp_path_factory.mktemp("list"), line) == [(7, (1.0,), name)]


@given(st.integers(1, 60), st.integers(1, 7), st.floats(0, 1), st.floats(0, 1))
def test_every_image_is_dealt_to_exactly_one_list(images, chunks, train, test):
    rows = [Row(index, (0,), "") for index in range(images)]
    dealt = [row.id for _, share in deal(rows, True, chunks, train, test) for row in share]
    assert sorted(dealt) == list(range(images))


def test_paths_from_another_machine_are_found_under_one_folder(tmp_path):
    for name in ("cat/1.jpg", "2.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    opening = Opening(allow_outside=True)
    locate = Locator(str(tmp_path), opening)
    given = ["cat\\1.jpg", str(tmp_path / "cat/1.jpg"), "D:\\sets\\cat\\1.jpg"]
    assert list(map(locate, given)) == ["cat/1.jpg"] * 3
    assert locate("D:\\sets\\cat\\2.jpg") == "cat/2.jpg"
    assert Locator(str(tmp_path), opening)(str(tmp_path / "cat/2.jpg")) == "cat/2.jpg"
    assert len(opening.notes) == 1


def test_an_accent_is_found_however_it_is_composed(tmp_path):
    (tmp_path / "caf\xe9.jpg").touch()
    assert Locator(str(tmp_path), Opening())("cafe\u0301.jpg") == "caf\xe9.jpg"


def test_mutated_lists_are_read_or_refused():
    assert 50 < fuzz(500, seed=1) < 450
