"""torchvision's `ImageFolder` and transforms in PyTorch's `DataLoader`."""

from functools import partial

import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from tools.bench.contenders.common import BATCH, MEAN, STD, ImageEpoch


def python_step(image):
    """A user's function that holds the GIL for about a millisecond."""
    sum(number * number for number in range(30_000))
    return image


def loader(path, workers, on_tensors, function=False):
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), *[python_step] * function]
    steps += [v2.PILToTensor()] * (not on_tensors)
    steps += [v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD, inplace=True)]
    reading = {"loader": partial(decode_image, mode=ImageReadMode.RGB)} if on_tensors else {}
    samples = ImageFolder(path, v2.Compose(steps), **reading)
    batches = DataLoader(samples, BATCH, True, num_workers=workers, persistent_workers=workers > 0)
    return ImageEpoch(batches, lambda batch: batch[0])
