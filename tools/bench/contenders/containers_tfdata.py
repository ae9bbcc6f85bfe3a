"""tf.data on TFRecord files. In its favour: no antialiasing, and NHWC batches."""

import glob

import tensorflow as tf

from tools.bench.contenders.common import ImageEpoch
from tools.bench.contenders.tfdata import batched, cropped_pixels, normalized
from tools.bench.timing import THREADS

_FEATURES = {
    "image/encoded": tf.io.FixedLenFeature((), tf.string),
    "image/class/label": tf.io.FixedLenFeature((), tf.int64),
}


def _sample(record):
    found = tf.io.parse_single_example(record, _FEATURES)
    return normalized(cropped_pixels(found["image/encoded"], "train")), found["image/class/label"]


def records(pattern):
    data = tf.data.TFRecordDataset(sorted(glob.glob(pattern)), buffer_size=8 << 20).shuffle(1000)
    return ImageEpoch(batched(data.map(_sample, THREADS, deterministic=False)), lambda batch: batch[0])
