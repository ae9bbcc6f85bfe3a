"""`ImageIter` and `ImageDetIter`: each is a `RecordIter` with MXNet's steps, labels and protocol."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordio.arguments import at_least, one_of
from recordio.batch import DataDesc
from recordio.damage import call_users
from recordio.fields.base import Field, Fields
from recordio.fields.rows import Rows
from recordio.loading.dataset import Dataset
from recordio.loading.iterator import RecordIter
from recordio.mx.image.augmenters import CreateAugmenter, CreateDetAugmenter
from recordio.mx.image.samples import FixedLabel, ObjectRows, Samples, as_label, from_label, label_shape
from recordio.mx.io.labels import Objects
from recordio.mx.io.normalise import Levels
from recordio.mx.io.protocol import DataBatch, LoaderIter
from recordio.mx.ndarray import NDArray
from recordio.randomness import Draws
from recordio.transforms.base import Lambda, Transform
from recordio.transforms.canvas import Canvas


class ImageIter(LoaderIter):
    """Batches of RGB images in NCHW order and their labels, from a `.rec` or a list of files.

    Other keywords are those of `CreateAugmenter`. `aug_list` takes their place: it holds functions of an
    HWC image, or that function's steps. `loader` is the `RecordIter` underneath.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: Any = None,
        path_imglist: Any = None,
        path_root: Any = None,
        path_imgidx: Any = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: list[Any] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: str = "float32",
        last_batch_handle: str = "pad",
        *,
        seed: int = 0,
        upright: bool | None = None,
        on_error: str = "raise",
        allow_outside: bool = False,
        **augmenting: Any,
    ) -> None:
        super().__init__(batch_size)
        one_of("dtype", dtype, ("int32", "float32", "int64", "float64"))
        one_of("last_batch_handle", last_batch_handle, ("pad", "discard", "roll_over"))
        if last_batch_handle == "roll_over" and num_parts > 1:
            raise ValueError("last_batch_handle='roll_over' would leave parts with unequal steps; use 'pad'")
        records, index, listing, root = (
            os.fspath(path or "") for path in (path_imgrec, path_imgidx, path_imglist, path_root)
        )
        self._samples = Samples(records, index, listing, imglist, root, allow_outside)
        self.data_shape, self.label_width = tuple(data_shape), at_least("label_width", label_width, 1)
        self._names, self._upright = (data_name, label_name), upright
        self._augmenting, self._given = augmenting, aug_list
        self._rolls_over = last_batch_handle == "roll_over"
        self._options: dict[str, Any] = {
            "shuffle": bool(shuffle),
            "seed": seed,
            "num_parts": num_parts,
            "part_index": part_index,
            "last_batch": "discard" if last_batch_handle == "discard" else "pad",
            "on_error": on_error,
        }
        self._held: list[np.ndarray] = []  # With roll_over: the rows that no batch has had room for yet.
        self._start()

    def hard_reset(self) -> None:
        """Also forget what the last epoch left over."""
        self._held = []
        self.reset()

    def _label(self) -> tuple[Field, tuple[int, ...]]:
        shape = (self.label_width,) * (self.label_width > 1)
        return FixedLabel(dtype="float32", shape=shape), shape

    def _steps(self) -> list[Any]:
        steps = CreateAugmenter(self.data_shape, **self._augmenting) if self._given is None else self._given
        return [step if isinstance(step, Transform) else _OnImage(step) for step in steps]

    def _start(self) -> None:
        if len(self.data_shape) != 3 or self.data_shape[0] != 3:
            raise ValueError(f"data_shape is (3, height, width), not {self.data_shape}")
        (label, shape), self.auglist = self._label(), self._steps()
        dataset = Dataset(self._samples.source(label, self._upright), upright=bool(self._upright), depth=8)
        steps = self.auglist + [Levels(0, 1)] * (not any(step.on_values for step in self.auglist))
        self.loader = RecordIter(
            dataset, self.batch_size, transform=steps, data_shape=self.data_shape, **self._options
        )
        self.provide_data = [DataDesc(self._names[0], (self.batch_size, *self.data_shape))]
        self.provide_label = [DataDesc(self._names[1], (self.batch_size, *shape))]

    def _take(self) -> DataBatch:
        if not self._rolls_over:
            return self.loader.next_as(lambda made: _batch(made.data[0], made.data[1], made.index, made.pad))
        while not self._held or len(self._held[0]) < self.batch_size:
            more = self.loader.next().unpadded()
            arrays = [*more.data, more.index]
            self._held = (
                list(map(np.concatenate, zip(self._held, arrays, strict=True))) if self._held else arrays
            )
        images, labels, index = (array[: self.batch_size] for array in self._held)
        self._held = [array[self.batch_size :] for array in self._held]
        return _batch(images, labels, index, 0)


class ImageDetIter(ImageIter):
    """Each label is a row for each object: its class, corners as fractions and any other values, then -1.

    Other keywords are those of `CreateDetAugmenter`. A function in `aug_list` takes and returns an image
    and its label.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        path_imgrec: Any = None,
        path_imglist: Any = None,
        path_root: Any = None,
        path_imgidx: Any = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: list[Any] | None = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **others: Any,
    ) -> None:
        self.label_shape: tuple[int, int] = (0, 0)
        files = path_imgrec, path_imglist, path_root, path_imgidx
        order = shuffle, part_index, num_parts
        names = data_name, label_name, "float32", last_batch_handle
        super().__init__(batch_size, data_shape, 1, *files, *order, aug_list, imglist, *names, **others)

    def reshape(
        self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None
    ) -> None:
        """From the next batch on. A label may gain rows, and not lose any."""
        if label_shape is not None:
            if (
                len(label_shape) != 2
                or label_shape[0] < self.label_shape[0]
                or label_shape[1] != self.label_shape[1]
            ):
                raise ValueError(f"label_shape is {self.label_shape}, or has more rows, not {label_shape}")
            self.label_shape = label_shape[0], label_shape[1]
        self.data_shape, state = tuple(data_shape or self.data_shape), self.loader.state_dict()
        self.loader.close()
        self._held = []
        self._start()
        self.loader.load_state_dict(state)

    def sync_label_shape(self, it: "ImageDetIter", verbose: bool = False) -> "ImageDetIter":
        """Give both iterators the larger of their labels' shapes, and return the other."""
        shape = max(self.label_shape[0], it.label_shape[0]), self.label_shape[1]
        for each in (it, self):
            each.reshape(label_shape=shape)
        return it

    def _label(self) -> tuple[Field, tuple[int, ...]]:
        if not self.label_shape[1]:
            self.label_shape = label_shape(self._samples.labels())
        return ObjectRows(length=self.label_shape[0], channels=self.label_shape[1]), self.label_shape

    def _steps(self) -> list[Any]:
        given = (
            CreateDetAugmenter(self.data_shape, **self._augmenting) if self._given is None else self._given
        )
        steps = [step if isinstance(step, Transform) else _OnImageAndLabel(step) for step in given]
        on_images = next((at for at, step in enumerate(steps) if step.on_values), len(steps))
        return [*steps[:on_images], _NoteSizes(), *steps[on_images:]]


@dataclass
class _OnImage(Lambda):
    """A function of an HWC array, before or after the images have become floats."""

    sets_size = True

    def check(self, fields: Fields) -> None:
        pass

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        canvas.map(lambda image: np.asarray(call_users(self.lambd, np.array(image).view(NDArray))))

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        def changed(images: np.ndarray) -> np.ndarray:
            each = (call_users(self.lambd, image.transpose(1, 2, 0).view(NDArray)) for image in images)
            return np.array([np.asarray(image).transpose(2, 0, 1) for image in each])

        rows.change("image", changed)


class _OnImageAndLabel(_OnImage):
    def apply(self, canvas: Canvas, draws: Draws) -> None:
        objects, parts = canvas.annotations["label"], []

        def changed(image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
            image, label = call_users(
                self.lambd, np.array(image).view(NDArray), as_label(boxes, _size(image))
            )
            parts.append(from_label(label, _size(image)))
            return np.asarray(image)

        canvas.map(changed, objects.parts)
        objects.parts = parts

    def apply_values(self, rows: Rows, draws: Draws) -> None:
        for image, label in zip(rows.columns["image"].planes(), rows.columns["label"], strict=True):
            pixels, objects = image.transpose(1, 2, 0), label[label[:, 3] > label[:, 1]]
            pixels[...], objects = call_users(self.lambd, pixels.view(NDArray), objects)
            label[: len(objects)], label[len(objects) :] = objects, -1


class _NoteSizes(Transform):
    """Labels are fractions of the images as they are at the end."""

    def apply(self, canvas: Canvas, draws: Draws) -> None:
        objects: Objects = canvas.annotations["label"]  # type: ignore[assignment]
        objects.frames = np.array(list(map(_size, canvas.items())))


def _size(image: Any) -> tuple[int, ...]:
    return np.shape(image)[1::-1]


def _batch(images: np.ndarray, labels: np.ndarray, index: np.ndarray, pad: int) -> DataBatch:
    return DataBatch(
        [images.astype(np.float32, copy=False).view(NDArray)], [labels.view(NDArray)], pad, index
    )
