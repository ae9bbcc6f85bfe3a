"""What a script that was written for PyTorch's `DataLoader` gives a `Loader`: taken over, or answered."""

from typing import Any

from torch.utils import data

from recordio.loading.dataset import Dataset
from recordio.loading.options import OTHER_LOADERS_NAMES

# Each ends the sentence "Loader has no option 'NAME'; use ...".
OPTION_ADVICE = OTHER_LOADERS_NAMES | {
    "dataset": "source, the first argument",
    "generator": "seed",
    "pin_memory": 'device="cuda", which pins the memory and copies each batch ahead',
    "prefetch_factor": "nothing in its place: the threads work ahead by themselves",
    "worker_init_fn": "nothing in its place: transforms and workers are seeded from seed=",
    "batch_sampler": "batch_size, and a sampler that is a function from the epoch to the samples' positions",
}

_SAMPLER_ADVICE = {
    data.DistributedSampler: "write shuffle=True or nothing, as a Loader finds its own rank",
    data.RandomSampler: "write shuffle=True",
    data.SequentialSampler: "leave it out",
    data.SubsetRandomSampler: "write Loader(dataset.subset(indices), shuffle=True)",
    data.WeightedRandomSampler: 'write weights=, with a number for each sample or "balanced"',
}


def as_source(source: Any) -> Any:
    """A `Subset` of one of our datasets, as `random_split` makes, becomes that dataset's own subset."""
    # A subclass of Subset may change the samples.
    if type(source) is data.Subset and isinstance(whole := as_source(source.dataset), Dataset):
        return whole.subset(source.indices)
    if isinstance(source, data.ConcatDataset):
        raise TypeError(
            "a Loader takes no ConcatDataset. Join datasets with recordio.Mix({a: len(a), b: len(b)})"
        )
    if isinstance(source, data.Dataset):
        raise TypeError(
            f"a Loader reads files itself, and cannot use the PyTorch dataset {type(source).__name__}. "
            "Give it the path of the folder, table or annotations, and the transforms as transform=. Samples "
            "that only your own code can make go into a file through recordio.Writer"
        )
    return source


def refuse_sampler(sampler: Any) -> None:
    """PyTorch's samplers keep their own random state and ranks, so an epoch could not be resumed."""
    if isinstance(sampler, data.Sampler) and not callable(sampler):
        advice = _SAMPLER_ADVICE.get(
            type(sampler), "give a function from the epoch to the samples' positions, for all ranks together"
        )
        raise TypeError(
            f"a Loader takes none of PyTorch's samplers. For a {type(sampler).__name__}, {advice}"
        )
