"""Samples on their way to a batch, held as typed columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from recordio.damage import DamagedRows
from recordio.fields import schema
from recordio.fields.arrays import Array, Marked, is_number
from recordio.fields.base import Field, Fields, Sizes
from recordio.fields.images import IMAGE_NAMES, EncodedImage, ImageField, ImageList, Images
from recordio.images.pictures import Pictures


@dataclass
class Rows:
    """A source gives each column as stored values. `loaded` makes of them what their types say."""

    fields: Fields
    columns: dict[str, Any]
    count: int
    # How one sample is given to a user: a "dict", a "tuple", or its "single" column's value.
    form: str = "dict"
    ids: np.ndarray | None = None
    extras: list[bytes] | None = None
    # For each optional field, which rows have it.
    present: dict[str, np.ndarray] = field(default_factory=dict)
    # How many rows at the end are filler.
    filler: int = 0

    @classmethod
    def of(cls, samples: Sequence[Any]) -> "Rows":
        """The stored values of a user's samples, which are all dicts, all tuples or all anything else."""
        first = samples[0]
        if isinstance(first, dict):
            form, names, same = "dict", list(first), lambda sample: sample.keys() == first.keys()
        elif isinstance(first, tuple):
            names = ["data", "label"] if len(first) == 2 else [f"data{at}" for at in range(len(first))]
            form, same = "tuple", lambda sample: len(sample) == len(first)
        else:
            form, names, same = "single", ["data"], None
        kind = dict if form == "dict" else tuple
        if same and not all(isinstance(sample, kind) and same(sample) for sample in samples):
            raise ValueError("the samples of one batch differ in their fields; collate=NoOpCollate allows it")
        keys = first if form == "dict" else range(len(names))
        values = [[sample[key] for sample in samples] for key in keys] if same else [list(samples)]
        columns = dict(zip(names, values, strict=True))
        return cls({name: _type_of(column) for name, column in columns.items()}, columns, len(samples), form)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice) -> "Rows":
        return Rows(
            self.fields,
            {name: column[rows] for name, column in self.columns.items()},
            len(range(self.count)[rows]),
            self.form,
            None if self.ids is None else self.ids[rows],
            self.extras and self.extras[rows],
            {name: present[rows] for name, present in self.present.items()},
        )

    def loaded(self, fields: Fields, by_user: bool = False) -> "Rows":
        """With each column loaded as its type in `fields` says. Raises `DamagedRows`.

        If a user's function made the values, one that does not fit is its fault, and so a ValueError.
        """
        columns, names, sizes = dict(self.columns), image_names(fields), None
        for name in names:
            columns[name] = images = fields[name].load(columns[name], None)
            if isinstance(images.items, Pictures) and images.items.errors:
                raise DamagedRows(images.items.errors).within(images.owners)
        for name, own in fields.items():
            if name not in names:
                if own.on_image and sizes is None and names:
                    sizes = columns[names[0]].sizes()
                try:
                    columns[name] = own.load(columns[name], sizes)
                except DamagedRows as damage:
                    reasons = {row: f"its {own.type} {name!r} {why}" for row, why in damage.reasons.items()}
                    if by_user:
                        raise ValueError(f"a function gave a sample, and {min(reasons.values())}") from None
                    raise DamagedRows(reasons) from None
        present = {
            name: self.present[name]
            if name in self.present
            else np.array([each is not None for each in self.columns[name]])
            for name, own in fields.items()
            if own.optional
        }
        return Rows(fields, columns, self.count, self.form, self.ids, self.extras, present)

    def values(self, name: str) -> list[Any]:
        """Each sample's value of one field, as a user gets it."""
        values = self.fields[name].samples(self.columns[name])
        if name not in self.present:
            return values
        return [value if there else None for value, there in zip(values, self.present[name], strict=True)]

    def samples(self) -> list[Any]:
        return as_samples(self.form, {name: self.values(name) for name in self.columns})

    def change(self, name: str, function: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace a column through a function that takes any number of rows, or images, at once."""
        column = self.columns[name]
        items = column.items if isinstance(column, Images) else column
        if isinstance(items, list):
            items = [function(np.asarray(value)[None])[0] for value in items]
        else:
            items = function(items)
        self.columns[name] = replace(column, items=items) if isinstance(column, Images) else items

    def retype(self, name: str, own: Field) -> None:
        self.fields = self.fields | {name: own}  # A copy, as all the batches of a loader share the first.


def as_samples(form: str, columns: dict[str, list[Any]]) -> list[Any]:
    if form == "dict":
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return list(next(iter(columns.values())) if form == "single" else zip(*columns.values(), strict=True))


def image_names(fields: Fields) -> list[str]:
    """The image fields, the main one first: annotations lie on it. It has a usual name, or comes first."""
    names = [name for name, own in fields.items() if isinstance(own, ImageField)]
    return sorted(names, key=lambda name: name not in IMAGE_NAMES) if len(names) > 1 else names


def image_fields(fields: Fields) -> dict[str, ImageField]:
    """In the order of `image_names`."""
    return {name: own for name in image_names(fields) if isinstance(own := fields[name], ImageField)}


def annotation_names(fields: Fields) -> list[str]:
    return [name for name, own in fields.items() if own.follows]


def _type_of(column: list[Any]) -> Field:
    """What a user has marked keeps its type. The rest is left as it is, and stacked if it can be."""
    given = [value for value in column if value is not None]
    first = next((each for each in given if type(each) is not list or each), None)
    optional = len(given) < len(column)
    if isinstance(first, Marked):
        return replace(schema.field_of(first), optional=optional)
    if isinstance(first, EncodedImage | Image.Image):
        return ImageField(optional=optional)
    if isinstance(first, list) and isinstance(first[0], EncodedImage | Image.Image):
        return ImageList(optional=optional)
    # Numbers may be missing. Anything else is an object array, which can hold None.
    return replace(Untyped.like(first), optional=optional and is_number(first))


@dataclass(frozen=True, kw_only=True)
class Untyped(Array):
    """What a user's function gave. If that is an array, `example` is the type of one, for declaring it."""

    type = "object"
    example: Array | None = None

    def load(self, values: Any, sizes: Sizes) -> Any:
        given = [value for value in values if value is not None] if self.optional else []
        return [np.zeros_like(given[0]) if value is None else value for value in values] if given else values

    @classmethod
    def like(cls, value: Any) -> "Untyped":
        if isinstance(value, list) and value and isinstance(value[0], list | tuple):
            value = np.array(value[:1], object)
            return cls(example=Array(dtype="float32", shape=(None, *value.shape[1:])))
        if hasattr(value, "__array__") and np.ndim(value):
            return cls(example=Array.of(np.asarray(value)))
        return cls() if value is None or isinstance(value, list | tuple) else cls(shape=())
