"""Small structured datasets, and images with objects painted on them."""

import numpy as np

from recordio import Boxes, EncodedImage, Keypoints, Mask, Masks, RecordIter, Writer

STEP = 40  # Object `n`, from 1, is painted with `n * STEP` in its red channel.


def written(path, samples, **options):
    with Writer(path, **options) as out:
        for sample in samples:
            out.write_sample(sample)
    return path


def first_batch(source, batch_size=2, **options):
    with RecordIter(source, batch_size, **options) as batches:
        return next(iter(batches))


def painted(seed, width=None, height=None):
    """Up to four rectangles, one in each quarter, with every kind of annotation of them."""
    rng = np.random.default_rng(seed)
    width, height = width or int(rng.integers(48, 90)), height or int(rng.integers(48, 90))
    mask, boxes = np.zeros((height, width), np.uint8), []
    for number, quarter in enumerate(rng.permutation(4)[: seed % 5], 1):
        start = np.array([quarter % 2 * width // 2, quarter // 2 * height // 2]) + rng.integers(0, 6, 2)
        end = start + rng.integers(12, [width // 2 - 5, height // 2 - 5])
        mask[start[1] : end[1], start[0] : end[0]] = number
        boxes.append([*start, *end])
    boxes, numbers = np.array(boxes, np.float32).reshape(-1, 4), np.arange(1, len(boxes) + 1)
    centres = (boxes[:, :2] + boxes[:, 2:]) // 2
    points = centres[:, None] + np.array([[-3, 0], [3, 0]])
    return {
        "image": EncodedImage(np.dstack([mask * STEP, np.full_like(mask, 255), mask])),
        "boxes": Boxes(boxes),
        "points": Keypoints(np.concatenate([points, np.ones((len(boxes), 2, 1))], axis=2)),
        "instances": Masks(mask == numbers[:, None, None]),
        "mask": Mask(mask),
        "labels": numbers,
    }
