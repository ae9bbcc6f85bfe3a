"""What pages need besides the demo's data. A page names them above a block: `<!-- needs: free_port -->`.

All of a page's fixtures are set up before its first example. One that takes `reader_folder` may add files
to it. One that returns or yields a dict has each key in the page replaced by its value, and variables that
it sets with `monkeypatch` reach the examples.
"""

import shutil
import socket
import subprocess
import sys

import pytest

from tests.support import GOLDEN


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "demo"
    subprocess.run([sys.executable, "-m", "recordio", "demo", folder, "--data-only"], check=True)
    return folder


@pytest.fixture
def reader_folder(demo_data, tmp_path):
    """Where a page's examples run. It holds only `demo/`, as after `recordio demo --data-only`."""
    folder = shutil.copytree(demo_data, tmp_path / "reader" / "demo").parent
    yield folder
    shutil.rmtree(folder / "demo")  # pytest keeps its folders, and the copies would come to gigabytes.


@pytest.fixture
def annotated_data(reader_folder):
    """What the guides to detection and segmentation open."""
    shutil.copy(GOLDEN / "det" / "basic" / "data.rec", reader_folder / "detection.rec")
    (reader_folder / "pairs.csv").write_bytes(b"image,mask\nimages/000.jpg,masks/000.png\n")
    image = reader_folder / "demo" / "segmentation" / "images" / "000.jpg"
    mask = reader_folder / "demo" / "segmentation" / "masks" / "000.png"
    for name, file in [("JPEGImages", image), ("SegmentationClass", mask)]:
        (folder := reader_folder / "VOCdevkit" / "VOC2012" / name).mkdir(parents=True)
        shutil.copy(file, folder)
    (annotations := folder.parent / "Annotations").mkdir()
    (annotations / "000.xml").write_bytes(b"<annotation><filename>000.jpg</filename></annotation>")
    table = pytest.importorskip("pyarrow").table(
        {"image": [image.read_bytes()], "annotation": [mask.read_bytes()]}
    )
    pytest.importorskip("pyarrow.parquet").write_table(table, reader_folder / "scenes.parquet")


@pytest.fixture
def face_data(reader_folder):
    shutil.copytree(GOLDEN / "face" / "scalar_labels", reader_folder / "faces")
    (reader_folder / "identities.txt").write_bytes(b"star/000.jpg 1\ncircle/000.jpg 2\n")


@pytest.fixture
def free_port():
    """Another port in the place of 8000, which may be in use."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    return {":8000": f":{port}", "-port 8000": f"-port {port}"}
