"""`fields=`, and the refusals that stand in for guesses."""

import re

import numpy as np
import pytest

import recordio
from recordio import Boxes, Dataset, EncodedImage, Keypoints, Mask, Masks, RecordIter, Writer
from recordio import transforms as T
from tests.fields.support import first_batch, written
from tests.support import encoded, picture

FLIP = T.RandomHorizontalFlip(1)
PIXELS = picture(0)
IMAGE, PLANE = EncodedImage(PIXELS), PIXELS[:, :, 0]
BOXES, POINTS = np.array([[1, 2, 5, 6]]), np.array([[1, 2], [3, 4]])
FLIPPED = {"boxes": [[35, 2, 39, 6]], "points": [[38, 2], [36, 4]]}


@pytest.mark.parametrize(
    ("name", "value", "flipped"),
    [
        *(
            (name, BOXES, FLIPPED["boxes"])
            for name in ("boxes", "gt_bboxes", "objects.bbox", "bbox_xyxy", "box2d")
        ),
        *((name, POINTS, FLIPPED["points"]) for name in ("keypoints", "faceLandmarks", "joints_2d")),
        *(
            (name, PLANE, PLANE[:, ::-1])
            for name in ("seg", "depth_map", "sky_mask", "mask2", "label", "target")
        ),
        ("masks", PLANE[None], PLANE[None, :, ::-1]),
    ],
)
@pytest.mark.parametrize("moving", [{"transform": FLIP}, {"data_shape": (3, 8, 8)}])
def test_a_plain_annotation_is_refused_with_a_line_that_works(path, name, value, flipped, moving):
    written(path, [{"image": IMAGE, name: value}])
    with pytest.raises(ValueError, match="would be left behind") as refusal:
        RecordIter(path, **moving)
    moves, stays = (
        eval(line, {"recordio": recordio}) for line in re.findall(r"fields=({.*?})", str(refusal.value))
    )
    assert np.array_equal(Dataset(path, FLIP, fields=moves)[0][name], flipped)
    assert np.array_equal(first_batch(path, 1, fields=stays, **moving)[name][0], value)
    assert np.array_equal(first_batch(path, 1, transform=T.ColorJitter(0.1))[name][0], value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("attention_mask", np.ones((2, 7))),
        ("mask", np.ones(7)),
        ("num_boxes", 3),
        ("box_labels", [1, 2, 3, 4]),
        ("depth", 2.5),
        ("label", np.ones((2, 3))),
        ("sandbox", np.ones(4)),
    ],
)
def test_other_arrays_pass(path, name, value):
    assert np.array_equal(Dataset(written(path, [{"image": IMAGE, name: value}]), FLIP)[0][name], value)


def test_the_sides_of_boxes_are_refused_until_a_function_joins_them(path):
    sides = [f"bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
    written(path, [{"image": IMAGE} | dict(zip(sides, BOXES.T, strict=True))])
    with pytest.raises(ValueError, match=r"'bbox/xmin' is one side.*T.OnSample"):
        RecordIter(path, transform=FLIP)

    def join(sample):
        return {"image": sample["image"], "boxes": Boxes(np.column_stack([sample[side] for side in sides]))}

    assert first_batch(path, 1, transform=[T.OnSample(join), FLIP])["boxes"][0].tolist() == FLIPPED["boxes"]


def test_an_image_of_a_size_that_the_spread_missed_does_not_leave_boxes_behind(path):
    odd = EncodedImage(picture(0, 50, 50))
    written(path, ({"image": odd if n == 1 else IMAGE, "boxes": BOXES} for n in range(700)))
    with pytest.raises(ValueError, match="'boxes' would be left behind"):
        first_batch(path)


@pytest.mark.parametrize("through_decode", [False, True])
@pytest.mark.parametrize(
    ("stored", "declared", "flipped"),
    [
        (BOXES, Boxes, FLIPPED["boxes"]),
        (BOXES.tolist(), Boxes, FLIPPED["boxes"]),
        (BOXES[0], Boxes, FLIPPED["boxes"][0]),
        (BOXES, Boxes.spec("xywh"), [[34, 2, 5, 6]]),
        (np.array([[0.25, 0.5, 0.1, 0.2]]), Boxes.spec("cxcywh", "fractions"), [[30, 15, 4, 6]]),
        (Boxes(BOXES, "xywh"), Boxes, [[34, 2, 5, 6]]),
        (Boxes(BOXES), Boxes.spec("xywh"), [[34, 2, 5, 6]]),
        (Boxes(BOXES, "xywh"), Boxes.spec("xyxy"), FLIPPED["boxes"]),
        (Boxes(BOXES), "array", BOXES),
        (POINTS, Keypoints.spec([(0, 1)]), FLIPPED["points"][::-1]),
        (PLANE, Mask, PLANE[:, ::-1]),
        (Mask(PLANE), "array", PLANE),
        (PLANE[None], Masks, PLANE[None, :, ::-1]),
        (EncodedImage(PLANE.astype(np.uint16) * 99), Mask, PLANE[:, ::-1].astype(int) * 99),
        (encoded(PLANE, "PNG"), Mask, PLANE[:, ::-1]),
        (encoded(PIXELS, "PNG"), EncodedImage, PIXELS[:, ::-1]),
        (PIXELS, "image", PIXELS[:, ::-1]),
    ],
)
def test_a_declared_field_moves_as_its_type(path, stored, declared, flipped, through_decode):
    sample = {"image": IMAGE, "x": stored}
    options = {"decode": lambda _: sample} if through_decode else {}
    written(path, [sample])
    np.testing.assert_allclose(Dataset(path, FLIP, fields={"x": declared}, **options)[0]["x"], flipped)


@pytest.mark.parametrize(
    ("stored", "declared"),
    [
        ("text", Mask),
        (3, Mask),
        (np.ones((2, 5)), Boxes),
        (np.ones(10), Keypoints),
        (PLANE, Masks),
        (IMAGE, Boxes),
    ],
)
def test_a_declaration_that_cannot_hold_is_refused_on_opening(path, stored, declared):
    with pytest.raises(ValueError, match=r"'x' is .*, and cannot be read as"):
        Dataset(written(path, [{"image": IMAGE, "x": stored}]), fields={"x": declared})


def test_a_misspelt_declaration_is_refused(path):
    written(path, [{"image": IMAGE}])
    with pytest.raises(ValueError, match=r"names \['imag'\], but the fields are \['image'\]"):
        Dataset(path, fields={"imag": Mask})
    for fields in {"image": "picture"}, {"image": Boxes(BOXES)}, ["image"]:
        with pytest.raises(TypeError, match="fields"):
            Dataset(path, fields=fields)


def test_declarations_reach_a_server(path, service):
    written(path, [{"image": IMAGE, "boxes": BOXES, "joints": POINTS, "seg": PLANE}])
    fields = {"boxes": Boxes.spec("xywh"), "joints": Keypoints.spec([(0, 1)]), "seg": Mask}
    batch = first_batch(path.name, 1, service=service, transform=FLIP, fields=fields)
    assert (
        batch["boxes"].tolist() == [[[34, 2, 5, 6]]]
        and batch["joints"][0].tolist() == FLIPPED["points"][::-1]
    )
    with pytest.raises(ValueError, match="would be left behind"):
        first_batch(path.name, 1, service=service, transform=FLIP)


def test_an_array_is_taken_for_the_image_only_if_that_is_plain(tmp_path):
    def flipped(**sample):
        return Dataset(written(tmp_path / "a.rec", [sample], overwrite=True), FLIP)[0]

    deep = PLANE.astype(np.uint16) * 200
    sample = flipped(mask=PLANE, scan=deep)
    assert np.array_equal(sample["scan"][:, :, 0], deep[:, ::-1]) and np.array_equal(
        sample["mask"], PLANE[:, ::-1]
    )
    with pytest.raises(ValueError, match="either may be the image"):
        flipped(a=deep, b=PLANE)
    with pytest.raises(ValueError, match="may have its bands first"):
        flipped(image=PIXELS.transpose(2, 0, 1))


def test_keypoints_cannot_gain_a_visibility_midway(path):
    with pytest.raises(ValueError, match=r"is keypoints of float32\[2, 3\], not"):
        written(path, [{"x": Keypoints(POINTS)}, {"x": Keypoints(np.ones((2, 3)))}])


def test_annotations_lie_on_the_field_called_image(path):
    written(
        path,
        [{"thumbnail": EncodedImage(PIXELS[::2, ::2]), "image": IMAGE, "boxes": Boxes(BOXES), "mask": PLANE}],
    )
    assert Dataset(path, FLIP)[0]["boxes"].tolist() == FLIPPED["boxes"]


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (Boxes(BOXES, "xywh"), "is xywh boxes.*not xyxy boxes"),
        (BOXES, r"is int64\[1, 4\], not xyxy boxes"),
        (Masks(np.ones((1, 3, 3))), "is 3 x 3, but its image is 40 x 30"),
    ],
)
def test_a_writer_refuses_a_change_of_type(path, later, message):
    with Writer(path) as out:
        out.write_sample({"image": IMAGE, "x": Boxes(BOXES)})
        with pytest.raises(ValueError, match=message):
            out.write_sample({"image": IMAGE, "x": later})
        out.write_sample({"image": IMAGE, "x": Boxes([])})
    assert first_batch(path).lengths["x"].tolist() == [1, 0]
