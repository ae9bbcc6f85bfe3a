"""Recipes in timm's and torchvision's own objects: pasted into recordio, and under PyTorch's DataLoader."""

import io
import random

import torch
from PIL import Image, ImageFilter
from timm.data import create_transform
from torchvision.transforms import v2

from recordio import transforms as T
from recordio.torch import Loader
from tools.bench.contenders.common import BATCH, MEAN, STD, ImageEpoch, Records
from tools.bench.contenders.view_recipes import VIEWS
from tools.bench.timing import THREADS


def _timm():
    return create_transform(224, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25)


def _pillow_blur(image):
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


def _view(view, blur=None):
    return v2.Compose(
        [
            v2.RandomResizedCrop(view.side, view.area, interpolation=v2.InterpolationMode(view.filter)),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(*view.jitter)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([blur or v2.GaussianBlur(view.kernel_size)], view.blur),
            *[v2.RandomSolarize(128, view.solarize)] * (view.solarize > 0),
            v2.ToImage(),
            v2.ToDtype(torch.float32),
            v2.Normalize(MEAN, STD, inplace=True),
        ]
    )


def _epoch(batches, work):
    return ImageEpoch(batches, lambda batch: batch[0] if work == "timm" else batch[0][-1])


def ours(path, work):
    transform = _timm() if work == "timm" else T.Views([_view(view) for view in VIEWS[work]])
    return _epoch(Loader(path, BATCH, shuffle=True, threads=THREADS, transform=transform), work)


class _Samples(torch.utils.data.Dataset):
    def __init__(self, path, work):
        self._records, self._work = Records(path), work
        self._recipes = [_timm()] if work == "timm" else [_view(view, _pillow_blur) for view in VIEWS[work]]

    def __len__(self):
        return len(self._records)

    def __getitem__(self, position):
        image = Image.open(io.BytesIO(self._records.image(position))).convert("RGB")
        views = [recipe(image) for recipe in self._recipes]
        return views[0] if self._work == "timm" else views, position


def data_loader(path, work):
    samples = _Samples(path, work)
    return _epoch(
        torch.utils.data.DataLoader(samples, BATCH, True, num_workers=THREADS, persistent_workers=True), work
    )
