"""TurboLoader, which reads a tar file of the same images."""

import turboloader

from tools.bench.contenders.common import BATCH, SIDES, ImageEpoch
from tools.bench.timing import THREADS


def loader(path, work, batch=BATCH, threads=THREADS, antialias=True):
    # Its fast path has no centre crop (eval squashes the whole image), and no mirror without a random crop.
    batches = turboloader.DataLoader(
        path,
        batch,
        threads,
        shuffle=work != "eval",
        transform=turboloader.ImageNetNormalize(),
        image_size=SIDES[work],
        output_format="pytorch",
        train_aug=work == "train",
        antialias=antialias,
    )
    return ImageEpoch(batches, lambda batch: batch[0])
