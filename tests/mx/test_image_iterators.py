"""`mx.image.ImageIter` and `ImageDetIter`, beside MXNet's own where that is installed."""

import os
import subprocess

import numpy as np
import pytest
from PIL import Image

from recordio import CorruptRecordError, mx
from tests.mx.support import epoch, real_ids, write
from tests.support import encoded, picture

MXNET = os.environ.get("RECORDIO_MXNET_PYTHON")
SIZES = [(40, 30), (30, 50), (20, 12), (64, 64), (33, 47), (48, 36), (25, 25)]
BOXES = [[2, 6, n % 3, 0.1, 0.2, 0.5, 0.6, n] + [1, 0.55, 0.3, 0.95, 0.9, 0] * (n % 2) for n in range(7)]

# The same script runs on both sides. Each case gives the arrays of some epochs.
SCRIPT = """
import numpy as np
records = dict(path_imgrec="a.rec", path_imgidx="a.idx")
boxes = dict(path_imgrec="boxes.rec", path_imgidx="boxes.idx")
def invert(image): return 255 - image.astype("float32")
def small(image): return mx.image.imresize(image, 16, 24)
def mirror(image, label):
    label = label.copy(); label[:, 1], label[:, 3] = 1 - label[:, 3], 1 - label[:, 1].copy()
    return mx.nd.flip(small(image), axis=1), label
I, D, shape = mx.image.ImageIter, mx.image.ImageDetIter, (3, 24, 16)
fixed = {
    "plain": lambda: I(3, shape, path_imgrec="a.rec"),
    "resized": lambda: I(3, shape, resize=28, mean=True, std=True, inter_method=1, **records),
    "listed": lambda: I(3, shape, 2, path_imglist="two.lst", path_root="images", last_batch_handle="discard"),
    "relabelled": lambda: I(3, shape, 2, path_imglist="two.lst", **records),
    "in memory": lambda: I(2, shape, imglist=[[5, "1.png"], [6, "0.jpg"]], path_root="images", rand_gray=1),
    "functions": lambda: I(3, shape, aug_list=[small, invert], **records),
    "appended": lambda: I(3, shape, aug_list=mx.image.CreateAugmenter(shape) + [invert], **records),
    "boxes": lambda: D(3, shape, mean=np.array([1, 2, 3]), **boxes),
    "listed boxes": lambda: D(3, shape, path_imglist="boxes.lst", path_root="images", resize=20),
    "box functions": lambda: D(3, shape, aug_list=[mirror], **boxes),
}
random = {
    "crop": lambda: I(7, shape, rand_crop=True, rand_resize=True, rand_mirror=True, **records),
    "colour": lambda: I(7, shape, brightness=.4, contrast=.6, saturation=.8, hue=.3, pca_noise=.5, **records),
    "box crop": lambda: D(7, shape, rand_crop=.8, min_object_covered=[.1, .6], rand_mirror=True, **boxes),
    "box pad": lambda: D(7, shape, rand_pad=.8, **boxes),
}
found = {}
for cases, epochs in ((fixed, 1), (random, 100)):
    for name, make in cases.items():
        batches, made = make(), []
        for _ in range(epochs):
            batches.reset()
            made += [(b.data[0].asnumpy(), b.label[0].asnumpy(), b.pad) for b in batches]
        for part, values in zip(("images", "labels", "pads"), zip(*made)):
            found[f"{name}/{part}"] = np.array(values)
        found[f"{name}/shapes"] = np.array(batches.provide_data[0][1] + batches.provide_label[0][1])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, turned = tmp_path_factory.mktemp("mx"), Image.Exif()
    turned[274] = 6
    names = ["0.jpg", *(f"{n}.png" for n in range(1, 7))]
    bodies = [encoded(picture(n, *size), "PNG") for n, size in enumerate(SIZES)]
    jpeg = encoded(picture(0, *SIZES[0]), exif=turned)
    bodies[0] = jpeg[:2] + jpeg[20:]  # As a camera writes it, with no JFIF segment.
    (folder / "images").mkdir()
    for name, body in zip(names, bodies, strict=True):
        (folder / "images" / name).write_bytes(body)
    write(folder / "a.rec", bodies), write(folder / "boxes.rec", bodies, BOXES)
    for name, labels in (("two", [[n, -n / 2] for n in range(7)]), ("boxes", BOXES)):
        rows = ([n, *label, path] for n, (label, path) in enumerate(zip(labels, names, strict=True)))
        (folder / f"{name}.lst").write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return folder


@pytest.mark.skipif(not MXNET, reason="RECORDIO_MXNET_PYTHON names no Python with MXNet")
def test_they_give_what_mxnet_gives(folder, monkeypatch):
    monkeypatch.chdir(folder)
    start = "import random, numpy, mxnet as mx; random.seed(0); numpy.random.seed(0)\n"
    subprocess.run([MXNET, "-c", f"{start}{SCRIPT}\nnp.savez('theirs.npz', **found)"], check=True)
    exec(SCRIPT, scope := {"mx": mx})
    theirs = np.load("theirs.npz")
    for key, ours in scope["found"].items():
        assert ours.shape == theirs[key].shape, key
        if key.partition("/")[0] in scope["fixed"] or key.endswith(("pads", "shapes")):
            # OpenCV's versions round their filters differently.
            np.testing.assert_allclose(ours, theirs[key], atol=1.01 if "images" in key else 1e-6, err_msg=key)
        else:
            for measure in (np.mean, np.std):  # Over the epochs, of each value of each sample.
                gap = np.abs(measure(ours, axis=0) - measure(theirs[key], axis=0)).mean()
                assert gap <= 0.17 * theirs[key].std(axis=0).mean() + 1e-6, (key, measure)


def test_parts_give_each_sample_once_in_equal_steps(folder):
    options = {
        "path_imglist": folder / "two.lst",
        "path_root": folder / "images",
        "shuffle": True,
        "num_parts": 3,
    }
    parts = [epoch(mx.image.ImageIter(2, (3, 8, 8), 2, part_index=part, **options)) for part in range(3)]
    assert list(map(len, parts)) == [2, 2, 2] and sorted(id for own in parts for id in real_ids(own)) == [
        *range(7)
    ]


def test_roll_over_carries_the_rest_into_the_next_epoch(folder):
    batches = mx.image.ImageIter(3, (3, 8, 8), path_imgrec=folder / "a.rec", last_batch_handle="roll_over")
    assert [real_ids(epoch(batches)) for _ in range(2)] == [[0, 1, 2, 3, 4, 5], [6, 0, 1, 2, 3, 4]]


def test_label_shapes_can_be_matched(folder):
    train = mx.image.ImageDetIter(2, (3, 8, 8), folder / "boxes.rec")
    listed = [[BOXES[0], "0.jpg"], [[2, 6], "1.png"]]
    val = train.sync_label_shape(
        mx.image.ImageDetIter(2, (3, 8, 8), imglist=listed, path_root=folder / "images")
    )
    assert val.provide_label == train.provide_label == [("label", (2, 2, 6))]
    assert val.next().label[0][:, :, 0].tolist() == [[0, -1], [-1, -1]]


def test_wrong_lists_are_refused(folder):
    with pytest.raises(CorruptRecordError, match=r"0\.jpg.*2 values, but label_width is 1"):
        mx.image.ImageIter(2, (3, 8, 8), path_imglist=folder / "two.lst", path_root=folder / "images").next()
    with pytest.raises(ValueError, match="outside the root"):
        mx.image.ImageIter(2, (3, 8, 8), imglist=[[0, "../a.rec"]], path_root=folder / "images")


def test_a_list_from_windows_is_read_and_a_forgotten_root_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("images/cat")
    Image.fromarray(picture(0)).save("images/cat/a.png")
    (tmp_path / "a.lst").write_bytes(b"7\t1\tcat\\a.png\r\n")
    batch = mx.image.ImageIter(1, (3, 8, 8), path_imglist="a.lst", path_root="images").next()
    assert batch.label[0].tolist() == [1]
    with pytest.raises(FileNotFoundError, match="images: pass that as path_root"):
        mx.image.ImageIter(1, (3, 8, 8), path_imglist="a.lst")
