"""Runs steps on a run of samples' images, keeping the images and annotations of each sample in step."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from recordio import workers
from recordio.buffers import BufferPool
from recordio.damage import DamagedRows
from recordio.fields.coordinates import BoxesField
from recordio.fields.corners import MovingBoxes
from recordio.fields.images import Images
from recordio.fields.rows import Rows, annotation_names, image_fields, image_names
from recordio.images.pictures import Pictures
from recordio.randomness import Draws
from recordio.transforms.base import Lambda, Region, Size, Transform, leaves
from recordio.transforms.canvas import Canvas
from recordio.transforms.detection import ConvertBoundingBoxFormat
from recordio.transforms.sanitizing import SanitizeBoundingBoxes, drop_objects

# Bounds the decoded pixels that one thread holds between steps.
_PIXELS_A_PIECE = 24 << 20
_FEWEST_ROWS_A_PIECE = 8
# Sizes that were rounded from one aspect differ in it by no more than this.
_SAME_ASPECT = 0.01

Result = TypeVar("Result")
# Each step with its number, which gives it random draws of its own (`Draws.branch`).
Steps = Sequence[tuple[int, Transform]]
# A mean and a std for each channel, or nothing if the pixels are not converted.
Levels = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Output:
    """How images leave the pipeline."""

    channels_first: bool
    bgr: bool = False
    # The size to fit images to when no transform decides it.
    fit: Size | None = None
    # False leaves rendered images as they are stored, for the wire; `arrange` then converts them.
    convert: bool = True
    pool: BufferPool = field(default_factory=BufferPool)


class Target(NamedTuple):
    """A batch of images to render into."""

    batch: np.ndarray
    # The batch as NCHW in the images' order of channels, and the mean and std to apply in that order.
    view: np.ndarray
    levels: Levels

    @classmethod
    def of(cls, output: Output, pictures: Pictures, channels: int, size: Size, levels: Levels) -> "Target":
        shape = (channels, *size) if output.channels_first else (*size, channels)
        batch = output.pool.empty((len(pictures), *shape), np.float32 if levels else pictures.dtype)
        view = batch if output.channels_first else batch.transpose(0, 3, 1, 2)
        if output.bgr and channels == 3:
            view, levels = view[:, ::-1], tuple(values[::-1].copy() for values in levels)
        return cls(batch, view, levels)


class Ending(NamedTuple):
    """What makes one output of each image, after the steps that all outputs share."""

    steps: Steps
    draws: Draws
    # For each image field. One that has none ends as a list.
    targets: dict[str, Target]


class _Layer(NamedTuple):
    """One image field's canvas, for the run of samples that one thread renders."""

    canvas: Canvas
    items: slice
    owners: Any  # The sample of each image.

    def do(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work` on its canvas. Damaged rows are renumbered, from its images to the samples that own them."""
        try:
            return work(self.canvas, *arguments)
        except DamagedRows as damage:
            raise damage.within(self.owners) from None

    def own(self, draws: Draws) -> Draws:
        """Every image of a sample gets the same draws, and so the same geometry."""
        owners = self.owners
        return draws[slice(owners.start, owners.stop) if isinstance(owners, range) else owners]


def render(
    rows: Rows, steps: Steps, draws: Draws, endings: Sequence[Ending], pieces: int = 1
) -> list[dict[str, Any]]:
    """For each ending, each image field's items: in its target, or as a list. Annotations change in `rows`.

    Up to `pieces` threads share the work. Raises `DamagedRows`.
    """
    names = image_names(rows.fields)
    several = len(names) > 1 or rows.columns[names[0]].counts is not None

    def run(piece: slice) -> list[dict[str, _Layer]]:
        layers = {name: _layer(rows, name, piece, name == names[0]) for name in names}
        for name in names[1:]:
            layers[name].canvas.annotated = layers[names[0]].canvas.annotated
        _apply(steps, layers, draws, several)
        made = []
        for ending in endings:
            made.append(own := layers if len(endings) == 1 else _forked(layers, ending.steps))
            _apply(ending.steps, own, ending.draws, several)
            for name, layer in own.items():
                if not (target := ending.targets.get(name)):
                    layer.do(Canvas.items)
                elif len(layer.canvas):
                    layer.do(Canvas.write, target.view[layer.items], *target.levels)
        return made

    done = workers.share(run, _pieces(rows.columns[names[0]], pieces))
    _collect_annotations(rows, [made[0][names[0]] for made in done], steps)
    return [
        {
            name: ending.targets[name].batch
            if name in ending.targets
            else [item for made in done for item in made[number][name].canvas.items()]
            for name in names
        }
        for number, ending in enumerate(endings)
    ]


def _apply(steps: Steps, layers: dict[str, _Layer], draws: Draws, several: bool) -> None:
    """`several` says that a sample may have more than one image."""
    if not steps:
        return
    working = [(layer, layer.own(draws)) for layer in layers.values() if len(layer.canvas)]
    for number, step in steps:
        if several and working and step.region != Region.WHOLE:
            _match_sizes(step, [layer for layer, _ in working], list(layers))
        for layer, own in working:
            layer.do(step.apply, own.branch(number))


def _forked(layers: dict[str, _Layer], steps: Steps) -> dict[str, _Layer]:
    """New canvases over the same pixels, which the first fork decodes."""
    # A user's function may change the image that it is given.
    copies = any(isinstance(step, Lambda) for step in leaves(step for _, step in steps))
    forks = {}
    for name, layer in layers.items():
        forks[name] = layer._replace(canvas=layer.do(Canvas.fork))
        if copies:
            forks[name].canvas.map(copy.deepcopy)
    return forks


def _layer(rows: Rows, name: str, piece: slice, annotated: bool) -> _Layer:
    column, bands = rows.columns[name], image_fields(rows.fields)[name].bands
    span = column.span(piece)
    owners: Any = range(piece.start, piece.stop) if column.counts is None else column.owners[span]
    images = column.items
    if span.stop - span.start != len(images):
        images = images[span] if isinstance(images, list) else images.take(np.arange(span.start, span.stop))
    annotations = {}
    for other in annotation_names(rows.fields) if annotated and len(owners) else ():
        kind, values = rows.fields[other], rows.columns[other]
        if column.counts is None:
            annotations[other] = kind.follow(values[piece])
        else:
            # A sample's first image has its annotations. The others, which may differ in size, have blanks.
            parts = list(kind.load([None] * len(owners), Images(images).sizes()))
            for row, at in zip(*np.unique(owners, return_index=True), strict=True):
                parts[at] = values[row]
            annotations[other] = kind.follow(parts)
    canvas = Canvas(images if len(images) else [], annotations, bands)
    return _Layer(canvas, span, owners)


def _collect_annotations(rows: Rows, layers: list[_Layer], steps: Steps) -> None:
    """Put the moved annotations in `rows`, and drop objects. A sample with no image keeps what it has."""

    def collect(name: str, column: list[Any], values_of: Callable[[Any], list[Any]]) -> list[Any]:
        for layer in layers:
            if name in layer.canvas.annotations:
                values = values_of(layer.canvas.annotations[name])
                # Backwards, so that the first of a sample's several images has the last word.
                for row, value in zip(layer.owners[::-1], values[::-1], strict=True):
                    column[row] = value
        return column

    if not (names := annotation_names(rows.fields)):
        return
    for name in names:
        rows.columns[name] = collect(name, list(rows.columns[name]), lambda moved: moved.column())
    every_step = leaves(step for _, step in steps)
    sanitizers = [step for step in every_step if isinstance(step, SanitizeBoundingBoxes)]
    labels = {label for step in sanitizers for label in step.labels(rows.fields)}
    for name in names:
        if isinstance(boxes := rows.fields[name], BoxesField) and (sanitizers or boxes.drops_lost):
            every = [np.ones(own.size // 4, bool) for own in rows.columns[name]]
            drop_objects(rows, name, collect(name, every, MovingBoxes.kept), labels)
    for step in every_step:
        if isinstance(step, ConvertBoundingBoxFormat):
            step.convert(rows)


def _match_sizes(step: Transform, layers: list[_Layer], names: list[str]) -> None:
    """Resize each sample's images so that `step` shows the same region of them all, or refuse."""
    sizes = [np.stack([layer.canvas.widths, layer.canvas.heights], axis=1) for layer in layers]
    owners, every = np.concatenate([layer.owners for layer in layers]), np.concatenate(sizes)
    largest = np.zeros((owners.max() + 1, 2), np.int64)
    np.maximum.at(largest, owners, every)
    if not len(odd := np.flatnonzero((every != largest[owners]).any(axis=1))):
        return
    if step.region == Region.PIXELS:
        listed = " and ".join(
            f"{width} x {height}" for width, height in np.unique(every[owners == owners[odd[0]]], axis=0)
        )
        raise ValueError(
            f"a sample's images in {names} are {listed}, so {type(step).__name__} would show another "
            "region of each; put T.Resize((height, width)) before it, or use T.RandomResizedCrop"
        )
    resized = np.ones(len(largest), bool)
    if step.region == Region.COVER:  # Only images of different aspects would be cut differently.
        aspects = every[:, 0] * largest[owners, 1] / (every[:, 1] * largest[owners, 0])
        resized = np.bincount(owners, abs(aspects - 1) > _SAME_ASPECT) > 0
        largest[:] = (step.output_size(None) or ())[::-1]
    for layer, own in zip(layers, sizes, strict=True):
        layer.do(Canvas.resize, *np.where(resized[layer.owners, None], largest[layer.owners], own).T)


def _pieces(column: Images, wanted: int) -> list[slice]:
    count, images = len(column), column.items
    pixels = sum((images.widths * images.heights).tolist()) if isinstance(images, Pictures) else 0
    by_memory = min(math.ceil(pixels / _PIXELS_A_PIECE), math.ceil(count / 4))
    pieces = max(1, min(wanted, count // _FEWEST_ROWS_A_PIECE), by_memory)
    return [slice(*ends) for ends in pairwise(count * at // pieces for at in range(pieces + 1))]
