"""Stands in for `import mxnet as mx`, for loading data. docs/guides/mxnet.md lists the differences."""

from recordio.mx import base, gluon, image, io, ndarray, recordio
from recordio.mx.base import MXNetError
from recordio.mx.names import advise, alias

nd, img = alias(f"{__name__}.nd", ndarray), alias(f"{__name__}.img", image)

__all__ = ["MXNetError", "base", "gluon", "image", "img", "io", "nd", "ndarray", "recordio"]
__getattr__ = advise(__name__)
