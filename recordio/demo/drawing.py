"""Pictures of shapes, with the size and fine detail of photographs, so that they cost as much to decode."""

import functools
import math
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw

SHAPES = ("circle", "square", "star", "triangle")
# The distance of each corner from the centre. They give the shapes like areas, so that size is no clue.
_CORNERS = {"circle": (0.72,) * 48, "square": (0.9,) * 4, "star": (1.1, 0.5) * 5, "triangle": (1.1,) * 3}
_TEXTURE_SIDE = 768


class Figure(NamedTuple):
    shape: str
    outline: list[tuple[float, float]]


class Scene(NamedTuple):
    image: Image.Image
    figures: list[Figure]

    def mask(self) -> Image.Image:
        """0 for the background, and from 1 for the shapes."""
        mask = Image.new("L", self.image.size)
        for shape, outline in self.figures:
            ImageDraw.Draw(mask).polygon(outline, 1 + SHAPES.index(shape))
        return mask


def one_shape(shape: str, rng: Random) -> Scene:
    """A large shape near the middle. Its colour, turn and size say nothing of its class."""
    size = _size(rng)
    x, y = (side / 2 + min(size) * rng.uniform(-0.08, 0.08) for side in size)
    return _paint(size, [_figure(shape, x, y, min(size) * rng.uniform(0.28, 0.38), rng)], rng)


def several_shapes(rng: Random) -> Scene:
    """Two to four shapes, each in its own quarter of the picture."""
    width, height = size = _size(rng)
    figures = []
    for quarter in rng.sample(range(4), rng.randint(2, 4)):
        radius = min(size) * rng.uniform(0.12, 0.21)
        margin = 1.1 * radius + 1
        x = quarter % 2 * width / 2 + rng.uniform(margin, width / 2 - margin)
        y = quarter // 2 * height / 2 + rng.uniform(margin, height / 2 - margin)
        figures.append(_figure(rng.choice(SHAPES), x, y, radius, rng))
    return _paint(size, figures, rng)


def _size(rng: Random) -> tuple[int, int]:
    long, short = rng.randint(420, 500), rng.randint(320, 375)
    return (short, long) if rng.random() < 0.25 else (long, short)


def _figure(shape: str, x: float, y: float, radius: float, rng: Random) -> Figure:
    corners = _CORNERS[shape]
    angles = rng.uniform(0, math.tau) + np.arange(len(corners)) * math.tau / len(corners)
    points = np.array([np.cos(angles), np.sin(angles)]).T * np.c_[list(corners)] * radius + (x, y)
    return Figure(shape, [(x, y) for x, y in points.round(1).tolist()])


def _paint(size: tuple[int, int], figures: list[Figure], rng: Random) -> Scene:
    image = Image.new("RGB", size, _colour(40, 120, rng))
    pen = ImageDraw.Draw(image)
    for _ in range(12):  # Stray lines, for a network to learn to ignore.
        ends = [rng.uniform(0, side) for side in size * 2]
        pen.line(ends, _colour(20, 150, rng), rng.randint(2, 9))
    for figure in figures:
        pen.polygon(figure.outline, _colour(130, 235, rng))
    left, top = (rng.randrange(_TEXTURE_SIDE - side) for side in size)
    texture = _texture().crop((left, top, left + size[0], top + size[1]))
    return Scene(ImageChops.add(image, texture, offset=-128), figures)


def _colour(least: int, most: int, rng: Random) -> tuple[int, ...]:
    return tuple(rng.randint(least, most) for _ in range(3))


@functools.cache
def _texture() -> Image.Image:
    """Noise around mid-grey with equal detail at every scale, as natural scenes have."""
    side = _TEXTURE_SIDE
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    white = np.random.default_rng(0).standard_normal((4, side, side), np.float32)
    noise = np.fft.irfft2(np.fft.rfft2(white) / np.maximum(frequency, 4 / side).astype(np.float32))
    noise /= noise.std()
    brightness, tints = noise[0], noise[1:]
    return Image.fromarray(np.dstack(128 + 18 * brightness + 6 * tints).clip(0, 255).astype(np.uint8))
