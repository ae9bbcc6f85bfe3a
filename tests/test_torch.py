import copy
import json
import pickle
from itertools import islice

import numpy as np
import pytest

from recordio import CorruptRecordError, Dataset, NoOpCollate, RecordIter, Writer
from recordio import transforms as T
from recordio.sources.rec.header import pack_header
from tests.support import encoded, foreign, numbered, picture

torch = pytest.importorskip("torch")
from torch.utils.data import DataLoader  # noqa: E402

from recordio.torch import Loader  # noqa: E402

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICES = [None, pytest.param("cuda", marks=needs_cuda)]
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("torch") / "a.rec", 22)


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    path = tmp_path_factory.mktemp("torch") / "texts.rec"
    with Writer(path) as out:
        for n in range(7):
            out.write_sample(
                {"tokens": np.arange(n + 1, dtype=np.uint16), "text": f"t{n}", "label": np.uint8(n)}
            )
    return path


def labels_of(batches):
    return [batch[1].tolist() for batch in batches]


def labelled(path, labels):
    with Writer(path) as out:
        for label in labels:
            out.write_image(picture(0), label)
    return path


@pytest.mark.parametrize("device", DEVICES)
def test_pairs_of_tensors_with_no_filler(path, device):
    loader = Loader(path, 8, shuffle=True, device=device)
    assert len(loader) == 3
    for (images, labels), batch in zip(loader, RecordIter(path, 8, shuffle=True), strict=True):
        assert (images.dtype, labels.dtype, labels.device.type) == (torch.uint8, torch.int64, device or "cpu")
        np.testing.assert_array_equal(images.cpu(), batch.unpadded().data[0])
        assert labels.tolist() == loader.batch.position.tolist() == (loader.batch.index - 1000).tolist()
    assert [len(labels) for _, labels in Loader(path, 8, drop_last=True, device=device)] == [8, 8]


def test_tensors_share_the_batchs_memory_and_stay_valid(path):
    made = []

    def collate(samples):
        made.append(np.stack([image for image, _ in samples]))
        return made[-1]

    assert next(iter(Loader(path, 22, collate=collate))).data_ptr() == made[0].ctypes.data
    options = {"data_shape": (3, 128, 128), "transform": T.ToTensor()}
    held = [images for images, _ in Loader(path, 2, **options)]
    np.testing.assert_array_equal(torch.cat(held), RecordIter(path, 22, **options).next().data[0])


@pytest.mark.parametrize("device", DEVICES)
def test_padded_batches_come_with_their_mask(path, device):
    *_, (images, labels, mask) = Loader(path, 8, padded=True, device=device)
    assert len(images) == 8 and mask.dtype == torch.bool and labels[mask].tolist() == list(range(16, 22))


@pytest.mark.parametrize("parts", [2, 3, 4, 5, 7, 30])
def test_ranks_take_equal_steps_and_share_the_last(path, parts):
    ranks = [list(Loader(path, 4, shuffle=True, num_parts=parts, part_index=at)) for at in range(parts)]
    assert len({len(batches) for batches in ranks}) == 1
    assert sorted(n for batches in ranks for labels in labels_of(batches) for n in labels) == list(range(22))
    last = [len(batches[-1][1]) for batches in ranks]
    assert max(last) - min(last) <= 1
    assert all(batches[-1][0].shape[1:] == (3, 4, 6) for batches in ranks)


def test_the_rank_comes_from_torchruns_variables(path, monkeypatch):
    early = Loader(path, 4)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert labels_of(Loader(path, 4))[0] == [4, 5, 6, 7]
    assert len(Loader(path, 4, num_parts=1)) == 6
    with pytest.raises(RuntimeError, match="after init_process_group"):
        iter(early)


@pytest.mark.parametrize("device", DEVICES)
def test_dicts_text_and_lengths(texts, device):
    *_, (fields, lengths) = Loader(texts, 4, lengths=True, device=device)
    assert fields["text"] == ["t4", "t5", "t6"] and fields["label"].dtype == torch.int64
    assert fields["tokens"].shape == (3, 7) and lengths["tokens"].tolist() == [5, 6, 7]
    assert list(next(iter(Loader(texts, 4, device=device)))) == ["tokens", "text", "label"]


def test_only_class_labels_become_integers(path, tmp_path):
    def dtype(source, **options):
        return next(iter(Loader(source, 2, **options)))[1].dtype

    assert dtype(labelled(tmp_path / "classes.rec", [1, 2, 3])) == torch.int64
    assert dtype(labelled(tmp_path / "ages.rec", [1, 2, 3.5])) == torch.float32
    assert dtype(labelled(tmp_path / "tags.rec", [[0, 1], [1, 1]])) == torch.float32
    assert dtype(path, label_dtype=None) == dtype(path, transform=T.MixUp(num_classes=22)) == torch.float32


def test_a_collate_function_sees_no_filler(path):
    def joined(samples):
        return {"pixels": np.concatenate([image for image, _ in samples]), "count": len(samples)}

    *_, last = Loader(path, 8, collate=joined, num_parts=2, part_index=1)
    assert last["count"] == 3 and last["pixels"].shape == (12, 6, 3)
    *_, samples = Loader(path, 8, collate=NoOpCollate)
    assert [label for _, label in samples] == list(range(16, 22)) and torch.is_tensor(samples[0][0])


@pytest.mark.parametrize("device", DEVICES)
def test_damage_comes_in_its_turn(tmp_path, device):
    payloads = [pack_header(n, n) + encoded(picture(n)) for n in range(12)]
    payloads[9] = payloads[9][:60]
    path = foreign(tmp_path / "a.rec", payloads)
    loop = iter(Loader(path, 4, device=device))
    assert labels_of(islice(loop, 2)) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(CorruptRecordError):
        next(loop)
    assert labels_of(Loader(path, 4, on_error="skip", device=device))[2] == [8, 10, 11]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("steps", [0, 1, 5, 6])
def test_resuming(path, steps, device):
    whole = Loader(path, 4, shuffle=True)
    expected = labels_of(whole) + labels_of(whole)
    first, second = (Loader(path, 4, shuffle=True, device=device) for _ in range(2))
    found = labels_of(islice(first, steps))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    while len(found) < len(expected):
        found += labels_of(second)
    assert found == expected


def epoch(path, number, **options):
    loader = Loader(path, 4, shuffle=True, **options)
    loader.set_epoch(number)
    return labels_of(loader)


def in_workers(loader, workers=2, start="fork", **options):
    return DataLoader(loader, batch_size=None, num_workers=workers, multiprocessing_context=start, **options)


@pytest.mark.parametrize(("start", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
def test_workers_give_the_same_batches_and_move_through_the_epochs(path, start, persistent):
    loader = Loader(path, 4, shuffle=True)
    batches = in_workers(loader, 2 if start == "spawn" else 3, start, persistent_workers=persistent)
    assert len(batches) == 6
    assert labels_of(batches) == epoch(path, 0)
    assert labels_of(islice(batches, 1)) == epoch(path, 1)[:1]
    assert labels_of(batches) == epoch(path, 2)
    loader.set_epoch(2)
    assert labels_of(islice(batches, 2)) == epoch(path, 2)[:2]
    state = loader.state_dict(steps=2)
    assert labels_of(loader) == epoch(path, 3)
    assert labels_of(batches) == epoch(path, 4)
    assert loader.state_dict(steps=6)["epoch"] == 5
    loader.load_state_dict(state)
    loader.set_epoch(2)
    assert labels_of(batches) == epoch(path, 2)[2:]
    assert labels_of(batches) == epoch(path, 3)


def test_workers_move_on_under_one_global_seed_and_with_more_workers_than_steps(path):
    loader = Loader(path, 4, shuffle=True, num_parts=3, part_index=2)
    next(iter(loader))  # A peek, which other ranks may not take.
    for number, workers in enumerate([2, 2, 4, 1]):
        torch.manual_seed(0)
        assert labels_of(in_workers(loader, workers)) == epoch(path, number, num_parts=3, part_index=2)
    with pytest.raises(RuntimeError, match="steps=N"):
        loader.state_dict()


def test_workers_that_are_spawned_anew_move_on(path):
    batches = in_workers(Loader(path, 4, shuffle=True), 1, "spawn")
    assert [labels_of(batches), labels_of(batches)] == [epoch(path, 0), epoch(path, 1)]


def test_a_copy_has_its_own_place(path):
    loader = Loader(path, 4, shuffle=True)
    for other in (copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
        assert [labels_of(in_workers(other)) for _ in range(2)] == [epoch(path, 0), epoch(path, 1)]
    assert labels_of(in_workers(loader)) == epoch(path, 0)


def test_other_devices_and_options(path):
    loader = Loader(path, 4, device="meta", drop_last=True)
    assert next(iter(loader))[0].is_meta and repr(loader).startswith("Loader(")
    assert labels_of(Loader(path, **loader.options)) == labels_of(Loader(path, 4, drop_last=True))
    with pytest.raises(ValueError, match="contradicts"):
        Loader(path, drop_last=True, last_batch="pad")


@needs_cuda
@pytest.mark.parametrize("late", ["step", "copy"])
def test_memory_is_not_reused_while_the_gpu_needs_it(path, late):
    source = Dataset(path).subset(np.arange(22 * 16) % 22)
    options = {"shuffle": True, "transform": [T.RandomResizedCrop(224), T.ToTensor()], "threads": 2}
    loader, copies = Loader(source, 8, device="cuda", **options), []
    for stop in (3, None):
        loader.set_epoch(0)
        copies.clear()
        for images, _ in islice(loader, stop):
            with torch.cuda.stream(loader._stream if late == "copy" else None):
                torch.cuda._sleep(20_000_000)
            copies.append(images.clone())
    for found, (expected, _) in zip(copies, Loader(source, 8, **options), strict=True):
        assert torch.equal(found.cpu(), expected)
    assert torch.from_numpy(loader._producer.pool.empty((1 << 20,))).is_pinned()
