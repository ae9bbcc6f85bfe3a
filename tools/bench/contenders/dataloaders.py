"""Our `Dataset` in PyTorch's `DataLoader`, and our `Loader` with worker processes."""

from torch.utils.data import ConcatDataset, DataLoader

import recordio
from recordio import transforms as T
from recordio.torch import Loader
from tools.bench.contenders.common import BATCH, ImageEpoch, epoch
from tools.bench.contenders.image_folder import python_step
from tools.bench.contenders.ours import transform
from tools.bench.timing import THREADS


def in_dataloader(path, workers, joined=False):
    samples = recordio.Dataset(path, transform("train"))
    samples = ConcatDataset([samples]) if joined else samples
    return ImageEpoch(DataLoader(samples, BATCH, True, num_workers=workers), lambda batch: batch[0])


def with_function(path, workers):
    *moves, normalize = transform("train")
    recipe = [*moves, T.OnImage(python_step), normalize]
    options = {"threads": THREADS, "num_workers": workers, "persistent_workers": True}
    return ImageEpoch(Loader(path, BATCH, shuffle=True, transform=recipe, **options), lambda batch: batch[0])


def untransformed(path):
    samples = recordio.Dataset(path)
    return epoch(range(len(samples)), lambda position: samples[position] is not None)
