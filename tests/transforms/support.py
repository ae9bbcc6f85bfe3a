"""A small dataset of images that differ in size, and recipes' results on it."""

import numpy as np
from PIL import Image

from recordio import RecordIter, Writer
from tests.support import encoded, picture

LEVELS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
SIZES = [(61, 43), (43, 61), (50, 50), (90, 37), (33, 70), (48, 41), (64, 48), (37, 36)]
IMAGES = [Image.fromarray(picture(number, *size)) for number, size in enumerate(SIZES)]


def assorted(path):
    with Writer(path) as out:
        for number, image in enumerate(IMAGES):
            out.write_image(encoded(np.asarray(image), "PNG"), label=number)
    return path


def batch_of(source, transform, size=None, **options):
    with RecordIter(source, size or len(IMAGES), transform=transform, **options) as batches:
        return batches.next()


def same_distribution(ours, theirs):
    """Kolmogorov and Smirnov's test, which two samples of one distribution fail once in 100,000 times."""
    ours, theirs = np.sort(ours), np.sort(theirs)
    points = np.concatenate([ours, theirs])
    shares = [np.searchsorted(each, points, "right") / len(each) for each in (ours, theirs)]
    return np.abs(shares[0] - shares[1]).max() < 2.47 * (1 / len(ours) + 1 / len(theirs)) ** 0.5
