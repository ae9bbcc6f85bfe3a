"""Transforms with torchvision's names, arguments and geometry, fused where that changes no pixel."""

from recordio.transforms.albumentations import Albumentations
from recordio.transforms.arguments import InterpolationMode
from recordio.transforms.base import Compose, Lambda
from recordio.transforms.choosing import RandomApply, RandomChoice, RandomOrder
from recordio.transforms.conversion import (
    RGB,
    BroadcastTo,
    ConvertImageDtype,
    MasksToDtype,
    Normalize,
    PILToTensor,
    ToDtype,
    ToImage,
    ToPureTensor,
    ToTensor,
)
from recordio.transforms.detection import (
    ClampBoundingBoxes,
    ConvertBoundingBoxFormat,
    RandomIoUCrop,
    RandomResize,
    RandomShortestSize,
    RandomZoomOut,
    ScaleJitter,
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
from recordio.transforms.timm_geometry import CenterCropOrPad, RandomCropOrPad, ResizeKeepRatio, TrimBorder
from recordio.transforms.timm_policies import TimmAugMix, TimmAutoAugment, TimmRandAugment
from recordio.transforms.views import CornerCrop, FiveCrop, TenCrop, Views
from recordio.transforms.warping import RandomAffine, RandomPerspective

__all__ = [
    "RGB",
    "Albumentations",
    "AugMix",
    "AutoAugment",
    "AutoAugmentPolicy",
    "BroadcastTo",
    "CenterCrop",
    "CenterCropOrPad",
    "ClampBoundingBoxes",
    "ColorJitter",
    "Compose",
    "ConvertBoundingBoxFormat",
    "ConvertImageDtype",
    "CornerCrop",
    "CutMix",
    "FiveCrop",
    "GaussianBlur",
    "Grayscale",
    "InterpolationMode",
    "Lambda",
    "MasksToDtype",
    "MixUp",
    "Normalize",
    "OnImage",
    "OnSample",
    "PILToTensor",
    "Pad",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChannelPermutation",
    "RandomChoice",
    "RandomCrop",
    "RandomCropOrPad",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomOrder",
    "RandomPerspective",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "ResizeKeepRatio",
    "SanitizeBoundingBoxes",
    "ScaleJitter",
    "TenCrop",
    "TimmAugMix",
    "TimmAutoAugment",
    "TimmRandAugment",
    "ToDtype",
    "ToImage",
    "ToPureTensor",
    "ToTensor",
    "TrimBorder",
    "TrivialAugmentWide",
    "Views",
]
