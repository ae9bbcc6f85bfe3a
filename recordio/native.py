"""Compiled code, or None: whatever goes wrong with Numba or its cache, the job goes on without them.

Compiling is done by another process, which can crash or be killed, and which no fork has to wait for.
Importing Numba and loading the code are done by another thread, since Ctrl-C would leave them half done.
"""

import contextlib
import hashlib
import logging  # Before `at_fork`, so that a fork waits for us before it takes logging's lock.
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from recordio import workers
from recordio.errors import RecordIOError

Result = TypeVar("Result")

_COMPILE_SECONDS = 600

_modules: dict[str, Any] = {}
_failures: dict[str, Exception] = {}
_uncached: set[str] = set()
_warned: dict[str, str] = {}

_loading = workers.Lock()
# Held during an import, or a use of Numba: a child forked then would inherit locks without their thread.
_no_forks = threading.RLock()
_forked_inside_numba = False


def choice() -> str:
    value = os.environ.get("RECORDIO_DECODER") or "auto"
    if value not in ("auto", "pillow", "kernels"):
        raise ValueError(f"RECORDIO_DECODER is {value!r}, and must be 'auto', 'pillow' or 'kernels'")
    return value


def load(module_name: str, *, compile: bool = True) -> Any:
    """The module, with code for each `jit.entry` in it, or None if the caller must do without.

    If the module has a `self_check()`, that must first return True. Unless `compile`, only code that
    was cached when it was first asked for is loaded.
    """
    if choice() == "pillow":
        return None
    if _untried(module_name, compile):
        list(workers.ordered_map(partial(_load_once, compile=compile), [module_name], 1))
    if module_name in _modules or module_name not in _failures:
        return _modules.get(module_name)
    error = _failures[module_name]
    reason = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
    if choice() == "kernels":
        raise RecordIOError(
            f"RECORDIO_DECODER is 'kernels', but {module_name} cannot be used ({reason})"
        ) from error
    if _warned.setdefault("reason", reason) is reason:
        # Logged, as `warnings.warn` would end a job that runs with `-W error`.
        logging.getLogger("recordio").warning(
            "recordio: %s cannot be used (%s), so Pillow does the same work more slowly", module_name, reason
        )
    return None


def loaded(module_name: str) -> Any:
    """The module if it is loaded already, or None."""
    return _modules.get(module_name)


def uninterrupted(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function that imports, so that neither Ctrl-C nor a fork leaves a module half made."""

    def call(_: None) -> Result:
        with _no_forks:
            return function(*arguments)

    on_main = threading.current_thread() is threading.main_thread()
    (result,) = workers.ordered_map(call, [None], 1) if on_main else [call(None)]
    return result


@cache
def imported(module_name: str) -> Any:
    """A module that is too slow to import until a job needs it."""
    return uninterrupted(import_module, module_name)


def in_use() -> bool:
    """Whether any code has been loaded, after which more costs little."""
    return bool(_modules)


def _untried(module_name: str, compile: bool) -> bool:
    settled = module_name in _modules or module_name in _failures
    return not settled and (compile or module_name not in _uncached)


def _load_once(module_name: str, compile: bool) -> None:
    with _loading:
        if _untried(module_name, compile):
            try:
                if module := _load(module_name, compile):
                    _modules[module_name] = module
                else:
                    _uncached.add(module_name)
            except Exception as error:
                _failures[module_name] = error


def _load(module_name: str, compile: bool) -> Any:
    if _forked_inside_numba:
        raise RuntimeError("this process was forked while another thread was using Numba")
    with _no_forks:
        from recordio.jit import MachineCode

        machine = MachineCode(module_name)
    paths = machine.paths()
    code = next(filter(None, map(_read_cached, paths)), None)
    if code is None:
        if not compile:
            return None
        code = _compile(module_name, machine.key)
        any(_write_cached(path, code) for path in paths)
    with _no_forks:
        machine.install(code)
        if hasattr(machine.module, "self_check") and not machine.module.self_check():
            raise RuntimeError("its results differ from those of the installed Pillow and NumPy")
    return machine.module


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).hexdigest().encode()


def _read_cached(path: Path) -> bytes | None:
    """The code, if the index file beside it has the checksum of its name and bytes."""
    try:
        code, checksum = path.read_bytes(), path.with_suffix(".nbi").read_bytes()
    except OSError:
        return None
    return code if checksum == _checksum(path, code) else None


def _write_cached(path: Path, code: bytes) -> bool:
    temporary = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for target, data in (path, code), (path.with_suffix(".nbi"), _checksum(path, code)):
            temporary.write_bytes(data)
            temporary.replace(target)
    except OSError:
        with contextlib.suppress(OSError):
            temporary.unlink()
        return False
    return True


def _compile(module_name: str, key: str) -> bytes:
    if getattr(sys, "frozen", False):
        raise RuntimeError("a frozen program has no Python to compile with")
    workers.check_cancelled()
    _announce()
    script = f"import sys; sys.path[:] = sys.argv[1:]; import recordio.jit as j; j.main({module_name!r})"
    command = [sys.executable, "-Wignore", "-c", script, *map(str, sys.path)]
    if (root := str(Path(__file__).parents[1])) not in sys.path:  # Found by a relative path, or by a hook.
        command.insert(4, root)
    with _no_forks:  # A child forked now would hold the pipes open.
        pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        # In its own session or group, so that the terminal's Ctrl-C is not taken for a failure to compile.
        group = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
        process = subprocess.Popen(command, start_new_session=True, creationflags=group, **pipes)
    with process:
        try:
            output, errors = _wait_for(process)
        finally:
            process.kill()
    if process.returncode:
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(f"the compiler ended with status {process.returncode}: {last_line}")
    if not (code := output.partition(key.encode())[2]):
        raise RuntimeError("the package or Numba's settings have changed since this process began")
    return code


def _wait_for(process: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    deadline = time.monotonic() + _COMPILE_SECONDS
    while time.monotonic() < deadline:
        workers.check_cancelled()
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.05)
    raise TimeoutError(f"compiling took over {_COMPILE_SECONDS} seconds")


@cache
def _announce() -> None:
    with contextlib.suppress(OSError, ValueError):  # A closed stderr.
        print("recordio: compiling code for this CPU, which is kept for later runs", file=sys.stderr)


def _after_fork_in_child() -> None:
    """The program's own threads do not take our lock, and may have been importing Numba or compiling."""
    global _no_forks, _forked_inside_numba
    _no_forks = threading.RLock()
    if numba := sys.modules.get("numba"):
        if getattr(numba.__spec__, "_initializing", False):
            _forked_inside_numba = True
        elif locks := sys.modules.get("numba.core.compiler_lock"):
            if locks.global_compiler_lock._lock.acquire(blocking=False):
                locks.global_compiler_lock._lock.release()
            else:
                _forked_inside_numba = True


workers.at_fork(
    before=lambda: _no_forks.acquire(),
    after_in_parent=lambda: _no_forks.release(),
    after_in_child=_after_fork_in_child,
)
