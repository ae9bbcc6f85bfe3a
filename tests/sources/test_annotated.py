"""COCO, YOLO and VOC: one set of objects, written in each way."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image

from recordio import CorruptRecordError, Dataset, RecordIOError, RecordIter
from recordio import transforms as T
from tests.support import contents, encoded, picture

NAMES, CATEGORY_IDS = ["bird", "cat", "dog"], [3, 17, 90]
SIZES = [(64, 48), (40, 80), (32, 32), (80, 40)]
# For each image, each object's label and corners. The third has none.
OBJECTS = [[(0, [8, 6, 24, 30]), (2, [32, 12, 64, 48])], [(1, [10, 20, 30, 60])], [], [(2, [0, 0, 40, 10])]]


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def put_images(folder):
    for number, size in enumerate(SIZES):
        put(folder / f"{number}.jpg", encoded(picture(number, *size)))


def coco_document():
    images = [
        {"id": 100 + n, "file_name": f"{n}.jpg", "width": w, "height": h} for n, (w, h) in enumerate(SIZES)
    ]
    annotations = [
        {
            "image_id": 100 + number,
            "category_id": CATEGORY_IDS[label],
            "bbox": [left, top, right - left, bottom - top],
            "iscrowd": 0,
            "segmentation": [[left, top, right, top, right - 2.5, bottom], [1, 1, 5, 1, 5, 5]],
            "keypoints": [left, top, 2, right - 1, top, 1, 0, 0, 0],
        }
        for number in (3, 0, 1)
        for label, (left, top, right, bottom) in OBJECTS[number]
    ]
    runs = {"size": [48, 64], "counts": [100, 20, 48 * 64 - 120]}
    annotations.append(
        {"image_id": 100, "category_id": 17, "bbox": [2, 4, 1, 20], "iscrowd": 1, "segmentation": runs}
    )
    points = ["left_eye", "right_eye", "nose"]
    categories = [
        {"id": id, "name": name, "keypoints": points} for id, name in zip(CATEGORY_IDS, NAMES, strict=True)
    ]
    numbered = [each | {"id": at} for at, each in enumerate(annotations)]
    return {"images": images, "annotations": numbered, "categories": categories[::-1]}


def coco(folder, document=None):
    put_images(folder)
    return put(folder / "instances.json", json.dumps(document or coco_document()))


def coco_apart(folder, name, *images):
    for each in images:
        put_images(folder / each)
    return put(folder / name, json.dumps(coco_document()))


def yolo(folder, split="train", save=str):
    put_images(folder / "images" / split)
    for number, ((width, height), objects) in enumerate(zip(SIZES, OBJECTS, strict=True)):
        lines = [
            f"{label} {(x0 + x1) / 2 / width} {(y0 + y1) / 2 / height} "
            f"{(x1 - x0) / width} {(y1 - y0) / height}\n"
            for label, (x0, y0, x1, y1) in objects
        ]
        if lines:
            put(folder / "labels" / split / f"{number}.txt", save("".join(lines)))
    put(
        folder / "data.yaml",
        f"path: /moved\n{split}: images/{split}\nnames:\n  0: bird\n  2: dog\n  1: cat\n",
    )
    return folder


def yolo_beside(folder, save):
    for path in (yolo(folder, save=save) / "labels/train").iterdir():
        put(folder / "beside" / path.name, path.read_bytes())
    put_images(folder / "beside")
    return put(folder / "beside/classes.txt", "\n".join(NAMES)).parent


def yolo_spelt(folder, images, labels):
    (yolo(folder) / "images").rename(folder / images)
    (folder / "labels").rename(folder / labels)
    return folder


def in_utf16(folder, pattern):
    for path in folder.glob(pattern):
        put(path, path.read_bytes().decode().encode("utf-16"))
    return folder


def xml(size, objects, name="old name.jpg"):
    def box(corners):
        sides = "".join(
            f"<{s}>{v}</{s}>" for s, v in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
        )
        return f"<bndbox>{sides}</bndbox>"

    part = f"<part><name>head</name>{box([1, 1, 2, 2])}</part>"
    inside = "".join(
        f"<object><name>{NAMES[label]}</name>{part}"
        f"<difficult>{int(label == 1)}</difficult>{box(corners)}</object>"
        for label, corners in objects
    )
    stated = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>{name}</filename>{stated}{inside}</annotation>"


def voc(folder, images="JPEGImages", annotations="Annotations"):
    put_images(folder / images)
    for number, (size, objects) in enumerate(zip(SIZES, OBJECTS, strict=True)):
        put(folder / annotations / f"{number}.xml", xml((0, 0) if number == 1 else size, objects))
    return folder


WAYS = {
    "coco": coco,
    "coco in floats": lambda folder: coco(folder, json.loads(json.dumps(coco_document()), parse_int=float)),
    "coco above images": lambda folder: coco_apart(folder, "instances.json", "images"),
    "coco as published": lambda folder: coco_apart(folder, "annotations/instances_val2017.json", "val2017"),
    "coco in images/val": lambda folder: coco_apart(folder, "annotations/val.json", "images/val"),
    "coco with a key of its own": lambda folder: coco(folder, {"version": 2} | coco_document()),
    "yolo tree": yolo,
    "yolo split": lambda folder: yolo(folder) / "images" / "train",
    "yolo tree in capitals": lambda folder: yolo_spelt(folder, "Images", "Labels"),
    "yolo split in capitals": lambda folder: yolo_spelt(folder, "IMAGES", "Labels") / "IMAGES" / "train",
    "yolo yaml": lambda folder: yolo(folder) / "data.yaml",
    "yolo from Windows": lambda folder: yolo(
        folder, save=lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n")
    ),
    "yolo with commas": lambda folder: yolo(folder, save=lambda text: text.replace(" ", ",")),
    "yolo yaml from Windows": lambda folder: put(
        yolo(folder) / "data.yaml", "train: images\\train\r\nnames: [bird, cat, dog]\r\n"
    ),
    "yolo beside, with a BOM": lambda folder: yolo_beside(folder, lambda text: "\ufeff" + text + "\x1a"),
    "yolo beside, in UTF-16": lambda folder: yolo_beside(folder, lambda text: text.encode("utf-16")),
    "yolo beside, with commas": lambda folder: yolo_beside(folder, lambda text: text.replace(" ", ",")),
    "voc beside, in UTF-16": lambda folder: in_utf16(voc(folder, ".", "."), "*.xml"),
    "voc tree": voc,
    "voc tree in small letters": lambda folder: voc(folder, "jpegimages", "annotations"),
    "voc with one split": lambda folder: voc(folder, "Images/train", "annotations/train"),
    "voc beside": lambda folder: voc(folder, ".", "."),
    "voc list": lambda folder: put(voc(folder) / "ImageSets/Main/val.txt", "0\r\n1\r\n2\r\n3\r\n"),
}


@pytest.mark.parametrize("write", WAYS.values(), ids=WAYS)
def test_each_format_gives_the_objects(tmp_path, write):
    dataset = pickle.loads(pickle.dumps(Dataset(write(tmp_path))))
    assert (dataset.kind, dataset.classes, len(dataset)) == ("detection", NAMES, 4)
    for (image, boxes, classes, count), size, objects in zip(dataset, SIZES, OBJECTS, strict=True):
        assert image.shape[1::-1] == size and count == len(objects)
        assert classes.tolist() == [label for label, _ in objects]
        np.testing.assert_allclose(boxes, np.reshape([box for _, box in objects], (-1, 4)), atol=1e-3)
    batch = RecordIter(dataset, 4, transform=T.Resize((16, 16))).next()
    assert batch["boxes"].shape == (4, 2, 4) and batch["classes"][1].tolist() == [1, -1]


@pytest.mark.parametrize("write", [coco, yolo, voc])
def test_classes_renumbers_by_name(tmp_path, write):
    dataset = Dataset(write(tmp_path), classes=["none", "dog", "cat", "bird"])
    assert [own.tolist() for own in dataset.labels] == [[3, 1], [2], [], [1]]


def test_masks_keypoints_and_crowds_are_those_of_pycocotools(tmp_path):
    library = pytest.importorskip("pycocotools.coco").COCO(path := coco(tmp_path))
    dataset = Dataset(path, annotations=["keypoints", "masks", "crowd", "category_ids"])
    for sample, id in zip(dataset, library.getImgIds(), strict=True):
        theirs = library.loadAnns(library.getAnnIds(id))
        assert sample["masks"].tolist() == [library.annToMask(each).tolist() for each in theirs]
        assert sample["keypoints"].reshape(-1, 9).tolist() == [
            each.get("keypoints", [0] * 9) for each in theirs
        ]
        assert sample["crowd"].tolist() == [each["iscrowd"] for each in theirs]
        assert sample["category_ids"].tolist() == [each["category_id"] for each in theirs]
    recipe = [T.RandomHorizontalFlip(1), T.CenterCrop(32), T.SanitizeBoundingBoxes()]
    batch = RecordIter(dataset, 1, transform=recipe).next()
    assert batch.index.tolist() == [100] and batch["category_ids"].tolist() == [[3, 90]]
    assert batch["masks"].shape == (1, 2, 32, 32) and batch["keypoints"][0, 0, :2, 0].tolist() == [24, 39]


def test_difficult_objects_and_class_masks_on_request(tmp_path):
    assert Dataset(voc(tmp_path), annotations=["difficult"])[1]["difficult"].tolist() == [True]
    indices = np.arange(48 * 64, dtype=np.uint8).reshape(48, 64) % 21
    (mask := Image.fromarray(indices)).putpalette(bytes(range(255, -1, -1)) * 3)
    mask.save(put(tmp_path / "SegmentationClass/0.png", b""))
    [sample] = Dataset(tmp_path, annotations=["mask"])
    assert np.array_equal(sample["mask"], indices)


def test_a_split_that_lacks_a_class_numbers_as_the_others(tmp_path):
    voc(tmp_path / "train", ".", ".")
    put(tmp_path / "val/a.jpg", encoded(picture(0, 80, 40)))
    put(tmp_path / "val/a.xml", xml((80, 40), OBJECTS[3]))
    assert Dataset(tmp_path / "val").labels[0].tolist() == [2]
    assert Dataset(put(voc(tmp_path / "tree") / "ImageSets/Main/val.txt", "3")).labels[0].tolist() == [2]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(("stated", "box"), [((64, 48), [0, 0, 16, 16]), ((48, 64), [32, 0, 16, 16])])
def test_the_stated_size_says_whether_an_image_is_turned(tmp_path, format, stated, box):
    pixels, exif = np.zeros((48, 64, 3), np.uint8), Image.Exif()
    pixels[:16, :16], exif[274] = 255, 6
    put(tmp_path / "a", encoded(pixels, format, exif=exif))
    document = {
        "images": [{"id": 1, "file_name": "a", "width": stated[0], "height": stated[1]}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": box}],
        "categories": [{"id": 1, "name": "square"}],
    }
    image, boxes, _, _ = Dataset(put(tmp_path / "a.json", json.dumps(document)))[0]
    left, top, right, bottom = boxes[0].round().astype(int)
    assert image.shape[1::-1] == stated and image[top:bottom, left:right].mean() > 240


def test_an_image_of_another_size_or_a_missing_one_is_damage(tmp_path):
    path = coco(tmp_path)
    put(tmp_path / "1.jpg", encoded(picture(0, 20, 40)))
    (tmp_path / "3.jpg").unlink()
    with pytest.raises(CorruptRecordError, match=r"1\.jpg.*40 x 80, but it is 20 x 40"):
        Dataset(path)[1]
    batches = RecordIter(path, 4, on_error="skip")
    assert batches.next().unpadded().index.tolist() == [100, 102] and len(batches.skipped) == 2


def test_a_state_is_refused_once_the_annotations_change(tmp_path):
    batches = RecordIter(yolo(tmp_path), 2)
    batches.next()
    same = RecordIter(tmp_path, 2)
    same.load_state_dict(state := batches.state_dict())
    assert contents(same.next()) == contents(batches.next())
    put(tmp_path / "labels/train/3.txt", "2 0.5 0.5 0.1 0.1")
    with pytest.raises(ValueError, match="changed"):
        RecordIter(tmp_path, 2).load_state_dict(state)


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("annotations", {"image_id": 7}, "image 7, which the file does not list"),
        ("annotations", {"image_id": "103"}, "It has 103: write ids all as numbers"),
        ("annotations", {"category_id": 4}, "category 4"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, r"not \[left, top, width, height\]: a side is negative"),
        ("annotations", {"bbox": ["1", "2", "3", "4"]}, "as four numbers"),
        ("images", {"width": 10**9}, "is 1000000000 x 48, over"),
        ("annotations", {"bbox": None}, "has no bbox"),
        ("images", {"id": 101}, "id 101 is given twice"),
        ("images", {"width": 0}, "needs a width"),
        ("images", {"file_name": "../a.jpg"}, "outside the root"),
    ],
)
def test_wrong_coco_is_refused_by_name(tmp_path, part, change, message):
    document = coco_document()
    document[part][0] |= change
    with pytest.raises(RecordIOError, match=rf"instances\.json: .*{message}"):
        Dataset(coco(tmp_path, document))


def test_coco_boxes_in_fractions_are_refused(tmp_path):
    document = coco_document()
    for each in document["annotations"]:
        each["bbox"] = [0.25, 0, 0.5, 1]
    with pytest.raises(RecordIOError, match="fractions of the image"):
        Dataset(coco(tmp_path, document))


def test_images_that_lie_elsewhere_name_the_root(tmp_path):
    path = put(tmp_path / "annotations/a.json", coco(tmp_path / "val").read_text())
    with pytest.raises(RecordIOError, match=r"such as .*annotations.0\.jpg.*root="):
        Dataset(path)
    assert len(Dataset(path, root=tmp_path / "val")) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 20 30 10 10", "not in pixels"),
        ("3 0.5 0.5 0.1 0.1", "from 0 to 2"),
        ("1 0,5 0,5 0,1 0,1", "numbers with points"),
        ("1 0.5 0.5 0.1", "expected a box"),
        ("1 0.5 0.5 -0.1 0.1", "is negative"),
        ("1 nan 0.5 0.1 0.1", "fractions"),
    ],
)
def test_a_wrong_yolo_line_is_named(tmp_path, line, message):
    put(yolo(tmp_path) / "labels/train/1.txt", f"0 0.5 0.5 1 1\n{line}\n")
    with pytest.raises(RecordIOError, match=rf"1\.txt, line 2 .*{message}"):
        Dataset(tmp_path)


def test_a_yolo_outline_gives_its_hull(tmp_path):
    put(yolo(tmp_path) / "labels/train/2.txt", "1 0.25 0.5 0.75 0.25 0.5 1")
    assert Dataset(tmp_path)[2][1].tolist() == [[8, 8, 24, 32]]


def test_several_splits_are_not_read_as_one(tmp_path):
    yolo(yolo(tmp_path), "val")
    put(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [no, '007', dog]")
    for source, message in ((tmp_path, "Open each apart"), (tmp_path / "data.yaml", "root=")):
        with pytest.raises(ValueError, match=message):
            Dataset(source)
    assert Dataset(tmp_path / "data.yaml", root=tmp_path / "images/val").classes == ["no", "007", "dog"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<annotation><object>", "no element found"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "entities"),
        (xml((32, 32), [(0, [9, 0, 3, 5])]), "past its maximum"),
    ],
)
def test_wrong_voc_is_refused_by_name(tmp_path, text, message):
    put(voc(tmp_path) / "Annotations/2.xml", text)
    with pytest.raises(RecordIOError, match=rf"2\.xml.*{message}"):
        Dataset(tmp_path)


def test_a_long_row_of_numbers_that_ends_in_a_word_is_a_caption(tmp_path):
    put_images(tmp_path)
    put(tmp_path / "0.txt", text := "0" + " 0.123456" * 80 + " nan")
    assert Dataset(tmp_path)[0]["caption"] == text


def test_an_empty_file_of_annotations_is_no_empty_dataset(tmp_path):
    with pytest.raises(RecordIOError, match=r"instances\.json has no rows"):
        Dataset(put(tmp_path / "instances.json", ""))


@pytest.mark.parametrize("images", [["train"], ["val", "images"]], ids=["another split's", "in two places"])
def test_cocos_images_are_not_guessed(tmp_path, images):
    with pytest.raises(RecordIOError, match=r"that holds '0\.jpg' as root="):
        Dataset(coco_apart(tmp_path, "annotations/instances_val.json", *images))
