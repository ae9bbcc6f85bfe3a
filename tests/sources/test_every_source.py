"""What every source has: the batches of its packed copy, `info`, `verify`, and a server's confinement."""

import json
import os
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner

from recordio import CorruptRecordError, Dataset, RecordIOError, RecordIter
from recordio import transforms as T
from recordio.cli.main import main
from recordio.packing import pack
from recordio.records.reader import Reader
from recordio.sources.rec.header import split_header
from recordio.upkeep.info import info
from recordio.upkeep.verify import verify
from tests.sources import containers, test_annotated
from tests.sources.test_folders import classed, mask, put
from tests.support import contents

# In the order that class folders give.
LABELS = sorted(containers.LABELS)
NAMES = [containers.CLASSES[label] for label in LABELS]
FILES = {
    f"{name}/{n:02}.jpg": image for n, (name, image) in enumerate(zip(NAMES, containers.IMAGES, strict=True))
}
ROWS = list(zip(FILES, LABELS, NAMES, strict=True))
TABLES = {
    "t.lst": "".join(f"{n}\t{label}\t{path}\n" for n, (path, label, _) in enumerate(ROWS)),
    "t.csv": "label,id\n" + "".join(f"{name},{path[:-4]}\n" for path, _, name in ROWS),
    "t.jsonl": "".join(json.dumps({"path": path, "label": name}) + "\n" for path, _, name in ROWS),
}
LABELLED = ["folder", *TABLES, "folders.tar", *containers.CONTAINERS]


def labelled(folder, format):
    if format in containers.CONTAINERS:
        return containers.labelled(folder, format, labels=LABELS)
    if format == "folders.tar":
        containers.tar(folder / format, [(f"train/{path}", image) for path, image in FILES.items()])
        return folder / format
    put(folder / "set", FILES)
    return folder / "set" if format == "folder" else put(folder / "set", {format: TABLES[format]}) / format


def with_masks(folder):
    return put(folder, {"images/0.jpg": 0, "images/1.jpg": 1, "masks/0.png": mask(1), "masks/1.png": mask(2)})


def with_captions(folder):
    return put(folder, {"a/0.jpg": 0, "b/1.jpg": 1, "b/1.txt": "one", "b/2.jpg": 2, "b/2.txt": "two"})


def with_several_labels(folder, name="t.csv"):
    return put(folder, {"0.jpg": 0, "1.jpg": 1, name: "file_name,label,n\n0.jpg,a|b,\n1.jpg,b,3\n"}) / name


OTHERS = {
    "masks": (with_masks, {}),
    "captions": (with_captions, {}),
    "several labels": (with_several_labels, {}),
    "several labels among fields": (lambda folder: with_several_labels(folder, "metadata.csv"), {}),
    "coco": (test_annotated.coco, {}),
    "coco's masks": (test_annotated.coco, {"annotations": ["masks", "keypoints"]}),
    "yolo": (test_annotated.yolo, {}),
    "voc": (test_annotated.voc, {}),
}


def epoch(source, **options):
    steps = [T.RandomResizedCrop(16), T.RandomHorizontalFlip()]
    return list(map(contents, RecordIter(source, 4, shuffle=True, seed=3, transform=steps, **options)))


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.mark.parametrize("format", LABELLED)
def test_the_same_samples_give_the_same_batches(tmp_path, format):
    source = labelled(tmp_path, format)
    before = sorted(tmp_path.rglob("*"))
    batches = epoch(source)
    assert sorted(tmp_path.rglob("*")) == before
    pack(source, tmp_path / "packed.rec")
    assert (
        batches == epoch(tmp_path / "packed.rec") == epoch(containers.rec(tmp_path / "a.rec", labels=LABELS))
    )
    assert Dataset(source).classes == Dataset(tmp_path / "packed.rec").classes


@pytest.mark.parametrize("name", OTHERS)
def test_a_packed_copy_gives_the_same_batches(tmp_path, name):
    make, options = OTHERS[name]
    source = make(tmp_path / "in")
    pack(source, tmp_path / "a.rec", **options)
    # Only image records have room for an id, which is a batch's `index`.
    compared = slice(1 if options else None)
    for ours, packed in zip(epoch(source, **options), epoch(tmp_path / "a.rec"), strict=True):
        assert ours[compared] == packed[compared]
    assert Dataset(source, **options).classes == Dataset(tmp_path / "a.rec").classes


@pytest.mark.parametrize("format", LABELLED)
def test_parts_together_are_the_whole(tmp_path, format):
    source = labelled(tmp_path, format)
    for part in range(3):
        pack(source, tmp_path / f"part{part}.rec", num_parts=3, part_index=part)
    assert epoch(tmp_path / "part*.rec") == epoch(source)


def test_boxes_are_packed_as_mxnet_lays_them_out_and_added_by_name(tmp_path):
    source, out = test_annotated.coco(tmp_path / "in"), tmp_path / "a.rec"
    pack(source, out, classes=["dog", "cat", "bird"])
    pack(source, out, append=True)
    first, again = (split_header(Reader(out)[at])[1].tolist() for at in (1, 5))
    assert first == again == [2, 5, 1, 0.25, 0.25, 0.75, 0.75]
    assert Dataset(out).labels[7].tolist() == [0]
    with pytest.raises(ValueError, match="--center-crop does not apply"):
        pack(source, tmp_path / "b.rec", center_crop=True)


def test_resizing_keeps_captions_and_is_refused_beside_masks(tmp_path):
    pack(with_captions(tmp_path / "one"), tmp_path / "a.rec", resize=3)
    sample = Dataset(tmp_path / "a.rec")[1]
    assert (sample["image"].shape, sample["label"], sample["caption"]) == ((3, 4, 3), 1, "one")
    with pytest.raises(ValueError, match="no masks"):
        pack(with_masks(tmp_path / "two"), tmp_path / "b.rec", resize=3)


def test_skipping_keeps_the_good_samples_when_the_first_is_bad(tmp_path):
    source = put(with_masks(tmp_path / "in"), {"masks/0.png": b"junk"})
    with pytest.raises(RecordIOError, match=r"images/0\.jpg"):
        pack(source, tmp_path / "a.rec")
    summary = pack(source, tmp_path / "a.rec", skip_bad=True)
    assert (summary.records, set(Dataset(tmp_path / "a.rec")[0]["mask"].flat)) == (1, {2})


def test_a_zip_of_class_folders_is_packed(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as out:
        for path, image in FILES.items():
            out.writestr(path, image)
    pack(tmp_path / "a.zip", tmp_path / "a.rec")
    assert epoch(tmp_path / "a.rec") == epoch(labelled(tmp_path, "folder"))


@pytest.mark.parametrize("format", LABELLED)
def test_info_and_verify_say_what_they_say_of_a_packed_copy(tmp_path, format):
    source = labelled(tmp_path, format)
    pack(source, tmp_path / "a.rec")
    ours, packed = info(source), info(tmp_path / "a.rec")
    for name in ("samples", "layout", "classes", "class_counts", "images"):
        assert ours[name] == packed[name]
    assert run("verify", source, "--decode").output == "Checked 23 samples: all is well.\n"
    assert "Samples     23" in run("info", source).output


@pytest.mark.parametrize("name", OTHERS)
def test_info_and_verify_take_any_source(tmp_path, name):
    make, options = OTHERS[name]
    source = make(tmp_path / "in")
    flags = ["--annotations", ",".join(options["annotations"])] if options else []
    assert run("info", source, *flags).exit_code == run("verify", source, "--decode", *flags).exit_code == 0
    facts = json.loads(run("info", source, "--json", *flags).stdout)
    assert facts["images"]["formats"] == {"JPEG": len(Dataset(source))}


def test_verify_names_what_is_missing_cut_off_or_in_both_sets(tmp_path):
    train, val = classed(tmp_path / "train", a=3, b=2), classed(tmp_path / "val", a=1)
    os.truncate(train / "a/001.png", 60)
    (train / "b/gone.png").symlink_to("nowhere")
    report = verify([train, val])
    assert [fault.path for fault in report.faults] == [f"{train}/a/001.png", f"{train}/b/gone.png"]
    assert report.duplicates == [[(f"{train}/a/000.png", None), (f"{val}/a/000.png", None)]]
    assert run("verify", train).exit_code == 1


def test_the_commands_take_a_sources_options(tmp_path):
    put(tmp_path, {"in/0.jpg": 0, "t.csv": "x,colour,shape\n0,red,round\n"})
    flags = ["--root", tmp_path / "in", "--image", "x", "--label", "shape"]
    assert "round" in run("info", tmp_path / "t.csv", *flags).output
    assert run("pack", tmp_path / "t.csv", tmp_path / "a.rec", *flags).exit_code == 0
    assert Dataset(tmp_path / "a.rec").classes == ["round"]
    assert "does not apply to .rec files" in run("verify", tmp_path / "a.rec", *flags).output
    assert "needs no index" in run("index", tmp_path / "in").output


def test_a_server_gives_the_same_batches_and_lists_its_sources(tmp_path):
    from tests.service.support import fetch, serving

    sources = {}
    for at, format in enumerate(LABELLED):
        (tmp_path / str(at)).mkdir()
        sources[os.path.relpath(labelled(tmp_path / str(at), format), tmp_path)] = {}
    for at, (make, options) in enumerate(OTHERS.values(), len(sources)):
        sources[os.path.relpath(make(tmp_path / str(at)), tmp_path)] = options
    with serving(tmp_path) as url:
        for name, options in sources.items():
            assert epoch(name, service=url, **options) == epoch(tmp_path / name, **options)
        listed = json.loads(fetch(url, "/browse/datasets")[1])["names"]
        assert {"0/set", "1/set/t.lst", "4/folders.tar", "7/data.parquet", "9", "10"} <= set(listed)
        assert not any("cat" in name for name in listed)


def test_a_server_notices_a_new_file(tmp_path):
    from tests.service.support import serving

    classed(tmp_path / "set", a=2, b=2)
    with serving(tmp_path) as url:
        before = RecordIter("set", 4, service=url)
        put(tmp_path, {"set/b/new.png": 9})
        assert (len(before), len(RecordIter("set", 4, service=url))) == (1, 2)


@pytest.mark.parametrize("decoder", ["pillow", "kernels"])
def test_no_option_path_or_link_leads_out_of_the_served_folder(tmp_path, monkeypatch, decoder):
    from tests.service.support import post, serving

    monkeypatch.setenv("RECORDIO_DECODER", decoder)
    inside, outside = classed(tmp_path / "in" / "set", a=1, b=1).parent, classed(tmp_path / "in not", a=1)
    put(outside, {"names.txt": "a\nb\nhidden words\n"})
    put(inside, {".env": "hidden words\n", "good.csv": "file,label\nset/a/000.png,1\n"})
    for name, path in {
        "up": "../in not/a/000.png",
        "whole": outside / "a/000.png",
        "door": "door/a/000.png",
    }.items():
        put(inside, {f"{name}.csv": f"file,label\nset/a/000.png,1\n{path},2\n"})
    (inside / "door").symlink_to(outside)
    (classed(inside / "linked", a=1) / "b").symlink_to(outside / "a")
    (classed(inside / "mixed", a=1) / "a/link.png").symlink_to(outside / "a/000.png")
    with serving(inside) as url:
        for name, options, status in [
            ("good.csv", {"root": "."}, 200),
            ("up.csv", {"allow_outside": True}, 403),
            ("good.csv", {"root": str(outside)}, 403),
            ("good.csv", {"root": ".."}, 403),
            ("good.csv", {"root": "door"}, 404),
            ("set", {"classes": "../in not/names.txt"}, 403),
            ("set", {"classes": "door/names.txt"}, 404),
            ("set", {"classes": ".env"}, 404),
            (".env", {"format": "table"}, 404),
            ("{set,..}/x", {}, 404),
            ("{..,set}/x", {}, 403),
            ("door", {}, 404),
            ("linked", {}, 404),
        ]:
            answer = post(url, name=name, **options)
            assert answer[0] == status and "hidden words" not in str(answer), (name, options, answer)
        for name in ("up.csv", "whole.csv"):
            with pytest.raises(RecordIOError, match="outside the root"):
                RecordIter(name, 2, service=url)
        for name in ("door.csv", "mixed"):
            with pytest.raises(CorruptRecordError, match="link that leads outside"):
                list(RecordIter(name, 2, service=url))
            [batch] = RecordIter(name, 2, service=url, on_error="skip")
            assert (batch.num_batch_padd, np.count_nonzero(batch.position == 1)) == (1, 0)
