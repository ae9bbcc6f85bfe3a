import os

import pytest

from tests.records.support import payloads, write
from tests.stores import WebServer


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch, tmp_path):
    """Nothing of the machine's own accounts or proxies, and no metadata service but a closed port."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "S3_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def store(tmp_path):
    """A server with `store.records` in data/a.rec."""
    pytest.importorskip("obstore")
    with WebServer(tmp_path / "site") as server:
        server.records = payloads(100, longest=40_000)
        write(server.folder / "data" / "a.rec", server.records)
        yield server


@pytest.fixture(params=["s3", "http"])
def url(request, store):
    """data/a.rec by each of the two libraries. Open it with `store.options`."""
    return "s3://data/a.rec" if request.param == "s3" else f"{store.url}/data/a.rec"
