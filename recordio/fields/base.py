"""What a type of field must say, and the types that need nothing more: text, bytes and lists of text."""

import builtins
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from recordio.errors import RecordIOError
from recordio.fields.motion import Annotation

# Each sample's image as (height, width), or None where the samples have no image.
Sizes = np.ndarray | None


class Padding(NamedTuple):
    """What `Stack` was told about one field."""

    length: int | None = None
    fill: Any = None
    truncate: bool = False


@dataclass(frozen=True, kw_only=True)
class Field:
    """A field's type. Its attributes are plain data, which a manifest stores and a server sends.

    A *stored value* is what a source holds for one sample. A *column* is what `load` makes of a run of them:
    by default a list, or an array with a row for each sample.
    """

    type: ClassVar[str]
    # The class of its stored values.
    stored_as: ClassVar[Any]
    # Whether it lies on the image, and so must move when the image does.
    on_image: ClassVar[bool] = False
    # Whether a sample may have None for it.
    optional: bool = False

    def __init_subclass__(cls) -> None:
        if "type" in vars(cls):
            _TYPES[cls.type] = cls

    @staticmethod
    def from_description(description: dict[str, Any]) -> "Field":
        given = {name: _hashable(value) for name, value in description.items() if name != "type"}
        try:
            return _TYPES[description["type"]](**given)
        except (KeyError, TypeError):
            raise RecordIOError(
                f"a field is {description}, which needs a later release of recordio"
            ) from None

    @staticmethod
    def named(type: str) -> "builtins.type[Field] | None":
        return _TYPES.get(type)

    def describe(self) -> dict[str, Any]:
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        changed = (each.name for each in fields(self) if own[each.name] != each.default)
        return {"type": self.type} | {name: _listed(own[name]) for name in changed}

    def __str__(self) -> str:
        return self.spell() + " or None" * self.optional

    def spell(self) -> str:
        return self.type

    # Storing.

    @classmethod
    def of(cls, value: Any) -> "Field":
        """The type of one stored value."""
        return cls()

    def fits(self, value: Any) -> bool:
        """Whether a stored value other than None has this type. It is asked for every sample."""
        return type(value) is self.stored_as

    def widen(self, other: "Field") -> "Field | None":
        """The type that covers both, or None if they differ in more than lengths."""
        return self if type(other) is type(self) else None

    def declared_over(self, stored: "Field") -> Self | None:
        """This type for a field that is stored as `stored`, or None if its values cannot be read so."""
        return replace(self, optional=stored.optional) if type(stored) is type(self) else None

    # Loading.

    def load(self, values: Any, sizes: Sizes) -> Any:
        """The column of some stored values. Raises `DamagedRows`, with reasons that follow its name."""
        return values

    @property
    def follows(self) -> bool:
        """Whether it must be told when the images move."""
        return self.on_image

    def follow(self, column: Any) -> Annotation:
        """What moves the column with its images."""
        raise NotImplementedError

    @property
    def ragged(self) -> bool:
        """Whether its length varies from sample to sample, so that a batch pads it."""
        return False

    def per_object(self) -> bool:
        """Whether it has a row for each of the sample's boxes, to be dropped with that box."""
        return False

    # Collating.

    def samples(self, column: Any) -> list[Any]:
        """Each sample's value, as a `Dataset` gives it."""
        return list(column)

    def stack(self, name: str, column: Any, padding: Padding) -> tuple[np.ndarray, np.ndarray | None]:
        """One array for a batch, and if it was padded, the rows' own lengths."""
        return np.fromiter(column, object, len(column)), None

    def filler(self, name: str, sample: Any, value: Any) -> Any:
        """A row like `sample` for a loader's `pad_value`."""
        return value if type(value) is self.stored_as else self.stored_as()


Fields = dict[str, Field]
_TYPES: dict[str, type[Field]] = {}


class Text(Field):
    type = "text"
    stored_as = str


class Bytes(Field):
    type = "bytes"
    stored_as = bytes


class Missing(Field):
    """A field that has been None in every sample so far."""

    type = "missing"
    stored_as = builtins.type(None)


class Listed(Field):
    """A list of any length, of the stored values of the type `item`."""

    item: ClassVar[builtins.type[Field]]
    stored_as = list

    def fits(self, value: Any) -> bool:
        if type(value) is list:
            return all(type(each) is self.item.stored_as for each in value)
        # Empty lists are stored as arrays until a sample shows what the field is a list of.
        return isinstance(value, np.ndarray) and value.shape == (0,)

    def widen(self, other: Field) -> Field | None:
        return self if getattr(other, "shape", None) == (0,) else super().widen(other)

    def spell(self) -> str:
        return f"a list of {self.type}"


class TextList(Listed):
    type = "texts"
    item = Text

    def load(self, values: Any, sizes: Sizes) -> Any:
        return [value if value is None else list(value) for value in values]

    def stack(self, name: str, column: Any, padding: Padding) -> tuple[np.ndarray, np.ndarray]:
        return super().stack(name, column, padding)[0], np.array([len(each or ()) for each in column])


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def _listed(value: Any) -> Any:
    return list(map(_listed, value)) if isinstance(value, tuple) else value
