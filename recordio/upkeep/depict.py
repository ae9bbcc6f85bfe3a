"""Depicting a dataset's stored samples, one at a time and whatever damage they have."""

from dataclasses import replace
from typing import Any

import numpy as np

from recordio.damage import DamagedRows
from recordio.depiction import Depiction
from recordio.errors import RecordIOError
from recordio.fields.base import Fields
from recordio.fields.coordinates import BoxesField, are_pixels
from recordio.fields.images import ImageField
from recordio.fields.rows import image_names
from recordio.loading.dataset import Dataset
from recordio.loading.plan import Plan
from recordio.order import draws_for
from recordio.transforms.pipeline import Pipeline
from recordio.transforms.rendering import Output


class Viewer:
    """Raises ValueError if the transform cannot be right for the dataset."""

    def __init__(self, dataset: Dataset, transform: Any = None) -> None:
        self._source, reading, stored = dataset.source, dataset.reading, dataset.source.fields or {}
        try:  # A plain array is shown if a transform would take it for the image.
            arrays = set(image_names(reading.declare(stored, wants_images=True))) - set(image_names(stored))
        except ValueError:
            arrays = set()
        reading = replace(reading, declared=dict.fromkeys(arrays, ImageField()) | reading.declared)
        self._plan = Plan.of(self._source, reading, dataset.survey, Pipeline(transform, Output(False)))
        self.has_images = bool(image_names(self._plan.fields or {}))

    def depict(self, position: int, side: int, seed: int = 0) -> Depiction:
        """With pictures of at most `side` pixels each way. Damage is told in `error`, and not raised."""
        at, source, pipeline = np.array([position]), self._source, self._plan.pipeline
        made, draws = Depiction(position, *source.locate(position)[:2]), draws_for(seed, 0, at)
        try:
            rows = self._plan.render(source.read(at), at, draws)
            pipeline.arrange(rows, stack=False)
            pipeline.finish(rows, draws)
        except DamagedRows as damage:
            return replace(made, error=str(source.damage(position, damage.reasons[0])))
        except (ValueError, RecordIOError) as error:
            return replace(made, error=str(error))
        made.fill({name: rows.values(name)[0] for name in rows.columns}, rows.fields, source.classes, side)
        made.extra = rows.extras[0] if rows.extras else b""
        return made


def boxes_are_pixels(dataset: Dataset) -> bool:
    """Whether boxes that are read as fractions of their images cannot be that."""
    fields: Fields = dataset.source.fields or {}
    names = [name for name, own in fields.items() if isinstance(own, BoxesField) and own.fractions]
    rows = dataset.source.spread()[1] if names else None
    return rows is not None and any(
        are_pixels(np.reshape(boxes, (-1, 4))).any() for name in names for boxes in rows.columns[name]
    )
