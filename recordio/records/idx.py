"""The `.idx` file: lines of `key<TAB>offset`, read as MXNet writes them and as people save them."""

import codecs
import io
import re
from array import array
from collections.abc import Sequence

import numpy as np

from recordio.errors import CorruptRecordError
from recordio.records.decimals import format_pairs, parse_pairs
from recordio.records.keys import Key, Keys, RangeKeys, TextKeys, int_keys, is_run, key_text
from recordio.storage.files import File
from recordio.storage.streams import FileStream
from recordio.tables import Table, TableError, has_no_number, without_decimals

REBUILD = "Rebuild the index with `recordio index`."

INTEGER_LINES = re.compile(rb"(?:(?:0|-?[1-9][0-9]{0,3999})\n)*+")
_CLEAN_LINES = re.compile(rb"(?:[^\s\xef][^\t\n]*+(?<!\s)\t[0-9]{1,18}+\n)*+")  # \xef may begin a BOM.
_ROUNDED = re.compile(r"-?\d[.,]\d+E\+\d+")
_EXACT_LINE = re.compile(r"([^\t]*[^\t ])\t([0-9]+)")
_LEGIBLE = re.compile(r"^ *(-?[0-9]{1,18})(?:\t([0-9]{1,18}) *$|\t| *$)", re.MULTILINE)
_MOST_TITLES = 10
_KEYS_A_STEP = 1 << 16


def format_lines(keys: np.ndarray | Sequence[Key], offsets: np.ndarray) -> bytes:
    if isinstance(keys, np.ndarray) and len(keys) and keys.min() >= 0:
        return format_pairs(keys, offsets)
    pairs = zip(keys, offsets.tolist(), strict=True)
    return "".join([f"{key}\t{offset}\n" for key, offset in pairs]).encode(errors="surrogateescape")


def read_idx(file: File) -> tuple[Keys, np.ndarray]:
    """The keys and offsets, in the order of the lines. Keys are integers if all are written as such."""
    parser = _Parser(file)
    try:
        for block in parser.table.blocks(file.run_bytes // 4):
            parser.add(block)
    except TableError as error:
        raise CorruptRecordError(f"{error.cause}. {REBUILD}", file.path) from None
    return parser.finish()


def read_legible(file: File) -> tuple[Keys, np.ndarray]:
    """The integer keys of a damaged index. An impossible offset, as a failed write leaves, becomes -1."""
    keys, offsets = array("q"), array("q")
    table = Table(
        file.path, stream=io.BufferedReader(FileStream(file)), encoding="utf-8-sig", longest_line=file.size
    )
    for block in table.blocks():
        for key, offset in _LEGIBLE.findall(block) if table.ended else ():
            keys.append(int(key))
            offsets.append(int(offset or -1))
    return int_keys(np.asarray(keys)), np.asarray(offsets)


class _Parser:
    def __init__(self, file: File) -> None:
        stream = io.BufferedReader(FileStream(file), min(file.size + 1, file.request_bytes))
        if stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise CorruptRecordError("the index is UTF-16 text; save it as UTF-8", file.path)
        # A key may begin with #.
        self.table = Table(file.path, self._is_title, stream=stream, encoding="utf-8-sig", comments=False)
        # Arrays grow in place, where joining pieces would double the peak.
        self.offsets, self.numbers = array("q"), array("q")
        self.run = range(0)  # All the keys, for as long as they count up by one. Then they go to `numbers`.
        self.text: list[bytes] = []  # All the keys, once one is not an int64.

    def add(self, block: str) -> None:
        table, lines = self.table, _encoded(block)
        if not table.rows and "\t" in block:
            table.separator = "\t"
        if (pairs := parse_pairs(lines, table.separator.encode() or b"\t")) is not None:
            table.took(len(pairs[0]))
            self.offsets.frombytes(pairs[1].view(np.uint8).data)
            self._add_numbers(pairs[0])
            return
        if b"E+" not in lines and _CLEAN_LINES.fullmatch(lines):
            fields = lines.replace(b"\t", b"\n").split(b"\n")
            keys = fields[:-1:2]
            self.offsets.extend(map(int, fields[1::2]))
            table.took(len(keys))
        else:
            keys = list(map(self._add_row, table.rows_in(block)))
        text = b"\n".join([*keys, b""])
        if INTEGER_LINES.fullmatch(text):
            try:
                return self._add_numbers(np.array(list(map(int, keys)), np.int64))
            except OverflowError:
                pass
        self.text = self.text or [key_text(self.run or self.numbers)]
        self.text.append(text)

    def finish(self) -> tuple[Keys, np.ndarray]:
        offsets = np.frombuffer(self.offsets, np.int64)
        if not self.text and self.run:
            return RangeKeys(self.run.start, len(self.run)), offsets
        if not self.text:
            return int_keys(np.frombuffer(self.numbers, np.int64)), offsets
        text = b"".join(self.text)
        keys = TextKeys(text, int if INTEGER_LINES.fullmatch(text) else str)
        if self.table.titles and keys.type is str and offsets.all():
            title = self.table.titles[-1][:80]
            reason = f"{title!r} is a heading, or a key that lost its offset; remove or mend it"
            raise CorruptRecordError(reason, str(self.table.path))
        return keys, offsets

    def _add_numbers(self, keys: np.ndarray) -> None:
        if not len(keys):
            return
        first = self.run.start if self.run else int(keys[0])
        if self.text:
            self.text.append(key_text(keys.tolist()))
        elif not self.numbers and is_run(keys, first + len(self.run)):
            self.run = range(first, int(keys[-1]) + 1)
        else:
            while part := self.run[:_KEYS_A_STEP]:
                self.numbers.frombytes((np.arange(len(part)) + part.start).tobytes())
                self.run = self.run[_KEYS_A_STEP:]
            self.numbers.frombytes(keys.view(np.uint8).data)

    def _is_title(self, line: str) -> bool:
        is_row = re.match(r'"?-?\d' if self.table.separator else r'(\S+\s+)?"?-?\d', line)
        return self.table.number <= _MOST_TITLES and has_no_number(line) and not is_row

    def _add_row(self, cells: list[str]) -> bytes:
        """Keep the row's offset, and return its key."""
        key, offset = [*filter(None, cells), "", ""][:2]
        if exact := _EXACT_LINE.fullmatch(self.table.line):  # Any quotes are the key's own.
            key, offset = exact.groups()
        elif not offset.isdigit():  # As a table of floats is saved.
            key, offset = without_decimals(key), without_decimals(offset)
        is_whole = offset.isascii() and offset.isdigit()
        if _ROUNDED.fullmatch(key) or _ROUNDED.fullmatch(offset):
            cause = "a spreadsheet has rounded a number"
        elif not is_whole:
            cause = "expected a key, a tab and an offset in plain digits"
        elif len(offset) > 18:
            cause = "the offset is impossible, as after a write that failed"
        else:
            self.offsets.append(int(offset))
            return _encoded(key)
        shown = f"line {self.table.number} is {self.table.line[:80]!r}"
        raise CorruptRecordError(f"{shown}: {cause}. {REBUILD}", str(self.table.path))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
