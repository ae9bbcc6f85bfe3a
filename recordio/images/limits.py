"""What one image may ask of a decoder. A small file can otherwise take minutes or gigabytes."""

from recordio.images.errors import ImageError

MAX_BANDS = 2**12
MAX_IMAGE_BYTES = 2**31  # Decoded, with all its bands.
MAX_IMAGE_PIECES = 2**20  # Segments, chunks, tags, strips, tiles or code-blocks.
MAX_JPEG_SCANS = 1000
MAX_SCANNED_PIXELS = 2**32  # Each scan, however short, is a pass over the whole image.
MAX_METADATA_BYTES = 2**26  # Inflated, or counted once for each tag that points to them.


def require(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ImageError(f"the image is over the limit of {limit:,} {what}")
