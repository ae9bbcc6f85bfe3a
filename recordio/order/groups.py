"""A dataset's positions, sorted into groups such as classes, in four bytes for each sample."""

from dataclasses import dataclass

import numpy as np

# The key of a sample that belongs to no group.
NO_GROUP = np.iinfo(np.int32).max
_RUN = 1 << 20


@dataclass(frozen=True)
class Groups:
    """Group i has the members `starts[i]` up to `starts[i + 1]`. No group is empty."""

    starts: np.ndarray
    # Each member's position, or None if the dataset is in this order already.
    members: np.ndarray | None

    @classmethod
    def of(cls, keys: np.ndarray) -> "Groups":
        """From an int32 for each sample, in ascending order. `keys` may be overwritten."""
        members = None
        if (keys[1:] < keys[:-1]).any():
            # Sorting one array of (key, position) is many times faster than a stable argsort.
            packed = np.empty(len(keys), "<i8")
            halves = packed.view("<i4").reshape(-1, 2)
            halves[:, 1] = keys
            for first in range(0, len(keys), _RUN):
                own = halves[first : first + _RUN, 0].view(np.uint32)
                own[:] = np.arange(first, first + len(own))
            packed.sort()
            members = keys.view(np.uint32)
            members[:], keys = halves[:, 0].view(np.uint32), halves[:, 1]
        count = len(keys) - np.count_nonzero(keys == NO_GROUP)
        changes = np.flatnonzero(keys[1:count] != keys[: max(0, count - 1)]) + 1
        return cls(np.concatenate([[0], changes, [count]])[: None if count else 1], members)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def positions(self, members: np.ndarray) -> np.ndarray:
        return members if self.members is None else self.members[members].astype(np.int64)
