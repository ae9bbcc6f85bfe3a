"""What an iterator gives."""

from collections import namedtuple
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NoReturn

import msgpack
import numpy as np

from recordio import serial

NO_ID = 2**64 - 1


class DataDesc(namedtuple("DataDesc", ["name", "shape"])):
    """A name and a shape. As in MXNet it is a pair, with `dtype` and `layout` as attributes."""

    dtype: Any
    layout: str | None

    def __new__(
        cls, name: str, shape: Sequence[Any], dtype: Any = np.float32, layout: str | None = "NCHW"
    ) -> "DataDesc":
        desc = super().__new__(cls, name, shape)
        desc.dtype, desc.layout = dtype, layout
        return desc

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Iterable[Any], types: Iterable[Any] | None) -> list["DataDesc"]:
        dtypes = dict(types or ())
        return [DataDesc(name, shape, dtypes[name] if dtypes else np.float32) for name, shape in shapes]


@dataclass(eq=False, repr=False)
class DataBatch:
    """One step's rows, of which the last `num_batch_padd` are filler. Its arrays stay valid while held."""

    data: list[Any]
    index: np.ndarray = None  # type: ignore[assignment]
    extra_data: bytes = b""
    num_batch_padd: int = 0
    _: KW_ONLY
    position: np.ndarray = None  # type: ignore[assignment]
    # What each entry of `data` is called. None when `data` is a list of samples.
    names: tuple[str, ...] | None = ()
    # For each array field, the rows' lengths before they were padded to one.
    lengths: dict[str, np.ndarray] = field(default_factory=dict)
    # For each field that samples may lack, which rows have it.
    present: dict[str, np.ndarray] = field(default_factory=dict)
    # Whether the samples, or a collate function's result, were a "tuple", a "dict" or a "single" value.
    form: str = "tuple"
    # The types of the samples' fields, by which a notebook draws them.
    fields: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.index is None:
            self.index = np.arange(len(self.data if self.names is None else self.data[0]), dtype=np.uint64)
        if self.position is None:
            self.position = np.arange(len(self.index))

    @property
    def pad(self) -> int:
        return self.num_batch_padd

    @property
    def size(self) -> int:
        """How many rows are real."""
        return len(self.index) - self.num_batch_padd

    @property
    def is_empty(self) -> bool:
        return self.size == 0

    @property
    def mask(self) -> np.ndarray:
        """True for each real row."""
        return np.arange(len(self.index)) < self.size

    @property
    def targets(self) -> Any:
        """The label array, or None."""
        if self.names:
            return self["label"] if "label" in self.names else None
        return self.data[1] if self.names is not None and len(self.data) == 2 else None

    @property
    def label(self) -> list[Any]:
        targets = self.targets
        return [] if targets is None else [targets]

    @property
    def extras(self) -> list[Any]:
        """Each row's extra, None for a row without. Empty if no row has any."""
        return serial.loads(self.extra_data) if self.extra_data else []

    def unpadded(self) -> "DataBatch":
        """The batch without its filler. The arrays are views."""
        if not self.num_batch_padd:
            return self
        real, rows = self.size, len(self.index)
        return replace(
            self,
            data=self.data[:real] if self.names is None else _first_rows(self.data, real, rows),
            index=self.index[:real],
            extra_data=join_extras([serial.dumps(extra) for extra in self.extras[:real]]),
            num_batch_padd=0,
            position=self.position[:real],
            lengths=_first_rows(self.lengths, real, rows),
            present=_first_rows(self.present, real, rows),
        )

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise TypeError(f"a DataBatch is indexed by name, not by {name!r}: its arrays are in `.data`")
        if not self.names or name not in self.names:
            raise KeyError(f"this batch has no field {name!r}, only {list(self.names or ())}")
        return self.data[self.names.index(name)]

    def __contains__(self, name: object) -> bool:
        return name in (self.names or ())

    def __iter__(self) -> NoReturn:
        raise TypeError("a DataBatch cannot be unpacked: write `images, labels = batch.data`")

    def __len__(self) -> int:
        return self.size

    def __bool__(self) -> bool:
        # Even when it is all filler, so that no rank takes it for the end and leaves the others waiting.
        return True

    def __repr__(self) -> str:
        if self.names is None:
            return f"DataBatch({len(self.data)} samples, pad={self.pad})"
        names = self.names or [f"data[{at}]" for at in range(len(self.data))]
        shown = [f"{name}={_summary(array)}, " for name, array in zip(names, self.data, strict=True)]
        return f"DataBatch({''.join(shown)}pad={self.pad})"

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows: a contact sheet, if the batch has images."""
        from recordio.sheets import batch_png

        return batch_png(self)


def join_extras(packed: Sequence[bytes]) -> bytes:
    """One msgpack list of the rows' msgpack, with b"" or nil for a row that has none."""
    nil = b"\xc0"
    if all(extra in (b"", nil) for extra in packed):
        return b""
    return msgpack.Packer().pack_array_header(len(packed)) + b"".join(extra or nil for extra in packed)


def _first_rows(value: Any, real: int, rows: int) -> Any:
    """Cuts each entry that has a row for every sample, and leaves what else a collate function made."""
    if isinstance(value, dict):
        return dict(zip(value, _first_rows(list(value.values()), real, rows), strict=True))
    return [_cut(entry, real, rows) for entry in value]


def _cut(entry: Any, real: int, rows: int) -> Any:
    if isinstance(entry, dict):
        return _first_rows(entry, real, rows)
    length = len(entry) if isinstance(entry, list | tuple) else next(iter(getattr(entry, "shape", ())), None)
    return entry[:real] if length == rows else entry


def _summary(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}" if hasattr(array, "dtype") else type(array).__name__
