"""PyTorch's DataLoader with torchvision."""

import torch
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from tools.bench.contenders.common import BATCH, MEAN, STD, ImageEpoch, Records, epoch
from tools.bench.timing import THREADS


class Samples(torch.utils.data.Dataset):
    def __init__(self, path, work):
        cropped = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
        steps = {
            "train": cropped,
            "recipe": [*cropped, v2.RandAugment()],
            "eval": [v2.Resize(256), v2.CenterCrop(224)],
        }.get(work, [v2.RandomHorizontalFlip()])
        steps += [v2.ToDtype(torch.float32), v2.Normalize(MEAN, STD, inplace=True)]
        steps += [v2.RandomErasing(0.25, inplace=True)] * (work == "recipe")
        self.records, self.transform = Records(path), v2.Compose(steps)

    def __len__(self):
        return len(self.records)

    def __getitem__(self, position):
        data = self.records.image(position)
        image = decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), ImageReadMode.RGB)
        return self.transform(image), position


def loader(path, work, batch=BATCH, threads=THREADS):
    batches = torch.utils.data.DataLoader(
        Samples(path, work), batch, work != "eval", num_workers=threads, persistent_workers=True
    )
    return ImageEpoch(batches, lambda batch: batch[0])


def dataset(path, work, count, threads):
    torch.set_num_threads(threads)
    samples = Samples(path, work)
    return epoch(range(count), lambda position: samples[position] is not None)
