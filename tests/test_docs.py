"""The manual's Python blocks run, page by page, beside a packed copy of data/."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need a server, a store or a cluster. The tests of those parts run their blocks.
RUN_ELSEWHERE = ("service.md", "protocol.md", "ray.md", "object-storage.md")


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    shutil.copytree(ROOT / "data", folder / "data")
    for name in ("train", "val"):
        run(folder, "-m", "recordio", "pack", f"data/{name}", f"{name}.rec")
    return folder


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if python_blocks(page) and page.name not in RUN_ELSEWHERE],
    ids=lambda p: p.name,
)
def test_examples_run(page, packed, tmp_path):
    code = "\n".join(python_blocks(page))
    for framework in ("torch", "jax", "lightning", "accelerate", "transformers", "albumentations", "timm"):
        if re.search(rf"import.*\b{framework}\b|from (recordio\.)?{framework}", code):
            pytest.importorskip(framework)
    folder = shutil.copytree(packed, tmp_path / "page")
    (folder / "page.py").write_text(code)
    run(folder, "page.py")


def test_the_demo_prints_its_padding(packed):
    count = len(list((ROOT / "data" / "val").glob("*/*")))
    printed = run(packed, ROOT / "examples" / "evaluate.py", "train.rec", "val.rec").splitlines()
    assert printed[-2].endswith(f"num_batch_padd {-count % 8}") and printed[-1].endswith(f"of {count} right")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
