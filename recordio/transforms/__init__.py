"""Transforms with torchvision's names, arguments and geometry, fused where that changes no pixel."""

from recordio.transforms.arguments import InterpolationMode
from recordio.transforms.base import Compose, Lambda
from recordio.transforms.choosing import RandomApply, RandomChoice, RandomOrder
from recordio.transforms.conversion import (
    BroadcastTo,
    ConvertImageDtype,
    Normalize,
    PILToTensor,
    ToDtype,
    ToImage,
    ToPureTensor,
    ToTensor,
)
from recordio.transforms.erasing import RandomErasing
from recordio.transforms.functions import OnImage, OnSample
from recordio.transforms.geometric import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from recordio.transforms.mixing import CutMix, MixUp
from recordio.transforms.photometric import ColorJitter, GaussianBlur, Grayscale, RandomGrayscale
from recordio.transforms.policies import (
    AugMix,
    AutoAugment,
    AutoAugmentPolicy,
    RandAugment,
    TrivialAugmentWide,
)
from recordio.transforms.rotation import RandomRotation
from recordio.transforms.sanitizing import SanitizeBoundingBoxes

__all__ = [
    "AugMix",
    "AutoAugment",
    "AutoAugmentPolicy",
    "BroadcastTo",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "ConvertImageDtype",
    "CutMix",
    "GaussianBlur",
    "Grayscale",
    "InterpolationMode",
    "Lambda",
    "MixUp",
    "Normalize",
    "OnImage",
    "OnSample",
    "PILToTensor",
    "Pad",
    "RandAugment",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomOrder",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "SanitizeBoundingBoxes",
    "ToDtype",
    "ToImage",
    "ToPureTensor",
    "ToTensor",
    "TrivialAugmentWide",
]
