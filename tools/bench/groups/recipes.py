"""The recipes that people train with today, as they are written for timm and torchvision."""

from tools.bench.groups.cast import SHORT, images
from tools.bench.model import IMAGES, OURS, Group, Module, Row

recipes = Module(OURS, "contenders.recipes")
dali_views = Module("dali", "contenders.dali_views")

# A DataLoader makes DINO's ten views of only a few dozen images a second.
_FEW = images("full", 512)


def _views(name, work):
    ours = recipes.ours(_FEW, work)
    loaders = {"PyTorch": recipes.data_loader(_FEW, work)}
    return [
        Row(f"{name}, beside a `DataLoader`", IMAGES, ours, loaders, times=6),
        Row(f"{name}, beside DALI", IMAGES, ours, {"DALI": dali_views.loader(_FEW, work)}, times=3),
    ]


GROUPS = [
    Group(
        "recipes",
        "Pasted recipes and views",
        """
recordio is given timm's or torchvision's own objects, on full-size photographs. timm's recipe is
`create_transform(224, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25)`. SimCLR has two
views of 224 pixels, and DINO two of 224 and eight of 96, each with its own crop, colour jitter, gray and
blur. An image counts once, however many views it has. Every contender decodes it once.

The peers do less where that is faster. PyTorch works on Pillow's images and blurs with Pillow's box filters,
which is quicker than on tensors. DALI does not antialias, and jitters colour with one matrix and not in a
random order.
""",
        [
            Row(
                "timm's recipe as pasted",
                IMAGES,
                recipes.ours(SHORT, "timm"),
                {"PyTorch": recipes.data_loader(SHORT, "timm")},
                times=5,
            ),
            *_views("SimCLR's two views", "simclr"),
            *_views("DINO's 2 + 8 views", "dino"),
        ],
    )
]
