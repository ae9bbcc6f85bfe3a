import warnings

import pytest

from recordio import CorruptRecordError, Dataset, Reader, RecordIOError, RecordIter, Writer
from tests.support import ROOT, encoded, numbered, picture

BOX = [1, 0.1, 0.2, 0.5, 0.6]


def labelled(path, labels):
    image = encoded(picture(0, 6, 4), "PNG")
    with Writer(path) as out:
        for label in labels:
            out.write_image(image, label)
    return path


def test_detection_is_recognised_when_nearly_no_image_has_a_box(tmp_path):
    path = labelled(tmp_path / "a.rec", [[2, 5, *BOX * (n == 1)] for n in range(100)])
    assert RecordIter(path, 3).next()["count"].tolist() == [0, 1, 0]


def test_labels_that_merely_begin_as_detections_do_are_labels(tmp_path):
    path = labelled(tmp_path / "a.rec", [[2, 5], [2, 7]])
    assert RecordIter(path, 2).next().targets.tolist() == [[2, 5], [2, 7]]


def test_one_malformed_label_is_reported_and_does_not_change_the_kind(tmp_path):
    path = labelled(tmp_path / "a.rec", [[2, 5, *BOX[:4]]] + [[2, 5, *BOX]] * 9)
    with pytest.raises(CorruptRecordError, match=r"key 0.*not laid out for detection"):
        RecordIter(path, 2).next()
    assert sum(len(batch) for batch in RecordIter(path, 2, on_error="skip")) == 9


def test_detection_and_classification_files_are_not_one_dataset(tmp_path):
    files = [labelled(tmp_path / "boxes.rec", [[2, 5, *BOX]] * 3), numbered(tmp_path / "plain.rec", 10)]
    with pytest.raises(RecordIOError, match=r"boxes\.rec holds detection and .*plain\.rec holds images"):
        Dataset(files)


def test_a_folder_that_joins_training_and_validation_says_so(tmp_path):
    for name in ("train", "val"):
        numbered(tmp_path / f"{name}.rec", 3)
    with pytest.warns(UserWarning, match=r"train and val, which are read as one.*\*\.rec"):
        assert len(Dataset(tmp_path)) == 6
    with warnings.catch_warnings(action="error"):
        assert len(Dataset(tmp_path / "*.rec")) == 6


def test_classes_name_a_files_labels_and_must_agree_with_its_own(tmp_path):
    assert Dataset(numbered(tmp_path / "plain.rec", 2), classes=["cat", "dog"]).classes == ["cat", "dog"]
    named = numbered(tmp_path / "named.rec", 2, classes=["cat", "dog"])
    assert Dataset(tmp_path / "plain.rec", classes=named).classes == ["cat", "dog"]
    assert Dataset(named, classes=["cat", "dog", "fox"]).classes == ["cat", "dog", "fox"]
    for other, message in ((["dog", "cat"], "'cat' would be label 1"), (["cat"], "lacks some classes")):
        with pytest.raises(RecordIOError, match=f"{message}.*named.rec.*--classes"):
            Dataset(named, classes=other)


def test_labels_that_are_named_after_no_image_do_not_make_a_class_of_images(tmp_path):
    for name, data in (("images/0.jpg", encoded(picture(0))), ("labels/0.jpg.txt", b"0 .5 .5 .2 .2\n")):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(data)
    with pytest.raises(RecordIOError, match=r"no image has a \.txt file of its name"):
        Dataset(tmp_path)


def test_a_dataset_says_where_each_sample_is(tmp_path):
    files = sorted((ROOT / "data" / "val").glob("*/*"))
    assert Dataset(ROOT / "data" / "val")[10:].locate(-1) == (files[-1].as_posix(), None, None)
    path = numbered(tmp_path / "a.rec", 3)
    assert Dataset(path)[1:].locate(0) == (str(path), 1, int(Reader(path).offsets[1]))
