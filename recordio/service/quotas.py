"""How much memory and work a request's options may ask for. recordio/limits.py has the figures."""

import math
from typing import Any

import numpy as np

from recordio import limits
from recordio.arguments import at_least
from recordio.fields.images import ImageField
from recordio.fields.masks import MaskField, MasksField
from recordio.loading.builder import BatchBuilder
from recordio.loading.dataset import Dataset
from recordio.loading.options import Options
from recordio.loading.requests import TRANSFORMS
from recordio.order import Buckets, Chunks, ClassBatches
from recordio.service.refusals import limit
from recordio.sources.base import Source
from recordio.transforms import RandomOrder

_COSTLY_ARGUMENTS = {
    **dict.fromkeys(("kernel_size", "trials"), limits.MAX_SERVED_KERNEL),
    **dict.fromkeys(("num_ops", "mixture_width", "chain_depth"), limits.MAX_SERVED_REPEATS),
}

_STAGES_HELD = 3  # The one in use, the next, and the last while a request still has it.


def check_data(data: dict[str, Any]) -> None:
    """Refuse oversized options before anything is built from them, as a constructor could allocate."""
    for name, most in (("batch_size", limits.MAX_SERVED_ROWS), ("num_parts", limits.MAX_SERVED_PARTS)):
        limit(name, at_least(name, data.get(name, 1), 1), most)
    _count_transforms(data.get("data_shape"), "data_shape", 0)
    if isinstance(sampler := data.get("sampler"), dict):
        for name, value in sampler.items():
            _count_transforms(value, name, 0)
        limit("the number of buckets", len(sampler.get("sizes", ())), limits.MAX_SERVED_BUCKETS)
    count = _count_transforms(data.get("transform"), "transform", 0)
    limit("the number of transforms", count, limits.MAX_SERVED_TRANSFORMS)


def check_read(source: Source, positions: np.ndarray) -> None:
    stored = int(source.stored_sizes(positions).sum())
    limit("the size of the records to read", stored, limits.MAX_SERVED_BATCH_BYTES, "lower batch_size")


def kept_bytes(dataset: Dataset, options: Options) -> int:
    """The memory that a job holds between requests: weights, groups of samples, or open chunks."""
    grouped = isinstance(options.sampler, Buckets | ClassBatches)
    kept = 16 * len(dataset) if grouped or options.weights is not None else 0
    if not isinstance(options.shuffle, bool):
        chunks = options.shuffle if isinstance(options.shuffle, Chunks) else Chunks()
        record_bytes = max(1, dataset.source.mean_bytes)
        length = at_least("a chunk's size", chunks.length(record_bytes), 1)
        records = min(length * at_least("open", chunks.open, 1), math.ceil(len(dataset) / options.num_parts))
        kept += _STAGES_HELD * records * (record_bytes + 32) + 64 * len(dataset) // length
    advice = "use a plain shuffle" if isinstance(options.shuffle, bool) else "use fewer or smaller chunks"
    limit("the memory for this order", kept, limits.MAX_SERVED_JOB_BYTES, advice)
    return kept


def step_bytes(dataset: Dataset, builder: BatchBuilder) -> int:
    """About what one step's records and reply take, judged by the largest of a few samples."""
    findings, pipeline, sample = dataset.survey.findings, builder.pipeline, dataset.source.mean_bytes
    pixels = 0
    for name, field in (builder.plan.fields or {}).items():
        arrays = findings.arrays.get(name, ())
        if isinstance(field, ImageField):
            stored = [[(each.height, each.width) for each in own] for own in findings.images.get(name, ())]
            sizes: Any = [[shape[:2]] for shape, _ in arrays] or stored
            most = max((sum(map(pipeline.output_pixels, own)) for own in sizes), default=0)
            sample += most * max(3, field.channels) * np.dtype(field.dtype).itemsize
            pixels = pixels or most
        elif isinstance(field, MaskField | MasksField) and arrays:
            # Its bytes for each pixel, at the size that its image will have.
            areas = [max(1, math.prod(shape[field.height_axis :][:2])) for shape, _ in arrays]
            sample += max(
                nbytes * max(pixels, area) // area for (_, nbytes), area in zip(arrays, areas, strict=True)
            )
        else:
            sample += max((nbytes for _, nbytes in arrays), default=0)
    total = max(1, builder.options.batch_size * sample)
    limit(
        "a batch's size in bytes", total, limits.MAX_SERVED_BATCH_BYTES, "lower batch_size or the image size"
    )
    return total


def _count_transforms(value: Any, name: str, depth: int) -> int:
    """Also refuses any argument that is too large, whichever transform it belongs to."""
    limit("the nesting of transforms", depth, 2 * limits.MAX_SERVED_NESTING)
    if isinstance(value, dict):
        kind = TRANSFORMS.get(str(value.get("transform")))
        if kind and kind.on_values:  # The client runs it.
            return 1
        inside = sum(
            _count_transforms(own, key, depth + 1) for key, own in value.items() if key != "mask_fill"
        )
        if kind is RandomOrder:
            limit("the number of transforms in a RandomOrder", inside, limits.MAX_SERVED_IN_RANDOM_ORDER)
        return 1 + inside + len(value.get("recipes") or ())  # A view costs even with no step of its own.
    if isinstance(value, list):
        return sum(_count_transforms(item, name, depth + 1) for item in value)
    if isinstance(value, int | float):
        limit(f"the argument {name}", abs(value), _COSTLY_ARGUMENTS.get(name, limits.MAX_SERVED_SIDE))
    elif not isinstance(value, str | None):
        raise TypeError(f"{name} is made of numbers, text and lists")
    return 0
