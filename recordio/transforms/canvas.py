"""A run of images being transformed. Crops, resizes and flips are only noted until pixels are needed."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from recordio.damage import DamagedRows
from recordio.fields.motion import Annotation, scaling
from recordio.images import geometry as g
from recordio.images.kept import KeptPictures
from recordio.images.pictures import Pictures
from recordio.images.stacked import StackedPictures, empty_planes
from recordio.transforms import enlarging, fills
from recordio.transforms.forms import as_picture

Numbers = np.ndarray | int

_PIXELS_AT_ONCE = 1 << 21


class Canvas:
    """Whatever is done here moves the annotations too. The result never depends on what was fused."""

    # The pending `Geometry` is a crop, a resize, a window (a second crop, which may add a border) and flips,
    # in that order. A step that cannot follow those already in it has the images rendered first.
    _resized: bool
    _windowed: bool
    _flipped: bool

    def __init__(
        self,
        images: Pictures | list[Any],
        annotations: dict[str, Annotation] | None = None,
        bands: int | None = None,
    ) -> None:
        """`bands` is the number of channels of images that are more than Pillow's bytes."""
        self.annotations, self.bands = annotations or {}, bands
        # Whether these images' samples have annotations, even if they lie on another of their images.
        self.annotated = bool(annotations)
        self.operated: np.ndarray | None = None  # The rows that operations reach, unless they reach all.
        self._hold(images)

    def __len__(self) -> int:
        return len(self._images)

    @property
    def channels(self) -> int:
        return self._pictures().channels

    @property
    def dtype(self) -> np.dtype:
        return self._pictures().dtype

    @property
    def widths(self) -> np.ndarray:
        return self._plan().table[g.WIDTH].copy()

    @property
    def heights(self) -> np.ndarray:
        return self._plan().table[g.HEIGHT].copy()

    def crop(
        self,
        left: Numbers,
        top: Numbers,
        width: Numbers,
        height: Numbers,
        fill: fills.Fill = (0,),
        mask_fill: int = 0,
        inside: bool = False,
    ) -> None:
        """Outside the image, the crop shows `fill`. `inside` is a promise that it lies within."""
        strays = False
        if self._flipped or not inside:
            right, bottom = self.widths - left - width, self.heights - top - height
            strays = min(np.minimum(np.minimum(left, top), np.minimum(right, bottom)).tolist()) < 0
        if strays and self._windowed:
            self.items()
        plan = self._plan()
        table = plan.table
        from_left = np.where(table[g.FLIP_X], right, left) if self._flipped else left
        from_top = np.where(table[g.FLIP_Y], bottom, top) if self._flipped else top
        table[g.WIDTH], table[g.HEIGHT] = width, height
        if strays or self._windowed or self._resized:
            table[g.LEFT] += from_left
            table[g.TOP] += from_top
            self._windowed = True
        else:
            table[g.CROP_LEFT] += from_left
            table[g.CROP_TOP] += from_top
            table[g.CROP_WIDTH] = table[g.RESIZED_WIDTH] = width
            table[g.CROP_HEIGHT] = table[g.RESIZED_HEIGHT] = height
        if strays:
            enlarging.refuse_huge(table[g.WIDTH], table[g.HEIGHT], "with its border")
            plan.fill, self._mask_fill = fills.for_bands(fill, self.channels, self.dtype), mask_fill
        if self.annotations:
            self.project(scaling(len(self), (1, 1), (-left, -top)), clip=True)

    def resize(self, width: Numbers, height: Numbers, filter: str = "bilinear") -> None:
        widths, heights = self.widths, self.heights
        if not any(((widths != width) | (heights != height)).tolist()):
            return
        if self._resized or self._windowed or self._flipped:
            self.items()
        plan = self._plan()
        plan.table[g.RESIZED_WIDTH] = plan.table[g.WIDTH] = width
        plan.table[g.RESIZED_HEIGHT] = plan.table[g.HEIGHT] = height
        plan.filter, self._resized = filter, True
        enlarging.refuse_huge(plan.table[g.WIDTH], plan.table[g.HEIGHT], "resized")
        if self.annotations:
            self.project(scaling(len(self), (_factors(widths, width), _factors(heights, height)), (0, 0)))

    def flip(self, which: np.ndarray, vertical: bool = False) -> None:
        """Mirror the images for which `which` is true."""
        self._plan().table[g.FLIP_Y if vertical else g.FLIP_X] ^= which
        self._flipped = True
        for annotation in self.annotations.values():
            annotation.mirror(which, self.heights if vertical else self.widths, int(vertical))

    def project(self, matrices: np.ndarray, clip: bool = False) -> None:
        """Tell the annotations how the images' points have moved, and with `clip` that some may have left."""
        for annotation in self.annotations.values():
            annotation.project(matrices)
            if clip:
                annotation.clip(self.widths, self.heights)

    def remap(self, function: Callable[[np.ndarray, int], np.ndarray]) -> None:
        """Tell the annotations what `map` did to the pixels: `function` of an HWC array and its row."""
        for annotation in self.annotations.values():
            annotation.remap(function)

    def picture(self, item: Any) -> np.ndarray | Image.Image:
        return as_picture(item, self.bands)

    def items(self) -> list[Any]:
        """The images now: Pillow's, HWC arrays, or whatever a user's function returned."""
        if isinstance(self._images, Pictures):
            self._check_enlarged()
            self._settle(self._images, self._images.render(self._plan()))
        assert isinstance(self._images, list)
        return self._images

    def fork(self) -> "Canvas":
        """Another canvas of the images as they are now, without annotations. The first fork renders them."""
        pictures = self._images
        if isinstance(pictures, list) or self.bands:
            return Canvas(list(self.items()), bands=self.bands)
        if not isinstance(pictures, KeptPictures) or self._pending():
            self._check_enlarged()
            self._settle(pictures, KeptPictures(pictures, self._plan()))
        return Canvas(self._images)

    def planar(self) -> list[np.ndarray]:
        """The images as NCHW arrays to change in place: one for them all, or if sizes differ, one each."""
        if isinstance(self._images, StackedPictures) and not self._pending():
            return [self._images.planes]
        sizes = set(zip(self.heights.tolist(), self.widths.tolist(), strict=True))
        if len(sizes) == 1:
            self._check_enlarged()
            batch = empty_planes(len(self), self.channels, *sizes.pop())
            self.write(batch)
            self._hold(StackedPictures(batch))
            return [batch]
        batches = []
        for item in self.items():
            batches.append(empty_planes(1, item.shape[2], *item.shape[:2]))
            batches[-1][0] = item.transpose(2, 0, 1)
        self._hold([batch[0].transpose(1, 2, 0) for batch in batches])
        return batches

    @contextlib.contextmanager
    def operating_on(self, rows: np.ndarray) -> Iterator[None]:
        """Meanwhile, operations skip the rows for which `rows` is false."""
        outer = self.operated
        self.operated = rows if outer is None else rows & outer
        try:
            yield
        finally:
            self.operated = outer

    def map(self, function: Callable[..., Any], *others: Iterable[Any]) -> None:
        """Replace each item by `function(item, *its others)`. The annotations are not told."""
        if enlarging.is_limited():
            function = enlarging.checked(function)
        self._hold([function(*arguments) for arguments in zip(self._each_item(), *others, strict=True)])

    def on_rows(self, rows: np.ndarray, work: Callable[["Canvas"], None]) -> None:
        """Do `work` on a canvas of some of the rows."""
        if len(rows) in (0, len(self)):
            return work(self) if len(rows) else None
        items = self.items()
        wholes = {name: annotation.parts for name, annotation in self.annotations.items()}
        some = {
            name: self.annotations[name].with_parts([parts[row] for row in rows])
            for name, parts in wholes.items()
        }
        part = Canvas([items[row] for row in rows], some, self.bands)
        part.annotated = self.annotated
        try:
            work(part)
        except DamagedRows as damage:
            raise damage.within(rows) from None
        for whole, changed in [(items, part.items()), *((wholes[name], some[name].parts) for name in wholes)]:
            for row, value in zip(rows, changed, strict=True):
                whole[row] = value
        for name, parts in wholes.items():
            self.annotations[name].parts = parts

    def write(self, out: np.ndarray, mean: np.ndarray | None = None, std: np.ndarray | None = None) -> None:
        """Render into `out`, an NCHW view, which ends the work on this canvas."""
        pictures = self._pictures()
        pictures.render_into(out, self._plan(), mean, std)
        self._settle(pictures, [])

    def _each_item(self) -> Iterator[Any]:
        """As `items`, rendered a few at a time, so that a step that shrinks images never holds them all."""
        pictures = self._images
        if isinstance(pictures, list) or self.annotations or enlarging.is_limited():
            yield from self.items()
            return
        plan = self._plan()
        groups = np.cumsum(plan.table[g.WIDTH] * plan.table[g.HEIGHT]) // _PIXELS_AT_ONCE
        for rows in np.split(np.arange(len(self)), np.flatnonzero(np.diff(groups)) + 1):
            part = pictures.take(rows)
            rendered = part.render(replace(plan, table=plan.table[:, rows]))
            if part.errors:
                raise DamagedRows(part.errors).within(rows)
            yield from rendered

    def _hold(self, images: Pictures | list[Any]) -> None:
        """Take these as the images, with nothing pending."""
        self._images = images
        self._geometry: g.Geometry | None = None
        self._resized = self._windowed = self._flipped = False
        self._mask_fill = 0

    def _check_enlarged(self) -> None:
        if enlarging.is_limited():
            before, after = self._pictures().widths * self._pictures().heights, self.widths * self.heights
            enlarging.check(0, int(after[after > before].max(initial=0)))

    def _pending(self) -> bool:
        """Whether any crop, resize or flip is still to be rendered."""
        table = self._plan().table
        assert isinstance(self._images, Pictures)
        return table.tobytes() != g.Geometry.whole(self._images.widths, self._images.heights).table.tobytes()

    def _plan(self) -> g.Geometry:
        if self._geometry is None:
            pictures = self._pictures()
            if pictures.errors:
                raise DamagedRows(pictures.errors)
            self._geometry = g.Geometry.whole(pictures.widths, pictures.heights)
        return self._geometry

    def _pictures(self) -> Pictures:
        if isinstance(self._images, list):
            self._images = Pictures.decoded(list(map(self.picture, self._images)), alpha=not self.bands)
        return self._images

    def _settle(self, pictures: Pictures, rendered: Pictures | list[np.ndarray]) -> None:
        """Once `pictures` are rendered: raise their damage, move the masks alike, and keep the result."""
        if pictures.errors:
            raise DamagedRows(pictures.errors)
        for annotation in self.annotations.values():
            annotation.render(replace(self._plan(), filter="nearest", fill=(self._mask_fill,)))
        self._hold(rendered)


def _factors(before: np.ndarray, after: Numbers) -> np.ndarray:
    """Rounded down where need be, so that a box on the image's edge does not end a hair outside it."""
    factors = after / before
    return np.where(factors * before > after, np.nextafter(factors, 0), factors)
