import ast
import subprocess
import sys

import recordio
from tests.support import GOLDEN, ROOT

# A module may import from its own row and those before it.
LAYERS = [
    {"errors", "limits", "lazy", "cores", "serial", "workers", "buffers", "tables", "jit", "native", "draw"},
    {"tables", "randomness", "order", "damage", "arguments"},
    {"storage"},
    {"records"},
    {"images"},
    {"fields"},
    {"transforms"},
    {"depiction"},
    {"batch", "sheets"},
    {"sources"},
    {"loading"},
    {"packing"},
    {"upkeep"},
    {"service", "mx", "torch", "jax", "ray", "demo"},
    {"accelerate", "lightning"},
    {"cli", "__init__", "__main__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}
MODULES = sorted((ROOT / "recordio").rglob("*.py"))


def imports(path):
    """Every dotted name that a module imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_go_one_way():
    wrong = []
    for path in MODULES:
        own = path.relative_to(ROOT / "recordio").parts[0].removesuffix(".py")
        for name in imports(path):
            if name.startswith("recordio."):
                layer = name.split(".")[1]
                layer = layer if layer in RANK else "__init__"
                knows_files = own in ("images", "fields", "transforms") and layer in ("storage", "records")
                if RANK[layer] > RANK[own] or knows_files:
                    wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert wrong == []


def test_threads_start_in_one_place():
    starting = [
        path.name for path in MODULES if any(w in path.read_text() for w in ("Thread(", "PoolExecutor("))
    ]
    assert starting == ["workers.py"]


def test_the_public_names():
    assert recordio.__all__ == [
        "Boxes",
        "Buckets",
        "Chunks",
        "ClassBatches",
        "CorruptRecordError",
        "DataBatch",
        "Dataset",
        "DetectionCollate",
        "EncodedImage",
        "Keypoints",
        "Mask",
        "Masks",
        "Mix",
        "NoOpCollate",
        "Reader",
        "RecordIOError",
        "RecordIter",
        "Repeat",
        "Stack",
        "Writer",
        "gather",
        "transforms",
    ]
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in recordio.__all__ if name not in reference] == []


def test_a_face_loads_on_first_use():
    script = "import recordio; print(recordio.mx.io.DataIter.__name__, hasattr(recordio, 'nothing'))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT) == "DataIter False\n"


def test_a_small_job_imports_nothing_heavy():
    script = f"""
import sys, recordio
list(recordio.Reader({str(GOLDEN / "plain/magic.rec")!r}))
list(recordio.RecordIter({str(GOLDEN / "images/jpeg.rec")!r}))
print(*sorted(sys.modules.keys() & {{"numba", "cv2", "click", "tqdm", "torch", "jax", "obstore"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).strip() == ""
