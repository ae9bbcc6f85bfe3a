"""MXNet's other names for its modules, and advice in place of all that is not offered."""

import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

_ROOT = "recordio.mx"
_ON_THE_HOST = "arrays are in host memory; move them with your framework"
# The first pattern that matches the start of a name gives its advice.
_ADVICE = {
    r"(image|img)\.(det|\w*Aug)": "give ImageIter or ImageDetIter its keyword, or a function in aug_list",
    r"(image|img)\.|gluon\.data\.vision\.transforms": "use recordio.transforms, or OpenCV",
    r"gluon\.data\.vision\.": "recordio.Dataset opens a folder, a list or a .rec",
    r"gluon\.data\.": "use recordio.RecordIter, or torch.utils.data.DataLoader and its samplers",
    r"io\.ImageRecord": "use mx.io.ImageRecordIter, which reports `pad` and `index` correctly",
    r"io\.": "read the data into arrays and use mx.io.NDArrayIter, or use recordio.RecordIter",
    r"recordio\.": "use recordio.Reader and recordio.Writer",
    r"nd\.NDArray\.(as_in_|context|ctx|copyto)": _ON_THE_HOST,
    r"(nd|ndarray)\.|(np|npx|numpy)\b": "the arrays are NumPy's, so use NumPy",
    r"random\b": "give the iterator `seed=`, and seed NumPy with numpy.random.seed",
    r"(cpu|gpu|context|Context|cpu_pinned)\b": _ON_THE_HOST,
    r"tools\b": "use the `im2rec` and `recordio index` commands",
    r"": "for models and training use a framework such as PyTorch (recordio.torch) or JAX (recordio.jax)",
}


def advise(module_name: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module."""

    def missing(name: str) -> NoReturn:
        raise AttributeError(advice_for(f"{module_name}.{name}"))

    return missing


def alias(name: str, module: ModuleType) -> Any:
    sys.modules[name] = module
    return module


def advice_for(full_name: str) -> str:
    name = full_name.removeprefix(f"{_ROOT}.")
    advice = next(advice for pattern, advice in _ADVICE.items() if re.match(pattern, name))
    return f"mx.{name} is not in {_ROOT}, which only loads data: {advice}"
