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


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "demo"
    subprocess.run([sys.executable, "-m", "recordio", "demo", folder, "--data-only"], check=True)
    return folder


@pytest.fixture
def reader_folder(demo_data, tmp_path):
    """Where a page's examples run. It holds only `demo/`, as after `recordio demo --data-only`."""
    return shutil.copytree(demo_data, tmp_path / "reader" / "demo").parent


@pytest.fixture
def free_port():
    """Another port in the place of 8000, which may be in use."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    return {":8000": f":{port}", "--port 8000": f"--port {port}"}
