"""The manual's examples run, and its links lead somewhere. tests/docs/run.py says how to mark an example."""

import importlib.util
import os
import re
import subprocess
import sys

import pytest

from tests.docs.markdown import anchors, examples, links
from tests.docs.run import fault
from tests.support import ROOT

pytest_plugins = ["tests.docs.fixtures"]

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
OPTIONAL = r"(accelerate|albumentations|jax|lightning|ray|timm|torch|torchmetrics|torchvision|transformers)"
# PyTorch's threads spin while they wait, which on a busy machine makes tiny models several times slower.
ENVIRONMENT = {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1", "no_proxy": "127.0.0.1", "OMP_NUM_THREADS": "1"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def read(page):
    return page.read_text(encoding="utf-8")


def run(page, folder, replacements=()):
    return subprocess.run(
        [sys.executable, "-m", "tests.docs.run", page, *replacements],
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


@each_page
def test_examples_run(page, request):
    found = examples(read(page))
    faults = {example.line: fault(example) for example in found if fault(example)}
    assert not faults, "Mend these, or mark them as tests/docs/run.py says."
    code = "\n".join(example.code for example in found if "not run" not in example.marks)
    for name in re.findall(rf"(?:import|from) (?:recordio\.)?{OPTIONAL}\b", code):
        if not importlib.util.find_spec(name):
            pytest.skip(f"{name} is not installed")
    if code:
        needs = [name for example in found for name in example.marks.get("needs", "").split()]
        given = [value for value in map(request.getfixturevalue, needs) if isinstance(value, dict)]
        replacements = [text for value in given for pair in value.items() for text in pair]
        done = run(page, request.getfixturevalue("reader_folder"), replacements)
        print(done.stdout)
        assert done.returncode == 0


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for link in links(read(page)):
        target, _, anchor = link.partition("#")
        linked = page.parent / target if target else page
        if "://" not in link and not (linked.exists() and (not anchor or anchor in anchors(read(linked)))):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("```python\nx = 6\n```\n\n```python\nprint(x * 7)\n1 / 0\n```", "42"),
        ("```diff\n-print(0)\n+print(6 * 7)\n 1 / 0\n```", "42"),
        ("<!-- run: last column -->\n| a | b |\n|-|-|\n| `c` | `print(6 * 7)` |\n| d | `1 / 0` |", "42"),
        ("<!-- file: a.py -->\n```python\nprint(6 * 7)\n1 / 0\n```\n```sh\npython a.py\n```", "42"),
        ("<!-- not run `pip`: it installs -->\n```sh\npip x\nrecordio info gone.rec\n```", "gone.rec"),
    ],
)
def test_a_failing_example_fails_its_page(tmp_path, text, printed):
    (tmp_path / "page.md").write_text(text, encoding="utf-8")
    done = run("page.md", tmp_path)
    assert done.returncode == 1 and any(printed in line for line in done.stdout.splitlines()[1:])


@pytest.mark.parametrize("block", ["```text\nout\n```", "```sh\npip install .\n```", "    indented"])
def test_a_block_that_cannot_run_needs_a_reason_right_above_it(block):
    marked, unmarked = examples(f"<!-- not run: why -->\n{block}\n\nWords.\n\n{block}")
    assert not fault(marked) and fault(unmarked)
