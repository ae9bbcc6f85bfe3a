"""What a dataset's manifest and `.idx` say of it, read without trusting either."""

from array import array
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recordio.errors import CorruptRecordError, RecordIOError
from recordio.records.idx import read_idx, read_legible
from recordio.records.keys import Key, Keys
from recordio.records.manifest import Manifest
from recordio.records.names import Names
from recordio.records.reader import open_dataset
from recordio.storage.files import Options, PathLike


class Fault(NamedTuple):
    path: str
    key: Key | None
    offset: int | None
    reason: str

    @classmethod
    def of(cls, error: RecordIOError, path: str) -> "Fault":
        if not isinstance(error, CorruptRecordError):
            return cls(path, None, None, str(error))
        # What follows the first sentence is advice, which a list of faults would repeat on each line.
        return cls(error.path or path, error.key, error.offset, error.reason.partition(". ")[0])

    def __str__(self) -> str:
        return str(CorruptRecordError(self.reason, self.path, self.key, self.offset))


@dataclass
class Listed:
    """Records as a manifest lists them, or as an `.idx` does, with no sizes or checksums."""

    keys: Keys
    offsets: np.ndarray
    sizes: np.ndarray | None = None
    crcs: np.ndarray | None = None


class Claims:
    def __init__(self, path: PathLike, storage_options: Options = None) -> None:
        self.names = Names.for_reading(path)
        self.rec, self.idx, manifest = open_dataset(self.names, storage_options)
        self.faults: list[Fault] = []
        self.manifest: Manifest | None = None
        self.meta: dict[Any, Any] = {}
        if manifest is not None:
            try:
                self.manifest = Manifest(manifest)
                self.meta = self.manifest.meta
            except RecordIOError as error:
                self.faults.append(Fault.of(error, manifest.path))

    def idx_is_the_manifests(self) -> bool:
        return self.idx is not None and self.manifest is not None and self.manifest.describes(self.idx)

    def by_manifest(self, checksums: bool = True) -> Listed | None:
        if self.manifest is None:
            return None
        columns = {"offset": array("q")} | ({"size": array("I"), "crc": array("I")} if checksums else {})
        try:
            for rows in self.manifest.all_rows():
                for name, column in columns.items():
                    column.frombytes(rows[name].tobytes())
            return Listed(self.manifest.keys(), *map(np.asarray, columns.values()))
        except CorruptRecordError as error:
            self.faults.append(Fault.of(error, self.names.manifest))
            return None

    def by_idx(self) -> Listed | None:
        if self.idx is None:
            return None
        try:
            return Listed(*read_idx(self.idx))
        except CorruptRecordError as error:
            self.faults.append(Fault.of(error, self.names.idx))
            legible = Listed(*read_legible(self.idx))
            return legible if len(legible.offsets) else None
