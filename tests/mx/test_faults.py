"""MXNet's faults, each with the right behaviour. F21 to F23 are the packer's."""

import pickle

import numpy as np
import pytest

import recordio
from recordio import CorruptRecordError, mx
from recordio.records.framing import MAGIC, MAGIC_BYTES
from tests.mx.support import SEQ, epoch, images, pngs, real_ids, write
from tests.support import EXPECTED, GOLDEN, encoded, picture

IDS = [record["id"] for record in EXPECTED["files"]["iter/seq.rec"]["records"]]
SMALL = {"data_shape": (3, 8, 8), "batch_size": 4}
RANDOM = SMALL | {"rand_crop": True, "rand_mirror": True}


@pytest.fixture
def alike(tmp_path):
    return write(tmp_path / "alike.rec", pngs(1, 40, 40) * 16)


def test_f1_a_short_batch_has_a_true_pad_and_defined_filler():
    first, *_, last = mx.io.ImageRecordIter(**SEQ, round_batch=False)
    assert last.pad == 2
    np.testing.assert_array_equal(last.data[0][3:], first.data[0][:2])
    assert last.label[0].tolist() == [20, 21, 22, 0, 1]


@pytest.mark.parametrize("ctx", ["cpu", "gpu"])
def test_f2_only_the_padded_batch_reports_a_pad(ctx):
    batches = mx.io.ImageRecordIter(**SEQ, ctx=ctx)
    assert [[batch.pad for batch in epoch(batches)] for _ in range(6)] == [[0, 0, 0, 0, 2]] * 6


def test_f3_index_holds_all_64_bits_of_each_id(tmp_path):
    with mx.recordio.MXRecordIO(tmp_path / "a.rec", "w") as out:
        for id in (7, 2**63 + 5, 2**64 - 2, 2**32):
            out.write(mx.recordio.pack((0, 1, id, 0), pngs(1)[0]))
    index = mx.io.ImageRecordIter(path_imgrec=tmp_path / "a.rec", **SMALL).next().index
    assert (index.dtype, index.tolist()) == (np.uint64, [7, 2**63 + 5, 2**64 - 2, 2**32])


@pytest.mark.parametrize("batch_size", [1, 4, 23, 46, 47, 100])
def test_f4_every_epoch_has_each_sample_once(batch_size):
    batches = mx.io.ImageRecordIter(**SEQ | {"batch_size": batch_size})
    batches.reset()
    assert [real_ids(epoch(batches)) for _ in range(3)] == [IDS] * 3
    batches.reset()
    batches.next()
    assert real_ids(epoch(batches)) == IDS


def test_f5_a_batch_stays_valid_while_any_slice_of_it_is_held():
    arguments = SEQ | {"data_shape": (3, 160, 160), "batch_size": 1}
    wanted = [batch.data[0][0, 1].asnumpy() for batch in mx.io.ImageRecordIter(**arguments)]
    batches = mx.io.ImageRecordIter(**arguments, shuffle=False)
    held = [batch.data[0][0, 1] for batch in batches]
    epoch(batches)
    np.testing.assert_array_equal(held, wanted)


@pytest.mark.parametrize("parts", [3, 5, 30])
def test_f6_parts_take_equal_steps_and_lose_nothing(parts):
    arguments = SEQ | {"path_imgrec": GOLDEN / "iter/skewed.rec", "batch_size": 2, "num_parts": parts}
    epochs = [list(mx.io.ImageRecordIter(**arguments, part_index=part)) for part in range(parts)]
    assert {len(batches) for batches in epochs} == {-(-23 // (2 * parts))}
    ids = [id for batches in epochs for id in real_ids(batches)]
    assert len(ids) == len(set(ids)) == 23


def test_f7_shuffling_needs_no_index_and_deals_the_parts_anew(tmp_path):
    path = write(tmp_path / "a.rec", [pngs(1)[0] + bytes(100_000)] * 200)
    path.with_suffix(".idx").unlink()
    batches = mx.io.ImageRecordIter(path_imgrec=path, shuffle=True, num_parts=2, **SMALL)
    first, second = real_ids(epoch(batches)), real_ids(epoch(batches))
    assert max(first[:16]) - min(first[:16]) > 120  # 8 MiB holds 84 of them.
    assert set(first) != set(second)


def test_f8_augmentation_follows_seed_and_epoch_but_not_threads(alike):
    def run(**more):
        batches = mx.io.ImageRecordIter(path_imgrec=alike, **RANDOM, **more)
        return images(epoch(batches)).tobytes(), images(epoch(batches)).tobytes()

    assert run(preprocess_threads=1) == run(preprocess_threads=4)
    assert len({*run(seed=0), *run(seed=1)}) == 4


def test_f9_seed_aug_gives_every_sample_its_own_draws(alike):
    def run(seed_aug):
        return images(mx.io.ImageRecordIter(path_imgrec=alike, **RANDOM, seed_aug=seed_aug))

    assert len({image.tobytes() for image in run(3)}) == 16
    assert run(3).tobytes() == run(3).tobytes() != run(4).tobytes()


def test_f10_rolled_over_rows_are_real_and_arguments_are_checked():
    batches = mx.io.NDArrayIter(np.arange(3), batch_size=7, last_batch_handle="roll_over")
    seen = [batch for _ in range(7) for batch in epoch(batches)]
    assert [batch.pad for batch in seen] == [0, 0, 0]
    assert images(seen).tolist() == [0, 1, 2] * 7
    with pytest.raises(ValueError, match="roll_over"):
        mx.io.NDArrayIter(np.arange(3), last_batch_handle="rollover")
    with pytest.raises(ValueError, match="same rows"):
        mx.io.NDArrayIter(np.arange(3), np.arange(4))


def test_f11_nothing_is_ignored_in_silence():
    with pytest.raises(TypeError, match="did you mean 'shuffle'"):
        mx.io.ImageRecordIter(**SEQ, shufle=True)
    for more in ({"kvstore": 1}, {"rotate": -30}, {"mean_r": 9}, {"std_g": 2}, {"scale": 0.5}):
        with pytest.warns(UserWarning, match="ignored"):
            mx.io.ImageRecordUInt8Iter(**SEQ, **more)


def test_f12_an_index_chooses_the_records_and_their_order(tmp_path):
    path = write(tmp_path / "a.rec", pngs(6))
    index = path.with_suffix(".idx")
    lines = index.read_text().splitlines(keepends=True)
    index.write_text(lines[4] + lines[1] + lines[2])
    assert real_ids(mx.io.ImageRecordIter(path_imgrec=path, path_imgidx=index, **SMALL)) == [4, 1, 2]
    assert real_ids(mx.io.ImageRecordIter(path_imgrec=path, **SMALL)) == list(range(6))


def test_f13_string_keys(tmp_path):
    path = write(tmp_path / "a.rec", pngs(3), keys=["cat/1", "dog 2", "鳥"])
    batches = mx.io.ImageRecordIter(path_imgrec=path, path_imgidx=tmp_path / "a.idx", **SMALL)
    assert real_ids(batches) == [0, 1, 2]


def test_f14_a_folder_gives_its_rec_files_and_a_cut_file_is_named(tmp_path):
    write(tmp_path / "b.rec", pngs(2), [7, 8])
    path = write(tmp_path / "a.rec", pngs(2))
    assert mx.io.ImageRecordIter(path_imgrec=tmp_path, **SMALL).next().label[0].tolist() == [0, 1, 7, 8]
    offset = int(path.with_suffix(".idx").read_text().split()[-1])
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(CorruptRecordError, match=rf"a\.rec, offset {offset}"):
        mx.io.ImageRecordIter(path_imgrec=tmp_path, **SMALL)


def test_f15_read_idx_works_after_the_end():
    records = mx.recordio.MXIndexedRecordIO(GOLDEN / "iter/seq.idx", GOLDEN / "iter/seq.rec", "r")
    payloads = list(iter(records.read, None))
    assert [records.read_idx(key) for key in records.keys] == payloads


@pytest.mark.parametrize("indexed", [False, True])
def test_f16_pickling_harms_nothing(indexed, tmp_path):
    def opened(flag):
        if indexed:
            return mx.recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", flag)
        return mx.recordio.MXRecordIO(tmp_path / "a.rec", flag)

    out = opened("w")
    for key, payload in enumerate([b"one", b"two"]):
        out.write_idx(key, payload) if indexed else out.write(payload)
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(out)
    records = opened("r")
    assert records.read() == b"one"
    copy = pickle.loads(pickle.dumps(records))
    assert (records.read(), copy.read()) == (b"two", b"one")


JPEG, PNG = encoded(picture(0, 64, 64)), pngs(1, 64, 64)[0]
BAD = {"junk": b"no image", "empty": b"", "cut JPEG": JPEG[: len(JPEG) * 3 // 4], "cut PNG": PNG[:-900]}


@pytest.mark.parametrize("more", [{}, {"resize": 9}, {"data_shape": (1, 8, 8)}])
@pytest.mark.parametrize("bad", BAD)
def test_f17_an_undecodable_image_is_named_or_counted(bad, more, tmp_path):
    path = write(tmp_path / "a.rec", [JPEG, BAD[bad], JPEG, JPEG], keys=[10, 11, 12, 13])
    arguments = {"path_imgrec": path, "path_imgidx": tmp_path / "a.idx"} | SMALL | more
    with pytest.raises(CorruptRecordError, match=r"a\.rec, key 11"):
        mx.io.ImageRecordIter(**arguments).next()
    batches = mx.io.ImageRecordIter(**arguments, on_error="skip")
    assert real_ids(batches) == [0, 2, 3]
    assert [error.key for error in batches.skipped] == [11]


@pytest.mark.parametrize("bad", BAD)
def test_f17_single_images_raise_too(bad, tmp_path):
    path = write(tmp_path / "a.rec", [BAD[bad]], keys=[11])
    with pytest.raises(CorruptRecordError, match=r"a\.rec, key 11"):
        mx.gluon.data.vision.ImageRecordDataset(path)[0]
    for flag in (-1, 0, 1):
        with pytest.raises(mx.MXNetError, match="id 5"):
            mx.recordio.unpack_img(mx.recordio.pack((0, 0, 5, 0), BAD[bad]), flag)


@pytest.mark.parametrize("entry", EXPECTED["faces"], ids=lambda entry: entry["rec"])
@pytest.mark.parametrize("indexed", [False, True])
def test_f17_insightfaces_empty_records_are_no_samples(entry, indexed):
    path = GOLDEN / entry["rec"]
    index = path.with_suffix(".idx") if indexed else ""
    batch = mx.io.ImageRecordIter(
        **SEQ | {"path_imgrec": path, "path_imgidx": index, "batch_size": 20}
    ).next()
    assert batch.label[0][: -batch.pad].tolist() == entry["labels"]


def test_f18_a_label_that_would_change_is_refused():
    for label in (2**24 + 1, [1, 2**24 + 1]):
        with pytest.raises(ValueError, match="16777216"):
            mx.recordio.pack((0, label, 0, 0), b"")
    with pytest.raises(TypeError, match="None"):
        mx.recordio.pack((0, None, 0, 0), b"")
    with pytest.warns(UserWarning, match="float32"):
        mx.io.NDArrayIter(np.array([2**24 + 1]))


def test_f19_each_name_keeps_its_orientation_and_has_a_switch(tmp_path):
    payload = recordio.Reader(GOLDEN / "images/unusual.rec")[3]
    body = mx.recordio.unpack(payload)[1]
    stored = mx.image.imdecode(body)
    upright = np.rot90(stored, -1)
    path = write(tmp_path / "a.rec", [body])

    def iterated(wanted, **more):
        shape = (3, *wanted.shape[:2])
        batch = mx.io.ImageRecordUInt8Iter(path_imgrec=path, data_shape=shape, batch_size=1, **more).next()
        return batch.data[0][0].transpose(1, 2, 0), wanted

    for ours, wanted in [
        (mx.image.imdecode(body, upright=True), upright),
        (mx.recordio.unpack_img(payload)[1][:, :, ::-1], stored),
        (mx.recordio.unpack_img(payload, upright=True)[1][:, :, ::-1], upright),
        (mx.recordio.unpack_img(payload, 1)[1][:, :, ::-1], upright),
        (mx.recordio.unpack_img(payload, 1, upright=False)[1][:, :, ::-1], stored),
        (mx.gluon.data.vision.ImageRecordDataset(path)[0][0], stored),
        (mx.gluon.data.vision.ImageRecordDataset(path, upright=True)[0][0], upright),
        iterated(upright),
        iterated(stored, upright=False),
    ]:
        np.testing.assert_array_equal(ours, wanted)


@pytest.mark.parametrize("jitter", ["saturation", "contrast"])
def test_f20_pure_blue_is_29_in_gray(jitter, tmp_path):
    path = write(tmp_path / "a.rec", [encoded(np.full((8, 8, 3), (0, 0, 255), np.uint8), "PNG")] * 64)
    red, _, blue = images(mx.io.ImageRecordIter(path_imgrec=path, **SMALL, **{jitter: 1}))[:, :, 0, 0].T
    faded = blue < 200
    assert faded.any()
    np.testing.assert_allclose(red[faded], 29 * (255 - blue[faded]) / (255 - 29), atol=1.2)


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize(
    "jitter", [{"brightness": 0.5, "contrast": 0.5, "saturation": 0.5}, {"random_l": 60}, {"pca_noise": 1}]
)
def test_f20_colour_changes_work_on_gray_and_spare_alpha(channels, jitter, alike):
    pixels = images(
        mx.io.ImageRecordIter(path_imgrec=alike, batch_size=4, data_shape=(channels, 8, 8), **jitter)
    )
    assert len({image.tobytes() for image in pixels}) > 8
    assert (pixels[:, 3:] == 255).all()


def test_f24_detection_keeps_empty_images_and_flat_boxes_at_one_width(tmp_path):
    flat, box = [3, 0.5, 0.25, 0.5, 0.75], [1, 0.25, 0.25, 0.75, 0.75]
    path = write(tmp_path / "a.rec", pngs(3), [[2, 5], [2, 5, *flat], [2, 5, *box * 3]])
    arguments = {"path_imgrec": path, "data_shape": (3, 8, 8), "batch_size": 1, "num_parts": 3}
    labels = [mx.io.ImageDetRecordIter(**arguments, part_index=at).next().label[0][0] for at in range(3)]
    assert [label.tolist() for label in labels] == [
        [3, 8, 8, 2, 2, 5, *[-1] * 15],
        [3, 8, 8, 7, 2, 5, *flat, *[-1] * 10],
        [3, 8, 8, 17, 2, 5, *box * 3],
    ]


def test_f25_iter_next_advances():
    batches, seen = mx.io.ImageRecordIter(**SEQ), []
    while batches.iter_next():
        assert batches.getdata().shape == (5, 3, 8, 8)
        seen.append((batches.getlabel()[0], batches.getindex()[0], batches.getpad()))
    assert seen == [(at, IDS[at], 2 * (at == 20)) for at in range(0, 23, 5)]


def test_f25_prefetching_raises_in_the_caller():
    class Failing(mx.io.NDArrayIter):
        def next(self):
            batch = super().next()
            return batch if batch.data[0][0] < 2 else {}["missing"]

    batches = mx.io.PrefetchingIter(Failing(np.arange(9)))
    for _ in range(2):
        assert [batches.next().data[0][0] for _ in range(2)] == [0, 1]
        with pytest.raises(KeyError, match="missing"):
            batches.next()
        batches.reset()


def test_f26_a_record_may_be_split_in_its_header_or_its_image(tmp_path):
    body = recordio.Reader(GOLDEN / "images/unusual.rec")[4][24:]
    assert MAGIC_BYTES in body
    with mx.recordio.MXRecordIO(tmp_path / "a.rec", "w") as out:
        out.write(mx.recordio.pack((0, 6, MAGIC, MAGIC), body))
    batch = mx.io.ImageRecordUInt8Iter(
        path_imgrec=tmp_path / "a.rec", data_shape=(3, 19, 21), batch_size=1
    ).next()
    assert (batch.index.tolist(), batch.label[0].tolist()) == ([MAGIC], [6])
    np.testing.assert_array_equal(batch.data[0][0], np.load(GOLDEN / "pixels.npz")["unusual.data"][4])


def test_swapped_names_and_a_folder_with_no_records_are_explained(tmp_path):
    with pytest.raises(mx.base.MXNetError, match="the index comes first"):
        mx.recordio.MXIndexedRecordIO(GOLDEN / "images/jpeg.rec", GOLDEN / "images/jpeg.idx", "r")
    with pytest.raises(FileNotFoundError, match=r"No \.rec file in this folder"):
        mx.io.ImageRecordIter(path_imgrec=str(tmp_path), **SMALL)
