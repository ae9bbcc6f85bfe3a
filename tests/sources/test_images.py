import pickle
import shutil

import numpy as np
import pytest

from recordio import CorruptRecordError, Dataset, Reader, RecordIOError, RecordIter, Writer
from recordio import transforms as T
from recordio.sources.rec.header import pack_header
from tests.support import EXPECTED, GOLDEN, encoded, foreign, numbered, picture

PNG = encoded(picture(0, 20, 10), "PNG")


def test_pixels_and_bytes_are_stored_without_loss(tmp_path):
    with Writer(tmp_path / "a.rec", classes=["cat", "dog"]) as out:
        out.write_image(picture(1), 1)
        out.write_image(PNG, 0, extra={"name": "b.png"})
        out.write_image(PNG, 0)
    samples, records = Dataset(tmp_path / "a.rec"), Reader(tmp_path / "a.rec")
    assert np.array_equal(samples[0][0], picture(1)) and np.array_equal(samples[-2][0], picture(0, 20, 10))
    assert (samples.classes, samples.labels.tolist()) == (["cat", "dog"], [1, 0, 0])
    assert records[2][24:] == PNG and records[1][24:].startswith(PNG) and b"b.png" in records[1]


def test_the_writer_refuses_what_it_would_spoil(tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        out.write_image(PNG, 2**24 + 2)
        for write, message in (
            (lambda: out.write_image(PNG, 2**24 + 1), "write_sample"),
            (lambda: out.write_image(PNG, np.array([1, 2**40 + 1])), "write_sample"),
            (lambda: out.write_image(PNG, None), "a number"),
            (lambda: out.write_image(b"text"), "not an encoded image"),
            (lambda: out.write(b"text"), "one kind"),
        ):
            with pytest.raises((TypeError, ValueError), match=message):
                write()
    assert Dataset(tmp_path).labels.tolist() == [2**24 + 2]


def test_appending_keeps_kind_labels_and_classes(tmp_path):
    path = numbered(tmp_path / "a.rec", 2, classes=["a", "b"])
    with pytest.raises(ValueError, match="numbers its classes"):
        Writer(path, append=True, classes=["b"])
    with Writer(path, append=True) as out:
        out.write_image(PNG, [5, 6])
    assert [each.tolist() for each in Dataset(path).labels] == [[0], [1], [5, 6]]


def test_subsets_and_pickles(tmp_path):
    samples = Dataset(numbered(tmp_path / "a.rec", 9))
    part = pickle.loads(pickle.dumps(samples.subset([7, 1, -1, 4])[1:]))
    assert [label for _, label in part] == part.labels.tolist() == [1, 8, 4]
    assert samples.subset(samples.labels > 6).labels.tolist() == [7, 8]
    with pytest.raises(IndexError):
        samples[9]


@pytest.mark.parametrize("name", ["images/unusual.rec", "face/array_labels/train.rec", "iter/wide.rec"])
@pytest.mark.parametrize("channels", ["RGB", "gray", "BGR"])
def test_one_sample_is_the_same_as_among_many(name, channels):
    samples = Dataset(GOLDEN / name, channels=channels)
    for position, (image, label) in enumerate(samples):
        alone = samples[position]
        assert np.array_equal(alone[0], image) and repr(alone[1]) == repr(label)


def test_files_that_conflict_are_refused(tmp_path):
    cats = numbered(tmp_path / "a.rec", 2, classes=["cat", "dog"])
    with pytest.raises(RecordIOError, match=r"'dog' in .*b\.rec"):
        Dataset([cats, numbered(tmp_path / "b.rec", 2, classes=["dog"])])
    with pytest.raises(RecordIOError, match="cannot be one dataset"):
        Dataset([cats, GOLDEN / "plain/lengths.rec"])


def test_label_casts_never_change_a_value(tmp_path):
    path = foreign(tmp_path / "a.rec", [pack_header(label, 0) + PNG for label in (3, 300, 0.5)])
    assert RecordIter(Dataset(path)[:2], 2, label_dtype="int64").next().targets.tolist() == [3, 300]
    for dtype, message in (("uint8", "300"), ("int64", r"0\.5")):
        with pytest.raises(ValueError, match=message):
            RecordIter(path, label_dtype=dtype).next()


def test_several_labels_and_one_rare_wide_record(tmp_path):
    wide = EXPECTED["files"]["iter/wide.rec"]["records"]
    assert RecordIter(GOLDEN / "iter/wide.rec", 23).next().targets.tolist() == [r["label"] for r in wide]
    path = foreign(
        tmp_path / "a.rec", [pack_header([1, 2, 3] if n == 101 else 7, n) + PNG for n in range(300)]
    )
    batches = list(RecordIter(path, 100))
    assert {batch.targets.shape for batch in batches} == {(100, 3)}
    assert batches[1].targets[:2].tolist() == [[7, -1, -1], [1, 2, 3]]
    assert batches[1].lengths["label"][:2].tolist() == [1, 3]


def test_a_wide_record_in_a_huge_file_is_found_too(tmp_path):
    tiny = encoded(picture(0, 1, 1), "BMP")
    path = foreign(
        tmp_path / "a.rec", [pack_header([1, 2] if n == 5 else 7, n) + tiny for n in range(20_001)]
    )
    with pytest.raises(CorruptRecordError, match=r"key 5.*label_width="):
        RecordIter(path).next()
    assert RecordIter(path, label_width=2).next().targets[4:6].tolist() == [[7, -1], [1, 2]]


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("case", EXPECTED["faces"], ids=lambda case: case["rec"])
def test_insightface_sets_give_images_only(case, indexed, tmp_path):
    path = GOLDEN / case["rec"] if indexed else shutil.copy(GOLDEN / case["rec"], tmp_path)
    batches = RecordIter(path, 4)
    assert [label for batch in batches for label in batch.unpadded().targets] == case["labels"]
    assert batches.dataset.labels.tolist() == case["labels"]
    assert (batches.dataset.kind, batches.dataset.source.format.identities) == (
        "faces",
        len(case["identities"]),
    )


def test_rounded_ranges_are_not_trusted(tmp_path):
    keys = [16880351, 16880352, 16880353, 0, 16880354, 16880355]
    ranges = [[16880354, 16880356], [16880352, 16880352], [16880352, 16880354]]
    payloads = [pack_header([n // 2, 1], 0) + PNG for n in range(3)] + [pack_header(r, 0) for r in ranges]
    assert Dataset(foreign(tmp_path / "a.rec", payloads, keys)).labels.tolist() == [0, 0, 1]


def test_face_sets_with_no_range_records(tmp_path):
    path = foreign(tmp_path / "train.rec", [pack_header(label, 0) + PNG for label in ([0, 1], 0, [1, 1])])
    (tmp_path / "train.meta").write_bytes(b"not read")
    (tmp_path / "property").write_text("2,10,20\r\n", "utf-8-sig")
    assert RecordIter(path, 3).next().targets.tolist() == [0, 0, 1]
    (tmp_path / "property").write_text("2,112,112")
    assert Dataset(path).kind == "images"


@pytest.mark.parametrize("name", ["det/basic/data.rec", "det/extended/data.rec"])
def test_golden_boxes_are_in_output_pixels(name):
    batch = RecordIter(GOLDEN / name, 5, data_shape=(3, 50, 100)).next()
    for row, record in enumerate(EXPECTED["files"][name]["records"]):
        head, each = map(int, record["label"][:2])
        objects = np.reshape(record["label"][head:], (-1, each))
        count = batch["count"][row]
        np.testing.assert_allclose(
            batch["boxes"][row, :count], objects[:, 1:5] * [100, 50, 100, 50], atol=1e-3
        )
        assert batch["classes"][row].tolist() == objects[:, 0].tolist() + [-1] * (3 - count)


def detection_set(path, counts, box):
    image = np.zeros((40, 80, 3), np.uint8)
    image[10:20, 20:60] = 255
    with Writer(path) as out:
        for count in counts:
            out.write_image(image, [2, 5, *[3, *box] * count, *[-1] * 5 * (count == 1)])
    return path


def test_boxes_have_one_width_on_every_part(tmp_path):
    path = detection_set(tmp_path / "a.rec", [0, 1, 70], [0.25, 0.25, 0.75, 1.2])
    batches = [RecordIter(path, 1, num_parts=3, part_index=part).next() for part in range(3)]
    assert [(b["boxes"].shape, b["count"][0]) for b in batches] == [((1, 70, 4), n) for n in (0, 1, 70)]
    assert batches[1]["boxes"][0, 0].tolist() == [20, 10, 60, 40]


def test_boxes_follow_crops_and_flips(tmp_path):
    path = detection_set(tmp_path / "a.rec", [1] * 80, [20, 10, 60, 20])
    with pytest.raises(ValueError, match="box_units"):
        RecordIter(path).next()
    recipe = [
        T.RandomHorizontalFlip(),
        T.Resize((80, 80), "nearest"),
        T.RandomCrop(24, 4),
        T.RandomVerticalFlip(),
    ]
    images, boxes, _, counts = RecordIter(path, 80, transform=recipe, box_units="pixels").next().data
    assert set(counts) == {0, 1}
    for image, box, count in zip(images[:, 0], boxes[:, 0], counts, strict=True):
        ys, xs = np.nonzero(image)
        assert box.tolist() == ([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] if count else [-1] * 4)
        assert count or not image.any()
