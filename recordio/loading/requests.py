"""Options and transforms as plain data, and back. Nothing is ever built but the package's own classes."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import asdict, fields, is_dataclass
from typing import Any

import numpy as np

from recordio import transforms
from recordio.fields import schema
from recordio.fields.declaring import declarations
from recordio.loading.collate import NoOpCollate, Stack
from recordio.loading.options import OPENING, Options
from recordio.order import Chunks
from recordio.order.samplers import sampler_from_data, sampler_to_data
from recordio.storage.paths import slashed
from recordio.transforms.base import Lambda, Transform
from recordio.transforms.ordering import Stages

# These act on a step once it has arrived, so a server need not know them.
_CLIENTS_OWN = ("label_dtype", "pad_value")
SENT = tuple(field.name for field in fields(Options) if field.name not in _CLIENTS_OWN)
SENT_OPENING = tuple(name for name in OPENING if name not in ("decode", "storage_options"))
# The options that may name something under the served folder.
PATHS = ("root", "classes")

TRANSFORMS: dict[str, Any] = {
    name: kind
    for name in transforms.__all__
    if not issubclass(kind := getattr(transforms, name), Lambda) and is_dataclass(kind)
}
_COLLATES = {"Stack": Stack, "NoOpCollate": NoOpCollate}


def options_to_data(options: Options, opening: dict[str, Any]) -> dict[str, Any]:
    if opening.get("storage_options"):
        raise ValueError("storage_options cannot go with service=, as a server reads only its own folder")
    if opening.get("decode"):
        raise _not_data("decode", opening["decode"], "store the samples with Writer.write_sample")
    # A subclass of NoOpCollate runs on the client, so the server need only leave the samples unstacked.
    collate = NoOpCollate if isinstance(options.collate, NoOpCollate) else type(options.collate)
    if collate not in _COLLATES.values():
        raise _not_data("collate", options.collate, "use NoOpCollate, and call it on each batch's data")
    if callable(options.sampler):
        raise _not_data("the sampler", options.sampler, "use weights=, or one of recordio's samplers")
    data = {name: getattr(options, name) for name in SENT if getattr(options, name) is not None}
    data["transform"] = _to_data(Stages.of(options.transform).steps)
    data["collate"] = collate.__name__
    if options.sampler is not None:
        data["sampler"] = sampler_to_data(options.sampler)
    if isinstance(options.shuffle, Chunks):
        data["shuffle"] = asdict(options.shuffle)
    data |= {name: value for name, value in opening.items() if name in SENT_OPENING}
    data |= {name: served_name(data[name]) for name in PATHS if isinstance(data.get(name), str | os.PathLike)}
    return data | ({"fields": schema.describe(declarations(data["fields"]))} if "fields" in data else {})


def served_name(path: str | os.PathLike[str]) -> str:
    """A path under the served folder, with `/`, as the server may run on another system."""
    return slashed(os.fsdecode(path))


def options_from_data(data: dict[str, Any]) -> Options:
    """The options of a batch among `data`. Raises ValueError or TypeError."""
    if unknown := [name for name in data if name not in SENT + SENT_OPENING]:
        raise TypeError(f"a server takes no option {unknown[0]!r}, only {', '.join(SENT + SENT_OPENING)}")
    given = {name: value for name, value in data.items() if name in SENT}
    given["transform"] = _from_data(given.get("transform"))
    if isinstance(given.get("shuffle"), dict):
        given["shuffle"] = Chunks(**given["shuffle"])
    if given.get("sampler") is not None:
        given["sampler"] = sampler_from_data(given["sampler"])
    if "collate" in given:
        if given["collate"] not in _COLLATES:
            raise ValueError(f"collate is {' or '.join(_COLLATES)}")
        given["collate"] = _COLLATES[given["collate"]]
    return Options(**given)


def weights_reference(weights: np.ndarray) -> dict[str, str]:
    """Stands for an array of weights that the server may have seen already."""
    return {"sha256": hashlib.sha256(np.ascontiguousarray(weights, "<f8").data).hexdigest()}


def _arguments(step: Transform) -> Iterator[tuple[str, Any]]:
    """Those that are not at their defaults."""
    given = ((field, getattr(step, field.name)) for field in fields(step) if field.init)  # type: ignore[arg-type]
    return ((field.name, value) for field, value in given if value is not field.default)


def _to_data(value: Any) -> Any:
    if type(value) in TRANSFORMS.values():
        return {"transform": type(value).__name__} | {name: _to_data(own) for name, own in _arguments(value)}
    if callable(value):
        function = value.lambd if isinstance(value, Lambda) else value
        raise _not_data("the transform", function, "use recordio.transforms, or apply it to the batches")
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [_to_data(item) for item in value] if isinstance(value, list | tuple) else value


def _from_data(value: Any) -> Any:
    if isinstance(value, dict):
        name = value.get("transform")
        if name not in TRANSFORMS:
            raise ValueError(f"this server has no transform {name!r}, only {', '.join(TRANSFORMS)}")
        return TRANSFORMS[name](**{key: _from_data(own) for key, own in value.items() if key != "transform"})
    return tuple(map(_from_data, value)) if isinstance(value, list) else value


def _not_data(what: str, function: Any, advice: str) -> TypeError:
    return TypeError(
        f"{what} {function!r} is a Python callable, which cannot go with service=: "
        f"a server takes only data, and runs no code from a client; {advice}"
    )
