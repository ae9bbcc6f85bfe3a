"""The record iterators: each is a `RecordIter` with MXNet's steps, labels and protocol."""

from functools import partial
from typing import Any

import numpy as np

from recordio.arguments import at_least
from recordio.batch import DataDesc
from recordio.cores import default_threads
from recordio.errors import CorruptRecordError
from recordio.loading.dataset import Dataset
from recordio.loading.iterator import RecordIter
from recordio.mx.io import files, parameters
from recordio.mx.io.augment import Reseeded, image_steps
from recordio.mx.io.detection import detection_steps
from recordio.mx.io.labels import DETECTION_PREFIX, Detected, DetectionLabel, Labelled, ListedLabels
from recordio.mx.io.normalise import Levels, value_steps
from recordio.mx.io.parameters import Parameters
from recordio.mx.io.protocol import DataBatch, LoaderIter, SingleIter
from recordio.mx.ndarray import NDArray
from recordio.order import Chunks
from recordio.sources.base import Subset
from recordio.sources.opening import open_records
from recordio.sources.rec.formats import PayloadFormat
from recordio.sources.rec.labelled import extremes
from recordio.sources.rec.source import RecordSamples, RecordSource
from recordio.transforms.base import Transform


class _RecordsIter(SingleIter, LoaderIter):
    """`loader` is the `RecordIter` underneath, which has `state_dict`, `set_epoch` and `stats`."""

    def _start(
        self,
        p: Parameters,
        samples: RecordSamples,
        format: PayloadFormat,
        steps: list[Transform],
        label_width: int,
        **levels: float,
    ) -> None:
        source = Subset(RecordSource(samples.shards, format), samples.chosen)
        dataset = Dataset(source, upright=p.upright, depth=8)
        self.batch_size = p.batch_size
        threads = min(at_least("preprocess_threads", p.preprocess_threads, 1), default_threads())
        load: Any = partial(
            RecordIter,
            dataset,
            p.batch_size,
            data_shape=p.data_shape,
            threads=threads,
            on_error=p.on_error,
            max_skipped=p.max_skipped,
        )
        steps = steps + value_steps(p, partial(_mean_image, partial(load, transform=steps)), **levels)
        if p.seed_aug is not None:
            steps = [step if isinstance(step, Levels) else Reseeded(step, p.seed_aug) for step in steps]
        shuffle, seed = p.shuffle, p.seed
        if p.shuffle_chunk_size > 0 and not (p.shuffle or p.path_imgidx):
            records = (p.shuffle_chunk_size << 20) * len(samples.shards) // max(1, samples.shards.nbytes)
            shuffle = Chunks(max(1, records), 1, samples="sequential")
            seed ^= p.shuffle_chunk_seed << 32
        self.loader = load(
            transform=steps,
            shuffle=shuffle,
            seed=seed % 2**64,
            num_parts=p.num_parts,
            part_index=p.part_index,
        )
        self.provide_data = [DataDesc(p.data_name, (p.batch_size, *p.data_shape), np.dtype(p.dtype).type)]
        self.provide_label = [DataDesc(p.label_name, (p.batch_size, label_width)[: 1 + (label_width > 1)])]

    @property
    def skipped(self) -> list[CorruptRecordError]:
        """The records that this epoch has passed over, with on_error="skip"."""
        return self.loader.skipped

    def __len__(self) -> int:
        return len(self.loader)

    def _take(self) -> DataBatch:
        return self.loader.next_as(_as_mxnets)


class ImageRecordIter(_RecordsIter):
    """Batches of RGB images in NCHW order, and their labels. docs/guides/mxnet.md lists the parameters."""

    _dtype: str | None = None

    def __init__(self, **given: Any) -> None:
        p = parameters.parse(type(self).__name__, parameters.IMAGES, given)
        p.dtype = self._dtype or p.dtype
        parameters.check_images(p, parameters.IMAGES)
        steps, samples = image_steps(p), _open(p)
        is_face_set = getattr(samples.format, "identities", None) is not None
        self._start(
            p,
            samples,
            Labelled(at_least("label_width", p.label_width, 1), _listed(p), first_only=is_face_set),
            steps,
            p.label_width,
            mirror=1 if p.mirror else 0.5 * p.rand_mirror,
            contrast=p.max_random_contrast,
            illumination=p.max_random_illumination,
        )


class ImageRecordUInt8Iter(ImageRecordIter):
    _dtype = "uint8"


class ImageRecordInt8Iter(ImageRecordIter):
    _dtype = "int8"


class ImageDetRecordIter(_RecordsIter):
    """Each label is `[channels, height, width, n, the n values of the record's label, filler...]`."""

    def __init__(self, **given: Any) -> None:
        p = parameters.parse(type(self).__name__, parameters.DETECTION, given)
        parameters.check_images(p, parameters.DETECTION)
        # Here a std of 0 is none, and the channels' means come before a mean image.
        vars(p).update({f"std_{channel}": getattr(p, f"std_{channel}") or 1 for channel in "rgba"})
        if max(p.mean_r, p.mean_g, p.mean_b, p.mean_a) > 0:
            p.mean_img = ""
        steps, samples, listed = detection_steps(p), _open(p), _listed(p)
        widest = int(listed.widths.max()) if listed else _widest_label(samples)
        if 0 < p.label_pad_width < widest:
            raise ValueError(f"label_pad_width is {p.label_pad_width}, but a label has {widest} values")
        length = DETECTION_PREFIX + max(p.label_pad_width, widest)
        label = DetectionLabel(length=length, channels=p.data_shape[0], fill=p.label_pad_value)
        self._start(p, samples, Detected(p.label_width, listed, label), steps, length)


def _as_mxnets(batch: Any) -> DataBatch:
    images, labels = batch.data
    return DataBatch([images.view(NDArray)], [labels.view(NDArray)], batch.pad, batch.index)


def _open(p: Parameters) -> RecordSamples:
    # Opened as faces, it leaves out InsightFace's records that hold no image, and scans no labels.
    return open_records(files.open_records(p.path_imgrec, p.path_imgidx), kind="faces")


def _listed(p: Parameters) -> ListedLabels | None:
    return ListedLabels(p.path_imglist) if p.path_imglist else None


def _widest_label(samples: RecordSamples) -> int:
    records = samples.in_whole(np.arange(len(samples)))
    return extremes(samples.shards, records, lambda headers: headers.widths)[1] if len(records) else 0


def _mean_image(load: Any) -> np.ndarray:
    total, count = 0, 0
    for batch in load():
        total, count = total + batch.data[0][: batch.size].sum(axis=0, dtype=np.float64), count + batch.size
    if not count:
        raise ValueError("there are no images to make mean_img from")
    return np.divide(total, count)
