"""`.keys` and `.idx` of an `MXIndexedRecordIO`: a list and a dict to their users, flat arrays underneath."""

from collections.abc import Iterator, Mapping, MutableSequence
from typing import Any

import numpy as np

from recordio.lazy import cached_property
from recordio.records.keys import RangeKeys
from recordio.records.reader import Reader


class KeyList(MutableSequence[Any]):
    """It becomes a real list the first time that it is changed, as by `random.shuffle`."""

    def __init__(self, keys: Any) -> None:
        self._keys = keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, at: Any) -> Any:
        return self._keys[at]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __eq__(self, other: object) -> bool:
        return bool(self._keys == (other._keys if isinstance(other, KeyList) else other))

    def __add__(self, other: Any) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Any) -> list[Any]:
        return [*other, *self]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        keys = np.array(self._keys, dtype)
        return np.array(keys.tolist(), dtype) if keys.dtype == object else keys

    def __repr__(self) -> str:
        return repr(self.copy())

    def __setitem__(self, at: Any, key: Any) -> None:
        self._listed()[at] = key

    def __delitem__(self, at: Any) -> None:
        del self._listed()[at]

    def insert(self, at: int, key: Any) -> None:
        self._listed().insert(at, key)

    def sort(self, **how: Any) -> None:
        self._listed().sort(**how)

    def copy(self) -> list[Any]:
        return list(self._keys)

    __copy__ = copy

    def _listed(self) -> list[Any]:
        if not isinstance(self._keys, list):
            self._keys = self.copy()
        return self._keys


class Offsets(Mapping[Any, int]):
    """Each key's offset: the later one, if it is listed twice."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def __getitem__(self, key: Any) -> int:
        return self._offsets.item(self._reader.position_of(key))

    def __iter__(self) -> Iterator[Any]:
        keys = self._reader.keys
        return iter(keys if len(self) == len(keys) else dict.fromkeys(keys))

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return repr(self.copy())

    def copy(self) -> dict[Any, int]:
        return dict(zip(self._reader.keys, self._offsets.tolist(), strict=True))

    @cached_property
    def _offsets(self) -> np.ndarray:
        return self._reader.offsets

    @cached_property
    def _count(self) -> int:
        keys = self._reader.keys
        if isinstance(keys, RangeKeys):
            return len(keys)
        ordered = np.sort(np.asarray(keys))
        return len(keys) - int(np.count_nonzero(ordered[1:] == ordered[:-1]))
