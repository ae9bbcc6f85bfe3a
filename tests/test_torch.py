import copy
import json
import multiprocessing
import os
import pickle
import random
import time
import traceback
from functools import partial
from itertools import islice

import numpy as np
import pytest

from recordio import Chunks, CorruptRecordError, Dataset, NoOpCollate, RecordIter, Writer, gather
from recordio import transforms as T
from recordio.sources.rec.header import pack_header
from tests.support import encoded, foreign, needs_posix, numbered, picture

torch = pytest.importorskip("torch")
from torch.utils.data import DataLoader, IterableDataset, get_worker_info  # noqa: E402

from recordio.torch import Loader  # noqa: E402

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICES = [None, pytest.param("cuda", marks=needs_cuda)]
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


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


@pytest.mark.parametrize("parts", [2, 3, 4, 5, 7, 21])
def test_ranks_take_equal_steps_and_none_is_empty(path, parts):
    size = 22 if parts < 21 else 21
    loaders = [
        Loader(Dataset(path)[:size], 4, shuffle=True, num_parts=parts, part_index=at) for at in range(parts)
    ]
    ranks = list(map(labels_of, loaders))
    assert {len(batches) for batches in ranks} == {len(loaders[0])}
    assert sorted(n for batches in ranks for labels in batches for n in labels) == list(range(size))
    last = [len(batches[-1]) for batches in ranks]
    assert 0 < min(last) >= max(last) - 1


@pytest.mark.parametrize(
    ("batch_size", "options"),
    [(4, {"num_parts": 30}), (1, {"num_parts": 3}), (5, {"num_parts": 2, "last_batch": "pad"})],
)
def test_every_rank_refuses_where_one_would_get_no_rows(path, batch_size, options):
    with pytest.raises(ValueError, match=r"padded=True.*recordio\.gather"):
        next(iter(Loader(path, batch_size, **options)))
    parts = range(options["num_parts"])
    padded = [Loader(path, batch_size, padded=True, part_index=at, **options) for at in parts]
    assert sorted(n for own in padded for _, labels, mask in own for n in labels[mask]) == list(range(22))


def test_a_step_that_is_all_damage_gives_no_empty_batch(tmp_path):
    payloads = [pack_header(n, n) + encoded(picture(n)) for n in range(6)]
    payloads[2], payloads[5] = payloads[2][:60], payloads[5][:60]
    path = foreign(tmp_path / "a.rec", payloads)
    alone = Loader(path, 1, on_error="skip")
    assert labels_of(alone) == [[0], [1], [3], [4]] and len(alone.skipped) == 2
    with pytest.raises(CorruptRecordError, match=r"key 2.*padded=True"):
        list(Loader(path, 1, on_error="skip", num_parts=2))


def become_rank(monkeypatch, rank):
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", "2")


def test_the_rank_is_found_when_it_is_needed(path, monkeypatch):
    early, peeked, resumed, whole = *(Loader(path, 4) for _ in range(3)), Loader(path, 4, num_parts=1)
    next(iter(peeked))
    resumed.set_epoch(3, step=1)
    become_rank(monkeypatch, 1)
    assert (len(early), len(whole)) == (3, 6)
    assert labels_of(early)[0] == labels_of(peeked)[0] == [4, 5, 6, 7] and peeked.epoch == 0
    assert labels_of(resumed)[0] == [8, 9, 10, 11] and resumed.epoch == 3


@pytest.mark.parametrize("batch_size", [4, 11])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_rank_that_alone_begins_a_loop_stays_with_the_others(path, batch_size, workers):
    options = {"shuffle": True, "num_parts": 2, "num_workers": workers}
    first, second = (Loader(path, batch_size, part_index=at, **options) for at in range(2))
    for _ in range(2):
        iter(first)
        next(held := iter(first))
        next(iter(first))
        assert sorted(n for labels in labels_of(first) + labels_of(second) for n in labels) == list(range(22))
        del held
    assert first.epoch == second.epoch == 1


def test_an_epoch_that_is_set_holds_while_the_last_loop_is_kept(path):
    loader = Loader(path, 4, shuffle=True, epoch=2)
    kept = iter(loader)
    assert labels_of(islice(kept, 6)) == epoch(path, 2)
    loader.sampler.set_epoch(3)
    assert labels_of(loader) == epoch(path, 3)
    del kept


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


@pytest.mark.parametrize(
    ("start", "persistent", "shuffle"),
    [
        pytest.param("fork", False, True, marks=needs_posix),
        pytest.param("fork", True, True, marks=needs_posix),
        ("spawn", True, True),
        ("spawn", True, Chunks(2, 3)),
    ],
)
def test_workers_give_the_same_batches_and_keep_the_place(path, start, persistent, shuffle):
    options = {"shuffle": shuffle, "transform": [T.RandomResizedCrop(96), T.ToTensor()]}
    threads = Loader(path, 4, **options)
    workers = {"num_workers": 1 if start == "spawn" else 3, "persistent_workers": persistent}
    with Loader(path, 4, multiprocessing_context=start, **workers, **options) as processes:
        for stop in (None, None) if start == "spawn" else (None, 2, None):
            for found, expected in zip(islice(processes, stop), islice(threads, stop), strict=True):
                torch.testing.assert_close(found, expected, rtol=0, atol=0)
                assert processes.state_dict() == threads.state_dict()
        assert bool(multiprocessing.active_children()) == persistent and processes.stats.decoding > 0
    assert not multiprocessing.active_children()


def drawn(samples):
    return os.getpid(), random.random(), np.random.rand(), torch.rand(()).item()


def test_workers_run_the_functions_and_draw_apart(path):
    loader = Loader(path, 2, collate=drawn, num_workers=2)
    pids, *draws = zip(*loader, *loader, strict=True)
    assert os.getpid() not in pids and [len(set(each)) for each in draws] == [22] * 3


def dawdle(image):
    time.sleep(0.01)
    return image


def test_stats_name_a_function_that_is_slow_in_workers(path):
    loader = Loader(path, 2, transform=T.OnImage(dawdle), num_workers=2)
    list(loader)
    assert (
        "dawdle" in loader.stats.limit and 0.2 < sum(loader.stats.functions.values()) <= loader.stats.decoding
    )


def test_views_come_as_a_list(path):
    views, labels = next(iter(Loader(path, 4, transform=T.Views([[T.CenterCrop(2)], [T.CenterCrop(3)]]))))
    assert [view.shape for view in views] == [(4, 3, 2, 2), (4, 3, 3, 3)] and len(labels) == 4


@needs_posix
def test_workers_read_each_chunk_once(path, monkeypatch, tmp_path):
    options, dataset = {"shuffle": Chunks(2, 3), "num_parts": 2, "part_index": 1}, Dataset(path)
    expected, read = labels_of(Loader(path, 2, **options)), dataset.source.read
    loader = Loader(dataset, 2, num_workers=3, **options)

    def noting(positions, compiled=False):
        with open(tmp_path / "reads", "a") as file:
            print(os.getpid(), file=file)
        return read(positions, compiled)

    monkeypatch.setattr(dataset.source, "read", noting)
    assert labels_of(loader) == expected
    assert set((tmp_path / "reads").read_text().split()) == {str(os.getpid())}


class Picky(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def fail(error):
    raise error


def be_picky():
    raise Picky("no", "pickle")


def give_a_lambda():
    return lambda: 0


def at_third_batch(function, samples):
    return function() if samples[0][1] == 12 else 0


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (partial(fail, KeyError("mine")), KeyError, "in fail"),
        (be_picky, RuntimeError, "Picky: no pickle"),
        (give_a_lambda, (AttributeError, pickle.PicklingError), "must be picklable"),
        (partial(os._exit, 7), RuntimeError, "status 7"),
    ],
)
def test_what_goes_wrong_in_a_worker_is_raised_at_its_batch(path, function, error, message):
    loop = iter(Loader(path, 6, collate=partial(at_third_batch, function), num_workers=2, threads=2))
    assert list(islice(loop, 2)) == [0, 0]
    with pytest.raises(error, match=message):
        next(loop)
    assert not multiprocessing.active_children()


class Around(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make(get_worker_info()))


@needs_posix
def test_a_dataloader_gets_each_sample_once_or_a_refusal(path):
    def through(dataset, workers=2):
        batches = DataLoader(
            dataset, batch_size=None, num_workers=workers, multiprocessing_context="fork" if workers else None
        )
        return sorted(n for labels in labels_of(batches) for n in labels)

    split = Around(lambda worker: Loader(path, 4, num_parts=worker.num_workers, part_index=worker.id))
    copied = Loader(path, 4, num_parts=1)
    dealt = Around(lambda worker: copied.batches(0, slice(worker.id, None, worker.num_workers)))
    assert through(split) == through(dealt) == list(range(22))
    for dataset, workers in [(copied, 0), (Around(lambda _: copied), 1), (Around(lambda _: Loader(path)), 1)]:
        with pytest.raises(RuntimeError, match="num_workers=2") as caught:
            through(dataset, workers)
        traceback.clear_frames(caught.tb)  # Left to the garbage collector, a DataLoader takes seconds to end.


def test_a_copy_has_its_own_place(path):
    loader = Loader(path, 4, shuffle=True, num_workers=1)
    for other in (copy.deepcopy(loader), pickle.loads(pickle.dumps(loader)), loader):
        assert [labels_of(other) for _ in range(2)] == [epoch(path, 0), epoch(path, 1)]


def test_workers_take_a_new_recipe(path):
    with Loader(path, 4, transform=T.Resize((2, 2)), num_workers=2, persistent_workers=True) as loader:
        sides = []
        for images, _ in loader:
            sides.append(images.shape[-1])
            loader.transform = T.Resize((2, sides[-1] + 1))
        assert sides == [2, 3, 4, 5, 6, 7]
        assert gather(loader, lambda batch: batch[1]).tolist() == list(range(22))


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
    assert torch.from_numpy(loader._pool().empty((1 << 20,))).is_pinned()
