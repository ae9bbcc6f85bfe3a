"""A TIFF's pages and values, by tifffile: Pillow takes neither many bands nor deep colour."""

import io
import math
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from recordio import limits
from recordio.images import exif
from recordio.images.errors import ImageError, require_within

_ORIENTATION, _XMP, _OFFSETS = 274, 700, (273, 324)
# Compressions whose output is bounded by a strip's size. A strip that is a JPEG could claim any size.
_LOSSLESS = {"NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD"}


class Tiff(NamedTuple):
    width: int
    height: int
    bands: int
    dtype: np.dtype
    alpha: bool
    palette: bool
    tagged_orientation: int
    orientation: int  # Without the tag, that of the XMP.
    pages: list[Any]  # All but the previews.


def read(data: bytes) -> Tiff:
    pages = _full_size(_pages(data))
    first = pages[0]
    if first.dtype is None or first.dtype.kind not in "biuf":
        raise ImageError(f"the TIFF's samples are not real numbers of a known type: {first.dtype}")
    bands = sum(page.samplesperpixel * page.imagedepth for page in pages)
    alpha = palette = False
    if len(pages) == 1:
        palette = first.photometric == PHOTOMETRIC.PALETTE
        is_rgba = (first.photometric, bands, first.extrasamples) == (PHOTOMETRIC.RGB, 4, ())
        alpha = is_rgba or first.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        if palette:
            bands, alpha = 1, False
        elif first.photometric == PHOTOMETRIC.SEPARATED and first.dtype == np.uint8 and bands == 4:
            bands = 3  # Pillow makes RGB of CMYK.
    tagged, xmp = first.tags.valueof(_ORIENTATION), first.tags.valueof(_XMP)
    orientation = exif.orientation(b"", xmp) if tagged is None and isinstance(xmp, bytes) else tagged
    size, dtype = (first.imagewidth, first.imagelength), first.dtype.newbyteorder("=")
    return Tiff(*size, bands, dtype, alpha, palette, exif.valid(tagged), exif.valid(orientation), pages)


def decode(tiff: Tiff) -> np.ndarray:
    """HWC values, with the pages' bands one after another."""
    kinds = sorted({f"{page.imagewidth} x {page.imagelength} {page.dtype}" for page in tiff.pages})
    if len(kinds) > 1:
        raise ImageError(
            f"the TIFF's pages cannot be the bands of one image, as they are {' and '.join(kinds[:3])}; "
            "save each as a file of its own"
        )
    values, at = np.empty((tiff.height, tiff.width, tiff.bands), tiff.dtype), 0
    for page in tiff.pages:
        if (name := COMPRESSION(page.compression).name) not in _LOSSLESS:
            raise ImageError(
                f"cannot keep the bands of a TIFF compressed by {name}; save it with LZW or Deflate"
            )
        strips = zip(page.dataoffsets, page.databytecounts, strict=False)
        if any(offset + size > page.parent.filehandle.size for offset, size in strips):
            raise ImageError("the TIFF is truncated")
        # The axes are planes, slices, rows, columns and interleaved samples.
        stored = page.asarray(squeeze=False, maxworkers=1).transpose(2, 3, 1, 0, 4)
        stored = stored.reshape(tiff.height, tiff.width, -1)
        values[:, :, at : (at := at + stored.shape[2])] = stored
    return values


def encode(values: np.ndarray) -> bytes:
    """One lossless page of HWC values, none of whose bands is alpha."""
    out, count = io.BytesIO(), values.shape[2]
    tifffile.imwrite(
        out,
        values if count > 1 else values[:, :, 0],
        photometric="rgb" if count == 3 else "minisblack",
        planarconfig="contig" if count > 1 else None,
        extrasamples=None if count in (1, 3) else [EXTRASAMPLE.UNSPECIFIED] * (count - 1),
        compression="zlib",
        metadata=None,
        maxworkers=1,
    )
    return out.getvalue()


def _strips(page: Any) -> int:
    """How many strips or tiles the file lists. tifffile leaves out those that the image does not need."""
    return max((tag.count for tag in page.tags if tag.code in _OFFSETS), default=0)


def _pages(data: bytes) -> list[Any]:
    """Tags and strips may share their bytes, so the file's size does not bound the work of reading them."""
    file = tifffile.TiffFile(io.BytesIO(data), is_lsm=False, is_ndpi=False, is_scanimage=False)
    pages: dict[int, Any] = {}
    pieces = tag_bytes = 0
    for page in file.pages:
        if page.offset in pages:  # The chain of pages is a loop.
            break
        pages[page.offset] = page = page.aspage()
        pieces += len(page.tags) + _strips(page)
        tag_bytes += sum(tag.valuebytecount for tag in page.tags)
        require_within(len(pages), limits.MAX_BANDS, "pages")
        require_within(pieces, limits.MAX_IMAGE_PIECES, "tags and strips")
        require_within(tag_bytes - len(data), limits.MAX_METADATA_BYTES, "bytes that its tags share")
    if not pages:
        raise ImageError("the TIFF is truncated, or has no pages")
    return list(pages.values())


def _full_size(pages: list[Any]) -> list[Any]:
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
    width, height = pages[0].imagewidth, pages[0].imagelength
    pages = [page for page in pages if page.imagewidth >= width or page.imagelength >= height]
    covered = read_bytes = 0
    for page in pages:
        # Pillow decodes surplus strips over the others, and a tile may be far larger than its image.
        across = page.tilewidth or page.imagewidth
        down = page.tilelength or min(page.rowsperstrip or page.imagelength, page.imagelength)
        require_within(across * down, limits.MAX_PIXELS, "pixels")
        nbytes = across * down * page.shaped[-1] * math.ceil(np.max(page.bitspersample) / 8)
        covered += _strips(page) * nbytes * page.tiledepth
        read_bytes += sum(min(size, page.parent.filehandle.size) for size in page.databytecounts)
    require_within(max(covered, read_bytes), 2 * limits.MAX_IMAGE_BYTES, "bytes in its strips or tiles")
    return pages
