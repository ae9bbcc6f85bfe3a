"""`mx.gluon.data.vision`."""

import struct
import sys
from collections.abc import Callable
from typing import Any

from recordio.errors import CorruptRecordError
from recordio.images.codec import ImageError
from recordio.mx.gluon.data.dataset import RecordFileDataset
from recordio.mx.image import imdecode
from recordio.mx.names import advise, alias
from recordio.mx.recordio import unpack

datasets = alias(f"{__name__}.datasets", sys.modules[__name__])

__all__ = ["ImageRecordDataset"]
__getattr__ = advise(__name__)


class ImageRecordDataset(RecordFileDataset):
    """`(image, label)`, or `transform(image, label)`. `flag` and `upright` are those of `imdecode`."""

    def __init__(
        self,
        filename: Any,
        flag: int = 1,
        transform: Callable[[Any, Any], Any] | None = None,
        *,
        upright: bool | None = None,
    ) -> None:
        super().__init__(filename)
        self._flag, self._transform, self._upright = flag, transform, upright

    def __getitem__(self, idx: Any) -> Any:
        payload = super().__getitem__(idx)
        try:
            header, body = unpack(payload)
            image = imdecode(body, self._flag, upright=self._upright)
        except (ImageError, ValueError, struct.error) as error:
            key, offset = self._reader.keys[idx], int(self._reader.offsets[idx])
            raise CorruptRecordError(str(error), self.filename, key, offset) from None
        return (image, header.label) if self._transform is None else self._transform(image, header.label)
