"""The members of several tar files, in one numbering."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from recordio.sources.sharded.indexing import Index
from recordio.sources.tar.index import texts
from recordio.sources.trees import IMAGE_SUFFIXES, LeftOut, has_suffix


class Catalog:
    """`members` are in the order of their groups. Their `extension` is a place in `extensions`."""

    def __init__(self, indexes: Sequence[Index]) -> None:
        self.members = np.concatenate([index.tables["members"] for index in indexes])
        self.groups = np.concatenate([index.tables["groups"] for index in indexes])
        self.first_members = np.cumsum([0, *(len(index.tables["members"]) for index in indexes)])
        self.first_groups = np.cumsum([0, *(len(index.tables["groups"]) for index in indexes)])
        self.keys = np.concatenate([index.tables["keys"] for index in indexes])
        self._key_ends = np.flatnonzero(self.keys == 0)
        # Each file's folders in turn, with the file's number.
        self.folders: list[tuple[int, str]] = []
        self.left_out, extensions = LeftOut(), dict[str, int]()
        for number, index in enumerate(indexes):
            members = self.members[slice(*self.first_members[number : number + 2])]
            own = [extensions.setdefault(name, len(extensions)) for name in texts(index, "extensions")]
            members["extension"] = np.array(own, np.uint32)[members["extension"]]
            members["group"] += int(self.first_groups[number])
            self.groups["folder"][slice(*self.first_groups[number : number + 2])] += len(self.folders)
            self.folders += [(number, folder) for folder in texts(index, "folders")]
            count, first = index.meta["left_out"]
            self.left_out = LeftOut(self.left_out.count + count, (self.left_out.first + first)[:3])
        self.extensions = list(extensions)
        self.is_image = np.array([has_suffix("." + name, IMAGE_SUFFIXES) for name in extensions], bool)
        self.arrays = _commonest_arrays(indexes)

    def key(self, group: int) -> str:
        start = self._key_ends[group - 1] + 1 if group else 0
        return self.keys[start : self._key_ends[group]].tobytes().decode()

    def name(self, member: int) -> str:
        row = self.members[member]
        return f"{self.key(int(row['group']))}.{self.extensions[row['extension']]}"

    def per_group(self, of_extension: np.ndarray) -> np.ndarray:
        """How many members each group has whose extension is marked."""
        marked = self.members["group"][of_extension[self.members["extension"]]]
        return np.bincount(marked, minlength=len(self.groups))


def _commonest_arrays(indexes: Sequence[Index]) -> dict[str, tuple[str, tuple[int | None, ...]]]:
    """By extension: the dtype and number of axes that most arrays have, with a shape that covers those."""
    counts = Counter[tuple[str, str, int]]()
    shapes: dict[tuple[str, str, int], tuple[int | None, ...]] = {}
    for index in indexes:
        for extension, dtype, count, shape in index.meta["arrays"]:
            counts[kind := (extension, dtype, len(shape))] += count
            sides = zip(shapes.get(kind, shape), shape, strict=True)
            shapes[kind] = tuple(ours if ours == theirs else None for ours, theirs in sides)
    return {kind[0]: (kind[1], shapes[kind]) for kind, _ in reversed(counts.most_common())}
