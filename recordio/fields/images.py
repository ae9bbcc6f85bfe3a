"""Images: as they are stored, the types that say how to decode them, and the column that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from PIL import Image

from recordio.buffers import BufferPool
from recordio.damage import DamagedRows, each_row
from recordio.fields.arrays import Array, filled, plain, spell
from recordio.fields.base import Bytes, Field, Listed, Padding, Sizes
from recordio.images import bands, codec, headers
from recordio.images.deep import DeepPictures, OrdinaryPictures
from recordio.images.pictures import Pictures

# The modes of 8-bit images, by their channels.
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# The usual names of a sample's main image.
IMAGE_NAMES = ("image", "img", "pixel_values")
_ENCODED_DTYPES = ("bool", "uint8", "uint16", "int16", "float32")
_SPARE_BYTES = 64  # The decoder may look this far past an image's end.


class EncodedImage:
    """Marks a field as an image. Bytes are stored unchanged; pixels are encoded as `format`.

    PNG, the default, gives way to TIFF for what it cannot hold, such as floats or many bands.
    """

    def __init__(self, image: Any, format: str = "PNG", quality: int = 95) -> None:
        encoded = isinstance(image, bytes | bytearray | memoryview)
        self.data = bytes(image) if encoded else codec.encode(_pixels(image), format, quality)

    def pack(self) -> bytes:
        return self.data

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return cls(data)


class EncodedImages(NamedTuple):
    """Stored values of an image field that are ranges of one buffer, with no Python object for each."""

    data: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def joining(cls, files: Sequence[bytes]) -> "EncodedImages":
        sizes = np.array([len(file) for file in files], np.int64)
        data = np.frombuffer(bytearray().join([*files, bytes(_SPARE_BYTES)]), np.uint8)
        return cls(data, np.cumsum(sizes) - sizes, sizes)

    def files(self) -> list[memoryview]:
        spans = zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        return [self.data.data[start : start + size] for start, size in spans]


@dataclass(frozen=True)
class Images:
    """The column of an image field.

    `items` are `Pictures` until transforms have run, then one array, or a list while they may differ in size.
    """

    items: Any
    # How many images each sample has, unless it is one each.
    counts: np.ndarray | None = None
    # Once the items are arrays in the batch's layout: whether that is CHW. Until then they are HWC.
    channels_first: bool | None = None
    # Whether they have been through the recipe's conversion to floats.
    converted: bool = False
    # Where a step on arrays finds the memory for a new batch.
    pool: BufferPool | None = None

    def __len__(self) -> int:
        return len(self.items if self.counts is None else self.counts)

    def __getitem__(self, samples: slice) -> "Images":
        counts = None if self.counts is None else self.counts[samples]
        return Images(self.items[self.span(samples)], counts, self.channels_first, self.converted, self.pool)

    @property
    def owners(self) -> np.ndarray:
        """The sample of each image."""
        return np.repeat(np.arange(len(self)), 1 if self.counts is None else self.counts)

    def sizes(self) -> Sizes:
        """The (height, width) of each sample's first image, or 0 for a sample with none."""
        if not isinstance(self.items, Pictures):
            return None
        sizes = np.stack([self.items.heights, self.items.widths], axis=1)
        if self.counts is None:
            return sizes
        firsts = np.where(self.counts > 0, np.cumsum(self.counts) - self.counts, len(sizes))
        return np.vstack([sizes, [0, 0]])[firsts]

    def span(self, samples: slice) -> slice:
        """Where the images of a run of samples are among the items."""
        start, stop, _ = samples.indices(len(self))
        if self.counts is None:
            return slice(start, stop)
        return slice(int(self.counts[:start].sum()), int(self.counts[:stop].sum()))

    def planes(self) -> list[np.ndarray]:
        """A CHW view of each image, for changing it in place."""
        return [image if self.channels_first else image.transpose(2, 0, 1) for image in self.items]


@dataclass(frozen=True, kw_only=True)
class ImageField(Field):
    """How images are decoded is settled when a loader is made, from its options and a few of them."""

    type = "image"
    stored_as: ClassVar[Any] = EncodedImage
    # Whether the files have a say in the depth and the bands that they are decoded to.
    surveyed: ClassVar[bool] = True
    channels: int = 3
    dtype: str = "uint8"
    upright: bool = True
    # Whether an image of another depth is scaled to `dtype`. Else it is an error, but for a stray in 8 bits.
    forced: bool = False
    # For pixels that are stored as a plain array: its shape.
    shape: tuple[int | None, ...] | None = None
    # Whether `channels` is the files' own number of bands, so that a fourth is not alpha.
    own_bands: bool = False
    # Its name, if it stands beside the main image undeclared: a palette may then hold classes, not colours.
    beside: str | None = None

    @property
    def deep(self) -> bool:
        """Whether it is more than the gray, RGB or RGBA bytes that colour steps and Pillow's images take."""
        return self.dtype != "uint8" or self.channels not in MODES or self.own_bands

    @property
    def bands(self) -> int | None:
        """Its channels, if it is deep."""
        return self.channels if self.deep else None

    @property
    def nested(self) -> bool:
        """Whether a sample may have any other number of images than one."""
        return self.optional or isinstance(self, Listed)

    def spell(self) -> str:
        deep = f"{self.dtype} image of {self.channels} band{'s' * (self.channels != 1)}"
        return deep if self.deep else self.type

    def declared_over(self, stored: Field) -> Self | None:
        if type(stored) is Array and len(shape := stored.shape or ()) in (2, 3):
            channels = shape[2] if len(shape) == 3 else 1
            dtype = stored.dtype or self.dtype
            return replace(self, optional=stored.optional, channels=channels or 0, dtype=dtype, shape=shape)
        return replace(self, optional=stored.optional) if type(stored) in (type(self), Bytes) else None

    def load(self, values: Any, sizes: Sizes) -> Images:
        if isinstance(values, Images):
            return values
        if isinstance(values, EncodedImages):
            return Images(self.decoder(values))
        each = [self.listed(value) for value in values]
        counts = np.array(list(map(len, each)))
        try:
            pictures = self._pictures([image for own in each for image in own])
        except DamagedRows as damage:
            raise damage.within(np.repeat(np.arange(len(each)), counts)) from None
        return Images(pictures, counts if self.nested else None)

    def listed(self, value: Any) -> list[Any]:
        """The images in one stored value."""
        return [] if value is None else [value]

    def unlisted(self, images: list[Any]) -> Any:
        return images[0] if images else None

    def decoder(self, images: EncodedImages) -> Pictures:
        pictures: Pictures
        if self.deep:
            pictures = DeepPictures(
                *images, self.channels, self.dtype, self.upright, scale=self.forced, own_bands=self.own_bands
            )
        else:
            pictures = OrdinaryPictures(*images, self.channels, self.upright)
        for row, file in enumerate(images.files()) if self.beside else ():
            if row not in pictures.errors and file[0] != 0xFF and headers.read(file).palette:  # No JPEG has.
                pictures.errors[row] = palette_refusal(self.beside)
        return pictures

    def samples(self, column: Images) -> list[Any]:
        images = list(map(plain, column.items))
        if column.counts is None:
            return images
        return [self.unlisted(images[a:b]) for a, b in pairwise(np.cumsum([0, *column.counts]).tolist())]

    def stack(self, name: str, column: Images, padding: Padding) -> tuple[np.ndarray, np.ndarray | None]:
        if column.counts is None:
            return column.items, None
        batch = np.zeros((len(column), *column.items.shape[1:]), column.items.dtype)
        batch[column.counts > 0] = column.items
        return batch, None

    def filler(self, name: str, sample: Any, value: Any) -> Any:
        return filled(name, sample, value)

    def _pictures(self, images: list[Any]) -> Pictures:
        if not images and self.shape:
            return DeepPictures(*EncodedImages.joining([]), self.channels, self.dtype)
        if all(isinstance(image, EncodedImage | bytes) for image in images):
            return self.decoder(EncodedImages.joining([getattr(image, "data", image) for image in images]))
        arrays = each_row(lambda at: self._array(images[at]), range(len(images)))
        return Pictures.decoded(arrays, alpha=not self.deep)

    def _array(self, image: Any) -> np.ndarray | Image.Image:
        if isinstance(image, Image.Image) and not self.deep:
            return codec.convert(image, MODES[self.channels])
        pixels = np.atleast_3d(np.asarray(image))
        try:
            return bands.at_depth(pixels, np.dtype(self.dtype)) if self.forced else pixels
        except codec.ImageError as error:
            raise ValueError(str(error)) from None


class ImageList(Listed, ImageField):
    """In a batch it is `[batch, n, ...]`, padded with images of 0."""

    type = "images"
    item = ImageField
    ragged = True

    def declared_over(self, stored: Field) -> Self | None:
        return replace(self, optional=stored.optional) if isinstance(stored, ImageList) else None

    def listed(self, value: Any) -> list[Any]:
        return [] if value is None else list(value)

    def stack(self, name: str, column: Images, padding: Padding) -> tuple[np.ndarray, np.ndarray | None]:
        assert column.counts is not None
        each = np.split(column.items, np.cumsum(column.counts)[:-1])
        return Array(shape=(None, *column.items.shape[1:])).pad(name, each, padding)

    def filler(self, name: str, sample: Any, value: Any) -> Any:
        return filled(name, sample, value) if isinstance(sample, np.ndarray) else []

    def unlisted(self, images: list[Any]) -> Any:
        return images


def palette_refusal(name: str | None) -> str:
    return (
        f"the field {name!r} holds palette images, whose values may be classes or colours; pass "
        f"fields={{{name!r}: recordio.Mask}} for their indices, or {{{name!r}: 'image'}} for colours"
    )


def looks_like_pixels(shape: Sequence[int | None]) -> bool:
    """Whether an array can only be `[height, width]` or `[height, width, bands]`, and not bands first."""
    if len(shape) != 3 or shape[2] is None:
        return len(shape) == 2
    return shape[2] <= 4 or all(side is None or shape[2] < side for side in shape[:2])


def _pixels(image: Any) -> np.ndarray | Image.Image:
    if isinstance(image, Image.Image):
        return image
    pixels = np.asarray(image)
    shape = pixels.shape
    # There may be more bands than pixels across, but not in the shape of a few planes, or of square ones.
    many_bands = len(shape) == 3 and shape[0] > 4 and shape[1] != shape[2]
    if pixels.dtype.name in _ENCODED_DTYPES and pixels.size and (many_bands or looks_like_pixels(shape)):
        return pixels
    raise TypeError(
        "an image is a file's bytes, a Pillow image, or float32, int16, uint16 or uint8 pixels of shape "
        f"[height, width] or [height, width, bands], not {spell(pixels) if pixels.ndim else repr(image)}"
    )
