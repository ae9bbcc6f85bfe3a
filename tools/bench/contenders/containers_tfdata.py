"""tf.data on TFRecord files. In its favour: no antialiasing, and NHWC batches."""

import glob

import tensorflow as tf

from tools.bench.contenders.common import BATCH, ImageEpoch
from tools.bench.contenders.tfdata import cropped_pixels, normalized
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
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1
    data = data.map(_sample, THREADS, deterministic=False).batch(BATCH).prefetch(2)
    return ImageEpoch(data.with_options(options), lambda batch: batch[0])
