"""What the checks under each trainer share. They run in every process of one launch: see launch.py."""

from pathlib import Path

import torch
from torch import distributed

from recordio import transforms as T
from recordio.torch import Loader

# Two ranks with batches of 5 leave one sample for their last step.
SAMPLES, BATCH_SIZE = 21, 5
RECIPE = [T.RandomResizedCrop(4), T.RandomHorizontalFlip(), T.ToTensor()]


def shuffled(folder: Path, batch_size=BATCH_SIZE, **options):
    return Loader(folder / "a.rec", batch_size, shuffle=True, transform=RECIPE, **options)


def classifier():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 4 * 4, SAMPLES))


def of_all_ranks(values):
    if not distributed.is_initialized():
        return list(values)
    lists = [None] * distributed.get_world_size()
    distributed.all_gather_object(lists, list(values))
    return [value for own in lists for value in own]


def assert_each_once(labels):
    assert sorted(of_all_ranks(labels)) == list(range(SAMPLES))


def assert_same_weights(first, second):
    torch.testing.assert_close(list(first.parameters()), list(second.parameters()), rtol=0, atol=0)
