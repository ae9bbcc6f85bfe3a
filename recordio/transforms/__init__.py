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
from recordio.transforms.photometric import (
    ColorJitter,
    GaussianBlur,
    Grayscale,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomChannelPermutation,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPhotometricDistort,
    RandomPosterize,
    RandomSolarize,
)
from recordio.transforms.policies import (
    AugMix,
    AutoAugment,
    AutoAugmentPolicy,
    RandAugment,
    TrivialAugmentWide,
)
from recordio.transforms.rotation import RandomRotation
from recordio.transforms.sanitizing import SanitizeBoundingBoxes
from recordio.transforms.timm_policies import TimmAugMix, TimmAutoAugment, TimmRandAugment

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
    "RandomAdjustSharpness",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChannelPermutation",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomOrder",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "SanitizeBoundingBoxes",
    "TimmAugMix",
    "TimmAutoAugment",
    "TimmRandAugment",
    "ToDtype",
    "ToImage",
    "ToPureTensor",
    "ToTensor",
    "TrivialAugmentWide",
]
