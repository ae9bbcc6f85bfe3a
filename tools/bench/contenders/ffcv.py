"""FFCV, which reads its own file of the same images. In its favour: no antialiasing, and NHWC batches."""

import io

import numpy as np
from ffcv.fields import IntField, RGBImageField, decoders, rgb_image
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import NormalizeImage, RandomHorizontalFlip
from ffcv.writer import DatasetWriter
from PIL import Image

from tools.bench.contenders.common import BATCH, MEAN, STD, ImageEpoch, Records
from tools.bench.timing import THREADS


def convert(out, source):
    class Samples(Records):
        def __getitem__(self, position):
            data = self.image(position)
            # Keep the very bytes that the others decode, instead of encoding anew.
            rgb_image.encode_jpeg = lambda *_: np.frombuffer(data, np.uint8)
            return Image.open(io.BytesIO(data)).convert("RGB"), position

    fields = {"image": RGBImageField(write_mode="jpg"), "label": IntField()}
    DatasetWriter(out, fields, num_workers=THREADS).from_indexed_dataset(Samples(source))


def loader(path, work):
    steps = {
        "train": [decoders.RandomResizedCropRGBImageDecoder((224, 224)), RandomHorizontalFlip()],
        "eval": [decoders.CenterCropRGBImageDecoder((224, 224), 224 / 256)],
        "face": [decoders.SimpleRGBImageDecoder(), RandomHorizontalFlip()],
    }[work]
    normalize = NormalizeImage(np.array(MEAN), np.array(STD), np.float32)
    batches = Loader(
        path,
        BATCH,
        THREADS,
        pipelines={"image": [*steps, normalize], "label": [decoders.IntDecoder()]},
        order=OrderOption.SEQUENTIAL if work == "eval" else OrderOption.RANDOM,
    )
    return ImageEpoch(batches, lambda batch: batch[0])
