"""Affine and perspective warps, which keep an image's size, and which annotations follow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from recordio.fields.base import Fields
from recordio.fields.masks import check_fill
from recordio.randomness import Draws
from recordio.transforms import arguments, fills, operations
from recordio.transforms.base import Region, Transform
from recordio.transforms.canvas import Canvas
from recordio.transforms.operating import operate
from recordio.transforms.rotation import warp_values

# Clockwise from the top left: which corners lie at the far end of x and of y.
_FAR = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


class _Warp(Transform):
    interpolation: Any
    fill: Any
    mask_fill: int
    moves = True
    region = Region.PIXELS

    def __post_init__(self) -> None:
        self.interpolation = arguments.filter_name(self.interpolation, operations.WARPING_FILTERS)
        self.fill = fills.values_of(self.fill)

    def check(self, fields: Fields) -> None:
        super().check(fields)
        fills.check(fields, self.fill, self.mask_fill)

    def warp(self, canvas: Canvas, matrices: np.ndarray) -> None:
        """Each image's 3 x 3 matrix takes a point of its output to the point of the input that it shows."""
        fill = fills.for_bands(self.fill, canvas.channels, canvas.dtype)
        coefficients = matrices.reshape(-1, 9)[:, :8].tolist()
        if canvas.bands:
            canvas.map(
                lambda item, own: _warp_values(
                    np.asarray(canvas.picture(item)), own, self.interpolation, fill
                ),
                coefficients,
            )
        else:
            operate(canvas, [[self.operation(own, self.interpolation)] for own in coefficients], fill)
        if canvas.annotations:
            canvas.remap(lambda mask, row: self._warp_mask(mask, coefficients[row]))
            canvas.project(np.linalg.inv(matrices), clip=True)

    def operation(self, coefficients: list[float], filter: str) -> operations.Operation:
        raise NotImplementedError

    def _warp_mask(self, mask: np.ndarray, coefficients: list[float]) -> np.ndarray:
        check_fill(self.mask_fill, mask.dtype)
        return _warp_values(mask, coefficients, "nearest", (self.mask_fill,))


@dataclass
class RandomAffine(_Warp):
    """Shears, scales and turns clockwise about `center`, then shifts. A box becomes its upright hull.

    `translate` bounds the shift, as shares of (width, height). `shear` is degrees along x, as one number or
    (low, high), and may have (low, high) for y after them.
    """

    degrees: Any
    translate: Any = None
    scale: Any = None
    shear: Any = None
    interpolation: Any = "nearest"
    fill: Any = 0
    center: Any = None
    mask_fill: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.degrees, self.center = arguments.angles(self.degrees, "degrees"), arguments.point(self.center)
        if self.translate is not None:
            if np.shape(self.translate) != (2,) or not all(0 <= share <= 1 for share in self.translate):
                raise ValueError(f"translate is two shares from 0 to 1, not {self.translate!r}")
            self.translate = tuple(map(float, self.translate))
        if self.scale is not None:
            self.scale = arguments.span(self.scale, "scale", 1e-6)
        if self.shear is not None:
            each_axis = (self.shear[:2], self.shear[2:]) if np.shape(self.shear) == (4,) else (self.shear,)
            self.shear = tuple(end for given in each_axis for end in arguments.angles(given, "shear"))

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        self.warp(canvas, self.matrices(canvas.widths, canvas.heights, *self.choose(canvas, draws)))

    def choose(self, canvas: Canvas, draws: Draws) -> np.ndarray:
        """Each image's angle, shifts along x and y in whole pixels, scale, and shears along x and y."""
        across, down = self.translate or (0, 0)
        shears = (*(self.shear or ()), 0, 0, 0, 0)
        spans = self.degrees, (-across, across), (-down, down), self.scale or (1, 1), shears[:2], shears[2:4]
        low, high = np.array(spans).T[:, :, None]
        chosen = low + (high - low) * draws.uniform(len(spans))
        chosen[1:3] = np.rint(chosen[1:3] * [canvas.widths, canvas.heights])
        return chosen

    def matrices(self, widths: np.ndarray, heights: np.ndarray, *chosen: np.ndarray) -> np.ndarray:
        angle, right, down, scale, shear_x, shear_y = chosen
        x, y = self.center or (widths / 2, heights / 2)
        turn, tilt, slope = np.radians(angle), np.radians(shear_y), np.tan(np.radians(shear_x))
        # The forward map's two columns, before scaling. Its determinant is 1, so its inverse is plain.
        xx, yx = np.cos(turn - tilt) / np.cos(tilt), np.sin(turn - tilt) / np.cos(tilt)
        xy, yy = -(xx * slope + np.sin(turn)), np.cos(turn) - yx * slope
        matrices = np.zeros((3, 3, len(widths)))
        matrices[:2, :2], matrices[2, 2] = np.array([[yy, -xy], [-yx, xx]]) / scale, 1
        for row, centre in zip(matrices, (x, y), strict=False):
            row[2] = centre - row[0] * (x + right) - row[1] * (y + down)
        return matrices.transpose(2, 0, 1)

    def operation(self, coefficients: list[float], filter: str) -> operations.Operation:
        return operations.affine(coefficients[:6], filter)


@dataclass
class RandomPerspective(_Warp):
    """Moves each corner inwards, by up to `distortion_scale` of the way to the centre along each side."""

    distortion_scale: float = 0.5
    p: float = 0.5
    interpolation: Any = "bilinear"
    fill: Any = 0
    mask_fill: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.p = arguments.probability(self.p)
        self.distortion_scale = arguments.share(self.distortion_scale, "distortion_scale")

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        chosen, (before, after) = draws.chance(self.p), self.choose(canvas, draws)
        # Corners that meet or cross over give no image, and such an image is left as it is.
        rows = np.flatnonzero(chosen & _is_convex(after))
        canvas.on_rows(rows, lambda some: self.warp(some, _homographies(after[rows], before[rows])))

    def choose(self, canvas: Canvas, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """Each image's four corners as (x, y), and where they go."""
        sides = np.stack([canvas.widths, canvas.heights], axis=1)[:, None]
        reach = np.floor(self.distortion_scale * (sides // 2))
        inwards = np.floor(draws.uniform(8).T.reshape(-1, 4, 2) * (reach + 1))
        corners = _FAR * (sides - 1)
        return corners, corners + inwards * (1 - 2 * _FAR)

    def operation(self, coefficients: list[float], filter: str) -> operations.Operation:
        return operations.perspective(coefficients, filter)


def _warp_values(pixels: np.ndarray, coefficients: list[float], filter: str, fill: fills.Fill) -> np.ndarray:
    """For HWC numbers of any type."""
    method = Image.Transform.PERSPECTIVE if any(coefficients[6:]) else Image.Transform.AFFINE
    resample = Image.Resampling[filter.upper()]

    def warp(image: Image.Image, value: Any) -> Image.Image:
        return image.transform(image.size, method, coefficients, resample, fillcolor=value)

    return warp_values(pixels, warp, filter, fill)


def _is_convex(corners: np.ndarray) -> np.ndarray:
    sides = np.roll(corners, -1, axis=1) - corners
    following = np.roll(sides, -1, axis=1)
    return (sides[..., 0] * following[..., 1] > sides[..., 1] * following[..., 0]).all(axis=1)


def _homographies(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The matrices that take each row's four points to four others, rounded as torchvision's are."""
    count = len(sources)
    equations = np.zeros((count, 4, 2, 8))
    equations[:, :, 0, 0:2] = equations[:, :, 1, 3:5] = sources
    equations[:, :, 0, 2] = equations[:, :, 1, 5] = 1
    equations[..., 6:] = -targets[..., None] * sources[:, :, None]
    solved = np.linalg.solve(equations.reshape(count, 8, 8), targets.reshape(count, 8, 1).astype(float))
    return np.hstack([solved[:, :, 0].astype(np.float32), np.ones((count, 1))]).reshape(count, 3, 3)
