"""Columns of a table, held in a few arrays. Forks share those, but would copy an object for each row."""

import io
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, Protocol, Self

import numpy as np

_RAW = "surrogateescape"  # The name of a file need not be UTF-8.


class Column(Protocol):
    """A NumPy array is one. What it gives are stored values, as a field's type loads them."""

    def __len__(self) -> int: ...

    def __getitem__(self, positions: np.ndarray, /) -> Any: ...


class Texts:
    """Text i is `data[bounds[i]:bounds[i + 1] - 1]`. A NUL follows each, and None has no bytes at all."""

    def __init__(self, data: bytes, bounds: np.ndarray) -> None:
        self.data, self.bounds = data, bounds

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> Self:
        pieces, sizes, texts = [], [np.zeros(1, np.int64)], iter(texts)
        while some := [b"" if text is None else encode(text) + b"\0" for text in islice(texts, 1 << 14)]:
            pieces.append(b"".join(some))
            sizes.append(np.fromiter(map(len, some), np.int64))
        return cls(b"".join(pieces), np.cumsum(np.concatenate(sizes)))

    @classmethod
    def of_names(cls, runs: Iterable[str]) -> Self:
        """From runs of names, in which a NUL follows each."""
        data, bounds = io.BytesIO(), [np.zeros(1, np.int64)]
        for run in map(encode, runs):
            bounds.append(np.flatnonzero(np.frombuffer(run, np.uint8) == 0) + (data.tell() + 1))
            data.write(run)
        return cls(data.getvalue(), np.concatenate(bounds))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, positions: np.ndarray) -> list[str | None]:
        return [each[:-1].decode(errors=_RAW) if each else None for each in self.encoded(positions)]

    def at(self, position: int) -> str | None:
        return self[np.array([position])][0]

    def encoded(self, positions: np.ndarray) -> list[bytes]:
        """With their NULs."""
        spans = map(slice, self.bounds[positions].tolist(), self.bounds[positions + 1].tolist())
        return list(map(self.data.__getitem__, spans))

    @property
    def present(self) -> np.ndarray:
        return np.diff(self.bounds) > 0


class Ragged:
    """Row i is `values[bounds[i]:bounds[i + 1]]`. `values` may have more axes, as boxes do."""

    def __init__(self, values: np.ndarray, lengths: Sequence[int] | np.ndarray) -> None:
        self.values, self.bounds = values, np.append(0, np.cumsum(lengths, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, positions: np.ndarray) -> list[np.ndarray]:
        spans = zip(self.bounds[positions].tolist(), self.bounds[positions + 1].tolist(), strict=True)
        return [self.values[start:end].copy() for start, end in spans]

    def rows_of(self, places: Any) -> Any:
        """The row that holds each of these places in `values`."""
        return self.bounds.searchsorted(places, "right") - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)


def encode(text: str) -> bytes:
    return text.encode(errors=_RAW)


def digest(hasher: Any, column: Any) -> None:
    """Feed a `hashlib` object with an array, or with all the arrays and bytes that a column holds."""
    if isinstance(column, np.ndarray):
        hasher.update(np.ascontiguousarray(column).reshape(-1).view(np.uint8).data)
    elif isinstance(column, bytes):
        hasher.update(column)
    else:
        for part in getattr(column, "__dict__", {}).values():
            digest(hasher, part)
