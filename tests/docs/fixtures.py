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


def _unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def free_port():
    """Another port in the place of 8000, which may be in use."""
    port = _unused_port()
    return {":8000": f":{port}", "-port 8000": f"-port {port}"}


@pytest.fixture
def other_formats(reader_folder):
    """A small dataset of each format that the demo lacks, under the names in the table of sources.md."""
    from tests.sources import containers, every
    from tests.sources.test_annotated import put, voc, yolo

    every.SOURCES["captions"](reader_folder / "captioned")
    put(reader_folder / "images" / "a.jpg", containers.IMAGES[0])
    put(reader_folder / "train.csv", "filename,label\na.jpg,cat\n")
    put(reader_folder / "train.lst", "0\t1\ta.jpg\n")
    yolo(reader_folder / "yolo")
    put(voc(reader_folder / "VOC2012") / "ImageSets" / "Main" / "train.txt", "0\n1\n")
    (reader_folder / "data").mkdir()
    names = {"tar": "shard-{:03}.tar", "parquet": "data/train-{}.parquet", "tfrecord": "train-{:05}-of-00002"}
    for container, name in names.items():
        for number in range(2):
            shutil.move(containers.labelled(reader_folder, container), reader_folder / name.format(number))


@pytest.fixture
def coco_extra():
    pytest.importorskip("pycocotools")


@pytest.fixture
def serve_extra():
    pytest.importorskip("uvicorn")


@pytest.fixture
def tls_server(reader_folder, monkeypatch):
    """Certificates and a token for a public server, which is kept to loopback here."""
    authority = pytest.importorskip("trustme").CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(reader_folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(reader_folder / "cert.pem")
    issued.private_key_pem.write_to_path(reader_folder / "key.pem")
    monkeypatch.setenv("RECORDIO_TOKEN", "made-up")
    port = _unused_port()
    hosts = {"0.0.0.0": "127.0.0.1", "data1.example": "127.0.0.1"}
    return hosts | {":8443": f":{port}", "--port 8443": f"--port {port}"}


@pytest.fixture
def local_s3(tmp_path_factory):
    from tests.stores import seaweed

    with seaweed(tmp_path_factory.mktemp("s3")) as options:
        yield {"http://127.0.0.1:8333": options["endpoint"]}


@pytest.fixture
def ray_cluster(monkeypatch):
    """Two nodes, which the examples find by RAY_ADDRESS."""
    from tests.clusters import local_cluster, serve_proxy

    with local_cluster() as cluster:
        cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")
        monkeypatch.setenv("RAY_ADDRESS", cluster.address)
        with serve_proxy() as url:
            yield {"http://127.0.0.1:8000": url}
