"""What plain Pillow gives, worked out with none of our code."""

import io
import struct
import warnings
import zlib

import numpy as np
import tifffile
from PIL import Image, ImageOps

from recordio.images.geometry import Geometry
from recordio.images.pictures import Pictures


def png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def jpeg_segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def tiff_of(*pages, **options):
    """Each page is HWC values, or those and options of its own."""
    with tifffile.TiffWriter(out := io.BytesIO(), byteorder=options.pop("byteorder", None)) as writer:
        for page in pages:
            values, own = page if isinstance(page, tuple) else (page, {})
            settings = (
                {"photometric": "minisblack", "planarconfig": "contig", "metadata": None} | options | own
            )
            if values.shape[2] == 1:
                values, settings["planarconfig"] = values[:, :, 0], None
            writer.write(
                values.transpose(2, 0, 1) if settings["planarconfig"] == "separate" else values, **settings
            )
    return out.getvalue()


def ranges_of(files):
    sizes = np.array([len(file) for file in files], np.int64)
    return np.frombuffer(b"".join(files), np.uint8), sizes.cumsum() - sizes, sizes


def pictures_of(files, mode="RGB", upright=True):
    return Pictures.encoded(*ranges_of(files), mode, upright)


def whole(pictures):
    return pictures.render(Geometry.whole(pictures.widths, pictures.heights))


def opened(data, mode="RGB"):
    with warnings.catch_warnings(action="ignore"):
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert(mode)


def expected(image, column, filter="bilinear", fill=(0,)):
    x, y, crop_width, crop_height, *resized, left, top, width, height, flip_x, flip_y = map(int, column)
    image = image.crop((x, y, x + crop_width, y + crop_height)).resize(
        resized, Image.Resampling[filter.upper()]
    )
    window = Image.new(image.mode, (width, height), fill * (len(image.mode) // len(fill)))
    window.paste(image, (-left, -top))
    return np.atleast_3d(window)[:: -1 if flip_y else 1, :: -1 if flip_x else 1]


def random_geometry(pictures, seed, size=None, filter="bilinear", fill=(0,)):
    """Crops, resizes up and down or not at all, windows that may stray outside, and flips."""
    rng, geometry = np.random.default_rng(seed), Geometry.whole(pictures.widths, pictures.heights)
    for axis, lengths in enumerate((pictures.widths, pictures.heights)):
        crop = rng.integers(1, lengths + 1)
        resized = np.where(rng.random(len(crop)) < 0.25, crop, rng.integers(1, 150, len(crop)))
        window = rng.integers(1, 150, len(crop)) if size is None else np.full(len(crop), size[axis])
        start, flip = rng.integers(-8, resized // 2 + 1), rng.integers(0, 2, len(crop))
        geometry.table[axis::2] = rng.integers(0, lengths - crop + 1), crop, resized, start, window, flip
    geometry.filter, geometry.fill = filter, fill
    return geometry


def assert_renders_as_pillow(pictures, images, geometry):
    for row, (pixels, image) in enumerate(zip(pictures.render(geometry), images, strict=True)):
        column = geometry.table[:, row]
        assert np.array_equal(pixels, expected(image, column, geometry.filter, geometry.fill)), (row, column)
