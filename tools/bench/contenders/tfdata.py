"""tf.data. In its favour: records held in memory, no antialiasing, NHWC batches and no labels."""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys

import numpy as np
import tensorflow as tf

from tools.bench.contenders.common import BATCH, MEAN, SIDES, STD, ImageEpoch, Records, Repeated
from tools.bench.timing import THREADS


def _window(data, work):
    shape = tf.image.extract_jpeg_shape(data)
    if work == "eval":
        side = tf.reduce_min(shape[:2]) * 224 // 256
        return tf.concat([(shape[:2] - side) // 2, [side, side]], 0)
    start, size, _ = tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        area_range=[0.08, 1],
        aspect_ratio_range=[3 / 4, 4 / 3],
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([start[:2], size[:2]], 0)


def cropped_pixels(data, work):
    if work in ("face", "tiny"):
        pixels = (tf.io.decode_jpeg if work == "face" else tf.io.decode_png)(data, 3)
        pixels.set_shape([SIDES[work], SIDES[work], 3])
    else:
        cropped = tf.io.decode_and_crop_jpeg(data, _window(data, work), 3)
        # It mirrors bytes several times as fast as floats.
        pixels = tf.cast(tf.image.resize(cropped, [224, 224]), tf.uint8)
    return pixels if work == "eval" else tf.image.random_flip_left_right(pixels)


def normalized(pixels):
    """With a whole line of levels, as broadcasting over three channels is slow."""
    return (tf.cast(pixels, tf.float32) - np.tile(MEAN, (pixels.shape[-2], 1)).astype("f4")) * (
        1 / np.tile(STD, (pixels.shape[-2], 1))
    ).astype("f4")


def batched(data):
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1
    # Nothing is left to tune, and the end of each pass would wait seconds for the tuner's thread to wake.
    options.autotune.enabled = False
    return data.batch(BATCH).prefetch(2).with_options(options)


def _encoded(path, work):
    records = Records(path)
    data = tf.data.Dataset.from_tensor_slices([records.image(position) for position in range(len(records))])
    return data if work == "eval" else data.shuffle(len(records))


def loader(path, work):
    data = _encoded(path, work).map(
        lambda image: normalized(cropped_pixels(image, work)), THREADS, deterministic=False
    )
    return ImageEpoch(batched(data), lambda batch: batch)


def _isolate():
    """Leave this process and its children only a loopback of their own, as the service cannot be told to."""
    new_user, new_network, set_flags, up = 0x10000000, 0x40000000, 0x8914, 1
    if ctypes.CDLL(None, use_errno=True).unshare(new_network | new_user * bool(os.geteuid())):
        raise OSError(ctypes.get_errno(), "no network namespace can be made")
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))


def service(path, work):
    """As ours: the server is another process, and images travel as uint8, uncompressed."""
    _isolate()
    api = tf.data.experimental.service
    server = subprocess.Popen([sys.executable, "-m", __name__], stdout=subprocess.PIPE, text=True)
    data = _encoded(path, work).map(lambda image: cropped_pixels(image, work), THREADS)
    served = api.distribute("parallel_epochs", server.stdout.readline().strip(), compression=None)
    # One endless job, since starting a job for each epoch takes it seconds.
    batches = iter(data.batch(BATCH).repeat().prefetch(2).apply(served).map(normalized).prefetch(2))
    return ImageEpoch(Repeated(batches.__next__, len(Records(path)) // BATCH), lambda batch: batch)


if __name__ == "__main__":
    api = tf.data.experimental.service
    dispatcher = api.DispatchServer()
    worker = api.WorkerServer(api.WorkerConfig(dispatcher.target.removeprefix("grpc://")))
    print(dispatcher.target, flush=True)
    worker.join()
