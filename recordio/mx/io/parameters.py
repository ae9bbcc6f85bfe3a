"""The keywords of the iterators that MXNet wrote in C++, with its defaults. It took each as text."""

import ast
import difflib
import os
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from recordio.arguments import at_least, one_of
from recordio.images import opencv

Parameters = SimpleNamespace

_SURELY_MISSPELT = 0.85


class Given(NamedTuple):
    """For a keyword whose default does not show its type. It is required if it has none."""

    convert: Callable[[Any], Any]
    default: Any = ...


def _whole(value: Any) -> int:
    if float(value) % 1:
        raise ValueError("it is a whole number")
    return int(value)


def _truth(value: Any) -> bool:
    if (text := str(value).lower()) not in ("true", "1", "false", "0"):
        raise ValueError("it is True or False")
    return text in ("true", "1")


def _text(value: Any) -> str:
    return os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else str(value)


def _numbers(value: Any) -> tuple[float, ...]:
    listed = (ast.literal_eval(value) if value else ()) if isinstance(value, str) else value
    return tuple(map(float, np.ravel(listed)))


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(at_least("each side", _whole(side), 1) for side in _numbers(value))


def _dtype(value: Any) -> str:
    return np.dtype(value).name


_BY_TYPE = {bool: _truth, int: _whole, float: float, str: _text, tuple: _numbers}

_BATCHES = {
    "batch_size": Given(_whole),
    "data_shape": Given(_shape),
    "round_batch": True,
    "dtype": Given(_dtype, "float32"),
    "data_name": "data",
    "label_name": "softmax_label",
    "prefetch_buffer": 4,
    "ctx": "gpu",
}
CSV = _BATCHES | {"data_csv": Given(_text), "label_csv": "NULL", "label_shape": Given(_shape, (1,))}
_RECORDS = _BATCHES | {
    "path_imgrec": Given(_text),
    **dict.fromkeys(("path_imgidx", "path_imglist", "mean_img"), ""),
    **dict.fromkeys(("seed", "shuffle_chunk_size", "shuffle_chunk_seed", "part_index", "device_id"), 0),
    "seed_aug": Given(_whole, None),
    "shuffle": False,
    "num_parts": 1,
    "preprocess_threads": 4,
    "verbose": True,
    "resize": -1,
    "inter_method": 1,
    **{f"mean_{channel}": 0.0 for channel in "rgba"},
    "scale": 1.0,
    # These three are ours.
    "upright": True,
    "on_error": "raise",
    "max_skipped": 100,
}
IMAGES = _RECORDS | {
    "aug_seq": "aug_default",
    "label_width": 1,
    **dict.fromkeys(("rand_crop", "random_resized_crop", "mirror", "rand_mirror"), False),
    **dict.fromkeys(("max_rotate_angle", "pad", "random_h", "random_s", "random_l"), 0),
    **dict.fromkeys(("rotate", "min_crop_size", "max_crop_size"), -1),
    "rotate_list": (),
    **dict.fromkeys(("min_random_scale", "max_random_scale", "min_random_area", "max_random_area"), 1.0),
    **dict.fromkeys(("max_shear_ratio", "max_aspect_ratio", "min_img_size", "pca_noise"), 0.0),
    "min_aspect_ratio": Given(float, None),
    "max_img_size": 1e10,
    "fill_value": 255,
    **dict.fromkeys(("brightness", "contrast", "saturation"), 0.0),
    **dict.fromkeys(("max_random_contrast", "max_random_illumination"), 0.0),
    **{f"std_{channel}": 1.0 for channel in "rgba"},
}
CROP_BOUNDS = ("overlaps", "sample_coverages", "object_coverages")
DETECTION = _RECORDS | {
    "aug_seq": "det_aug_default",
    "label_width": -1,
    "label_pad_width": 0,
    "label_pad_value": -1.0,
    **dict.fromkeys(("max_random_hue", "max_random_saturation", "max_random_illumination"), 0),
    "max_random_contrast": 0.0,
    **{f"random_{change}_prob": 0.0 for change in ("hue", "saturation", "illumination", "contrast")},
    **dict.fromkeys(("rand_mirror_prob", "rand_pad_prob", "rand_crop_prob"), 0.0),
    "max_pad_scale": 1.0,
    "fill_value": 127,
    "num_crop_sampler": 1,
    "max_crop_trials": (25,),
    **{f"min_crop_{bound}": (0.0,) for bound in ("scales", *CROP_BOUNDS)},
    **{f"max_crop_{bound}": (1.0,) for bound in ("scales", *CROP_BOUNDS)},
    **dict.fromkeys(("min_crop_aspect_ratios", "max_crop_aspect_ratios"), (1.0,)),
    "crop_emit_mode": "center",
    "emit_overlap_thresh": 0.3,
    "resize_mode": "force",
    **{f"std_{channel}": 0.0 for channel in "rgba"},
}


def parse(owner: str, known: dict[str, Any], given: dict[str, Any]) -> Parameters:
    """A keyword that looks misspelt is refused. Any other that is unknown gets a warning."""
    for name in [name for name in given if name not in known]:
        if close := difflib.get_close_matches(name, known, 1, _SURELY_MISSPELT):
            raise TypeError(f"{owner} has no parameter {name!r}; did you mean {close[0]!r}?")
        ignore(f"{owner} has no parameter {name!r}")
    parsed = {}
    for name, entry in known.items():
        convert, default = entry if isinstance(entry, Given) else (_BY_TYPE[type(entry)], entry)
        value = given.get(name)
        if value is None and default is ...:
            raise TypeError(f"{owner} needs {name}=")
        try:
            parsed[name] = default if value is None else convert(value)
        except (ValueError, TypeError, SyntaxError) as error:
            raise ValueError(f"{name} cannot be {value!r}: {error}") from None
    return Parameters(**parsed)


def check_images(p: Parameters, known: dict[str, Any]) -> None:
    """What both record iterators require."""
    if len(p.data_shape) != 3 or p.data_shape[0] not in (1, 3, 4):
        raise ValueError(
            f"data_shape is (channels, height, width), with 1, 3 or 4 channels, not {p.data_shape}"
        )
    one_of("dtype", p.dtype, ("float32", "uint8", "int8"))
    one_of("aug_seq", p.aug_seq, (known["aug_seq"],))
    if p.inter_method not in opencv.METHODS:
        raise ValueError(f"inter_method is one of {opencv.METHODS}, not {p.inter_method}")
    if not 0 <= p.fill_value <= 255:
        raise ValueError(f"fill_value is from 0 to 255, not {p.fill_value}")
    if p.resize != -1:
        at_least("resize", p.resize, 1)


def ignore(what: str) -> None:
    """MXNet ignores it in silence, so scripts that work may hold it."""
    warnings.warn(f"{what}, so it is ignored, as in MXNet", stacklevel=4)
