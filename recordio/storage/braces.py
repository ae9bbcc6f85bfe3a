"""Brace patterns, as a shell and WebDataset expand them: `shard-{000..099}.tar` and `{train,val}.tar`."""

import math
import re
from itertools import product

from recordio.limits import MAX_BRACE_NAMES

_MOST_CHARACTERS = 2**27
_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*,[^{}]*)\}")


def expand_braces(pattern: str, most: int = MAX_BRACE_NAMES) -> list[str]:
    parts = _BRACES.split(pattern)
    spans = [re.fullmatch(r"(\d+)\.\.(\d+)", part) if at % 2 else None for at, part in enumerate(parts)]
    counts = (
        abs(int(span[2]) - int(span[1])) + 1 if span else part.count(",") + 1
        for part, span in zip(parts[1::2], spans[1::2], strict=True)
    )
    most = max(1, min(most, _MOST_CHARACTERS // max(1, len(pattern))))
    if math.prod(counts) > most:
        raise ValueError(f"{pattern[:200]} stands for more names than the limit of {most:,}")
    choices = [
        _numbers(span[1], span[2]) if span else part.split(",") if at % 2 else [part]
        for at, (part, span) in enumerate(zip(parts, spans, strict=True))
    ]
    return list(map("".join, product(*choices)))


def _numbers(first: str, last: str) -> list[str]:
    padded = any(len(end) > 1 and end[0] == "0" for end in (first, last))
    width, step = max(len(first), len(last)) * padded, 1 if int(first) <= int(last) else -1
    return [str(number).zfill(width) for number in range(int(first), int(last) + step, step)]
