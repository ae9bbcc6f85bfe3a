"""What timm's named operations do at a magnitude, which runs from 0 to 10 unless a policy allows more."""

from collections.abc import Callable
from typing import NamedTuple

from recordio.transforms import operations
from recordio.transforms.base import Size
from recordio.transforms.operations import Kind, Operation


class Drawn(NamedTuple):
    """All that decides one operation, besides its name."""

    level: float  # The magnitude over 10.
    sign: int
    share: float  # Uniform from 0 to 1.
    filter: str
    size: Size
    translate_const: float
    translate_pct: float


def _shear(vertical: bool) -> Callable[[Drawn], Operation]:
    def shear(drawn: Drawn) -> Operation:
        slope = drawn.sign * drawn.level * 0.3
        return operations.affine((1, 0, 0, slope, 1, 0) if vertical else (1, slope, 0, 0, 1, 0), drawn.filter)

    return shear


def _shift(vertical: bool, relative: bool) -> Callable[[Drawn], Operation]:
    def shift(drawn: Drawn) -> Operation:
        level, side = drawn.sign * drawn.level, drawn.size[not vertical]
        far = level * drawn.translate_pct * side if relative else level * drawn.translate_const
        return operations.affine((1, 0, 0, 0, 1, far) if vertical else (1, 0, far, 0, 1, 0), drawn.filter)

    return shift


def _rotate(drawn: Drawn) -> Operation:
    height, width = drawn.size
    return operations.rotation(drawn.sign * drawn.level * 30, (width / 2, height / 2), drawn.filter)


def _blends(name: str, kind: Kind) -> dict[str, Callable[[Drawn], Operation]]:
    return {
        name: lambda drawn: (kind, drawn.level * 1.8 + 0.1),
        f"{name}Increasing": lambda drawn: (kind, max(0.1, 1 + drawn.sign * drawn.level * 0.9)),
    }


def _posterize(bits: int) -> Operation:
    return Kind.POSTERIZE, min(max(bits, 0), 8)


def _within(drawn: Drawn, low: float, high: float) -> float:
    return min(low + (high - low) * drawn.level, high)


MOVES: dict[str, Callable[[Drawn], Operation]] = {
    "Rotate": _rotate,
    "ShearX": _shear(vertical=False),
    "ShearY": _shear(vertical=True),
    "TranslateX": _shift(vertical=False, relative=False),
    "TranslateY": _shift(vertical=True, relative=False),
    "TranslateXRel": _shift(vertical=False, relative=True),
    "TranslateYRel": _shift(vertical=True, relative=True),
}
OPERATIONS: dict[str, Callable[[Drawn], Operation]] = {
    **MOVES,
    **_blends("Brightness", Kind.BRIGHTNESS),
    **_blends("Color", Kind.SATURATION),
    **_blends("Contrast", Kind.CONTRAST),
    **_blends("Sharpness", Kind.SHARPNESS),
    "AutoContrast": lambda drawn: (Kind.AUTOCONTRAST, 0),
    "Equalize": lambda drawn: (Kind.EQUALIZE, 0),
    "Invert": lambda drawn: operations.INVERT,
    "Posterize": lambda drawn: _posterize(int(drawn.level * 4)),
    "PosterizeIncreasing": lambda drawn: _posterize(4 - int(drawn.level * 4)),
    "PosterizeOriginal": lambda drawn: _posterize(4 + int(drawn.level * 4)),
    "Solarize": lambda drawn: (Kind.SOLARIZE, min(int(drawn.level * 256), 256)),
    "SolarizeIncreasing": lambda drawn: (Kind.SOLARIZE, max(256 - int(drawn.level * 256), 0)),
    "SolarizeAdd": lambda drawn: (Kind.SOLARIZE_ADD, min(int(drawn.level * 110), 128)),
    "Desaturate": lambda drawn: (Kind.SATURATION, 1 - _within(drawn, 0.5, 1)),
    "GaussianBlur": lambda drawn: (Kind.BOX_BLUR, _within(drawn, 0.1, 2)),
    "GaussianBlurRand": lambda drawn: (Kind.BOX_BLUR, 0.1 + (2 * _within(drawn, 0, 1) - 0.1) * drawn.share),
}
