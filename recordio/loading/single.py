"""One untransformed sample, without the columns whose cost only a batch repays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from recordio.errors import CorruptRecordError
from recordio.fields.arrays import Array, plain
from recordio.fields.base import Bytes, Field, Text
from recordio.fields.images import MODES, ImageField
from recordio.images.errors import ImageError
from recordio.images.pictures import decode_one
from recordio.loading.plan import Plan

_JPEG_OR_PNG = (b"\xff\xd8", b"\x89PNG")


class SingleSamples:
    """Gives what `plan` would, where each field's type needs nothing of the others."""

    def __init__(self, plan: Plan) -> None:
        self._source = plan.source
        self._loaders: Any = {name: _loader(field) for name, field in (plan.fields or {}).items()}
        changed = plan.pipeline.steps or plan.pipeline.output.bgr
        self._possible = bool(self._loaders) and not changed and all(self._loaders.values())

    def get(self, position: int) -> Any:
        """The sample, or None if the plan must load it, which also explains whatever is wrong with it."""
        if not self._possible:
            return None
        try:
            stored = self._source.stored_sample(position)
            if isinstance(stored, dict):
                return {name: load(stored[name]) for name, load in self._loaders.items()}
            if isinstance(stored, tuple):
                return tuple(
                    [load(value) for load, value in zip(self._loaders.values(), stored, strict=True)]
                )
        except (ValueError, TypeError, ImageError, CorruptRecordError):
            return None
        self._possible = stored is not None
        return stored


def _loader(field: Field) -> Callable[[Any], Any] | None:
    if field.optional:
        return None
    if type(field) in (Text, Bytes):
        return plain
    if type(field) is Array and not field.capacity:
        return lambda value: plain(np.asarray(value, field.dtype))
    if type(field) is ImageField and not (field.deep or field.shape or field.beside):
        return partial(_decoded, MODES[field.channels], field.upright)
    return None


def _decoded(mode: str, upright: bool, image: Any) -> np.ndarray:
    data = getattr(image, "data", image)
    if not bytes(data[:4]).startswith(_JPEG_OR_PNG):
        raise ValueError("it may have pages or bands, of which its field must be the judge")
    return decode_one(data, mode, upright)
