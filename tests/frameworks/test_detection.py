"""Samples in the form that torchvision's detection models take."""

import numpy as np
import pytest

from recordio import Boxes, EncodedImage, Keypoints, Masks, RecordIter, Writer
from recordio import transforms as T
from recordio.loading.targets import DetectionCollate
from tests.service.support import serving
from tests.support import encoded, numbered, picture

torch = pytest.importorskip("torch")
from recordio.torch import Loader  # noqa: E402

SIZES = [(64, 48), (40, 56), (48, 48)]


def objects(path, labels="labels"):
    """Image `n` has `n` objects, the first of them in its top left corner."""
    with Writer(path) as out:
        for n, (width, height) in enumerate(SIZES):
            boxes = np.array([[1, 2, 5, 6], [20, 20, 10, 12]], np.float32)[:n]
            masks = np.zeros((n, height, width), bool)
            for mask, (x, y, across, down) in zip(masks, boxes.astype(int), strict=True):
                mask[y : y + down, x : x + across] = True
            out.write_sample(
                {
                    "photo": EncodedImage(encoded(picture(n, width, height), "PNG")),
                    "bbox": Boxes(boxes, "xywh"),
                    "instances": Masks(masks),
                    "joints": Keypoints(boxes[:, None, :2] + 1),
                    "iscrowd": np.arange(n),
                    "image_id": n,
                    labels: np.arange(n, dtype=np.uint8) + 1,
                }
            )
    return path


def test_images_keep_their_sizes_and_targets_are_unpadded(tmp_path):
    ((images, targets),) = Loader(objects(tmp_path / "a.rec"), 4, collate=DetectionCollate)
    for n, (image, size) in enumerate(zip(images, SIZES, strict=True)):
        torch.testing.assert_close(image, torch.from_numpy(picture(n, *size)).permute(2, 0, 1) / 255)
    assert [target["boxes"].shape for target in targets] == [(0, 4), (1, 4), (2, 4)]
    last = targets[2]
    assert last["boxes"].tolist() == [[1, 2, 6, 8], [20, 20, 30, 32]] and last["image_id"] == 2
    assert last["labels"].tolist() == [1, 2] and last["keypoints"].tolist() == [[[2, 3, 1]], [[21, 21, 1]]]
    dtypes = [last[key].dtype for key in ("boxes", "labels", "masks")]
    assert dtypes == [torch.float32, torch.int64, torch.uint8] and last["masks"].sum((1, 2)).tolist() == [
        30,
        120,
    ]


def test_an_object_that_a_crop_loses_goes_with_all_that_is_its_own(tmp_path):
    recipe = [T.CenterCrop(24), T.ToTensor()]
    images, targets = (
        RecordIter(objects(tmp_path / "a.rec"), 3, transform=recipe, collate=DetectionCollate()).next().data
    )
    assert images[2].shape == (3, 24, 24) and targets[2]["boxes"].tolist() == [[8, 8, 18, 20]]
    assert (targets[2]["labels"].tolist(), targets[2]["iscrowd"].tolist()) == ([2], [1])
    assert targets[2]["masks"].shape == (1, 24, 24) and len(targets[2]["keypoints"]) == 1


def test_the_detection_kinds_classes_make_room_for_the_background(tmp_path):
    with Writer(tmp_path / "a.rec") as out:
        out.write_image(picture(0, 40, 20), [2, 5, 0, 0, 0, 0.5, 0.5, 3, 0.5, 0.5, 1, 1])
        out.write_image(picture(1, 20, 20), [2, 5, 1, 0, 0, 1, 1])
    for offset, expected in [(None, [[1, 4], [2]]), (0, [[0, 3], [1]])]:
        ((_, targets),) = Loader(tmp_path / "a.rec", collate=DetectionCollate(label_offset=offset))
        assert [target["labels"].tolist() for target in targets] == expected
    assert targets[0].keys() == {"boxes", "labels"} and targets[0]["boxes"][1].tolist() == [20, 10, 40, 20]


def test_classes_make_room_for_the_background_beside_masks_too(tmp_path):
    ((_, targets),) = Loader(objects(tmp_path / "a.rec", labels="classes"), collate=DetectionCollate())
    assert targets[2]["labels"].tolist() == [2, 3]


def test_what_is_not_plain_is_asked_for(tmp_path):
    path = objects(tmp_path / "a.rec", labels="category")
    with pytest.raises(ValueError, match=r"DetectionCollate\(labels="):
        next(iter(Loader(path, collate=DetectionCollate())))
    ((_, targets),) = Loader(path, collate=DetectionCollate("category"))
    assert targets[2]["labels"].tolist() == [1, 2]
    with pytest.raises(ValueError, match="one image and its boxes"):
        next(iter(Loader(numbered(tmp_path / "b.rec", 1), collate=DetectionCollate())))


def test_a_server_gives_the_same_and_takes_a_new_recipe(tmp_path):
    options = {"batch_size": 1, "collate": DetectionCollate()}
    local = Loader(objects(tmp_path / "a.rec"), **options)
    with serving(tmp_path, token="") as url, Loader("a.rec", service=url, token="", **options) as served:
        shapes = []
        for found, expected in zip(served, local, strict=True):
            torch.testing.assert_close(found, expected, rtol=0, atol=0)
            shapes.append(found[0][0].shape[1:])
            served.transform = local.transform = [T.CenterCrop(20 + len(shapes)), T.ToTensor()]
        assert shapes == [(48, 64), (21, 21), (22, 22)]
        with pytest.raises(TypeError, match="server"):
            served.set_transform(lambda image: image)


def test_faster_and_mask_rcnn_take_a_step(tmp_path):
    detection = pytest.importorskip("torchvision.models.detection")
    loader = Loader(
        objects(tmp_path / "a.rec"), 3, transform=T.RandomHorizontalFlip(), collate=DetectionCollate()
    )
    for kind, losses in [(detection.FasterRCNN, 4), (detection.MaskRCNN, 5)]:
        torch.manual_seed(0)
        backbone = torch.nn.Conv2d(3, 4, 8, 8)
        backbone.out_channels, anchors = 4, detection.rpn.AnchorGenerator(((8, 16),), ((1.0,),))
        small = {"min_size": 48, "max_size": 64, "box_batch_size_per_image": 8}
        model = kind(backbone, 3, rpn_anchor_generator=anchors, **small)
        ((images, targets),) = loader
        found = model(images, targets)
        sum(found.values()).backward()
        assert len(found) == losses and backbone.weight.grad.isfinite().all() and backbone.weight.grad.any()
