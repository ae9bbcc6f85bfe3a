"""`recordio serve`, as a process."""

import contextlib
import http.client
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

from recordio import RecordIOError, RecordIter
from recordio.cli.main import main
from recordio.loading import wire
from tests.service.support import certificates, commands, epoch_of
from tests.support import ROOT, needs_posix


def test_another_address_needs_a_token(folder):
    result = CliRunner().invoke(main, ["serve", str(folder), "--host", "0.0.0.0"])
    assert result.exit_code == 2 and "needs a token" in result.output


def test_a_port_in_use(folder, url):
    result = CliRunner().invoke(main, ["serve", str(folder), "--port", str(urlsplit(url).port)])
    assert result.exit_code == 1 and "in use" in result.output


def test_tls_with_a_token_that_is_never_logged(folder, tmp_path):
    flags, ca_file = certificates(tmp_path)
    with commands(1, folder, *flags, RECORDIO_TOKEN="sesame") as (server,):
        assert server.url.startswith("https://127.0.0.1:")
        served = epoch_of("photos.rec", service=server.url, token="sesame", ca_file=ca_file)
        assert served == epoch_of(folder / "photos.rec")
        with pytest.raises(RecordIOError, match="certificate is not trusted"):
            RecordIter("photos.rec", service=server.url, token="sesame")
        with pytest.raises(PermissionError):
            RecordIter("photos.rec", service=server.url, token="sesame?", ca_file=ca_file)
        server.send_signal(signal.SIGINT)
        assert "sesame" not in "".join(server.communicate()) and server.returncode == 0


@needs_posix
def test_a_stop_finishes_the_request_under_way(folder):
    request = {"dataset": ["photos.rec"], "options": {"data_shape": [3, 600, 600]}, "epoch": 0, "steps": [0]}
    with (
        commands(1, folder) as (server,),
        contextlib.closing(http.client.HTTPConnection(urlsplit(server.url).netloc)) as connection,
    ):
        connection.request("POST", wire.BATCHES, b"".join(wire.frame(request)))
        reply = connection.getresponse()
        server.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            server.wait(0.5)
        assert len(reply.read()) > 32 * 3 * 600 * 600
        assert (server.communicate()[1], server.returncode) == ("", 0)
        with pytest.raises(RecordIOError, match=f"no server can be reached. {server.url}"):
            RecordIter("photos.rec", service=server.url)


def test_the_client_needs_no_extra(folder, url):
    blocked = ["starlette", "uvicorn", "uvloop", "httptools", "cachetools", "prometheus_client"]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({blocked}))
import recordio, recordio.cli.main
print(sum(map(len, recordio.RecordIter("photos.rec", service="{url}"))))
recordio.cli.main.main(["serve", "."])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "53\n" and result.returncode == 1 and "`serve` extra" in result.stderr


def test_the_soak_tool(folder):
    command = [
        sys.executable,
        ROOT / "tools" / "soak.py",
        folder / "photos.rec",
        "--clients",
        "3",
        "--seconds",
        "2",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "0 wrong" in result.stdout, result.stderr
