import io
import json
import os
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from PIL import Image, ImageOps

from recordio import Dataset, Writer, serial
from recordio.errors import RecordIOError
from recordio.fields.masks import Mask
from recordio.fields.payload import unpack_fields
from recordio.packing import pack
from recordio.records.reader import Reader
from recordio.sources.rec.extras import split_extra
from recordio.sources.rec.header import pack_header, split_header
from tests.support import GOLDEN, IMAGES, ROOT, decoded, encoded, needs_images, picture

DATA = ROOT / "data"


def folder(root, **counts):
    for name, count in counts.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            (root / name / f"{number}.jpg").write_bytes(encoded(picture(number + 100 * len(name))))
    return root


def contents(path):
    with Reader(path) as records:
        return [(label, id, bytes(body)) for _, label, id, _, body in map(split_header, records)]


def tar(path, files):
    with tarfile.open(path, "w:gz" if path.name.endswith("gz") else "w") as out:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            out.addfile(member, io.BytesIO(data))
    return path


def test_a_folder_keeps_its_bytes_and_class_names(tmp_path):
    summary = pack(DATA / "val", tmp_path / "a.rec")
    classes = ["circle", "square", "star", "triangle"]
    files = sorted((DATA / "val").glob("*/*.jpg"))
    assert (summary.records, summary.classes) == (37, classes)
    assert Reader(tmp_path / "a.rec").meta["classes"] == classes
    wanted = [(classes.index(path.parent.name), at, path.read_bytes()) for at, path in enumerate(files)]
    assert contents(tmp_path / "a.rec") == wanted
    with pytest.raises((RecordIOError, FileExistsError)):
        pack(DATA / "val", tmp_path / "a.rec")


def test_odd_folders_lose_nothing_in_silence(tmp_path):
    root = folder(tmp_path / "src", 猫=1, b=1, **{"b/inner": 1, ".ipynb_checkpoints": 1})
    shutil.copy(root / "b/0.jpg", root / "loose.JPG")
    (root / "b/._0.jpg").write_bytes(b"\0\5\x16\7")
    (root / "b/loop").symlink_to(root)
    summary = pack(root, tmp_path / "a.rec")
    assert summary.classes == ["b", "猫", "."]
    assert [row[0] for row in contents(tmp_path / "a.rec")] == [0, 0, 1, 2]
    assert "not samples: 2" in summary.notes[0]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode in names")
def test_a_class_whose_name_is_not_utf8(tmp_path):
    root = folder(tmp_path / "src", **{os.fsdecode(b"caf\xe9"): 1})
    assert pack(root, tmp_path / "a.rec", names=True).classes == ["caf\\xe9"]


def test_the_source_is_never_the_output(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(3))
    with pytest.raises(ValueError, match="would replace"):
        pack(tmp_path / "x.npy", tmp_path / "x.npy", overwrite=True)


def test_resizing_gives_pillows_pixels_for_any_thread_count(tmp_path):
    for threads in (1, 3):
        pack(DATA / "train", tmp_path / f"{threads}.rec", resize=40, encoding="png", threads=threads)
    assert (tmp_path / "1.rec").read_bytes() == (tmp_path / "3.rec").read_bytes()
    for path, row in zip(sorted(DATA.glob("train/*/*")), contents(tmp_path / "1.rec"), strict=True):
        image = Image.open(path)
        size = [side * 40 // min(image.size) for side in image.size]
        assert np.array_equal(decoded(row[2]), image.resize(size, Image.Resampling.BILINEAR))


@needs_images
@pytest.mark.parametrize("options", [{}, {"resize": 16}])
def test_every_kind_of_image_is_packed_or_named(tmp_path, options):
    summary = pack(IMAGES, tmp_path / "a.rec", skip_bad=True, **options)
    assert [name for name, _ in summary.skipped] == ["jpeg/12bit.jpg"]
    assert summary.records == 99


def test_a_rotated_photograph_is_cropped_upright(tmp_path):
    (tmp_path / "a.lst").write_text("0\t0\tdog/rotated.jpg\n")
    pack(tmp_path / "a.lst", tmp_path / "a.rec", root=GOLDEN / "im2rec/src", center_crop=True, encoding="png")
    upright = np.asarray(ImageOps.exif_transpose(Image.open(GOLDEN / "im2rec/src/dog/rotated.jpg")))
    side = min(upright.shape[:2])
    top, left = ((length - side) // 2 for length in upright.shape[:2])
    assert np.array_equal(decoded(contents(tmp_path / "a.rec")[0][2]), upright[top:, left:][:side, :side])


def test_unreadable_images_are_all_named_and_nothing_is_written(tmp_path):
    root = folder(tmp_path / "src", a=80)
    thumbnail = encoded(picture(1))
    with_thumbnail = encoded(picture(2), comment=thumbnail)
    bad = {"0.jpg": b"", "40.jpg": with_thumbnail[:-99], "79.jpg": b"GIF89a", "9.heic": b"\0" * 99}
    for name, data in bad.items():
        (root / "a" / name).write_bytes(data)
    with pytest.raises(RecordIOError) as error:
        pack(root, tmp_path / "a.rec")
    assert all(f"a/{name}" in str(error.value) for name in bad)
    assert os.listdir(tmp_path) == ["src"]
    assert pack(root, tmp_path / "a.rec", skip_bad=True).records == 77


def test_a_missing_class_does_not_shift_the_labels(tmp_path):
    pack(folder(tmp_path / "train", ant=1, bee=1, cow=1), tmp_path / "train.rec")
    val = folder(tmp_path / "val", ant=1, cow=1)
    with pytest.raises(RecordIOError, match=r"'cow' would be label 1.*--classes"):
        pack(val, tmp_path / "val.rec")
    pack(val, tmp_path / "val.rec", classes=tmp_path / "train.rec")
    assert [row[0] for row in contents(tmp_path / "val.rec")] == [0, 2]
    (tmp_path / "names.txt").write_bytes("cow\r\nant\r\n".encode("utf-8-sig"))
    assert pack(val, tmp_path / "b.rec", classes=tmp_path / "names.txt").classes == ["cow", "ant"]
    assert pack(val, tmp_path / "c.rec", new_classes=True).classes == ["ant", "cow"]
    with pytest.raises(RecordIOError, match="'bee' not among"):
        pack(tmp_path / "train", tmp_path / "d.rec", classes=tmp_path / "c.rec")


def test_appending_keeps_numbers_and_keys(tmp_path):
    out = tmp_path / "a.rec"
    pack(folder(tmp_path / "one", bee=1, cow=2), out)
    assert pack(folder(tmp_path / "two", ant=1, cow=1), out, append=True).classes == ["bee", "cow", "ant"]
    assert [row[:2] for row in contents(out)] == [(0, 0), (1, 1), (1, 2), (2, 3), (1, 4)]
    (tmp_path / "a.lst").write_text("0\t1\tone/cow/0.jpg\n")
    with pytest.raises(RecordIOError, match="--renumber"):
        pack(tmp_path / "a.lst", out, append=True)
    pack(tmp_path / "a.lst", out, append=True, renumber=True)
    assert list(Reader(out).keys) == list(range(6))


def test_appending_to_a_foreign_file_asks_rather_than_guesses(tmp_path):
    shutil.copytree(GOLDEN / "face/scalar_labels", tmp_path / "faces")
    shutil.copytree(GOLDEN / "im2rec/packed/default", tmp_path / "plain")
    with pytest.raises(RecordIOError, match="InsightFace"):
        pack(DATA / "val", tmp_path / "faces/train.rec", append=True)
    with pytest.raises(RecordIOError, match="no class names"):
        pack(DATA / "val", tmp_path / "plain/data.rec", append=True)
    pack(DATA / "val", tmp_path / "plain/data.rec", append=True, new_classes=True)
    assert len(Reader(tmp_path / "plain/data.rec")) == 15 + 37


def test_parts_together_are_the_whole(tmp_path):
    pack(DATA / "val", tmp_path / "whole.rec", shuffle=True)
    for part in range(3):
        pack(DATA / "val", tmp_path / f"{part}.rec", shuffle=True, num_parts=3, part_index=part)
    whole = contents(tmp_path / "whole.rec")
    assert [row for part in range(3) for row in contents(tmp_path / f"{part}.rec")] == whole != sorted(whole)


def test_a_label_that_float32_would_change_names_its_line(tmp_path):
    (tmp_path / "a.lst").write_text("0\t1\tstar/00.jpg\n1\t16777217\tstar/01.jpg\n")
    with pytest.raises(RecordIOError, match=r"line 2.*16777216"):
        pack(tmp_path / "a.lst", tmp_path / "a.rec", root=DATA / "val")


@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays(tmp_path, order):
    x, y = np.asarray(np.arange(60, dtype=">i2").reshape(5, 3, 4), order=order), np.arange(5) + 2**40
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", y)
    np.savez_compressed(tmp_path / "both.npz", data=x, label=y, name=np.array(list("abcde")))
    pack(tmp_path / "x.npy", tmp_path / "a.rec", labels=tmp_path / "y.npy")
    pack(tmp_path / "both.npz", tmp_path / "b.rec")
    for name in ("a.rec", "b.rec"):
        samples = list(map(unpack_fields, Reader(tmp_path / name)))
        assert np.array_equal([sample["data"] for sample in samples], x)
        assert np.array_equal([sample["label"] for sample in samples], y)
    assert samples[4]["name"] == "e"


def test_bad_arrays_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, 1], object))
    np.savez(tmp_path / "uneven.npz", x=np.zeros(3), y=np.zeros(4))
    np.save(tmp_path / "cut.npy", np.zeros((9, 9)))
    os.truncate(tmp_path / "cut.npy", 300)
    for name, message in {"objects.npy": "pickled", "uneven.npz": "y has 4", "cut.npy": "cut off"}.items():
        with pytest.raises(RecordIOError, match=message):
            pack(tmp_path / name, tmp_path / "a.rec")
    assert not (tmp_path / "a.rec").exists()


def test_webdataset_images_with_classes(tmp_path):
    images = [encoded(picture(0)), encoded(picture(1), "PNG")]
    first = tar(tmp_path / "0.tar", {"x.y/a.jpg": images[0], "x.y/a.cls": b"7\n", "x.y/a.json": b'{"w": 1}'})
    second = tar(tmp_path / "1.tar.gz", {"b.cls": b"2", "b.PNG": images[1]})
    pack([first, second], tmp_path / "a.rec")
    one, two = contents(tmp_path / "a.rec")
    image, extra = split_extra(one[2])
    assert (one[0], image, serial.loads(extra)) == (7, images[0], {"json": {"w": 1}})
    assert two == (2, 1, images[1])
    os.truncate(first, 2560 if len(images[0]) > 1536 else 512 * (3 + -(-len(images[0]) // 512)))
    with pytest.raises(RecordIOError, match="not a whole tar"):
        pack(first, tmp_path / "b.rec")


def test_webdataset_fields(tmp_path):
    image, mask, vector = encoded(picture(0)), encoded(picture(1)[..., 0], "PNG"), io.BytesIO()
    np.save(vector, np.arange(3.0))
    files = {"a.jpg": image, "a.mask.png": mask, "a.txt": "é".encode(), "a.npy": vector.getvalue()}
    shard = tar(tmp_path / "a.tar", {**files, "b.jpg": image})
    pack(shard, tmp_path / "a.rec")
    sample, lacking = map(unpack_fields, Reader(tmp_path / "a.rec"))
    assert (lacking["image"].data, lacking["txt"]) == (image, None)
    assert (sample["image"].data, sample["txt"], list(sample["npy"])) == (image, "é", [0, 1, 2])
    assert isinstance(sample["mask"], Mask)


@pytest.mark.skipif("RECORDIO_MXNET_PYTHON" not in os.environ, reason="RECORDIO_MXNET_PYTHON is not set")
def test_real_mxnet_reads_what_is_packed_with_extras_or_without(tmp_path):
    pack(DATA / "val", tmp_path / "plain.rec")
    pack(DATA / "val", tmp_path / "named.rec", names=True)
    script = """
import json, mxnet as mx
found = []
for name in ("plain", "named"):
    records = mx.recordio.MXIndexedRecordIO(name + ".idx", name + ".rec", "r")
    images = [mx.recordio.unpack_img(records.read_idx(key)) for key in records.keys]
    batch = mx.io.ImageRecordIter(path_imgrec=name + ".rec", data_shape=(3, 64, 64), batch_size=37).next()
    found.append([[int(image.sum()) for _, image in images], batch.label[0].asnumpy().tolist()])
print(json.dumps(found))
"""
    out = subprocess.check_output([os.environ["RECORDIO_MXNET_PYTHON"], "-c", script], cwd=tmp_path)
    rows = contents(tmp_path / "plain.rec")
    assert json.loads(out) == [[[int(decoded(row[2]).sum()) for row in rows], [row[0] for row in rows]]] * 2


def test_packed_records_and_images_make_the_same_files(tmp_path):
    image = encoded(picture(0))
    with Writer(tmp_path / "a.rec", classes=["x"]) as one, Writer(tmp_path / "b.rec") as other:
        other.name_classes(["x"])
        for key, label in enumerate([0, [1, 2, 3], [4]]):
            one.write_image(image, label)
            other.write_packed(pack_header(label, key) + image)
        with pytest.raises(ValueError, match="too short for its header"):
            other.write_packed(pack_header([1, 2], 3)[:-1])
    assert (tmp_path / "a.manifest").read_bytes() == (tmp_path / "b.manifest").read_bytes()


def test_only_boxes_are_appended_to_a_detection_set(tmp_path):
    boxes, output = GOLDEN / "det/basic", tmp_path / "a.rec"
    options = {"root": boxes / "src", "renumber": True, "append": True}
    pack(boxes / "data.lst", output, **options)
    (tmp_path / "plain.lst").write_text("0\t3\t0.png\n")
    with pytest.raises(RecordIOError, match=r"line 1: .* holds boxes"):
        pack(tmp_path / "plain.lst", output, **options)
    with pytest.raises(RecordIOError, match="holds detection"):
        pack(DATA / "val", output, append=True, new_classes=True)
    pack(boxes / "data.lst", output, **options)
    assert (Dataset(output).kind, len(Dataset(output))) == ("detection", 10)


def test_labels_that_are_no_numbers_are_pointed_out(tmp_path):
    folder(tmp_path, a=1)
    (tmp_path / "a.lst").write_text("0\t1\ta/0.jpg\n1\tNaN\ta/0.jpg\n2\t-inf\ta/0.jpg\n")
    (note,) = pack(tmp_path / "a.lst", tmp_path / "a.rec").notes
    assert "NaN or infinite" in note and "2, from line 2" in note


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("# My classes\nb\n\na\n#\n", ["b", "a", "#"]),
        ('"label"\n"b"\na\nname\n', ["label", "b", "a", "name"]),
        ("Class name\nb\na\n", None),
    ],
)
def test_no_heading_or_comment_shifts_the_labels(tmp_path, text, names):
    (tmp_path / "names.txt").write_text(text)
    arguments = folder(tmp_path / "in", a=1, b=1), tmp_path / "a.rec"
    with pytest.raises(ValueError, match="would replace the input"):
        pack(arguments[0], tmp_path / "names.txt", classes=tmp_path / "names.txt", overwrite=True)
    if names is None:
        with pytest.raises(RecordIOError, match=r"line 1: .* may be a heading"):
            pack(*arguments, classes=tmp_path / "names.txt")
    else:
        assert pack(*arguments, classes=tmp_path / "names.txt").classes == names
