"""The `.idx` file: lines of `key<TAB>offset`, read as MXNet writes them and as people save them."""

import codecs
import re
from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from recordio.errors import CorruptRecordError
from recordio.limits import MAX_LIST_LINE_BYTES
from recordio.records.decimals import format_pairs, parse_pairs
from recordio.records.keys import Key, Keys, TextKeys, int_keys, key_text
from recordio.storage.files import File

REBUILD = "Rebuild the index with `recordio index`."

INTEGER_LINES = re.compile(rb"(?:(?:0|-?[1-9][0-9]{0,3999})\n)*+")
_CLEAN_LINES = re.compile(rb"(?:[^\s\xef][^\t\n]*+(?<!\s)\t[0-9]{1,18}+\n)*+")  # \xef may begin a BOM.
_ROUNDED = re.compile(rb"-?\d[.,]\d+E\+\d+")
_WITH_POINT = re.compile(rb"(-?\d+)\.00?")
_QUOTED = re.compile(rb'"(.*)"')


def format_lines(keys: np.ndarray | Sequence[Key], offsets: np.ndarray) -> bytes:
    if isinstance(keys, np.ndarray) and len(keys) and keys.min() >= 0:
        return format_pairs(keys, offsets)
    pairs = zip(keys, offsets.tolist(), strict=True)
    return "".join([f"{key}\t{offset}\n" for key, offset in pairs]).encode(errors="surrogateescape")


def read_idx(file: File) -> tuple[Keys, np.ndarray]:
    """The keys and offsets, in the order of the lines. Keys are integers if all are written as such."""
    parser = _Parser(file.path)
    for lines in _whole_lines(file):
        parser.add(lines)
    return parser.finish()


def _whole_lines(file: File) -> Iterator[bytes]:
    """Runs of lines that each end in a line feed."""
    rest = b""
    for number, chunk in enumerate(file.chunks(file.run_bytes // 4)):
        if number == 0:
            if chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise CorruptRecordError("the index is UTF-16 text; save it as UTF-8", file.path)
            chunk = chunk.removeprefix(codecs.BOM_UTF8)
        chunk = rest + chunk
        # A carriage return at the very end may be half of a pair.
        end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
        lines, rest = chunk[:end], chunk[end:]
        if len(rest) > MAX_LIST_LINE_BYTES:
            raise CorruptRecordError(
                f"a line is over {MAX_LIST_LINE_BYTES:,} bytes long. {REBUILD}", file.path
            )
        if lines:
            yield _without_returns(lines) if b"\r" in lines else lines
    if rest:
        yield rest.rstrip(b"\r").replace(b"\r", b"\n") + b"\n"


def _without_returns(lines: bytes) -> bytes:
    text = np.frombuffer(lines, np.uint8)
    if text[-1] == 10 and not ((text[:-1] == 13) & (text[1:] != 10)).any():
        return lines.translate(None, b"\r")  # The usual case, and faster.
    return lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


class _Parser:
    def __init__(self, path: str) -> None:
        self.path = path
        self.line = 0
        self.heading = 0  # The last line that was taken for one.
        self.separator: bytes | None = None  # None is any run of spaces.
        # Arrays grow in place, where joining pieces would double the peak.
        self.offsets, self.numbers = array("q"), array("q")
        self.text: list[bytes] = []  # All the keys, once one is not an int64.

    def add(self, lines: bytes) -> None:
        if not self.offsets:
            last = lines.rstrip().rpartition(b"\n")[2]
            marks = [mark for mark in (b";", b",", b"|") if mark in last]
            self.separator = b"\t" if b"\t" in lines else marks[0] if marks else None
        if (pairs := parse_pairs(lines, self.separator or b" ")) is not None:
            self.line += len(pairs[0])
            self.offsets.frombytes(pairs[1].view(np.uint8).data)
            self._add_numbers(pairs[0])
            return
        if self.separator == b"\t" and b"E+" not in lines and _CLEAN_LINES.fullmatch(lines):
            fields = lines.replace(b"\t", b"\n").split(b"\n")
            keys = fields[:-1:2]
            self.offsets.extend(map(int, fields[1::2]))
            self.line += len(keys)
        else:
            keys = list(filter(None, map(self._add_line, lines.split(b"\n")[:-1])))
        text = b"\n".join([*keys, b""])
        if INTEGER_LINES.fullmatch(text):
            try:
                return self._add_numbers(np.array(list(map(int, keys)), np.int64))
            except OverflowError:
                pass
        self.text = self.text or [key_text(self.numbers)]
        self.text.append(text)

    def finish(self) -> tuple[Keys, np.ndarray]:
        offsets = np.frombuffer(self.offsets, np.int64)
        if not self.text:
            return int_keys(np.frombuffer(self.numbers, np.int64)), offsets
        text = b"".join(self.text)
        keys = TextKeys(text, int if INTEGER_LINES.fullmatch(text) else str)
        if self.heading and keys.type is str and offsets.all():
            reason = f"line {self.heading} is a heading, or a key that lost its offset; remove or mend it"
            raise CorruptRecordError(reason, self.path)
        return keys, offsets

    def _add_numbers(self, keys: np.ndarray) -> None:
        if self.text:
            self.text.append(key_text(keys.tolist()))
        else:
            self.numbers.frombytes(keys.view(np.uint8).data)

    def _add_line(self, line: bytes) -> bytes | None:
        """Keep the line's offset and return its key, unless it is an empty row or a heading."""
        self.line += 1
        fields = line.strip().removeprefix(codecs.BOM_UTF8).split(self.separator)
        fields = [field for field in fields if field.strip()]
        key, offset = (fields[0].strip(), fields[1].strip()) if len(fields) > 1 else (line.strip(), b"")
        if quoted := _QUOTED.fullmatch(offset):
            offset, key = quoted[1], quoted[1] and _QUOTED.sub(rb"\1", key).replace(b'""', b'"')
        if point := _WITH_POINT.fullmatch(offset):  # As a table of floats is saved.
            offset, key = point[1], whole[1] if (whole := _WITH_POINT.fullmatch(key)) else key
        if key and offset.isdigit() and len(offset) < 19 and not (b"E+" in key and _ROUNDED.fullmatch(key)):
            self.offsets.append(int(offset))
            return key
        if not line.strip(b' \t,;|"\x1a'):
            return None
        if (
            not self.offsets
            and self.line <= 10
            and not any(re.match(rb"-?\d", field) for field in (key, offset))
        ):
            self.heading = self.line
            return None
        if _ROUNDED.fullmatch(key) or _ROUNDED.fullmatch(offset):
            cause = "a spreadsheet has rounded a number"
        elif offset.isdigit() and key:
            cause = "the offset is impossible, as after a write that failed"
        else:
            cause = "expected a key, a tab and an offset in plain digits"
        shown = line[:80].decode(errors="replace")
        raise CorruptRecordError(f"line {self.line} is {shown!r}: {cause}. {REBUILD}", self.path)
