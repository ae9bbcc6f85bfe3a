"""Single changes to an image, as plain values. Pillow defines their pixels, as it does torchvision's."""

import enum
import math
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from recordio.images import opencv
from recordio.transforms import fills

WARPING_FILTERS = ("nearest", "bilinear", "bicubic")
CHANNEL_ORDERS = tuple(permutations(range(3)))
# A Gaussian's weights below this count as 0. They are far too small to show, and slow to multiply.
LEAST_WEIGHT = 2.0**-44


class Kind(enum.IntEnum):
    """Each is followed by the numbers that its comment names, or else by a factor or a 0."""

    NOTHING = 0
    WARP = enum.auto()  # The index of a filter, and Pillow's 6 affine coefficients.
    PERSPECTIVE = enum.auto()  # The index of a filter, and Pillow's 8 coefficients.
    BRIGHTNESS = enum.auto()
    CONTRAST = enum.auto()
    SATURATION = enum.auto()
    SHARPNESS = enum.auto()
    HUE = enum.auto()  # Steps, of 256 to the circle.
    POSTERIZE = enum.auto()  # The bits to keep.
    SOLARIZE = enum.auto()  # The least value to invert.
    SOLARIZE_ADD = enum.auto()  # What to add to the values under 128, from 0 to 128.
    AUTOCONTRAST = enum.auto()
    EQUALIZE = enum.auto()
    PERMUTE = enum.auto()  # An index into CHANNEL_ORDERS.
    BLUR = enum.auto()  # Sigma, and the taps across and down. torchvision's convolution.
    BOX_BLUR = enum.auto()  # Sigma. Pillow's approximation of a Gaussian, by three boxes.


Operation = tuple[float, ...]  # A kind and its numbers.
OPERATION_LENGTH = 10
# For each image, its operations in turn: as lists, or as float64[images, turns, OPERATION_LENGTH].
Plans = Sequence[Sequence[Operation]] | np.ndarray

NOTHING: Operation = (Kind.NOTHING, 0)
INVERT: Operation = (Kind.SOLARIZE, 0)
GRAY: Operation = (Kind.SATURATION, 0)

_ZEROS = (0.0,) * OPERATION_LENGTH


def hue_steps(turns: np.ndarray) -> np.ndarray:
    return np.trunc(turns * 255) % 256


def affine(matrix: Sequence[float], filter: str) -> Operation:
    """`matrix` takes a point of the output to one of the input, as in `Image.transform`."""
    return Kind.WARP, WARPING_FILTERS.index(filter), *matrix


def perspective(coefficients: Sequence[float], filter: str) -> Operation:
    """`coefficients` take a point of the output to one of the input, as in `Image.transform`."""
    return Kind.PERSPECTIVE, WARPING_FILTERS.index(filter), *coefficients


def shear(slope: float, vertical: bool, filter: str) -> Operation:
    # By way of degrees, as in torchvision: the last bit decides some pixels.
    angle = math.radians(math.degrees(math.atan(slope)))
    across, down = (0, math.sin(angle) / math.cos(angle)) if vertical else (math.tan(angle), 0)
    return affine((1, across, 0, down, 1, 0), filter)


def translation(right: int, down: int) -> Operation:
    """By whole pixels, for which every filter gives what the quickest does."""
    return affine((1, 0, -right, 0, 1, -down), "nearest")


def rotation(degrees: float, centre: Sequence[float], filter: str) -> Operation:
    """Anticlockwise, rounded as `Image.rotate` rounds."""
    angle, (x, y) = math.radians(degrees % 360), centre
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    return affine((cos, -sin, sin * y - cos * x + x, sin, cos, -sin * x - cos * y + y), filter)


def as_table(plans: Plans) -> np.ndarray:
    if isinstance(plans, np.ndarray):
        return plans
    turns = max(map(len, plans), default=0)
    numbers: list[float] = []
    for plan in plans:
        for operation in plan:
            numbers += (*operation, *_ZEROS[len(operation) :])
        numbers += _ZEROS * (turns - len(plan))
    return np.fromiter(numbers, np.float64, len(numbers)).reshape(len(plans), turns, OPERATION_LENGTH)


def table_of(kinds: np.ndarray, *numbers: Any) -> np.ndarray:
    """From `kinds` as [turns, images], and each of their numbers in that shape or as one for all."""
    table = np.zeros((*kinds.shape[::-1], OPERATION_LENGTH))
    for column, values in zip(table.T, (kinds, *numbers), strict=False):
        column[...] = values
    return table


def with_pillow(image: Image.Image, plan: Sequence[Operation], fill: tuple[int, ...]) -> Image.Image:
    for kind, amount, *others in plan:
        if kind in _WARPS:
            resample = Image.Resampling[WARPING_FILTERS[int(amount)].upper()]
            colour = fills.for_channels(fill, len(image.getbands()))
            image = image.transform(image.size, _WARPS[Kind(int(kind))], others, resample, fillcolor=colour)
        elif kind == Kind.BLUR:
            image = _convolve(image, amount, *map(int, others[:2]))
        elif kind == Kind.BOX_BLUR:
            image = image.filter(ImageFilter.GaussianBlur(amount))
        elif image.mode == "RGBA":
            colours = _CHANGES[Kind(int(kind))](image.convert("RGB"), amount)
            image = Image.merge("RGBA", (*colours.split(), image.getchannel("A")))
        else:
            image = _CHANGES[Kind(int(kind))](image, amount)
    return image


def _convolve(image: Image.Image, sigma: float, *taps: int) -> Image.Image:
    """Pillow's blur has no kernel size, so torchvision convolves in floats, as this does."""
    cv2 = opencv.cv2()
    across, down = (cv2.getGaussianKernel(count, sigma, cv2.CV_32F) for count in taps)
    across[across < LEAST_WEIGHT] = down[down < LEAST_WEIGHT] = 0
    blurred = cv2.sepFilter2D(np.asarray(image), cv2.CV_32F, across, down, borderType=cv2.BORDER_REFLECT_101)
    return Image.fromarray(cv2.convertScaleAbs(blurred))


def _turn_hues(image: Image.Image, steps: float) -> Image.Image:
    if image.mode == "L":
        return image
    hues, *others = image.convert("HSV").split()
    return Image.merge("HSV", (Image.fromarray(np.asarray(hues) + np.uint8(steps)), *others)).convert("RGB")


def _permute(image: Image.Image, order: float) -> Image.Image:
    if image.mode == "L":
        return image
    return Image.merge("RGB", list(map(image.getchannel, CHANNEL_ORDERS[int(order)])))


_WARPS = {Kind.WARP: Image.Transform.AFFINE, Kind.PERSPECTIVE: Image.Transform.PERSPECTIVE}
_CHANGES: dict[Kind, Callable[[Image.Image, float], Image.Image]] = {
    Kind.NOTHING: lambda image, _: image,
    Kind.BRIGHTNESS: lambda image, factor: ImageEnhance.Brightness(image).enhance(factor),
    Kind.CONTRAST: lambda image, factor: ImageEnhance.Contrast(image).enhance(factor),
    Kind.SATURATION: lambda image, factor: ImageEnhance.Color(image).enhance(factor),
    Kind.SHARPNESS: lambda image, factor: ImageEnhance.Sharpness(image).enhance(factor),
    Kind.HUE: _turn_hues,
    # ImageOps.posterize refuses 0 bits, which AugMix asks for.
    Kind.POSTERIZE: lambda image, bits: image.point(lambda value: value & 0xFF00 >> int(bits)),
    Kind.SOLARIZE: lambda image, threshold: ImageOps.solarize(image, math.ceil(threshold)),
    Kind.SOLARIZE_ADD: lambda image, more: image.point(lambda value: value + int(more) * (value < 128)),
    Kind.AUTOCONTRAST: lambda image, _: ImageOps.autocontrast(image),
    Kind.EQUALIZE: lambda image, _: ImageOps.equalize(image),
    Kind.PERMUTE: _permute,
}
