"""Settles each field's type for a loader: from what is stored, what `fields=` declares, and the images."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageMode

from recordio.fields.arrays import Array
from recordio.fields.base import Bytes, Field, Fields
from recordio.fields.images import EncodedImage, EncodedImages, ImageField, looks_like_pixels
from recordio.fields.masks import MaskField
from recordio.fields.motion import Annotation
from recordio.fields.rows import IMAGE_NAMES, Rows, Untyped, image_names
from recordio.fields.schema import TYPES
from recordio.images import codec, headers

CHANNELS = {"RGB": 3, "BGR": 3, "gray": 1, "RGBA": 4}

_IMAGE_DTYPES = ("uint8", "uint16", "int16", "float16", "float32", "float64")
# The last word of a name that an annotation usually has.
_USUAL_NAMES = {
    "Boxes": ("box", "boxes", "bbox", "bboxes"),
    "Keypoints": ("keypoints", "keypoint", "kpts", "kps", "joints", "landmarks", "landmark"),
    "Masks": ("masks", "instances"),
    "Mask": ("mask", "seg", "segmentation", "segmap", "depth", "disparity", "flow"),
}


class Traits(NamedTuple):
    """What one image is, as far as that is known without decoding it."""

    height: int
    width: int
    colours: int
    dtype: str
    palette: bool = False
    multiband: bool = False

    @property
    def deep(self) -> bool:
        return self.dtype not in ("uint8", "bool")


@dataclass(frozen=True)
class Reading:
    """A dataset's options for its fields."""

    declared: Fields = field(default_factory=dict)
    channels: str | None = None
    upright: bool = True
    depth: int | None = None

    def declare(self, stored: Fields, wants_images: bool = False) -> Fields:
        """The types of the fields. With `wants_images`, a plain array is taken for the image if none is."""
        if unknown := set(self.declared) - set(stored):
            raise ValueError(f"fields= names {sorted(unknown)}, but the fields are {list(stored)}")
        fields = dict(stored)
        for name, declared in self.declared.items():
            if type(stored[name]) is type(declared) and declared == type(declared)():
                continue  # It is stored so already, with a format of its own.
            if (own := declared.declared_over(_as_stored(stored[name], declared))) is None:
                raise ValueError(
                    f"the field {name!r} is {stored[name]}, and cannot be read as {declared.type}"
                )
            fields[name] = stored[name] if type(own) is Array and isinstance(stored[name], Untyped) else own
        free = {name: _as_stored(own) for name, own in fields.items() if name not in self.declared}
        if wants_images and not image_names(fields) and (found := _image_among(free)):
            fields[found] = ImageField().declared_over(free.pop(found))  # type: ignore[assignment]
        images = [name for name in image_names(fields) if name != "mask"]
        for name, own in free.items() if images else ():
            if name == "mask" and (type(own) is ImageField or _axes(own) > 1):
                fields[name] = MaskField().declared_over(own) or own
            elif type(own) is Array and (kind := _usual_kind(name, own.shape or ())):
                fields[name] = Undeclared(**_attributes(stored[name]), name=name, kind=kind)
        return fields

    def decoding(self, fields: Fields, traits: Callable[[str], list[Traits]]) -> Fields:
        """With each image field told how to decode. `traits` gives a spread of a field's images."""
        fields = dict(fields)
        for number, name in enumerate(image_names(fields)):
            own = fields[name]
            assert isinstance(own, ImageField)
            fields[name] = (
                self._for_arrays(own) if own.shape else self._for_files(name, own, traits(name), number)
            )
        return fields

    def _for_arrays(self, own: ImageField) -> ImageField:
        dtype = {8: "uint8", 16: "uint16" if own.dtype == "uint8" else own.dtype, None: own.dtype}[self.depth]
        return replace(own, dtype=dtype, forced=self.depth is not None)

    def _for_files(self, name: str, own: ImageField, seen: list[Traits], number: int) -> ImageField:
        if number and name not in self.declared and any(each.palette for each in seen):
            raise ValueError(
                f"the field {name!r} holds palette images, whose values may be classes or colours; pass "
                f"fields={{{name!r}: recordio.Mask}} for their indices, or {{{name!r}: 'image'}} for colours"
            )
        deep = Counter(each.dtype for each in seen if each.deep)
        keeps_depth = self.depth == 16 or (self.depth is None and 0 < deep.total() == len(seen))
        keeps_bands = keeps_depth or (
            self.depth is None and bool(seen) and all(each.multiband for each in seen)
        )
        channels = CHANNELS[self.channels or "RGB"]
        if keeps_bands and (number or self.channels is None):
            channels = max((each.colours for each in seen), default=3)
        dtype = (deep.most_common(1)[0][0] if deep else "uint16") if keeps_depth else "uint8"
        return replace(
            own, channels=channels, dtype=dtype, upright=self.upright, forced=self.depth is not None
        )


@dataclass(frozen=True, kw_only=True)
class Undeclared(Untyped):
    """A plain array beside an image, with an annotation's usual name. It refuses to be left behind."""

    name: str
    kind: str
    follows = True

    def describe(self) -> dict[str, Any]:
        return Array(**_attributes(self)).describe()

    def refusal(self, step: Any) -> ValueError:
        spec = "Boxes.spec(format='xyxy')" if self.kind == "Boxes" else self.kind
        return ValueError(
            f"the plain array {self.name!r} would be left behind by {step}. Pass "
            f"fields={{{self.name!r}: recordio.{spec}}} to move it too, or write it as "
            f"recordio.{self.kind}(...); fields={{{self.name!r}: 'array'}} leaves it as it is"
        )

    def follow(self, column: Any) -> Annotation:
        return _Unmovable(self, column)


class _Unmovable(Annotation):
    def __init__(self, field: Undeclared, column: Any) -> None:
        self._field = field
        super().__init__(column)

    def project(self, matrices: np.ndarray) -> None:
        raise self._field.refusal("fitting an image to the size of the others")


def declarations(given: Mapping[str, Any] | None) -> Fields:
    """`fields=` as types. Each is a class such as `Mask`, what its `spec` returns, or a type's name."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"fields is a dict such as {{'boxes': recordio.Boxes}}, not {given!r}")
    fields = {}
    for name, value in (given or {}).items():
        if isinstance(value, dict):
            value = Field.from_description(value)
        kind = (
            Field.named(value)
            if isinstance(value, str)
            else TYPES.get(value)
            if isinstance(value, type)
            else None
        )
        if not (kind or isinstance(value, Field)):
            raise TypeError(
                f"fields[{name!r}] is recordio.Mask, Masks, Boxes, Keypoints, the result of their spec(), "
                f"'image' or 'array', not {value!r}"
            )
        fields[name] = kind() if kind else value
    return fields


def traits_of(rows: Rows, name: str, upright: bool) -> list[list[Traits]]:
    """Of each sample's intact images, from one field's stored values."""
    column = rows.columns[name]
    values = column.files() if isinstance(column, EncodedImages) else column
    lists = (value if isinstance(value, list) else [value] for value in values)
    return [[traits for image in images if (traits := _traits(image, upright))] for images in lists]


def _traits(image: Any, upright: bool) -> Traits | None:
    if isinstance(image, Image.Image):
        mode = ImageMode.getmode(image.mode)
        colours = 1 if mode.basemode == "L" else 3
        return Traits(image.height, image.width, colours, np.dtype(mode.typestr).name, image.mode == "P")
    data = image.data if isinstance(image, EncodedImage) else image
    if not isinstance(data, bytes | memoryview):
        return None
    try:
        header = headers.read(data, upright)
    except codec.ImageError:
        return None
    colours = 3 if header.palette else header.colours
    return Traits(header.height, header.width, colours, header.dtype.name, header.palette, header.multiband)


def _as_stored(own: Field, declared: Field | None = None) -> Field:
    """For what a user's function gave, the type that it would be stored as."""
    if not isinstance(own, Untyped):
        return own
    return own.example or (
        Bytes()
        if isinstance(declared, ImageField | MaskField)
        else Array(shape=(None, 4))
        if declared
        else own
    )


def _attributes(own: Any) -> dict[str, Any]:
    return {name: getattr(own, name) for name in ("optional", "dtype", "shape")}


def _axes(own: Field) -> int:
    return len(own.shape or ()) if type(own) is Array else 0


def _usual_kind(name: str, shape: tuple[int | None, ...]) -> str | None:
    word = str(name).lower().replace("/", "_").replace(".", "_").rpartition("_")[2]
    kind = next((kind for kind, words in _USUAL_NAMES.items() if word in words), None)
    if kind == "Boxes":
        return kind if shape and (shape[-1] or 4) >= 4 else None
    if kind == "Keypoints":
        return kind if shape else None
    return kind if len(shape) > 1 and "attention" not in name else None


def _image_among(fields: Fields) -> str | None:
    """The plain array that is the image. Raises ValueError if that is in doubt."""
    shapes = {
        name: own.shape for name, own in fields.items() if isinstance(own, Array) and _axes(own) in (2, 3)
    }
    possible = [
        name
        for name, shape in shapes.items()
        if name in IMAGE_NAMES or (fields[name].dtype in _IMAGE_DTYPES and not _usual_kind(name, shape))  # type: ignore[attr-defined,arg-type]
    ]
    named = [name for name in possible if name in IMAGE_NAMES]
    in_bytes = [name for name in possible if fields[name].dtype == "uint8"]  # type: ignore[attr-defined]
    if (name := next(iter(named or in_bytes or possible), None)) is None:
        return None
    shape: Any = shapes[name]
    if not looks_like_pixels(shape):
        raise ValueError(
            f"the field {name!r} is {fields[name]}, which may have its bands first, and images have them "
            f"last; if it is [height, width, bands], pass fields={{{name!r}: 'image'}}"
        )
    for other, own in shapes.items():
        assert own is not None
        if other != name and own[:2] == shape[:2] and not _usual_kind(other, own):
            raise ValueError(
                f"the fields {name!r} and {other!r} are arrays of one size, so either may be the image; say "
                f"what each is, as in fields={{{name!r}: 'image', {other!r}: recordio.Mask}}, or 'array' "
                "for one that is not to move"
            )
    return name
