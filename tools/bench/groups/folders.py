"""Loose files, in class folders and named in a table."""

from tools.bench.groups.cast import FACE, FULL, ours
from tools.bench.model import IMAGES, MEMORY, OURS, SECONDS, Count, Group, Input, Module, Row

loose, dali, pytorch, tfdata = (
    Module(name, "contenders.loose") for name in (OURS, "dali", "torch", "tfdata")
)

FOLDER = Input("full-4096-folders", loose.class_folders(FULL), "train")
TABLE = Input(FOLDER.name, FOLDER.make, "train.csv")
FACES = Input("face-16384-folders", loose.class_folders(FACE), "train")
MILLION = Input("million-files", loose.many_files(Count(1_000_000, 5000)), "train")


def _peers(source):
    return {
        "DALI": dali.with_dali(source),
        "ImageFolder": pytorch.with_pytorch(source),
        "tf.data": tfdata.with_tfdata(source),
    }


def _loading(name, source):
    own = ours.loader(source, "train")
    return [
        Row(f"`train`, {name}", IMAGES, own, _peers(source), times=3.5),
        Row(f"`train`, {name}, against a `.rec`", IMAGES, own, {"A `.rec`": ours.loader(FULL, "train")}, 0.9),
    ]


_OPENING = (
    loose.opening(MILLION, "recordio import Dataset"),
    {"ImageFolder": pytorch.opening(MILLION, "torchvision.datasets import ImageFolder")},
)

GROUPS = [
    Group(
        "folders",
        "Folders and tables",
        """
The headline's 4,096 photographs as loose files in the page cache: in 1,000 class folders, and named in a CSV
with their classes as text. Each peer has the settings of the headline, but reads the files itself. For the
table, a peer is handed the list of paths and labels. TurboLoader reads no loose files.

A million empty files in 1,000 folders are opened, which lists them and numbers their classes. The memory is
what opening adds to the process.
""",
        [
            *_loading("class folders", FOLDER),
            *_loading("a CSV of paths", TABLE),
            Row(
                "`face`, class folders, against a `.rec`",
                IMAGES,
                ours.loader(FACES, "face"),
                {"A `.rec`": ours.loader(FACE, "face")},
            ),
            Row("Opening a folder of a million files", SECONDS, *_OPENING, times=2),
            Row("Memory for a folder of a million files", MEMORY, *_OPENING, under=150),
        ],
    )
]
