"""Photographs with a mask or boxes: the inputs, our loader, and torchvision's v2 transforms in a DataLoader.

Each side imports its own library only when it is called, as they run in different environments.
"""

import io
import json
from itertools import cycle, islice
from pathlib import Path

from tools.bench.contenders.common import MEAN, STD, ImageEpoch
from tools.bench.timing import THREADS

SIDE, BATCH = 512, 16


def make(out, photos, count, shorter_side=None):
    """`out` has masks and `boxes.rec` beside it boxes. The peer gets the same as JPEG, PNG and JSON files."""
    import numpy as np
    from PIL import Image, ImageDraw, ImageOps

    import recordio
    from tools.bench.makers import photographs

    folder, rng, objects = Path(out).parent, np.random.default_rng(0), []
    with recordio.Writer(out) as masks, recordio.Writer(folder / "boxes.rec") as boxed:
        for number, path in enumerate(islice(cycle(photographs(photos)), count)):
            jpeg, image = path.read_bytes(), Image.open(path)
            if shorter_side or image.getexif():  # The peer would not turn it by its EXIF.
                image = ImageOps.cover(image.convert("RGB"), (shorter_side or min(image.size),) * 2)
                image.save(file := io.BytesIO(), "JPEG", quality=90)
                jpeg = file.getvalue()
            corners = rng.uniform(0, 0.45, (1 + number % 12, 2, 2))
            corners[:, 1] += 0.5
            boxes, labels = (corners * image.size).reshape(-1, 4), rng.integers(1, 21, len(corners))
            mask = Image.new("L", image.size)
            for box, label in zip(boxes.tolist(), labels.tolist(), strict=True):
                ImageDraw.Draw(mask).ellipse(box, label)
            image = recordio.EncodedImage(jpeg)
            masks.write_sample({"image": image, "mask": recordio.Mask(mask)})
            boxed.write_sample({"image": image, "boxes": recordio.Boxes(boxes.tolist()), "labels": labels})
            (folder / f"{number}.jpg").write_bytes(jpeg)
            mask.save(folder / f"{number}.png")
            objects.append([boxes.tolist(), labels.tolist()])
    (folder / "boxes.json").write_text(json.dumps(objects))


def _steps(library, work):
    crop = library.RandomCrop(SIDE) if work == "window" else library.RandomResizedCrop(SIDE, (0.25, 1))
    return [crop, library.RandomHorizontalFlip(), *[library.SanitizeBoundingBoxes()] * (work == "boxes")]


def ours(path, work):
    import recordio
    from recordio import transforms as T

    steps = [*_steps(T, work), T.Normalize([value / 255 for value in MEAN], [value / 255 for value in STD])]
    source = Path(path).with_name("boxes.rec") if work == "boxes" else path
    batches = recordio.RecordIter(source, BATCH, transform=steps, shuffle=True, threads=THREADS)
    return ImageEpoch(batches, lambda batch: batch["image"], len)


def torchvision(path, work):
    import torch
    from torchvision import tv_tensors
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    folder = Path(path).parent
    objects = [[*map(torch.tensor, own)] for own in json.loads((folder / "boxes.json").read_text())]
    to_floats = v2.ToDtype({tv_tensors.Image: torch.float32, "others": None})
    transform = v2.Compose([*_steps(v2, work), to_floats, v2.Normalize(MEAN, STD, inplace=True)])

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return len(objects)

        def __getitem__(self, number):
            image = tv_tensors.Image(decode_image(str(folder / f"{number}.jpg"), "RGB"))
            if work != "boxes":
                return transform(image, tv_tensors.Mask(decode_image(str(folder / f"{number}.png"))))
            boxes, labels = objects[number]
            boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[1:])
            return transform(image, {"boxes": boxes, "labels": labels})

    def with_padded_boxes(samples):
        """A list of small tensors would cost a piece of shared memory each."""
        images, targets = zip(*samples, strict=True)
        padded = (
            torch.nn.utils.rnn.pad_sequence([own[name] for own in targets], True) for name in targets[0]
        )
        return torch.utils.data.default_collate(images), *padded

    batches = torch.utils.data.DataLoader(
        Samples(),
        BATCH,
        shuffle=True,
        num_workers=THREADS,
        persistent_workers=True,
        collate_fn=with_padded_boxes if work == "boxes" else None,
    )
    return ImageEpoch(batches, lambda batch: batch[0])
