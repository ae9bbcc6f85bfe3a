import struct

import msgpack
import numpy as np
import pytest
from PIL import Image

from recordio import (
    CorruptRecordError,
    Dataset,
    EncodedImage,
    Mask,
    Reader,
    RecordIOError,
    RecordIter,
    Stack,
    Writer,
    serial,
)
from recordio import transforms as T
from recordio.limits import MAX_MSGPACK_DEPTH, MAX_MSGPACK_ITEMS
from tests.support import GOLDEN, contents, encoded, foreign, picture


def pack(path, samples):
    with Writer(path) as out:
        for sample in samples:
            out.write_sample(sample)
    return path


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i4", "i8", "u8", "f2", "f4", "f8", "c8"])
@pytest.mark.parametrize("batch_size", [1, 6])
def test_arrays_keep_their_dtype(tmp_path, dtype, batch_size):
    arrays = (np.arange(36).reshape(6, 3, 2) % 5).astype(dtype).transpose(0, 2, 1)
    batches = list(RecordIter(pack(tmp_path / "a.rec", ({"x": array} for array in arrays)), batch_size))
    assert np.array_equal(np.concatenate([batch["x"] for batch in batches]), arrays)
    assert batches[0]["x"].dtype == np.dtype(dtype).newbyteorder("=") and batches[0]["x"].flags.writeable
    assert batches[0].targets is None and batches[-1].index[-1] == 5


def test_numbers_text_and_bytes(tmp_path):
    samples = [{"label": 2**62 + n, "score": n / 3, "text": "é" * n, "blob": b"\0" * n} for n in range(5)]
    path = pack(tmp_path / "a.rec", samples)
    assert list(Dataset(path)) == [Dataset(path)[n] for n in range(5)] == samples
    batch = RecordIter(path, 5).next()
    assert [array.tolist() for array in batch.data] == [[s[name] for s in samples] for name in samples[0]]
    assert Dataset(path).labels.tolist() == batch.targets.tolist()
    path.with_suffix(".manifest").unlink()
    assert contents(RecordIter(path, 5).next()) == contents(batch)


def test_ragged_fields_come_with_their_lengths(tmp_path):
    samples = [{"tokens": [7] * n, "audio": np.ones((2, n + 1), np.float32)} for n in (2, 0, 3)]
    path = pack(tmp_path / "a.rec", samples)
    batch = RecordIter(path, 3).next()
    assert batch["tokens"].tolist() == [[7, 7, 0], [0, 0, 0], [7, 7, 7]] and batch["audio"].shape == (3, 2, 4)
    assert {name: each.tolist() for name, each in batch.lengths.items()} == {
        "tokens": [2, 0, 3],
        "audio": [3, 1, 4],
    }
    batch = RecordIter(path, 3, collate=Stack({"tokens": 2}, {"tokens": -100}, truncate=True)).next()
    assert batch["tokens"].tolist() == [[7, 7], [-100, -100], [7, 7]]
    assert batch.lengths["tokens"].tolist() == [2, 0, 2]
    assert RecordIter(path, 3, collate=Stack(8)).next()["audio"].shape == (3, 2, 8)
    with pytest.raises(ValueError, match="truncate"):
        RecordIter(path, 3, collate=Stack(2)).next()


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"x": np.zeros(2, np.float32)}, "its fields are"),
        ({"x": np.zeros(2), "n": 1}, r"'x' is float64\[2\], not float32\[2\]"),
        ({"x": np.zeros((2, 1), np.float32), "n": 1}, "'x' is"),
        ({"x": np.zeros(2, np.float32), "n": 1.5}, "'n' is float64, not int64"),
        ({"x": np.zeros(2, np.float32), "n": 2**70}, "'n' cannot be stored"),
        ({"x": np.zeros(2, np.float32), "n": "one"}, "'n' is text"),
    ],
)
def test_a_sample_that_breaks_the_schema_is_refused(tmp_path, sample, message):
    path = pack(tmp_path / "a.rec", [{"x": np.zeros(2, np.float32), "n": 1}])
    with Writer(path, append=True) as out:
        with pytest.raises((TypeError, ValueError), match=message):
            out.write_sample(sample)
        out.write_sample({"n": 2, "x": [1, 2]})
    assert RecordIter(path, 2).next()["x"].tolist() == [[0, 0], [1, 2]]


def test_schemas_that_conflict_are_refused(tmp_path):
    with pytest.raises(RecordIOError, match=r"b\.rec cannot join"):
        Dataset([pack(tmp_path / "a.rec", [{"x": 1}]), pack(tmp_path / "b.rec", [{"x": 1.5}])])


def test_an_image_its_mask_and_its_target_share_one_geometry(tmp_path):
    def sample(seed):
        pixels = picture(seed, 30 + seed, 25)
        mask = pixels[:, :, 0].astype(np.int16) - 100
        return {"image": Image.fromarray(pixels), "mask": mask, "target": EncodedImage(255 - pixels)}

    path = pack(tmp_path / "a.rec", map(sample, range(6)))
    recipe = [T.RandomResizedCrop(16, interpolation="nearest"), T.RandomHorizontalFlip()]
    images, masks, targets = RecordIter(path, 6, transform=recipe).next().data
    assert np.array_equal(masks + 100, images[:, 0]) and np.array_equal(targets, 255 - images)
    stretched = RecordIter(path, 1, data_shape=(3, 50, 60)).next()["mask"][0]
    assert np.array_equal(stretched, sample(0)["mask"].repeat(2, 0).repeat(2, 1))
    with pytest.raises(ValueError, match="its mask 'm' is 3 x 2, but its image is 40 x 30"):
        pack(tmp_path / "b.rec", [{"i": EncodedImage(picture(0)), "m": Mask(np.zeros((2, 3), int))}])


def test_arrays_of_pixels_take_image_transforms(tmp_path):
    path = pack(tmp_path / "a.rec", ({"image": picture(n), "label": n} for n in range(4)))
    assert RecordIter(path, 4).next()["image"].shape == (4, 30, 40, 3)
    images = RecordIter(path, 4, transform=[T.RandomHorizontalFlip(1), T.ToTensor()]).next()["image"]
    assert np.array_equal(images[3], picture(3)[:, ::-1].transpose(2, 0, 1) / np.float32(255))


def test_functions_get_whole_samples_where_there_is_no_image(tmp_path):
    path = pack(tmp_path / "a.rec", ({"tokens": np.arange(n + 2)} for n in range(3)))
    batch = RecordIter(path, 3, transform=lambda s: {"x": s["tokens"][:-1], "y": s["tokens"][1:]}).next()
    assert batch["y"].tolist() == [[1, 0, 0], [1, 2, 0], [1, 2, 3]]
    with pytest.raises(ValueError, match="is for images"):
        RecordIter(path, transform=T.Resize(3)).next()


def test_a_stray_record_among_samples_is_named(tmp_path):
    good = Reader(pack(tmp_path / "a.rec", [{"x": np.zeros(3, "f4")}, {"x": np.zeros(3, "f4")}]))[0]
    path = foreign(tmp_path / "b.rec", [good, good, good.replace(b"<f4", b"<i4"), good])
    with pytest.raises(CorruptRecordError, match=r"key 2.*int32"):
        RecordIter(path, 4).next()


def test_other_records_are_bytes_or_what_decode_makes(tmp_path):
    path = GOLDEN / "plain/lengths.rec"
    assert RecordIter(path, 17).next().data[0].tolist() == list(Dataset(path)) == list(Reader(path))
    sizes, firsts = RecordIter(path, 17, decode=lambda payload: (len(payload), payload[:1])).next().data
    assert list(zip(sizes, firsts, strict=True)) == [(len(p), p[:1]) for p in Reader(path)]
    bare = foreign(tmp_path / "a.rec", [encoded(picture(n, 20 + n)) for n in range(3)])
    assert RecordIter(bare, 3, decode=EncodedImage, transform=T.CenterCrop(8)).next().data[0].shape == (
        3,
        3,
        8,
        8,
    )


def test_msgpack_limits():
    assert serial.loads(b"\x91" * (MAX_MSGPACK_DEPTH - 1) + b"\x90")
    claims = (b"\xdd" + MAX_MSGPACK_ITEMS.to_bytes(4)) * 500 + bytes(MAX_MSGPACK_ITEMS)
    for data in (
        b"\x91" * (MAX_MSGPACK_DEPTH + 1) + b"\0",
        msgpack.packb([0] * (MAX_MSGPACK_ITEMS + 1)),
        claims,
    ):
        with pytest.raises(ValueError):
            serial.loads(data)


def field(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def sagemaker(values, label, keys=b"", shape=b""):
    def tensor(numbers, more=b""):
        return field(1, b"values") + field(
            2, field(2, field(1, struct.pack(f"<{len(numbers)}f", *numbers)) + more)
        )

    return field(1, tensor(values, field(2, keys) + field(3, shape))) + field(2, tensor([label]))


def test_sagemaker_tensors_dense_and_sparse(tmp_path):
    pytest.importorskip("google.protobuf")
    records = [sagemaker([1, 2, 3], 1), sagemaker([5, 6], 0, b"\0\2", b"\3"), sagemaker([], 2, b"", b"\3")]
    batch = RecordIter(foreign(tmp_path / "a.rec", records), 3).next()
    assert batch["features"].tolist() == [[1, 2, 3], [5, 0, 6], [0, 0, 0]]
    assert batch.targets.tolist() == [1, 0, 2] and batch.targets.dtype == np.float32
    with pytest.raises(CorruptRecordError, match=r"key 3.*sparse"):
        list(Dataset(foreign(tmp_path / "b.rec", [*records, sagemaker([1], 0, b"\7", b"\3")])))
