"""A contact sheet: pictures in a grid, with captions, boxes and points."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Box = tuple[float, float, float, float, str]  # Left, top, right and bottom in pixels, and a name.
Point = tuple[float, float, int]  # Across and down in pixels, and a number that chooses its colour.

_PAPER, _INK, _FAINT, _WARNING = "#ffffff", "#1d1d1f", "#e8e8ec", "#c62828"
_BOX_COLOURS = ("#ff5252", "#40c4ff", "#69f0ae", "#ffd740", "#ea80fc", "#ffab40", "#18ffff", "#b2ff59")
_GAP, _LINE, _CAPTION_LINES = 8, 15, 2
_MOST_TAGS = 12  # More would cover the picture. Colours still tell the classes apart.


def contact_sheet(
    images: Sequence[np.ndarray] | np.ndarray,
    captions: Sequence[str] | None = None,
    *,
    boxes: Sequence[Sequence[Box]] | None = None,
    points: Sequence[Sequence[Point]] | None = None,
    filler: int = 0,
    columns: int | None = None,
    cell: int = 160,
) -> Image.Image:
    """`images` are HW or HWC, of any sizes. Any but uint8 are stretched over the whole sheet's range.

    A caption may have two lines. The last `filler` images are faded and marked.
    """
    pictures = as_rgb(images)
    columns = columns or min(8, max(1, math.ceil(math.sqrt(len(pictures) * 1.5))), len(pictures) or 1)
    lines = [caption.split("\n")[:_CAPTION_LINES] for caption in captions or [""] * len(pictures)]
    pitch = cell + _GAP, cell + _GAP + _LINE * max(map(len, lines), default=0)
    rows = math.ceil(len(pictures) / columns)
    sheet = Image.new("RGB", (columns * pitch[0] + _GAP, rows * pitch[1] + _GAP), _PAPER)
    pen = ImageDraw.Draw(sheet)
    pen.font = font = ImageFont.load_default(12)
    for at, pixels in enumerate(pictures):
        left, top = _GAP + at % columns * pitch[0], _GAP + at // columns * pitch[1]
        tile = _tile(pixels, boxes[at] if boxes else (), points[at] if points else (), cell, font)
        if at >= len(pictures) - filler:
            tile = _as_filler(tile)
        sheet.paste(tile, (left, top))
        for number, line in enumerate(lines[at]):
            pen.text((left, top + cell + 1 + number * _LINE), _shortened(line, cell, pen), _INK)
    return sheet


def as_rgb(images: Sequence[np.ndarray] | np.ndarray) -> list[np.ndarray]:
    """Of each, the first three bands or the first one. Any but uint8 are stretched over the range of all."""
    bands = [image[..., : 3 if image.shape[2] >= 3 else 1] for image in map(np.atleast_3d, images)]
    others = [image[np.isfinite(image)] for image in bands if image.dtype != np.uint8]
    low = min((float(values.min()) for values in others if values.size), default=0.0)
    high = max((float(values.max()) for values in others if values.size), default=1.0)

    def as_bytes(image: np.ndarray) -> np.ndarray:
        if image.dtype == np.uint8:
            return image
        stretched = (image.astype(np.float64) - low) * (255 / (high - low or 1))
        return np.nan_to_num(stretched).clip(0, 255).round().astype(np.uint8)

    return [np.broadcast_to(as_bytes(image), (*image.shape[:2], 3)) for image in bands]


def _tile(
    pixels: np.ndarray, boxes: Sequence[Box], points: Sequence[Point], cell: int, font: Any
) -> Image.Image:
    image = Image.fromarray(pixels)
    scale = cell / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    # Enlarged pixels stay square, so that a small image does not look blurred.
    image = image.resize(size, Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)
    pen.font = font
    for *corners, name in boxes:
        x0, y0, x1, y1 = np.nan_to_num(np.array(corners) * scale).clip(0, np.tile(size, 2) - 1).tolist()
        colour = _BOX_COLOURS[zlib.crc32(ascii(name).encode()) % len(_BOX_COLOURS)]
        (x0, x1), (y0, y1) = sorted((x0, x1)), sorted((y0, y1))
        pen.rectangle((x0, y0, x1, y1), outline=colour, width=2)
        if (name := _shortened(name, size[0] - 4, pen)) and len(boxes) <= _MOST_TAGS:
            # Above its box, or else below, so that it hides no small object. Inside only a large one.
            width, height = pen.textlength(name) + 4, _LINE - 2
            left = max(0, min(x0, size[0] - width))
            top = y0 - height if y0 >= height else y1 if y1 + height < size[1] else y0
            pen.rectangle((left, top, left + width, top + height), colour)
            pen.text((left + 2, top - 1), name, _INK)
    for x, y, number in points:
        if 0 <= x * scale <= size[0] and 0 <= y * scale <= size[1]:
            pen.circle((x * scale, y * scale), 3, _BOX_COLOURS[number % len(_BOX_COLOURS)], _INK)
    tile = Image.new("RGB", (cell, cell), _FAINT)
    tile.paste(image, ((cell - size[0]) // 2, (cell - size[1]) // 2))
    return tile


def _as_filler(tile: Image.Image) -> Image.Image:
    tile = Image.blend(tile, Image.new("RGB", tile.size, _PAPER), 0.7)
    pen = ImageDraw.Draw(tile)
    pen.rectangle((0, 0, tile.width - 1, tile.height - 1), outline=_WARNING, width=2)
    pen.text((tile.width / 2, tile.height / 2), "filler", _WARNING, anchor="mm", font_size=20)
    return tile


def _shortened(text: str, width: int, pen: ImageDraw.ImageDraw) -> str:
    text = "".join(c if c.isprintable() else "?" for c in text[:width])
    if pen.textlength(text) <= width:
        return text
    while text and pen.textlength(text + "...") > width:
        text = text[:-1]
    return text + "..."
