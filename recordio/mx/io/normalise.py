"""From 8-bit pixels to a batch's values, and the file that holds a mean image."""

import math
import os
import struct
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from recordio import transforms as T
from recordio.errors import RecordIOError
from recordio.fields.rows import Rows
from recordio.mx.io.parameters import Parameters, ignore
from recordio.randomness import Draws
from recordio.storage import system
from recordio.transforms.base import Transform
from recordio.transforms.conversion import Conversion

# What `mx.nd.save` writes: a list's header, then an array's version, storage, shape, device and type.
_LIST = struct.pack("<3Q", 0x112, 0, 1)
_VERSION_1, _VERSION_2, _VERSION_3 = range(0xF993FAC8, 0xF993FACB)
_NAME = struct.pack("<2Q", 1, 8) + b"mean_img"


@dataclass
class Levels(Conversion):
    mean: Any
    std: Any

    def levels(self, white: int) -> tuple[Any, Any]:
        return self.mean, self.std


@dataclass
class Adjust(Transform):
    """`((x - mean) * contrast + illumination) / std`, then the mirror, which a mean image must precede."""

    mean: np.ndarray
    std: np.ndarray
    contrast: float
    illumination: float
    mirror: float
    int8: bool
    on_values = True

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        images = rows.columns["image"].items
        contrasts, lights = ((2 * draws.uniform(2) - 1) * [[self.contrast], [self.illumination]]).tolist()
        whole = np.rint(self.mean).astype(np.int16)
        out = images.view(np.int8) if self.int8 else images
        for row, mirrored in enumerate(draws.chance(self.mirror).tolist()):
            if self.int8:
                values = (images[row] - whole).clip(-128, 127)
            else:
                values = images[row] - self.mean
                values *= (1 + contrasts[row]) / self.std
                values += lights[row] / self.std
            out[row] = values[:, :, ::-1] if mirrored else values
        rows.columns["image"] = replace(rows.columns["image"], items=out)


def value_steps(
    p: Parameters,
    measure_mean: Callable[[], np.ndarray],
    mirror: float = 0,
    contrast: float = 0,
    illumination: float = 0,
) -> list[Transform]:
    """The mirror and the conversion, which the engine fuses unless they vary by pixel or by image."""
    channels = "rgba"[: p.data_shape[0]]
    mean, std = (
        np.array([getattr(p, f"{name}_{c}") for c in channels], np.float32) for name in ("mean", "std")
    )
    if not (p.scale and std.all()):
        raise ValueError("scale and each std must not be 0")
    std /= p.scale
    flip: list[Transform] = [T.RandomHorizontalFlip(mirror)] if mirror else []
    if p.dtype != "float32" and ((std != 1).any() or contrast or illumination):
        ignore(f"a std, scale, random contrast or illumination cannot apply to {p.dtype}")
    if p.dtype == "uint8":
        if mean.any() or p.mean_img:
            ignore("a mean cannot apply to uint8")
        return flip
    if p.dtype == "float32" and not (p.mean_img or contrast or illumination):
        return [*flip, Levels(mean, std)]
    if p.mean_img and not os.path.exists(p.mean_img):
        save_mean(p.mean_img, measure_mean())
    centre = load_mean(p.mean_img, p.data_shape) if p.mean_img else mean[:, None, None]
    adjust = Adjust(centre, std[:, None, None], contrast, illumination, mirror, p.dtype == "int8")
    return [adjust] if adjust.int8 else [Levels(0, 1), adjust]


def load_mean(path: str, shape: tuple[int, ...]) -> np.ndarray:
    data = Path(path).read_bytes()
    for header in _headers(shape):
        if data.startswith(header[:-12]) and data[len(header) - 4 : len(header)] == bytes(4):
            values = data[len(header) :][: 4 * math.prod(shape)]
            if len(values) == 4 * math.prod(shape):
                return np.frombuffer(values, "<f4").reshape(shape)
    raise RecordIOError(f"{path} is not a float32 mean image of shape {shape}; remove it to have one made")


def save_mean(path: str, mean: np.ndarray) -> None:
    """Whole or not at all, since every worker of a job may be doing the same."""
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path) or ".") as folder:
        staged = Path(folder, "mean")
        staged.write_bytes(_headers(mean.shape)[0] + mean.astype("<f4").tobytes() + _NAME)
        system.replace(str(staged), path)


def _headers(shape: tuple[int, ...]) -> list[bytes]:
    """Today's form first. Each ends with the device, which may differ, and 0 for float32."""
    forms = [
        struct.pack("<3I3q", _VERSION_2, 0, 3, *shape),
        struct.pack("<3I3q", _VERSION_3, 0, 3, *shape),
        struct.pack("<2I3q", _VERSION_1, 3, *shape),
        struct.pack("<4I", 3, *shape),
    ]
    return [_LIST + form + struct.pack("<3i", 1, 0, 0) for form in forms]
