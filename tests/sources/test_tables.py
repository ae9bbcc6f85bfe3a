import csv
import json

import numpy as np
import pytest

from recordio import Dataset, RecordIter
from recordio.errors import RecordIOError
from recordio.sources.options import AmbiguousSource
from tests.sources.test_folders import mask, put
from tests.storage.conftest import no_cloud, store  # noqa: F401
from tests.support import GOLDEN, contents, picture


@pytest.fixture
def opened(tmp_path):
    put(tmp_path, {"a.png": 0, "b c.png": 1, "007.png": 2})

    def open(text, name="t.csv", **options):
        return Dataset(put(tmp_path, {name: text}) / name, **options)

    return open


def labels_of(data):
    return [np.asarray(label).tolist() for label in data.labels]


NAMED = {
    "plain": "filename,label\na.png,dog\nb c.png,cat\n007.png,dog\n",
    "any order": "Label;Image Path\ndog;a.png\ncat;b c.png\ndog;007.png",
    "ids": "id,breed\na,dog\nb c,cat\n007,dog\n",
    "unusual names": "pic,animal\na.png,dog\nb c.png,cat\n007.png,dog\n",
    "pandas": ",file,class,width\n0,a.png,dog,8\n1,b c.png,cat,8\n2,007.png,dog,8\n",
    "title": "Pets of 2024,\nsep=,\n,\nimage,label\na.png,dog\n\nb c.png,cat\nimage,label\n007.png,dog\n",
    "no heading": "a.png\tdog\nb c.png\tcat\n007.png\tdog\n",
    "utf-16": '"file"\t"label"\r\n"a.png"\t"dog"\r\n"b c.png"\t"cat"\r\n"007.png"\t"dog"\r\n'.encode(
        "utf-16"
    ),
    "json": '// Pets\n{"file": "a.png", "label": "dog"}\n\n{"label": "cat", "file": "b c"}\n'
    '{"file": "007", "label": "dog"}',
}


@pytest.mark.parametrize("form", NAMED)
def test_names_of_classes_as_people_save_them(opened, form):
    data = opened(NAMED[form])
    assert (data.kind, data.classes, labels_of(data)) == ("images", ["cat", "dog"], [1, 0, 1])
    assert all(np.array_equal(image, picture(seed, 8, 6)) for seed, (image, _) in enumerate(data))


@pytest.mark.parametrize(
    ("text", "options", "labels"),
    [
        ("5\t3.000000\ta.png\n9\t0.5\t007.png\n", {}, [3, 0.5]),
        ("a.png 3\n007.png 10\n", {}, [3, 10]),
        ("label,id,path\n3,0,a.png\n10,1,007.png\n", {}, [3, 10]),
        ("image,width,label\na.png,8,3\n007.png,8,10\n", {}, [3, 10]),
        ("image;age\na.png;3,5\n007.png;10\n", {}, [3.5, 10]),
        ("image,mel,nv\na,1.0,0.0\n007,0.0,1.0\n", {}, [[1, 0], [0, 1]]),
        ("image,x,y,z\na,1,2,3\n007,4,5,6\n", {"label": ["z", "x"]}, [[3, 1], [6, 4]]),
        ("Id,Target\na,16 0\n007,5\n", {}, [[16, 0], [5]]),
        ("1\ta.png\t7\n1\t007.png\t8\n", {}, [7, 8]),  # InsightFace
        ("0\ta.png\t7\t1\t1\t5\t5\n0\t007.png\t8\t1\t1\t5\t5\n", {}, [7, 8]),
        ("2\n5_o_Clock Bald \na.png -1  1\n007.png  1 -1\n", {}, [[-1, 1], [1, -1]]),  # CelebA
        ("2\n5_o_Clock Bald \na.png -1  1\n007.png  1 -1\n", {"label": "Bald"}, [1, -1]),
    ],
)
def test_numbers(opened, text, options, labels):
    data = opened(text, "t.txt", **options)
    assert (labels_of(data), data.classes) == (labels, None)
    assert np.array_equal(data[1][0], picture(2, 8, 6))


@pytest.mark.parametrize("cell", ["cat|dog", "cat; dog", '"cat,dog"', "cat dog", "\"['cat', 'dog']\""])
def test_several_labels_in_a_cell(opened, cell):
    data = opened(f"file,label\na.png,{cell}\nb c.png,cat\n007.png,dog\n")
    assert data.classes == ["cat", "dog"]
    assert next(iter(RecordIter(data, 3))).data[1].tolist() == [[0, 1], [0, -1], [1, -1]]


def test_a_name_of_several_words_is_one_class_or_the_doubt_is_named(opened):
    rows = "a.png,golden retriever\nb c.png,hot dog\n007.png,dog\n"
    names = ["dog", "golden retriever", "hot dog"]
    assert opened("file,label\n" + rows).classes == names
    with pytest.raises(AmbiguousSource, match=r"one class or several.*classes="):
        opened("file,labels\n" + rows)
    assert labels_of(opened("file,labels\n" + rows, classes=names)) == [1, 2, 0]


def test_paths_alone_have_the_classes_of_their_folders(tmp_path):
    put(tmp_path, {"x/n2/0.png": 0, "x/n1/0.png": 1, "t.txt": "x/n2/0.png\nx/n1/0.png\n"})
    data = Dataset(tmp_path / "t.txt")
    assert (data.classes, labels_of(data)) == (["n1", "n2"], [1, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.png,cat\n007.png,\n", "line 3: its label is blank"),
        ("file,label\na.png,cat\n007.png,#N/A\n", "line 3: its label is '#N/A'"),
        ("file,label\na.png,1\nb c.png,2\n007.png,O\n", "line 4: its label 'O' is no number"),
        ("file,label\na.png,cat\n007.png,Cat.\n", "line 3: 'Cat.' may be 'cat'"),
        ("file,age,size\na.png,1,2\n007.png,3,n/a\n", "line 3: in the column 'size'"),
        ("file,label\na.png,cat\n,dog\n", "line 3: its file is blank"),
        ("file,label\na.png,cat\n007.png,cat,dog\n", "line 3: 3 cells"),
        ("file,label\na.png,16777217\n", "line 2: .*float32"),
        ('file,text\na.png,"open\n007.png,"two"\n', "line 2: a quote opens"),
        ('file,text\na.png,"open\n007.png,two\n', "line 2: a quote opens"),
        ("file,text\na.png,caf\xe9\n".encode("latin-1"), "line 2: its text is not UTF-8"),
        ("file,label,label\na.png,1,2\n", "two columns are called"),
        ("file,class,category\na.png,x,y\n", "class and category .* label="),
        ("file,colour,shape\na.png,red,round\n", "label="),
        ("left,right,label\na.png,007.png,1\n", "left and right .* image="),
        ("filename,class,xmin,ymin,xmax,ymax\na.png,cat,0,0,1,1\n", "a row for each box"),
        ('{"file": "a.png"}\n{"file": \n', "line 2: this is not JSON"),
        ("file,label\n", "no rows|no line is a row"),
    ],
)
def test_what_would_be_misread_is_refused_with_its_cause(opened, text, message):
    with pytest.raises(RecordIOError, match=message):
        opened(text)


def test_captions_keep_their_quotes_commas_and_line_breaks(tmp_path, opened):
    captions = ['a "dog",\n\n# b.png,x\nrunning', "12", 'two\n"lines"'] * 3000
    with open(tmp_path / "big.csv", "w", newline="") as file:
        csv.writer(file).writerows([("caption", "image"), *((caption, "a.png") for caption in captions)])
    data = Dataset(tmp_path / "big.csv")
    everything = np.arange(len(data))
    assert [text for rows in data.source.scan(everything) for text in rows.columns["caption"]] == captions


def test_the_values_of_json_lines_keep_their_types(opened, tmp_path):
    put(tmp_path, {"m.png": mask(4)})
    rows = [
        {"file_name": "a.png", "mask": "m.png", "label": "x", "n": 1, "words": ["p"], "o": {"v": [[1, 2.5]]}},
        {"file_name": "007.png", "label": "w", "words": [], "o": {"v": []}},
    ]
    one, two = opened("\n".join(map(json.dumps, rows)), "metadata.jsonl")
    assert (one["label"], one["n"], one["words"], one["o.v"].tolist()) == (1, 1, ["p"], [[1, 2.5]])
    assert (two["label"], two["n"], two["words"], two["o.v"].shape, two["mask"]) == (
        0,
        None,
        [],
        (0, 2),
        None,
    )
    assert set(one["mask"].flat) == {4}


@pytest.mark.parametrize("text", ["file,label\nin.png,1\n{},2\n", "0\t1\tin.png\n\n1\t2\t{}\n"])
def test_no_path_leads_outside_the_root_unasked(tmp_path, opened, text):
    put(tmp_path, {"set/in.png": 5})
    for path in ("../a.png", "x/../../a.png", "..\\a.png", tmp_path / "a.png", "http://127.0.0.1:9/a.png"):
        with pytest.raises(RecordIOError, match=r"line 3: .*outside the root.*allow_outside=True"):
            opened(text.format(path), "set/t.txt")
    for path in ("../a.png", tmp_path / "a.png"):
        assert np.array_equal(
            opened(text.format(path), "set/t.txt", allow_outside=True)[1][0], picture(0, 8, 6)
        )
    assert len(opened(text.format(tmp_path / "set/in.png"), "set/t.txt")) == 2


def test_the_wrong_root_is_told_at_once(tmp_path):
    put(tmp_path, {"train/a.png": 0, "t.csv": "id,label\na,1\n"})
    with pytest.raises(FileNotFoundError, match=f"It is in {tmp_path.as_posix()}/train: pass that as root="):
        Dataset(tmp_path / "t.csv")
    assert len(Dataset(tmp_path / "t.csv", root=tmp_path / "train")) == 1
    with pytest.raises(RecordIOError, match=r"a\.jpg or a\.png"):
        Dataset(put(tmp_path, {"train/a.jpg": 0}) / "t.csv", root=tmp_path / "train")


def test_a_validation_table_that_lacks_a_class_is_not_renumbered(opened):
    names = opened(NAMED["plain"], "train.csv").classes
    with pytest.raises(AmbiguousSource, match=r"'dog' would be label 0.*classes="):
        opened("filename,label\na.png,dog\n", "val.csv")
    assert labels_of(opened("filename,label\na.png,dog\n", "val.csv", classes=names)) == [1]


def test_rows_of_several_splits_are_pointed_out(opened):
    with pytest.warns(UserWarning, match="has test and train"):
        opened("file,label,split\na.png,1,train\n007.png,2,test\n")


def test_a_list_of_boxes_is_what_mxnet_packed_from_it():
    folder = GOLDEN / "det/basic"
    listed, packed = Dataset(folder / "data.lst", root=folder / "src"), Dataset(folder / "data.rec")
    assert listed.kind == "detection"
    for ours, theirs in zip(listed, packed, strict=True):
        assert all(map(np.array_equal, ours[1:], theirs[1:]))


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_table_at_a_url_is_the_same_dataset(store, scheme):  # noqa: F811
    put(store.folder / "data", {"a.png": 0, "b #%20.png": 1, "t.csv": "file,label\na.png,x\nb #%20.png,y"})
    url = "s3://data/t.csv" if scheme == "s3" else f"{store.url}/data/t.csv"
    remote = Dataset(url, storage_options=store.options if scheme == "s3" else None)
    local = Dataset(store.folder / "data/t.csv")
    assert list(map(contents, RecordIter(remote, 2))) == list(map(contents, RecordIter(local, 2)))
    assert remote.fingerprint == local.fingerprint


@pytest.mark.parametrize("title", ["Pet report", "My training list", "All of my pets"])
def test_the_words_of_a_title_are_no_columns_of_a_list(opened, title):
    data = opened(f"{title}\n7\t1\ta.png\n8\t0\tb c.png\n", "t.lst")
    assert labels_of(data) == [1, 0] and RecordIter(data, 2).next().index.tolist() == [7, 8]


# In GBK, the first also reads as UTF-8, and the second holds the byte of a backslash.
@pytest.mark.parametrize("name", ["图片.png", "乗.png"])
@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
def test_a_list_may_be_in_windows_own_encoding(opened, tmp_path, monkeypatch, name, encoding):
    put(tmp_path, {name: 1, "猫.png": 2})
    text = f"0\t0\tlost é.png\n1\t1\t{name}\n2\t2\t猫.png\n".encode(encoding)
    monkeypatch.setattr("locale.getencoding", lambda: "cp936")
    data = opened(text, "t.lst")
    wanted = opened("1\t1\tb c.png\n2\t2\t007.png\n", "plain.lst")
    assert all(np.array_equal(data[at + 1][0], wanted[at][0]) for at in range(2))


@pytest.mark.parametrize("encoding", ["gbk", "cp1252"])
def test_a_list_whose_letters_are_lost_blames_its_encoding(opened, tmp_path, encoding):
    put(tmp_path, {"方块.png": 1})
    with pytest.raises(FileNotFoundError, match="not saved as UTF-8"):
        opened("0\t0\t方块.png\n".encode(encoding, "replace"), "t.lst")


def test_a_path_that_is_not_allowed_is_never_looked_for(opened, monkeypatch):
    asked = []
    monkeypatch.setattr("os.path.isfile", asked.append)
    with pytest.raises(RecordIOError, match="allow_outside"):
        opened("0\t0\t/elsewhere/é.png\n".encode(), "t.lst")
    assert not [path for path in asked if str(path).startswith("/elsewhere")]
