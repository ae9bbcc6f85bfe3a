"""Runs a list of transforms over rows: images first, then one conversion to floats, then arrays."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from recordio import workers
from recordio.buffers import BufferPool
from recordio.images.pictures import Pictures
from recordio.randomness import Draws
from recordio.rows import DamagedRows, Rows
from recordio.transforms.base import Compose, Lambda, Size, Transform, flatten, leaves
from recordio.transforms.canvas import Canvas, as_picture, is_picture
from recordio.transforms.conversion import BroadcastTo, Conversion, Normalize, PILToTensor, ToDtype
from recordio.transforms.geometric import Fit

# Bounds the decoded pixels that one thread holds between steps.
_PIXELS_A_PIECE = 24 << 20
_FEWEST_ROWS_A_PIECE = 8
_IMAGE_STEPS, _VALUE_STEPS = 0, 1


@dataclass(frozen=True)
class Output:
    """How images leave the pipeline."""

    channels_first: bool
    bgr: bool = False
    # The size to fit images to when no transform decides it.
    fit: Size | None = None
    # False keeps rendered images in 8 bits, for the wire; `finish` then converts them.
    convert: bool = True
    # How many threads would be idle unless a job shared its rows.
    pieces: int = 1
    pool: BufferPool = field(default_factory=BufferPool)


class Pipeline:
    def __init__(self, transform: Any) -> None:
        self.steps = flatten(transform)
        self.image_steps: list[Transform] = []
        self.value_steps: list[Transform] = []
        for step in self.steps:
            self._place(step)
        # Pasted recipes convert to CHW, and expect it from a Dataset.
        self.converts = any(isinstance(step, Conversion | PILToTensor) for step in self.steps)
        self.sets_size = any(step.sets_size for step in self.image_steps)
        self.has_functions = _has_functions(self.steps)
        self._needs_images = not all(
            isinstance(step, Lambda | BroadcastTo) for step in leaves(self.image_steps + self.value_steps)
        )
        first = self.value_steps[0] if self.value_steps else None
        fusable = isinstance(first, Conversion) and getattr(first, "dtype", "float32") == "float32"
        self._conversion: Any = first if fusable else None
        self._fitted: dict[Size | None, Compose] = {}

    def image_size(self, fit: Size | None) -> Size | None:
        """The size of every output image, where that is known before any is made."""
        return self._recipe(fit).output_size(None)

    def render(self, rows: Rows, draws: Draws, output: Output) -> Rows:
        """The image steps. A column of `Pictures` becomes a batch, or a list where sizes are not known."""
        rows.channels_first = output.channels_first
        if not rows.images and self._needs_images:
            _take_arrays_for_images(rows)
        if not rows.images:
            return self._on_samples(rows, draws)
        rows.converted = bool(self._conversion and output.convert and self.image_size(output.fit))
        for name in rows.images:
            # Every image of a sample gets the same draws, and so the same geometry.
            self._render_column(rows, name, draws.branch(_IMAGE_STEPS), output)
        return rows

    def arrange(self, rows: Rows, output: Output, stack: bool) -> None:
        """Bring the images that `render` left as lists to their layout, stacked or each alone."""
        rows.pool = output.pool
        listed = [name for name in rows.images if isinstance(rows.columns[name], list)]
        convert = self._conversion and all(is_picture(rows.columns[name][0]) for name in listed)
        for name in listed:
            items = rows.columns[name]
            if stack:
                rows.columns[name] = self._stack(items, output, convert)
            else:
                rows.columns[name] = [self._stack([item], output, convert)[0] for item in items]
            rows.converted = bool(convert)

    def finish(self, rows: Rows, draws: Draws) -> None:
        """The steps on arrays."""
        for number, step in list(enumerate(self.value_steps))[rows.converted :]:
            step.apply_values(rows, draws.branch(_VALUE_STEPS).branch(number))

    def _place(self, step: Transform) -> None:
        if isinstance(step, PILToTensor) or (getattr(step, "dtype", "") == "uint8" and not self.value_steps):
            return
        on_images = [earlier for earlier in self.value_steps if not _beside_images(earlier)]
        if step.on_values or (on_images and all(isinstance(leaf, Lambda) for leaf in leaves([step]))):
            if isinstance(step, Normalize) and len(on_images) == 1 and isinstance(on_images[0], Conversion):
                # ToTensor and Normalize are one conversion, which scales once.
                earlier = on_images[0]
                if not isinstance(earlier, Normalize):
                    narrowed = isinstance(earlier, ToDtype) and earlier.dtype != "float32"
                    self.value_steps.remove(earlier)
                    self.value_steps += [step, *[earlier] * narrowed]
                    return
            self.value_steps.append(step)
        elif on_images and not (len(on_images) == 1 and _commutes(on_images[0], step)):
            raise ValueError(f"{step} works on 8-bit images: put it before {on_images[-1]}")
        else:
            self.image_steps.append(step)

    def _recipe(self, fit: Size | None) -> Compose:
        if fit not in self._fitted:
            fitting = [Fit(fit)] if fit and not self.sets_size else []
            self._fitted[fit] = Compose([*fitting, *self.image_steps])
        return self._fitted[fit]

    def _render_column(self, rows: Rows, name: str, draws: Draws, output: Output) -> None:
        pictures, first = rows.columns[name], name == rows.images[0]
        recipe, size = self._recipe(output.fit), self.image_size(output.fit)
        channels = recipe.output_channels(pictures.channels)
        batch, view = _empty(output, len(pictures), channels, size, rows.converted) if size else (None, None)
        levels = self._conversion.per_channel(channels) if rows.converted else ()
        boxes = rows.columns.get("boxes") if first and rows.form == "tuple" else None

        def run(piece: slice) -> Canvas:
            canvas = Canvas(
                pictures
                if piece == slice(0, len(pictures))
                else pictures.take(np.arange(piece.start, piece.stop)),
                {mask: rows.columns[mask][piece] for mask in rows.masks if first},
                boxes and boxes[piece],
            )
            try:
                recipe.apply(canvas, draws[piece])
                if view is None:
                    canvas.items()
                else:
                    _write(canvas, view[piece], levels, output.bgr)
            except DamagedRows as damage:
                raise damage.within(range(piece.start, piece.stop)) from None
            return canvas

        canvases = workers.share(run, _pieces(pictures, output.pieces))
        rows.columns[name] = batch if size else [item for canvas in canvases for item in canvas.items()]
        for mask in canvases[0].masks:
            rows.columns[mask] = [values for canvas in canvases for values in canvas.masks[mask]]
        if boxes:
            rows.columns["boxes"] = [
                each for canvas in canvases if canvas.boxes for each in canvas.boxes.each()
            ]

    def _on_samples(self, rows: Rows, draws: Draws) -> Rows:
        """With no images to work on, users' functions get whole samples."""
        if not self.image_steps:
            return rows
        samples = rows.samples()
        for number, step in enumerate(self.image_steps):
            if not isinstance(step, Lambda):
                raise ValueError(f"{step} is for images, and these samples have none; see `recordio info`")
            samples = list(map(step.call, samples, draws.branch(_IMAGE_STEPS).branch(number).dice()))
        return replace(Rows.of(samples), ids=rows.ids, extras=rows.extras)

    def _stack(self, items: list[Any], output: Output, convert: bool) -> np.ndarray:
        if not is_picture(items[0]):
            return _stack_arrays([np.asarray(item) for item in items], output.channels_first)
        pictures = Pictures.decoded([as_picture(item) for item in items])
        sizes = sorted(set(zip(pictures.heights.tolist(), pictures.widths.tolist(), strict=True)))
        if len(sizes) > 1:
            raise ValueError(
                f"images of {sizes[0]} and {sizes[-1]} cannot share a batch; end the transform with a "
                "crop or Resize((height, width)), or use collate=recordio.NoOpCollate"
            )
        batch, view = _empty(output, len(items), pictures.channels, sizes[0], convert)
        _write(
            Canvas(pictures),
            view,
            self._conversion.per_channel(pictures.channels) if convert else (),
            output.bgr,
        )
        return batch


def _take_arrays_for_images(rows: Rows) -> None:
    """Pixels stored as a plain uint8 array, as from a .npy file, serve when a transform asks for an image."""
    mask_last = sorted(rows.columns, key=lambda name: name == "mask")
    name = next((name for name in mask_last if is_picture(rows.columns[name][0])), None)
    if name is None:
        return
    if name != "mask" and np.shape(rows.columns.get("mask", [0])[0])[:2] == rows.columns[name][0].shape[:2]:
        rows.columns["mask"], rows.masks = list(rows.columns["mask"]), ("mask",)
    rows.columns[name], rows.images = Pictures.decoded(list(map(as_picture, rows.columns[name]))), (name,)
    rows.ragged = {other: pad for other, pad in rows.ragged.items() if other not in rows.images + rows.masks}


def _empty(
    output: Output, count: int, channels: int, size: Size, floats: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A batch in the output's layout, and an NCHW view of it."""
    shape = (count, channels, *size) if output.channels_first else (count, *size, channels)
    batch = output.pool.empty(shape, np.float32 if floats else np.uint8)
    return batch, batch if output.channels_first else batch.transpose(0, 3, 1, 2)


def _write(canvas: Canvas, view: np.ndarray, levels: tuple[np.ndarray, ...], bgr: bool) -> None:
    if bgr:
        view, levels = view[:, ::-1], tuple(values[::-1].copy() for values in levels)
    canvas.write(view, *levels)


def _stack_arrays(arrays: list[np.ndarray], channels_first: bool) -> np.ndarray:
    """What a user's function returned. Where it has an image's shape, it takes the layout too."""
    if len(shapes := sorted({array.shape for array in arrays})) > 1:
        raise ValueError(
            f"a transform returned arrays of {shapes[0]} and {shapes[-1]}, which cannot share a batch"
        )
    batch = np.stack(arrays)
    if batch.ndim == 4 and (batch.shape[1] <= 4) != (batch.shape[3] <= 4):
        batch = batch if batch.shape[1] <= 4 else batch.transpose(0, 3, 1, 2)
        return np.ascontiguousarray(batch if channels_first else batch.transpose(0, 2, 3, 1))
    return batch


def _pieces(pictures: Pictures, wanted: int) -> list[slice]:
    count = len(pictures)
    by_memory = math.ceil(sum((pictures.widths * pictures.heights).tolist()) / _PIXELS_A_PIECE)
    pieces = max(1, min(wanted, count // _FEWEST_ROWS_A_PIECE), min(by_memory, math.ceil(count / 4)))
    return [slice(*ends) for ends in pairwise(count * at // pieces for at in range(pieces + 1))]


def _has_functions(steps: Any) -> bool:
    return any(isinstance(step, Lambda) for step in leaves(steps))


def _beside_images(step: Transform) -> bool:
    return isinstance(step, BroadcastTo) and step.field not in (None, "image")


def _commutes(conversion: Transform, step: Transform) -> bool:
    """Whether `step` may run before the conversion that it follows, with the same result but for rounding."""
    if isinstance(conversion, Normalize):
        return step.only_moves
    # After a conversion, torchvision would read a fill on the floats' scale.
    fills = (np.any(getattr(leaf, "fill", 0)) for leaf in leaves([step]))
    return isinstance(conversion, Conversion) and not any(fills)
