"""Editors and type checkers know every option of the loaders."""

import inspect
import subprocess
import sys

import pytest

from recordio import Dataset, RecordIter
from tests.support import ROOT

USES = """
import recordio, recordio.jax, recordio.torch

recordio.RecordIter("a.rec", 8, shuffle=True, depth=16, fields={"seg": recordio.Mask})
recordio.RecordIter("a.rec", 8, shufle=True)
recordio.Dataset("a.rec", upright=False)
recordio.Dataset("a.rec", uprite=False)
recordio.torch.Loader("a.rec", 8, shuffle=True)
recordio.torch.Loader("a.rec", 8, shufle=True)
recordio.jax.Loader("a.rec", 8, shuffle=True)
recordio.jax.Loader("a.rec", 8, shufle=True)
"""


def defaults(function):
    parameters = inspect.signature(function).parameters.values()
    assert not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
    return {parameter.name: parameter.default for parameter in parameters}


def test_an_iterator_takes_every_option_of_a_dataset():
    assert defaults(Dataset).items() <= defaults(RecordIter).items()


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_loader_takes_every_option_of_an_iterator(framework):
    pytest.importorskip(framework)
    ours, theirs = defaults(RecordIter), defaults(pytest.importorskip(f"recordio.{framework}").Loader)
    differing = {name for name in ours if theirs[name] != ours[name]}
    # A loader settles these from its labels and its ranks.
    assert differing == {"label_dtype", "last_batch", "num_parts", "part_index"}


def test_mypy_rejects_only_the_misspelt_options(tmp_path):
    pytest.importorskip("mypy")
    (script := tmp_path / "uses.py").write_text(USES)
    # Reading the frameworks' own types would take minutes.
    flags = ["--no-site-packages", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *flags, script], cwd=ROOT, capture_output=True, text=True
    )
    errors = [line for line in done.stdout.splitlines() if ": error:" in line]
    assert [int(line.split(":")[1]) for line in errors] == [5, 7, 9, 11], done.stdout + done.stderr
    assert all("Unexpected keyword argument" in line for line in errors)
