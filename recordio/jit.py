"""Marking functions as kernels, and their machine code as bytes. Importing this imports Numba.

`recordio.native.load` is the way to use a module of kernels.
"""

import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
import PIL
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.serialize import dumps
from numba.extending import register_jitable

# Without Numba's runtime nothing counts references, which would cost more than the work itself.
_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "boundscheck": False,
    "no_cfunc_wrapper": True,
}

_IMPORT = re.compile(r"^from (recordio[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

Record = Any  # An element of a structured array, passed by reference.


def kernel(function: Callable[..., Any]) -> Any:
    """Make a function callable from other kernels."""
    return register_jitable(**_OPTIONS)(function)


def inlined_kernel(function: Callable[..., Any]) -> Any:
    """A kernel too hot for a call."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def entry(function: Callable[..., Any], signature: Any, *, from_c: bool = False) -> Any:
    """A kernel that Python calls, and that releases the GIL. It has no code until its module is loaded."""
    options: dict[str, Any] = _OPTIONS | {"no_cfunc_wrapper": not from_c}
    dispatcher = numba.njit(nogil=True, **options)(function)
    dispatcher.entry_signature = signature
    return dispatcher


def c_address(dispatcher: Any) -> int:
    """Where a loaded entry made `from_c` is, so that kernels compiled without it can call it."""
    (result,) = dispatcher.overloads.values()
    with global_compiler_lock:
        return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


class MachineCode:
    """The code of all the entries that a module defines or imports by name."""

    def __init__(self, module_name: str) -> None:
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            raise RuntimeError("NUMBA_DISABLE_JIT is set")
        self.module: ModuleType = import_module(module_name)
        self._entries = [value for value in vars(self.module).values() if hasattr(value, "entry_signature")]
        self.key = self._key()

    def compile(self) -> bytes:
        for dispatcher in self._entries:
            dispatcher.compile(dispatcher.entry_signature)
        results = [result for dispatcher in self._entries for result in dispatcher.overloads.values()]
        if any(result.library.has_dynamic_globals for result in results):
            raise RuntimeError("a kernel holds an address, which another process cannot use")
        return dumps([result._reduce() for result in results])

    def install(self, code: bytes) -> None:
        # As Numba's own cache does, but without importing its whole compiler, which takes ten times as long.
        with global_compiler_lock:
            for dispatcher, parts in zip(self._entries, pickle.loads(code), strict=True):
                if not dispatcher.overloads:
                    dispatcher.add_overload(CompileResult._rebuild(dispatcher.targetctx, *parts))
                dispatcher.disable_compile()

    def paths(self) -> list[Path]:
        """Where the code may be cached, best first."""
        return [folder / f"{self.module.__name__}-{self.key}.nbc" for folder in self._folders()]

    def _folders(self) -> list[Path]:
        if chosen := numba.config.CACHE_DIR:  # type: ignore[attr-defined]
            return [Path(chosen, "recordio")]
        users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        return [Path(__file__).parent / "__pycache__", Path(users, "recordio")]

    def _key(self) -> str:
        """A hash of all that shapes the code: the sources, the compiler, and the CPU's name and features."""
        sources: dict[str, str] = {}
        for dispatcher in self._entries:
            _add_sources(dispatcher.py_func.__module__, sources)
        with global_compiler_lock:
            cpu = cpu_target.target_context.codegen().magic_tuple()
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
        pillow = PIL.__version__  # The kernels follow its rounding, which has changed between releases.
        settings = [getattr(numba.config, name) for name in ("OPT", "LOOP_VECTORIZE", "BOUNDSCHECK")]
        return hashlib.sha256(repr((sources, cpu, versions, pillow, settings)).encode()).hexdigest()[:24]


def _add_sources(name: str, sources: dict[str, str]) -> None:
    """The text of a module, and of all ours that it imports: their functions and constants are built in."""
    module = sys.modules.get(name)
    if name in sources or module is None or hasattr(module, "__path__"):
        return
    sources[name] = module.__loader__.get_source(name)  # type: ignore[union-attr]
    for parent, names in _IMPORT.findall(sources[name]):
        for imported in (parent, *(f"{parent}.{child}" for child in re.findall(r"\w+", names))):
            _add_sources(imported, sources)


def main(module_name: str) -> None:
    """The compiling process. The key marks where the code begins, after whatever else was printed."""
    code = MachineCode(module_name)
    output = code.key.encode() + code.compile()
    sys.stdout.flush()
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
    os._exit(0)
