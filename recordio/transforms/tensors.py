"""Between NumPy's arrays and PyTorch's tensors, for a program that has imported PyTorch itself."""

import sys
from typing import Any

import numpy as np

from recordio import native


def bfloat16() -> np.dtype:
    """NumPy has no such type of its own."""
    return np.dtype(native.imported("ml_dtypes").bfloat16)


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_tensor(value: Any) -> Any:
    """An array as a tensor, which shares its memory if it can. Anything else is left as it is."""
    if not isinstance(value, np.ndarray):
        return value
    torch = sys.modules["torch"]
    if not value.flags.writeable or min(value.strides, default=0) < 0:
        value = value.copy()
    if value.dtype.kind == "V" and value.dtype.name == "bfloat16":
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value)


def as_array(value: Any) -> np.ndarray:
    if is_tensor(value) and value.dtype == (torch := sys.modules["torch"]).bfloat16:
        return value.view(torch.int16).numpy().view(bfloat16())
    return np.asarray(value)


def on_host(value: Any) -> np.ndarray:
    """Any framework's array, from any device, as NumPy's. bfloat16 becomes float32."""
    array = as_array(value.detach().cpu() if is_tensor(value) else value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
