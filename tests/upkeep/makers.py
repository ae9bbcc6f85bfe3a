"""Small datasets, and ways to look at them, for the toolbox's tests."""

import shutil

from recordio import Reader, Writer
from recordio.sources.rec.header import split_header
from tests.support import GOLDEN, encoded, picture


def images(path, labels, classes=None, seed=0, keys=None):
    with Writer(path, classes=classes) as out:
        for at, label in enumerate(labels):
            out.write_image(encoded(picture(seed + at)), label, key=keys and keys[at])
    return path


def foreign(name, folder):
    """A copy of a golden file, with whatever lies beside it."""
    shutil.copytree((GOLDEN / name).parent, folder, dirs_exist_ok=True)
    return folder / name.rpartition("/")[2]


def keyed(path):
    with Reader(path) as records:
        return list(zip(records.keys, records, strict=True))


def patch(path, offset, data, replacing=None):
    old = path.read_bytes()
    path.write_bytes(old[:offset] + data + old[offset + (len(data) if replacing is None else replacing) :])


def as_insightface_loads(path):
    """Each image's label and bytes, by the steps of InsightFace's loaders. Checks each identity's range."""
    with Reader(path) as records:
        flag, (end, last), *_ = split_header(records.get(0))
        assert flag > 0
        faces = {}
        for key in range(1, int(end)):
            flag, label, _, _, body = split_header(records.get(key))
            assert body[:2] == b"\xff\xd8"
            faces[key] = int(label[0] if flag else label), bytes(body)
        people = [range(*map(int, split_header(records.get(key))[1])) for key in range(int(end), int(last))]
        assert len(records) == last
    assert [key for person in people for key in person] == list(faces)
    assert [{faces[key][0] for key in person} for person in people] == [
        {label} for label in sorted({label for label, _ in faces.values()})
    ]
    return list(faces.values())
