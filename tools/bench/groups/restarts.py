"""JPEGs that `recordio pack` encoded, which have restart markers."""

from tools.bench.groups.cast import SHORT, beton, dali, ffcv, images, ours, tar, tfdata, turbo
from tools.bench.model import IMAGES, OURS, SHARE, Count, Group, Input, Module, Row

own, with_dali, with_torch = (Module(name, "contenders.restarts") for name in (OURS, "dali", "torch"))

_MOSAICS = images("large", 16, 4)
_ONCE_256 = Input("packed-256", own.packed(SHORT, resize=256))
_ONCE_2K = Input("packed-2k", own.packed(_MOSAICS, (2040, 1356), quality=95))
_ONCE_LARGE = Input("packed-large", own.packed(_MOSAICS, quality=90))
RESIZED = Input("packed-256-4096", own.repeated(_ONCE_256, Count(4, 1)))
WIDE = Input("packed-2k-256", own.repeated(_ONCE_2K, 16))
LARGE = Input("packed-large-48", own.repeated(_ONCE_LARGE, 3))

GROUPS = [
    Group(
        "restarts",
        "Images that `pack` encoded",
        """
`recordio pack` writes a restart marker every four MCUs, and the loader skips the intervals outside its crop.
Every contender reads the same JPEGs. In the first row the peers do not antialias, and only those that could
be the fastest run. The larger images are mosaics of photographs. The 2K ones are 2040 x 1356, and are also
mirrored and normalised.
""",
        [
            Row(
                "`train` on a file from `pack --resize 256`",
                IMAGES,
                ours.loader(RESIZED, "train"),
                {
                    "DALI": dali.loader(RESIZED, "train", antialias=False),
                    "tf.data": tfdata.loader(RESIZED, "train"),
                    "FFCV": ffcv.loader(beton(RESIZED), "train"),
                },
                times=6,
            ),
            Row(
                "`RandomCrop(256)` of 2K images",
                IMAGES,
                own.crops(WIDE),
                {"DALI": with_dali.crops_with_dali(WIDE), "PyTorch": with_torch.crops_with_pytorch(WIDE)},
                times=10,
            ),
            Row(
                "12-megapixel JPEG from `pack`, batches of 4",
                IMAGES,
                ours.loader(LARGE, "train", batch=4),
                {
                    "DALI": dali.loader(LARGE, "train", batch=4),
                    "TurboLoader": turbo.loader(tar(LARGE), "train", batch=4),
                },
                times=2.5,
            ),
            Row("Bytes that the markers add, `--resize 256`", SHARE, own.marker_cost(SHORT, 256)),
        ],
    )
]
