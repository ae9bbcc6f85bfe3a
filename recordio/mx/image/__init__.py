"""`mx.image`: single images as HWC arrays in RGB order, and the iterators that MXNet wrote in Python."""

from recordio.mx.image.augmenters import CreateAugmenter, CreateDetAugmenter
from recordio.mx.image.iterators import ImageDetIter, ImageIter
from recordio.mx.image.single import imdecode, imread, imresize, resize_short
from recordio.mx.names import advise

__all__ = [
    "CreateAugmenter",
    "CreateDetAugmenter",
    "ImageDetIter",
    "ImageIter",
    "imdecode",
    "imread",
    "imresize",
    "resize_short",
]
__getattr__ = advise(__name__)
