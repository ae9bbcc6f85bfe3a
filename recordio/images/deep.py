"""Runs of encoded images that lose no band and no bit unasked: such an image is an error instead."""

import numpy as np
from numpy.typing import DTypeLike

from recordio.images import bands, codec
from recordio.images.headers import Header
from recordio.images.pictures import EncodedPictures


class OrdinaryPictures(EncodedPictures):
    """8-bit gray or colour. A deeper image is scaled to bytes."""

    def open(self, data: bytes) -> codec.Opened:
        opened = super().open(data)
        if opened.header.multiband:
            raise _other_bands(opened.header, "gray or colour images")
        return opened


class DeepPictures(EncodedPictures):
    """With `scale`, other depths are brought to `dtype`. With `own_bands`, colour does not become gray."""

    def __init__(
        self,
        data: np.ndarray,
        starts: np.ndarray,
        sizes: np.ndarray,
        channels: int,
        dtype: DTypeLike,
        upright: bool = True,
        *,
        scale: bool = False,
        own_bands: bool = False,
    ) -> None:
        self._scale, self._own_bands = scale, own_bands
        super().__init__(data, starts, sizes, channels, upright, dtype, alpha=False)

    def open(self, data: bytes) -> codec.Opened:
        opened = super().open(data)
        header, wanted = opened.header, self.dtype
        fits = header.colours == self.channels or (header.colours, self.channels) == (1, 3)
        if not fits and (self._own_bands or header.multiband):
            raise _other_bands(header, f"images of {self.channels} band{'s' * (self.channels > 1)}")
        if not header.deep and wanted != np.uint8 and not self._scale:
            raise codec.ImageError(
                f"it has 8 bits, among images of {wanted}; load all with depth=8, or depth=16"
            )
        # Integers and floats are on different scales.
        holds = np.can_cast(header.dtype, wanted) and (header.dtype.kind == "f") == (wanted.kind == "f")
        if header.deep and wanted != np.uint8 and not holds:
            raise codec.ImageError(
                f"its values are {header.dtype}, among images of {wanted}; depth=8 makes all bytes"
            )
        return opened

    def decode(self, opened: codec.Opened) -> np.ndarray:
        header = opened.header
        if header.deep or header.multiband:
            values = bands.fitted(opened.stored(), header.alpha, self.channels)
        else:
            values = codec.to_array(super().decode(opened))
        return bands.at_depth(values, self.dtype)


def _other_bands(header: Header, others: str) -> codec.ImageError:
    if header.pages > 1:
        return codec.ImageError(
            f"it is a TIFF of {header.pages} full-size pages, among {others}; save each page as a file"
        )
    advice = '; channels="RGB" or "gray" converts all' * (header.colours == 3)
    count = f"{header.colours} band{'s' * (header.colours > 1)}"
    return codec.ImageError(f"it has {count}, among {others}{advice}")
