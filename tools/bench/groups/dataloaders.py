"""PyTorch's own ways of loading: a `DataLoader`, and worker processes."""

from tools.bench.groups.cast import FACE, images, make
from tools.bench.model import IMAGES, OURS, Count, Group, Input, Module, Photos, Row
from tools.bench.timing import THREADS

_ours = Module(OURS, "contenders.dataloaders")
_theirs = Module("torch", "contenders.image_folder")
_PACKED = images("full", 2000, 50)
_FOLDERS = Input("folders", make.class_folders(Photos, Count(2000, 50)), "")


def _image_folder(workers, **options):
    return {
        f"`ImageFolder`, {name}": _theirs.loader(_FOLDERS, workers, on_tensors, **options)
        for name, on_tensors in (("tensors", True), ("Pillow", False))
    }


dataloaders = Group(
    "dataloaders",
    "In PyTorch's `DataLoader`",
    """
`train` on full-size photographs, with `recordio.Dataset` in the place of `ImageFolder` and torchvision's `v2`
transforms. `ImageFolder` has persistent workers. Ours start again with each epoch, as they do by default.

The Python function holds the GIL for about a millisecond an image. There ours is a `Loader`.
""",
    [
        Row("Two workers", IMAGES, _ours.in_dataloader(_PACKED, THREADS), _image_folder(THREADS), times=3),
        Row(
            "Two workers, through `ConcatDataset`",
            IMAGES,
            _ours.in_dataloader(_PACKED, THREADS, joined=True),
            _image_folder(THREADS),
            times=1,
        ),
        Row(
            "A Python function, `num_workers=2`",
            IMAGES,
            _ours.with_function(_PACKED, THREADS),
            {
                "`ImageFolder`": _theirs.loader(_FOLDERS, THREADS, True, function=True),
                "`Loader` with threads": _ours.with_function(_PACKED, 0),
            },
            times=1,
        ),
        Row("`dataset[i]`, 112 x 112 with no transform", IMAGES, _ours.untransformed(FACE)),
    ],
)

GROUPS = [dataloaders]
