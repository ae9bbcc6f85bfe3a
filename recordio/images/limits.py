"""What one image may ask of a decoder. A small file can otherwise take minutes or gigabytes."""

from recordio.images.errors import ImageError
from recordio.limits import MAX_BANDS as MAX_BANDS
from recordio.limits import MAX_IMAGE_BYTES as MAX_IMAGE_BYTES
from recordio.limits import MAX_IMAGE_PIECES as MAX_IMAGE_PIECES
from recordio.limits import MAX_JPEG_SCANS as MAX_JPEG_SCANS
from recordio.limits import MAX_METADATA_BYTES as MAX_METADATA_BYTES
from recordio.limits import MAX_SCANNED_PIXELS as MAX_SCANNED_PIXELS


def require(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ImageError(f"the image is over the limit of {limit:,} {what}")
