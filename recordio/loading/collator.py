"""The last stretch of a batch, which needs no dataset: collating, steps on arrays, and filler."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from recordio.batch import NO_ID, DataBatch, join_extras
from recordio.errors import CorruptRecordError
from recordio.fields.arrays import Array, exactly
from recordio.fields.rows import Rows, image_names
from recordio.loading.collate import NoOpCollate, Stack
from recordio.loading.options import Options
from recordio.loading.targets import DetectionCollate
from recordio.order import draws_for
from recordio.transforms.pipeline import Pipeline


@dataclass
class RenderedStep:
    """One step's rows, read and through the steps on images. This is what a server sends."""

    rows: Rows
    epoch: int
    slots: np.ndarray
    # Each row's place in the dataset, or the dataset's length for filler.
    positions: np.ndarray
    skipped: list[CorruptRecordError] = field(default_factory=list)


class Collator:
    def __init__(self, options: Options, pipeline: Pipeline, keeps_filler: bool) -> None:
        """Without `keeps_filler` it is dropped first, unless nothing else could give the arrays a shape."""
        self._options, self._pipeline, self._keeps_filler = options, pipeline, keeps_filler
        self._pad_value_checked = False

    def __call__(self, step: RenderedStep) -> DataBatch:
        if not self._keeps_filler and 0 < step.rows.filler < len(step.rows):
            real = slice(-step.rows.filler)
            step = replace(step, rows=step.rows[real], slots=step.slots[real], positions=step.positions[real])
        options, rows, pipeline = self._options, step.rows, self._pipeline
        stack, images = (
            options.collate if isinstance(options.collate, Stack) else None,
            image_names(rows.fields),
        )
        pipeline.arrange(rows, stack is not None)
        if options.label_dtype:
            for name in rows.columns.keys() & {"label", "classes"}:
                if isinstance(rows.fields[name], Array):
                    rows.change(name, self._cast_labels)
        lengths = stack.stack(rows, [name for name in rows.columns if name not in images]) if stack else {}
        if pipeline.has_steps_on_arrays:
            pipeline.finish(rows, draws_for(options.seed, step.epoch, step.slots))
        self._check_shape(rows, images)
        channels_first = bool(images) and rows.columns[images[0]].channels_first
        if stack:
            lengths |= stack.stack(rows, images)
        else:
            rows.columns = {name: rows.values(name) for name in rows.columns}
        # The first batch tries the value too, so that a bad one does not wait for the epoch's end.
        if options.pad_value is not None and (rows.filler or not self._pad_value_checked):
            _fill(rows, lengths, pipeline.for_views(options.pad_value, list(rows.columns)))
            self._pad_value_checked = True
        data, names, form = self._collated(rows, channels_first)
        assert rows.ids is not None
        return DataBatch(
            data,
            rows.ids,
            join_extras(rows.extras) if rows.extras else b"",
            rows.filler,
            position=step.positions,
            names=names,
            lengths=lengths,
            present=rows.present,
            form=form,
            fields=rows.fields,
        )

    def _cast_labels(self, labels: np.ndarray) -> np.ndarray:
        try:
            return exactly(labels, self._options.label_dtype, "the label")
        except ValueError as error:
            raise ValueError(f"{error}; label_dtype=None keeps labels as they are stored") from None

    def _collated(self, rows: Rows, channels_first: bool) -> tuple[list[Any], tuple[str, ...] | None, str]:
        collate = self._options.collate
        if isinstance(collate, Stack):
            return list(rows.columns.values()), tuple(rows.columns), rows.form
        if isinstance(collate, DetectionCollate):
            return collate.images_and_targets(rows, channels_first), ("images", "targets"), "tuple"
        made = collate(self._pipeline.samples(rows, rows.columns))
        if isinstance(collate, NoOpCollate):
            return made, None, rows.form
        if isinstance(made, Mapping):
            return list(made.values()), tuple(made), "dict"
        if isinstance(made, list) and len(made) == len(rows) and not _has_rows(made, len(rows)):
            return made, None, rows.form
        return (list(made), (), "tuple") if isinstance(made, list | tuple) else ([made], (), "single")

    def _check_shape(self, rows: Rows, images: list[str]) -> None:
        data_shape = self._options.data_shape
        if not images and (data_shape or self._options.channels not in (None, "RGB")):
            raise ValueError(
                "data_shape and channels are for images, and these samples have none; "
                "an array of pixels becomes one with a transform such as Resize"
            )
        if data_shape and images and len((column := rows.columns[images[0]]).items):
            shape = tuple(np.shape(column.items[0]))
            size = shape[1:] if column.channels_first else shape[:2]
            if len(shape) == 3 and size != data_shape[1:]:
                raise ValueError(
                    f"the transform gives images of {size}, but data_shape is {data_shape}; "
                    "leave data_shape out, or end the transform with a crop of that size"
                )


def _has_rows(entries: list[Any], count: int) -> bool:
    """Tells a list of fields from a list of samples, when a batch has as many rows as fields."""
    return all(
        (len(entry) if isinstance(entry, list) else next(iter(getattr(entry, "shape", ())), None)) == count
        for entry in entries
    )


def _fill(rows: Rows, lengths: dict[str, np.ndarray], pad_value: Any) -> None:
    real, images = len(rows) - rows.filler, image_names(rows.fields)
    for name, value in _value_by_column(list(rows.columns), pad_value).items():
        column, field = rows.columns[name], rows.fields[name]
        dtype = getattr(column[0], "dtype", None)
        if name in images and dtype in (np.uint8, np.uint16) and isinstance(pad_value, Real):
            # One value for everything is chosen for the labels, as -1 is.
            value = np.clip(value, 0, np.iinfo(dtype).max)
        if isinstance(column, list) or column.dtype == object:
            for row in range(real, len(rows)):
                column[row] = None if column[row] is None else field.filler(name, column[row], value)
        else:
            column[real:] = field.filler(name, column[0], value)[None]
    for counted in (*lengths.values(), *rows.present.values()):
        counted[real:] = 0
    assert rows.ids is not None
    rows.ids[real:] = NO_ID
    if rows.extras:
        rows.extras[real:] = [b""] * rows.filler


def _value_by_column(names: list[str], pad_value: Any) -> dict[str, Any]:
    if isinstance(pad_value, Mapping):
        if unknown := set(pad_value) - set(names):
            raise ValueError(f"pad_value names {sorted(unknown)}, but the fields are {names}")
        return {name: pad_value.get(name, 0) for name in names}
    if not isinstance(pad_value, list | tuple) or (len(names) == 1 and len(pad_value) != 1):
        return dict.fromkeys(names, pad_value)
    if len(pad_value) != len(names):
        raise ValueError(f"pad_value has {len(pad_value)} values, but a batch has the arrays {names}")
    return dict(zip(names, pad_value, strict=True))
