"""A `Dataset` in PyTorch's `DataLoader`."""

import os
import sys
from itertools import islice

import numpy as np
import pytest

from recordio import Dataset, EncodedImage, Writer
from recordio import transforms as T
from tests.support import START, encoded, foreign, numbered, picture

torch = pytest.importorskip("torch")
from torch.utils.data import ConcatDataset, DataLoader, default_collate  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*fork", "ignore:'set_vital'"
)
# Four of these are worth sharing.
LARGE = [T.Resize((160, 160)), T.ToTensor()]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return Dataset(numbered(tmp_path_factory.mktemp("dataloader") / "a.rec", 46), LARGE)


def batches(dataset, workers, batch_size=4, **options):
    context = START if workers else None
    return DataLoader(dataset, batch_size, num_workers=workers, multiprocessing_context=context, **options)


def assert_right(dataset, images, labels):
    expected = np.stack([dataset[int(label)][0] for label in labels])
    torch.testing.assert_close(images, torch.from_numpy(expected), rtol=0, atol=0)


def pasted(dataset):
    transforms, same = pytest.importorskip("torchvision.transforms"), dataset[:]
    same.transform = transforms.Compose([transforms.Resize((160, 160)), transforms.ToTensor()])
    return same


def backwards(samples):
    return default_collate(samples[::-1])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("how", ["plain", "joined", "reordered"])
def test_batches_stay_right_for_as_long_as_any_view_is_held(dataset, workers, how):
    source = ConcatDataset([dataset]) if how == "joined" else dataset
    loader = batches(source, workers, shuffle=True, collate_fn=backwards if how == "reordered" else None)
    everything = list(loader)
    some = [(images[1:].numpy(), labels[1:]) for images, labels in islice(loader, 0, None, 4)]
    assert sorted(n for _, labels in everything for n in labels) == list(range(46))
    for images, labels in everything + some:
        assert_right(dataset, torch.as_tensor(images), labels)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has memory files")
@pytest.mark.parametrize("wrap", [lambda dataset: dataset, lambda dataset: ConcatDataset([dataset]), pasted])
def test_a_worker_uses_its_shared_memory_again(dataset, wrap):
    files = []
    for images, labels in batches(wrap(dataset), 1):
        files.append(os.fstat(images.untyped_storage()._get_shared_fd()).st_ino)
        assert_right(dataset, images, labels)
    assert len(set(files)) <= 6 < len(files)


def test_other_ways_of_collating_see_ordinary_arrays(dataset):
    image, _ = next(iter(batches(dataset, 1, batch_size=None)))
    assert torch.is_tensor(image)
    assert type(next(iter(batches(dataset, 1, collate_fn=list)))[0][0]) is np.ndarray


def test_collating_the_same_samples_twice_gives_two_batches(dataset):
    samples = dataset.__getitems__(range(4))
    (first, _), (second, _) = default_collate(samples), default_collate(samples)
    assert first.data_ptr() == samples[0][0].ctypes.data != second.data_ptr() and torch.equal(first, second)


def test_images_of_unlike_sizes_get_pytorchs_own_error(dataset):
    unlike = [dataset.__getitems__([0])[0][0], dataset.__getitems__([1])[0][0][:, :8]]
    with pytest.raises(RuntimeError, match="equal size"):
        default_collate(unlike)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_dataloader_resumes(dataset, workers):
    stateful = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    options = {
        "shuffle": True,
        "num_workers": workers,
        "multiprocessing_context": START if workers else None,
    }
    first, second = stateful(dataset, 4, **options), stateful(dataset, 4, **options)
    found = list(islice(first, 5))
    second.load_state_dict(first.state_dict())
    found += second
    assert sorted(n for _, labels in found for n in labels) == list(range(46))
    assert_right(dataset, *found[-1])


def test_a_stateful_dataloader_is_told_that_a_loader_has_its_own_state(dataset):
    from recordio.torch import Loader

    stateful = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    with pytest.raises(RuntimeError, match=r"state_dict\(\) of its own"):
        next(iter(stateful(Loader(dataset), batch_size=None)))


def described(value):
    if isinstance(value, dict | tuple):
        return type(value), list(map(described, value.items() if isinstance(value, dict) else value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.flags.writeable, value.tolist()
    return type(value), value


@pytest.mark.parametrize("options", [{}, {"channels": "gray"}, {"channels": "BGR"}, {"channels": "RGBA"}])
def test_a_sample_alone_is_what_it_is_among_others(tmp_path, options):
    with Writer(tmp_path / "fields.rec") as out:
        for n in range(3):
            numbers = {"tokens": np.arange(n + 1, dtype=np.uint16), "small": np.uint8(n), "n": n, "x": n / 2}
            out.write_sample(
                {"image": EncodedImage(encoded(picture(n))), "text": "t" * n, "raw": b"r", **numbers}
            )
    with Writer(tmp_path / "tags.rec") as out:
        for n in range(3):
            out.write_image(picture(n), [1.0] * (n + 1))
    paths = [
        tmp_path / "fields.rec",
        tmp_path / "tags.rec",
        numbered(tmp_path / "images.rec", 3, format="JPEG"),
    ]
    for path in paths + [foreign(tmp_path / "raw.rec", [b"", b"a", b"bc"])] * (not options):
        some = Dataset(path, **options).subset([2, 0, 1])
        assert [described(some[at]) for at in (0, 1, -1)] == list(map(described, some))
