import pytest

from recordio.tables import Table, TableError, plain_numbers, without_decimals


def table_of(tmp_path, text, encoding="utf-8", *arguments, **options):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    return Table(tmp_path / "a.csv", *arguments, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("mark", "\t,;|")
def test_cells_titles_and_line_numbers(tmp_path, mark, encoding):
    text = 'Pets\r\npath~label\r\n"a,b;c.jpg" ~ 3~~\r\n~~\r\n# no\r\npath~label\r\n~4'.replace("~", mark)
    with table_of(tmp_path, text, encoding) as table:
        assert [(table.number, cells) for cells in table] == [(3, ["a,b;c.jpg", "3"]), (7, ["", "4"])]
        assert (table.titles, table.separator, table.ended) == (["Pets", f"path{mark}label"], mark, False)


@pytest.mark.parametrize(
    ("line", "cells"),
    [
        ("0,3,a;b.jpg", ["0", "3", "a;b.jpg"]),
        ("1,5;2", ["1,5", "2"]),
        ("a,b.jpg 3", ["a,b.jpg", "3"]),
        ("a b.jpg,cat", ["a b.jpg", "cat"]),
    ],
)
def test_the_separator_is_the_mark_beside_a_number(tmp_path, line, cells):
    with table_of(tmp_path, line, "utf-8", lambda line: False) as table:
        assert list(table) == [cells]


def test_blocks_are_whole_lines_up_to_one_that_is_too_long(tmp_path):
    seen = []
    with table_of(tmp_path, "1,22\n" * 9 + "3" * 12 + "\n", longest_line=10) as table:
        with pytest.raises(TableError, match=r"a\.csv, line 10: over 10 bytes"):
            for block in table.blocks(7):
                seen += block.splitlines(True)
                table.took(block.count("\n"))
        assert seen == ["1,22\n"] * 9


def test_numbers_as_spreadsheets_save_them():
    assert plain_numbers("\N{MINUS SIGN}0,125\t2,5") == "-0.125\t2.5"
    with pytest.raises(ValueError, match="thousands"):
        plain_numbers("1,250")
    assert list(map(without_decimals, ["7.0", "+7,00", "7.000", "7.5"])) == ["7", "7", "7.000", "7.5"]
