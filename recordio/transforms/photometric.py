"""Changes of colour and sharpness, which leave masks and boxes where they are."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from recordio.randomness import Dice, Draws
from recordio.transforms import arguments, operations
from recordio.transforms.base import PixelTransform, Transform
from recordio.transforms.canvas import Canvas
from recordio.transforms.operating import operate
from recordio.transforms.operations import Kind, Operation


@dataclass
class ColorJitter(Transform):
    """Each is (low, high), or how far to stray from no change. They are applied in a random order."""

    brightness: Any = None
    contrast: Any = None
    saturation: Any = None
    hue: Any = None
    needs_bytes = True

    def __post_init__(self) -> None:
        self.brightness = _jitter(self.brightness, "brightness", 1, 0, math.inf)
        self.contrast = _jitter(self.contrast, "contrast", 1, 0, math.inf)
        self.saturation = _jitter(self.saturation, "saturation", 1, 0, math.inf)
        self.hue = _jitter(self.hue, "hue", 0, -0.5, 0.5)

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        operate(canvas, list(map(self.plan, draws.dice())))

    def plan(self, dice: Dice) -> list[Operation]:
        spans = {
            Kind.BRIGHTNESS: self.brightness,
            Kind.CONTRAST: self.contrast,
            Kind.SATURATION: self.saturation,
        }
        plan: list[Operation] = [(kind, dice.uniform(*span)) for kind, span in spans.items() if span]
        if self.hue:
            plan.append(operations.hue(dice.uniform(*self.hue)))
        dice.shuffle(plan)
        return plan


@dataclass
class Grayscale(PixelTransform):
    num_output_channels: int = 1

    def __post_init__(self) -> None:
        if self.num_output_channels not in (1, 3):
            raise ValueError(f"num_output_channels is 1 or 3, not {self.num_output_channels!r}")
        self.num_output_channels = int(self.num_output_channels)

    def output_channels(self, channels: int) -> int:
        return self.num_output_channels

    def change(self, image: Image.Image, dice: Dice) -> Image.Image:
        gray = image.convert("L")
        return gray if self.num_output_channels == 1 else gray.convert("RGB")


@dataclass
class RandomGrayscale(Transform):
    """The image keeps its number of channels."""

    p: float = 0.1
    needs_bytes = True

    def __post_init__(self) -> None:
        self.p = arguments.probability(self.p)

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        operate(canvas, [[operations.GRAY] * chosen for chosen in draws.chance(self.p).tolist()])


@dataclass
class GaussianBlur(PixelTransform):
    """`kernel_size` is one odd number or (across, down). `sigma` is one number or (low, high)."""

    kernel_size: Any
    sigma: Any = (0.1, 2.0)

    def __post_init__(self) -> None:
        self.kernel_size = arguments.size_of(self.kernel_size)
        if not all(taps % 2 for taps in self.kernel_size):
            raise ValueError(f"kernel_size must be odd, not {self.kernel_size}")
        sigmas = np.ravel(self.sigma).tolist()
        self.sigma = arguments.span(sigmas * 2 if len(sigmas) == 1 else sigmas, "sigma", 1e-6)

    def change(self, image: Image.Image, dice: Dice) -> Image.Image:
        import cv2

        # Pillow's blur has no kernel size, so torchvision convolves in floats, as this does.
        sigma = dice.uniform(*self.sigma)
        across, down = (cv2.getGaussianKernel(taps, sigma, cv2.CV_32F) for taps in self.kernel_size)
        blurred = cv2.sepFilter2D(
            np.asarray(image), cv2.CV_32F, across, down, borderType=cv2.BORDER_REFLECT_101
        )
        return Image.fromarray(cv2.convertScaleAbs(blurred))


def _jitter(given: Any, what: str, neutral: float, least: float, most: float) -> tuple[float, float] | None:
    if given is None:
        return None
    if isinstance(given, numbers.Real):
        reach = float(given)
        if not reach >= 0:
            raise ValueError(f"{what} is at least 0, not {given!r}")
        given = max(least, neutral - reach), neutral + reach
    low, high = arguments.span(given, what, least)
    if high > most:
        raise ValueError(f"{what} lies between {least:g} and {most:g}, not {given!r}")
    return None if low == high == neutral else (low, high)
