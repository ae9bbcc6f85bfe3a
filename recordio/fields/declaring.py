"""Settles each field's type for a loader: from what is stored, what `fields=` declares, and the images."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageMode

from recordio.fields.arrays import Array
from recordio.fields.base import Field, Fields
from recordio.fields.images import (
    IMAGE_NAMES,
    EncodedImage,
    EncodedImages,
    ImageField,
    looks_like_pixels,
    palette_refusal,
)
from recordio.fields.masks import MaskField
from recordio.fields.motion import Annotation
from recordio.fields.rows import Rows, Untyped, image_fields, image_names
from recordio.fields.schema import TYPES
from recordio.images import codec, headers

CHANNELS = {"RGB": 3, "BGR": 3, "gray": 1, "RGBA": 4}

_IMAGE_DTYPES = ("uint8", "uint16", "int16", "float16", "float32", "float64")
# The word that an annotation's name usually ends in.
_USUAL_NAMES = {
    "Boxes": ("box", "boxes", "bbox", "bboxes"),
    "Sides": ("xmin", "ymin", "xmax", "ymax"),
    "Keypoints": ("keypoints", "keypoint", "kpts", "kps", "joints", "landmarks", "landmark"),
    "Masks": ("masks", "instances"),
    "Mask": ("mask", "seg", "segmentation", "segmap", "semantic", "panoptic", "depth", "disparity", "flow"),
}
_KINDS = {word: kind for kind, words in _USUAL_NAMES.items() for word in words}
# What may follow that word, as in `bbox_xyxy`, `depth_map` or `mask2`.
_QUALIFIER = re.compile(r"[^a-z]*(?:\dd|\d|map|gt|xyxy|c?xc?ywh|xy)$")
# These name a mask only if their arrays are as large as an image's.
_TARGETS, _SMALLEST_SIDE = ("label", "target", "annotation"), 16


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
    """A `Dataset`'s options for reading its fields: `fields=`, `channels=`, `upright=` and `depth=`."""

    declared: Fields = field(default_factory=dict)
    channels: str | None = None
    upright: bool = True
    depth: int | None = None

    def declare(self, stored: Fields, wants_images: bool = False) -> Fields:
        """The types of the fields. With `wants_images`, a plain array is taken for the image if none is."""
        if unknown := set(self.declared) - set(stored):
            raise ValueError(f"fields= names {sorted(unknown)}, but the fields are {list(stored)}")
        fields = stored | {name: _declared(name, own, stored[name]) for name, own in self.declared.items()}
        free = {name: _as_stored(own) for name, own in stored.items() if name not in self.declared}
        arrays = {name: own for name, own in free.items() if type(own) is Array}
        if wants_images and not image_names(fields) and (found := _image_among(arrays)):
            fields[found] = _declared(found, ImageField(), arrays.pop(found))
        if not set(image_names(fields)) - {"mask"}:
            return fields
        for name, own in arrays.items():
            if kind := _usual_kind(name, own):
                fields[name] = Undeclared(**_attributes(stored[name]), name=name, kind=kind)
        if type(free.get("mask")) is ImageField or ("mask" in arrays and len(arrays["mask"].shape or ()) > 1):
            fields["mask"] = _declared("mask", MaskField(), free["mask"])
        return fields

    def decoding(self, fields: Fields, traits: Callable[[str], list[Traits]]) -> Fields:
        """With each image field told how to decode. `traits` describes a few of a field's images."""
        fields, images = dict(fields), image_fields(fields)
        seen = {name: traits(name) if own.surveyed else [] for name, own in images.items() if not own.shape}
        for number, (name, own) in enumerate(images.items()):
            own = replace(own, forced=self.depth is not None)
            if own.shape:
                if self.channels == "BGR" and own.shape[2:] not in ((), (1,), (3,), (None,)):
                    raise ValueError(
                        f'channels="BGR" is for three bands, and {name!r} has {own.shape[2]}; '
                        "reorder them with T.OnImage(function)"
                    )
                wider = "uint16" if self.depth == 16 and own.dtype == "uint8" else own.dtype
                fields[name] = replace(own, dtype="uint8" if self.depth == 8 else wider)
                continue
            # The first field may be a target too, if it alone has a palette and no name says otherwise.
            palettes = [any(each.palette for each in seen[other]) for other in seen]
            beside = name not in (*IMAGE_NAMES, *self.declared) and (number or not all(palettes))
            if beside and any(each.palette for each in seen[name]):
                raise ValueError(palette_refusal(name))
            own = self._for_files(own, seen[name], None if number else self.channels)
            fields[name] = replace(own, beside=name if beside and number else None)
        if not self.upright:
            fields |= {
                name: replace(own, upright=False) for name, own in fields.items() if type(own) is MaskField
            }
        return fields

    def _for_files(self, own: ImageField, seen: list[Traits], asked: str | None) -> ImageField:
        deep = Counter(each.dtype for each in seen if each.deep)
        keeps_depth = self.depth == 16 or (self.depth is None and 0 < deep.total() == len(seen))
        dtype = (deep.most_common(1)[0][0] if deep else "uint16") if keeps_depth else "uint8"
        multiband = Counter(each.colours for each in seen if each.multiband)
        channels, own_bands = CHANNELS[self.channels or "RGB"], False
        if 2 * multiband.total() > len(seen):
            channels, own_bands = multiband.most_common(1)[0][0], True
            if asked and CHANNELS[asked] != channels:
                raise ValueError(
                    f"the images have {channels} bands, and channels= or data_shape asks for "
                    f"{CHANNELS[asked]}; leave that out, and pick bands with T.OnImage(function)"
                )
        elif keeps_depth and not asked:
            channels, own_bands = max((each.colours for each in seen if not each.multiband), default=3), True
        return replace(own, channels=channels, dtype=dtype, upright=self.upright, own_bands=own_bands)


@dataclass(frozen=True, kw_only=True)
class Undeclared(Untyped):
    """A plain array beside an image, with an annotation's usual name. It refuses to be left behind."""

    name: str
    kind: str
    follows = True

    def describe(self) -> dict[str, Any]:
        return Array(**_attributes(self)).describe()

    def refusal(self, step: Any) -> ValueError:
        if self.kind == "Sides":
            return ValueError(
                f"{self.name!r} is one side of some boxes, and would be left behind by {step}. Join the "
                "sides into recordio.Boxes(...) with a T.OnSample(function) that comes first and drops them; "
                f"fields={{{self.name!r}: 'array'}} leaves it as it is"
            )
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
    return {name: _declaration(name, value) for name, value in (given or {}).items()}


def _declaration(name: str, value: Any) -> Field:
    if isinstance(value, Field):
        return value
    if isinstance(value, dict):
        return Field.from_description(value)
    if isinstance(value, type) and value in TYPES:
        return TYPES[value]()
    if isinstance(value, str) and (kind := Field.named(value)):
        return kind()
    raise TypeError(
        f"fields[{name!r}] is recordio.Mask, Masks, Boxes, Keypoints, the result of their spec(), "
        f"'image' or 'array', not {value!r}"
    )


def _declared(name: str, declared: Field, stored: Field) -> Field:
    """The type of a field that is stored as one and declared as the other."""
    unmarks = type(declared) is Array and stored.on_image
    if declared == type(declared)() and isinstance(stored, type(declared)) and not unmarks:
        return stored  # With its own format, say.
    if isinstance(stored, Untyped) and not stored.example:  # Only loading its values will tell.
        return replace(declared, optional=stored.optional)
    if (own := declared.declared_over(_as_stored(stored))) is None:
        raise ValueError(f"the field {name!r} is {_as_stored(stored)}, and cannot be read as {declared.type}")
    return own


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


def _as_stored(own: Field) -> Field:
    """For an array that a user's function gave, the type that it would be stored as."""
    return own.example if isinstance(own, Untyped) and own.example else own


def _attributes(own: Any) -> dict[str, Any]:
    return {"optional": own.optional, "dtype": own.dtype, "shape": own.shape}


def _usual_kind(name: str, own: Array) -> str | None:
    """The kind of annotation that a plain array of this name and shape would be."""
    shape, words = own.shape or (), re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower()
    word = re.split("[^a-z]", _QUALIFIER.sub("", words))[-1]
    if word in _TARGETS:
        return (
            "Mask" if len(shape) == 2 and all((side or np.inf) >= _SMALLEST_SIDE for side in shape) else None
        )
    if (kind := _KINDS.get(word)) in ("Mask", "Masks"):
        return kind if len(shape) > 1 and "attention" not in words else None
    if kind == "Boxes":
        return kind if shape and (shape[-1] or 4) >= 4 else None
    return kind if shape or kind == "Sides" else None


def _image_among(arrays: dict[str, Array]) -> str | None:
    """The plain array that is the image. Raises ValueError if that is in doubt."""
    shapes = {
        name: own.shape
        for name, own in arrays.items()
        if own.shape and len(own.shape) in (2, 3) and not _usual_kind(name, own)
    }
    possible = [name for name in shapes if name in IMAGE_NAMES or arrays[name].dtype in _IMAGE_DTYPES]
    if not possible:
        return None
    name = min(possible, key=lambda name: (name not in IMAGE_NAMES, arrays[name].dtype != "uint8"))
    if not looks_like_pixels(shapes[name]):
        raise ValueError(
            f"the field {name!r} is {arrays[name]}, which may have its bands first, and images have them "
            f"last; if it is [height, width, bands], pass fields={{{name!r}: 'image'}}"
        )
    for other, shape in shapes.items():
        if other != name and shape[:2] == shapes[name][:2]:
            raise ValueError(
                f"the fields {name!r} and {other!r} are arrays of one size, so either may be the image; say "
                f"what each is, as in fields={{{name!r}: 'image', {other!r}: recordio.Mask}}, or 'array' "
                "for one that is not to move"
            )
    return name
