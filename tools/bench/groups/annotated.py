"""Segmentation and detection."""

from tools.bench.model import IMAGES, OURS, Count, Group, Input, Module, Photos, Row

_ours, _peer = Module(OURS, "contenders.annotated"), Module("torch", "contenders.annotated")
_PHOTOS = Input("annotated", _ours.make(Photos, Count(768, 64)))
_ENLARGED = Input("annotated-768", _ours.make(Photos, Count(384, 64), 768))

GROUPS = [
    Group(
        "annotated",
        "Masks and boxes",
        """
Shuffled batches of 16, cropped to 512 x 512, mirrored at random and normalised, with a mask or with 1 to 12
boxes and their labels. A resized crop takes a quarter to all of a photograph. The plain crop is of
photographs whose shorter side is 768. Boxes are sanitized. The peer is torchvision's v2 transforms in a
`DataLoader`, which reads JPEG and PNG files and holds the boxes in memory.
""",
        [
            Row(name, IMAGES, _ours.ours(file, work), {"torchvision": _peer.torchvision(file, work)}, times=4)
            for name, file, work in [
                ("Segmentation, resized crop", _PHOTOS, "mask"),
                ("Segmentation, plain crop", _ENLARGED, "window"),
                ("Detection, resized crop", _PHOTOS, "boxes"),
            ]
        ],
    )
]
