"""Whatever happens to the compiler or its cache, a job gives Pillow's pixels."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from recordio import Writer, native
from recordio.images import kernels
from tests.support import ON_ARM, ROOT, encoded, needs_posix, picture

SMALL = "recordio.storage.preads"  # The quickest to compile.
LOAD = f"from recordio import native; print(native.load({SMALL!r}) is not None)"
JOB = """
import hashlib, sys, numpy as np, recordio
from recordio import transforms as T
steps = [T.RandomResizedCrop(16), T.ColorJitter(0.4), T.ToTensor(), T.Normalize([0.5] * 3, [0.2] * 3)]
batches = recordio.RecordIter(sys.argv[1], 100, transform=steps, seed=0)
digest = lambda: hashlib.sha256(np.concatenate([batch.data[0] for batch in batches])).hexdigest()
"""


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "a.rec"
    with Writer(path) as out:
        for seed in range(400):
            out.write_image(encoded(picture(seed % 5), ["JPEG", "PNG"][seed % 2]), 0)
    return path


@pytest.fixture(scope="module")
def wanted(records):
    return run(JOB + "print(digest())", records, RECORDIO_DECODER="pillow")[0]


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    racing = [start(LOAD, NUMBA_CACHE_DIR=folder) for _ in range(3)]
    assert [process.communicate()[0] for process in racing] == ["True\n"] * 3
    return folder


@pytest.fixture
def cache(filled_cache, tmp_path):
    return shutil.copytree(filled_cache, tmp_path / "cache")


def start(script, *arguments, folder=ROOT, **variables):
    environment = os.environ | {"RECORDIO_DECODER": "auto"} | {k: str(v) for k, v in variables.items()}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **pipes)


def run(*arguments, **options):
    """What the script printed, and its lines on stderr."""
    output, errors = start(*arguments, **options).communicate()
    return output.strip(), errors.splitlines()


def compiles(**options):
    output, errors = run(LOAD, **options)
    assert output == "True" and all("compiling" in line for line in errors), errors
    return len(errors) == 1


@pytest.mark.parametrize(
    "module",
    [
        kernels.DRIVER,
        "recordio.images.compiled.levels",
        "recordio.images.compiled.unfiltering",
        *(f"recordio.transforms.compiled.{name}" for name in ("tones", "blurs", "box_blurs")),
        *["recordio.transforms.compiled.warps"] * (not ON_ARM),
        "recordio.transforms.compiled.mixtures",
        SMALL,
    ],
)
def test_every_kernel_is_in_use(module, with_kernels):
    assert native.load(module).__name__ == module


def test_racing_processes_leave_one_sound_entry(cache):
    assert sorted(path.suffix for path in cache.glob("*/*")) == [".nbc", ".nbi"]
    assert not compiles(NUMBA_CACHE_DIR=cache)


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda data: b""),
        ("nbc", lambda data: data[: len(data) // 2]),
        ("nbc", lambda data: data[:1000] + bytes([data[1000] ^ 1]) + data[1001:]),
    ],
)
def test_a_damaged_cache_is_replaced(cache, suffix, damage):
    (path,) = cache.glob(f"*/*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(NUMBA_CACHE_DIR=cache) for _ in range(2)] == [True, False]


@pytest.mark.parametrize("cpu", [{"NUMBA_CPU_NAME": "generic"}, {"NUMBA_CPU_FEATURES": ""}])
def test_each_cpu_has_its_own_code(cache, cpu):
    (host,) = cache.glob("*/*.nbc")
    assert compiles(NUMBA_CACHE_DIR=cache, **cpu)
    (other,) = set(cache.glob("*/*.nbc")) - {host}
    assert not compiles(NUMBA_CACHE_DIR=cache)
    for suffix in ".nbc", ".nbi":
        shutil.copy(other.with_suffix(suffix), host.with_suffix(suffix))
    assert compiles(NUMBA_CACHE_DIR=cache)


def test_the_cache_needs_no_writable_install_and_is_never_stale(tmp_path):
    shutil.copytree(ROOT / "recordio", tmp_path / "recordio", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "recordio" / "__pycache__").touch()  # Unlike permissions, a file in its place stops root too.
    options = {"folder": tmp_path, "NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": tmp_path / "cache"}
    assert [compiles(**options) for _ in range(2)] == [True, False]
    with open(tmp_path / "recordio" / "jit.py", "a") as imported:
        imported.write("# Changed.\n")
    assert compiles(**options)


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert compiles(NUMBA_CACHE_DIR=tmp_path / "file")


FAULTS = {
    "NUMBA_DISABLE_JIT": "import os; os.environ['NUMBA_DISABLE_JIT'] = '1'",
    "ModuleNotFoundError": "import sys; sys.modules['numba'] = None",
    "could not": "import ctypes, numpy; ctypes.CDLL = lambda *_, **__: open('/no/libllvmlite.so')",
    "status 1": "import os, shutil, sys; sys.executable = shutil.which('false');"
    "os.environ['NUMBA_CACHE_DIR'] = sys.argv[1] + '.cache'",
    "differ": """
from recordio.images import reference
pillows = reference.render
reference.render = lambda *arguments: pillows(*arguments) ^ (arguments[2] == "box")
""",
}


@needs_posix
@pytest.mark.parametrize("reason", FAULTS)
def test_a_failure_is_one_line_of_warning_or_an_error_on_request(reason, records, wanted):
    script = FAULTS[reason] + JOB + "print(digest())"
    output, errors = run(script, records, PYTHONWARNINGS="error")
    (warning,) = [line for line in errors if "compiling" not in line]
    assert output == wanted and reason in warning and "Pillow does the same work" in warning
    output, errors = run(script, records, RECORDIO_DECODER="kernels")
    assert not output and "RECORDIO_DECODER is 'kernels'" in errors[-1] and reason in errors[-1]


@needs_posix
def test_an_interrupted_import_of_numba_is_finished_later(records, wanted):
    script = """
import signal, threading
def interrupt(event, arguments):
    if event == "import" and arguments[0] == "numba.core.types.scalars":
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
sys.addaudithook(interrupt)
try:
    batches.next()
except KeyboardInterrupt:
    batches.set_epoch(0)
    print(digest())
"""
    assert run(JOB + script, records, RECORDIO_DECODER="kernels")[0] == wanted


@needs_posix
def test_ctrl_c_ends_the_job_and_its_compiler(records, tmp_path):
    script = """
import subprocess
class Noted(subprocess.Popen):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        print(self.pid, flush=True)
subprocess.Popen = Noted
print(digest())
"""
    process = start(JOB + script, records, NUMBA_CACHE_DIR=tmp_path)
    compiler = int(process.stdout.readline())
    time.sleep(0.2)
    os.killpg(process.pid, signal.SIGINT)
    output, errors = process.communicate()
    assert (output, errors.splitlines()[-1]) == ("", "KeyboardInterrupt")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ProcessLookupError):
        os.kill(compiler, 0)


FORK = f"""
import os, sys, threading
from recordio import native
reached, forked = threading.Event(), threading.Event()
def stall(event, arguments):
    if {{moment}} and not reached.is_set():
        reached.set()
        forked.wait(0.5)
sys.addaudithook(stall)
threading.Thread(target=lambda: {{work}}).start()
reached.wait()
if child := os.fork():
    forked.set()
    os.waitpid(child, 0)
print(native.load({SMALL!r}) is not None, flush=True)
"""
IMPORTING = "event == 'import' and arguments[0] == 'numba.core.types.scalars'"


@needs_posix
@pytest.mark.parametrize("moment", [IMPORTING, "event == 'subprocess.Popen'"])
def test_a_child_forked_during_a_load_has_the_kernels(moment, tmp_path):
    script = FORK.format(moment=moment, work=f"native.load({SMALL!r})")
    assert run(script, NUMBA_CACHE_DIR=tmp_path)[0].split() == ["True", "True"]


@needs_posix
@pytest.mark.parametrize(
    ("moment", "work"),
    [
        (IMPORTING, "__import__('numba')"),
        (
            "event == 'import' and arguments[0] == 'numba.np.arraymath'",
            "__import__('numba').njit(lambda: 1)()",
        ),
    ],
)
def test_a_child_forked_while_the_program_uses_numba_does_without(moment, work, cache):
    output, errors = run(FORK.format(moment=moment, work=work), NUMBA_CACHE_DIR=cache)
    assert output.split() == ["False", "True"] and "forked" in errors[-1]
