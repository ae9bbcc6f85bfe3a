"""A `Loader` in a script that was written for a `DataLoader`."""

import pytest

from recordio import Dataset, Mix
from recordio import transforms as T
from tests.support import numbered

torch = pytest.importorskip("torch")
from torch.utils import data  # noqa: E402

from recordio.torch import Loader  # noqa: E402


@pytest.fixture
def dataset(tmp_path):
    with Dataset(numbered(tmp_path / "a.rec", 10), T.Resize((6, 8))) as opened:
        yield opened


def test_the_parts_of_random_split_keep_their_samples_and_transform(dataset):
    large, small = data.random_split(dataset, [7, 3], torch.Generator().manual_seed(0))
    for part in large, small, data.Subset(large, torch.tensor([5, 0])):
        [(images, labels)] = Loader(part, 8)
        assert labels.tolist() == [part[at][1] for at in range(len(part))]
        assert images.shape == (len(part), 3, 6, 8)


def test_a_dataset_that_makes_its_own_samples_is_refused(dataset):
    class Relabelled(data.Subset):
        pass

    tensors = data.TensorDataset(torch.zeros(4))
    for source, name in (Relabelled(dataset, [0]), "Relabelled"), (data.Subset(tensors, [0]), "Tensor"):
        with pytest.raises(TypeError, match=f"PyTorch dataset {name}.*recordio.Writer"):
            Loader(source)


def test_the_advice_for_a_concat_dataset_works(dataset):
    dataset.transform = None
    a, b = dataset[:3], dataset[3:]
    with pytest.raises(TypeError, match=r"Mix\({a: len\(a\), b: len\(b\)}\)"):
        Loader(data.ConcatDataset([a, b]))
    [(_, labels)] = Loader(Mix({a: len(a), b: len(b)}), 16, transform=T.Resize((6, 8)))
    assert sorted(labels.tolist()) == sorted(dataset.labels.tolist())


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"dataset": None}, "use source"),
        ({"generator": None}, "use seed"),
        ({"pin_memory": True}, 'use device="cuda"'),
        ({"prefetch_factor": 2}, "nothing in its place"),
        ({"sampler": data.RandomSampler(range(10))}, "write shuffle=True"),
        ({"sampler": data.WeightedRandomSampler([1] * 10, 10)}, "write weights="),
        ({"sampler": data.DistributedSampler(range(10), 2, 0)}, "finds its own rank"),
        ({"sampler": data.BatchSampler(range(10), 2, False)}, "a function from the epoch"),
    ],
)
def test_an_option_of_a_dataloader_is_answered_with_ours(dataset, options, advice):
    with pytest.raises(TypeError, match=advice):
        Loader(dataset, **options)
