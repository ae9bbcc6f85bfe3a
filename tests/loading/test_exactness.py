import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from recordio import (
    Buckets,
    Chunks,
    ClassBatches,
    Dataset,
    Mix,
    NoOpCollate,
    Reader,
    RecordIter,
    Repeat,
    Stack,
    Writer,
)
from recordio import transforms as T
from tests.support import contents, encoded, numbered, picture

AUGMENT = [T.RandomResizedCrop(4), T.RandomHorizontalFlip(), T.Normalize(0.5, 0.25)]
shuffles = st.sampled_from([False, True, "chunks", Chunks(3, 2)])


def epoch_of(dataset, epoch, *arguments, **options):
    batches = RecordIter(dataset, *arguments, **options)
    batches.set_epoch(epoch)
    made = list(batches)
    assert len(made) == len(batches)
    return made


def real_labels(batches):
    return [int(label) for batch in batches for label in batch.unpadded().targets]


@given(
    count=st.integers(0, 40),
    batch_size=st.integers(1, 12),
    parts=st.integers(1, 5),
    threads=st.integers(2, 5),
    epoch=st.integers(0, 1000),
    shuffle=shuffles,
    last_batch=st.sampled_from(["pad", "spread"]),
)
@example(count=0, batch_size=3, parts=2, threads=2, epoch=0, shuffle="chunks", last_batch="pad")
@example(count=1, batch_size=7, parts=3, threads=4, epoch=1, shuffle=True, last_batch="pad")
def test_each_sample_once_with_a_true_pad(
    forty, count, batch_size, parts, threads, epoch, shuffle, last_batch
):
    dataset = Dataset(forty)[:count]
    options = {"num_parts": parts, "shuffle": shuffle, "transform": AUGMENT, "last_batch": last_batch}
    seen = []
    for part in range(parts):
        alone = epoch_of(dataset, epoch, batch_size, part_index=part, threads=1, **options)
        shared = epoch_of(dataset, epoch, batch_size, part_index=part, threads=threads, **options)
        assert list(map(contents, alone)) == list(map(contents, shared))
        assert len(alone) == -(-count // (batch_size * parts))
        for batch in alone:
            real = batch_size - batch.num_batch_padd
            assert {len(array) for array in (*batch.data, batch.index)} == {batch_size}
            assert batch.index.tolist() == (batch.targets + 1000).tolist()
            assert batch.position.tolist() == batch.targets[:real].tolist() + [count] * batch.pad
        seen += real_labels(alone)
    assert sorted(seen) == list(range(count))


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    """Forty samples, of which these fail their checksums: some are among those looked at on opening."""
    path, spoilt = numbered(tmp_path_factory.mktemp("damaged") / "a.rec", 40), {0, 7, 8, 21, 39}
    data = bytearray(path.read_bytes())
    for position in spoilt:
        data[Reader(path).offsets[position] + 12 + 30 * (position % 2)] ^= 1
    path.write_bytes(data)
    return path, spoilt


@given(
    batch_size=st.integers(1, 12),
    parts=st.integers(1, 4),
    threads=st.integers(1, 4),
    epoch=st.integers(0, 1000),
    order=st.one_of(
        shuffles.map(lambda shuffle: {"shuffle": shuffle}),
        st.sampled_from([{"weights": "balanced"}, {"weights": np.arange(1, 41)}]),
    ),
    last_batch=st.sampled_from(["pad", "spread"]),
)
def test_each_intact_sample_once_around_damage(
    damaged, forty, batch_size, parts, threads, epoch, order, last_batch
):
    path, spoilt = damaged
    for part in range(parts):
        options = order | {"num_parts": parts, "part_index": part, "last_batch": last_batch}
        batches = RecordIter(path, batch_size, threads=threads, on_error="skip", **options)
        batches.set_epoch(epoch)
        made = list(batches)
        if isinstance(order.get("weights"), str):
            options["weights"] = [position not in spoilt for position in range(40)]
        dealt = real_labels(epoch_of(forty, epoch, batch_size, **options))
        assert real_labels(made) == [label for label in dealt if label not in spoilt]
        assert [error.key for error in batches.skipped] == [label for label in dealt if label in spoilt]
        assert {len(batch.index) for batch in made} == {batch_size}


SHAPES, BUCKETS = [(4, 4), (3, 9), (4, 4), (8, 2), (5, 4)], Buckets([(3, 3), (2, 5), (5, 2), (1, 50)])
SAMPLERS = {
    "classes": ClassBatches(2),
    "repeat": Repeat(3),
    "buckets": BUCKETS,
    "function": lambda epoch: np.random.default_rng(epoch).integers(30, size=20 + epoch % 7),
    "mix": None,
}


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Thirty images of several shapes in seven classes, and a copy in which two of them are damaged."""
    paths = [tmp_path_factory.mktemp("varied") / name for name in ("intact.rec", "damaged.rec")]
    for path in paths:
        with Writer(path) as out:
            for number in range(30):
                out.write_image(encoded(picture(number, *SHAPES[number % 5][::-1]), "JPEG"), number % 7)
    data = bytearray(path.read_bytes())
    for position in (4, 16):
        data[Reader(path).offsets[position + 1] - 8] ^= 1
    path.write_bytes(data)
    return paths


@settings(max_examples=100)
@given(
    name=st.sampled_from(list(SAMPLERS)),
    batch_size=st.sampled_from([2, 4, 6, 14]),
    parts=st.integers(1, 4),
    epoch=st.integers(0, 2**40),
    shuffle=st.booleans(),
    last_batch=st.sampled_from(["pad", "spread", "even"]),
    stop=st.floats(0, 1, exclude_max=True),
)
def test_every_sampler_is_exact(varied, name, batch_size, parts, epoch, shuffle, last_batch, stop):
    def loader(path, part, **more):
        source = Mix({path: 1, Dataset(path)[3:9]: 2}, 31) if name == "mix" else path
        recipe = AUGMENT[name == "buckets" :]
        options = {"shuffle": shuffle, "num_parts": parts, "part_index": part, "last_batch": last_batch}
        return RecordIter(source, batch_size, sampler=SAMPLERS[name], transform=recipe, **options | more)

    def real(batches):
        return [position for batch in batches for position in batch.position[: batch.size].tolist()]

    (intact, damaged), seen = varied, []
    count, spoilt = (36, {4, 16, 31}) if name == "mix" else (30, {4, 16})
    for part in range(parts):
        first = loader(intact, part, epoch=epoch, threads=1)
        made = [first.next() for _ in range(int(stop * len(first)))]
        resumed = loader(intact, part, threads=2)
        resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
        made += resumed
        assert list(map(contents, made)) == list(map(contents, loader(intact, part, epoch=epoch, threads=3)))
        assert len(made) == len(first) == len(loader(intact, 0, epoch=epoch))
        for batch in made:
            assert {len(array) for array in batch.data} == {batch_size}
            assert batch.position[batch.size :].tolist() == [count] * batch.pad
            assert batch.size or last_batch != "even"
        skipping = loader(damaged, part, epoch=epoch, on_error="skip")
        assert real(skipping) == [position for position in real(made) if position not in spoilt]
        assert len(skipping.skipped) == sum(position in spoilt for position in real(made))
        seen += real(made)
    if name == "classes":
        assert 30 <= len(seen) < 30 + batch_size * parts
    else:
        whole = loader(intact, 0, epoch=epoch, num_parts=1, last_batch="partial")
        assert sorted(seen) == sorted(real(whole))
    if name in ("buckets", "function"):
        assert sorted(seen) == sorted(range(30) if name == "buckets" else SAMPLERS[name](epoch))


def test_order_and_augmentation_know_nothing_of_batch_size_or_parts(forty):
    def images(batch_size, parts):
        each = [
            epoch_of(forty, 2, batch_size, shuffle=True, transform=AUGMENT, num_parts=parts, part_index=part)
            for part in range(parts)
        ]
        return np.concatenate([b.unpadded().data[0] for step in zip(*each, strict=True) for b in step])

    assert np.array_equal(images(1, 1), images(7, 3))
    assert np.array_equal(images(1, 1), images(40, 1))


def test_epochs_and_seeds_differ(forty):
    orders = {tuple(real_labels(epoch_of(forty, e, 8, shuffle=True, seed=s))) for e in (0, 1) for s in (0, 1)}
    crops = {
        epoch_of(forty, e, 8, transform=AUGMENT, seed=s)[0].data[0].tobytes() for e in (0, 1) for s in (0, 1)
    }
    assert len(orders) == len(crops) == 4


def test_filler_cycles_from_the_start(ten):
    assert list(RecordIter(ten, 4))[-1].targets.tolist() == [8, 9, 0, 1]
    assert RecordIter(Dataset(ten)[:3], 7).next().targets.tolist() == [0, 1, 2, 0, 1, 2, 0]


def test_discard_and_partial(ten):
    assert real_labels(RecordIter(ten, 4, last_batch="discard")) == list(range(8))
    assert [(len(b.index), b.pad) for b in RecordIter(ten, 4, last_batch="partial")] == [
        (4, 0),
        (4, 0),
        (2, 0),
    ]
    with pytest.raises(ValueError, match="drop all 10"):
        RecordIter(ten, 6, last_batch="discard", num_parts=2)
    with pytest.raises(ValueError, match="unequal steps"):
        RecordIter(ten, 4, last_batch="partial", num_parts=2)


def test_pad_value(ten):
    colour = np.array([1, 2, 3]).reshape(3, 1, 1)
    last = list(RecordIter(ten, 4, pad_value=[colour, -1]))[-1]
    assert (last.data[0][2:] == colour).all() and last.targets.tolist() == [8, 9, -1, -1]
    assert last.index.tolist() == [1008, 1009, 2**64 - 1, 2**64 - 1]
    with pytest.raises(ValueError, match=r"\(2,\).*\(3, 4, 6\)"):
        RecordIter(ten, 4, pad_value=[np.zeros(2), 0]).next()


def test_minus_one_pads_8_bit_images_with_black(ten):
    last = list(RecordIter(ten, 4, pad_value=-1))[-1]
    assert not last.data[0][2:].any() and last.targets.tolist() == [8, 9, -1, -1]


def test_several_files_are_one_dataset(tmp_path):
    paths = [numbered(tmp_path / f"{name}.rec", count) for name, count in (("b", 2), ("a", 3), ("c", 0))]
    assert (
        real_labels(RecordIter(tmp_path, 2)) == real_labels(RecordIter(tmp_path / "*.rec")) == [0, 1, 2, 0, 1]
    )
    assert real_labels(RecordIter(paths)) == [0, 1, 0, 1, 2]


def test_held_batches_are_never_overwritten(tmp_path):
    batches = RecordIter(numbered(tmp_path / "a.rec", 48, (200, 200), "BMP"), 4, threads=1)
    views = [(batch.data[0][1:, 0], batch.data[0][1:, 0].copy()) for batch in batches]
    list(batches)
    assert all(np.array_equal(view, copied) for view, copied in views)


@pytest.mark.parametrize(
    "collate", [Stack, NoOpCollate, lambda samples: {"y": np.array([s[1] for s in samples])}]
)
def test_the_pad_is_true_with_any_collate(ten, collate):
    last = list(RecordIter(ten, 4, collate=collate))[-1]
    real = last.unpadded()
    labels = [label for _, label in real.data] if collate is NoOpCollate else real.data[-1].tolist()
    assert (last.pad, labels) == (2, [8, 9])


@given(st.integers(0, 7), shuffles, st.integers(1, 2))
def test_resuming_gives_the_very_same_batches(forty, stop, shuffle, parts):
    options = {"shuffle": shuffle, "transform": AUGMENT, "num_parts": parts, "batch_size": 6 // parts}
    unbroken = RecordIter(forty, **options)
    expected = [contents(batch) for _ in range(3) for batch in unbroken]
    first = RecordIter(forty, **options)
    list(first)
    first.reset()
    for _ in range(stop):
        first.next()
    resumed = RecordIter(forty, **options)
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    resumed.set_epoch(resumed.epoch)
    assert [contents(batch) for _ in range(2 - stop // 7) for batch in resumed] == expected[7 + stop :]


@given(st.integers(0, 6), st.integers(1, 9), st.integers(1, 4))
def test_resuming_on_other_parts_gives_the_rest_once(forty, stop, batch_size, parts):
    seen = []
    for part in range(2):
        before = RecordIter(forty, 3, shuffle=True, num_parts=2, part_index=part)
        seen += real_labels(before.next() for _ in range(stop))
    for part in range(parts):
        after = RecordIter(forty, batch_size, shuffle=True, num_parts=parts, part_index=part)
        after.load_state_dict(before.state_dict())
        seen += real_labels(after)
    assert sorted(seen) == list(range(40))


@given(st.integers(1, 40), st.integers(1, 6), st.integers(2, 5), shuffles, st.integers(1, 5), st.data())
def test_even_never_gives_an_empty_batch(forty, count, batch_size, parts, shuffle, later_parts, data):
    def loaders(parts):
        options = {"shuffle": shuffle, "num_parts": parts, "last_batch": "even", "threads": 1}
        return [RecordIter(dataset, batch_size, part_index=part, **options) for part in range(parts)]

    def possible(count, parts):
        return count >= parts * -(-count // (batch_size * parts))

    dataset, later_parts = Dataset(forty)[:count], later_parts if isinstance(shuffle, bool) else parts
    if not (possible(count, parts) and possible(count, later_parts)):
        with pytest.raises(ValueError, match=r"padded=True.*recordio\.gather"):
            loaders(parts), loaders(later_parts)
        return
    before, after = loaders(parts), loaders(later_parts)
    stop = data.draw(st.integers(0, len(before[0]) - 1))
    made = [loader.next() for loader in before for _ in range(stop)]
    state = before[0].state_dict()
    if not possible(count - len(real_labels(made)), later_parts):
        with pytest.raises(ValueError, match="padded=True"):
            after[0].load_state_dict(state)
        return
    for loader in after:
        loader.load_state_dict(state)
        made += loader
    assert sorted(real_labels(made)) == list(range(count))
    assert all(batch.size for batch in made)


def test_chunks_resume_from_spread_to_even_only_if_they_deal_alike(forty):
    def resumed(count):
        options = {"shuffle": "chunks", "num_parts": 4, "source": Dataset(forty)[:count], "batch_size": 2}
        before, after = (RecordIter(last_batch=mode, **options) for mode in ("spread", "even"))
        before.next()
        after.load_state_dict(before.state_dict())
        return real_labels(after) == real_labels(iter(before.next, None))

    assert resumed(37)
    with pytest.raises(ValueError, match="last_batch cannot change"):
        resumed(33)


def test_even_deals_the_last_two_steps_together(forty):
    options = {"num_parts": 4, "last_batch": "even"}
    loaders = [RecordIter(Dataset(forty)[:33], 4, part_index=part, **options) for part in range(4)]
    assert [[batch.size for batch in loader] for loader in loaders] == [[4, 2, 3], *[[4, 2, 2]] * 3]


def test_a_state_that_does_not_fit_is_refused(forty, ten):
    batches = RecordIter(forty, 4, shuffle="chunks")
    batches.next()
    for other, message in (
        (RecordIter(ten, 4, shuffle="chunks"), "another dataset"),
        (RecordIter(Dataset(forty)[::-1], 4, shuffle="chunks"), "another dataset"),
        (RecordIter(forty, 4, shuffle="chunks", seed=1), "seed"),
        (RecordIter(forty, 4, shuffle=True), "shuffle"),
        (RecordIter(forty, 5, shuffle="chunks"), "batch_size"),
    ):
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(batches.state_dict())


def test_weighted_and_balanced_sampling(tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        for number in range(3000):
            out.write_sample({"label": int(number < 100)})
    assert Counter(real_labels(RecordIter(tmp_path, 500, weights="balanced")))[1] == pytest.approx(
        1500, abs=100
    )
    weights = np.zeros(3000)
    weights[[7, 2999]] = 1, 3
    drawn = Counter(RecordIter(tmp_path, 3000, weights=weights).next().position.tolist())
    assert set(drawn) == {7, 2999} and drawn[7] == pytest.approx(750, abs=80)


def test_chunks_read_long_runs_and_little_more_than_a_share(tmp_path, monkeypatch):
    with Writer(tmp_path / "a.rec") as out:
        for number in range(4001):
            out.write(number.to_bytes(8))
    dataset, asked = Dataset(tmp_path), []
    read = dataset.source.shards.read_block
    monkeypatch.setattr(
        dataset.source.shards, "read_block", lambda at, **how: asked.append(at) or read(at, **how)
    )
    for batch in RecordIter(dataset, 16, shuffle=Chunks(100, 3), num_parts=4, part_index=1, threads=1):
        assert [int.from_bytes(row) for row in batch.unpadded().data[0]] == batch.position[
            batch.mask
        ].tolist()
    assert sum(map(len, asked)) <= 1020
    assert sum(1 + (np.diff(positions) != 1).sum() for positions in asked) <= 20


@pytest.mark.parametrize("steps", [slice(None), slice(1, None, 3)])
def test_chunks_read_by_bytes_and_only_what_their_steps_take(tmp_path, monkeypatch, steps):
    with Writer(tmp_path / "a.rec") as out:
        for number in range(2000):
            out.write(number.to_bytes(8) * (1000 if number >= 1900 else 1))
    options = {"shuffle": Chunks(50, 2), "threads": 1}
    expected = list(map(contents, RecordIter(tmp_path, 4, **options)))[steps]
    dataset, asked = Dataset(tmp_path), []
    read = dataset.source.shards.read_block
    monkeypatch.setattr(
        dataset.source.shards, "read_block", lambda at, **how: asked.append(at) or read(at, **how)
    )
    monkeypatch.setattr("recordio.loading.readahead._LEAST_STAGE_BYTES", 100_000)
    monkeypatch.setattr("recordio.loading.builder._MOST_IMAGES_A_JOB", 4)
    monkeypatch.setattr("recordio.loading.builder._MOST_ROWS_A_JOB", 4)
    assert list(map(contents, RecordIter(dataset, 4, **options).batches(0, steps))) == expected
    assert max(dataset.source.shards.stored_sizes(positions).sum() for positions in asked) < 110_000
    assert sum(map(len, asked)) == 4 * len(expected)
